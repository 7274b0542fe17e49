"""Find near-duplicates: a photo saved again, resized, turned, mirrored or brightened, or the next frame of a burst.

A coarse signature proposes a few pairs for each photo. Each pair is then aligned and compared region by region, so
that two leaves on the same backdrop, which differ in a few spots only, stay apart.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain

import cv2
import numpy as np

from edgebean.data.partition import Partition

SIDE = 64
BANDS = 8
TURNS = 8
CANDIDATES = 3
LEAST_SIGNATURE_MATCH = 0.7
# Signatures fall into cells, and each is compared with the nearest cells only: with every photo, up to 4,096 of them.
PHOTOS_IN_CELL, CELLS_SEARCHED = 512, 8
PHOTOS_AT_ONCE = 512
# The height of the phase correlation's peak, which is 1 for a pure shift.
LEAST_PEAK = 0.3
REGION = 4
# As a share of the side.
FARTHEST_DRIFT = 0.25
# In grey levels, after a gain and an offset for each colour.
LARGEST_REGION_ERROR = 12.0
WINDOW = cv2.createHanningWindow((SIDE, SIDE), cv2.CV_32F)

# A photo, the turn that brings it to an earlier one, and that earlier one.
Pair = tuple[int, int, int]
# From a number to that photo's square RGB pixels, best in the order that they were taken.
Pictures = Callable[[int], np.ndarray]


def near_duplicate_groups(count: int, picture: Pictures) -> list[list[int]]:
    """Partition `range(count)`. Likeness chains, so no photo is like one in another group."""
    groups, thumbnail = Partition(count), _thumbnails(picture)
    signatures = np.fromiter((_signature(thumbnail(index)) for index in range(count)), (np.float32, BANDS**2), count)
    # A hand moves between the frames of a burst by more than a signature bears, but they follow each other.
    neighbours = ((index, 0, index - 1) for index in range(1, count))
    for first, turn, second in chain(neighbours, _similar(signatures)):
        if not groups.are_joined(first, second) and _same_scene(thumbnail(second), _turned(thumbnail(first), turn)):
            groups.join(first, second)
    return groups.parts()


def still_views(count: int, picture: Pictures) -> Iterator[list[int]]:
    """The same groups, each cut wherever the view has moved on. A slow pan along a row is one chain of many leaves."""
    thumbnail = _thumbnails(picture)
    for first, *others in near_duplicate_groups(count, picture):
        view = [first]
        for index in others:
            if not any(_has_stayed(thumbnail(view[0]), _turned(thumbnail(index), turn)) for turn in range(TURNS)):
                yield view
                view = []
            view.append(index)
        yield view


def _thumbnails(picture: Pictures) -> Pictures:
    @lru_cache(maxsize=4)
    def thumbnail(index: int) -> np.ndarray:
        return cv2.resize(picture(index), (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)

    return thumbnail


def _turned(square: np.ndarray, turn: int) -> np.ndarray:
    """The bits of `turn` mirror, flip and transpose, which makes every quarter turn and its mirror image."""
    square = square[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return np.ascontiguousarray(square.swapaxes(0, 1) if turn & 4 else square)


def _signature(thumbnail: np.ndarray) -> np.ndarray:
    """A unit vector of the picture's lowest frequencies."""
    # Weighting by frequency keeps the outline that every leaf shares from deciding alone.
    frequency = np.hypot(*np.indices((BANDS, BANDS), np.float32))
    vector = (cv2.dct(_grey(thumbnail))[:BANDS, :BANDS] * frequency).ravel()
    return vector / max(float(np.linalg.norm(vector)), 1e-3)


def _in_every_turn(signatures: np.ndarray) -> np.ndarray:
    """Row `TURNS * photo + turn` is the signature of the turned photo: mirroring negates its odd frequencies."""
    odd = np.resize(np.array([1, -1], np.float32), BANDS)
    squares = signatures.reshape(-1, BANDS, BANDS)
    mirrored = np.stack([squares, squares * odd, squares * odd[:, None], squares * odd * odd[:, None]], axis=1)
    return np.concatenate([mirrored, mirrored.swapaxes(2, 3)], axis=1).reshape(-1, BANDS**2)


def _similar(signatures: np.ndarray) -> Iterator[Pair]:
    """Each photo's best matches among those before it, which is enough to chain all copies of one."""
    centres = signatures[::PHOTOS_IN_CELL]
    homes = np.zeros(len(signatures), np.intp)
    for start in range(0, len(signatures), PHOTOS_AT_ONCE):
        block = signatures[start : start + PHOTOS_AT_ONCE]
        end = start + len(block)
        homes[start:end] = (block @ centres.T).argmax(axis=1)
        queries = _in_every_turn(block)
        searched = min(CELLS_SEARCHED, len(centres))
        cells = np.argpartition(-queries @ centres.T, searched - 1, axis=1)[:, :searched].ravel()
        members = _positions_by_value(homes[:end])
        matches, seconds = np.zeros(len(cells), np.float32), np.zeros(len(cells), np.intp)
        for cell, slots in _positions_by_value(cells).items():
            if (others := members.get(cell)) is not None:
                rows = slots // searched
                scores = queries[rows] @ signatures[others].T
                late = np.searchsorted(others, start)
                scores[:, late:] *= others[late:] < start + rows[:, None] // TURNS
                best = scores.argmax(axis=1)
                matches[slots], seconds[slots] = scores[np.arange(len(rows)), best], others[best]
        by_photo = zip(matches.reshape(len(block), -1), seconds.reshape(len(block), -1), strict=True)
        for first, (its_matches, its_seconds) in enumerate(by_photo, start):
            ranked = np.argsort(-its_matches)[:CANDIDATES]
            for slot in ranked[its_matches[ranked] > LEAST_SIGNATURE_MATCH]:
                yield first, int(slot) // searched, int(its_seconds[slot])


def _positions_by_value(values: np.ndarray) -> dict[int, np.ndarray]:
    # NumPy sorts 16-bit keys in linear time.
    order = np.argsort(values.astype(np.uint16), kind="stable")
    counts = np.bincount(values)
    return {value: part for value, part in enumerate(np.split(order, counts.cumsum())) if len(part)}


def _grey(thumbnail: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)


def _same_scene(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = (cv2.GaussianBlur(picture, (0, 0), 0.8) for picture in (first, second))
    if (warp := _alignment(first, second)) is None:
        return False

    def aligned(picture: np.ndarray) -> np.ndarray:
        # The rim holds what a shift or a crop moved out of one of the two.
        return cv2.warpAffine(picture, warp, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)[inner]

    inner = np.s_[SIDE // 8 : -SIDE // 8, SIDE // 8 : -SIDE // 8]
    shared = (aligned(np.ones((SIDE, SIDE), np.float32)) > 0.999).astype(np.uint8)
    if shared.mean() < 2 / 3:
        return False
    ours, theirs = first[inner], aligned(second)
    (our_mean, our_spread), (their_mean, their_spread) = (cv2.meanStdDev(each, mask=shared) for each in (ours, theirs))
    gain = our_spread.ravel() / np.maximum(their_spread.ravel(), 1e-3)
    error = np.abs(ours - our_mean.ravel() - gain * (theirs - their_mean.ravel())).max(axis=2) * shared
    return bool(cv2.blur(error, (REGION, REGION)).max() < min(LARGEST_REGION_ERROR, our_spread.mean() / 2))


def _has_stayed(first: np.ndarray, second: np.ndarray) -> bool:
    warp = _alignment(first, second)
    return warp is not None and bool(np.hypot(*warp[:, 2]) < FARTHEST_DRIFT * SIDE)


def _alignment(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """The affine map from the first picture to the second. Most pairs fail the quick search for a shift."""
    first, second = _grey(first), _grey(second)
    (x, y), peak = cv2.phaseCorrelate(*((grey - grey.mean()) * WINDOW for grey in (first, second)))
    if peak < LEAST_PEAK:
        return None
    steps = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3)
    try:
        return cv2.findTransformECC(
            first, second, np.array([[1, 0, x], [0, 1, y]], np.float32), cv2.MOTION_AFFINE, steps
        )[1]
    except cv2.error:
        return None  # It did not converge.
