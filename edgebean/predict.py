"""Labels for photos, with the bundle's CPU model and no torch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from edgebean.bundle.reading import Bundle
from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.folders import VIDEO_SUFFIXES, photos_under
from edgebean.data.parallel import in_batches, map_in_order
from edgebean.data.video import read_video
from edgebean.errors import InputError
from edgebean.profiles import CPU
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.runtime.preprocess import preprocess
from edgebean.runtime.trust import answer_of

# One step for a few photos and then the next keeps each step's code in the CPU's caches: a fifth faster on small ones.
BATCH_PHOTOS, BATCH_BYTES = 8, 1_000_000


@dataclass(frozen=True)
class Prediction:
    path: str | None
    label: str
    confidence: float
    probabilities: dict[str, float]
    rejected: str | None = None


@dataclass(frozen=True)
class Failure:
    path: str
    error: str


@dataclass(frozen=True)
class Input:
    name: str
    # A file, or a video's frame.
    source: Path | np.ndarray
    size: int


class Classifier:
    """A loaded bundle. Threads may share one."""

    def __init__(self, bundle: str | Path) -> None:
        opened = Bundle(bundle)
        self.labels = opened.manifest.labels
        self._preprocessing = opened.manifest.preprocessing
        graph = opened.target(CPU).graphs[0]
        self._runner = _proven_runner(opened, graph.file)
        self._trust = opened.manifest.trust_of(graph.model).model_dump()

    def predict(self, photo: str | Path | np.ndarray) -> Prediction:
        """Classify a photo file, or an RGB array of height x width x 3 bytes."""
        if not isinstance(photo, np.ndarray):
            return self._classify(self._prepare(Path(photo)), os.fspath(photo))
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
            raise InputError(f"The array is {photo.dtype} {photo.shape}. Give RGB as uint8 (height, width, 3).")
        return self._classify(self._prepare(photo), None)

    def _predict_batch(self, batch: list[Input | Failure]) -> list[Prediction | Failure]:
        def prepare(item: Input) -> tuple[np.ndarray, str] | Failure:
            try:
                return self._prepare(item.source), item.name
            except UnreadablePhoto as error:
                return Failure(item.name, error.cause)

        prepared = [item if isinstance(item, Failure) else prepare(item) for item in batch]
        return [item if isinstance(item, Failure) else self._classify(*item) for item in prepared]

    def _prepare(self, source: Path | np.ndarray) -> np.ndarray:
        picture = read_photo(source) if isinstance(source, Path) else source
        return preprocess(picture, self._preprocessing.size, crop=self._preprocessing.crop)

    def _classify(self, pixels: np.ndarray, path: str | None) -> Prediction:
        answer = answer_of(pixels, self._runner.run(pixels), self.labels, self._trust)
        by_label = dict(zip(self.labels, answer.probabilities.tolist(), strict=True))
        return Prediction(path, answer.label, answer.confidence, by_label, answer.rejected)


def predict(bundle: str | Path, *paths: str | Path) -> Iterator[Prediction | Failure]:
    """Classify photos, folders of them and each frame of videos, in order. What cannot be read gives a `Failure`."""
    inputs = (item for path in paths for item in _inputs(os.fspath(path)))
    batches = in_batches(inputs, BATCH_PHOTOS, BATCH_BYTES, lambda item: item.size if isinstance(item, Input) else 0)
    return chain.from_iterable(map_in_order(Classifier(bundle)._predict_batch, batches))


def _proven_runner(bundle: Bundle, file: str) -> OrtRunner:
    graph, size = bundle.read(file), bundle.manifest.preprocessing.size
    try:
        runner = OrtRunner(graph)
        logits = runner.run(np.zeros((size, size, 3), np.uint8))
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise bundle.damaged(f"ONNX Runtime cannot run {file} ({str(error).strip()[-200:]})") from None
    if logits.shape != (len(bundle.manifest.labels),):
        raise bundle.damaged(f"{file} does not give one value for each label")
    return runner


def _inputs(name: str) -> Iterator[Input | Failure]:
    path = Path(name)
    try:
        if path.is_dir():
            photo = None
            for photo in photos_under(path):
                yield _file(str(photo), photo)
            if photo is None:
                yield Failure(name, "the folder has no photos")
        elif path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
            yield from (Input(frame_name, bgr[..., ::-1], bgr.nbytes) for frame_name, bgr in read_video(path))
        else:
            yield _file(name, path)
    except UnreadablePhoto as error:
        yield Failure(name, error.cause)
    except OSError as error:
        yield Failure(str(error.filename), error.strerror or "it cannot be listed")


def _file(name: str, path: Path) -> Input | Failure:
    try:
        return Input(name, path, path.stat().st_size)
    except OSError as error:
        return Failure(name, error.strerror or "it cannot be opened")
