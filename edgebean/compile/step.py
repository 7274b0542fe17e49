"""The `compile` step: one target's folder into a draft bundle."""

import logging
import shlex

from edgebean.bundle.manifest import FLOAT, REFERENCE_INPUTS, Target, graph_file, reference_file
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.bundle.writing import Draft
from edgebean.compile import android, cpu, tensorrt
from edgebean.compress.proof import prove
from edgebean.data.dataset import Dataset
from edgebean.errors import InputError
from edgebean.profiles import ANDROID, Profile

log = logging.getLogger(__name__)

# Each module has `graphs`, `lower` and `lint`.
BACKENDS = {"onnxruntime": cpu, "tensorrt": tensorrt}


def compile_target(draft: Draft, profile: Profile, dataset: Dataset | None = None) -> None:
    """`dataset` has the test photos for a simulator, where the target has one."""
    if graph_file(profile.scheme or FLOAT) not in draft.manifest.files:
        raise InputError(
            f"{draft.path} is not compressed for {profile.name}. "
            f"Run `edgebean compress {shlex.quote(str(draft.path))} DATA --target {profile.name}` first."
        )
    if profile.backend == ANDROID:
        target, contents = android.target_files(draft, profile, dataset)
    else:
        target, contents = _lowered_graphs(draft, profile)
    for graph in target.graphs:
        answers = host_runner(contents[graph.file], graph.model).run_each(draft.read_array(REFERENCE_INPUTS))
        prove(graph.file, draft.read_array(reference_file(graph.model)), answers)
        log.info("%s: %.2f MB", graph.file, len(contents[graph.file]) / 1e6)
    draft.replace_target(profile.name, target, contents)


def _lowered_graphs(bundle: Bundle, profile: Profile) -> tuple[Target, dict[str, bytes]]:
    backend = BACKENDS[profile.backend]
    target = Target(profile=profile.model_dump(mode="json"), graphs=backend.graphs(profile))
    contents = {}
    for graph in target.graphs:
        contents[graph.file] = backend.lower(bundle.read(graph_file(graph.model)), profile, graph.precision)
        backend.lint(contents[graph.file], profile)
    return target, contents
