"""Frames from a camera, a stream or a video file, as BGR pixels with their time in seconds."""

import os
import re
import threading
import time
from typing import Any, Iterator, List, Optional, Tuple

import cv2
import numpy as np

from .faults import Fault

# How long a camera may give no frame, the same frame or only black ones.
STALL_SECONDS = 5.0
OPEN_SECONDS = 15.0
SETTLED_SECONDS, MOST_SETTLING_SECONDS = 0.6, 5.0
SETTLED_LEVELS = 2.0
BLACK_LEVEL = 20
FEWEST_TO_CALL_FROZEN = 10
CSI_PIPELINE = (
    "nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,height=720,framerate=30/1 "
    "! nvvidconv ! video/x-raw,format=BGRx"
)
SINK = " ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1 sync=false"

Frame = Tuple[float, np.ndarray]


class DarkPicture(Fault):
    pass


def public_name(source: str) -> str:
    """The source without its passwords, for files and messages."""
    source = re.sub(r"(://)\S*@", r"\1", source)
    return re.sub(r"(?i)([\w-]*(?:pass|pw|token|key|auth|secret)[\w-]*=)(\"[^\"]*\"|[^\s&]+)", r"\1***", source)


def open_source(source: str) -> "Source":
    path = os.path.expanduser(source)
    return VideoFile(path) if os.path.isfile(path) else LiveCamera(source)


def thumbnail(picture: np.ndarray) -> np.ndarray:
    stride = max(1, min(picture.shape[:2]) // 128)
    return cv2.resize(picture[::stride, ::stride], (32, 32), interpolation=cv2.INTER_AREA)


class Source:
    live = False

    def __init__(self, source: str) -> None:
        self.name = public_name(source)
        self.fps: Optional[float] = None

    def read(self) -> Optional[Frame]:
        """The next frame, or None at the end of a file."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def frames(self) -> Iterator[Frame]:
        """Frames that show something new. A source that shows nothing is a fault."""
        previous: Any = None
        last_good: Optional[float] = None
        good = skipped = 0
        trouble, kind = "", Fault
        for moment, picture in iter(self.read, None):
            last_good = moment if last_good is None else last_good
            sample = picture[::8, ::8]
            if sample.max() < BLACK_LEVEL or (sample.mean() < BLACK_LEVEL and thumbnail(picture).max() < BLACK_LEVEL):
                trouble, kind = "is black. Take off the lens cap, and check the light and the exposure.", DarkPicture
            elif previous is not None and np.array_equal(sample, previous):
                trouble, kind = "is frozen: its frames are all the same. Reconnect or restart the camera.", Fault
            else:
                previous, last_good, good = sample, moment, good + 1
                yield moment, picture
                continue
            skipped += 1
            if self.live and moment - last_good > STALL_SECONDS:
                raise kind(f"The picture from {self.name} {trouble}")
        if good == 0 or (good == 1 and skipped >= FEWEST_TO_CALL_FROZEN):
            raise Fault(f"The picture from {self.name} {trouble or 'cannot be decoded. Check the file in a player.'}")

    def _note_rate(self, capture: Any) -> None:
        rate = capture.get(cv2.CAP_PROP_FPS)
        self.fps = rate if 0 < rate <= 1000 else None


class VideoFile(Source):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        # An absolute path, so that a name such as `concat:x` is a file and no protocol.
        self._capture = cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise Fault(f"{path} is not a video that OpenCV can read. Check the file in a player.")
        if hasattr(cv2, "CAP_PROP_ORIENTATION_AUTO"):
            self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self._note_rate(self._capture)
        self._count = 0

    def read(self) -> Optional[Frame]:
        ok, picture = self._capture.read()
        self._count += 1
        return ((self._count - 1) / (self.fps or 30), picture) if ok else None

    def close(self) -> None:
        self._capture.release()


class LiveCamera(Source):
    """A thread drains the driver's buffers all the time, so a read never returns a frame from before it was asked."""

    live = True

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._changed = threading.Condition()
        self._newest: Optional[Frame] = None
        self._fault: Optional[str] = None
        self._closing = False
        self._thread = threading.Thread(target=self._drain, args=_address(source), daemon=True)
        self._thread.start()
        try:
            self._settle(self._wait(OPEN_SECONDS))
        except Fault:
            self.close()
            raise

    def read(self) -> Frame:
        return self._wait(STALL_SECONDS)

    def close(self) -> None:
        self._closing = True
        self._thread.join(2)

    def _wait(self, seconds: float) -> Frame:
        with self._changed:
            seen = self._newest
            self._changed.wait_for(lambda: self._fault or self._newest is not seen, seconds)
            if self._fault or self._newest is None or self._newest is seen:
                cause = self._fault or f"gave no frame for {seconds:.0f} s. Check its cable or its network."
                raise Fault(f"The camera {self.name} {cause}")
            return self._newest

    def _settle(self, first: Frame) -> None:
        """Wait until automatic exposure and white balance have stopped moving."""
        levels: List[Tuple[float, np.ndarray]] = []
        moment = first[0]
        while moment - first[0] < MOST_SETTLING_SECONDS:
            moment, picture = self.read()
            levels.append((moment, thumbnail(picture).mean(axis=(0, 1))))
            recent = np.array([level for when, level in levels if when >= moment - SETTLED_SECONDS])
            if moment - first[0] > SETTLED_SECONDS and len(recent) > 1 and np.ptp(recent, 0).max() < SETTLED_LEVELS:
                return

    def _drain(self, address: Any, backend: int) -> None:
        capture = cv2.VideoCapture(address, backend)
        fault = "cannot be opened. Check that it is connected, not in use, and that the user is in the video group."
        if capture.isOpened():
            fault = "stopped giving frames. Check its cable or its network."
            self._note_rate(capture)
        while capture.isOpened() and not self._closing:
            ok, picture = capture.read()
            if not ok:
                break
            if picture.ndim == 2:
                picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
            with self._changed:
                self._newest = time.monotonic(), picture
                self._changed.notify_all()
        with self._changed:
            self._fault = fault
            self._changed.notify_all()
        capture.release()


def _address(source: str) -> Tuple[Any, int]:
    if source.isdigit():
        return int(source), cv2.CAP_ANY
    if source.startswith("/dev/"):
        return source, cv2.CAP_V4L2
    if re.fullmatch(r"\w+://\S+", source):
        return source, cv2.CAP_FFMPEG
    csi = re.fullmatch(r"csi:(\d+)", source)
    if not csi and "!" not in source:
        raise Fault(
            f"There is no camera or video file {public_name(source)} on the device. "
            "Give an index such as 0, /dev/video0, csi:0, an rtsp:// address, a GStreamer pipeline or a file."
        )
    if not re.search(r"GStreamer:\s*YES", cv2.getBuildInformation()):
        raise Fault(
            "This OpenCV has no GStreamer. Use the system's (JetPack's, or python3-opencv), "
            "and remove any opencv-python from pip that shadows it."
        )
    pipeline = CSI_PIPELINE.format(csi.group(1)) if csi else source
    return pipeline if "appsink" in pipeline else pipeline + SINK, cv2.CAP_GSTREAMER
