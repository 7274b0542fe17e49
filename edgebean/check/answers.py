"""Run frames on the device and on the host, and keep only what each one answered."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from edgebean.bundle.ledger import Ledger
from edgebean.bundle.manifest import REFERENCE_INPUTS, reference_file
from edgebean.check.frames import Frame, reference_frames
from edgebean.check.loading import Model
from edgebean.check.result import Agreement, Difference
from edgebean.check.scenes import Scenes
from edgebean.data.parallel import in_batches
from edgebean.device.session import Session
from edgebean.errors import DeviceError
from edgebean.metrics import Score, score
from edgebean.runtime.preprocess import preprocess, softmax
from edgebean.runtime.reference import agrees
from edgebean.runtime.trust import answer_of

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
    # The true and the predicted class of each frame that counts, by its hash.
    classes: dict[str, tuple[int, int]] = field(default_factory=dict)
    repeats: int = 0

    def __post_init__(self) -> None:
        self._manifest = self.model.bundle.manifest
        self._trust = self._manifest.trust_of(self.model.graph.model).model_dump()
        self._ledger = Ledger.of(self.model.bundle)
        self._labelled: dict[str, tuple[str, int, int]] = {}

    def add(self, frame: Frame, device_logits: np.ndarray) -> None:
        labels = self._manifest.labels
        pixels = preprocess(frame.picture, self._manifest.preprocessing.size, crop=self._manifest.preprocessing.crop)
        on_host = int(self.model.host.run(pixels).argmax())
        on_device = int(device_logits.argmax())
        self.count += 1
        if reason := answer_of(pixels, device_logits, labels, self._trust).rejected:
            self.flagged_frames[frame.name] = reason
        if on_device != on_host:
            self.differing.append(Difference(frame=frame.name, host=labels[on_host], device=labels[on_device]))
        if use := self._ledger.use_of(frame.digest, frame.capture):
            self.left_out[frame.name] = use
        elif frame.label in labels:
            self._labelled[frame.name] = frame.digest, labels.index(frame.label), on_device

    def count_scene(self, names: Sequence[str]) -> None:
        """Its first frame counts, unless one of its frames shaped the model."""
        if use := next(filter(None, map(self.left_out.get, names)), None):
            self.left_out |= {name: self.left_out.get(name, use) for name in names}
        elif names[0] in self._labelled:
            digest, truth, predicted = self._labelled[names[0]]
            self.classes[digest] = truth, predicted
            self.repeats += len(names) - 1

    def agreement(self) -> Agreement | None:
        return Agreement(count=self.count, differing=self.differing) if self.count else None

    def correct(self) -> dict[str, bool]:
        return {digest: truth == predicted for digest, (truth, predicted) in self.classes.items()}

    def score(self) -> Score | None:
        return score(self._manifest.labels, *np.array(list(self.classes.values())).T) if self.classes else None


def answer_frames(session: Session, models: Sequence[Model], frames: Iterable[Frame]) -> list[Answers]:
    answers = [Answers(model) for model in models]
    with closing(Scenes()) as scenes:
        for batch in in_batches(frames, BATCH_FRAMES, BATCH_BYTES, lambda frame: frame.picture.nbytes):
            for frame in batch:
                scenes.add(frame)
            for each in answers:
                for frame, logits in zip(batch, _classify(session, each.model, batch), strict=True):
                    each.add(frame, logits)
        for names, each in product(scenes.groups(), answers):
            each.count_scene(names)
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
