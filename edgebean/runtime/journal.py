"""What the service keeps on disk, each part under a cap: its log, and its least confident frames."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

from .files import sync_folder, write_whole

LOG_FORMAT_VERSION = 1
SEGMENTS = 16
LARGEST_SEGMENT_BYTES = 8 << 20
MOST_FRAMES = 2000


def read_json(path: Path) -> Dict[str, Any]:
    """Empty for a file that is not there, or that a power cut left empty."""
    try:
        return json.loads(path.read_bytes().decode())
    except (FileNotFoundError, ValueError):
        return {}


class Dropped:
    """How much the cap, or a full disk, has ever cost."""

    def __init__(self, field: Path) -> None:
        self._path = field / "dropped.json"
        self.counts = dict({"records": 0, "frames": 0}, **read_json(self._path))

    def add(self, kind: str, count: int) -> None:
        self.counts[kind] += count
        with contextlib.suppress(OSError):  # On a full disk, the next write carries the count.
            write_whole(self._path, json.dumps(self.counts).encode())


class Log:
    """JSON lines in numbered segments. Each start opens a new one, so a line torn by a power cut stays the last."""

    def __init__(self, folder: Path, cap_bytes: int, dropped: Dropped) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._cap, self._dropped = folder, cap_bytes, dropped
        self._segment_bytes = min(LARGEST_SEGMENT_BYTES, cap_bytes // SEGMENTS)
        self._segment: Optional[Path] = None
        self._pending: List[str] = []

    def append(self, moment: float, label: str, confidence: float, bundle: str, rejected: Optional[str] = None) -> None:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) + f".{int(moment % 1 * 1000):03}Z"
        record = {
            "time": stamp,
            "label": label,
            "confidence": round(confidence, 4),
            "bundle": bundle,
            "rejected": rejected,
        }
        self._pending.append(json.dumps(record, separators=(",", ":")) + "\n")

    def flush(self) -> None:
        """Return once the records are on the disk."""
        lines, self._pending = self._pending, []
        if not lines:
            return
        content = "".join(lines).encode()
        try:
            if self._segment is None or self._segment.stat().st_size + len(content) > self._segment_bytes:
                self._segment = self._next_segment(max(self._segment_bytes, len(content)))
            with self._segment.open("ab") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            self._segment = None  # A full disk must not stop the classifying.
            self._dropped.add("records", len(lines))

    def _next_segment(self, room: int) -> Path:
        segments = sorted(self._folder.glob("*.jsonl"))
        # Numbered, because a board with no clock starts in 1970 after each boot.
        number = int(segments[-1].name.split("-")[0]) + 1 if segments else 1
        excess = sum(path.stat().st_size for path in segments) + room - self._cap
        for path in segments:
            if excess <= 0:
                break
            content = path.read_bytes()
            path.unlink()
            excess -= len(content)
            self._dropped.add("records", content.count(b"\n"))
        path = self._folder / f"{number:08}-{os.urandom(3).hex()}.v{LOG_FORMAT_VERSION}.jsonl"
        path.touch()
        sync_folder(self._folder)
        return path


class Doubts:
    """The least confident frames. When they fill their room, the most confident of them goes."""

    def __init__(self, folder: Path, cap_bytes: int, dropped: Dropped) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._cap, self._dropped = folder, cap_bytes, dropped
        self._run = os.urandom(3).hex()
        for partial in folder.glob(".*"):
            partial.unlink()
        self._kept: List[Tuple[int, str, int]] = [
            (int(path.stem.split("-p")[-1]), path.name, path.stat().st_size) for path in folder.glob("capture-*-p*.jpg")
        ]

    def offer(self, moment: float, confidence: float, jpeg: bytes) -> None:
        # Named as an hour's capture, so that training keeps frames from close in time on one side of a split.
        hour = time.strftime("%Y%m%dT%H0000Z", time.gmtime(moment))
        rank = int(confidence * 1000)
        new = (rank, f"capture-{hour}-{self._run}-{int(moment % 3600 * 1000):07}-p{rank:04}.jpg", len(jpeg))
        self._kept = sorted([*self._kept, new])
        held, evicted = sum(size for _, _, size in self._kept), 0
        while held > self._cap or len(self._kept) > MOST_FRAMES:
            _, name, size = self._kept.pop()
            held, evicted = held - size, evicted + 1
            with contextlib.suppress(FileNotFoundError):
                (self._folder / name).unlink()
        if new in self._kept:
            try:
                write_whole(self._folder / new[1], jpeg)
            except OSError:
                self._kept.remove(new)
                evicted += 1
        if evicted:
            self._dropped.add("frames", evicted)
