"""The three kinds of study. No recipe is ever scored on the test split."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from edgebean.data.dataset import Dataset, load_dataset
from edgebean.errors import InputError, closest
from edgebean.evaluate.studies import METRICS, Comparison, CrossValidation, GridSearch, Run, pooled_score, spreads
from edgebean.places import Place, as_paths
from edgebean.profiles import CPU
from edgebean.report.study import study_page
from edgebean.settings import read_toml
from edgebean.train.recipe import Recipe, load_recipe
from edgebean.workflows.study.folder import EPSILON, Split, StudyFolder, run_key
from edgebean.workflows.study.folds import make_folds, require_fold_count
from edgebean.workflows.study.grid import paper_grid, points_of, try_points
from edgebean.workflows.study.pairs import FOLD_TEST, compare_bundles, contenders_of

BEST_RECIPE = "best.toml"


def cross_validate(
    data: Place | Sequence[Place],
    out: Place,
    *,
    recipe: Place | None = None,
    folds: int = 5,
    skip_unreadable: bool = False,
    **options: Any,
) -> CrossValidation:
    """Train a float model for each fold. `options` override the recipe's keys. The same call resumes, or joins in."""
    require_fold_count(folds)
    folder, settings = StudyFolder(Path(out)), load_recipe(recipe, options)
    dataset = _load(data, settings, skip_unreadable)
    splits, _ = make_folds(dataset, folds, settings.seed)
    (runs,) = _run_folds(folder, {str(recipe or "default"): settings}, splits)
    result = CrossValidation(
        **_conditions(splits), recipe=settings.model_dump(), figures=spreads(runs), pooled=pooled_score(runs)
    )
    _store(folder, "folds", result)
    return result


def grid_search(
    data: Place | Sequence[Place],
    out: Place,
    *,
    recipe: Place | None = None,
    grid: Mapping[str, Sequence[Any]] | Place | None = None,
    by: str = "f1",
    folds: int | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> GridSearch:
    """Train each point of `grid`, and rank them on the validation split, or over `folds`.

    `grid` maps recipe keys to their values, or names a TOML file that does. The same call resumes, or joins in.
    """
    if by not in METRICS:
        raise InputError(f'There is no metric "{by}".{closest(by, METRICS)} Choose one of {", ".join(METRICS)}.')
    if folds is not None:
        require_fold_count(folds)
    folder, base = StudyFolder(Path(out)), load_recipe(recipe, options)
    varied = read_toml(Path(grid)) if isinstance(grid, str | Path) else grid
    if varied is None:
        varied = {key: values for key, values in paper_grid(base).items() if key not in options}
    if not varied:
        raise InputError("The grid varies nothing. Name a recipe key and its values, as in --vary dropout=0.1,0.3.")
    if fixed := sorted(set(varied) & set(options)):
        raise InputError(f'"{fixed[0]}" is both set and varied. Leave out one of the two.')
    recipes = list(dict.fromkeys(load_recipe(recipe, options | point) for point in points_of(varied)))
    dataset = _load(data, base, skip_unreadable)
    splits = [Split.on_validation(dataset)] if folds is None else make_folds(dataset, folds, base.seed)[0]
    points = try_points(folder, recipes, list(varied), splits, by)
    if all(point.error for point in points):
        raise InputError(f"Every point of the grid failed. The first: {points[0].error}")

    def merit(number: int) -> list[float]:
        # Ties are common on a small split.
        figures = points[number].figures
        return [figures[metric].mean for metric in (by, *METRICS) if figures]

    order = sorted(range(len(points)), key=merit, reverse=True)
    result = GridSearch(
        **_conditions(splits),
        by=by,
        points=[points[number] for number in order],
        best_recipe=recipes[order[0]].model_dump(),
    )
    folder.write(BEST_RECIPE, as_toml(recipes[order[0]]))
    _store(folder, "grid", result)
    return result


def compare(
    data: Place | Sequence[Place],
    out: Place,
    *,
    recipes: Sequence[Place] = (),
    bundles: Sequence[Place] = (),
    folds: int = 5,
    target: str = CPU,
    split: str | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> Comparison:
    """Set each of `recipes`, or of `bundles`, against the first, with a paired test.

    Recipes train on the same `folds`, each with `options`. Bundles answer with `target`'s file, on photos of `split`.
    """
    names = list(dict.fromkeys(map(str, recipes or bundles)))
    if len(names) < 2 or (recipes and bundles):
        raise InputError("Give two or more different --recipe, or two or more different --bundle, but not both kinds.")
    folder = StudyFolder(Path(out))
    if bundles:
        root, *more = as_paths(data)
        if more or options:
            raise InputError("Bundles are compared as they are, on one DATA. Leave out --set and the other folders.")
        result = compare_bundles([Path(name) for name in names], root, target, split, skip_unreadable)
    else:
        if split or target != CPU:
            raise InputError("Recipes are compared in float, on folds. Leave out --split and --target.")
        require_fold_count(folds)
        settings = {name: load_recipe(name, options) for name in names}
        first = settings[names[0]]
        splits, groups = make_folds(_load(data, first, skip_unreadable), folds, first.seed)
        contenders = contenders_of(names, _run_folds(folder, settings, splits), groups)
        result = Comparison(**_conditions(splits), test=FOLD_TEST, contenders=contenders)
    _store(folder, "compare", result)
    return result


def as_toml(recipe: Recipe) -> str:
    values = dict.fromkeys(load_recipe(None, {}).model_dump(exclude_none=True), "none")
    values |= recipe.model_dump(exclude_none=True)
    # JSON's numbers, strings and lists are TOML's too.
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())


def _load(data: Place | Sequence[Place], recipe: Recipe, skip_unreadable: bool) -> Dataset:
    """As `build` loads it, so that both hold out the same test photos."""
    return load_dataset(as_paths(data), recipe.size, recipe.seed, skip_unreadable=skip_unreadable)


def _run_folds(folder: StudyFolder, recipes: Mapping[str, Recipe], splits: Sequence[Split]) -> list[list[Run]]:
    def attempt(name: str, number: int) -> None:
        title = f"{name}, fold {number + 1}/{len(splits)}"
        try:
            folder.run(recipes[name], splits[number], title)
        except InputError as error:
            raise InputError(f"{title}: {error}\nFinished folds are kept in {folder.path}.") from None

    # Fold by fold, so that a recipe which cannot train is found early.
    folder.share(
        {
            run_key(recipe, split): partial(attempt, name, number)
            for number, split in enumerate(splits)
            for name, recipe in recipes.items()
        }
    )
    return [[folder.run(recipe, split) for split in splits] for recipe in recipes.values()]


def _conditions(splits: Sequence[Split]) -> dict[str, Any]:
    count = sum(len(split.scored) for split in splits)
    photos = f"{count} photos in {len(splits)} folds" if len(splits) > 1 else f"{count} validation photos"
    return {"photos": f"{photos}; float models", "synthetic": splits[0].dataset.synthetic, "epsilon": EPSILON}


def _store(folder: StudyFolder, name: str, result: CrossValidation | GridSearch | Comparison) -> None:
    folder.write(f"{name}.json", result)
    folder.write(f"{name}.html", study_page(result))
