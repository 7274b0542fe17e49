"""A check's result: all that was measured, so that a verdict can be drawn again from the file."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from edgebean.check.limits import Limits
from edgebean.device.session import Identity
from edgebean.errors import InputError
from edgebean.metrics import Score

FORMAT_VERSION = 1
STAGES = {"preprocess": "Preprocessing", "inference": "Inference", "total": "Frame to label"}
GATED_STAGES = ("inference", "total")

Verdict = Literal["pass", "fail", "inconclusive"]


class Percentiles(BaseModel):
    p50: float
    p90: float
    p99: float


class Block(BaseModel):
    """Milliseconds for each frame of one unbroken run."""

    preprocess: list[float]
    inference: list[float]
    watts: float | None = None

    def samples(self, stage: str) -> np.ndarray:
        return np.add(self.preprocess, self.inference) if stage == "total" else np.array(getattr(self, stage))

    def median(self, stage: str) -> float:
        return float(np.median(self.samples(stage)))


class Timing(BaseModel):
    fps: float | None
    stages: dict[str, Percentiles]
    blocks: list[Block]

    @classmethod
    def of(cls, blocks: list[Block], fps: float | None = None) -> "Timing":
        timing = cls(fps=fps, stages={}, blocks=blocks)
        for stage in STAGES:
            p50, p90, p99 = np.percentile(timing.samples(stage), (50, 90, 99))
            timing.stages[stage] = Percentiles(p50=p50, p90=p90, p99=p99)
        return timing

    def samples(self, stage: str) -> np.ndarray:
        return np.concatenate([block.samples(stage) for block in self.blocks])

    def energy_mj(self) -> float | None:
        # The sensors average over the recent past, so the first blocks still show the idle board.
        watts = [block.watts for block in self.blocks[len(self.blocks) // 2 :] if block.watts]
        return float(np.median(watts) * self.samples("total").mean()) if watts else None

    def medians(self, stage: str) -> np.ndarray:
        return np.array([block.median(stage) for block in self.blocks])


class State(BaseModel):
    clocks_mhz: dict[str, float]
    temperatures_c: dict[str, float]
    peak_memory_mb: float
    # Of a phone. The status is Android's: 0 with no throttling, 1 light, 2 moderate, up to 6.
    battery_percent: int | None = None
    plugged_in: bool | None = None
    thermal_status: int | None = None


class SoakWindow(BaseModel):
    seconds: float
    latency_ms: Percentiles
    state: State


class Ratio(BaseModel):
    """The new time over the baseline's, and the range that the evidence allows."""

    estimate: float
    low: float
    high: float

    def verdict(self, tolerance: float) -> Verdict:
        return "pass" if self.high <= 1 + tolerance else "fail" if self.low > 1 + tolerance else "inconclusive"


class Comparison(BaseModel):
    baseline: str
    kind: Literal["bundle", "result"]
    # Why the two cannot be compared. Then there are no ratios.
    mismatch: str | None = None
    ratios: dict[str, Ratio] = {}
    # With a bundle: each round's ratio, for each gated stage.
    rounds: dict[str, list[float]] = {}
    # Whether the baseline was right on each labelled frame.
    correct: dict[str, bool] = {}


class Difference(BaseModel):
    frame: str
    host: str
    device: str


class Agreement(BaseModel):
    count: int
    differing: list[Difference]

    @property
    def share(self) -> float:
        return (self.count - len(self.differing)) / self.count


class EngineTrial(BaseModel):
    precision: str
    ms: float
    agrees: bool
    int8_share: float | None

    def __str__(self) -> str:
        share = "an unknown share" if self.int8_share is None else f"{self.int8_share:.0%}"
        agreement = "agrees with the host" if self.agrees else "DISAGREES with the host"
        return f"{self.precision.upper()} takes {self.ms:.3f} ms, {agreement}, and has {share} of its layers in INT8"


class ProviderTrial(BaseModel):
    provider: str
    file: str
    # None, with the reason as `refusal`, if it could not run the whole graph.
    ms: float | None = None
    agrees: bool = False
    refusal: str | None = None

    def __str__(self) -> str:
        title = f"{self.provider.upper()} ({self.file.rpartition('/')[2]})"
        if self.ms is None:
            return f"{title} did not run: {self.refusal}"
        return f"{title} takes {self.ms:.3f} ms and {'agrees' if self.agrees else 'DISAGREES'} with the host"


class Loaded(BaseModel):
    target: str
    file: str
    sha256: str
    precision: str
    engines: list[EngineTrial]
    # On a phone: the one that ran, and all that were tried.
    provider: str | None = None
    providers: list[ProviderTrial] = []
    threads: int
    load_ms: float
    details: dict[str, Any]


class Outcome(BaseModel):
    name: str
    status: Verdict | Literal["unchecked"]
    detail: str


class Measurement(BaseModel):
    format_version: int = FORMAT_VERSION
    time: datetime
    bundle: str
    address: str
    device: Identity
    model: Loaded
    bytes_sent: int
    reference: Agreement
    agreement: Agreement | None
    score: Score | None
    # Whether the device was right on each frame that counts towards accuracy, by the frame's hash.
    correct: dict[str, bool]
    # Labelled frames that do not count, because they show the scene of an earlier one.
    repeats: int = 0
    # The frames that shaped the model, or are like one that did, and how.
    left_out: dict[str, str]
    # How many frames were flagged, by reason. None where the model has no limits to flag by.
    flagged: dict[str, int] | None = None
    flagged_frames: dict[str, str] = {}
    frame_size: tuple[int, int]
    tight: Timing
    # The median of the fixed work that ran after each block of `tight`.
    yardstick_ms: list[float]
    paced: Timing | None
    soak: list[SoakWindow]
    before: State
    after: State
    comparison: Comparison | None = None


class CheckResult(Measurement):
    verdict: Verdict
    reasons: list[str]
    unchecked: list[str]
    outcomes: list[Outcome]
    limits: Limits
    accuracy: float | None
    latency_ms: Percentiles
    # Of the whole board in the tight loop, where it reports its power.
    energy_mj: float | None


def read_result(path: Path) -> CheckResult:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has result format {fields['format_version']}, which is newer. Upgrade edgebean.")
        return CheckResult.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a whole result of a check. Store one with `edgebean check --save`.") from None
