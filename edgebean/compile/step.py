"""The `compile` step: one target's folder into a draft bundle."""

import logging
import shlex

from edgebean.bundle.manifest import REFERENCE_INPUTS, Target, graph_file, reference_file
from edgebean.bundle.reading import host_runner
from edgebean.bundle.writing import Draft
from edgebean.compile import cpu, tensorrt
from edgebean.compress.proof import prove
from edgebean.errors import InputError
from edgebean.profiles import Profile

log = logging.getLogger(__name__)

# Each module has `graphs`, `lower` and `lint`.
BACKENDS = {"onnxruntime": cpu, "tensorrt": tensorrt}


def compile_target(draft: Draft, profile: Profile) -> None:
    backend = BACKENDS[profile.backend]
    target = Target(profile=profile.model_dump(mode="json"), graphs=backend.graphs(profile))
    contents = {}
    for graph in target.graphs:
        if graph_file(graph.model) not in draft.manifest.files:
            raise InputError(
                f"{draft.path} is not compressed for {profile.name}. "
                f"Run `edgebean compress {shlex.quote(str(draft.path))} DATA --target {profile.name}` first."
            )
        contents[graph.file] = content = backend.lower(draft.read(graph_file(graph.model)), profile, graph.precision)
        backend.lint(content, profile)
        answers = host_runner(content, graph.model).run_each(draft.read_array(REFERENCE_INPUTS))
        prove(graph.file, draft.read_array(reference_file(graph.model)), answers)
        log.info("%s: %.2f MB", graph.file, len(content) / 1e6)
    # Figures stay with files that have not changed.
    if not all(draft.holds(name, content) for name, content in contents.items()):
        draft.discard_target(profile.name)
    for name, content in contents.items():
        draft.write(name, content)
    draft.manifest.targets[profile.name] = target
