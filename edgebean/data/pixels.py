"""Decode each photo once, and keep its pixels on disk under the hash of the file."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgebean import cache
from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.folders import VIDEO_SUFFIXES, Photo
from edgebean.data.parallel import map_in_order
from edgebean.data.video import read_video, video_of
from edgebean.errors import InputError, listing
from edgebean.progress import track
from edgebean.runtime.files import sha256_of, write_whole
from edgebean.runtime.preprocess import preprocess

log = logging.getLogger(__name__)

# Raise it with any change to decoding or preprocessing.
CACHE_VERSION = 1
# Augmentation zooms in, so it starts from a larger copy.
OVERSIZE = 2
# Closer frames of a video add little but time.
VIDEO_SECONDS_APART = 0.5


class PixelCache:
    def __init__(self, size: int, crop: float | None = None) -> None:
        self.size, self.crop = size, crop
        self._sides = (size, OVERSIZE * size)
        self._folder = cache.folder(f"pixels-{CACHE_VERSION}")

    def add(self, photos: Sequence[Photo], skip_unreadable: bool = False) -> list[Photo]:
        """Cache the photos, and return them with their hashes. A video gives a photo for each frame that is kept.

        Such a frame may be added again, to a cache of another size, and then brings the rest of its video.
        """
        videos = {video: Photo(video, photo.label, photo.split) for photo in photos if (video := video_of(photo.path))}
        files = [*(photo for photo in photos if not video_of(photo.path)), *videos.values()]
        outcomes = list(track(map_in_order(self._add_file, files), "Reading photos", len(files)))
        cache.evict_unused(self._folder)
        if unreadable := [outcome for outcome in outcomes if isinstance(outcome, UnreadablePhoto)]:
            message = f"{len(unreadable)} of {len(files)} photos cannot be read:\n{listing(unreadable)}"
            if not skip_unreadable:
                raise InputError(f"{message}\nReplace or remove them, or pass --skip-unreadable.")
            log.warning("%s\nThey are left out.", message)
        return [photo for outcome in outcomes if isinstance(outcome, list) for photo in outcome]

    def input(self, photo: Photo) -> np.ndarray:
        """Exactly what `predict` gives the model for this photo."""
        return self._read(photo, self.size, 0)

    def inputs(self, photos: Iterable[Photo]) -> np.ndarray:
        return np.stack([self.input(photo) for photo in photos])

    def oversize(self, photo: Photo) -> np.ndarray:
        return self._read(photo, OVERSIZE * self.size, 3 * self.size**2)

    def _read(self, photo: Photo, side: int, offset: int) -> np.ndarray:
        return np.fromfile(self._entry(photo), np.uint8, 3 * side**2, offset=offset).reshape(side, side, 3)

    def _entry(self, photo: Photo) -> Path:
        return self._folder / (f"{photo.digest}-{self.size}" + (f"-{self.crop}" if self.crop else ""))

    def _add_file(self, file: Photo) -> list[Photo] | UnreadablePhoto:
        try:
            file = replace(file, digest=sha256_of(file.path))
        except OSError as error:
            return UnreadablePhoto(file.path, error.strerror or "it cannot be opened")
        try:
            if file.path.suffix.lower() in VIDEO_SUFFIXES:
                return list(self._add_frames(file))
            if not self._renew(file):
                self._write(file, read_photo(file.path))
        except UnreadablePhoto as error:
            return error
        return [file]

    def _add_frames(self, video: Photo) -> Iterator[Photo]:
        for number, (name, bgr) in enumerate(read_video(video.path, VIDEO_SECONDS_APART)):
            digest = hashlib.sha256(f"{video.digest} {number}".encode()).hexdigest()
            frame = replace(video, path=Path(name), digest=digest)
            if not self._renew(frame):
                self._write(frame, bgr[..., ::-1])
            yield frame

    def _renew(self, photo: Photo) -> bool:
        """Mark the photo's entry as in use, if it has a whole one. A power cut can leave a short one."""
        entry = self._entry(photo)
        if whole := entry.exists() and entry.stat().st_size == sum(3 * side**2 for side in self._sides):
            os.utime(entry)
        return whole

    def _write(self, photo: Photo, picture: np.ndarray) -> None:
        content = b"".join(preprocess(picture, side, crop=self.crop).tobytes() for side in self._sides)
        try:
            write_whole(self._entry(photo), content, durable=False)
        except OSError as error:
            raise InputError(
                f"{self._folder} cannot take more photos, at {len(content) // 1000} KB each: {error.strerror}.\n"
                + cache.CURE
            ) from None
