"""Run a model on each photo under each field corruption."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from edgebean.data.corruptions import CORRUPTIONS, STRENGTHS, TRAINED_ON, corrupted_scenes
from edgebean.data.decode import read_photo
from edgebean.data.folders import Photo
from edgebean.data.parallel import map_in_order
from edgebean.progress import track

# The augmentations that resemble a corruption closely enough to spoil it as a test of the unforeseen.
LOOK_ALIKES = {"blur": ("defocus", "motion blur")}


def seen_in_training(recipe: Mapping[str, Any]) -> set[str]:
    alike = {name for augmentation in recipe.get("augment", ()) for name in LOOK_ALIKES.get(augmentation, ())}
    return alike | set(TRAINED_ON if recipe.get("field") else ())


def under_corruptions(photos: Sequence[Photo], answer: Callable[[np.ndarray], Any]) -> np.ndarray:
    """`answer` to each corrupted scene, by photo, corruption and strength. A photo's hash seeds its corruptions."""

    def answers(photo: Photo) -> list[Any]:
        return [answer(scene) for scene in corrupted_scenes(read_photo(photo.path), int(photo.digest[:16], 16))]

    flat = np.array(list(track(map_in_order(answers, photos), "Corrupting", len(photos))))
    return flat.reshape(len(photos), len(CORRUPTIONS), len(STRENGTHS), *flat.shape[2:])
