"""photos.json: which photos made this model. It holds hashes only, never paths or pixels."""

from functools import cached_property

from pydantic import BaseModel

from edgebean.bundle.manifest import PHOTOS
from edgebean.bundle.reading import Bundle


class Ledger(BaseModel):
    # A photo's SHA-256, or the name of a camera capture, to its split.
    splits: dict[str, str]
    # For each scheme, the camera frames that it was calibrated on.
    calibration: dict[str, list[str]] = {}

    @classmethod
    def of(cls, bundle: Bundle) -> "Ledger":
        return cls.model_validate_json(bundle.read(PHOTOS))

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
