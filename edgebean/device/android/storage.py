"""edgebean's folder on a phone. A file is copied only if the phone lacks it, and is then checked by its SHA-256."""

import hashlib
import re
import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from edgebean.cache import UNUSED_DAYS
from edgebean.device.android.adb import Adb
from edgebean.errors import DeviceError, listing

# The one place where adb's user may both write and run programs.
HOME = "${EDGEBEAN_HOME:-/data/local/tmp/edgebean}"
SLOWEST_BYTES_A_SECOND = 500_000
# What is left free for the phone's owner.
RESERVE_BYTES = 64 << 20
MOST_FRAME_BYTES = 1 << 30
WHOLE = ".whole"


class Storage:
    def __init__(self, adb: Adb) -> None:
        self._adb = adb
        self.home = adb.shell(f'echo "{HOME}"').strip()
        self.bytes_sent = 0

    def shell(self, script: str, more_seconds: float = 0) -> str:
        """Run a script in the folder."""
        home = shlex.quote(self.home)
        return self._adb.shell(f"mkdir -p {home} && cd {home} && {{\n{script}\n}}", more_seconds)

    def free_bytes(self) -> int:
        """0 if the folder cannot even be made."""
        available = re.search(r"(\d+) +\d+% ", self.shell("df -kP ."))
        return 1024 * int(available[1]) if available else 0

    def put_frames(self, contents: Sequence[bytes]) -> list[str]:
        """Returns their paths in the folder."""
        paths = [f"frames/{_digest(content)}" for content in contents]
        self._put(dict(zip(paths, contents, strict=True)), frames=True)
        return paths

    def put_file(self, name: str, content: bytes) -> str:
        """Returns its path."""
        return f"{self.put_set(_digest(content), lambda: {name: content})}/{name}"

    def put_set(self, key: str, read: Callable[[], Mapping[str, bytes]]) -> str:
        """Files that `key` identifies, in a folder of their own, whose path is returned.

        A mark says that they were once seen whole there, which spares each later check from unpacking and hashing
        some 200 MB of libraries.
        """
        folder = f"sets/{_digest(key.encode())[:16]}"
        if not self.shell(f"test -f {folder}/{WHOLE} && touch {folder} && echo there").strip():
            self._put({f"{folder}/{name}": content for name, content in read().items()})
            self.shell(f"chmod 755 {folder}/*; fsync {folder}/*; touch {folder}/{WHOLE}")
        return folder

    def forget_unused(self) -> None:
        self.shell(f"find sets -mindepth 1 -maxdepth 1 -mtime +{UNUSED_DAYS} -exec rm -r {{}} +")

    def _put(self, files: Mapping[str, bytes], frames: bool = False) -> None:
        if not (lacking := self._lacking(files)):
            return
        if not self._has_room(lacking):
            # Frames are the one thing here that grows without end.
            self.shell("rm -rf frames")
            lacking = dict(files) if frames else lacking
        size = sum(map(len, lacking.values()))
        if (free := self.free_bytes()) < size + RESERVE_BYTES:
            raise DeviceError(
                f"The storage of {self._adb.name} is full: {self.home} has {free / 1e6:.0f} MB free, and needs "
                f"{(size + RESERVE_BYTES) / 1e6:.0f} MB. Free some space on the phone."
            )
        with tempfile.TemporaryDirectory() as staging:
            for name, content in lacking.items():
                Path(staging, name).parent.mkdir(parents=True, exist_ok=True)
                Path(staging, name).write_bytes(content)
            (top,) = Path(staging).iterdir()
            said = self._adb.run("push", str(top), f"{self.home}/", more_seconds=size / SLOWEST_BYTES_A_SECOND)
        if self._lacking(lacking):
            raise DeviceError(
                f"Files did not arrive whole on {self._adb.name}:\n{listing(said.strip().splitlines()[-2:])}\n"
                "Check its cable, and its free storage."
            )
        self.bytes_sent += size

    def _has_room(self, files: Mapping[str, bytes]) -> bool:
        size = sum(map(len, files.values()))
        used = 1024 * int(next(iter(self.shell("du -sk frames").split()), 0))
        return used + size <= MOST_FRAME_BYTES and self.free_bytes() >= size + RESERVE_BYTES

    def _lacking(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        said = self.shell(f"sha256sum {shlex.join(files)}", sum(map(len, files.values())) / SLOWEST_BYTES_A_SECOND / 20)
        there = {name: digest for digest, name in re.findall(r"^(\w{64}) +(\S+)", said, re.MULTILINE)}
        return {name: content for name, content in files.items() if there.get(name) != _digest(content)}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
