"""A process at the far end of a transport, with a bound on every wait for it."""

import queue
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from edgebean.errors import DeviceError
from edgebean.runtime.protocol import Message, encode, receive

DEVICE_SILENCE_SECONDS = 30.0
HEARTBEAT_SECONDS = 2.0
CLOSING_SECONDS = 3.0


class Link:
    def __init__(self, name: str, command: Sequence[str], cure: Callable[[str], str]) -> None:
        self._name, self._cure = name, cure
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        self._outgoing: queue.Queue[bytes | None] = queue.Queue()
        self._incoming: queue.Queue[Message | None] = queue.Queue()
        self._stderr: deque[bytes] = deque(maxlen=30)
        self.beating = False
        # Threads do all the reading and writing, since either can block for good on a dead link.
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._write, self._read, self._log)]
        for thread in self._threads:
            thread.start()

    def send(self, content: bytes) -> None:
        self._outgoing.put(content)

    def reply(self, patience: float | None = None, on_tick: Callable[[Any], None] | None = None) -> Any:
        """The next result. `patience` is how many seconds the device may be silent."""
        patience = patience or DEVICE_SILENCE_SECONDS
        while True:
            try:
                message = self._incoming.get(timeout=patience)
            except queue.Empty:
                self._process.kill()
                raise DeviceError(
                    f"{self._name} has hung: it said nothing for {patience:.0f} s. Check its load, power and cable."
                ) from None
            if message is None:
                raise self._ended()
            fields, payload = message
            if "error" in fields:
                raise DeviceError(f"{self._name}: {fields['error']}")
            if "result" in fields:
                return payload or fields["result"]
            if on_tick:
                on_tick(fields["tick"])

    def close(self) -> None:
        self._outgoing.put(None)
        try:
            self._process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _ended(self) -> DeviceError:
        self.close()
        self._threads[-1].join(1)
        stderr = b"".join(self._stderr).decode(errors="replace")
        said = "".join(f"\n  {line}" for line in stderr.strip().splitlines()[-3:])
        killed = " It was killed, perhaps for want of memory." if self._process.returncode in (-9, 137) else ""
        state = "was lost" if self.beating else "could not be made"
        return DeviceError(f"The connection to {self._name} {state}.{killed}{said}\n{self._cure(stderr)}")

    def _write(self) -> None:
        with suppress(OSError), self._process.stdin as stream:
            while True:
                try:
                    content = self._outgoing.get(timeout=HEARTBEAT_SECONDS)
                except queue.Empty:
                    content = encode({}) if self.beating else b""
                if content is None:
                    return
                stream.write(content)
                stream.flush()

    def _read(self) -> None:
        with suppress(ValueError, KeyError), self._process.stdout as stream:
            while message := receive(stream):
                self._incoming.put(message)
        self._incoming.put(None)

    def _log(self) -> None:
        with self._process.stderr as stream:
            for line in stream:
                self._stderr.append(line)
