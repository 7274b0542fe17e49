"""Slow creep over stored results: steps that each pass the gate, and add up."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

import numpy as np
from pydantic import BaseModel

from edgebean.check.gate import conditions
from edgebean.check.result import CheckResult, Verdict

# The medians of this many runs at each end are compared, so that one noisy run decides nothing.
END_RUNS = 3


class Point(BaseModel):
    time: datetime
    bundle: str
    verdict: Verdict
    accuracy: float | None
    p50_ms: float
    yardstick_ms: float


class Series(BaseModel):
    conditions: str
    points: list[Point]
    # None with a single run.
    creep: float | None
    machine_change: float | None
    creeping: bool

    @property
    def summary(self) -> str:
        if self.creep is None:
            return "One run is no trend yet."
        change = (
            f"{self.creep:+.1%} from the first runs to the last; fixed work on the machine, {self.machine_change:+.1%}."
        )
        return f"{'Creeping' if self.creeping else 'Steady'}: {change}"


def trends(results: Iterable[CheckResult], tolerance: float) -> list[Series]:
    """One series for each set of runs whose times are comparable."""
    points: dict[str, list[Point]] = defaultdict(list)
    for result in results:
        shared = {**conditions(result), "frames": "{}x{}".format(*result.frame_size)}
        points["; ".join(f"{name}: {value}" for name, value in shared.items() if value)].append(
            Point(
                time=result.time,
                bundle=result.bundle,
                verdict=result.verdict,
                accuracy=result.accuracy,
                p50_ms=result.latency_ms.p50,
                yardstick_ms=np.median(result.yardstick_ms),
            )
        )
    series = []
    for name, runs in points.items():
        runs.sort(key=lambda point: point.time)
        creep, machine = _change([run.p50_ms for run in runs]), _change([run.yardstick_ms for run in runs])
        creeping = creep is not None and (1 + creep) / (1 + max(0, machine or 0)) > 1 + tolerance
        series.append(Series(conditions=name, points=runs, creep=creep, machine_change=machine, creeping=creeping))
    return series


def _change(values: list[float]) -> float | None:
    ends = min(END_RUNS, len(values) // 2)
    return float(np.median(values[-ends:]) / np.median(values[:ends]) - 1) if ends else None
