"""Time several things on this host in turn, so that a change in the machine's speed falls on all alike."""

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeVar

import numpy as np

K = TypeVar("K")

BLOCK_SECONDS = 0.02


def interleaved_ms(work: Mapping[K, Callable[[], object]], rounds: int) -> dict[K, np.ndarray]:
    """Each one's median time in each round."""
    medians: dict[K, list[float]] = {name: [] for name in work}
    for _ in range(rounds):
        for name, call in work.items():
            call()  # The one before has pushed it out of the CPU's caches.
            stamps = [perf_counter()]
            while stamps[-1] - stamps[0] < BLOCK_SECONDS:
                call()
                stamps.append(perf_counter())
            medians[name].append(1000 * float(np.median(np.diff(stamps))))
    return {name: np.array(times) for name, times in medians.items()}
