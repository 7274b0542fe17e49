"""The `compile` step: one target's folder into a draft bundle."""

import logging
import shlex

from edgebean.bundle.manifest import REFERENCE_INPUTS, Graph, Target, graph_file, reference_file
from edgebean.bundle.writing import Draft
from edgebean.compile import cpu
from edgebean.compress.proof import prove
from edgebean.errors import InputError
from edgebean.profiles import Profile
from edgebean.runtime.ort_runner import OrtRunner

log = logging.getLogger(__name__)


def compile_target(draft: Draft, profile: Profile) -> None:
    if profile.scheme not in draft.manifest.schemes:
        raise InputError(
            f"{draft.path} is not compressed for {profile.name}. "
            f"Run `edgebean compress {shlex.quote(str(draft.path))} DATA --target {profile.name}` first."
        )
    graph = Graph(file=f"{profile.name}/model.onnx", model=profile.scheme, precision="int8")
    content = cpu.lower(draft.read(graph_file(graph.model)))
    cpu.lint(content)
    answers = OrtRunner(content).run_each(draft.read_array(REFERENCE_INPUTS))
    prove(graph.file, draft.read_array(reference_file(graph.model)), answers)
    draft.discard_target(profile.name)
    draft.write(graph.file, content)
    draft.manifest.targets[profile.name] = Target(profile=profile.model_dump(), graphs=[graph])
    log.info("%s: %.2f MB", graph.file, len(content) / 1e6)
