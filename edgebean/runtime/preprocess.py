"""From a picture to the model's input. Training, calibration, evaluation and every device call this."""

from typing import Optional

import cv2
import numpy as np

# In every graph that ships.
INPUT, OUTPUT = "pixels", "logits"
MOST_HALVINGS = 2


def preprocess(picture: np.ndarray, size: int, bgr: bool = False, crop: Optional[float] = None) -> np.ndarray:
    """Stretch a whole uint8 picture to `size` x `size` RGB. The graph does the normalizing.

    With `crop`, only a central square is taken, whose side is that share of the picture's shorter one.

    One bilinear step to the target aliases, which turns veins and sensor noise into spots, and a true area
    filter takes several times longer than the model. So the bilinear step stops at up to four times the
    target, and exact halvings, which OpenCV vectorizes, average the rest.
    """
    if crop:
        side = max(1, int(min(picture.shape[:2]) * crop + 0.5))
        top, left = (picture.shape[0] - side) // 2, (picture.shape[1] - side) // 2
        picture = picture[top : top + side, left : left + side]
    width = size
    while 2 * width < max(picture.shape[:2]) and width < size << MOST_HALVINGS:
        width *= 2
    height = width
    if width == size << MOST_HALVINGS and len(picture) >= 2 * width:
        # The bilinear step pays for each row that it reads. Four, evenly spread, still go into each output row.
        picture, height = picture[:: len(picture) // width], width // 2
    picture = cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)
    while width > size:
        # Halving one axis is the same mean either way, and the area filter is quick only when both halve.
        method = cv2.INTER_AREA if height > size else cv2.INTER_LINEAR
        width, height = width // 2, max(size, height // 2)
        picture = cv2.resize(picture, (width, height), interpolation=method)
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if bgr else picture


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis=-1, keepdims=True)
