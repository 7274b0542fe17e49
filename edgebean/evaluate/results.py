"""What `evaluate` returns, and stores in the manifest."""

from typing import Literal

from pydantic import BaseModel

from edgebean.metrics import Score


class Robustness(BaseModel):
    attack: str
    epsilon: float
    accuracy: float
    count: int


class ModelFigures(Score):
    name: str
    file: str
    sha256: str
    size_bytes: int
    robust: list[Robustness]
    host_latency_ms: float | None


class Evaluation(ModelFigures):
    """The figures of the file as it ships, with the other models beside it."""

    target: str
    verdict: Literal["pass", "fail"]
    reasons: list[str]
    photos: str
    synthetic: bool
    host: str
    beside: list[ModelFigures]
