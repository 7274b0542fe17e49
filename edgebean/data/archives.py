"""A zip of a data set, unpacked once into the cache."""

import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from edgebean import cache
from edgebean.errors import InputError
from edgebean.progress import track

MOST_FILES = 1_000_000
# Photos hardly compress, so a zip that grows by more than this holds something else.
MOST_GROWTH, ALWAYS_ALLOWED_BYTES = 100, 200_000_000
UTF8_FLAG, ENCRYPTED_FLAG = 0x800, 0x1


def unpacked(path: Path, suffixes: Collection[str]) -> Path:
    """A folder with those of the zip's files that have one of `suffixes`. Links in it become plain files."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive, path, suffixes)
            contents = repr([(str(name), member.CRC, member.file_size) for name, member in members.items()])
            home = cache.folder("archives") / hashlib.sha256(contents.encode()).hexdigest()[:24]
            if home.is_dir() and not _is_whole(home, members):
                cache.remove(home)
            if not home.is_dir():
                _require_room(path, members.values(), home.parent)
                _unpack(archive, members, home)
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or cut off ({error}). Download or copy it again.") from None
    except NotImplementedError as error:
        raise InputError(f"{path} cannot be unpacked: {error}. Unpack it yourself, and give the folder.") from None
    os.utime(home)
    cache.evict_unused(home.parent)
    return home


def _members(archive: zipfile.ZipFile, path: Path, suffixes: Collection[str]) -> dict[PurePosixPath, zipfile.ZipInfo]:
    members = {}
    for member in archive.infolist():
        name = PurePosixPath(_name_of(member).replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{path} names a file outside itself, {member.filename!r}. Get it from another source.")
        if name.suffix.lower() in suffixes and not member.is_dir():
            if member.flag_bits & ENCRYPTED_FLAG:
                raise InputError(f"{path} has a password. Unpack it yourself, and give the folder.")
            members[name] = member
    return members


def _name_of(member: zipfile.ZipInfo) -> str:
    # macOS and Linux write UTF-8 names without the flag that says so.
    if not member.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _is_whole(home: Path, members: dict[PurePosixPath, zipfile.ZipInfo]) -> bool:
    """A power cut or a disk cleaner can take files from an unpacked copy."""
    return all(
        (home / name).is_file() and (home / name).stat().st_size == each.file_size for name, each in members.items()
    )


def _require_room(path: Path, members: Collection[zipfile.ZipInfo], folder: Path) -> None:
    size = sum(member.file_size for member in members)
    if len(members) > MOST_FILES or size > max(MOST_GROWTH * path.stat().st_size, ALWAYS_ALLOWED_BYTES):
        raise InputError(
            f"{path} would unpack to {size / 1e6:,.0f} MB in {len(members):,} files, which is past the limit.\n"
            "If you trust it, unpack it yourself and give the folder."
        )
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"{path} unpacks to {size / 1e6:,.0f} MB, and {folder} has less room. {cache.CURE}")


def _unpack(archive: zipfile.ZipFile, members: dict[PurePosixPath, zipfile.ZipInfo], home: Path) -> None:
    with tempfile.TemporaryDirectory(".partial", ".", home.parent) as aside:
        whole = Path(aside, "whole")
        whole.mkdir()
        for name, member in track(members.items(), "Unpacking", len(members)):
            (whole / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as source, (whole / name).open("wb") as target:
                shutil.copyfileobj(source, target)
        try:
            whole.rename(home)
        except OSError:
            if not home.is_dir():  # Otherwise another command has unpacked it meanwhile.
                raise
