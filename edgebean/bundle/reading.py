"""Open a bundle. Every file is checked against its hash as it is read."""

import hashlib
import io
import json
import shlex
import unicodedata
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from edgebean.bundle.manifest import FORMAT_VERSION, MANIFEST, Manifest, Target, calibrated
from edgebean.errors import InputError
from edgebean.profiles import CPU
from edgebean.runtime.ort_runner import OrtRunner

WORK = ".unfinished"
COMMITTED = f"{WORK}/committed"


def host_runner(graph: bytes, model: str) -> OrtRunner:
    """Only the CPU scheme's weights are narrow enough for every CPU's integer kernels. Others would saturate."""
    return OrtRunner(graph, integer_kernels=model in (CPU, calibrated(CPU)))


class Bundle:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = self._read_manifest()

    def read(self, name: str) -> bytes:
        if name not in self.manifest.files:
            raise self.damaged(f"its manifest does not list {name}")
        content = self._read_newest(name)
        if content is not None and hashlib.sha256(content).hexdigest() == self.manifest.files[name]:
            return content
        if self._has_changed():
            raise InputError(f"Another command changed {self.path} while this one was reading it. Run this one again.")
        raise self.damaged(f"{name} is missing" if content is None else f"{name} does not match its SHA-256")

    def read_array(self, name: str) -> np.ndarray:
        try:
            return np.lib.format.read_array(io.BytesIO(self.read(name)), allow_pickle=False)
        except ValueError:
            raise self.damaged(f"{name} is not a plain array") from None

    def verify(self) -> None:
        for name in self.manifest.files:
            self.read(name)

    def target(self, name: str) -> Target:
        if name not in self.manifest.targets:
            path = shlex.quote(str(self.path))
            raise InputError(
                f'{self.path} has no "{name}" model; it has {", ".join(self.manifest.targets) or "none yet"}.\n'
                f"Run `edgebean compress {path} DATA --target {name}`, then `edgebean compile {path} --target {name}`."
            )
        return self.manifest.targets[name]

    def _has_changed(self) -> bool:
        return self._read_manifest().files != self.manifest.files

    def _layers(self) -> list[Path]:
        # A step that was killed after its commit has not moved all of its files into place.
        return [self.path / COMMITTED, self.path]

    def _read_newest(self, name: str) -> bytes | None:
        for layer in self._layers():
            path = layer / name
            if not path.resolve().is_relative_to(self.path.resolve()):
                raise self.damaged(f"{name} is a link to somewhere outside it")
            if path.is_file():
                try:
                    return path.read_bytes()
                except FileNotFoundError:
                    continue  # It has just been moved to the next layer.
        return None

    def _read_manifest(self) -> Manifest:
        content = self._read_newest(MANIFEST)
        if content is None:
            if (self.path / WORK).is_dir():
                raise InputError(f"{self.path} has no finished model yet. Run its build again to resume it.")
            raise InputError(
                f"{self.path} is not a bundle: it has no {MANIFEST}. Give the folder that `edgebean build` wrote."
            )
        try:
            fields = json.loads(content)
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has bundle format {fields['format_version']}, and this edgebean reads up to "
                    f"{FORMAT_VERSION}. Upgrade edgebean."
                )
            manifest = Manifest.model_validate(fields)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise self.damaged(f'{MANIFEST} has a missing or wrong "{place}"') from None
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self.damaged(f"{MANIFEST} is not an edgebean manifest") from None
        # These are printed, where a control character would command the terminal.
        if any(unicodedata.category(letter) == "Cc" for letter in "".join([*manifest.labels, *manifest.targets])):
            raise self.damaged("a label or a target's name has a control character")
        return manifest

    def damaged(self, cause: str) -> InputError:
        return InputError(f"The bundle {self.path} is damaged: {cause}.\nCopy it again from its source, or build anew.")
