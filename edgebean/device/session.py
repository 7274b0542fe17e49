"""What `check` and `capture` ask of any device, be it a board with our agent or a phone."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel, ConfigDict

from edgebean.errors import DeviceError

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

TURN_SECONDS = 900


class Identity(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    unit: str
    board: str | None
    chip: str | None
    l4t: str | None
    cpu: str
    cores: int
    architecture: str
    system: str
    power_mode: str | None
    android_api: int | None = None


class Shot(Protocol):
    """One frame, as RGB pixels and as a JPEG or PNG of the same."""

    @property
    def picture(self) -> "np.ndarray": ...

    @property
    def encoded(self) -> bytes: ...


class Session(ABC):
    name: str

    @property
    @abstractmethod
    def identity(self) -> Identity: ...

    @property
    @abstractmethod
    def bytes_sent(self) -> int: ...

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @abstractmethod
    def classify(self, model: str, frames: Sequence[Shot], cropped: bool = False) -> "np.ndarray":
        """The logits of each frame. `cropped` says that the model's crop has been taken already."""

    @abstractmethod
    def hold(self, frames: Sequence[Shot]) -> None:
        """Keep these frames decoded, to time with."""

    @abstractmethod
    def time(self, models: Sequence[str], seconds: float, least: int, fps: float | None) -> list[dict[str, Any]]:
        """One block of timings for each model, in order."""

    @abstractmethod
    def open_camera(self, source: str, interval: float, patience: float) -> dict[str, Any]:
        """Returns its name, its rate, and whether it is live."""

    @abstractmethod
    def next_frame(self) -> bytes:
        """A JPEG, or nothing when the camera has no more to give."""

    @abstractmethod
    def close_camera(self) -> None: ...

    @abstractmethod
    def _try_turn(self) -> bool: ...

    def take_turn(self, wait_seconds: float = TURN_SECONDS) -> None:
        """Wait until no other check runs on the device. The turn ends with the session."""
        deadline = time.monotonic() + wait_seconds
        if self._try_turn():
            return
        log.info("Another check is running on %s. Waiting for it.", self.name)
        while not self._try_turn():
            if time.monotonic() > deadline:
                raise DeviceError(f"{self.name} was busy with another check for {wait_seconds:.0f} s. Raise --wait.")
            # Seldom, because the other check is timing.
            time.sleep(1)
