"""Deploy, roll back and report, on the board. The host's agent and a package on a USB stick both call this."""

import fcntl
import os
import time
from pathlib import Path
from typing import Any, Callable, Dict, Optional

from . import machine
from .faults import Fault
from .journal import Dropped, read_json
from .releases import Field, Release
from .systemd import ensure_service
from .versions import is_within

START_SECONDS = 200
STALE_SECONDS = 15
HEALTHY = ("running", "dark")
PULLED_FOLDERS = ("log", "frames")


class Deployment:
    def __init__(self, home: Path, tick: Callable[[str], None]) -> None:
        self._field, self._tick = Field(home), tick
        self._lock: Optional[int] = None
        self._staged: Optional[Release] = None

    def stage(self, settings: Dict[str, Any], read: Callable[[str], bytes]) -> str:
        """Copy a release beside the running one, and prove it. Returns the precision that it will run in."""
        self._take_lock()
        require_fit(settings["needs"])
        current = self._field.current()
        unchanged = current is not None and dict(current.settings, previous=None) == dict(settings, previous=None)
        self._staged = current if current and unchanged and _is_whole(current) else self._field.stage(settings, read)
        return self._staged.prepare(self._field.home / "engines", self._tick)[1]["chosen"]

    def activate(self, watch_seconds: float) -> Dict[str, Any]:
        """Switch to the staged release, and see it run. From the switch on, the service needs nobody's help."""
        release = self._staged
        if release is None:
            raise Fault("Nothing is staged.")
        ensure_service(self._field.home)
        if self._field.current_name() != release.name:
            self._field.switch(release, "deployed")
        trouble = self._watch(release, watch_seconds)
        if trouble:
            earlier = self._field.last_good(release)
            if earlier and self._field.current_name() == release.name and not release.is_good:
                self._field.switch(earlier, f"{release.settings['bundle']} did not start: {trouble}")
            back = self._field.current()
            ending = (
                f"\nThe board went back to {back.settings['bundle']}." if back and back.name != release.name else ""
            )
            raise Fault(f"The new bundle did not run: {trouble}{ending}")
        return self.status()

    def rollback(self, watch_seconds: float) -> Dict[str, Any]:
        self._take_lock()
        current = self._field.current()
        earlier = current and self._field.before(current)
        if not earlier:
            raise Fault("There is no earlier bundle on it to go back to. Deploy the one that you want.")
        earlier.prepare(self._field.home / "engines", self._tick)
        self._field.switch(earlier, "rolled back")
        trouble = self._watch(earlier, watch_seconds)
        if trouble:
            raise Fault(f"It went back to {earlier.settings['bundle']}, which does not run: {trouble}")
        return self.status()

    def status(self) -> Dict[str, Any]:
        current = self._field.current()
        if current is None:
            raise Fault("Nothing is deployed on it. Run `edgebean deploy` first.")
        health, earlier = self._health(current), self._field.before(current)
        return {
            "bundle": current.settings["bundle"],
            "target": current.settings["target"],
            "version": current.settings["version"],
            "previous": earlier and earlier.settings["bundle"],
            "reason": (current.folder / "reason").read_text(encoding="utf-8"),
            "on_trial": not current.is_good,
            "health": health["state"],
            "error": health.get("error"),
            "precision": health.get("precision"),
            "fps": health["fps"] if health["state"] == "running" else 0,
            "counts": health.get("counts", {}),
            "flagged": health.get("flagged", {}),
            "kept_frames": len(list(self._field.folder.glob("frames/*.jpg"))),
            "dropped": health.get("dropped") or Dropped(self._field.folder).counts,
        }

    def stored_files(self) -> Dict[str, int]:
        paths = (path for folder in PULLED_FOLDERS for path in sorted((self._field.folder / folder).glob("[!.]*")))
        sizes = {}
        for path in paths:
            try:
                sizes[f"{path.parent.name}/{path.name}"] = path.stat().st_size
            except FileNotFoundError:
                continue  # The cap has just taken it.
        return sizes

    def read_stored(self, name: str) -> bytes:
        try:
            return (self._field.folder / name).read_bytes()
        except FileNotFoundError:
            return b""

    def _health(self, release: Release) -> Dict[str, Any]:
        health = read_json(self._field.folder / "health.json")
        if health.get("release") != release.name:
            return {"state": "not started"}
        # The monotonic clock, since a board's date jumps when it first finds a network.
        fresh = 0 <= time.monotonic() - health["clock"] < STALE_SECONDS and Path(f"/proc/{health['pid']}").exists()
        if health["state"] == "starting" and health["error"]:
            return dict(health, state="failing")
        return health if fresh or health["state"] == "failing" else dict(health, state="stopped")

    def _watch(self, release: Release, seconds: float) -> Optional[str]:
        """None once the release has run for `seconds` without a break, or else what went wrong."""
        deadline = time.monotonic() + START_SECONDS + seconds
        failures = set()
        while time.monotonic() < deadline:
            current, health = self._field.current(), self._health(release)
            if current and current.name != release.name:
                return (current.folder / "reason").read_text(encoding="utf-8")
            if health["state"] in HEALTHY and health["steady_seconds"] >= seconds:
                return None
            if health["state"] == "failing":
                failures.add(health["pid"])
            if len(failures) > 2:
                break
            self._tick("waiting for the service")
            time.sleep(0.2)
        return self._health(release).get("error") or "the service did not report. See `journalctl -u edgebean` there."

    def _take_lock(self) -> None:
        if self._lock is None:
            self._field.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(str(self._field.folder), os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Fault("Another deploy or rollback is running on it. Try again when that ends.") from None


def require_fit(needs: Dict[str, Any]) -> None:
    """Refuse a board that the target's graphs were not made for."""
    chip = machine.chip()
    if needs["chip"] and needs["chip"] != chip:
        board = machine.board_name() or "another machine"
        raise Fault(
            f"The target {needs['name']} is for a {needs['chip']}, and this is {board} "
            f"({chip or 'no Jetson'}). Build for its own target: `edgebean targets` lists them."
        )
    if needs["backend"] == "tensorrt":
        from .trt_runner import tensorrt

        found, (oldest, newest) = tensorrt().__version__, needs["tensorrt"]
        if not is_within(found, (oldest, newest)):
            raise Fault(
                f"The graphs of {needs['name']} suit TensorRT {oldest} to {newest}, and it has {found}. "
                "Run `edgebean compile --device` for this board, with a profile of your own if no target covers it."
            )


def _is_whole(release: Release) -> bool:
    try:
        release.verify()
    except Fault:
        return False
    return True
