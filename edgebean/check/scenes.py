"""Which of a check's labelled frames show one scene. A leaf that the camera dwelt on must not count many times."""

import tempfile
from collections import defaultdict

import numpy as np

from edgebean.check.frames import Frame
from edgebean.data.duplicates import SIDE, still_views
from edgebean.runtime.preprocess import preprocess

THUMBNAIL_BYTES = 3 * SIDE**2


class Scenes:
    def __init__(self) -> None:
        # On disk, so that memory does not grow with the frames.
        self._thumbnails = tempfile.TemporaryFile()  # noqa: SIM115
        self._frames: list[tuple[str, str]] = []

    def add(self, frame: Frame) -> None:
        if frame.label is not None:
            self._thumbnails.write(preprocess(frame.picture, SIDE).tobytes())
            self._frames.append((frame.name, frame.label))

    def groups(self) -> list[list[str]]:
        """The names of the frames of each scene and label, in their order."""
        groups = defaultdict(list)
        for view in still_views(len(self._frames), self._thumbnail):
            for name, label in (self._frames[index] for index in view):
                groups[view[0], label].append(name)
        return list(groups.values())

    def close(self) -> None:
        self._thumbnails.close()

    def _thumbnail(self, index: int) -> np.ndarray:
        self._thumbnails.seek(index * THUMBNAIL_BYTES)
        return np.frombuffer(self._thumbnails.read(THUMBNAIL_BYTES), np.uint8).reshape(SIDE, SIDE, 3)
