"""The service in the field: classify the camera's frames, with no network, until the link names another release."""

import collections
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Dict, Iterator, Optional, Tuple

import cv2
import numpy as np

from .camera import DarkPicture, open_source
from .capture import Novelty, as_jpeg
from .faults import Fault
from .files import write_whole
from .journal import Doubts, Dropped, Log, read_json
from .preprocess import preprocess
from .releases import Field, Release
from .trust import answer_of

# With no frame for this long, the alarm ends the process, wherever it is stuck, and systemd starts it again.
WATCHDOG_SECONDS, STARTING_SECONDS = 30, 180
STARTS_ON_TRIAL = 3
FLUSH_SECONDS = 1.0
DOUBT_SECONDS = 10.0
LOG_SHARE = 0.75


def serve(home: Path, name: str) -> None:
    field = Field(home)
    release = field.release(name)
    if release is None:
        sys.exit("This release has been removed.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    earlier = field.last_good(release)
    if earlier and not release.is_good and release.count_start() > STARTS_ON_TRIAL:
        cause = read_json(field.folder / "health.json").get("error") or "it stopped with no message"
        if field.current_name() == name:
            field.switch(earlier, f"{release.settings['bundle']} was unhealthy in its first minutes: {cause}")
        return
    service = Service(field, release)
    try:
        service.run()
    except Exception as error:  # Whatever the cause, `status` and the way back both need it.
        service.report("failing", str(error))
        sys.exit(str(error))
    finally:
        service.log.flush()


class Service:
    def __init__(self, field: Field, release: Release) -> None:
        self._field, self._release, self._settings = field, release, release.settings
        cap, self._dropped = int(self._settings["disk_cap_mb"] * 1e6), Dropped(field.folder)
        self.log = Log(field.folder / "log", int(cap * LOG_SHARE), self._dropped)
        self._doubts = Doubts(field.folder / "frames", int(cap * (1 - LOG_SHARE)), self._dropped)
        self._novelty = Novelty()
        self._doubt: Optional[Tuple[float, float, np.ndarray]] = None
        earlier = read_json(field.folder / "health.json")
        self._earlier = earlier if earlier.get("release") == release.name else {}
        self._counts: Dict[str, int] = collections.Counter(self._earlier.get("counts", {}))
        self._flagged: Dict[str, int] = collections.Counter(self._earlier.get("flagged", {}))
        self._precision: Optional[str] = None
        self._trust: Dict[str, Any] = {}
        self._fps = self._working_seconds = 0.0
        self._start = self._last_flush = self._last_doubt = time.monotonic()
        self._since_flush = 0
        self._dark = False

    def run(self) -> None:
        cv2.setNumThreads(1)
        self._starting("")
        runner, choice = self._release.prepare(self._field.home / "engines", self._starting)
        self._precision = choice["chosen"]
        self._trust = self._settings["trust"][self._precision]
        self._start = self._last_flush = time.monotonic()
        for picture in self._pictures():
            if picture is not None:
                self._classify(runner, picture)
            if time.monotonic() - self._last_flush >= FLUSH_SECONDS:
                self._keep_house()
                if self._field.current_name() != self._release.name:
                    return

    def report(self, state: str, error: Optional[str] = None) -> None:
        signal.alarm(STARTING_SECONDS if state == "starting" else WATCHDOG_SECONDS)
        health = {
            "release": self._release.name,
            "pid": os.getpid(),
            "state": state,
            "error": error,
            "clock": time.monotonic(),
            "steady_seconds": time.monotonic() - self._start,
            "precision": self._precision,
            "fps": self._fps,
            "counts": self._counts,
            "flagged": self._flagged,
            "dropped": self._dropped.counts,
        }
        with contextlib.suppress(OSError):  # A full disk must not stop the classifying.
            write_whole(self._field.folder / "health.json", json.dumps(health).encode(), durable=False)

    def _starting(self, _: str) -> None:
        self.report("starting", self._earlier.get("error"))

    def _pictures(self) -> Iterator[Optional[np.ndarray]]:
        """Frames without end, and None when there is none to classify just now."""
        least_gap = 1 / self._settings["fps"] if self._settings["fps"] else 0
        while True:
            with contextlib.closing(open_source(self._settings["camera"])) as source:
                # A video file stands in for a camera: it plays at its own pace, again and again.
                gap = least_gap or (0 if source.live else 1 / (source.fps or 30))
                while True:
                    try:
                        for _, picture in source.frames():
                            yield picture
                            due = time.monotonic() + (gap - time.monotonic() % gap if gap else 0)
                            while time.monotonic() < due:
                                time.sleep(min(FLUSH_SECONDS, max(0, due - time.monotonic())))
                                yield None
                        break
                    except DarkPicture:
                        self._dark = True
                        yield None

    def _classify(self, runner: Any, picture: np.ndarray) -> None:
        pixels = preprocess(picture, self._settings["size"], True, self._settings["crop"])
        label, confidence, _, rejected = answer_of(pixels, runner.run(pixels), self._settings["labels"], self._trust)
        if not 0 <= confidence <= 1:
            raise Fault("The model gave outputs that are not numbers.")
        now = time.time()
        self.log.append(now, label, confidence, self._settings["bundle"], rejected)
        if rejected:
            self._flagged[rejected] += 1
        else:
            self._counts[label] += 1
        self._since_flush += 1
        self._dark = False
        if self._doubt is None or confidence < self._doubt[1]:
            self._doubt = now, confidence, picture

    def _keep_house(self) -> None:
        now = time.monotonic()
        elapsed, self._last_flush = now - self._last_flush, now
        self._fps += (self._since_flush / elapsed - self._fps) * (0.3 if self._fps else 1)
        self._since_flush = 0
        self.log.flush()
        if self._doubt and now - self._last_doubt >= DOUBT_SECONDS:
            moment, confidence, picture = self._doubt
            if self._novelty.is_new(picture):
                self._doubts.offer(moment, confidence, as_jpeg(picture))
            self._doubt, self._last_doubt = None, now
        # Night is no fault, and no proof of health either.
        self._working_seconds += 0 if self._dark else elapsed
        if self._working_seconds >= self._settings["trial_seconds"] and not self._release.is_good:
            self._release.mark_good()
        self.report("dark" if self._dark else "running")
