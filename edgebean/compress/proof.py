"""Prove that an ONNX file answers as the model that was trained."""

import numpy as np

from edgebean.bundle.manifest import Agreement
from edgebean.errors import QualityError
from edgebean.runtime.preprocess import softmax

# Integer kernels and their float imitation round a few values differently, which can tip a near tie.
NEAR_TIE = 0.2
LARGEST_MEAN_GAP = 0.05


def prove(name: str, trained_logits: np.ndarray, file_logits: np.ndarray) -> Agreement:
    trained, exported = softmax(trained_logits), softmax(file_logits)
    chosen = exported.argmax(1)
    shortfall = trained.max(1) - trained[np.arange(len(trained)), chosen]
    gaps = np.abs(trained - exported).max(1)
    wrong = int((shortfall > NEAR_TIE).sum())
    if wrong or not gaps.mean() <= LARGEST_MEAN_GAP:
        raise QualityError(
            f"{name} does not answer as the model that was trained: {wrong} of {len(trained)} photos get another label "
            f"with no near tie, and probabilities differ by {gaps.mean():.3f} on average.\n"
            "It is too sensitive to rounding. Try `--calibration outliers`, or a backbone with ReLU or ReLU6."
        )
    same = int((trained.argmax(1) == chosen).sum())
    return Agreement(count=len(trained), same_label=same, largest_probability_gap=float(gaps.max()))
