"""What is deployed on a board. A release is a bundle with its runtime and settings; one link names the one in use."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Tuple

from .faults import Fault
from .files import sha256_of, sync_folder, write_whole

FORMAT_VERSION = 1
SETTINGS = "release.json"
RUNTIME = "runtime.zip"
KEPT_RELEASES = 4


class Release:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.settings: Dict[str, Any] = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))

    @property
    def is_good(self) -> bool:
        """Whether it has come through its first minutes."""
        return (self.folder / "good").exists()

    def mark_good(self) -> None:
        write_whole(self.folder / "good", b"")

    def count_start(self) -> int:
        with (self.folder / "starts").open("ab") as file:
            file.write(b".")
            return file.tell()

    def verify(self) -> None:
        for name, digest in self.settings["files"].items():
            if not (self.folder / name).is_file() or sha256_of(self.folder / name) != digest:
                raise Fault(
                    f"{self.folder / name} does not match its hash. Check the board's storage, and deploy again."
                )

    def prepare(self, engines: Path, tick: Callable[[str], None]) -> Tuple[Any, Dict[str, Any]]:
        """A runner that has just given the bundle's reference outputs, and what was chosen for it."""
        # Imported late, so that `status` and `rollback` work even when these libraries do not.
        import numpy as np

        from .engines import Engines
        from .reference import runner_agrees
        from .runners import prepare_runner

        self.verify()
        candidates = [
            dict(each, graph=str(self.folder / each["graph"]), expected=str(self.folder / each["expected"]))
            for each in self.settings["candidates"]
        ]
        inputs = str(self.folder / self.settings["inputs"])
        load, choice = prepare_runner(self.settings["backend"], candidates, inputs, Engines(engines), tick)
        runner = load()
        # Or a restart in the field could have to wait for a build.
        for trial in choice.get("trials", ()):
            Engines(engines).pin(trial["key"], self.folder)
        expected = next(each["expected"] for each in candidates if each["precision"] == choice["chosen"])
        if not runner_agrees(runner, np.load(inputs, allow_pickle=False), np.load(expected, allow_pickle=False)):
            raise Fault(
                "The model does not give the bundle's reference outputs here. Run `edgebean check` on the board."
            )
        return runner, choice


class Field:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.folder = home / "field"
        self._releases = self.folder / "releases"
        self._link = self.folder / "current"

    def current_name(self) -> Optional[str]:
        return os.path.basename(os.readlink(str(self._link))) if self._link.is_symlink() else None

    def current(self) -> Optional[Release]:
        return self.release(self.current_name())

    def release(self, name: Optional[str]) -> Optional[Release]:
        return Release(self._releases / name) if name and (self._releases / name / SETTINGS).exists() else None

    def before(self, release: Release) -> Optional[Release]:
        return self.release(release.settings["previous"])

    def last_good(self, release: Release) -> Optional[Release]:
        """The newest earlier release that proved itself, or else the one just before."""
        earlier = self._chain(release)[1:]
        return next((each for each in earlier if each.is_good), earlier[0] if earlier else None)

    def stage(self, settings: Dict[str, Any], read: Callable[[str], bytes]) -> Release:
        """Write a release beside the running one. Nothing uses it until `switch`."""
        self._prune()
        number = max([0] + [int(path.name.split("-")[0]) for path in self._releases.glob("[0-9]*")]) + 1
        folder = self._releases / f"{number}-{settings['bundle']}-{os.urandom(2).hex()}"
        try:
            for name in settings["files"]:
                write_whole(folder / name, read(name))
            write_whole(folder / SETTINGS, json.dumps(dict(settings, previous=self.current_name())).encode())
        except OSError:
            shutil.rmtree(str(folder), ignore_errors=True)
            raise
        for place, _, _ in os.walk(str(self._releases)):
            sync_folder(Path(place))
        return Release(folder)

    def switch(self, release: Release, reason: str) -> None:
        """One rename, so a kill or a power cut leaves the old release or the new one. The service follows it."""
        write_whole(release.folder / "starts", b"")
        write_whole(release.folder / "reason", reason.encode())
        aside = self.folder / f".current-{os.urandom(4).hex()}"
        aside.symlink_to(release.folder.relative_to(self.folder))
        aside.replace(self._link)
        sync_folder(self.folder)

    def _chain(self, release: Optional[Release]) -> List[Release]:
        chain = []
        while release:
            chain.append(release)
            release = self.before(release)
        return chain

    def _prune(self) -> None:
        chain = self._chain(self.current())
        needed = max(KEPT_RELEASES - 1, next((place + 1 for place, each in enumerate(chain) if each.is_good), 0))
        for path in set(self._releases.glob("*")) - {each.folder for each in chain[:needed]}:
            # The settings go first, so that a half-removed release is no release.
            if (path / SETTINGS).exists():
                (path / SETTINGS).unlink()
            shutil.rmtree(str(path))
