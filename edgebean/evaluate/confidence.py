"""Can a model's probabilities, and its flags, be believed?"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score, roc_curve

from edgebean.evaluate.results import Bin, Calibration, Flagged, Ranking
from edgebean.runtime.preprocess import softmax

BINS = 15
MOST_CURVES, MOST_POINTS = 6, 60


def calibration(logits: np.ndarray, truth: np.ndarray, temperature: float) -> Calibration:
    right = logits.argmax(1) == truth
    scaled, raw = (_bins(softmax(logits / divisor).max(1), right) for divisor in (temperature, 1))
    return Calibration(
        temperature=temperature, error=_error(scaled), error_without_temperature=_error(raw), bins=scaled
    )


def ranking(labels: Sequence[str], probabilities: np.ndarray, truth: np.ndarray) -> dict[str, Ranking]:
    """Each class against the rest, where there are photos of both."""
    present = np.unique(truth)
    pairs = {labels[number]: (truth == number, probabilities[:, number]) for number in present if len(present) > 1}
    rows = {
        label: Ranking(roc_area=roc_auc_score(*pair), average_precision=average_precision_score(*pair))
        for label, pair in pairs.items()
    }
    for label in sorted(rows, key=lambda label: rows[label].average_precision)[:MOST_CURVES]:
        false_alarms, recall, _ = roc_curve(*pairs[label])
        rows[label].roc = _thinned(false_alarms, recall)
        precision, recall, _ = precision_recall_curve(*pairs[label], drop_intermediate=True)
        rows[label].precision_recall = _thinned(recall, precision)[::-1]
    return rows


def flagged(reasons: Sequence[str | None]) -> Flagged | None:
    if not reasons:
        return None
    counts = Counter(filter(None, reasons))
    return Flagged(count=len(reasons), share=counts.total() / len(reasons), by_reason=dict(counts.most_common()))


def _bins(confidence: np.ndarray, right: np.ndarray) -> list[Bin]:
    places = np.ceil(confidence * BINS)
    members = [places == place for place in np.unique(places)]
    return [Bin(count=each.sum(), confidence=confidence[each].mean(), accuracy=right[each].mean()) for each in members]


def _error(bins: Sequence[Bin]) -> float:
    """The expected calibration error: how far confidence is from accuracy, over bins of equal width."""
    return sum(each.count * abs(each.confidence - each.accuracy) for each in bins) / sum(each.count for each in bins)


def _thinned(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    """Points at even distances along the curve, so that a sharp corner keeps its place."""
    kept = np.arange(len(x))
    if len(x) > MOST_POINTS:
        distance = np.concatenate([[0], np.cumsum(np.hypot(np.diff(x), np.diff(y)))])
        kept = np.unique(np.searchsorted(distance, np.linspace(0, distance[-1], MOST_POINTS)))
    return list(zip(x[kept].round(4).tolist(), y[kept].round(4).tolist(), strict=True))
