"""What `evaluate` returns, and stores in the manifest. Older bundles lack the optional parts."""

from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from edgebean.metrics import Score

HEADLINE_EPSILON = 2 / 255
WORST = "worst"
VALIDATION_PHOTOS = "validation photos, which chose the weights, so the figures are optimistic"


class Robustness(BaseModel):
    attack: str
    epsilon: float
    accuracy: float
    count: int


class Corrupted(BaseModel):
    """One corruption. Each list has a share of the photos for each strength."""

    name: str
    # None where the model was trained elsewhere.
    trained_on: bool | None
    accuracy: list[float]
    flagged: list[float]
    wrong_unflagged: list[float]


class FieldFigures(BaseModel):
    count: int
    # Of the same photos, as they are.
    clean_accuracy: float
    corruptions: list[Corrupted]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def accuracy(self) -> dict[str, float]:
        """The mean over every strength of `all` the corruptions, of those `trained_on`, and of those `kept_out`."""
        groups = {"all": (None, True, False), "trained_on": (True,), "kept_out": (False,)}
        return {
            name: fmean(shares)
            for name, kinds in groups.items()
            if (shares := [share for row in self.corruptions if row.trained_on in kinds for share in row.accuracy])
        }


class Bin(BaseModel):
    count: int
    confidence: float
    accuracy: float


class Calibration(BaseModel):
    temperature: float
    error: float
    error_without_temperature: float
    bins: list[Bin]


class Ranking(BaseModel):
    """How well the probability of one class tells its photos from the rest."""

    roc_area: float
    average_precision: float
    # Points of (false positive rate, recall) and (recall, precision). Of many classes, only the weakest have them.
    roc: list[tuple[float, float]] = []
    precision_recall: list[tuple[float, float]] = []


class Flagged(BaseModel):
    count: int
    share: float
    by_reason: dict[str, int]


class Rejection(BaseModel):
    # Without fitted limits, nothing is flagged.
    fitted: bool
    reject_label: str | None
    leaves: Flagged | None
    unrelated: Flagged | None
    accuracy_when_trusted: float | None


class Example(BaseModel):
    name: str
    label: str
    predicted: str
    confidence: float
    rejected: str | None
    map_kind: str
    # JPEG files. They go into the report only, to keep the manifest and the JSON small.
    picture: bytes = Field(b"", exclude=True, repr=False)
    heat_map: bytes = Field(b"", exclude=True, repr=False)


class Advice(BaseModel):
    answer: Literal["ship", "ship with care", "do not ship"]
    why: list[str]


class ModelFigures(Score):
    name: str
    file: str
    sha256: str
    size_bytes: int
    # By rising ε. Only the shipped file and the float model are attacked and corrupted.
    robust: list[Robustness]
    masked_gradients: list[str] = Field(default_factory=list)
    field: FieldFigures | None = None
    host_latency_ms: float | None

    @property
    def headline(self) -> dict[str, Robustness]:
        """Each attack's row at 2/255, or at the one ε that was asked for."""
        rows = [row for row in self.robust if row.epsilon == HEADLINE_EPSILON] or self.robust
        return {row.attack: row for row in rows}


class Evaluation(ModelFigures):
    """The figures of the file as it ships, with the other models beside it."""

    target: str
    # Whether a shipped file is clearly worse than float. `advice` weighs the rest too.
    verdict: Literal["pass", "fail"]
    reasons: list[str]
    advice: Advice | None = None
    photos: str
    # What was measured on fewer photos than all, or not at all, and why.
    sampled: list[str] = Field(default_factory=list)
    synthetic: bool
    host: str
    calibration: Calibration | None = None
    ranking: dict[str, Ranking] = Field(default_factory=dict)
    rejection: Rejection | None = None
    examples: list[Example] = Field(default_factory=list)
    beside: list[ModelFigures]


def in_levels(epsilon: float) -> str:
    levels = epsilon * 255
    return f"{levels:.0f}/255" if abs(levels - round(levels)) < 1e-6 else f"{epsilon:g}"
