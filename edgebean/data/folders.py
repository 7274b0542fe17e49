"""Find the photos in a folder, with the class and the split that its layout gives each one."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from edgebean.errors import InputError, closest

PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .heic .heif .hif .avif .ppm .pgm".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mpg", ".mpeg", ".ts", ".3gp"})
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SYSTEM_FOLDERS = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"})
CAPTURE_NAME = re.compile(r"capture-\d{8}T\d{6}Z-[0-9a-f]{6}")


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path
    label: str | None = None
    split: str | None = None
    digest: str = ""

    @property
    def capture(self) -> str | None:
        """The run of `edgebean capture` that took this frame. It is in the name, so it survives sorting by hand."""
        match = CAPTURE_NAME.match(self.path.name)
        return match.group() if match else None


@dataclass(frozen=True)
class Folder:
    photos: list[Photo]
    # Each split's class folders by label, empty ones too. The split is None where the layout has none.
    classes: dict[str | None, dict[str, Path]]


def scan(root: Path, known_labels: Collection[str] = ()) -> Folder:
    """`known_labels` tells a lone class folder from a wrapper around the data."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give a folder that holds one folder of photos for each class.")
    root = _unwrap(root, known_labels)
    folders, loose = _entries(root)
    splits = {folder: SPLIT_NAMES[folder.name.lower()] for folder in folders if folder.name.lower() in SPLIT_NAMES}
    if strays := [folder for folder in folders if splits and folder not in splits and any(photos_under(folder))]:
        raise InputError(
            f"{root} has splits, and beside them photos in {strays[0].name}.\n"
            "Move that folder into a split, or out of the data."
        )
    found = Folder([Photo(path) for path in loose if splits], {})
    parts: dict[Path, str | None] = {**splits} or {root: None}
    for part, split in parts.items():
        class_folders, unlabelled = _entries(part)
        found.photos.extend(Photo(path, None, split) for path in unlabelled)
        for folder in class_folders:
            label = label_text(folder.name)
            found.classes.setdefault(split, {})[label] = folder
            found.photos.extend(Photo(path, label, split) for path in photos_under(folder))
    return found


def one_class(root: Path, label: str) -> list[Photo]:
    """All of a folder's photos under one label, in its splits if it has any."""
    if photos := [Photo(photo.path, label, photo.split) for photo in scan(root).photos]:
        return photos
    raise InputError(f'{root} has no photos for the class "{label}". Add some, or leave that folder out.')


def photos_and_videos(place: Path) -> list[Path]:
    if files := list(photos_under(place, PHOTO_SUFFIXES | VIDEO_SUFFIXES)) if place.is_dir() else [place]:
        return files
    raise InputError(f"{place} has no photos or videos. Take some with `edgebean capture`.")


def photos_under(
    folder: Path, suffixes: Collection[str] = PHOTO_SUFFIXES, _above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Every photo at any depth, in a fixed order, through links but never round a loop of them."""
    real = folder.resolve()
    if real in _above:
        return
    folders, photos = _entries(folder, suffixes)
    yield from photos
    for child in folders:
        yield from photos_under(child, suffixes, (*_above, real))


def label_text(name: str) -> str:
    # macOS stores accents decomposed, and others composed.
    label = unicodedata.normalize("NFC", name)
    if not label.isprintable() and any(unicodedata.category(letter) in ("Cc", "Cs") for letter in label):
        raise InputError(f"The class name {label!a} has a control character or is not UTF-8. Rename it.")
    return label


def require_known_labels(photos: Collection[Photo], labels: Collection[str]) -> None:
    for photo in photos:
        if photo.label is not None and photo.label not in labels:
            raise InputError(
                f'{photo.path} is in the class "{photo.label}", which the model lacks.{closest(photo.label, labels)}\n'
                f"Rename its folder to one of {', '.join(labels)}, or train a model with that class."
            )


def _unwrap(root: Path, known_labels: Collection[str]) -> Path:
    folders, photos = _entries(root)
    if photos or len(folders) != 1:
        return root
    (only,) = folders
    is_wrapper = only.name.lower() not in SPLIT_NAMES and label_text(only.name) not in known_labels
    return only if is_wrapper and _entries(only)[0] else root


def _entries(folder: Path, suffixes: Collection[str] = PHOTO_SUFFIXES) -> tuple[list[Path], list[Path]]:
    folders, photos = [], []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                folders.append(folder / entry.name)
            elif os.path.splitext(entry.name)[1].lower() in suffixes:
                photos.append(folder / entry.name)
    return folders, photos
