"""Choose the frames that are worth keeping."""

import collections
from typing import Callable, Deque, Iterator

import cv2
import numpy as np

from .camera import Frame, Source, thumbnail

REMEMBERED = 256
# In grey levels, in the cell of a 32 x 32 thumbnail that differs most.
LEAST_CHANGE = 16
JPEG_QUALITY = 95


class Novelty:
    """Tells whether a picture differs from the last ones that did."""

    def __init__(self) -> None:
        self._seen: Deque[np.ndarray] = collections.deque(maxlen=REMEMBERED)

    def is_new(self, picture: np.ndarray) -> bool:
        small = thumbnail(picture).astype(np.int16)
        small -= np.int16(small.mean())
        if any(np.abs(small - earlier).max() < LEAST_CHANGE for earlier in reversed(self._seen)):
            return False
        self._seen.append(small)
        return True


def distinct_frames(source: Source, interval: float, patience: float, tick: Callable[[], None]) -> Iterator[Frame]:
    """At least `interval` seconds apart. A live camera that shows nothing new for `patience` seconds ends it."""
    novelty = Novelty()
    last = -float("inf")
    for moment, picture in source.frames():
        tick()
        if moment - last >= interval and novelty.is_new(picture):
            last = moment
            yield moment, picture
        elif source.live and moment - last > interval + patience:
            return


def as_jpeg(picture: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
