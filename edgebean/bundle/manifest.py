"""The contents of manifest.json, and the names of the other files."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

# Version 2 only adds to version 1, but a reader that ignored `crop` would give wrong answers.
FORMAT_VERSION = 2
FLOAT = "float"

MANIFEST = "manifest.json"
PHOTOS = "photos.json"
REPORT = "report.html"
REFERENCE_INPUTS = "reference/inputs.npy"

# No part starts with a dot, so a name cannot leave the bundle.
FileName = Annotated[str, StringConstraints(pattern=r"^[\w][\w.-]*(/[\w][\w.-]*)*$")]


def weights_file(model: str) -> str:
    return f"weights/{model}.safetensors"


def graph_file(model: str) -> str:
    return f"graphs/{model}.onnx"


def reference_file(model: str) -> str:
    return f"reference/{model}.npy"


def calibrated(scheme: str) -> str:
    """The name of a scheme's model as it was after calibration, before any fine-tuning."""
    return f"{scheme}.calibrated"


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class Preprocessing(Record):
    size: int = Field(ge=8, le=2048)
    resize: Literal["stretch"] = "stretch"
    # First take a central square, whose side is this share of the picture's shorter one.
    crop: float | None = Field(None, gt=0, le=1)
    colour: Literal["RGB"] = "RGB"
    layout: Literal["NHWC"] = "NHWC"
    dtype: Literal["uint8"] = "uint8"


class DataSummary(Record):
    fingerprint: str
    counts: dict[str, dict[str, int]]
    synthetic: bool


class Epoch(Record):
    """Validation figures after one epoch."""

    epoch: int
    train_loss: float
    loss: float
    accuracy: float
    pgd_loss: float | None
    pgd_accuracy: float | None


class History(Record):
    epochs: list[Epoch]
    kept_epoch: int
    ended: Literal["finished", "no improvement", "collapse"]
    device: str


class Agreement(Record):
    """How far an ONNX file follows the model that was trained."""

    count: int
    same_label: int
    largest_probability_gap: float


class Compression(Record):
    calibration: dict[str, Any]
    history: History | None
    agreement: Agreement


class Trust(Record):
    """What runtime/trust.py needs of one model. The defaults change no probability and flag nothing."""

    temperature: float = Field(default=1, gt=0, allow_inf_nan=False)
    least_confidence: float = 0
    least_brightness: float = 0
    least_sharpness: float = 0
    reject_label: str | None = None


class Graph(Record):
    file: FileName
    model: str
    precision: Literal["int8", "fp16"]
    # On a phone.
    provider: Literal["cpu", "nnapi", "qnn"] | None = None


class Target(Record):
    profile: dict[str, Any]
    # The first is the one that `evaluate` and `predict` use.
    graphs: list[Graph] = Field(min_length=1)
    # What Qualcomm's compiler and simulator found, and why a provider has no graph.
    simulation: dict[str, Any] | None = None
    left_out: dict[str, str] = {}


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    labels: list[str] = Field(min_length=2)
    preprocessing: Preprocessing
    recipe: dict[str, Any]
    # An imported model has no data and no training, and `imported` says where it came from.
    data: DataSummary | None = None
    imported: dict[str, Any] | None = None
    libraries: dict[str, str]
    training: History | None = None
    schemes: dict[str, Compression] = {}
    targets: dict[str, Target] = {}
    figures: dict[str, dict[str, Any]] = {}
    trust: dict[str, Trust] = {}
    # What the validation photos say would make the model more accurate.
    advice: str | None = None
    files: dict[FileName, str] = {}

    def trust_of(self, model: str) -> Trust:
        return self.trust.get(model) or Trust()
