"""From the arguments of `build` and its steps to a recipe, a starting bundle and a teacher."""

import re
from pathlib import Path
from typing import Any

from edgebean.bundle.reading import Bundle
from edgebean.compress.presets import load_preset
from edgebean.errors import InputError
from edgebean.places import Place
from edgebean.train.backbones import cached_weights
from edgebean.train.recipe import TIMM_NAME, Recipe, load_recipe


def starting_point(
    start_from: Place | None, out: Place, recipe: Place | None, options: dict[str, Any]
) -> tuple[Bundle | None, Recipe]:
    start = None if start_from is None else Bundle(start_from)
    if start and start.path.resolve() == Path(out).resolve():
        raise InputError(
            "--from and --out are the same bundle. Give a new --out, so that the old one stays a baseline."
        )
    settings = load_recipe(recipe, options, base=start.manifest.recipe if start else None)
    load_preset(settings.calibration)
    if start:
        refuse_unasked_download(start, settings, options)
    return start, settings


def refuse_unasked_download(bundle: Bundle, settings: Recipe, options: dict[str, Any]) -> None:
    """A bundle may come from a stranger, so its recipe alone fetches nothing that a default build would not."""
    name = settings.teacher
    if name and "teacher" not in options and name == bundle.manifest.recipe.get("teacher") and _is_foreign(name):
        raise InputError(
            f"{bundle.path} was taught by {name}, whose weights are not on this machine.\n"
            f"Add --teacher {name} to download them."
        )


def _is_foreign(teacher: str) -> bool:
    return teacher != load_recipe(None, {}).teacher and not cached_weights(teacher)


def chosen_teacher(teacher: Place | None, options: dict[str, Any]) -> tuple[Bundle | None, dict[str, Any]]:
    """A timm name joins the recipe. A bundle does not, since a manifest never names a file outside itself."""
    if teacher is None:
        return None, options
    if isinstance(teacher, str) and not Path(teacher).exists() and re.fullmatch(TIMM_NAME, teacher):
        return None, options | {"teacher": teacher}
    return Bundle(teacher), options | {"teacher": None}
