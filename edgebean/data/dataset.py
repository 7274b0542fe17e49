"""From folders to a checked, cached and split data set."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from edgebean.bundle.ledger import SPLITS
from edgebean.bundle.manifest import DataSummary
from edgebean.data.classes import checked_labels
from edgebean.data.folders import Photo, one_class, photos_and_videos, require_known_labels, scan
from edgebean.data.groups import find_scenes, joined, like_groups, without_copies, without_leaks
from edgebean.data.pixels import PixelCache
from edgebean.data.splits import split_class
from edgebean.data.synthetic import is_synthetic
from edgebean.errors import InputError, listing
from edgebean.runtime.trust import UNRELATED

log = logging.getLogger(__name__)

MOST_PHOTOS = 500_000


@dataclass(frozen=True)
class Dataset:
    labels: list[str]
    photos: list[Photo]
    pixels: PixelCache
    synthetic: bool
    # Frames with no label, for a teacher to label. None is like a validation or test photo.
    unlabelled: list[Photo] = field(default_factory=list)
    # The hash of each near-duplicate that was left out, to the split of the photo that it is like.
    twins: dict[str, str] = field(default_factory=dict)

    def split(self, name: str) -> list[Photo]:
        return [photo for photo in self.photos if photo.split == name]

    def at_size(self, size: int) -> "Dataset":
        """The same photos in the same splits. Loading them anew at another size could split them differently."""
        if size == self.pixels.size:
            return self
        pixels = PixelCache(size, self.pixels.crop)
        pixels.add([*self.photos, *self.unlabelled])
        return replace(self, pixels=pixels)

    def classes_of(self, photos: Iterable[Photo]) -> np.ndarray:
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers[photo.label or ""] for photo in photos], np.int64)

    def splits_by_key(self) -> dict[str, str]:
        """Each photo's hash and each capture's name, to its split."""
        photos = self.unlabelled + self.photos
        return self.twins | {key: photo.split or "" for photo in photos for key in (photo.digest, photo.capture) if key}

    def summary(self) -> DataSummary:
        lines = sorted(f"{photo.digest} {photo.split} {photo.label}" for photo in self.photos + self.unlabelled)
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
    unrelated: Path | None = None,
    unlabelled: Sequence[Path] = (),
) -> Dataset:
    """Each of `roots` is a folder of class folders, a zip of one, or a CSV of paths and labels.

    `earlier` keeps photos in the splits that they had. `labels` are those of a model that is already trained.
    `unrelated` holds photos with no leaf, which become the last class. `unlabelled` are photos and videos, or
    folders of them.
    """
    folders = [scan(root, labels or ()) for root in roots]
    found = labelled([photo for folder in folders for photo in folder.photos], roots)
    others = [] if unrelated is None else one_class(unrelated, UNRELATED)
    if labels is None:
        labels = list(dict.fromkeys(checked_labels(folders) + [UNRELATED] * bool(others)))
    require_known_labels(found + others, labels)
    pixels = PixelCache(size, crop)
    usable = without_copies(pixels.add(found + others, skip_unreadable))
    if lost := sorted(set(labels) - {photo.label for photo in usable}):
        cure = "Pass its folder as --unrelated" if lost[0] == UNRELATED else "Add some that are in no other class"
        raise InputError(f'The class "{lost[0]}" has no usable photo here. {cure}.')

    # A published test split stays as it is, even where it lacks a class.
    tested = {photo.label for part in (found, others) if any(each.split == "test" for each in part) for photo in part}
    photos, twins = _split(usable, pixels, tested, earlier or {}, seed)
    frames = _unlabelled_frames(unlabelled, photos, pixels, earlier or {}, skip_unreadable)
    dataset = Dataset(list(labels), photos, pixels, any(map(is_synthetic, roots)), frames, twins)
    sizes = ", ".join(f"{len(dataset.split(split))} {split}" for split in SPLITS)
    sizes += f", {len(frames)} unlabelled" if frames else ""
    log.info("%d classes; %s%s", len(labels), sizes, " (synthetic)" if dataset.synthetic else "")
    return dataset


def _split(
    usable: Sequence[Photo], pixels: PixelCache, tested: Collection[str | None], earlier: Mapping[str, str], seed: int
) -> tuple[list[Photo], dict[str, str]]:
    """The photos with their splits, and `Dataset.twins`."""
    scenes = find_scenes(usable, pixels)
    photos: list[Photo] = []
    for label, members in group_by_label(usable).items():
        missing = ["val"] * all(photo.split != "val" for photo in members) + ["test"] * (label not in tested)
        photos += split_class(joined(members, scenes), missing, earlier, seed)
    photos = sorted(without_leaks(photos, scenes, earlier), key=lambda photo: photo.digest)
    filled = {(photo.label, photo.split) for photo in photos}
    for label in {photo.label or "" for photo in usable}:
        if not {(label, "train"), (label, "val")} <= filled:
            raise InputError(f'The class "{label}" has too few photos that no other class has too. Check its labels.')
    kept = {photo.digest for photo in photos}
    if left_out := [photo for photo in usable if photo.digest not in kept]:
        log.warning("Left out, as they are like a photo that is held out:\n%s", listing((p.path for p in left_out), 5))
    sides = {scenes[photo.digest]: photo.split for photo in photos}
    return photos, {photo.digest: side for photo in left_out if (side := sides.get(scenes[photo.digest]))}


def _unlabelled_frames(
    places: Sequence[Path],
    photos: Sequence[Photo],
    pixels: PixelCache,
    earlier: Mapping[str, str],
    skip_unreadable: bool,
) -> list[Photo]:
    """The frames that are new, and that would tell a model nothing of a held-out photo."""
    if not places:
        return []
    files = [Photo(path, None, "train") for place in places for path in photos_and_videos(place)]
    known = {photo.digest for photo in photos}
    frames = {frame.digest: frame for frame in pixels.add(files, skip_unreadable) if frame.digest not in known}
    held_out = [photo for photo in photos if photo.split != "train"]

    def is_held_out(photo: Photo) -> bool:
        return bool({photo.split, earlier.get(photo.digest), earlier.get(photo.capture or "")} & {"val", "test"})

    groups = like_groups([*held_out, *frames.values()], pixels)
    safe = [frame for group in groups if not any(map(is_held_out, group)) for frame in group]
    if leaks := len(frames) - len(safe):
        log.warning("Left out %d unlabelled frames that are like a validation or test photo.", leaks)
    return sorted(safe, key=lambda frame: frame.digest)


def labelled(photos: Sequence[Photo], roots: Sequence[Path]) -> list[Photo]:
    found = [photo for photo in photos if photo.label is not None]
    where = ", ".join(map(str, roots))
    if not found:
        raise InputError(f"{where} has no labelled photos. Put each class's in a folder of its name, or give a CSV.")
    if len(found) > MOST_PHOTOS:
        raise InputError(f"{where} has {len(found):,} photos, and the limit is {MOST_PHOTOS:,}. Use a sample of them.")
    if loose := [photo.path for photo in photos if photo.label is None]:
        log.warning("Left out, as they have no class:\n%s", listing(loose, 5))
    return found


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
