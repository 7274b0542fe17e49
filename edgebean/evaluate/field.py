"""Run a model on each photo under each field corruption."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from edgebean.bundle.manifest import Manifest
from edgebean.data.corruptions import CORRUPTIONS, STRENGTHS, TRAINED_ON, corrupted_scenes
from edgebean.data.decode import read_photo
from edgebean.data.folders import Photo
from edgebean.data.parallel import map_in_order
from edgebean.evaluate.results import Corrupted, FieldFigures
from edgebean.evaluate.subject import Subject
from edgebean.progress import track
from edgebean.runtime.preprocess import preprocess

# The augmentations that resemble a corruption closely enough to spoil it as a test of the unforeseen.
LOOK_ALIKES = {"blur": ("defocus", "motion blur"), "colour": ("colour cast",)}


def field_figures(
    subjects: Sequence[Subject], manifest: Manifest, photos: Sequence[Photo], inputs: np.ndarray, truth: np.ndarray
) -> list[FieldFigures]:
    """For each subject. They share the corrupted pictures, which take as long to make as a small model to run."""

    def answers(scene: np.ndarray) -> list[tuple[np.intp, bool]]:
        pixels = preprocess(scene, manifest.preprocessing.size, crop=manifest.preprocessing.crop)
        return [(logits.argmax(), bool(flag)) for logits, flag in (subject.answer(pixels) for subject in subjects)]

    answered, seen, figures = under_corruptions(photos, answers), seen_in_training(manifest.recipe), []
    for number, subject in enumerate(subjects):
        right, flagged = answered[..., number, 0] == truth[:, None, None], answered[..., number, 1] == 1
        rows = [
            Corrupted(
                name=name,
                trained_on=name in seen if manifest.training else None,
                accuracy=right[:, place].mean(0).tolist(),
                flagged=flagged[:, place].mean(0).tolist(),
                wrong_unflagged=(~right & ~flagged)[:, place].mean(0).tolist(),
            )
            for place, name in enumerate(CORRUPTIONS)
        ]
        clean = np.mean(subject.logits(inputs).argmax(1) == truth)
        figures.append(FieldFigures(count=len(photos), clean_accuracy=clean, corruptions=rows))
    return figures


def seen_in_training(recipe: Mapping[str, Any]) -> set[str]:
    alike = {name for augmentation in recipe.get("augment", ()) for name in LOOK_ALIKES.get(augmentation, ())}
    return alike | set(TRAINED_ON if recipe.get("field") else ())


def under_corruptions(photos: Sequence[Photo], answer: Callable[[np.ndarray], Any]) -> np.ndarray:
    """`answer` to each corrupted scene, by photo, corruption and strength. A photo's hash seeds its corruptions."""

    def answers(photo: Photo) -> list[Any]:
        return [answer(scene) for scene in corrupted_scenes(read_photo(photo.path), int(photo.digest[:16], 16))]

    flat = np.array(list(track(map_in_order(answers, photos), "Corrupting", len(photos))))
    return flat.reshape(len(photos), len(CORRUPTIONS), len(STRENGTHS), *flat.shape[2:])
