"""Whether one model is better than another on the same photos, or only luckier."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def sign_test(before: np.ndarray, after: np.ndarray, groups: np.ndarray) -> float:
    """The two-sided p. The photos of a burst share one vote; with no bursts this is the exact McNemar test."""
    votes = np.sign(np.bincount(groups, after.astype(int) - before))
    cast = int(np.count_nonzero(votes))
    return float(stats.binomtest(int((votes > 0).sum()), cast).pvalue) if cast else 1.0


def corrected_t_test(differences: Sequence[float]) -> float:
    """The two-sided p of k folds' differences, after Nadeau and Bengio.

    Folds share most of their training photos, so a plain paired t-test finds differences that are not there.
    """
    folds, mean = len(differences), np.mean(differences)
    error = np.sqrt(np.var(differences, ddof=1) * (1 / folds + 1 / (folds - 1)))
    if not error:
        return 0.0 if mean else 1.0
    return float(2 * stats.t.sf(abs(mean) / error, folds - 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """Raise each p so that the chance of any false finding among them all keeps to its level."""
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return raised[np.argsort(order)].tolist()
