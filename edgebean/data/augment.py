"""Random views of a training photo."""

from dataclasses import dataclass

import cv2
import numpy as np

from edgebean.runtime.preprocess import preprocess

# A 4:3 photo stretched to a square is this much out of shape on each axis.
STRETCH = 0.15


@dataclass(frozen=True)
class Augmentation:
    smallest_crop: float
    light: float

    def view(self, oversize: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
        """A crop, turned by quarters, mirrored and lit anew. Hue stays: it is often the symptom."""
        side = len(oversize)
        stretch = np.exp(random.uniform(-STRETCH, STRETCH) * np.array([1, -1]))
        height, width = (side * np.minimum(1, random.uniform(self.smallest_crop, 1.05) * stretch)).astype(int)
        top, left = random.integers(0, (side - height + 1, side - width + 1))
        pixels = preprocess(oversize[top : top + height, left : left + width], size)
        pixels = np.rot90(pixels[:, ::-1] if random.integers(2) else pixels, int(random.integers(4)))
        brightness, contrast = np.exp(random.uniform(-self.light, self.light, 2))
        levels = brightness * (contrast * np.arange(256) + (1 - contrast) * pixels.mean())
        return cv2.LUT(np.ascontiguousarray(pixels), levels.round().clip(0, 255).astype(np.uint8))
