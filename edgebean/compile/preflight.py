"""Whether a backbone suits the targets, found out before any training."""

import logging
from collections.abc import Iterable

import numpy as np
import torch

from edgebean.bundle.manifest import Manifest, Preprocessing
from edgebean.compile import android
from edgebean.compress.export import export
from edgebean.compress.folding import fold
from edgebean.compress.presets import load_preset
from edgebean.compress.quantize import calibrate
from edgebean.compress.schemes import SCHEMES
from edgebean.errors import InputError
from edgebean.profiles import ANDROID, Profile
from edgebean.train.network import create_network
from edgebean.train.recipe import Recipe

log = logging.getLogger(__name__)


def require_backbone_fits(recipe: Recipe, profiles: Iterable[Profile]) -> None:
    """Say which of the phones' accelerators could not run this backbone whole.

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
