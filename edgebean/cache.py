"""The host's cache: whatever is in it can be made again."""

import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

UNUSED_DAYS = 30
DAY = 86400
CURE = "Free some space, or set EDGEBEAN_CACHE to a folder on another disk."


def folder(name: str) -> Path:
    path = Path(os.environ.get("EDGEBEAN_CACHE") or user_cache_path("edgebean")).absolute() / name
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def evict_unused(directory: Path) -> None:
    """Remove the entries that nothing has touched for `UNUSED_DAYS`. It looks once a day, as there may be a million."""
    stamp, now = directory.with_name(f".{directory.name}.swept"), time.time()
    if stamp.exists() and stamp.stat().st_mtime > now - DAY:
        return
    stamp.touch()
    for entry in directory.iterdir():
        # Another command may rename or evict it first.
        with suppress(FileNotFoundError):
            if entry.stat().st_mtime < now - UNUSED_DAYS * DAY:
                remove(entry)


def remove(entry: Path) -> None:
    if entry.is_dir():
        # Under its own name, a folder that is half removed would pass for a whole one.
        shutil.rmtree(entry.rename(entry.with_name(f".{uuid.uuid4().hex}.partial")))
    else:
        entry.unlink()
