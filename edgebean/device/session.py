"""One connection to a device's agent. Every request and every file of a command goes through it."""

import hashlib
import io
import logging
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from edgebean import runtime
from edgebean.device.link import Link
from edgebean.device.transports import is_attended, transport_for
from edgebean.errors import DeviceError
from edgebean.runtime.protocol import MARK, encode

log = logging.getLogger(__name__)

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


class Identity(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    unit: str
    board: str | None
    chip: str | None
    l4t: str | None
    cpu: str
    cores: int
    architecture: str
    system: str
    power_mode: str | None


class Session:
    def __init__(self, name: str, link: Link) -> None:
        self.name = name
        self.bytes_sent = 0
        self._link = link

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

    def push(self, contents: Sequence[bytes]) -> list[str]:
        """Copy those of these files that the device lacks, and return the hash that names each one there."""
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
            self.bytes_sent += len(content)
        for _ in range(unanswered):
            self._link.reply()
        return digests

    def take_turn(self, wait_seconds: float) -> None:
        """Wait until no other check runs on the device. The turn ends with the session."""
        deadline = time.monotonic() + wait_seconds
        if self.call("take_turn"):
            return
        log.info("Another check is running on %s. Waiting for it.", self.name)
        while not self.call("take_turn"):
            if time.monotonic() > deadline:
                raise DeviceError(f"{self.name} was busy with another check for {wait_seconds:.0f} s. Raise --wait.")
            # Seldom, because the other check is timing.
            time.sleep(1)


@contextmanager
def connect(device: str) -> Iterator[Session]:
    transport = transport_for(device)
    with closing(Link(transport.name, transport.python("-c", FIRST_LINE), transport.cure)) as link:
        session = Session(transport.name, link)
        session.bytes_sent = _start_agent(link)
        yield session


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
