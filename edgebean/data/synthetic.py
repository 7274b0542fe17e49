"""Leaves that the program draws, for the demo and the tests. They say nothing about real leaves."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from edgebean.data.folders import top_folder

MARKER = "SYNTHETIC.txt"
LABELS = ("angular_spot", "healthy", "rust")


def is_synthetic(root: Path) -> bool:
    folder = top_folder(root).resolve()
    return any((place / MARKER).is_file() for place in (folder, folder.parent))


def draw_dataset(folder: Path, per_class: int, seed: int = 0, side: int = 256) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text("edgebean drew these leaves. Figures from them say nothing about real leaves.\n")
    for number, label in enumerate(LABELS):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for index in range(per_class):
            leaf = draw_leaf(label, np.random.default_rng([seed, number, index]), side)
            Image.fromarray(leaf).save(folder / label / f"synthetic-{seed}-{index:04}.jpg", quality=92)


def draw_leaf(label: str, random: np.random.Generator, side: int = 256) -> np.ndarray:
    def mottled(colour: tuple[int, int, int], cells: int, spread: float) -> np.ndarray:
        noise = random.normal(0, spread, (cells, cells, 1)) + random.normal(0, spread / 3, (cells, cells, 3))
        return cv2.resize(noise + colour + random.normal(0, 8, 3), (side, side), interpolation=cv2.INTER_CUBIC)

    angle, length = random.uniform(0, 2 * np.pi), random.uniform(0.38, 0.5) * side
    axes = length * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre = side * random.uniform(0.44, 0.56, 2)

    def place(points: object) -> np.ndarray:
        """From the leaf's own axes, where the midrib runs from -1 to 1, to pixels."""
        return (np.asarray(points) @ axes + centre).round().astype(np.int32)

    blade = mottled((70, 135, 55), 6, 9)
    cv2.polylines(blade, [place([(-1, 0), (1, 0)])], False, (135, 180, 105), max(1, side // 128))
    veins = [place([(at + 0.4, -0.7), (at, 0), (at + 0.4, 0.7)]) for at in np.linspace(-0.8, 0.5, 5)]
    cv2.polylines(blade, veins, False, (110, 165, 85))
    for spot in random.uniform((-0.65, -0.42), (0.55, 0.42), (random.integers(9, 18), 2)):
        if label == "rust":
            radius = length * random.uniform(0.06, 0.09)
            cv2.circle(blade, place(spot).tolist(), round(radius), (215, 195, 70), -1)
            cv2.circle(blade, place(spot).tolist(), round(radius / 2), (165, 80, 25), -1)
        elif label == "angular_spot":
            corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * random.uniform(0.04, 0.11, (4, 2))
            cv2.fillPoly(blade, [place(spot + corners)], (70, 50, 45))

    along = np.linspace(0, 1, 40)
    edge = np.stack([2 * along - 1, random.uniform(0.62, 0.78) * np.sin(np.pi * along**0.8)], axis=1)
    mask = np.zeros((side, side), np.uint8)
    cv2.fillPoly(mask, [place(np.concatenate([edge, edge[::-1] * (1, -1)]))], (1,))
    scene = np.where(mask[..., None], blade, mottled((120, 100, 80), 12, 22)) * random.uniform(0.8, 1.15)
    return (scene + random.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8)
