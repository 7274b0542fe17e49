"""A folder of TensorRT engines, each named by all that it depends on, so that a stale one is never found."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Dict, Optional

from . import machine
from .cuda import Cuda
from .files import write_whole
from .trt_runner import tensorrt

# Raise it with any change to how engines are built.
OPTIONS_VERSION = 1
MOST_FILES = 48
CHECKSUM_BYTES = 32


def platform() -> Dict[str, Any]:
    version = tensorrt().__version__
    return dict(Cuda().gpu(), tensorrt=version, board=machine.board_name(), l4t=machine.l4t_release())


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([OPTIONS_VERSION, *parts], sort_keys=True).encode()).hexdigest()


class Engines:
    """Each file starts with the SHA-256 of its key and content, because TensorRT may crash on a damaged engine."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str) -> Optional[bytes]:
        path = self.folder / key
        stored = path.read_bytes() if path.exists() else b""
        if stored[:CHECKSUM_BYTES] != _checksum(key, stored[CHECKSUM_BYTES:]):
            return None
        os.utime(str(path))
        return stored[CHECKSUM_BYTES:]

    def put(self, key: str, content: bytes) -> None:
        write_whole(self.folder / key, _checksum(key, content) + content)
        unpinned = (path for path in self.folder.glob("[!.]*") if path.stat().st_nlink == 1)
        for path in sorted(unpinned, key=lambda path: path.stat().st_mtime)[:-MOST_FILES]:
            path.unlink()

    def pin(self, key: str, folder: Path) -> None:
        """Keep this engine for as long as `folder` exists, however many others are built."""
        link = folder / f"engine-{(self.folder / key).stat().st_ino}"
        if not link.exists():
            os.link(str(self.folder / key), str(link))

    def discard(self, key: str) -> None:
        (self.folder / key).unlink()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
