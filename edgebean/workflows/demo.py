"""The main job and a check, on leaves that the program draws."""

from pathlib import Path

from edgebean.check.result import CheckResult
from edgebean.data.synthetic import MARKER, draw_dataset
from edgebean.errors import InputError
from edgebean.evaluate.results import Evaluation
from edgebean.workflows.building import build
from edgebean.workflows.checking import check

PHOTOS_PER_CLASS, FRAMES_PER_CLASS = 60, 15
EPOCHS = 14


def demo(out: str | Path = "demo") -> tuple[list[Evaluation], CheckResult]:
    """Draw synthetic leaves in `out`, build `out`/bundle from them, and check it on this machine."""
    photos, frames, bundle = (Path(out, name) for name in ("photos", "frames", "bundle"))
    for seed, (folder, count) in enumerate([(photos, PHOTOS_PER_CLASS), (frames, FRAMES_PER_CLASS)]):
        if folder.exists() and not (folder / MARKER).exists():
            raise InputError(f"{folder} holds something else. Give the demo another --out.")
        draw_dataset(folder, count, seed)
    return build(photos, bundle, epochs=EPOCHS, qat_epochs=2), check(bundle, frames=frames, min_accuracy=0.8)
