"""Labels for photos, with the bundle's CPU model and no torch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgebean.bundle.reading import Bundle
from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.folders import VIDEO_SUFFIXES, photos_under
from edgebean.data.parallel import map_in_order
from edgebean.data.video import read_video
from edgebean.errors import InputError
from edgebean.profiles import CPU
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.runtime.preprocess import preprocess
from edgebean.runtime.trust import probabilities_of, reason_to_reject

Input = tuple[str, Path | np.ndarray]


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
            return self._classify(read_photo(Path(photo)), os.fspath(photo))
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
            raise InputError(f"The array is {photo.dtype} {photo.shape}. Give RGB as uint8 (height, width, 3).")
        return self._classify(photo, None)

    def _classify(self, picture: np.ndarray, path: str | None) -> Prediction:
        pixels = preprocess(picture, self._preprocessing.size, crop=self._preprocessing.crop)
        probabilities = probabilities_of(self._runner.run(pixels), self._trust)
        by_label = dict(zip(self.labels, probabilities.tolist(), strict=True))
        label = self.labels[int(probabilities.argmax())]
        rejected = reason_to_reject(pixels, label, by_label[label], self._trust)
        return Prediction(path, label, by_label[label], by_label, rejected)


def predict(bundle: str | Path, *paths: str | Path) -> Iterator[Prediction | Failure]:
    """Classify photos, folders of them and each frame of videos, in order. What cannot be read gives a `Failure`."""
    classifier = Classifier(bundle)

    def answer(item: Input | Failure) -> Prediction | Failure:
        if isinstance(item, Failure):
            return item
        name, source = item
        try:
            return replace(classifier.predict(source), path=name)
        except UnreadablePhoto as error:
            return Failure(name, error.cause)

    return map_in_order(answer, (item for path in paths for item in _inputs(os.fspath(path))))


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
            photos = list(photos_under(path))
            yield from ((str(photo), photo) for photo in photos)
            if not photos:
                yield Failure(name, "the folder has no photos")
        elif path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
            yield from ((frame_name, bgr[..., ::-1]) for frame_name, bgr in read_video(path))
        else:
            yield name, path
    except UnreadablePhoto as error:
        yield Failure(name, error.cause)
    except OSError as error:
        yield Failure(str(error.filename), error.strerror or "it cannot be listed")
