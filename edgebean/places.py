"""How the API takes files and folders."""

from collections.abc import Sequence
from pathlib import Path

Place = str | Path


def as_paths(places: Place | Sequence[Place]) -> list[Path]:
    return [Path(places)] if isinstance(places, Place) else [Path(place) for place in places]
