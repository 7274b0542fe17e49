"""Intervals and tests that need no SciPy, which the base install lacks."""

from itertools import accumulate
from math import exp, lgamma, log, sqrt
from statistics import NormalDist

import numpy as np

SIGNIFICANCE = 0.05


def wilson_interval(successes: int, count: int, confidence: float = 0.95) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z * z / 2) / (count + z * z)
    reach = z * sqrt(successes * (count - successes) / count + z * z / 4) / (count + z * z)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def coin_tails(tosses: int) -> list[float]:
    """For each k, the chance of at most k heads."""
    log_all = lgamma(tosses + 1) - tosses * log(2)
    return list(accumulate(exp(log_all - lgamma(k + 1) - lgamma(tosses - k + 1)) for k in range(tosses + 1)))


def paired_loss(before: np.ndarray, after: np.ndarray) -> tuple[int, int, float]:
    """Photos lost, photos gained, and the one-sided p of so many losses between equal models (exact McNemar)."""
    lost, gained = int((before & ~after).sum()), int((after & ~before).sum())
    return lost, gained, min(1.0, coin_tails(lost + gained)[gained])


def median_interval(values: np.ndarray, risk: float) -> tuple[float, float]:
    """Bounds that each miss the true median with a chance of at most `risk`, whatever the distribution."""
    trimmed = sum(tail <= risk for tail in coin_tails(len(values))) - 1
    if trimmed < 0:
        raise ValueError(f"{len(values)} values are too few for a risk of {risk}")
    ordered = np.sort(values)
    return float(ordered[trimmed]), float(ordered[-1 - trimmed])
