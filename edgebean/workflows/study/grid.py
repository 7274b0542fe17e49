"""A grid of recipes, and each point of it as an Optuna trial."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

import optuna
from optuna.trial import TrialState

from edgebean.errors import InputError
from edgebean.evaluate.studies import GridPoint, spreads
from edgebean.settings import require_known_keys
from edgebean.train.recipe import Recipe
from edgebean.workflows.study.folder import Split, StudyFolder, key_of

log = logging.getLogger(__name__)

MOST_POINTS = 1000
PAPER_GRID = {"learning_rate": (0.001, 0.003, 0.005), "patch": (16, 32), "dropout": (0.1, 0.2, 0.3)}


def paper_grid(recipe: Recipe) -> dict[str, Sequence[Any]]:
    has_patches = recipe.patch or "_patch" in recipe.backbone
    return {key: values for key, values in PAPER_GRID.items() if key != "patch" or has_patches}


def points_of(grid: Mapping[str, Any]) -> list[dict[str, Any]]:
    require_known_keys(Recipe, grid, "The grid")
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise InputError(
                f'The grid gives "{key}" no list of values. Write it as {key} = [a, b], or --vary {key}=a,b.'
            )
    if (count := prod(map(len, grid.values()))) > MOST_POINTS:
        raise InputError(f"The grid has {count:,} points, and the limit is {MOST_POINTS:,}. Vary fewer keys or values.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def try_points(
    folder: StudyFolder, recipes: Sequence[Recipe], keys: Sequence[str], splits: Sequence[Split], by: str
) -> list[GridPoint]:
    """A point that fails is noted and passed over, and the next run tries it again."""
    points = [GridPoint(values={key: recipe.model_dump(mode="json")[key] for key in keys}) for recipe in recipes]
    name = f"grid-{key_of([recipe.model_dump() for recipe in recipes], [split.key for split in splits], by)}"
    # Optuna takes no lists, such as `augment`.
    params = [{key: _plain(value) for key, value in point.values.items()} for point in points]
    choices = {key: list(dict.fromkeys(each[key] for each in params)) for key in keys}

    def attempt(number: int) -> None:
        point, title = points[number], f"point {number + 1}/{len(points)}: {json.dumps(points[number].values)}"

        def measure() -> float:
            point.figures = spreads([folder.run(recipes[number], split, title) for split in splits])
            return point.figures[by].mean

        def objective(trial: optuna.Trial) -> float:
            for key in keys:
                trial.suggest_categorical(key, choices[key])
            return measure()

        # Over the whole grid, the sampler would never return to an interrupted point, and workers could pick the same.
        study = folder.optuna_study(name, optuna.samplers.GridSampler({key: [params[number][key]] for key in keys}))
        earlier = [trial for trial in study.get_trials(deepcopy=False) if trial.params == params[number]]
        for trial in earlier:
            if trial.state == TrialState.RUNNING:
                study.tell(trial.number, state=TrialState.FAIL)  # This worker has the claim, so that one is dead.
        try:
            if any(trial.state == TrialState.COMPLETE for trial in earlier):
                measure()
            else:
                study.optimize(objective, n_trials=1)
        except InputError as error:
            point.error = str(error)
            log.warning("%s failed. %s", title, error)

    folder.share({f"{name}-{number}": partial(attempt, number) for number in range(len(points))})
    return points


def _plain(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list) else value
