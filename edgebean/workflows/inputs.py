"""From the arguments of `build` and its steps to a recipe, a teacher and photos."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgebean.bundle.reading import Bundle
from edgebean.compress.presets import load_preset
from edgebean.data.dataset import Dataset, load_dataset
from edgebean.data.folders import Photo, photos_under
from edgebean.errors import InputError
from edgebean.train.backbones import cached_weights
from edgebean.train.recipe import TIMM_NAME, Recipe, load_recipe
from edgebean.train.step import inherited_splits

Place = str | Path


def starting_point(
    start_from: Place | None, out: Place, recipe: Place | None, options: dict[str, Any]
) -> tuple[Bundle | None, Recipe]:
    start = None if start_from is None else Bundle(start_from)
    if start and start.path.resolve() == Path(out).resolve():
        raise InputError(
            "--from and --out are the same bundle. Give a new --out, so that the old one stays a baseline."
        )
    settings = load_recipe(recipe, options, base=start.manifest.recipe if start else None)
    load_preset(settings.calibration)
    if start:
        refuse_unasked_download(start, settings, options)
    return start, settings


def refuse_unasked_download(bundle: Bundle, settings: Recipe, options: dict[str, Any]) -> None:
    """A bundle may come from a stranger, so its recipe alone never makes this machine fetch anything."""
    name = settings.teacher
    if name and name == bundle.manifest.recipe.get("teacher") and "teacher" not in options and not cached_weights(name):
        raise InputError(
            f"{bundle.path} was taught by {name}, whose weights are not on this machine.\n"
            f"Add --teacher {name} to download them."
        )


def chosen_teacher(teacher: Place | None, options: dict[str, Any]) -> tuple[Bundle | None, dict[str, Any]]:
    """A timm name joins the recipe. A bundle does not, since a manifest never names a file outside itself."""
    if teacher is None:
        return None, options
    if isinstance(teacher, str) and not Path(teacher).exists() and re.fullmatch(TIMM_NAME, teacher):
        return None, options | {"teacher": teacher}
    return Bundle(teacher), options | {"teacher": None}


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
        _paths(data),
        recipe.size,
        recipe.seed,
        earlier=inherited_splits(start, teacher),
        labels=labels,
        crop=start.manifest.preprocessing.crop if start else None,
        unlabelled=_paths(unlabelled),
        unrelated=None if unrelated is None else Path(unrelated),
        skip_unreadable=skip_unreadable,
    )


def _paths(data: Place | Sequence[Place]) -> list[Path]:
    return [Path(data)] if isinstance(data, str | Path) else [Path(place) for place in data]


def calibration_frames(folder: Place | None, dataset: Dataset, skip_unreadable: bool) -> list[Photo]:
    """Camera frames to calibrate on. They need no labels, and a test photo among them stays a test."""
    if folder is None:
        return []
    found = [Photo(path, path.parent.name) for path in photos_under(Path(folder))]
    held_out = {photo.digest for photo in dataset.split("test")}
    if frames := [frame for frame in dataset.pixels.add(found, skip_unreadable) if frame.digest not in held_out]:
        return frames
    raise InputError(f"{folder} has no frames to calibrate on. Take some with `edgebean capture`.")
