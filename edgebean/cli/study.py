"""The `study` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from edgebean import api
from edgebean.cli import render
from edgebean.cli.app import Json, Skip, app
from edgebean.cli.training_options import Data, RecipeName, Seed, Settings, overrides

if TYPE_CHECKING:
    from edgebean.evaluate.studies import Comparison, CrossValidation, GridSearch

study = typer.Typer(help="Cross-validate, search a grid, or compare.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(study, name="study")

Out = Annotated[Path, Option(help="The study's folder. The same command resumes there, or joins in as a worker.")]


@study.command()
def folds(
    data: Data,
    out: Out,
    recipe: RecipeName = None,
    folds: Annotated[int, Option(help="How many.")] = 5,
    seed: Seed = None,
    settings: Settings = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Score a recipe by stratified k-fold cross-validation."""
    result = api.cross_validate(
        data, out, recipe=recipe, folds=folds, skip_unreadable=skip_unreadable, **overrides(settings, seed=seed)
    )
    _show(result, out / "folds.html", as_json)


@study.command()
def grid(
    data: Data,
    out: Out,
    recipe: RecipeName = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="A recipe key and its values. By default: rate, dropout, and a ViT's patch."),
    ] = None,
    grid: Annotated[Path | None, Option(help="A TOML file with a list for each key, in place of --vary.")] = None,
    by: Annotated[str, Option(help="Rank by f1, accuracy or robust.")] = "f1",
    folds: Annotated[
        int | None, Option(help="Score each point on this many folds, not on the validation split.")
    ] = None,
    seed: Seed = None,
    settings: Settings = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Try every combination of some recipe keys, and write the best as a recipe."""
    if vary and grid:
        raise typer.BadParameter("Give --vary or --grid, not both.")
    lists: dict[str, list[str]] = {}
    for key, _, values in (each.partition("=") for each in vary or ()):
        lists.setdefault(key.strip(), []).extend(value.strip() for value in values.split(",") if value.strip())
    options = overrides(settings, seed=seed)
    result = api.grid_search(
        data, out, recipe=recipe, grid=lists or grid, by=by, folds=folds, skip_unreadable=skip_unreadable, **options
    )
    _show(result, out / "grid.html", as_json)
    if not as_json:
        print(f"The best point, for --recipe: {out / 'best.toml'}")


@study.command()
def compare(
    data: Data,
    out: Out,
    recipe: Annotated[list[str] | None, Option(help="A recipe to train on each fold. Give two or more.")] = None,
    bundle: Annotated[list[Path] | None, Option(help="A bundle to score as it ships. Give two or more.")] = None,
    folds: Annotated[int, Option(help="For recipes: how many folds.")] = 5,
    target: Annotated[str, Option(help="For bundles: which target's file to score.")] = "cpu",
    split: Annotated[str | None, Option(help="For bundles: use this split of DATA, val or test.")] = None,
    seed: Seed = None,
    settings: Settings = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Set recipes or bundles against the first one, with a paired significance test."""
    result = api.compare(
        data,
        out,
        recipes=recipe or (),
        bundles=bundle or (),
        folds=folds,
        target=target,
        split=split,
        skip_unreadable=skip_unreadable,
        **overrides(settings, seed=seed),
    )
    _show(result, out / "compare.html", as_json)


def _show(result: "CrossValidation | GridSearch | Comparison", page: Path, as_json: bool) -> None:
    from edgebean.report.study_tables import summary_of

    if as_json:
        print(result.model_dump_json())
        return
    summary = summary_of(result)
    render.table(summary.header, summary.rows)
    print("", *summary.answers, *summary.notes, f"\nReport: {page}", sep="\n")
