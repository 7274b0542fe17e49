"""Frames from a phone's camera: live through scrcpy, or photos that the user takes in the camera app."""

import logging
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np

from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.device.android.adb import RECONNECT, Adb
from edgebean.device.android.storage import Storage
from edgebean.device.session import Identity
from edgebean.errors import DeviceError, InputError, listing
from edgebean.runtime.camera import LiveCamera
from edgebean.runtime.capture import as_jpeg, distinct_frames
from edgebean.runtime.faults import Fault

log = logging.getLogger(__name__)

APP = "app"
STREAMS_SINCE_API = 31
LONGEST_SIDE = 1920
PHOTOS = "${EXTERNAL_STORAGE:-/sdcard}/DCIM"
# Finding the next leaf takes longer than a live camera is waited for.
LEAST_PATIENCE_BY_HAND = 60
LOOK_SECONDS = 0.5
PULL_SECONDS = 60


class Camera:
    def __init__(self, name: str, fps: float | None, pictures: Iterator[np.ndarray], resources: ExitStack) -> None:
        """`pictures` are BGR."""
        self.name, self.fps, self._pictures, self.close = name, fps, pictures, resources.close

    def next_frame(self) -> bytes:
        # Encoded anew, so a photo's GPS position stays on the phone.
        return next(map(as_jpeg, self._pictures), b"")


def open_camera(
    storage: Storage, adb: Adb, identity: Identity, source: str, interval: float, patience: float
) -> Camera:
    if source != APP and not source.isdecimal():
        raise InputError(f'A phone has no camera "{source}". Give an index (0 is the back one), or `app`.')
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        if source == APP:
            storage.shell("touch camera.started; am start -a android.media.action.STILL_IMAGE_CAMERA")
            log.info("Take the photos with the camera app on %s.", adb.name)
            photos = _new_photos(storage, adb, folder, max(patience, LEAST_PATIENCE_BY_HAND))
            return Camera("the camera app", None, photos, resources.pop_all())
        if (identity.android_api or 0) < STREAMS_SINCE_API:
            raise InputError(f"Live frames need Android 12, and {adb.name} has {identity.system}. Pass --camera app.")
        if not shutil.which("scrcpy"):
            raise InputError("Live frames from a phone need scrcpy 2.2 or later. Install it, or pass --camera app.")
        return _stream(adb, source, folder, resources, interval, patience)


def _stream(adb: Adb, index: str, folder: Path, resources: ExitStack, interval: float, patience: float) -> Camera:
    pipe, messages = folder / "camera.mkv", folder / "messages"
    os.mkfifo(pipe)
    options = [f"--serial={adb.serial}", "--video-source=camera", f"--camera-id={index}", f"--max-size={LONGEST_SIDE}"]
    options += ["--no-audio", "--no-playback", "--no-control", f"--record={pipe}"]
    with messages.open("wb") as output:
        scrcpy = subprocess.Popen(["scrcpy", *options], stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    resources.callback(_stop, scrcpy, pipe)

    def explained(fault: Fault) -> DeviceError:
        cause = str(fault).replace(f"file://{pipe}", index)
        if scrcpy.poll() is not None:
            said = listing(messages.read_text(errors="replace").splitlines()[-3:])
            cause = f"scrcpy stopped:\n{said}\nUnlock the phone, and close apps that use its camera. {RECONNECT}"
        return DeviceError(f"{adb.name}: {cause}")

    def pictures() -> Iterator[np.ndarray]:
        try:
            yield from (picture for _, picture in distinct_frames(camera, interval, patience, lambda: None))
        except Fault as fault:
            raise explained(fault) from None

    try:
        camera = resources.enter_context(closing(LiveCamera(f"file://{pipe}")))
    except Fault as fault:
        raise explained(fault) from None
    return Camera(f"camera {index}", camera.fps, pictures(), resources.pop_all())


def _stop(scrcpy: subprocess.Popen[bytes], pipe: Path) -> None:
    # Its server on the phone ends with the connection, and nothing that it still buffers is wanted.
    scrcpy.kill()
    scrcpy.wait()
    # If it never opened the pipe, the reader is still waiting for that.
    with suppress(OSError):
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))


def _new_photos(storage: Storage, adb: Adb, folder: Path, patience: float) -> Iterator[np.ndarray]:
    """Only those taken since the camera app was opened. They stay on the phone too."""
    kinds = " -o ".join(f"-iname {shlex.quote(f'[!.]*.{suffix}')}" for suffix in ("jpg", "jpeg", "heic"))
    others = '! -path "*/.thumbnails/*" ! -ipath "*/screenshots/*"'
    search = f'find "{PHOTOS}/" -type f -newer camera.started \\( {kinds} \\) {others}'
    taken: set[str] = set()
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        for path in sorted(set(storage.shell(search).splitlines()) - taken):
            copy = folder / "photo"
            copy.unlink(missing_ok=True)
            adb.run("pull", path, str(copy), more_seconds=PULL_SECONDS)
            # The app may still be writing it. The next look tries again.
            with suppress(UnreadablePhoto, FileNotFoundError):
                picture = read_photo(copy)
                taken.add(path)
                yield picture[..., ::-1]
                deadline = time.monotonic() + patience
        time.sleep(LOOK_SECONDS)
