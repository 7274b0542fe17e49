"""Whether a device gives the outputs that the bundle stores for its reference inputs."""

from typing import Any

import numpy as np

from .preprocess import softmax

# In probability. Other hardware rounds differently, by far less than this. A wrong scale or layout moves more.
LARGEST_GAP = 0.15


def agrees(expected_logits: np.ndarray, found_logits: np.ndarray) -> np.ndarray:
    """For each input. An output that is not a number never agrees."""
    with np.errstate(invalid="ignore"):
        return np.abs(softmax(expected_logits) - softmax(found_logits)).max(axis=1) <= LARGEST_GAP


def runner_agrees(runner: Any, inputs: np.ndarray, expected_logits: np.ndarray) -> bool:
    return bool(agrees(expected_logits, np.array([runner.run(pixels).copy() for pixels in inputs])).all())
