"""A data set at another size: a share or a multiple of its photos, as they are or at 12 megapixels. Made once."""

import functools
import hashlib
from pathlib import Path

import cv2
import numpy as np

from edgebean import cache
from edgebean.data.parallel import map_in_order

PHONE = (4000, 3000)
# With this noise and quality, a photo takes about 3 MB, as a phone's does.
PHONE_NOISE, PHONE_QUALITY, QUALITY = 3, 92, 90


def copy_of(data: Path, name: str) -> Path:
    """`name` is how many times the photos, such as 0.1 or 10, and `@12mp` after it enlarges them."""
    times, _, large = name.partition("@")
    folder = cache.folder("benchmark-data") / f"{hashlib.sha256(bytes(data.resolve())).hexdigest()[:8]}-{name}"
    if not folder.exists():
        aside, jobs = folder.with_name(f".{folder.name}"), []
        for source in sorted(data.glob("*/*/")):
            photos, place = sorted(source.iterdir()), aside / source.relative_to(data)
            place.mkdir(parents=True, exist_ok=True)
            for number in range(max(1, round(float(times) * len(photos)))):
                turn, index = divmod(number, len(photos))
                jobs.append((photos[index], photos[(index + turn) % len(photos)], place / f"{number}.jpg", bool(large)))
        list(map_in_order(lambda job: _write(*job), jobs))
        aside.rename(folder)
    return folder


def _write(left: Path, right: Path, out: Path, large: bool) -> None:
    """Halves of two photos make a new one, which neither a cache nor the search for duplicates can spare."""
    if left == right and not large:
        out.write_bytes(left.read_bytes())
        return
    picture = cv2.imread(left)
    half = picture.shape[1] // 2
    picture[:, half:] = cv2.resize(cv2.imread(right), picture.shape[1::-1])[:, half:]
    if large:
        picture = cv2.add(cv2.resize(picture, PHONE, interpolation=cv2.INTER_CUBIC), _noise(), dtype=cv2.CV_8U)
    cv2.imwrite(out, picture, [cv2.IMWRITE_JPEG_QUALITY, PHONE_QUALITY if large else QUALITY])


@functools.cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).normal(0, PHONE_NOISE, (*PHONE[::-1], 1)).round().astype(np.int8).repeat(3, axis=2)
