"""Labelled frames from a device's camera, into class folders on the host."""

import json
import logging
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from PIL import ExifTags, Image

from edgebean.data.folders import SPLIT_NAMES, label_text
from edgebean.device.connection import connect
from edgebean.device.transports import LOCAL
from edgebean.errors import DeviceError, InputError
from edgebean.progress import track
from edgebean.runtime.files import write_whole

log = logging.getLogger(__name__)

FRAME_FORMAT_VERSION = 1
MOST_FRAMES = 100_000


@dataclass(frozen=True)
class Capture:
    name: str
    camera: str
    frames: list[Path]


def capture(
    out: str | Path,
    *,
    label: str | None = None,
    device: str = LOCAL,
    camera: str = "0",
    count: int = 50,
    interval: float = 0.0,
    patience: float = 20.0,
) -> Capture:
    """Keep up to `count` distinct frames, at least `interval` seconds apart, in `out`/`label`.

    It ends early at the end of a video file, or when a camera shows nothing new for `patience` seconds.
    """
    if not 1 <= count <= MOST_FRAMES:
        raise InputError(f"--count must be between 1 and {MOST_FRAMES:,}.")
    folder = Path(out) if label is None else Path(out, _folder_name(label))
    # The random part keeps two captures in the same second from sharing a file name.
    name = f"capture-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
    frames: list[Path] = []
    with connect(device) as session:
        source = session.open_camera(camera, interval, patience)
        origin = {"capture": name, "camera": source["name"], "device": session.identity.name}
        try:
            for number in track(range(count), "Capturing"):
                if not (jpeg := session.next_frame()):
                    break
                path = folder / f"{name}-{number:05}.jpg"
                write_whole(path, _with_origin(jpeg, origin))
                frames.append(path)
        except DeviceError as error:
            raise DeviceError(f"{error}\nThe {len(frames)} frames taken before that are in {folder}.") from None
        session.close_camera()
    if len(frames) < count:
        cause = "the scene stopped changing; move the camera or the leaf" if source["live"] else "the video ended"
        log.warning("Kept %d of %d frames: %s.", len(frames), count, cause)
    return Capture(name, source["name"], frames)


def _folder_name(label: str) -> str:
    label = label_text(label)
    if not label.strip() or label.startswith(".") or "/" in label or label.lower() in SPLIT_NAMES:
        raise InputError(f'"{label}" cannot name a class folder. Use no slash, no leading dot and no split\'s name.')
    return label


def _with_origin(jpeg: bytes, origin: dict[str, str]) -> bytes:
    """Put the camera and the time in the EXIF, where they stay with the frame. The pixels are not encoded again."""
    # The host's clock: a board with no network often has no idea of the date.
    now = datetime.now(UTC)
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = f"{now:%Y:%m:%d %H:%M:%S}"
    exif[ExifTags.Base.ImageDescription] = json.dumps(
        {"format_version": FRAME_FORMAT_VERSION, "time": now.isoformat(timespec="milliseconds"), **origin}
    )
    segment = exif.tobytes()
    return jpeg[:2] + b"\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment + jpeg[2:]
