"""Is the model slower than its baseline? Sample until the answer is clear or time is up."""

import time
from collections.abc import Mapping, Sequence
from math import ceil, exp, hypot, log

import numpy as np

from edgebean.check.latency import WARM_UP_SECONDS, tight_loop, time_blocks
from edgebean.check.result import GATED_STAGES, Measurement, Ratio, Timing
from edgebean.device.session import Session
from edgebean.statistics import median_interval

BLOCK_SECONDS = 0.012
FIRST_LOOK_ROUNDS = 16
LOOK_GROWTH = 1.5
# The chance of a wrong call at one look. An hour of sampling has about twenty looks.
RISK = 0.0005
# How much two runs of one model on one quiet machine may differ, for reasons that neither run can see.
BETWEEN_RUNS = 0.025
STORED_RISK = 0.005


def is_clear(ratios: Mapping[str, Ratio], tolerance: float) -> bool:
    verdicts = {ratio.verdict(tolerance) for ratio in ratios.values()}
    return "fail" in verdicts or verdicts == {"pass"}


def against_bundle(
    session: Session, new: str, old: str, tolerance: float, seconds: float
) -> tuple[dict[str, Ratio], dict[str, list[float]]]:
    """Each stage's ratio, and the ratio of each round.

    A round is four short blocks, new-old-old-new or its mirror, so a steady drift cancels within it. The round is
    the unit of evidence: frames within a block share the machine's mood and are not independent.
    """
    deadline = time.monotonic() + seconds
    time_blocks(session, [old, new], WARM_UP_SECONDS / 2, 1)
    rounds: dict[str, list[float]] = {stage: [] for stage in GATED_STAGES}
    count, next_look = 0, FIRST_LOOK_ROUNDS
    while True:
        order = [new, old, old, new] if count % 2 else [old, new, new, old]
        blocks = time_blocks(session, order, BLOCK_SECONDS)
        for stage, ratios in rounds.items():
            signed = (
                log(block.median(stage)) * (1 if name == new else -1) for name, block in zip(order, blocks, strict=True)
            )
            ratios.append(exp(sum(signed) / 2))
        count += 1
        out_of_time = count >= FIRST_LOOK_ROUNDS and time.monotonic() > deadline
        if count == next_look or out_of_time:
            summary = {stage: _median_ratio(ratios, RISK) for stage, ratios in rounds.items()}
            if out_of_time or is_clear(summary, tolerance):
                return summary, rounds
            next_look = ceil(count * LOOK_GROWTH)


def against_stored(
    session: Session, name: str, new: Measurement, old: Measurement, tolerance: float, seconds: float
) -> dict[str, Ratio]:
    """Adds to `new`'s samples while more of them could still settle the matter."""
    deadline = time.monotonic() + seconds
    while not is_clear(ratios := stored_ratios(new, old), tolerance) and time.monotonic() < deadline:
        blocks, yardstick = tight_loop(session, name)
        new.tight = Timing.of(new.tight.blocks + blocks)
        new.yardstick_ms += yardstick
    return ratios


def stored_ratios(new: Measurement, old: Measurement) -> dict[str, Ratio]:
    """Two runs at different times: the range covers both the plain ratio and the one corrected by the yardstick.

    So a machine that has itself become slower or faster widens the range, and never decides the verdict.
    """
    machine = log(np.median(new.yardstick_ms) / np.median(old.yardstick_ms))
    ratios = {}
    for stage in GATED_STAGES if new.frame_size == old.frame_size else ("inference",):
        now, then = (_median_ratio(run.tight.medians(stage), STORED_RISK) for run in (new, old))
        plain = log(now.estimate / then.estimate)
        below = hypot(BETWEEN_RUNS, log(now.estimate / now.low), log(then.high / then.estimate))
        above = hypot(BETWEEN_RUNS, log(now.high / now.estimate), log(then.estimate / then.low))
        ratios[stage] = Ratio(
            estimate=exp(plain), low=exp(plain - max(0, machine) - below), high=exp(plain - min(0, machine) + above)
        )
    return ratios


def conditions(run: Measurement) -> dict[str, object]:
    """What two runs must share for their times to be comparable."""
    device = run.device
    return {
        "device": f"{device.board or device.cpu} {device.unit}",
        "CPU": f"{device.cpu}, {device.cores} cores",
        "power mode": device.power_mode,
        "target": run.model.target,
        "provider": run.model.provider,
        "thread count": run.model.threads,
    }


def mismatch(new: Measurement, old: Measurement) -> str | None:
    now, then = conditions(new), conditions(old)
    changed = (f"another {name} ({then[name]}, and now {now[name]})" for name in now if now[name] != then[name])
    return next(changed, None)


def _median_ratio(values: Sequence[float] | np.ndarray, risk: float) -> Ratio:
    low, high = median_interval(np.asarray(values), risk)
    return Ratio(estimate=float(np.median(values)), low=low, high=high)
