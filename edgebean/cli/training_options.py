"""The options of every command that trains."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Data = Annotated[list[Path], Argument(help="Folders of class folders, zips of them, or CSV files of paths and labels.")]
RecipeName = Annotated[str | None, Option(help="A recipe's name, or a TOML file.")]
Seed = Annotated[int | None, Option(help="Decides the splits that are made, and all of training.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override any key of the recipe.")]


def overrides(settings: list[str] | None, **named: object) -> dict[str, Any]:
    from edgebean.settings import require_known_keys
    from edgebean.train.recipe import Recipe

    pairs = [setting.partition("=") for setting in settings or ()]
    options: dict[str, Any] = {key.strip(): value.strip() for key, _, value in pairs}
    require_known_keys(Recipe, options, "--set")
    return options | {key: value for key, value in named.items() if value is not None}
