"""Text files that users write, such as recipes, calibration presets, target profiles and limits."""

import tomllib
from collections.abc import Iterable, Mapping
from json import detect_encoding
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from edgebean.errors import InputError, closest


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


S = TypeVar("S", bound=Settings)


def shipped(name: str) -> Path:
    """A folder of shipped files: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def locate(name_or_path: str | Path, presets: Path, kind: str) -> Path:
    """The shipped file of this name, or else the user's own file."""
    known = {path.stem: path for path in sorted(presets.glob("*.toml"))}
    name = str(name_or_path)
    if name in known:
        return known[name]
    if Path(name).is_file():
        return Path(name)
    raise InputError(
        f'There is no {kind} "{name}".{closest(name, known)}\nChoose one of {", ".join(known)}, or give a TOML file.'
    )


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        text = content.decode(detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it again as UTF-8: in Excel, as "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    # Text copied from a web page has no-break spaces, which look like plain ones.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def read_fraction(text: str) -> float:
    numerator, _, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f'"{text}" is not a number such as 0.008 or 2/255') from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}.\nWrite each line as key = 1.5 or key = "text".') from None


def require_known_keys(model: type[Settings], keys: Iterable[str], source: object) -> None:
    for key in keys:
        if key not in model.model_fields:
            hint = closest(key, model.model_fields) or f" The keys are {', '.join(model.model_fields)}."
            raise InputError(f'{source}: "{key}" is not a known key.{hint} Rename or remove it.')


def validate(model: type[S], values: Mapping[str, Any], source: object) -> S:
    require_known_keys(model, values, source)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "missing":
                problems.append(f'{source}: "{key}" is missing. Add it.')
            else:
                problems.append(f"{source}: {key} = {problem['input']!r} does not fit. {problem['msg']}.")
        raise InputError("\n".join(problems)) from None
