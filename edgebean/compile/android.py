"""A phone's folder: one graph for each provider that can run the model whole, and what an app needs beside them."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from edgebean.bundle.manifest import REFERENCE_INPUTS, Graph, Target, graph_file
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.compile import cpu, nnapi, qnn
from edgebean.compile.app_folder import app_files
from edgebean.compile.mobile import lower_for_phones
from edgebean.compress.graph import GraphEditor
from edgebean.compress.proof import prove
from edgebean.data.dataset import Dataset, across_classes
from edgebean.errors import QualityError
from edgebean.profiles import ANDROID, Profile, Provider, context_file, provider_file

log = logging.getLogger(__name__)

SIMULATED_PHOTOS = 128
MOST_NAMED = 8


def graphs_for(source: bytes, profile: Profile) -> tuple[dict[Provider, bytes], dict[str, str]]:
    """The graph of each provider, the CPU's first, and why each of the others has none."""
    shared = lower_for_phones(source)
    graphs: dict[Provider, bytes] = {"cpu": shared}
    left_out: dict[str, str] = {}
    for provider in profile.accelerators:
        graph = GraphEditor(shared)
        if provider == "nnapi":
            nnapi.lower(graph)
        if strays := (nnapi.strays if provider == "nnapi" else qnn.strays)(graph, profile):
            left_out[provider] = f"{provider.upper()} would leave on the CPU: {_counted(strays)}."
        else:
            graphs[provider] = graph.to_bytes()
    return graphs, left_out


def has_no_accelerator_left(profile: Profile, left_out: dict[str, str]) -> bool:
    return bool(left_out) and len(left_out) == len(profile.accelerators)


def target_files(bundle: Bundle, profile: Profile, dataset: Dataset | None) -> tuple[Target, dict[str, bytes]]:
    graphs, left_out = graphs_for(bundle.read(graph_file(ANDROID)), profile)
    if has_no_accelerator_left(profile, left_out):
        raise QualityError(
            "\n".join([f"No accelerator of {profile.name} can run this model whole.", *left_out.values()])
            + "\nTrain again with `--set activation=relu` or another backbone, or use the target android-cpu."
        )
    for reason in left_out.values():
        log.warning("%s: %s So it gets no graph.", profile.name, reason)
    cpu.lint(graphs["cpu"])
    records = [
        Graph(file=provider_file(profile.name, provider), model=ANDROID, precision="int8", provider=provider)
        for provider in graphs
    ]
    target = Target(profile=profile.model_dump(mode="json"), graphs=records, left_out=left_out)
    contents = {provider_file(profile.name, provider): graph for provider, graph in graphs.items()}
    if "qnn" in graphs:
        if floats := qnn.in_float(GraphEditor(graphs["qnn"])):
            log.info("%s: the NPU computes these in FP16: %s.", profile.name, _counted(floats))
        if qnn.is_installed():
            contents[context_file(profile.name)], target.simulation = _simulate(bundle, profile, graphs["qnn"], dataset)
            log.info("%s: %s", profile.name, target.simulation["summary"])
        else:
            log.warning(
                "%s: the QNN graph is linted only, and the phone will compile it at each start. "
                'To compile and simulate it here (x86-64 Linux), run in edgebean\'s folder: pip install ".[qnn]"',
                profile.name,
            )
    return target, contents | app_files(bundle, profile, contents)


def _simulate(bundle: Bundle, profile: Profile, graph: bytes, dataset: Dataset | None) -> tuple[bytes, dict[str, Any]]:
    photos = across_classes(dataset.split("test"), SIMULATED_PHOTOS) if dataset else []
    inputs = dataset.pixels.inputs(photos) if dataset and photos else bundle.read_array(REFERENCE_INPUTS)
    log.info("%s: compiling with Qualcomm's compiler, and simulating up to %d photos", profile.name, len(inputs))
    compiled = qnn.compile_and_simulate(graph, profile, inputs)
    on_host = host_runner(graph, ANDROID).run_each(inputs[: len(compiled.logits)])
    agreement = prove(f"On Qualcomm's simulator, {provider_file(profile.name, 'qnn')}", on_host, compiled.logits)
    summary = (
        f"On Qualcomm's HTP simulator (QNN {compiled.sdk}), not on a phone: one partition, "
        f"and the host's label on {agreement.same_label} of {agreement.count} photos"
    )
    accuracy = None
    if dataset and photos:
        accuracy = float(np.mean(compiled.logits.argmax(1) == dataset.classes_of(photos[: agreement.count])))
        summary += f"; accuracy {accuracy:.1%}"
    found = {"sha256": hashlib.sha256(graph).hexdigest(), "sdk": compiled.sdk, "accuracy": accuracy}
    return compiled.context, {**found, **agreement.model_dump(), "summary": f"{summary}."}


def _counted(lines: Iterable[str]) -> str:
    named = [f"{count} x {line}" for line, count in Counter(lines).most_common()]
    return ", ".join(named[:MOST_NAMED]) + (", and more" if named[MOST_NAMED:] else "")
