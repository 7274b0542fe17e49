"""One runner for each backend. Each has `run`, from preprocessed pixels to logits, and `describe`."""

from pathlib import Path
from typing import Any


def open_runner(backend: str, path: Path, threads: int) -> Any:
    # A device has its own backend's library only, so each is imported when it is asked for.
    from .ort_runner import OrtRunner

    return OrtRunner(path.read_bytes(), threads)
