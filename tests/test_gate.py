"""The gate's statistics, on a simulated machine, so that no test depends on a real clock."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from edgebean.check import gate
from edgebean.check.result import Block, Timing
from edgebean.statistics import median_interval


class DriftingMachine:
    """Its speed wanders by more than the tolerance, and some blocks are hit by a neighbour."""

    def __init__(self, seed, slowdown, noise):
        self.random, self.slowdown, self.noise = np.random.default_rng(seed), slowdown, noise
        self.level = self.now = 0

    def time(self, names, seconds, least, fps):
        blocks = []
        for name in names:
            self.now += seconds
            self.level += self.random.normal(0, self.noise)
            speed = np.exp(self.level) * (1.5 if self.random.random() < 0.1 else 1)
            times = speed * (self.slowdown if name == "new" else 1) * self.random.lognormal(0, 0.02, least)
            blocks.append({"preprocess": list(times / 4), "inference": list(times)})
        return blocks


def verdicts(monkeypatch, slowdown, noise=0.02, seconds=5):
    found = Counter()
    for seed in range(30):
        machine = DriftingMachine(seed, slowdown, noise)
        monkeypatch.setattr(gate, "time", SimpleNamespace(monotonic=lambda machine=machine: machine.now))
        found[gate.against_bundle(machine, "new", "old", 0.05, seconds)[0]["inference"].verdict(0.05)] += 1
    return found


def test_drift_does_not_fool_the_gate(monkeypatch):
    assert verdicts(monkeypatch, 1.0) == {"pass": 30}
    assert verdicts(monkeypatch, 1.1)["fail"] >= 29


def test_too_much_noise_for_the_time_is_inconclusive(monkeypatch):
    found = verdicts(monkeypatch, 1.06, noise=0.3, seconds=1)
    assert found["inconclusive"] >= 29
    assert not found["pass"]


@given(st.integers(11, 400), st.sampled_from([0.0005, 0.005]))
def test_the_median_interval_is_the_tightest_with_its_risk(count, risk):
    low, high = median_interval(np.arange(count), risk)
    assert high == count - 1 - low
    assert binom.cdf(low, count, 0.5) <= risk < binom.cdf(low + 1, count, 0.5)


def stored(model, machine):
    blocks = [Block(preprocess=[0.2 * machine], inference=[model * machine])] * 24
    return SimpleNamespace(tight=Timing.of(blocks), yardstick_ms=[machine], frame_size=(1, 1))


@pytest.mark.parametrize(
    ("model", "machine", "verdict"),
    [(1, 1, "pass"), (1.04, 1, "inconclusive"), (1.1, 1, "fail"), (1, 1.3, "inconclusive"), (1.1, 0.7, "inconclusive")],
)
def test_a_stored_result_allows_for_the_difference_between_runs(model, machine, verdict):
    assert gate.stored_ratios(stored(model, machine), stored(1, 1))["inference"].verdict(0.05) == verdict
