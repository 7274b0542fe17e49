"""The photos that the arguments of `build` and its steps name."""

from collections.abc import Sequence
from pathlib import Path

from edgebean.bundle.ledger import inherited_splits
from edgebean.bundle.reading import Bundle
from edgebean.data.dataset import Dataset, load_dataset
from edgebean.data.folders import Photo, photos_under
from edgebean.errors import InputError
from edgebean.places import Place, as_paths
from edgebean.train.recipe import Recipe


def load_photos(
    data: Place | Sequence[Place],
    unlabelled: Sequence[Place],
    unrelated: Place | None,
    skip_unreadable: bool,
    recipe: Recipe,
    start: Bundle | None,
    teacher: Bundle | None,
    labels: Sequence[str] | None = None,
) -> Dataset:
    return load_dataset(
        as_paths(data),
        recipe.size,
        recipe.seed,
        earlier=inherited_splits(start, teacher),
        labels=labels,
        crop=start.manifest.preprocessing.crop if start else None,
        unlabelled=as_paths(unlabelled),
        unrelated=None if unrelated is None else Path(unrelated),
        skip_unreadable=skip_unreadable,
    )


def calibration_frames(folder: Place | None, dataset: Dataset, skip_unreadable: bool) -> list[Photo]:
    """Camera frames to calibrate on. They need no labels, and a test photo among them stays a test."""
    if folder is None:
        return []
    found = [Photo(path, path.parent.name) for path in photos_under(Path(folder))]
    held_out = {photo.digest for photo in dataset.split("test")}
    if frames := [frame for frame in dataset.pixels.add(found, skip_unreadable) if frame.digest not in held_out]:
        return frames
    raise InputError(f"{folder} has no frames to calibrate on. Take some with `edgebean capture`.")
