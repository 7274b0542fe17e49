"""Run frames on the device and on the host, and keep only what each one answered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgebean.bundle.ledger import Ledger
from edgebean.bundle.manifest import REFERENCE_INPUTS, reference_file
from edgebean.check.backends import Model
from edgebean.check.frames import Frame, reference_frames
from edgebean.check.result import Agreement, Difference
from edgebean.device.session import Session
from edgebean.errors import DeviceError
from edgebean.metrics import Score, score
from edgebean.runtime.preprocess import preprocess, softmax
from edgebean.runtime.reference import agrees
from edgebean.runtime.trust import probabilities_of, reason_to_reject

BATCH_BYTES = 24 << 20
BATCH_FRAMES = 32
# Few, because they stay decoded on the device and count towards its memory.
TIMING_FRAMES = 4


@dataclass
class Answers:
    model: Model
    count: int = 0
    differing: list[Difference] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    flagged_frames: dict[str, str] = field(default_factory=dict)
    # True and predicted class by hash, so that copies of one frame count once.
    classes: dict[str, tuple[int, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._manifest = self.model.bundle.manifest
        self._trust = self._manifest.trust_of(self.model.graph.model).model_dump()
        self._ledger = Ledger.of(self.model.bundle)

    def add(self, frame: Frame, device_logits: np.ndarray) -> None:
        labels = self._manifest.labels
        pixels = preprocess(frame.picture, self._manifest.preprocessing.size, crop=self._manifest.preprocessing.crop)
        on_host = int(self.model.host.run(pixels).argmax())
        on_device = int(device_logits.argmax())
        self.count += 1
        confidence = probabilities_of(device_logits, self._trust).max()
        if reason := reason_to_reject(pixels, labels[on_device], confidence, self._trust):
            self.flagged_frames[frame.name] = reason
        if on_device != on_host:
            self.differing.append(Difference(frame=frame.name, host=labels[on_host], device=labels[on_device]))
        if use := self._ledger.use_of(frame.digest, frame.capture):
            self.left_out[frame.name] = use
        elif frame.label in labels:
            self.classes[frame.digest] = labels.index(frame.label), on_device

    def agreement(self) -> Agreement | None:
        return Agreement(count=self.count, differing=self.differing) if self.count else None

    def correct(self) -> dict[str, bool]:
        return {digest: truth == predicted for digest, (truth, predicted) in self.classes.items()}

    def score(self) -> Score | None:
        return score(self._manifest.labels, *np.array(list(self.classes.values())).T) if self.classes else None


def answer_frames(session: Session, models: Sequence[Model], frames: Iterable[Frame]) -> list[Answers]:
    answers = [Answers(model) for model in models]
    for batch in _batches(frames):
        for each in answers:
            for frame, logits in zip(batch, _classify(session, each.model, batch), strict=True):
                each.add(frame, logits)
    return answers


def hold_for_timing(session: Session, frames: Sequence[Frame]) -> tuple[int, int]:
    """Have the device keep these frames, and return their width and height. Mixed sizes would blur the timings."""
    shape = frames[0].picture.shape
    session.hold([frame for frame in frames if frame.picture.shape == shape])
    return shape[1], shape[0]


def answer_reference(session: Session, model: Model) -> Agreement:
    """The bundle's own inputs, against the outputs that the trained model gave for them."""
    labels = model.bundle.manifest.labels
    frames = list(reference_frames(model.bundle.read_array(REFERENCE_INPUTS)))
    expected = model.bundle.read_array(reference_file(model.graph.model))
    found = _classify(session, model, frames, cropped=True)

    def describe(logits: np.ndarray) -> str:
        return f"{labels[logits.argmax()]} {softmax(logits).max():.0%}"

    differing = [
        Difference(frame=frame.name, host=describe(wanted), device=describe(got))
        for frame, wanted, got, same in zip(frames, expected, found, agrees(expected, found), strict=True)
        if not same
    ]
    return Agreement(count=len(frames), differing=differing)


def _classify(session: Session, model: Model, frames: Sequence[Frame], cropped: bool = False) -> np.ndarray:
    logits = session.classify(model.name, frames, cropped)
    if not np.isfinite(logits).all():
        raise DeviceError(
            f"{session.name} gave outputs that are not numbers for {model.graph.file}. Do not use it there."
        )
    return logits


def _batches(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    for frame in frames:
        batch.append(frame)
        if len(batch) == BATCH_FRAMES or sum(each.picture.nbytes for each in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch
