"""`deploy`, `status` and `rollback`, on one board or a fleet."""

import hashlib
import io
import json
import re
import threading
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from edgebean.bundle.manifest import MANIFEST, REFERENCE_INPUTS
from edgebean.bundle.reading import Bundle
from edgebean.check.boards import TENSORRT_START_SECONDS, candidates_of, prepare, progress_log
from edgebean.check.loading import profile_for, profile_in
from edgebean.device.android.adb import SCHEME
from edgebean.device.board import Board, connect_board, runtime_archive
from edgebean.device.transports import transport_for
from edgebean.errors import DeviceError, EdgebeanError, InputError
from edgebean.places import Place
from edgebean.profiles import ANDROID, CPU, Profile
from edgebean.runtime.deployment import HEALTHY
from edgebean.runtime.files import write_whole
from edgebean.runtime.program import PAYLOAD
from edgebean.runtime.releases import FORMAT_VERSION, RUNTIME, SETTINGS
from edgebean.settings import read_text

MOST_AT_ONCE = 32
FOR_PHONES = "A phone runs the model inside your app: put its target's folder of the bundle there."
STORED_NAME = re.compile(r"(log|frames)/\w[\w.-]*")


@dataclass(frozen=True)
class Service:
    """How the service runs on the board."""

    camera: str = "0"
    # At most this many frames a second. None takes every frame.
    fps: float | None = None
    disk_cap_mb: float = 1000
    # How long a new bundle must run before it counts as good.
    trial_seconds: float = 180


class Status(BaseModel):
    bundle: str
    target: str
    version: str
    previous: str | None
    reason: str
    on_trial: bool
    health: str
    error: str | None
    precision: str | None
    fps: float
    counts: dict[str, int]
    # Frames whose answer was not to be trusted, by reason. They are not among `counts`.
    flagged: dict[str, int]
    kept_frames: int
    dropped: dict[str, int]

    @property
    def is_healthy(self) -> bool:
        return self.health in HEALTHY


class DeviceReport(BaseModel):
    """With neither a status nor an error, the device was left as it was because another had failed."""

    device: str
    status: Status | None = None
    error: str | None = None
    exit_code: int = 0


def deploy(
    bundle: Place,
    devices: Sequence[str] = (),
    *,
    hosts: Place | None = None,
    target: str | None = None,
    service: Service = Service(),
    watch_seconds: float = 10,
) -> list[DeviceReport]:
    """Deploy to the first device, see it run for `watch_seconds`, and then to the rest at once.

    After a failure, no device that has not yet switched does so.
    """
    opened = Bundle(bundle)
    opened.verify()
    first, *rest = _addresses(devices, hosts)
    failed = threading.Event()

    def to_board(board: Board) -> dict[str, Any] | None:
        profile = profile_for(board, opened, target)
        prepare(board, opened, profile)
        settings, files = _release(opened, profile, service)
        board.push(list(files.values()))
        board.slow_call("stage", {"settings": settings}, TENSORRT_START_SECONDS, progress_log(board))
        return None if failed.is_set() else board.call("activate", watch_seconds=watch_seconds)

    return _on_each([first], to_board, failed) + _on_each(rest, to_board, failed)


def package(bundle: Place, file: Place, *, target: str | None = None, service: Service = Service()) -> Path:
    """Write one file that installs the bundle with `python3 FILE`, with no host and no network."""
    opened = Bundle(bundle)
    others = [name for name in opened.manifest.targets if name != CPU and profile_in(opened, name).backend != ANDROID]
    if target is None and len(others) > 1:
        raise InputError(f"A package holds one target. Choose with --target: {', '.join(opened.manifest.targets)}.")
    settings, files = _release(opened, profile_in(opened, target or next(iter(others), CPU)), service)
    buffer = io.BytesIO(runtime_archive())
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(SETTINGS, json.dumps(settings))
        for name, content in files.items():
            archive.writestr(PAYLOAD + name, content)
    write_whole(Path(file), buffer.getvalue())
    return Path(file)


def status(devices: Sequence[str] = (), *, hosts: Place | None = None, pull: Place | None = None) -> list[DeviceReport]:
    """`pull` is a folder to copy the log and the kept frames into, with a folder each for several devices."""
    addresses = _addresses(devices, hosts)

    def ask(board: Board) -> dict[str, Any]:
        found = board.call("status")
        if pull is not None:
            own_folder = re.sub(r"[^\w.@-]+", "_", board.name.removeprefix("ssh://")) if len(addresses) > 1 else ""
            _pull(board, Path(pull, own_folder))
        return found

    return _on_each(addresses, ask)


def rollback(
    devices: Sequence[str] = (), *, hosts: Place | None = None, watch_seconds: float = 2
) -> list[DeviceReport]:
    """Go back one bundle."""
    arguments = {"watch_seconds": watch_seconds}
    return _on_each(
        _addresses(devices, hosts), lambda board: board.slow_call("rollback", arguments, TENSORRT_START_SECONDS)
    )


def _release(bundle: Bundle, profile: Profile, service: Service) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A release's settings, and its files by name. The weights and the other targets stay at home."""
    if profile.backend == ANDROID:
        raise InputError(f"{profile.name} is a phone's target. {FOR_PHONES}")
    candidates = candidates_of(bundle, profile)
    names = [REFERENCE_INPUTS, *(each[part] for each in candidates for part in ("graph", "expected"))]
    files = {name: bundle.read(name) for name in names}
    bundle_id = hashlib.sha256("".join(bundle.manifest.files[name] for name in names).encode()).hexdigest()[:12]
    files |= {MANIFEST: bundle.manifest.model_dump_json().encode(), RUNTIME: runtime_archive()}
    settings = {
        "format_version": FORMAT_VERSION,
        "version": version("edgebean"),
        "bundle": bundle_id,
        "target": profile.name,
        "backend": profile.backend,
        "needs": profile.model_dump(mode="json"),
        "labels": bundle.manifest.labels,
        "size": bundle.manifest.preprocessing.size,
        "crop": bundle.manifest.preprocessing.crop,
        "trust": {
            graph.precision: bundle.manifest.trust_of(graph.model).model_dump()
            for graph in bundle.target(profile.name).graphs
        },
        "candidates": candidates,
        "inputs": REFERENCE_INPUTS,
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
        **vars(service),
    }
    return settings, files


def _addresses(devices: Sequence[str], hosts: Place | None) -> list[str]:
    addresses = [devices] if isinstance(devices, str) else list(devices)
    if hosts is not None:
        lines = read_text(Path(hosts)).splitlines()
        entries = filter(None, (line.partition("#")[0].strip() for line in lines))
        addresses += [entry if "://" in entry else f"ssh://{entry}" for entry in entries]
    if not addresses:
        raise InputError("No device is named. Give --device, or --hosts with one address on each line.")
    for address in addresses:
        if address.startswith(SCHEME):
            raise InputError(f"{address} is a phone. {FOR_PHONES}")
        transport_for(address)
    return list(dict.fromkeys(addresses))


def _on_each(
    addresses: Sequence[str], job: Callable[[Board], dict[str, Any] | None], failed: threading.Event | None = None
) -> list[DeviceReport]:
    """With `failed`, the first failure sets it, and no job starts after that."""
    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        try:
            return list(pool.map(partial(_on_one, job, failed), addresses))
        except KeyboardInterrupt:
            if failed:
                failed.set()
            raise


def _on_one(
    job: Callable[[Board], dict[str, Any] | None], failed: threading.Event | None, address: str
) -> DeviceReport:
    if failed and failed.is_set():
        return DeviceReport(device=address)
    try:
        with connect_board(address) as board:
            found = job(board)
        return DeviceReport(device=address, status=Status(**found) if found else None)
    except EdgebeanError as error:
        if failed:
            failed.set()
        return DeviceReport(device=address, error=str(error), exit_code=error.exit_code)


def _pull(board: Board, folder: Path) -> None:
    """Only what is new or has grown. Nothing is removed at either end."""
    for name, size in board.call("stored_files").items():
        if not STORED_NAME.fullmatch(name):
            raise DeviceError(f"{board.name} lists a file that the service never writes: {name!r}. Remove it there.")
        path = folder / name
        if path.exists() and path.stat().st_size >= size:
            continue
        content = board.slow_call("read_stored", {"name": name}, TENSORRT_START_SECONDS) or b""
        if name.startswith("log/"):
            # A power cut, or a write in progress, can leave half a line at the end.
            content = content[: content.rfind(b"\n") + 1]
        if content:
            write_whole(path, content)
