"""The main job, on leaves that the program draws."""

from pathlib import Path

from edgebean.data.synthetic import MARKER, draw_dataset
from edgebean.errors import InputError
from edgebean.evaluate.results import Evaluation
from edgebean.workflows.building import build

PHOTOS_PER_CLASS = 60
EPOCHS = 12


def demo(out: str | Path = "demo") -> Evaluation:
    """Draw synthetic leaves in `out`/photos, and build `out`/bundle from them."""
    photos = Path(out, "photos")
    if photos.exists() and not (photos / MARKER).exists():
        raise InputError(f"{photos} holds something else. Give the demo another --out.")
    draw_dataset(photos, PHOTOS_PER_CLASS)
    return build(photos, Path(out, "bundle"), epochs=EPOCHS, qat_epochs=2)[0]
