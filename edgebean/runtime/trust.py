"""Calibrated probabilities, and why an answer is not to be trusted. `trust` is one model's entry in the manifest."""

from typing import Any, Mapping, NamedTuple, Optional, Sequence, Tuple

import cv2
import numpy as np

from .preprocess import softmax

UNRELATED, DARK, BLURRED, UNSURE = "unrelated", "dark", "blurred", "unsure"


class Answer(NamedTuple):
    label: str
    confidence: float
    probabilities: np.ndarray
    rejected: Optional[str]


def answer_of(pixels: np.ndarray, logits: np.ndarray, labels: Sequence[str], trust: Mapping[str, Any]) -> Answer:
    probabilities = probabilities_of(logits, trust)
    best = int(probabilities.argmax())
    label, confidence = labels[best], float(probabilities[best])
    return Answer(label, confidence, probabilities, reason_to_reject(pixels, label, confidence, trust))


def probabilities_of(logits: np.ndarray, trust: Mapping[str, Any]) -> np.ndarray:
    return softmax(logits / trust["temperature"])


def brightness_and_sharpness(pixels: np.ndarray) -> Tuple[float, float]:
    """Of a model's RGB input: its mean grey level, and its finest detail as a share of all its contrast."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    mean, contrast = cv2.meanStdDev(grey)
    _, detail = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))
    # The added level keeps a flat picture's rounding noise from counting as detail.
    return mean.item(), detail.item() / (contrast.item() + 1)


def reason_to_reject(pixels: np.ndarray, label: str, confidence: float, trust: Mapping[str, Any]) -> Optional[str]:
    """The picture's own faults come first, because they are what the user can mend."""
    brightness, sharpness = brightness_and_sharpness(pixels)
    if brightness < trust["least_brightness"]:
        return DARK
    if sharpness < trust["least_sharpness"]:
        return BLURRED
    if label == trust["reject_label"]:
        return UNRELATED
    return UNSURE if confidence < trust["least_confidence"] else None
