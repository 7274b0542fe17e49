"""Time a network on the device before any training: latency depends on shapes, and not on weights."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from edgebean.bundle.ledger import Ledger
from edgebean.bundle.manifest import FLOAT, PHOTOS, REFERENCE_INPUTS, Manifest, Preprocessing, weights_file
from edgebean.bundle.writing import edit
from edgebean.check.answers import hold_for_timing
from edgebean.check.frames import reference_frames
from edgebean.check.latency import tight_loop
from edgebean.check.loading import load_model
from edgebean.check.result import Timing
from edgebean.compile.step import compile_target
from edgebean.compress.step import compress_schemes
from edgebean.data.dataset import Dataset, across_classes
from edgebean.device.session import Session
from edgebean.errors import InputError
from edgebean.profiles import CPU, Profile
from edgebean.train.network import Network, as_batch, create_network, serialize
from edgebean.train.recipe import Recipe

PHOTOS_OF_A_SPLIT = 8


def profile_to_time(session: Session, profiles: Sequence[Profile]) -> Profile:
    """The target that the device runs. A budget for a board is never held against another machine's CPU."""
    chip = session.identity.chip
    others = [profile for profile in profiles if profile.name != CPU]
    fitting = [profile for profile in others if profile.chip == chip] or [each for each in others if not each.chip]
    if fitting:
        return fitting[0]
    if others:
        raise InputError(
            f"The budget is timed on {session.name}, which is no {' or '.join(each.name for each in others)}.\n"
            "Name that device with --device. For a budget on this CPU, leave out --target and add it with `compress`."
        )
    return profiles[0]


def untrained_ms(session: Session, profile: Profile, dataset: Dataset, recipe: Recipe) -> float:
    """The median from frame to label, as `check` gives it, of a bundle that is made as the real one will be."""
    few = [photo for split in ("train", "val") for photo in across_classes(dataset.split(split), PHOTOS_OF_A_SPLIT)]
    sample = replace(dataset, photos=few, unlabelled=[]).at_size(recipe.size)
    preprocessing = Preprocessing(size=recipe.size, crop=dataset.pixels.crop)
    with tempfile.TemporaryDirectory() as folder, edit(folder, create=True) as draft:
        draft.restart(
            Manifest(labels=dataset.labels, preprocessing=preprocessing, recipe=recipe.model_dump(), libraries={})
        )
        draft.write(weights_file(FLOAT), serialize(_untrained(recipe, sample)))
        draft.write(PHOTOS, Ledger(splits={}).to_bytes())
        with _quiet_steps():
            # A target with no INT8 still needs the float graph, which comes with any scheme.
            compress_schemes(draft, sample, recipe, [profile.scheme or CPU], ptq=True)
            compile_target(draft, profile)
        model = load_model(session, "candidate", draft, profile, 1)
        hold_for_timing(session, list(reference_frames(draft.read_array(REFERENCE_INPUTS))))
    return Timing.of(tight_loop(session, model.name)[0]).stages["total"].p50


@torch.no_grad()
def _untrained(recipe: Recipe, sample: Dataset) -> Network:
    torch.manual_seed(0)
    network = create_network(recipe, len(sample.labels), pretrained=False)
    # With no statistics in the batch norms, activations fade or explode, and the quantizers get no usable range.
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    network.train()(as_batch(sample.pixels.inputs(sample.photos)))
    # A random network magnifies rounding. With small logits, the proofs do not hold that against it.
    [weights for weights in network.parameters() if weights.ndim > 1][-1].mul_(0.01)
    return network.eval()


@contextmanager
def _quiet_steps() -> Iterator[None]:
    levels = {log: log.level for log in map(logging.getLogger, ("edgebean.compress", "edgebean.compile"))}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
