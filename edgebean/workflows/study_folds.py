"""Stratified folds of the training and validation photos, with photos that are alike all in one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgebean.data.dataset import Dataset, group_by_label
from edgebean.data.folders import Photo
from edgebean.data.groups import Scenes, find_scenes, joined
from edgebean.data.splits import split_class
from edgebean.errors import InputError
from edgebean.workflows.study_folder import Split

MOST_FOLDS = 20


def require_fold_count(count: int) -> None:
    if not 2 <= count <= MOST_FOLDS:
        raise InputError(f"--folds must be between 2 and {MOST_FOLDS}. Five is usual.")


def group_numbers(photos: Sequence[Photo], scenes: Scenes) -> dict[str, int]:
    """Each photo's hash, to a number that it shares with its class's near-duplicates and frames of its capture."""
    groups = [group for members in group_by_label(photos).values() for group in joined(members, scenes)]
    return {photo.digest: number for number, group in enumerate(groups) for photo in group}


def make_folds(dataset: Dataset, count: int, seed: int) -> tuple[list[Split], dict[str, int]]:
    """The folds, and `group_numbers`. A fold is only scored: its epoch is chosen on a part of the other folds."""
    pool = [replace(photo, split="train") for photo in dataset.photos if photo.split != "test"]
    scenes = find_scenes(pool, dataset.pixels)
    numbers = group_numbers(pool, scenes)
    random, totals = np.random.default_rng(seed), np.zeros(count, int)
    dealt = []
    for label, members in group_by_label(pool).items():
        groups = defaultdict(list)
        for photo in members:
            groups[numbers[photo.digest]].append(photo)
        _require_enough(label, len(members), len(groups), count)
        dealt.append(_deal(list(groups.values()), totals, random))
    splits = []
    for fold in range(count):
        photos = [
            photo
            for hands in dealt
            for photo in split_class([group for place, group in hands if place != fold], ["val"], {}, seed)
        ]
        scored = [photo for hands in dealt for place, group in hands if place == fold for photo in group]
        # Classes are dealt one by one, so a near-duplicate under another label may lie in another fold.
        held_out = {scenes[photo.digest] for photo in scored}
        photos = [photo for photo in photos if scenes[photo.digest] not in held_out]
        splits.append(Split(replace(dataset, photos=sorted(photos, key=lambda photo: photo.digest)), scored))
    return splits, numbers


def _deal(groups: list[list[Photo]], totals: np.ndarray, random: np.random.Generator) -> list[tuple[int, list[Photo]]]:
    """Give each group of one class, the largest first, to the fold with least of it.

    scikit-learn's StratifiedGroupKFold can leave a fold with none of a class that has enough groups for all.
    """
    sizes: Counter[int] = Counter()
    hands = []
    for group in sorted((groups[index] for index in random.permutation(len(groups))), key=len, reverse=True):
        fold = min(range(len(totals)), key=lambda fold: (sizes[fold], totals[fold]))
        sizes[fold] += len(group)
        totals[fold] += len(group)
        hands.append((fold, group))
    return hands


def _require_enough(label: str, photos: int, groups: int, count: int) -> None:
    # With two folds, each must hold both training and validation photos for the other.
    if groups < (4 if count == 2 else count):
        alike = f", which count as {groups} because near-duplicates and bursts stay in one fold" * (groups < photos)
        fewer = f", or use --folds {groups}" * (groups >= 3)
        raise InputError(
            f'The class "{label}" has too few photos for {count} folds: {photos} outside the test split{alike}.\n'
            f"Add photos of other leaves{fewer}."
        )
