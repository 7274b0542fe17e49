"""The frames of a check, one at a time: as the host sees each one, and as a file that the device can decode."""

import hashlib
import io
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from edgebean.data.decode import read_photo
from edgebean.data.folders import TABLE_SUFFIXES, Photo, require_known_labels, scan
from edgebean.data.parallel import map_in_order
from edgebean.data.video import read_video
from edgebean.device.session import Session
from edgebean.errors import InputError
from edgebean.runtime.capture import as_jpeg

MOST_FRAMES = 200_000


@dataclass(frozen=True)
class Frame:
    name: str
    picture: np.ndarray
    # The same pixels as a JPEG or a PNG.
    encoded: bytes
    digest: str
    label: str | None = None
    capture: str | None = None


def frames_in(path: Path, labels: Collection[str], label: str | None) -> Iterator[Frame]:
    """Of a folder, a zip, a CSV or a video. Bad input is refused now, before the first frame is asked for."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of frames, or a video.")
    if path.is_file() and path.suffix.lower() not in {".zip", *TABLE_SUFFIXES}:
        video = islice(read_video(path), MOST_FRAMES)
        return map_in_order(lambda frame: _from_jpeg(frame[0], as_jpeg(frame[1]), label), video)
    photos = scan(path, labels).photos
    if any(photo.split == "test" for photo in photos):
        photos = [photo for photo in photos if photo.split == "test"]
    if not photos:
        raise InputError(f"{path} has no frames. Take some with `edgebean capture`.")
    if len(photos) > MOST_FRAMES:
        raise InputError(f"{path} has {len(photos):,} frames, and the limit is {MOST_FRAMES:,}. Use a sample of them.")
    require_known_labels(photos, labels)
    return map_in_order(lambda photo: _from_photo(photo, label), photos)


def camera_frames(session: Session, count: int, label: str | None) -> Iterator[Frame]:
    """From the camera that the session has open."""
    for number in range(count):
        if not (jpeg := session.next_frame()):
            return
        yield _from_jpeg(f"camera frame {number}", jpeg, label)


def reference_frames(inputs: Iterable[np.ndarray]) -> Iterator[Frame]:
    for number, pixels in enumerate(inputs):
        png = _as_png(pixels)
        yield Frame(f"reference input {number}", pixels, png, hashlib.sha256(png).hexdigest())


def _from_photo(photo: Photo, label: str | None) -> Frame:
    picture, content = read_photo(photo.path), photo.path.read_bytes()
    encoded = content if _decodes_plainly(content, picture) else _as_png(picture)
    digest = hashlib.sha256(content).hexdigest()
    return Frame(printable(photo.path), picture, encoded, digest, photo.label or label, photo.capture)


def printable(path: Path) -> str:
    """A file's name need not be UTF-8, and JSON must be."""
    return bytes(path).decode(errors="replace")


def _from_jpeg(name: str, jpeg: bytes, label: str | None) -> Frame:
    with closing(Image.open(io.BytesIO(jpeg), formats=["JPEG"])) as image:
        return Frame(name, np.asarray(image.convert("RGB")), jpeg, hashlib.sha256(jpeg).hexdigest(), label)


def _decodes_plainly(content: bytes, picture: np.ndarray) -> bool:
    """Whether OpenCV gets the same pixels from this file, with no turn, colour profile or reduction to apply."""
    with Image.open(io.BytesIO(content)) as image:
        return (
            image.format in ("JPEG", "PNG")
            and image.mode == "RGB"
            and image.size == picture.shape[1::-1]
            and not {"icc_profile", "transparency"} & set(image.info)
            and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )


def _as_png(picture: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()
