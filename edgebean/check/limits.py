"""What a check must meet."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from edgebean.data.folders import label_text
from edgebean.errors import InputError, closest
from edgebean.settings import Settings, read_toml, validate


def _from_percent(value: object) -> object:
    if isinstance(value, str) and value.strip().endswith("%"):
        return float(value.strip()[:-1]) / 100
    return value


Share = Annotated[float, BeforeValidator(_from_percent), Field(ge=0, le=1)]
Amount = Annotated[float, Field(gt=0)]


class Limits(Settings):
    min_accuracy: Share | None = None
    min_recall: Share | None = None
    # A class's own least recall, in place of `min_recall`.
    recall: dict[str, Share] = Field(default_factory=dict)
    min_agreement: Share = 0.99
    # The share of frames that are too unsure, dark or blurred to trust, or unrelated.
    max_flagged: Share | None = None
    max_p50_ms: Amount | None = None
    max_p90_ms: Amount | None = None
    max_p99_ms: Amount | None = None
    max_paced_p99_ms: Amount | None = None
    max_memory_mb: Amount | None = None
    # Against a baseline. Below 1, so that `tolerance = 1`, meant as a percent, cannot allow twice the time.
    tolerance: Annotated[Share, Field(lt=1)] = 0.05
    max_accuracy_drop: Annotated[Share, Field(lt=1)] = 0.02

    def least_recalls(self, labels: Collection[str]) -> dict[str, float]:
        everywhere = {} if self.min_recall is None else dict.fromkeys(labels, self.min_recall)
        return everywhere | {label_text(label): least for label, least in self.recall.items()}


def load_limits(path: str | Path | None, options: Mapping[str, Any], labels: Collection[str]) -> Limits:
    from_file = {} if path is None else read_toml(Path(path))
    if path is not None and not from_file:
        raise InputError(f"{path} sets no limit, so it would let anything pass. Add one, or leave out --limits.")
    validate(Limits, from_file, path)
    limits = validate(Limits, {**from_file, **options}, "The options")
    for label in limits.least_recalls(labels):
        if label not in labels:
            raise InputError(f'The limits name a class that the model lacks: "{label}".{closest(label, labels)}')
    return limits
