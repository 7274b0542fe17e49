"""What a study or a search found, as it is stored."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from edgebean.metrics import Score, score

FORMAT_VERSION = 1
METRICS = {"accuracy": "Accuracy", "f1": "Macro F1", "robust": "Under PGD"}


class Stored(BaseModel):
    format_version: int = FORMAT_VERSION


class Run(Stored):
    """One training, and its float model's answers. The lists follow `photos`, which are hashes."""

    recipe: dict[str, Any]
    labels: list[str]
    photos: list[str]
    truth: list[int]
    predicted: list[int]
    # For the first photos: whether the answer is right both clean and under attack.
    withstood: list[bool]
    kept_epoch: int

    def figures(self) -> dict[str, float]:
        found = pooled_score([self])
        robust = {"robust": float(np.mean(self.withstood))} if self.withstood else {}
        return {"accuracy": found.accuracy, "f1": found.averages["macro"].f1, **robust}


class Spread(BaseModel):
    mean: float
    # The sample standard deviation. One value has none.
    sd: float | None
    values: list[float]

    def __str__(self) -> str:
        return f"{self.mean:.1%}" + ("" if self.sd is None else f" ± {100 * self.sd:.1f}")


class Study(Stored):
    # What was scored, in words.
    photos: str
    synthetic: bool
    epsilon: float | None


class CrossValidation(Study):
    recipe: dict[str, Any]
    figures: dict[str, Spread]
    # Every photo, by the model that had not seen it.
    pooled: Score


class GridPoint(BaseModel):
    values: dict[str, Any]
    figures: dict[str, Spread] = {}
    error: str | None = None


class GridSearch(Study):
    by: str
    # The best first, and those that failed last.
    points: list[GridPoint]
    best_recipe: dict[str, Any]


class Difference(BaseModel):
    """A contender against the first, in one metric."""

    points: float
    gained: int
    lost: int
    p: float
    verdict: Literal["better", "worse", "no clear difference"]


class Contender(BaseModel):
    name: str
    figures: dict[str, Spread]
    differences: dict[str, Difference] = {}


class Comparison(Study):
    test: str
    contenders: list[Contender]


class Candidate(BaseModel):
    values: dict[str, Any]
    # Frame to label on the device, untrained. One that cannot be built for it has none.
    ms: float | None = None
    # The validation figures of each round that it reached. The first has no attack.
    rounds: list[dict[str, float]] = []
    error: str | None = None

    @property
    def name(self) -> str:
        backbone, stages, width, size = (self.values[key] for key in ("backbone", "stages", "width", "size"))
        parts = [backbone.split(".")[0], f"{stages} stages" * bool(stages), f"width {width:g}" * (width < 1)]
        return f"{', '.join(filter(None, parts))}, at {size}"


class Search(Study):
    budget_ms: float
    device: str
    target: str
    minutes: float
    # What the time limit left undone, if anything.
    cut_short: str | None
    round_epochs: list[int]
    # The winner first.
    candidates: list[Candidate]


def pooled_score(runs: Sequence[Run]) -> Score:
    truth, predicted = np.concatenate([run.truth for run in runs]), np.concatenate([run.predicted for run in runs])
    return score(runs[0].labels, truth, predicted)


def spreads(runs: Sequence[Run]) -> dict[str, Spread]:
    figures = [run.figures() for run in runs]
    return {metric: spread_of([each[metric] for each in figures]) for metric in METRICS}


def spread_of(values: list[float]) -> Spread:
    sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return Spread(mean=float(np.mean(values)), sd=sd, values=values)
