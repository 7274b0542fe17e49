"""Decode each photo once, and keep its pixels on disk under the hash of the file."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgebean import cache
from edgebean.data.decode import UnreadablePhoto, read_photo
from edgebean.data.folders import Photo
from edgebean.data.parallel import map_in_order
from edgebean.errors import InputError, listing
from edgebean.progress import track
from edgebean.runtime.files import sha256_of, write_whole
from edgebean.runtime.preprocess import preprocess

log = logging.getLogger(__name__)

# Raise it with any change to decoding or preprocessing.
CACHE_VERSION = 1
# Augmentation zooms in, so it starts from a larger copy.
OVERSIZE = 2


class PixelCache:
    def __init__(self, size: int, crop: float | None = None) -> None:
        self.size, self.crop = size, crop
        self._folder = cache.folder(f"pixels-{CACHE_VERSION}")

    def add(self, photos: Sequence[Photo], skip_unreadable: bool = False) -> list[Photo]:
        """Cache the photos, and return them with their hashes."""
        outcomes = list(track(map_in_order(self._add_one, photos), "Reading photos", len(photos)))
        cache.evict_unused(self._folder)
        if unreadable := [outcome for outcome in outcomes if isinstance(outcome, UnreadablePhoto)]:
            message = f"{len(unreadable)} of {len(photos)} photos cannot be read:\n{listing(unreadable)}"
            if not skip_unreadable:
                raise InputError(f"{message}\nReplace or remove them, or pass --skip-unreadable.")
            log.warning("%s\nThey are left out.", message)
        return [outcome for outcome in outcomes if isinstance(outcome, Photo)]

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

    def _add_one(self, photo: Photo) -> Photo | UnreadablePhoto:
        try:
            photo = replace(photo, digest=sha256_of(photo.path))
        except OSError as error:
            return UnreadablePhoto(photo.path, error.strerror or "it cannot be opened")
        entry = self._entry(photo)
        sides = (self.size, OVERSIZE * self.size)
        if entry.exists() and entry.stat().st_size == sum(3 * side**2 for side in sides):
            os.utime(entry)
            return photo
        try:
            picture = read_photo(photo.path)
        except UnreadablePhoto as error:
            return error
        write_whole(
            entry, b"".join(preprocess(picture, side, crop=self.crop).tobytes() for side in sides), durable=False
        )
        return photo
