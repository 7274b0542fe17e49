"""photos.json: which photos made this model. It holds hashes only, never paths or pixels."""

from functools import cached_property

from pydantic import BaseModel, ValidationError, field_validator

from edgebean.bundle.manifest import PHOTOS
from edgebean.bundle.reading import Bundle

SPLITS = ("train", "val", "test")


class Ledger(BaseModel):
    # A photo's SHA-256, or the name of a camera capture, to its split.
    splits: dict[str, str]
    # For each scheme, the camera frames that it was calibrated on.
    calibration: dict[str, list[str]] = {}

    @field_validator("splits")
    @classmethod
    def _known(cls, splits: dict[str, str]) -> dict[str, str]:
        if not set(splits.values()) <= set(SPLITS):
            raise ValueError("an unknown split")
        return splits

    @classmethod
    def of(cls, bundle: Bundle) -> "Ledger":
        try:
            return cls.model_validate_json(bundle.read(PHOTOS))
        except ValidationError:
            raise bundle.damaged(f"{PHOTOS} is not a list of photos and their splits") from None

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def use_of(self, digest: str, capture: str | None) -> str | None:
        """How a photo, or its capture, shaped the model. None means that it is a fair test."""
        if digest in self._calibrated:
            return "calibration"
        split = self.splits.get(digest) or self.splits.get(capture or "", "")
        return {"train": "training", "val": "validation"}.get(split)

    @cached_property
    def _calibrated(self) -> set[str]:
        return {digest for digests in self.calibration.values() for digest in digests}


def inherited_splits(*bundles: Bundle | None) -> dict[str, str]:
    """What shaped the starting weights or a teacher has shaped the new model too, even if it has left the data."""
    pairs = [pair for bundle in bundles if bundle for pair in Ledger.of(bundle).splits.items()]
    # Where they differ, a photo that either trained on is a training photo.
    return dict(sorted(pairs, key=lambda pair: -SPLITS.index(pair[1])))
