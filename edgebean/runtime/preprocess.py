"""From a picture to the model's input. Training, calibration, evaluation and every device call this."""

import cv2
import numpy as np

MOST_HALVINGS = 2


def preprocess(picture: np.ndarray, size: int, bgr: bool = False) -> np.ndarray:
    """Stretch a whole uint8 picture to `size` x `size` RGB. The graph does the normalizing.

    One bilinear step to the target aliases, which turns veins and sensor noise into spots, and a true area
    filter takes several times longer than the model. So the bilinear step stops at up to four times the
    target, and exact halvings, which OpenCV vectorizes, average the rest.
    """
    longest = max(picture.shape[:2])
    side = size
    while 2 * side < longest and side < size << MOST_HALVINGS:
        side *= 2
    if side == size << MOST_HALVINGS:
        # The bilinear step pays for each row that it reads, and at least four still go into each output row.
        picture = picture[:: max(1, len(picture) // side)]
    picture = cv2.resize(picture, (side, side), interpolation=cv2.INTER_LINEAR)
    while side > size:
        side //= 2
        picture = cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if bgr else picture


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis=-1, keepdims=True)
