"""Find near-duplicates: a photo saved again, resized, turned, mirrored or brightened, or the next frame of a burst.

A coarse signature proposes pairs. Each pair is then aligned and compared region by region, so that two leaves
on the same backdrop, which differ in a few spots only, stay apart.
"""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

SIDE = 64
BANDS = 8
CANDIDATES = 3
LEAST_SIGNATURE_MATCH = 0.7
REGION = 4
# In grey levels, after a gain and an offset for each colour.
LARGEST_REGION_ERROR = 12.0
ROWS_AT_ONCE = 256


def near_duplicate_groups(count: int, picture: Callable[[int], np.ndarray]) -> list[set[int]]:
    """Partition `range(count)`. `picture` gives each one's square RGB pixels."""
    groups = DisjointSet(range(count))
    signatures = np.stack([_signatures(_thumbnail(picture(index))) for index in range(count)])
    for first, turn, second in _candidates(signatures):
        if not groups.connected(first, second) and _same_scene(
            _orient(_thumbnail(picture(first)), turn), _thumbnail(picture(second))
        ):
            groups.merge(first, second)
    return groups.subsets()


def _thumbnail(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)


def _orient(square: np.ndarray, turn: int) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(square[:, ::-1] if turn >= 4 else square, turn % 4))


def _signatures(thumbnail: np.ndarray) -> np.ndarray:
    """A unit vector for each of the eight orientations."""
    grey = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
    # Weighting by frequency keeps the outline that every leaf shares from deciding alone.
    frequency = np.hypot(*np.indices((BANDS, BANDS), np.float32))
    vectors = np.stack([(cv2.dct(_orient(grey, turn))[:BANDS, :BANDS] * frequency).ravel() for turn in range(8)])
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3)


def _candidates(signatures: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Each photo's best matches among those before it, which is enough to chain a whole burst."""
    upright = np.ascontiguousarray(signatures[:, 0])
    for start in range(0, len(signatures), ROWS_AT_ONCE):
        rows = signatures[start : start + ROWS_AT_ONCE]
        for first, matches in enumerate(rows @ upright[: start + len(rows)].T, start):
            turns, seconds = np.nonzero(matches[:, :first] > LEAST_SIGNATURE_MATCH)
            for best in np.argsort(-matches[turns, seconds])[:CANDIDATES]:
                yield first, int(turns[best]), int(seconds[best])


def _same_scene(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = (cv2.GaussianBlur(picture, (0, 0), 0.8) for picture in (first, second))
    try:
        _, warp = cv2.findTransformECC(
            cv2.cvtColor(first, cv2.COLOR_RGB2GRAY),
            cv2.cvtColor(second, cv2.COLOR_RGB2GRAY),
            np.eye(2, 3, dtype=np.float32),
            cv2.MOTION_AFFINE,
            (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3),
        )
    except cv2.error:
        return False  # They do not align.
    aligned = cv2.warpAffine(
        second, warp, (SIDE, SIDE), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
    )
    # The rim holds what a shift or a crop moved out of one of the two.
    inner = np.s_[SIDE // 8 : -SIDE // 8, SIDE // 8 : -SIDE // 8]
    ours, theirs = (picture[inner] - picture[inner].mean(axis=(0, 1)) for picture in (first, aligned))
    gain = ours.std(axis=(0, 1)) / np.maximum(theirs.std(axis=(0, 1)), 1e-3)
    error = np.abs(ours - gain * theirs).max(axis=2)
    return bool(cv2.blur(error, (REGION, REGION)).max() < min(LARGEST_REGION_ERROR, ours.std() / 2))
