"""Write a tiny sample of each stored format with whichever edgebean is on the path. `scripts/samples` runs it.

It uses only what every release documents, and that checkout's fake board. Its working folder is a scratch one.
"""

import json
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from edgebean import api
from edgebean.data.synthetic import draw_dataset, draw_leaf
from tests.fake_board import run_board
from tests.helpers import slideshow, wait_until

RECIPE = {"stages": 2, "size": 32, "head_width": 16, "epochs": 25, "qat_epochs": 1, "batch_size": 8}


def draw_photos(folder):
    """One that is decoded whole, and one that is turned and decoded at half its size."""
    folder.mkdir()
    Image.fromarray(draw_leaf("rust", np.random.default_rng(1), 160)).save(folder / "small.jpg")
    large = Image.fromarray(cv2.resize(draw_leaf("angular_spot", np.random.default_rng(2), 96), (1600, 1440)))
    large.getexif()[0x0112] = 6
    large.save(folder / "large.jpg", exif=large.getexif(), quality=20, optimize=True)


def main(out):
    os.environ.update(EDGEBEAN_CACHE=os.path.abspath("cache"), EDGEBEAN_HOME=os.path.abspath("home"))
    draw_dataset(Path("leaves"), 40, side=96)
    draw_dataset(Path("new"), 3, seed=1, side=96)
    video = str(slideshow(Path("new/rust"), Path("rust.mp4").absolute()))

    api.build("leaves", "bundle", **RECIPE)
    draw_photos(Path("photos"))
    answers = [asdict(answer) for answer in api.predict("bundle", "photos")]
    Path("answers.json").write_text(json.dumps(answers, indent=1))
    api.capture("frames", label="rust", camera=video, count=2)
    api.check("bundle", frames="frames", fps=100, save="result.json")
    with run_board(Path("board").absolute()) as board:
        os.environ.update(board.environment())
        api.deploy("bundle", [board.address], service=api.Service(video, fps=2, trial_seconds=0), watch_seconds=0)
        wait_until(lambda: any(board.home.glob("field/frames/*.jpg")) and any(board.home.glob("field/log/*.jsonl")))
        shutil.copytree(
            board.home / "field", "field", symlinks=True, ignore=shutil.ignore_patterns(".*", "*lock", "*.service")
        )

    if "cross_validate" in api.__all__:
        api.cross_validate("leaves", "study", folds=2, **RECIPE | {"epochs": 1})

    for name in ("bundle", "photos", "answers.json", "frames", "result.json", "field", "study"):
        if Path(name).exists():
            shutil.move(name, out / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
