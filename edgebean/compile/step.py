"""The `compile` step: one target's folder into a draft bundle."""

import logging
import shlex
from collections.abc import Iterable

import numpy as np
import torch

from edgebean.bundle.manifest import REFERENCE_INPUTS, Manifest, Preprocessing, Target, graph_file, reference_file
from edgebean.bundle.reading import Bundle, host_runner
from edgebean.bundle.writing import Draft
from edgebean.compile import android, cpu, tensorrt
from edgebean.compress.export import export
from edgebean.compress.folding import fold
from edgebean.compress.presets import load_preset
from edgebean.compress.proof import prove
from edgebean.compress.quantize import calibrate
from edgebean.compress.schemes import SCHEMES
from edgebean.data.dataset import Dataset
from edgebean.errors import InputError
from edgebean.profiles import ANDROID, Profile
from edgebean.train.network import create_network
from edgebean.train.recipe import Recipe

log = logging.getLogger(__name__)

# Each module has `graphs`, `lower` and `lint`.
BACKENDS = {"onnxruntime": cpu, "tensorrt": tensorrt}


def compile_target(draft: Draft, profile: Profile, dataset: Dataset | None = None) -> None:
    """`dataset` has the test photos for a simulator, where the target has one."""
    if profile.scheme and graph_file(profile.scheme) not in draft.manifest.files:
        raise _not_compressed(draft, profile)
    if profile.backend == ANDROID:
        target, contents = android.target_files(draft, profile, dataset)
    else:
        target, contents = _lowered_graphs(draft, profile)
    for graph in target.graphs:
        answers = host_runner(contents[graph.file], graph.model).run_each(draft.read_array(REFERENCE_INPUTS))
        prove(graph.file, draft.read_array(reference_file(graph.model)), answers)
        log.info("%s: %.2f MB", graph.file, len(contents[graph.file]) / 1e6)
    # Figures stay with graphs that have not changed.
    if not all(draft.holds(graph.file, contents[graph.file]) for graph in target.graphs):
        draft.discard_target(profile.name)
    for name in [name for name in draft.manifest.files if name.startswith(f"{profile.name}/")]:
        del draft.manifest.files[name]
    for name, content in contents.items():
        draft.write(name, content)
    draft.manifest.targets[profile.name] = target


def require_backbone_fits(recipe: Recipe, profiles: Iterable[Profile]) -> None:
    """Say, before any training, which of the phones' accelerators could not run this backbone whole.

    A phone with none left is refused. An untrained copy takes the path that the trained model will.
    """
    if not (phones := [profile for profile in profiles if profile.accelerators]):
        return
    untrained = _untrained_graph(recipe)
    for profile in phones:
        if not (left_out := android.graphs_for(untrained, profile)[1]):
            continue
        cure = "Choose a backbone of plain convolutions and ReLU, such as the default"
        if recipe.activation != "relu":
            swapped = _untrained_graph(recipe.model_copy(update={"activation": "relu"}))
            if not android.graphs_for(swapped, profile)[1]:
                cure = "Train with `--set activation=relu`, which swaps its activations"
        causes = "\n".join([f"{recipe.backbone} cannot run whole on {profile.name}.", *left_out.values()])
        if android.has_no_accelerator_left(profile, left_out):
            raise InputError(f"{causes}\n{cure}, or use the target android-cpu.")
        log.warning("%s\n%s, or go on with the phone's other providers.", causes, cure)


def _untrained_graph(recipe: Recipe) -> bytes:
    with torch.random.fork_rng(devices=[]):
        network = fold(create_network(recipe, 2, pretrained=False), recipe.size)
    noise = np.random.default_rng(0).integers(0, 256, (1, recipe.size, recipe.size, 3), np.uint8)
    manifest = Manifest(
        labels=["a", "b"],
        preprocessing=Preprocessing(size=recipe.size, crop=None),
        recipe=recipe.model_dump(),
        libraries={},
    )
    return export(calibrate(network, noise, SCHEMES[ANDROID], load_preset("quick")), manifest)


def _lowered_graphs(bundle: Bundle, profile: Profile) -> tuple[Target, dict[str, bytes]]:
    backend = BACKENDS[profile.backend]
    target = Target(profile=profile.model_dump(mode="json"), graphs=backend.graphs(profile))
    contents = {}
    for graph in target.graphs:
        if graph_file(graph.model) not in bundle.manifest.files:
            raise _not_compressed(bundle, profile)
        contents[graph.file] = backend.lower(bundle.read(graph_file(graph.model)), profile, graph.precision)
        backend.lint(contents[graph.file], profile)
    return target, contents


def _not_compressed(bundle: Bundle, profile: Profile) -> InputError:
    return InputError(
        f"{bundle.path} is not compressed for {profile.name}. "
        f"Run `edgebean compress {shlex.quote(str(bundle.path))} DATA --target {profile.name}` first."
    )
