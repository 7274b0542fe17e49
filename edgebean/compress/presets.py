"""Calibration presets: which photos, how many, and which range estimator."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from edgebean.settings import Settings, locate, read_toml, shipped, validate


class Preset(Settings):
    count: int = Field(256, ge=1, le=10_000)
    selection: Literal["balanced", "random"] = "balanced"
    estimator: Literal["minmax", "mean_minmax", "median_minmax", "mean_quantile"] = "minmax"


def load_preset(preset: str | Path) -> Preset:
    path = locate(preset, shipped("calibration"), "calibration preset")
    return validate(Preset, read_toml(path), path)
