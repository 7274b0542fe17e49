"""Photos for the report, the worst mistakes first. They are drawn from decoded pixels, so no metadata comes along."""

from collections.abc import Sequence
from itertools import compress

import cv2
import numpy as np

from edgebean.data.dataset import Dataset, across_classes
from edgebean.data.folders import Photo
from edgebean.evaluate.maps import heat_map
from edgebean.evaluate.results import Example
from edgebean.evaluate.subject import Subject
from edgebean.runtime.trust import probabilities_of
from edgebean.train.network import as_batch

SIDE = 192


def examples(
    subject: Subject, dataset: Dataset, photos: Sequence[Photo], probabilities: np.ndarray, most: int
) -> list[Example]:
    """The surest wrong answers, and then right ones from each class in turn."""
    right = probabilities.argmax(1) == dataset.classes_of(photos)
    mistakes = [photos[index] for index in np.argsort(-probabilities.max(1), kind="stable") if not right[index]]
    others = across_classes(compress(photos, right), most)
    return [_example(subject, dataset, photo) for photo in [*mistakes, *others][:most]]


def _example(subject: Subject, dataset: Dataset, photo: Photo) -> Example:
    pixels = dataset.pixels.input(photo)
    logits, rejected = subject.answer(pixels)
    kind, heat = heat_map(subject.twin, as_batch(pixels[None], subject.device), int(logits.argmax()))
    picture = cv2.resize(dataset.pixels.oversize(photo), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return Example(
        name=photo.path.name.encode(errors="replace").decode(),
        label=photo.label or "",
        predicted=dataset.labels[logits.argmax()],
        confidence=probabilities_of(logits, subject.trust).max(),
        rejected=rejected,
        map_kind=kind,
        picture=_jpeg(picture),
        heat_map=_jpeg(_overlay(picture, heat)),
    )


def _overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    heat = cv2.resize(heat / (heat.max() or 1), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)
    grey = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    return cv2.addWeighted(grey, 0.5, colours, 0.6, 0)


def _jpeg(bgr: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
