"""Files on the device, named by their SHA-256, so that nothing is copied twice."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import Iterable, Iterator, List, Tuple

from .faults import Fault
from .files import sha256_of

MOST_BYTES = 2 << 30
TRIM_EVERY_BYTES = 128 << 20
# What the store leaves free for the device's real work.
RESERVE_BYTES = 256 << 20


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._since_trim = TRIM_EVERY_BYTES
        self._incoming = folder / f"incoming.{os.getpid()}"

    def path(self, digest: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise Fault(f"{digest!r} is not a SHA-256.")
        return self._folder / digest

    def missing(self, digests: Iterable[str]) -> List[str]:
        """A damaged file counts as missing, so it is sent again."""
        absent = []
        for digest in digests:
            path = self.path(digest)
            if path.exists() and sha256_of(path) == digest:
                os.utime(str(path))
            else:
                absent.append(digest)
        return absent

    def receive(self, digest: str, chunk: bytes, first: bool, last: bool) -> None:
        if first and self._since_trim >= TRIM_EVERY_BYTES:
            self._trim()
        self._since_trim += len(chunk)
        try:
            with self._incoming.open("wb" if first else "ab") as file:
                file.write(chunk)
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                self._incoming.unlink()
            raise
        if last:
            if sha256_of(self._incoming) != digest:
                raise Fault("A file was damaged on its way to the device. Check the link and the device's storage.")
            self._incoming.replace(self.path(digest))

    def _trim(self) -> None:
        """Remove what was used longest ago. The newest files belong to the job in hand, so a share always stays."""
        self._since_trim = 0
        held = sum(size for _, size, _ in self._entries())
        room = held + shutil.disk_usage(str(self._folder)).free - RESERVE_BYTES
        excess = held - max(TRIM_EVERY_BYTES, min(MOST_BYTES, room))
        for _, size, name in sorted(self._entries()) if excess > 0 else ():
            with contextlib.suppress(FileNotFoundError):
                (self._folder / name).unlink()
            excess -= size
            if excess <= 0:
                break

    def _entries(self) -> Iterator[Tuple[float, int, str]]:
        """Each file's last use, size and name."""
        for entry in os.scandir(str(self._folder)):
            with contextlib.suppress(FileNotFoundError):
                yield entry.stat().st_mtime, entry.stat().st_size, entry.name
