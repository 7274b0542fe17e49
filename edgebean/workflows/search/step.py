"""A search from its options to its winner.

Candidates are timed untrained. Those that fit get a short training in the order that Optuna proposes, and the best
of them a longer one. Only the validation split is scored.
"""

import logging
import math
import os
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna

from edgebean.bundle.reading import Bundle
from edgebean.bundle.writing import Draft
from edgebean.data.dataset import Dataset
from edgebean.device.connection import connect
from edgebean.device.transports import LOCAL
from edgebean.errors import InputError, QualityError
from edgebean.evaluate.studies import Candidate, Search
from edgebean.profiles import Profile
from edgebean.report.study import study_page
from edgebean.train.recipe import Recipe
from edgebean.workflows.search.race import OPENERS, Race
from edgebean.workflows.search.space import KEYS
from edgebean.workflows.search.timing import profile_to_time
from edgebean.workflows.study.folder import EPSILON, Split, StudyFolder, key_of

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 30.0


@dataclass(frozen=True)
class Budget:
    ms: float
    device: str = LOCAL
    minutes: float = DEFAULT_MINUTES


def budget_of(ms: float | None, device: str | None, minutes: float | None, start_from: object) -> Budget | None:
    if ms is None:
        if device is not None or minutes is not None:
            raise InputError("--device and --search-minutes belong to a search. Add --budget-ms, or leave them out.")
        return None
    budget = Budget(ms, device or LOCAL, DEFAULT_MINUTES if minutes is None else minutes)
    for option, value in (("--budget-ms", budget.ms), ("--search-minutes", budget.minutes)):
        if not 0 < value < math.inf:
            raise InputError(f"{option} is {value:g}. Give a number above 0.")
    if start_from is not None:
        raise InputError("--from keeps a bundle's network, and --budget-ms chooses one. Give that bundle as --teacher.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        # The time limit would stop the first process in the middle of a step that the others wait on.
        raise InputError("A search runs in one process. Start `build --budget-ms` without torchrun.")
    return budget


def search_recipe(
    dataset: Dataset,
    recipe: Recipe,
    work: Path,
    budget: Budget,
    profiles: Sequence[Profile],
    fixed: Collection[str] = (),
    teacher: Bundle | None = None,
) -> tuple[Recipe, Search]:
    """`recipe` with the winner's backbone, stages, width and size. The keys in `fixed` stay. It resumes from `work`."""
    fixed, split = sorted(set(fixed) & set(KEYS)), Split.on_validation(dataset, teacher)
    folder = StudyFolder(work / "search")
    with connect(budget.device) as session:
        profile, machine = profile_to_time(session, profiles), session.identity
        timed_on = profile.model_dump(), machine.unit, machine.power_mode
        name = key_of(recipe.model_dump(), split.key, budget.ms, fixed, timed_on)
        sampler = optuna.samplers.TPESampler(n_startup_trials=OPENERS, seed=recipe.seed)
        race = Race(folder.optuna_study(f"search-{name}", sampler), split, recipe, budget.ms, budget.minutes)
        session.take_turn()
        all_timed = race.time(session, profile, fixed)
    where = machine.board or machine.cpu
    if not race.fitting():
        if not all_timed:
            raise _too_short(budget, "found a network that fits")
        # The timings go, so that the next try sees a device that has become quieter or cooler.
        shutil.rmtree(folder.path)
        raise _nothing_fits(race.candidates, budget.ms, where)
    all_tried, all_final = race.first_round(), race.final()
    winner, *others = race.ranked()
    if not winner.rounds:
        if all_tried:
            raise InputError(f"No network that fits could be trained. {race.fitting()[0].error}")
        raise _too_short(budget, "trained a network")
    steps = {"timed": all_timed, "trained": all_tried, "given its longer training": all_final}
    cut_short = None
    if lacking := " or ".join(step for step, done in steps.items() if not done):
        cut_short = f"Not every candidate was {lacking} in {budget.minutes:g} minutes. Raise --search-minutes."
    log.info("search: chose %s, which takes %.2f ms. %s", winner.name, winner.ms, cut_short or "")
    return recipe.model_copy(update=winner.values), Search(
        photos=f"{len(split.scored)} validation photos; float models",
        synthetic=dataset.synthetic,
        epsilon=EPSILON,
        budget_ms=budget.ms,
        device=where,
        target=profile.name,
        minutes=race.clock.minutes_spent,
        cut_short=cut_short,
        round_epochs=race.epochs,
        candidates=[winner, *others],
    )


def keep_search(draft: Draft, search: Search) -> None:
    draft.write("search.json", search.model_dump_json(indent=1).encode())
    draft.write("search.html", study_page(search).encode())


def _nothing_fits(candidates: Sequence[Candidate], budget_ms: float, where: str) -> InputError | QualityError:
    timed = [(each.ms, each.name) for each in candidates if each.ms is not None]
    if not timed:
        return InputError(candidates[0].error)
    ms, name = min(timed)
    return QualityError(
        f"No network runs in {budget_ms:g} ms on {where}. The closest is {name}, which takes {ms:.3f} ms.\n"
        f"Raise --budget-ms to {math.ceil(110 * ms) / 100:g} or more, or use a faster device or target."
    )


def _too_short(budget: Budget, what: str) -> InputError:
    return InputError(
        f"The search's {budget.minutes:g} minutes ended before it had {what}.\n"
        "Run it again with a larger --search-minutes, and it goes on from here."
    )
