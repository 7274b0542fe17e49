"""Stratified folds of the training and validation photos, with photos that are alike all in one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgebean.data.dataset import Dataset, group_by_label
from edgebean.data.folders import Photo
from edgebean.data.groups import fair_test, like_groups
from edgebean.data.pixels import PixelCache
from edgebean.data.splits import split_class
from edgebean.errors import InputError
from edgebean.workflows.study.folder import Split

MOST_FOLDS = 20

# One class's photos, by the number of their group.
Groups = dict[int, list[Photo]]


def require_fold_count(count: int) -> None:
    if not 2 <= count <= MOST_FOLDS:
        raise InputError(f"--folds must be between 2 and {MOST_FOLDS}. Five is usual.")


def group_numbers(photos: Sequence[Photo], pixels: PixelCache) -> dict[str, int]:
    """Each photo's hash, to a number that its near-duplicates and the other frames of its capture share."""
    return {photo.digest: number for number, group in enumerate(like_groups(photos, pixels)) for photo in group}


def make_folds(dataset: Dataset, count: int, seed: int) -> tuple[list[Split], dict[str, int]]:
    """The folds, and `group_numbers`. A fold is only scored: its epoch is chosen on a part of the other folds."""
    pool = [replace(photo, split="train") for photo in dataset.photos if photo.split != "test"]
    numbers = group_numbers(pool, dataset.pixels)
    classes: list[Groups] = []
    for label, members in group_by_label(pool).items():
        groups: Groups = defaultdict(list)
        classes.append(groups)
        for photo in members:
            groups[numbers[photo.digest]].append(photo)
        _require_enough(label, len(members), len(groups), count)
    places = _deal(classes, count, np.random.default_rng(seed))
    splits = []
    for fold in range(count):
        others = [[group for number, group in groups.items() if places[number] != fold] for groups in classes]
        photos = [photo for groups in others for photo in split_class(groups, ["val"], {}, seed)]
        own = [photo for photo in pool if places[numbers[photo.digest]] == fold]
        training = replace(dataset, photos=sorted(photos, key=lambda photo: photo.digest))
        splits.append(Split(training, fair_test(own, dataset.pixels, lambda _: False)))
    return splits, numbers


def _deal(classes: Sequence[Groups], count: int, random: np.random.Generator) -> dict[int, int]:
    """Each group's fold. From the rarest class on, the largest group goes to the fold with least of that class.

    scikit-learn's StratifiedGroupKFold can leave a fold with none of a class that has enough groups for all.
    """
    places: dict[int, int] = {}
    totals = [0] * count
    for groups in sorted(classes, key=len):
        sizes = [0] * count
        # A group with several labels may have its fold already.
        order = sorted(random.permutation(list(groups)).tolist(), key=lambda n: (n not in places, -len(groups[n])))
        for number in order:
            fold = places.setdefault(number, min(range(count), key=lambda fold: (sizes[fold], totals[fold])))
            sizes[fold] += len(groups[number])
            totals[fold] += len(groups[number])
    return places


def _require_enough(label: str, photos: int, groups: int, count: int) -> None:
    # With two folds, each must hold both training and validation photos for the other.
    if groups < (4 if count == 2 else count):
        alike = f", which count as {groups} because near-duplicates and bursts stay in one fold" * (groups < photos)
        fewer = f", or use --folds {groups}" * (groups >= 3)
        raise InputError(
            f'The class "{label}" has too few photos for {count} folds: {photos} outside the test split{alike}.\n'
            f"Add photos of other leaves{fewer}."
        )
