"""Target profiles: what a kind of device needs of a model."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StringConstraints, ValidationInfo, field_validator

from edgebean.errors import InputError
from edgebean.runtime.versions import is_within, version_of
from edgebean.settings import Settings, locate, read_toml, shipped, validate

CPU, ANDROID = "cpu", "android"
# Each JetPack's TensorRT holds until the next row.
JETPACKS = {"4.6": "8.2", "5.1": "8.5", "6.0": "8.6", "6.1": "10.3", "7.0": "10.13", "7.2.2": "11.0"}
BUNDLE_FOLDERS = ("weights", "graphs", "reference")
# The Snapdragon 865 has no HTP, yet Qualcomm's compiler accepts it.
SOCS_WITHOUT_HTP = (21,)

Version = Annotated[str, StringConstraints(pattern=r"^\d+(\.\d+)*$")]
Provider = Literal["qnn", "nnapi", "cpu"]


class Profile(Settings):
    # It names a folder of the bundle.
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]*$")
    description: str = ""
    backend: Literal["onnxruntime", "tensorrt", "android"]
    # As in a board's device tree, or a phone's ro.soc.model. With none, any machine fits.
    chip: str | None = None
    int8: bool = True
    # The oldest and the newest that the graphs must suit.
    tensorrt: tuple[Version, Version] = ("8.2", "11")
    # For QNN: Qualcomm's number for the chip, and the version of its NPU.
    soc_model: int | None = Field(None, ge=1)
    htp: int | None = Field(None, ge=68)
    # What ONNX Runtime can run on in a phone.
    providers: tuple[Provider, ...] = ("cpu",)

    @field_validator("name")
    @classmethod
    def _leave_the_bundles_own_folders(cls, name: str) -> str:
        if name in BUNDLE_FOLDERS:
            raise ValueError("every bundle has a folder of that name")
        return name

    @field_validator("int8")
    @classmethod
    def _keep_int8_off_tensorrt(cls, int8: bool, earlier: ValidationInfo) -> bool:
        if not int8 and earlier.data.get("backend") not in ("tensorrt", None):
            raise ValueError('only backend = "tensorrt" can do without INT8')
        return int8

    @field_validator("tensorrt")
    @classmethod
    def _span_some_version(cls, span: tuple[str, str]) -> tuple[str, str]:
        if not is_within(span[0], span):
            raise ValueError("give the oldest version first")
        return span

    @field_validator("providers")
    @classmethod
    def _suit_the_chip(cls, providers: tuple[Provider, ...], earlier: ValidationInfo) -> tuple[Provider, ...]:
        backend, soc_model, htp = map(earlier.data.get, ("backend", "soc_model", "htp"))
        if backend not in (ANDROID, None) and providers != (CPU,):
            raise ValueError('only backend = "android" has providers')
        if "qnn" in providers and soc_model in SOCS_WITHOUT_HTP:
            raise ValueError('that chip has no NPU that QNN can use; list "nnapi" and "cpu"')
        if "qnn" in providers and not (soc_model and htp):
            raise ValueError('"qnn" needs soc_model and htp')
        return providers

    @property
    def scheme(self) -> str | None:
        """The quantization scheme that it needs, if any."""
        return CPU if self.backend == "onnxruntime" else self.backend if self.int8 else None

    @property
    def accelerators(self) -> list[Provider]:
        return [provider for provider in dict.fromkeys(self.providers) if provider != CPU]

    def at(self, version: str) -> "Profile":
        """The same, with graphs that need this JetPack or TensorRT at least. Their numbers do not overlap."""
        if self.backend != "tensorrt" or not re.fullmatch(r"\d+(\.\d+)*", version):
            raise InputError(
                f'"{self.name}@{version}" is no target. Only a TensorRT target takes a version, such as @6.2.'
            )
        wanted = version
        if version_of(version) < (8,):
            known = [tensorrt for jetpack, tensorrt in JETPACKS.items() if version_of(jetpack) <= version_of(version)]
            wanted = known[-1] if known else "0"
        oldest, newest = self.tensorrt
        if not is_within(wanted, self.tensorrt):
            raise InputError(
                f"{self.name} runs TensorRT {oldest} to {newest}, and {version} is neither among those nor a JetPack "
                "with one. Choose the board's own target, or write a profile."
            )
        return self.model_copy(update={"tensorrt": ("{}.{}".format(*version_of(wanted)), newest)})


def provider_file(target: str, provider: str) -> str:
    """Where a phone's folder has the graph for this provider."""
    return f"{target}/model.onnx" if provider == CPU else f"{target}/model.{provider}.onnx"


def context_file(target: str) -> str:
    """Where a phone's folder has its QNN graph as Qualcomm's compiler left it."""
    return f"{target}/model.qnn.context.onnx"


def load_profile(target: str | Path) -> Profile:
    """A shipped name or a TOML file, with an optional @VERSION."""
    name, at, version = (str(target), "", "") if Path(target).is_file() else str(target).partition("@")
    path = locate(name, shipped("targets"), "target")
    profile = validate(Profile, {"name": path.stem.lower(), **read_toml(path)}, path)
    if profile.name == CPU and profile.backend != "onnxruntime":
        raise InputError(f'{path} cannot be named "cpu", which every bundle has. Give it another name.')
    return profile.at(version) if at else profile


def profiles_for(targets: Iterable[str | Path]) -> list[Profile]:
    """The profiles of these targets, after `cpu`, which is always built."""
    profiles: dict[str, Profile] = {}
    for profile in map(load_profile, [CPU, *targets]):
        if profiles.setdefault(profile.name, profile) != profile:
            raise InputError(f"{profile.name} is given twice, and differently. Give it once, at its oldest version.")
    return list(profiles.values())


def schemes_of(profiles: Iterable[Profile]) -> list[str]:
    return list(dict.fromkeys(profile.scheme for profile in profiles if profile.scheme))


def list_targets() -> list[Profile]:
    """Every target that ships with edgebean."""
    return [load_profile(path.stem) for path in sorted(shipped("targets").glob("*.toml"))]


def target_for_phone(chip: str | None) -> Profile:
    """The shipped target for a phone's chip, or else the one for any phone."""
    phones = {profile.chip: profile for profile in list_targets() if profile.backend == ANDROID}
    return phones.get(chip, phones[None])
