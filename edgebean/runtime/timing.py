"""Time the path from a decoded frame to its label."""

import gc
import time
from typing import Any, Callable, Dict, Iterator, List, Optional

import cv2
import numpy as np

from .preprocess import preprocess

YARDSTICK_PICTURE = np.random.RandomState(0).randint(0, 256, (256, 256, 3)).astype(np.uint8)


class Yardstick:
    """Fixed work in a model's place. It tells a slower machine from a slower model when two runs are compared."""

    def run(self, pixels: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(YARDSTICK_PICTURE, (9, 9), 0)[0, 0]


def time_frames(
    run: Callable[[np.ndarray], np.ndarray],
    size: int,
    frames: Iterator[np.ndarray],
    seconds: float,
    least: int,
    crop: Optional[float] = None,
) -> Dict[str, Any]:
    """Milliseconds for each frame, over at least `seconds` and `least` frames."""
    clock = time.perf_counter
    stamps: List[float] = []
    # Whatever ran before has pushed this model out of the caches.
    run(preprocess(next(frames), size, True, crop))
    gc.disable()
    try:
        deadline = clock() + seconds
        for frame in frames:
            start = clock()
            pixels = preprocess(frame, size, True, crop)
            middle = clock()
            run(pixels).argmax()
            end = clock()
            stamps += start, middle, end
            if end >= deadline and len(stamps) >= 3 * least:
                break
    finally:
        gc.enable()
    stages = (1000 * np.diff(np.reshape(stamps, (-1, 3)))).round(5)
    return {"preprocess": stages[:, 0].tolist(), "inference": stages[:, 1].tolist()}


def paced(frames: Iterator[np.ndarray], fps: float) -> Iterator[np.ndarray]:
    """Frames as a camera gives them. Clocks fall and caches cool in the gaps, so this is slower than a tight loop."""
    for frame in frames:
        time.sleep(1 / fps - time.perf_counter() % (1 / fps))
        yield frame
