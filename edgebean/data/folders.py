"""Find the photos of a folder, a zip or a CSV, with the class and the split that its layout gives each one."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edgebean.bundle.ledger import SPLITS
from edgebean.data.archives import unpacked
from edgebean.data.tables import Finder, read_table
from edgebean.errors import InputError, closest

PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .heic .heif .hif .avif .ppm .pgm".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mpg", ".mpeg", ".ts", ".3gp"})
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
ZIPPED_SUFFIXES = PHOTO_SUFFIXES | TABLE_SUFFIXES
# In a folder, only these are taken for its labels. Another CSV there could be a model's own answers.
LABEL_TABLES = ("labels.csv", "_classes.csv")
SYSTEM_FOLDERS = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"})
MOST_WRAPPERS = 3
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
    photos: list[Photo] = field(default_factory=list)
    # Where each split has each class, an empty one too. The split is None where the layout has none.
    classes: dict[str | None, dict[str, Path]] = field(default_factory=dict)

    def add_class(self, name: str, split: str | None, place: Path) -> str:
        label = label_text(name)
        self.classes.setdefault(split, {})[label] = place
        return label


def scan(root: Path, known_labels: Collection[str] = ()) -> Folder:
    """`known_labels` tells a lone class folder from a wrapper around the data."""
    found = Folder()
    if root.is_dir():
        _add_folder(found, root, known_labels, LABEL_TABLES)
    elif root.is_file() and root.suffix.lower() in TABLE_SUFFIXES:
        _add_table(found, root)
    elif root.is_file() and root.suffix.lower() == ".zip":
        folder = unpacked(root, ZIPPED_SUFFIXES)
        _add_folder(found, folder, known_labels, ("*.csv",))
        if strays := [
            photo.path for photo in found.photos if not photo.path.resolve().is_relative_to(folder.resolve())
        ]:
            raise InputError(f"{root} names a file outside itself, {strays[0]}. Get it from another source.")
    else:
        raise InputError(
            f"{root} {'is not a data set' if root.exists() else 'does not exist'}. Give a folder that holds one folder "
            "of photos for each class, a zip of one, or a CSV of paths and labels."
        )
    return found


def top_folder(root: Path) -> Path:
    """The folder that holds a data set's splits, its classes or its CSV."""
    if root.is_dir():
        return _unwrap(root, ())
    return _unwrap(unpacked(root, ZIPPED_SUFFIXES), ()) if root.suffix.lower() == ".zip" else root.parent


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


def _add_folder(found: Folder, root: Path, known_labels: Collection[str], table_names: Collection[str]) -> None:
    root = _unwrap(root, known_labels)
    folders, loose = _entries(root)
    splits = {folder: split for folder in folders if (split := _split_named(folder.name))}
    if strays := [folder for folder in folders if splits and folder not in splits and any(photos_under(folder))]:
        raise InputError(
            f"{root} has splits, and beside them photos in {strays[0].name}.\n"
            "Move that folder into a split, or out of the data."
        )
    found.photos.extend(Photo(path) for path in loose if splits)
    parts: dict[Path, str | None] = {**splits} or {root: None}
    for part, split in parts.items():
        class_folders, unlabelled = _entries(part)
        if split and [_split_named(folder.name) for folder in class_folders] == [split]:
            # Unpacking train.zip into a folder of its name gives train/train.
            class_folders, unlabelled = _entries(class_folders[0])
        tables = [table for name in table_names for table in part.glob(name) if not table.name.startswith(".")]
        if len(class_folders) < 2 and len(tables) == 1:
            _add_table(found, tables[0])
            continue
        found.photos.extend(Photo(path, None, split) for path in unlabelled)
        for folder in class_folders:
            label = found.add_class(folder.name, split, folder)
            found.photos.extend(Photo(path, label, split) for path in photos_under(folder))


def _add_table(found: Folder, table: Path) -> None:
    finder = Finder(table.parent, lambda: photos_under(table.parent))
    implied = _split_named(table.stem) or _split_named(table.parent.name)
    for row in read_table(table, PHOTO_SUFFIXES):
        if row.split and not _split_named(row.split):
            raise InputError(f'{row.place}: "{row.split}" is not a split. Write one of {", ".join(SPLITS)}.')
        split = _split_named(row.split) or implied or _split_named(re.split(r"[/\\]", row.name)[0])
        label = found.add_class(row.label, split, table) if row.label else None
        found.photos.append(Photo(finder.find(row), label, split))


def _split_named(name: str) -> str | None:
    return SPLIT_NAMES.get(name.lower())


def _unwrap(root: Path, known_labels: Collection[str]) -> Path:
    for _ in range(MOST_WRAPPERS):
        folders, photos = _entries(root)
        if photos or len(folders) != 1:
            break
        (only,) = folders
        holds_data = _entries(only)[0] or any(only.glob("*.csv"))
        if not holds_data or _split_named(only.name) or label_text(only.name) in known_labels:
            break
        root = only
    return root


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
