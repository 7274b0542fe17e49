"""How to train: the default recipe, then the user's, then the options."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from edgebean.errors import InputError, closest
from edgebean.settings import Settings, locate, read_fraction, read_toml, validate

log = logging.getLogger(__name__)

RECIPES = Path(__file__).parent / "recipes"

QAT_VIEWS = 4_000
# These are chosen for one backbone. With another, they go back to values that suit any.
BACKBONE_KEYS = (
    *("stages", "size", "width", "patch"),
    *("teacher", "optimizer", "views", "learning_rate", "qat_learning_rate"),
)
REJECT_NAMES = r"unrelated|(not?|non)[ _-]?(a[ _-]?)?lea(f|ves)"
# timm would read a prefix such as `hf-hub:` as a place to fetch from, and a bundle may come from a stranger.
TIMM_NAME = r"^[\w.-]+$"

Augmentation = Literal[
    "crop", "zoom", "rotate", "turns", "mirror", "flip", "perspective", "elastic", "light", "colour", "blur"
]


class Recipe(Settings):
    backbone: str = Field(pattern=TIMM_NAME)
    stages: int = Field(0, ge=0)
    head_width: int = Field(256, ge=8, le=4096)
    size: int = Field(224, ge=32, le=1024)
    pretrained: bool = True
    width: float = Field(1, ge=0.1, le=1)
    patch: int | None = Field(None, ge=4, le=64)
    dropout: float = Field(0, ge=0, lt=1)
    activation: Literal["keep", "relu"] = "keep"
    reject_class: str | None = None
    teacher: str | None = Field(None, pattern=TIMM_NAME)

    seed: int = Field(0, ge=0, lt=2**32)
    epochs: int | None = Field(None, ge=1)
    # Where a recipe names no epochs, training sees about this many photos, whatever the size of the data.
    views: int = Field(36_000, ge=1)
    patience: int = Field(15, ge=1)
    batch_size: int = Field(16, ge=2)
    micro_batch: int | None = Field(None, ge=2)
    mixed_precision: bool = True
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = Field(3e-4, gt=0)
    # The share of the rate that the layers before the classifier get in float training.
    backbone_rate: float = Field(1, ge=0, le=1)
    schedule: Literal["cosine", "one-cycle", "constant"] = "cosine"
    average: bool = True
    keep_by: Literal["robust loss", "loss"] = "robust loss"
    weight_decay: float = Field(0.05, ge=0)
    label_smoothing: float = Field(0.05, ge=0, lt=1)
    smallest_crop: float = Field(0.7, ge=0.1, le=1)
    light: float = Field(0.2, ge=0, le=1)
    # The share of views that get low light, sensor noise, defocus or a shadow.
    field: float = Field(0, ge=0, le=1)
    augment: tuple[Augmentation, ...] = ("crop", "turns", "mirror", "flip", "light")

    attack: Literal["n-fgsm", "fgsm", "pgd", "inner-fgsm", "none"] = "n-fgsm"
    attack_steps: int = Field(3, ge=1, le=100)
    attack_ramp: float = Field(0.3, ge=0, lt=1)
    clean_share: float = Field(0, ge=0, lt=1)
    reliability: bool = False
    epsilon: float = Field(2 / 255, gt=0, le=0.25)
    noise: float = Field(1, ge=0, le=4)

    calibration: str = "default"
    qat_epochs: int | None = Field(None, ge=1)
    qat_learning_rate: float = Field(3e-5, gt=0)

    @field_validator("epsilon", mode="before")
    @classmethod
    def _read_fraction(cls, value: object) -> object:
        return read_fraction(value) if isinstance(value, str) else value

    @field_validator("augment", mode="before")
    @classmethod
    def _read_list(cls, value: object) -> object:
        return re.findall(r"\w+", value) if isinstance(value, str) else value

    @field_validator("teacher", "micro_batch", "patch", "epochs", "qat_epochs", mode="before")
    @classmethod
    def _read_none(cls, value: object) -> object:
        """TOML has no null with which to undo an earlier layer's value."""
        return None if value == "none" else value

    def reject_label(self, labels: Sequence[str]) -> str | None:
        """The class of photos that show no leaf, if there is one."""
        if self.reject_class is None:
            return next((label for label in labels if re.fullmatch(REJECT_NAMES, label, re.IGNORECASE)), None)
        if self.reject_class not in labels:
            raise InputError(
                f'reject_class is "{self.reject_class}", which is no class.{closest(self.reject_class, labels)}'
            )
        return self.reject_class

    def train_epochs(self, photos: int) -> int:
        return self.epochs or min(100, max(8, round(self.views / photos)))

    def fine_tune_epochs(self, photos: int) -> int:
        return self.qat_epochs or min(10, max(1, round(QAT_VIEWS / photos)))


def load_recipe(recipe: str | Path | None, options: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Recipe:
    """`base` stands in for the default recipe when training starts from a bundle."""
    values = dict(base or read_toml(RECIPES / "default.toml"))
    layers: list[tuple[object, Mapping[str, Any]]] = [("The options", options)]
    if recipe is not None:
        layers[:0] = _files_of(locate(recipe, RECIPES, "recipe"))
    asked: set[str] = set()
    for source, layer in layers:
        if layer.get("backbone", values["backbone"]) != values["backbone"]:
            values = {key: value for key, value in values.items() if key not in BACKBONE_KEYS}
            if lost := sorted(asked.intersection(BACKBONE_KEYS) - set(layer) - {"patch"}):
                log.warning("Another backbone resets the recipe's %s. Give them again to keep them.", ", ".join(lost))
        values.update(layer)
        asked.update(layer)
        result = validate(Recipe, values, source)
    return result


def _files_of(path: Path) -> list[tuple[object, Mapping[str, Any]]]:
    """A recipe file's keys, after those of the shipped recipe that it `extends`."""
    values = read_toml(path)
    if "extends" not in values:
        return [(path, values)]
    parent, shipped = values.pop("extends"), sorted(file.stem for file in RECIPES.glob("*.toml"))
    if parent not in shipped:
        raise InputError(f'{path} extends "{parent}". It can extend one of: {", ".join(shipped)}.')
    return [*_files_of(RECIPES / f"{parent}.toml"), (path, values)]
