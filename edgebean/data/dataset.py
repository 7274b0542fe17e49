"""From folders to a checked, cached and split data set."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from edgebean.bundle.manifest import DataSummary
from edgebean.data.duplicates import near_duplicate_groups
from edgebean.data.folders import SPLITS, Folder, Photo, require_known_labels, scan
from edgebean.data.pixels import PixelCache
from edgebean.data.splits import split_class
from edgebean.data.synthetic import is_synthetic
from edgebean.errors import InputError, closest, listing

log = logging.getLogger(__name__)

MOST_PHOTOS = 500_000


@dataclass(frozen=True)
class Dataset:
    labels: list[str]
    photos: list[Photo]
    pixels: PixelCache
    synthetic: bool

    def split(self, name: str) -> list[Photo]:
        return [photo for photo in self.photos if photo.split == name]

    def classes_of(self, photos: Iterable[Photo]) -> np.ndarray:
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers[photo.label or ""] for photo in photos], np.int64)

    def splits_by_key(self) -> dict[str, str]:
        """Each photo's hash and each capture's name, to its split."""
        return {key: photo.split or "" for photo in self.photos for key in (photo.digest, photo.capture) if key}

    def summary(self) -> DataSummary:
        lines = sorted(f"{photo.digest} {photo.split} {photo.label}" for photo in self.photos)
        return DataSummary(
            fingerprint=hashlib.sha256("\n".join(lines).encode()).hexdigest(),
            counts={split: Counter(photo.label or "" for photo in self.split(split)) for split in SPLITS},
            synthetic=self.synthetic,
        )


def load_dataset(
    roots: Sequence[Path],
    size: int,
    seed: int,
    *,
    earlier: Mapping[str, str] | None = None,
    labels: Sequence[str] | None = None,
    skip_unreadable: bool = False,
    crop: float | None = None,
) -> Dataset:
    """`earlier` keeps photos in the splits that they had. `labels` are those of a model that is already trained."""
    folders = [scan(root, labels or ()) for root in roots]
    found = labelled([photo for folder in folders for photo in folder.photos], roots)
    if labels is None:
        labels = _check_classes(folders, found)
    require_known_labels(found, labels)
    pixels = PixelCache(size, crop)
    by_label = group_by_label(without_copies(pixels.add(found, skip_unreadable)))
    if lost := sorted(set(labels) - set(by_label)):
        raise InputError(f'The class "{lost[0]}" has no usable photo here. Add some that are in no other class.')

    has_test = any(photo.split == "test" for photo in found)
    photos: list[Photo] = []
    for members in by_label.values():
        missing = ["val"] * all(photo.split != "val" for photo in members) + ["test"] * (not has_test)
        photos += split_class(like_groups(members, pixels), missing, earlier or {}, seed)
    kept = {photo.path for photo in photos}
    if leaks := [photo.path for members in by_label.values() for photo in members if photo.path not in kept]:
        log.warning("Left out, as near-duplicates of photos in another split:\n%s", listing(leaks, 5))
    photos.sort(key=lambda photo: photo.digest)
    dataset = Dataset(list(labels), photos, pixels, any(map(is_synthetic, roots)))
    sizes = ", ".join(f"{len(dataset.split(split))} {split}" for split in SPLITS)
    log.info("%d classes; %s%s", len(labels), sizes, " (synthetic)" if dataset.synthetic else "")
    return dataset


def labelled(photos: Sequence[Photo], roots: Sequence[Path]) -> list[Photo]:
    found = [photo for photo in photos if photo.label is not None]
    where = ", ".join(map(str, roots))
    if not found:
        raise InputError(f"{where} has no photos in class folders. Put each class's photos in a folder of its name.")
    if len(found) > MOST_PHOTOS:
        raise InputError(f"{where} has {len(found):,} photos, and the limit is {MOST_PHOTOS:,}. Use a sample of them.")
    if loose := [photo.path for photo in photos if photo.label is None]:
        log.warning("Left out, as they are in no class folder:\n%s", listing(loose, 5))
    return found


def without_copies(photos: Sequence[Photo]) -> list[Photo]:
    """One photo for each file content, the held-out one first, and none whose copies disagree on the label."""
    copies: dict[str, list[Photo]] = defaultdict(list)
    for photo in photos:
        copies[photo.digest].append(photo)
    disputed = [same for same in copies.values() if len({photo.label for photo in same}) > 1]
    if disputed:
        pairs = (" = ".join(str(photo.path) for photo in same) for same in disputed)
        log.warning("Left out, as the same photo has two labels:\n%s", listing(pairs, 5))
    for same in disputed:
        del copies[same[0].digest]
    if repeats := sum(len(same) - 1 for same in copies.values()):
        log.warning("Left out %d exact copies of other photos.", repeats)
    return [max(same, key=lambda photo: (None, *SPLITS).index(photo.split)) for same in copies.values()]


def group_by_label(photos: Iterable[Photo]) -> dict[str, list[Photo]]:
    """Each class's photos in the order of their hashes, which is arbitrary and the same on every machine."""
    by_label: dict[str, list[Photo]] = defaultdict(list)
    for photo in sorted(photos, key=lambda photo: photo.digest):
        by_label[photo.label or ""].append(photo)
    return dict(sorted(by_label.items()))


def across_classes(photos: Iterable[Photo], most: int) -> list[Photo]:
    """Up to `most` photos, taken from each class in turn."""
    in_turn = (photo for row in zip_longest(*group_by_label(photos).values()) for photo in row if photo)
    return list(islice(in_turn, most))


def like_groups(photos: Sequence[Photo], pixels: PixelCache) -> list[list[Photo]]:
    """Join near-duplicates, and the frames of one capture."""
    groups = DisjointSet(range(len(photos)))
    for alike in near_duplicate_groups(len(photos), lambda index: pixels.input(photos[index])):
        first = min(alike)
        for index in alike:
            groups.merge(first, index)
    first_frames: dict[str, int] = {}
    for index, photo in enumerate(photos):
        if photo.capture:
            groups.merge(first_frames.setdefault(photo.capture, index), index)
    return [[photos[index] for index in sorted(group)] for group in groups.subsets()]


def _check_classes(folders: Sequence[Folder], photos: Sequence[Photo]) -> list[str]:
    filled = {(photo.split, photo.label) for photo in photos}
    labels = sorted({label or "" for split, label in filled if split in (None, "train")})
    for folder in folders:
        for split, classes in folder.classes.items():
            for label, path in classes.items():
                if (split, label) not in filled:
                    raise InputError(f'The class "{label}" has no photos in {path}. Add some, or remove the folder.')
                if label not in labels:
                    raise InputError(
                        f'{path.parent} has a class that the training photos lack: "{label}".{closest(label, labels)}\n'
                        "Rename the folder, or add training photos for it."
                    )
        for label in folder.classes.get("train", ()):
            if label not in folder.classes.get("val", [label]):
                raise InputError(
                    f'The validation split lacks the class "{label}" of {folder.classes["train"][label].parent}.\n'
                    "Add photos of it there, or remove that split to have one made."
                )
            if label not in folder.classes.get("test", [label]):
                log.warning('The test split lacks the class "%s", so the figures will not cover it.', label)
    spellings: dict[str, str] = {}
    for label in labels:
        twin = spellings.setdefault(" ".join(label.casefold().replace("_", " ").replace("-", " ").split()), label)
        if twin != label:
            raise InputError(f'"{twin}" and "{label}" look like one class spelt twice. Merge them, or rename one.')
    if len(labels) < 2:
        raise InputError("A classifier needs at least two classes. Give a folder that holds one folder for each.")
    return labels
