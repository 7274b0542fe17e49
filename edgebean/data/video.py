"""A video file on the host, as named frames."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from edgebean.data.decode import UnreadablePhoto
from edgebean.runtime.camera import VideoFile
from edgebean.runtime.faults import Fault

NOT_A_VIDEO = "it is not a video that can be decoded; check it in a player"


def read_video(path: Path, seconds_apart: float = 0) -> Iterator[tuple[str, np.ndarray]]:
    """Upright BGR frames, each named by its time as in `clip.mp4#t=1.200`."""
    try:
        video = VideoFile(str(path))
    except Fault:
        raise UnreadablePhoto(path, NOT_A_VIDEO) from None
    return _frames(video, path, seconds_apart)


def video_of(frame: Path) -> Path | None:
    """The video, if this is the name of one of its frames."""
    named = re.fullmatch(r"(.+)#t=\d+\.\d+", frame.name)
    return frame.with_name(named[1]) if named else None


def _frames(video: VideoFile, path: Path, seconds_apart: float) -> Iterator[tuple[str, np.ndarray]]:
    last = None
    with closing(video):
        for moment, picture in iter(video.read, None):
            if last is None or abs(moment - last) >= seconds_apart:
                last = moment
                yield f"{path}#t={moment:.3f}", picture
    if last is None:
        raise UnreadablePhoto(path, NOT_A_VIDEO)
