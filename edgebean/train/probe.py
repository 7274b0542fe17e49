"""A linear classifier on frozen features."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline


def fit_probe(features: np.ndarray, classes: np.ndarray) -> "Pipeline":
    # Late: scikit-learn takes a second to import, and a training with no teacher seldom needs it.
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifier = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    return make_pipeline(StandardScaler(), classifier).fit(features, classes)
