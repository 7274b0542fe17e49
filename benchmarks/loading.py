"""How reading, de-duplicating and splitting grow with the number of photos.

python -m benchmarks.loading [10000 100000]

The photos are small drawn ones in 100 classes, one in 50 a mirrored copy of another. They cost little to decode, which
leaves the parts that could grow faster than the photos do.
"""

import logging
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from edgebean.data.dataset import load_dataset
from edgebean.data.groups import find_scenes
from edgebean.runtime.machine import cpu_name, peak_memory_mb

CLASSES, COPY_EVERY, SIDE = 100, 50, 32


def main(counts: Annotated[list[int] | None, typer.Argument()] = None) -> None:
    print(f"{cpu_name()}\n\n| Photos | CPU seconds | Of which the search | MB | Copies found |\n|--:|--:|--:|--:|--:|")
    for count in counts or (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            _draw(Path(folder, "photos"), count)
            print(fresh.submit(_measure, Path(folder), count).result(), flush=True)


def _draw(folder: Path, count: int) -> None:
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
    for number in range(count):
        # A copy is of a photo from half of the data away, in the same class.
        is_copy = number >= count // 2 and number % (COPY_EVERY // 2) == 0
        source = number - count // 2 if is_copy else number
        picture = cv2.resize(np.random.default_rng(source).integers(0, 256, (12, 12, 3), np.uint8), (SIDE, SIDE))
        cv2.imwrite(folder / f"{source % CLASSES}/{number}.jpg", picture[:, ::-1] if is_copy else picture)


def _measure(folder: Path, count: int) -> str:
    os.environ["EDGEBEAN_CACHE"] = str(folder / "cache")
    logging.disable(logging.WARNING)
    start = time.process_time()
    dataset = load_dataset([folder / "photos"], SIDE, 0)
    loaded, memory = time.process_time(), peak_memory_mb()
    found = count - len(set(find_scenes(dataset.photos, dataset.pixels).values()))
    search = time.process_time() - loaded
    return f"| {count:,} | {loaded - start:.1f} | {search:.1f} | {memory:.0f} | {found} of {count // COPY_EVERY} |"


if __name__ == "__main__":
    typer.run(main)
