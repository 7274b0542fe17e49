"""The host's cache: whatever is in it can be made again."""

import os
import time
from pathlib import Path

from platformdirs import user_cache_path

UNUSED_DAYS = 30


def folder(name: str) -> Path:
    path = Path(os.environ.get("EDGEBEAN_CACHE") or user_cache_path("edgebean")).absolute() / name
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def evict_unused(directory: Path) -> None:
    """Remove the entries that nothing has touched for `UNUSED_DAYS`."""
    oldest = time.time() - UNUSED_DAYS * 86400
    for entry in directory.iterdir():
        try:
            if entry.stat().st_mtime < oldest:
                entry.unlink()
        except FileNotFoundError:
            continue  # Another command renamed or evicted it.
