"""A session with a board, or with this host. Every request and every file of a command goes through its agent."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edgebean import runtime
from edgebean.device.link import Link
from edgebean.device.session import Identity, Session, Shot
from edgebean.device.transports import is_attended, transport_for
from edgebean.runtime.protocol import MARK, encode

RUNTIME = Path(runtime.__file__).parent
# One short line that any login shell passes on unchanged. All else arrives on standard input.
FIRST_LINE = "import sys;exec(eval(sys.stdin.buffer.readline()))"
# It resolves the link to the current release once, so that a switch cannot mix two runtimes in one process.
ENTRY_POINT = """import os, sys
sys.path[0] = os.path.realpath(sys.path[0])
from edgebean_runtime.program import main
main(sys.path[0])
"""
CHUNK_BYTES = 1 << 19
CHUNKS_IN_FLIGHT = 8
PROMPT_SECONDS = 120.0


class Board(Session):
    def __init__(self, name: str, link: Link) -> None:
        self.name, self._link = name, link
        self._bytes_sent = _start_agent(link)

    def call(self, request: str, /, **arguments: Any) -> Any:
        return self.slow_call(request, arguments)

    def slow_call(
        self,
        request: str,
        arguments: dict[str, Any],
        patience: float | None = None,
        on_tick: Callable[[Any], None] | None = None,
    ) -> Any:
        self._link.send(encode({"call": request, "arguments": arguments, "patience": patience}))
        return self._link.reply(patience, on_tick)

    @cached_property
    def identity(self) -> Identity:
        return Identity(**self.call("identity"))

    @property
    def bytes_sent(self) -> int:
        return self._bytes_sent

    def push(self, contents: Sequence[bytes]) -> list[str]:
        """Copy those of these files that the board lacks, and return the hash that names each one there."""
        digests = [hashlib.sha256(content).hexdigest() for content in contents]
        by_digest = dict(zip(digests, contents, strict=True))
        unanswered = 0
        for digest in self.call("missing", digests=list(by_digest)):
            content = by_digest[digest]
            for start in range(0, len(content), CHUNK_BYTES):
                place = {"digest": digest, "first": start == 0, "last": start + CHUNK_BYTES >= len(content)}
                self._link.send(encode({"call": "receive", "arguments": place}, content[start : start + CHUNK_BYTES]))
                if (unanswered := unanswered + 1) > CHUNKS_IN_FLIGHT:
                    self._link.reply()
                    unanswered -= 1
            self._bytes_sent += len(content)
        for _ in range(unanswered):
            self._link.reply()
        return digests

    def state(self) -> dict[str, Any]:
        return self.call("state")

    def classify(self, model: str, frames: Sequence[Shot], cropped: bool = False) -> np.ndarray:
        digests = self.push([frame.encoded for frame in frames])
        return np.array(self.call("classify", name=model, digests=digests, cropped=cropped))

    def hold(self, frames: Sequence[Shot]) -> None:
        self.call("hold", digests=self.push([frame.encoded for frame in frames]))

    def time(self, models: Sequence[str], seconds: float, least: int, fps: float | None) -> list[dict[str, Any]]:
        return self.call("time", names=models, seconds=seconds, least=least, fps=fps)

    def open_camera(self, source: str, interval: float, patience: float) -> dict[str, Any]:
        return self.call("open_camera", source=source, interval=interval, patience=patience)

    def next_frame(self) -> bytes:
        return self.call("next_frame") or b""

    def close_camera(self) -> None:
        self.call("close_camera")

    def _try_turn(self) -> bool:
        return self.call("take_turn")


@contextmanager
def connect_board(device: str) -> Iterator[Board]:
    transport = transport_for(device)
    with closing(Link(transport.name, transport.python("-c", FIRST_LINE), transport.cure)) as link:
        yield Board(transport.name, link)


@cache
def runtime_archive() -> bytes:
    """`runtime/` as a zip that Python imports from. The same source gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), ENTRY_POINT)
        for path in sorted(RUNTIME.glob("*.py")):
            archive.writestr(zipfile.ZipInfo(f"edgebean_runtime/{path.name}"), path.read_bytes())
    return buffer.getvalue()


def _start_agent(link: Link) -> int:
    """Returns the bytes that had to be copied."""
    archive = runtime_archive()
    arguments = (hashlib.sha256(archive).hexdigest(), len(archive), MARK.decode())
    program = f"{(RUNTIME / 'bootstrap.py').read_text()}\nboot{arguments!r}"
    link.send(f"{program!a}\n".encode())
    copied = b"" if link.reply(PROMPT_SECONDS if is_attended() else None) else archive
    link.send(copied)
    link.beating = True
    return len(copied)
