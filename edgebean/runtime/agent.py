"""Serve the host's requests on standard input and output, until the host goes away."""

import errno
import fcntl
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, Callable, Dict

from . import libraries, machine, power
from .deployment import Deployment, require_fit
from .faults import Fault
from .protocol import HOST_SILENCE_SECONDS, Message, encode, receive
from .store import Store

# Not in the user's own folder: two accounts on one device disturb each other's timings all the same.
TURN_FILE = "/tmp/edgebean-check.lock"
CURES = {errno.ENOSPC: "Free some space on the device.", errno.EACCES: "Check the permissions of the device's user."}


class Agent:
    def __init__(self, home: Path, send: Callable[[bytes], None]) -> None:
        self._home, self._send = home, send
        self._store = Store(home / "store")
        self._bench: Any = None
        self._last_tick = 0.0
        deployment = Deployment(home, self._tick)
        self._handlers: Dict[str, Callable[..., Any]] = {
            "identity": lambda: dict(machine.identity(), power_mode=power.power_mode()),
            "state": machine.state,
            "survey": lambda: dict(libraries.survey(), home=str(home), free_mb=shutil.disk_usage(str(home)).free / 1e6),
            "missing": self._store.missing,
            "receive": self._store.receive,
            "install": lambda name, digest: libraries.install(home, name, self._store.path(digest)),
            "take_turn": take_turn,
            "require_fit": require_fit,
            "stage": lambda settings: deployment.stage(
                settings, lambda name: self._store.path(settings["files"][name]).read_bytes()
            ),
            "activate": deployment.activate,
            "rollback": deployment.rollback,
            "status": deployment.status,
            "stored_files": deployment.stored_files,
            "read_stored": deployment.read_stored,
        }

    def answer(self, request: Dict[str, Any], payload: bytes) -> bytes:
        arguments = dict(request["arguments"], chunk=payload) if payload else request["arguments"]
        try:
            result = self._handler(request["call"])(**arguments)
            return encode({"result": None}, result) if isinstance(result, bytes) else encode({"result": result})
        except Fault as fault:
            return encode({"error": str(fault)})
        except ImportError as error:
            return encode({"error": f"Its Python lacks a library ({error}). Run `edgebean doctor --install` for it."})
        except OSError as error:
            place = error.filename or self._home
            return encode({"error": f"{place}: {error.strerror}. {CURES.get(error.errno or 0, '')}"})
        except Exception as error:  # The vendors' runtimes raise their own types, and the host must hear of each.
            return encode({"error": "".join(traceback.format_exception_only(type(error), error)).strip()})

    def _handler(self, name: str) -> Callable[..., Any]:
        if name in self._handlers:
            return self._handlers[name]
        if self._bench is None:
            # Imported late, so that `doctor` works on a device with no NumPy or OpenCV yet.
            from .bench import Bench

            self._bench = Bench(self._store, self._home / "engines", self._tick)
        return getattr(self._bench, name)

    def _tick(self, news: str = "") -> None:
        """Tell the host that the work is moving. It comes from the work itself, so a hang is silent."""
        if time.monotonic() - self._last_tick > 1:
            self._last_tick = time.monotonic()
            self._send(encode({"tick": news}))


def take_turn() -> bool:
    """Try to be the only check on this device. The lock ends with this process, however that ends."""
    # Linux refuses O_CREAT on another user's file in /tmp.
    flags = os.O_RDONLY | os.O_NOFOLLOW | (0 if os.path.exists(TURN_FILE) else os.O_CREAT)
    descriptor = os.open(TURN_FILE, flags, 0o644)
    if os.fstat(descriptor).st_uid == os.getuid():
        os.fchmod(descriptor, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    return True


def main(home: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    # Camera drivers print to standard output, in the middle of a reply if they can.
    os.dup2(2, 1)

    def send(message: bytes) -> None:
        replies.write(message)
        replies.flush()

    libraries.use_own_folder(Path(home))
    requests: queue.Queue[Message] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    agent = Agent(Path(home), send)
    while True:
        send(agent.answer(*requests.get()))


def _listen(requests: "queue.Queue[Message]") -> None:
    # The alarm's default action ends the process even while a library is stuck with the interpreter's lock.
    patience = HOST_SILENCE_SECONDS
    signal.alarm(patience)
    try:
        for message in iter(lambda: receive(sys.stdin.buffer), None):
            if "call" in message[0]:
                # Importing TensorRT holds that lock for long, so the host names the requests that may.
                patience = int(message[0].get("patience") or HOST_SILENCE_SECONDS)
                requests.put(message)
            signal.alarm(patience)
    finally:
        os._exit(0)
