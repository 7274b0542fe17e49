"""Photos that are not independent of each other, and so must neither cross a split nor count twice in a figure."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from edgebean.bundle.ledger import SPLITS
from edgebean.data.duplicates import near_duplicate_groups
from edgebean.data.folders import Photo
from edgebean.data.partition import Partition
from edgebean.data.pixels import PixelCache
from edgebean.errors import listing

log = logging.getLogger(__name__)

# Each photo's hash, to a number that its near-duplicates share.
Scenes = Mapping[str, int]


def without_copies(photos: Sequence[Photo]) -> list[Photo]:
    """One photo for each file content, the held-out one first, and none whose copies disagree on the label."""
    copies: dict[str, list[Photo]] = defaultdict(list)
    for photo in photos:
        copies[photo.digest].append(photo)
    for same in _disputed(copies.values(), "Left out, as the same photo has two labels"):
        del copies[same[0].digest]
    if repeats := sum(len(same) - 1 for same in copies.values()):
        log.warning("Left out %d exact copies of other photos.", repeats)
    return [max(same, key=lambda photo: (None, *SPLITS).index(photo.split)) for same in copies.values()]


def find_scenes(photos: Iterable[Photo], pixels: PixelCache) -> Scenes:
    """Search all the photos, whatever their class."""
    ordered = sorted(photos, key=_as_numbered)
    groups = near_duplicate_groups(len(ordered), lambda index: pixels.input(ordered[index]))
    return {ordered[index].digest: number for number, group in enumerate(groups) for index in group}


def like_groups(photos: Sequence[Photo], pixels: PixelCache) -> list[list[Photo]]:
    """Join near-duplicates, and the frames of one capture."""
    return joined(photos, find_scenes(photos, pixels))


def joined(photos: Sequence[Photo], scenes: Scenes) -> list[list[Photo]]:
    """`like_groups`, of photos whose scenes are known."""
    groups = Partition(len(photos))
    first_with: dict[int | str, int] = {}
    for index, photo in enumerate(photos):
        for key in (scenes[photo.digest], photo.capture):
            if key is not None:
                groups.join(first_with.setdefault(key, index), index)
    return [[photos[index] for index in group] for group in groups.parts()]


def without_leaks(photos: Iterable[Photo], scenes: Scenes, earlier: Mapping[str, str]) -> list[Photo]:
    """Keep each scene to one split, even where its photos have two labels, and to one photo if it is held out."""
    by_scene: dict[int, list[Photo]] = defaultdict(list)
    for photo in photos:
        by_scene[scenes[photo.digest]].append(photo)
    _disputed(by_scene.values(), "These look like one photo under two labels, so check them")
    kept: list[Photo] = []
    for alike in by_scene.values():
        # What an earlier model has learnt from can never become a test. Otherwise training gives up its twin.
        settled = [earlier[photo.digest] for photo in alike if photo.digest in earlier]
        split = min(settled, key=SPLITS.index) if settled else max((p.split or "" for p in alike), key=SPLITS.index)
        side = [photo for photo in alike if photo.split == split]
        kept += side if split == "train" else _one_of_each(side, scenes)
    return kept


def fair_test(photos: Sequence[Photo], pixels: PixelCache, is_seen: Callable[[Photo], object]) -> list[Photo]:
    """One photo of each scene, and none that is like a photo that the model has seen."""
    scenes = find_scenes(photos, pixels)
    unseen = [photo for group in joined(photos, scenes) if not any(map(is_seen, group)) for photo in group]
    kept = set(_one_of_each(unseen, scenes))
    return [photo for photo in photos if photo in kept]


def _one_of_each(photos: Iterable[Photo], scenes: Scenes) -> list[Photo]:
    ordered = sorted(photos, key=lambda photo: photo.digest, reverse=True)
    return list({(scenes[photo.digest], photo.label): photo for photo in ordered}.values())


def _disputed(groups: Iterable[list[Photo]], warning: str) -> list[list[Photo]]:
    if disputed := [same for same in groups if len({photo.label for photo in same}) > 1]:
        examples = ({photo.label: f"{photo.path} ({photo.label})" for photo in same} for same in disputed)
        log.warning("%s:\n%s", warning, listing((" = ".join(each.values()) for each in examples), 5))
    return disputed


def _as_numbered(photo: Photo) -> str:
    """A key that puts IMG_9 before IMG_10."""
    return re.sub(r"\d+", lambda number: number.group().zfill(12), str(photo.path))
