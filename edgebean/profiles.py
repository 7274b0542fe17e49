"""Target profiles: what a kind of device needs of a model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import Field

from edgebean.settings import Settings, locate, read_toml, shipped, validate

CPU = "cpu"


class Profile(Settings):
    # It names a folder of the bundle.
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]*$")
    description: str = ""
    backend: Literal["onnxruntime"]

    @property
    def scheme(self) -> str:
        """The quantization scheme that the backend runs."""
        return {"onnxruntime": "cpu"}[self.backend]


def load_profile(target: str | Path) -> Profile:
    path = locate(target, shipped("targets"), "target")
    return validate(Profile, {"name": path.stem, **read_toml(path)}, path)


def profiles_for(targets: Iterable[str | Path]) -> list[Profile]:
    """The profiles of these targets, after `cpu`, which is always built."""
    return list({profile.name: profile for profile in map(load_profile, [CPU, *targets])}.values())


def list_targets() -> list[Profile]:
    """Every target that ships with edgebean."""
    return [load_profile(path.stem) for path in sorted(shipped("targets").glob("*.toml"))]
