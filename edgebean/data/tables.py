"""A CSV of paths and labels, as spreadsheets, labelling tools and contests write it."""

import csv
import io
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from edgebean.errors import InputError
from edgebean.settings import read_text

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 20
# In the order of preference, and without case, spaces or punctuation.
PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "photo", "imageid")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "choice", "category", "disease", "diagnosis")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
TICKS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


@dataclass(frozen=True)
class Row:
    # The file and the line, for messages.
    place: str
    name: str
    label: str
    split: str


def read_table(path: Path, photo_suffixes: Collection[str]) -> Iterator[Row]:
    """The label is in a column of its own, or is the heading of the one column that is ticked."""
    text = read_text(path)
    try:
        delimiter, first, header, photo = _layout(text, path, tuple(photo_suffixes))
        rows = [(line, cells) for line, cells in _rows(text, delimiter) if line >= first and cells != header]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Save it again from a spreadsheet.") from None
    split = _column(header, SPLIT_COLUMNS)
    others = [index for index, name in enumerate(header) if name and index not in (photo, split)]
    label = others[0] if len(others) == 1 else _column(header, LABEL_COLUMNS)
    if not others:
        raise InputError(f'{path} has no column of labels. Add one with the heading "label".')
    if label is not None and len(others) > 1:
        log.info('%s: the labels are from the column "%s".', path, header[label])
    for line, cells in rows:
        place = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f'{place} has more cells than the first row. Put quotes round text with "{delimiter}".')
        cells += [""] * (len(header) - len(cells))
        if not cells[photo]:
            raise InputError(f"{place} names no photo. Fill in its path, or remove the line.")
        name = _ticked({header[index]: cells[index] for index in others}, place) if label is None else cells[label]
        if name.startswith('{"choices"'):
            raise InputError(f"{place} has several labels: {name}. Give each photo one.")
        yield Row(place, cells[photo], " ".join(name.split()), "" if split is None else cells[split])


class Finder:
    """Finds the photo that a row names. Tools write paths of other machines, addresses, and names with no suffix."""

    def __init__(self, folder: Path, nearby: Callable[[], Iterable[Path]]) -> None:
        self._folder, self._nearby = folder, nearby

    def find(self, row: Row) -> Path:
        """A photo that is nowhere keeps its path, and is named later with the other unreadable ones."""
        name = row.name.replace("\\", "/")
        if os.path.isfile(written := self._folder / name):
            return written
        # Label Studio writes /data/local-files/?d=PATH, or /data/upload/N/ with a prefix on the name.
        *folders, last = PurePosixPath(_folded(unquote(name).rpartition("?d=")[2])).parts or ("",)
        matches = self._by_name.get(last) or self._by_name.get(UPLOAD_PREFIX.sub("", last)) or [written]
        for depth, folder in enumerate(reversed(folders), 2):
            if not (nearer := [path for path in matches if _folded("".join(path.parts[-depth : 1 - depth])) == folder]):
                break
            matches = nearer
        if len(matches) > 1:
            raise InputError(f'{row.place}: "{row.name}" could be {matches[0]} or {matches[1]}. Give its whole path.')
        return matches[0]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in self._nearby():
            for name in (path.name, path.stem):
                by_name[_folded(name)].append(path)
        return by_name


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield reader.line_num, stripped


def _layout(text: str, path: Path, suffixes: tuple[str, ...]) -> tuple[str, int, list[str], int]:
    """The delimiter, the line where the table starts, its column names, and the column of the paths."""
    tops = {delimiter: list(islice(_rows(text, delimiter), MOST_TITLE_ROWS)) for delimiter in DELIMITERS}
    for delimiter, rows in tops.items():
        for line, cells in rows:
            if sum(map(bool, cells)) > 1 and (photo := _column(cells, PATH_COLUMNS)) is not None:
                return delimiter, line, cells, photo
    for delimiter, rows in tops.items():
        above: list[str] = []
        for line, cells in rows:
            photos = [index for index, cell in enumerate(cells) if cell.lower().endswith(suffixes)]
            if photos and len(cells) > 1:
                unnamed = [f"column {index + 1}" if cell else "" for index, cell in enumerate(cells)]
                return delimiter, line, above if len(above) == len(cells) else unnamed, photos[0]
            above = cells
    raise InputError(f'{path} has no columns of photos and labels. Begin it with the line "path,label".')


def _column(header: list[str], wanted: Iterable[str]) -> int | None:
    names = [re.sub(r"[\W_]", "", name.casefold()) for name in header]
    return next((names.index(name) for name in wanted if name in names), None)


def _ticked(cells: dict[str, str], place: str) -> str:
    if not all(cell.lower() in TICKS for cell in cells.values()):
        raise InputError(f'{place}: it is not clear which of {", ".join(cells)} is the label. Name its column "label".')
    ticked = [name for name, cell in cells.items() if TICKS[cell.lower()]]
    if len(ticked) > 1:
        raise InputError(f"{place} has several labels: {', '.join(ticked)}. Give each photo one.")
    return "".join(ticked)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
