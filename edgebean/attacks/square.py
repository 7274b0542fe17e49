"""Square (Andriushchenko and others, 2020): a random search that needs only a model's answers, and no gradient."""

from bisect import bisect_left
from collections.abc import Callable
from math import sqrt

import numpy as np

# The first square's share of the picture, and the queries after which it is halved. Squeezing these into a smaller
# number of queries, as AutoAttack does, makes a short search far weaker.
FIRST_AREA = 0.4
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


def square(
    logits_of: Callable[[np.ndarray], np.ndarray], picture: np.ndarray, true_class: int, levels: int, queries: int
) -> np.ndarray:
    """The most harmful picture found within `levels` of a uint8 HWC one. It stops at the first that fools."""
    random = np.random.default_rng(int(picture.sum()))
    low, high = (np.clip(picture.astype(int) + shift, 0, 255).astype(np.uint8) for shift in (-levels, levels))
    height, width, channels = picture.shape

    def lead_on(candidate: np.ndarray) -> float:
        logits = logits_of(candidate)
        return float(logits[true_class] - np.delete(logits, true_class).max())

    worst = np.where(random.random((width, channels)) < 0.5, low, high)
    least_lead = lead_on(worst)
    for query in range(1, queries):
        if least_lead < 0:
            break
        area = FIRST_AREA / 2 ** bisect_left(HALVINGS, query)
        side = max(1, round(sqrt(area) * min(height, width)))
        top, left = random.integers((height - side + 1, width - side + 1))
        window = np.s_[top : top + side, left : left + side]
        candidate, darker = worst.copy(), random.random(channels) < 0.5
        candidate[window] = np.where(darker, low[window], high[window])
        if np.array_equal(candidate[window], worst[window]):
            candidate[window] = np.where(darker, high[window], low[window])
        if (lead := lead_on(candidate)) < least_lead:
            worst, least_lead = candidate, lead
    return worst
