"""A session with a phone. Each loaded model is a process of the native runner, so a driver's crash takes only that."""

import logging
import shlex
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from edgebean.bundle.manifest import Manifest
from edgebean.device.android import readings, runner
from edgebean.device.android.adb import RECONNECT, Adb
from edgebean.device.android.camera import Camera, open_camera
from edgebean.device.android.libraries import key_for, libraries_for
from edgebean.device.android.providers import NNAPI_FLAGS, QNN_OPTIONS
from edgebean.device.android.storage import Storage
from edgebean.device.link import Link
from edgebean.device.session import TURN_SECONDS, Identity, Session, Shot
from edgebean.errors import DeviceError
from edgebean.runtime.bench import YARDSTICK
from edgebean.runtime.preprocess import preprocess

log = logging.getLogger(__name__)

ARCHITECTURE, OLDEST_API = "arm64-v8a", 29
# An NPU's driver can take minutes to compile a large graph.
LOAD_SECONDS = 300
HOT_BATTERY_C = 40
COOLING_SECONDS = 10
# OpenCV on an Arm host rounds its resizing a little differently.
LARGEST_PIXEL_GAP = 2
DSP_FOLDERS = "/vendor/dsp/cdsp;/vendor/lib/rfsa/adsp;/system/lib/rfsa/adsp;/dsp"


class Process:
    """The runner, with one model loaded."""

    def __init__(self, link: Link, manifest: Manifest) -> None:
        self.link, self.size, self.crop = link, manifest.preprocessing.size, manifest.preprocessing.crop
        self.facts: dict[str, Any] = link.reply(LOAD_SECONDS)
        self.held: Sequence[Shot] = ()

    def ask(self, *requests: str) -> list[Any]:
        self.link.send("".join(f"{request}\n" for request in requests).encode())
        return [self.link.reply() for _ in requests]


class Phone(Session):
    def __init__(self, adb: Adb, aars: Sequence[Path]) -> None:
        self.name, self.adb, self.aars = adb.name, adb, aars
        self.storage = Storage(adb)
        self._models: dict[str, Process] = {}
        self._control: Link | None = None
        self._libraries: dict[int | None, str] = {}
        self.held: Sequence[Shot] = ()
        self._camera: Camera | None = None

    @cached_property
    def identity(self) -> Identity:
        return Identity(**readings.identity(self.adb))

    @property
    def bytes_sent(self) -> int:
        return self.storage.bytes_sent

    def start_control(self) -> Link:
        """The process that holds this session's turn."""
        if self._control is None:
            if self.identity.architecture != ARCHITECTURE or (self.identity.android_api or 0) < OLDEST_API:
                raise DeviceError(
                    f"{self.name} has {self.identity.system} on {self.identity.architecture}. "
                    "Use an arm64 phone with Android 10 or later."
                )
            self._control = self._start({}, "turn", "turn.lock")
            self._control.reply()
        return self._control

    def take_turn(self, wait_seconds: float = TURN_SECONDS) -> None:
        """And then wait until the phone is cool, since a hot one slows itself."""
        deadline = time.monotonic() + wait_seconds
        super().take_turn(wait_seconds)
        self.storage.forget_unused()
        while heat := heat_of(readings.state(self.adb)):
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"{self.name} was still {heat} after {wait_seconds:.0f} s. "
                    "Take it out of its case and the sun, close its apps, or raise --wait."
                )
            log.info("%s is %s. Waiting for it to cool.", self.name, heat)
            time.sleep(COOLING_SECONDS)

    def install(self, graph: bytes, htp: int | None) -> tuple[str, str]:
        """Copy a graph, and the libraries for a phone with that NPU. Returns the paths that `load` takes."""
        if htp not in self._libraries:
            folder = self.storage.put_set(key_for(htp, self.aars), lambda: libraries_for(htp, self.aars))
            self._libraries[htp] = f"{self.storage.home}/{folder}"
        return self._libraries[htp], self.storage.put_file("model.onnx", graph)

    def load(
        self, model: str, provider: str, installed: tuple[str, str], manifest: Manifest, threads: int
    ) -> dict[str, Any]:
        """Returns ONNX Runtime's version and the load time. It fails unless the provider takes every operator."""
        libraries, graph = installed
        options: Mapping[str, object] = {}
        if provider == "nnapi":
            options = {"flags": NNAPI_FLAGS}
        if provider == "qnn":
            options = {"backend_path": f"{libraries}/libQnnHtp.so", **QNN_OPTIONS}
        shape = manifest.preprocessing.size, manifest.preprocessing.crop or 0, len(manifest.labels)
        variables = {"LD_LIBRARY_PATH": libraries, "ADSP_LIBRARY_PATH": f"{libraries};{DSP_FOLDERS}"}
        link = self._start(variables, provider, libraries, graph, *shape, threads, *chain(*options.items()))
        try:
            self._models[model] = Process(link, manifest)
        except BaseException:
            link.close()
            raise
        return self._models[model].facts

    def rename(self, model: str, name: str) -> None:
        self._models[name] = self._models.pop(model)

    def unload(self, model: str) -> None:
        if process := self._models.pop(model, None):
            process.link.close()

    def state(self) -> dict[str, Any]:
        """The memory is that of the first model's process."""
        kilobytes = next((process.ask("memory")[0] for process in self._models.values()), 0)
        return {**readings.state(self.adb), "peak_memory_mb": kilobytes * 1024 / 1e6}

    def classify(self, model: str, frames: Sequence[Shot], cropped: bool = False) -> np.ndarray:
        # Preprocessed here, as the runner has no decoder and whole frames are large. `time` checks its own resizing.
        process = self._models[model]
        inputs = [preprocess(frame.picture, process.size, crop=None if cropped else process.crop) for frame in frames]
        paths = self.storage.put_frames([pixels.tobytes() for pixels in inputs])
        return np.stack([np.frombuffer(reply, "<f4") for reply in process.ask(*(f"classify {path}" for path in paths))])

    def hold(self, frames: Sequence[Shot]) -> None:
        self.held = frames

    def time(self, models: Sequence[str], seconds: float, least: int, fps: float | None) -> list[dict[str, Any]]:
        blocks = []
        for model in models:
            if model == YARDSTICK:
                (reply,) = next(iter(self._models.values())).ask(f"yardstick {seconds} {least}")
            else:
                (reply,) = self._holding_the_frames(self._models[model]).ask(f"time {seconds} {least} {fps or 0}")
            preparing, inferring = np.frombuffer(reply, "<f8").reshape(-1, 2).round(5).T.tolist()
            blocks.append({"preprocess": preparing, "inference": inferring})
        return blocks

    def open_camera(self, source: str, interval: float, patience: float) -> dict[str, Any]:
        self._camera = open_camera(self.storage, self.adb, self.identity, source, interval, patience)
        return {"name": self._camera.name, "fps": self._camera.fps, "live": True}

    def next_frame(self) -> bytes:
        return self._camera.next_frame() if self._camera else b""

    def close_camera(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None

    def close(self) -> None:
        self.close_camera()
        for model in list(self._models):
            self.unload(model)
        if self._control:
            self._control.close()

    def _try_turn(self) -> bool:
        self.start_control().send(b"try\n")
        return bool(self.start_control().reply())

    @cached_property
    def _runner(self) -> str:
        return self.storage.put_file("runner", runner.android_runner())

    def _start(self, variables: Mapping[str, str], *arguments: object) -> Link:
        settings = (f"{name}={value}" for name, value in {**variables, "ORT_DISABLE_TELEMETRY": "1"}.items())
        program = shlex.join(["env", *settings, f"./{self._runner}", *map(str, arguments)])
        script = f"cd {shlex.quote(self.storage.home)} && exec {program}"
        link = Link(self.name, self.adb.command("shell", "-T", script), lambda _: RECONNECT)
        link.beating = True
        return link

    def _holding_the_frames(self, process: Process) -> Process:
        if process.held is not self.held:
            pictures = [frame.picture for frame in self.held]
            paths = self.storage.put_frames([picture.tobytes() for picture in pictures])
            process.ask("release")
            for path, picture in zip(paths, pictures, strict=True):
                (found,) = process.ask(f"hold {path} {picture.shape[1]} {picture.shape[0]}")
                wanted = preprocess(picture, process.size, crop=process.crop).ravel().astype(int)
                if np.abs(np.frombuffer(found, np.uint8) - wanted).max() > LARGEST_PIXEL_GAP:
                    raise DeviceError(f"{self.name} resizes a frame otherwise than the host. Reinstall edgebean.")
            process.held = self.held
        return process


def heat_of(state: Mapping[str, Any]) -> str | None:
    """In what way a phone is too hot to time, if it is."""
    if state["thermal_status"]:
        return f"hot (thermal status {state['thermal_status']})"
    battery = state["temperatures_c"].get("battery", 0)
    return f"hot (battery at {battery:.0f} °C)" if battery >= HOT_BATTERY_C else None
