"""Change a bundle, all at once or not at all.

New files are staged inside the bundle, and one rename of that folder commits them. They then move to their
places, the manifest last. Readers look among the committed files first, so a kill at any point leaves one whole
bundle. Swapping the bundle's own folder instead would fail on a mount point and lose files that a user keeps there.
"""

import fcntl
import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from edgebean.bundle.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    REPORT,
    FileName,
    Manifest,
    Target,
    calibrated,
    graph_file,
    reference_file,
    weights_file,
)
from edgebean.bundle.reading import COMMITTED, WORK, Bundle
from edgebean.errors import InputError
from edgebean.runtime.files import sync_folder, write_whole

STAGED = f"{WORK}/staged"
OBSOLETE = ".obsolete.json"


class Draft(Bundle):
    """A bundle with changes that nobody else sees yet. A new one has a manifest once `restart` is called."""

    def __init__(self, path: Path, existing: Bundle | None) -> None:
        self.path = path
        self._earlier_files = set(existing.manifest.files) if existing else set()
        if existing:
            self.manifest = existing.manifest

    @property
    def work(self) -> Path:
        """A folder that outlives a kill or a failure, and goes when the step succeeds."""
        return self.path / WORK

    def restart(self, manifest: Manifest) -> None:
        """Begin again with new float weights: nothing made from the old ones stays."""
        self.manifest = manifest

    def write(self, name: str, content: bytes) -> None:
        place = self.path / name
        if name not in self._earlier_files and os.path.lexists(place):
            raise InputError(f"{place} is not part of the bundle, and this step would overwrite it. Move it away.")
        if not place.parent.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"{place.parent} is a link to somewhere outside the bundle. Remove the link.")
        write_whole(self.path / STAGED / name, content)
        self.manifest.files[name] = hashlib.sha256(content).hexdigest()

    def write_array(self, name: str, array: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, array)
        self.write(name, buffer.getvalue())

    def discard_scheme(self, scheme: str) -> None:
        """Drop a scheme's weights and all that was made from them."""
        self.manifest.schemes.pop(scheme, None)
        self.manifest.trust.pop(scheme, None)
        for model in (scheme, calibrated(scheme)):
            for name in (weights_file(model), graph_file(model), reference_file(model)):
                self.manifest.files.pop(name, None)
        for name, target in list(self.manifest.targets.items()):
            if any(graph.model == scheme for graph in target.graphs):
                self._discard_folder(name)
                self._discard_figures(name)
                del self.manifest.targets[name]

    def replace_target(self, name: str, target: Target, contents: Mapping[str, bytes]) -> None:
        """Its figures stay if its graphs have not changed."""
        earlier = dict(self.manifest.files)
        self._discard_folder(name)
        for file, content in contents.items():
            self.write(file, content)
        if any(earlier.get(graph.file) != self.manifest.files[graph.file] for graph in target.graphs):
            self._discard_figures(name)
        self.manifest.targets[name] = target

    def _discard_folder(self, target: str) -> None:
        for file in [file for file in self.manifest.files if file.startswith(f"{target}/")]:
            del self.manifest.files[file]

    def _discard_figures(self, target: str) -> None:
        if self.manifest.figures.pop(target, None):
            self.manifest.files.pop(REPORT, None)

    def _has_changed(self) -> bool:
        return False  # The lock keeps other commands out.

    def _layers(self) -> list[Path]:
        return [self.path / STAGED, self.path]

    def _commit(self) -> None:
        staged = self.path / STAGED
        self.manifest.format_version = FORMAT_VERSION
        write_whole(staged / MANIFEST, self.manifest.model_dump_json(indent=1).encode())
        for path in _files_under(staged):
            if path.relative_to(staged).as_posix() not in {MANIFEST, *self.manifest.files}:
                path.unlink()
        write_whole(staged / OBSOLETE, json.dumps(sorted(self._earlier_files - set(self.manifest.files))).encode())
        for folder, _, _ in os.walk(staged):
            sync_folder(Path(folder))
        staged.rename(self.path / COMMITTED)
        sync_folder(self.work)


@contextmanager
def edit(path: str | Path, *, create: bool = False) -> Iterator[Draft]:
    """Lock a bundle and commit the draft if the block succeeds. `create` also takes a new or empty folder."""
    path = Path(path)
    is_new = not path.exists()
    if not create:
        Bundle(path).verify()
    elif not is_new and not path.is_dir():
        raise InputError(f"--out {path} is a file. Give a new folder, an empty one or an earlier bundle.")
    path.mkdir(parents=True, exist_ok=True)
    with _locked(path):
        if link := next(filter(Path.is_symlink, [path / WORK, *(path / WORK).rglob("*")]), None):
            raise InputError(f"{link} is a link, which edgebean never makes. Remove it.")
        _move_committed_into_place(path)
        shutil.rmtree(path / STAGED, ignore_errors=True)
        draft = Draft(path, _bundle_or_nothing(path))
        try:
            yield draft
            draft._commit()
        except BaseException:
            shutil.rmtree(path / STAGED, ignore_errors=True)
            _remove_if_empty(path / WORK, *([path] if is_new else []))
            raise
        _move_committed_into_place(path)
        shutil.rmtree(draft.work)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another edgebean command is writing {folder}. Run this one when it ends.") from None
        yield
    finally:
        os.close(descriptor)


def _bundle_or_nothing(path: Path) -> Bundle | None:
    others = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith("."))
    if not others:
        return None
    if MANIFEST not in others:
        raise InputError(
            f"--out {path} holds something else ({', '.join(others[:3])}), and nothing there was changed.\n"
            "Give a new folder, an empty one or an earlier bundle."
        )
    try:
        return Bundle(path)
    except InputError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{cause}\nNothing there was changed. Give --out a new folder, or empty this one.") from None


def _move_committed_into_place(path: Path) -> None:
    committed = path / COMMITTED
    if not committed.is_dir():
        return
    obsolete = _obsolete(committed / OBSOLETE)
    moves = {file.relative_to(committed).as_posix(): file for file in _files_under(committed) if file.name != OBSOLETE}
    if not all((path / name).parent.resolve().is_relative_to(path.resolve()) for name in [*obsolete, *moves]):
        raise InputError(f"{committed} names files outside the bundle. Remove it.")
    for name in obsolete:
        (path / name).unlink(missing_ok=True)
        _remove_if_empty((path / name).parent)
    for name in sorted(moves, key=lambda name: name == MANIFEST):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        moves[name].replace(path / name)
        sync_folder((path / name).parent)
    shutil.rmtree(committed)


def _obsolete(listing: Path) -> list[str]:
    try:
        return TypeAdapter(list[FileName]).validate_json(listing.read_bytes()) if listing.exists() else []
    except ValidationError:
        raise InputError(f"{listing} does not list files of the bundle. Remove it.") from None


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
