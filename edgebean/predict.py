"""Labels for photos, with the bundle's CPU model and no torch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgebean.bundle.reading import Bundle
from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.folders import photos_under
from edgebean.data.parallel import map_in_order
from edgebean.errors import InputError
from edgebean.profiles import CPU
from edgebean.runtime.ort_runner import OrtRunner
from edgebean.runtime.preprocess import preprocess, softmax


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
        self._size = opened.manifest.preprocessing.size
        self._runner = OrtRunner(opened.read(opened.target(CPU).graphs[0].file))

    def predict(self, photo: str | Path | np.ndarray) -> Prediction:
        """Classify a photo file, or an RGB array of height x width x 3 bytes."""
        if not isinstance(photo, np.ndarray):
            return self._classify(read_photo(Path(photo)), os.fspath(photo))
        if photo.dtype != np.uint8 or photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
            raise InputError(f"The array is {photo.dtype} {photo.shape}. Give RGB as uint8 (height, width, 3).")
        return self._classify(photo, None)

    def _classify(self, picture: np.ndarray, path: str | None) -> Prediction:
        probabilities = softmax(self._runner.run(preprocess(picture, self._size)))
        by_label = dict(zip(self.labels, probabilities.tolist(), strict=True))
        label = self.labels[int(probabilities.argmax())]
        return Prediction(path, label, by_label[label], by_label)


def predict(bundle: str | Path, *paths: str | Path) -> Iterator[Prediction | Failure]:
    """Classify photos and folders of them, in order. A photo that cannot be read gives a `Failure`."""
    classifier = Classifier(bundle)

    def answer(item: str | Failure) -> Prediction | Failure:
        try:
            return item if isinstance(item, Failure) else classifier.predict(item)
        except UnreadablePhoto as error:
            return Failure(str(item), error.cause)

    return map_in_order(answer, _expand(map(os.fspath, paths)))


def _expand(paths: Iterable[str]) -> Iterator[str | Failure]:
    for path in paths:
        if not os.path.isdir(path):
            yield path
            continue
        try:
            yield from [str(photo) for photo in photos_under(Path(path))] or [Failure(path, "the folder has no photos")]
        except OSError as error:
            yield Failure(str(error.filename), error.strerror or "it cannot be listed")
