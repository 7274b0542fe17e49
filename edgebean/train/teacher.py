"""What a teacher says of each training photo: class probabilities, and a map of features.

A large teacher costs many times its student, so it sees each whole photo once, and never a view. The map is then
warped with each view, which gives the student a target at every place in it.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from edgebean import cache
from edgebean.bundle.manifest import FLOAT, weights_file
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import Dataset
from edgebean.data.folders import Photo
from edgebean.data.pixels import CACHE_VERSION, PixelCache
from edgebean.errors import InputError, closest
from edgebean.progress import track
from edgebean.runtime.files import write_whole
from edgebean.train.batches import training_photos
from edgebean.train.features import FeatureMap
from edgebean.train.hardware import training_device
from edgebean.train.network import as_batch, create_network, load_network
from edgebean.train.probe import fit_probe
from edgebean.train.recipe import Recipe

log = logging.getLogger(__name__)

# The input of a teacher that is a bare backbone. Patches of 14 and of 16 both divide it.
BACKBONE_SIZE = 224
MAP_SIDE, MAP_CHANNELS = 12, 64
PHOTOS_FOR_COMPONENTS = 256
BATCH = 8

Answer = dict[str, Tensor]


@dataclass(frozen=True)
class Lessons:
    """A row for each of `training_photos`."""

    probabilities: Tensor
    maps: Tensor
    fingerprint: str


def lessons_for(dataset: Dataset, recipe: Recipe, teacher: Bundle | None = None) -> Lessons | None:
    """From `teacher`, or else from the backbone that the recipe names as its teacher, if it names one."""
    if teacher is None and recipe.teacher is None:
        if dataset.unlabelled:
            raise InputError("Unlabelled frames need a teacher to label them. Add --teacher, or leave them out.")
        return None
    photos = training_photos(dataset)
    if teacher:
        columns = _columns_of(teacher, dataset.labels)
        name, size = teacher.manifest.files[weights_file(FLOAT)], teacher.manifest.preprocessing.size
    else:
        name, size = str(recipe.teacher), BACKBONE_SIZE
    name = hashlib.sha256(f"{name} {dataset.pixels.crop} {CACHE_VERSION}".encode()).hexdigest()[:16]
    folder = cache.folder("teachers-1")
    entries = [folder / f"{photo.digest}-{name}" for photo in photos]
    if unseen := [(photo, entry) for photo, entry in zip(photos, entries, strict=True) if not entry.exists()]:
        log.info("teacher: looking at %d photos", len(unseen))
        with torch.random.fork_rng():
            _ask(_answerer(recipe, teacher, size), PixelCache(size, dataset.pixels.crop), unseen)

    reduce = _principal_components(entries[:: max(1, len(entries) // PHOTOS_FOR_COMPONENTS)])
    summaries, maps = [], torch.empty(len(entries), *reduce(_read(entries[0])["map"]).shape, dtype=torch.half)
    for row, answer in enumerate(map(_read, entries)):
        summaries.append(answer["logits"].clone() if teacher else answer["map"].float().mean((1, 2)))
        maps[row] = reduce(answer["map"])
    cache.evict_unused(folder)
    rows = torch.stack(summaries)
    if teacher:
        probabilities = rows[:, columns].softmax(1)
    else:
        classes = dataset.classes_of(dataset.split("train"))
        probe = fit_probe(rows[: len(classes)].numpy(), classes)
        probabilities = torch.from_numpy(probe.predict_proba(rows.numpy())).float()
    fingerprint = hashlib.sha256(" ".join(entry.name for entry in entries).encode()).hexdigest()
    return Lessons(probabilities, maps, fingerprint)


def _columns_of(teacher: Bundle, labels: Sequence[str]) -> list[int]:
    known = teacher.manifest.labels
    if missing := [label for label in labels if label not in known]:
        raise InputError(
            f'The teacher {teacher.path} has no class "{missing[0]}".{closest(missing[0], known)}\n'
            "Rename that class's folder, or train the teacher on these classes."
        )
    return [known.index(label) for label in labels]


def _answerer(recipe: Recipe, teacher: Bundle | None, size: int) -> Callable[[np.ndarray], Answer]:
    if teacher:
        network = load_network(teacher)
    else:
        network = create_network(Recipe.model_validate({"backbone": recipe.teacher, "size": size}), 2, pretrained=True)
    device = training_device()
    features = FeatureMap(network.to(device), size)

    @torch.no_grad()
    def answer(pixels: np.ndarray) -> Answer:
        with features.recorded() as maps:
            logits = network(as_batch(pixels, device))
        return {"logits": logits, "map": adaptive_avg_pool2d(maps[-1], min(MAP_SIDE, maps[-1].shape[2])).half()}

    return answer


def _ask(answer: Callable[[np.ndarray], Answer], pixels: PixelCache, unseen: Sequence[tuple[Photo, Path]]) -> None:
    pixels.add([photo for photo, _ in unseen])
    for start in track(range(0, len(unseen), BATCH), "Asking the teacher"):
        photos, entries = zip(*unseen[start : start + BATCH], strict=True)
        answers = answer(pixels.inputs(photos))
        for row, entry in enumerate(entries):
            tensors = {name: tensor[row].cpu().contiguous() for name, tensor in answers.items()}
            write_whole(entry, safetensors.torch.save(tensors))


def _read(entry: Path) -> Answer:
    os.utime(entry)
    return safetensors.torch.load(entry.read_bytes())


def _principal_components(entries: Sequence[Path]) -> Callable[[Tensor], Tensor]:
    """A function that keeps a map's strongest directions, partly evened out so that no few of them decide the loss."""
    places = torch.cat([_read(entry)["map"].flatten(1) for entry in entries], 1).float()
    variances, directions = torch.linalg.eigh(places.cov())
    spreads = variances[-MAP_CHANNELS:].clamp(min=1e-12).sqrt()
    basis = directions[:, -MAP_CHANNELS:] / (spreads * spreads.mean()).sqrt()
    centre = places.mean(1)[:, None, None]
    return lambda features: torch.einsum("chw,cd->dhw", features - centre, basis).half()
