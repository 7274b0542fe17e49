"""Fit a model's temperature, and the limits past which its answers are flagged, on validation photos."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from edgebean.bundle.manifest import Trust
from edgebean.runtime.preprocess import softmax
from edgebean.runtime.trust import brightness_and_sharpness

# The share of good photos that may fall under each limit before its margin is taken off.
FLAGGED_SHARE = 0.007
# On an easy split even the least sure answer is nearly certain, and a limit there would flag good field frames.
HIGHEST_CONFIDENCE_LIMIT = 0.7
BRIGHTNESS_MARGIN, SHARPNESS_MARGIN = 0.4, 0.6
TEMPERATURES = (0.1, 10)


def fit_trust(
    inputs: np.ndarray, logits: np.ndarray, classes: np.ndarray, labels: Sequence[str], reject_label: str | None
) -> Trust:
    temperature = fit_temperature(logits, classes)
    leaves = np.array(labels)[classes] != reject_label
    confidence = softmax(logits[leaves] / temperature).max(1)
    brightness, sharpness = np.array([brightness_and_sharpness(pixels) for pixels in inputs[leaves]]).T

    def low(values: np.ndarray) -> float:
        return float(np.quantile(values, FLAGGED_SHARE, method="lower"))

    return Trust(
        temperature=temperature,
        least_confidence=min(low(confidence), HIGHEST_CONFIDENCE_LIMIT),
        least_brightness=BRIGHTNESS_MARGIN * low(brightness),
        least_sharpness=SHARPNESS_MARGIN * low(sharpness),
        reject_label=reject_label,
    )


def fit_temperature(logits: np.ndarray, classes: np.ndarray) -> float:
    """The most likely one, with one more photo taken as wrong: a small split with no mistake proves no certainty."""
    count, width = logits.shape
    doubt = 1 / (count + 2)
    wanted = np.where(np.arange(width) == classes[:, None], 1 - doubt, doubt / (width - 1))

    def loss(log_temperature: float) -> float:
        return -(wanted * log_softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1)).sum()

    return float(np.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x))
