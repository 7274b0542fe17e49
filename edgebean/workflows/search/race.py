"""A search's steps: time the candidates, train each briefly, and train the best for longer."""

import logging
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from edgebean import cache
from edgebean.device.session import Session
from edgebean.errors import InputError, QualityError
from edgebean.evaluate.studies import METRICS, Candidate
from edgebean.profiles import Profile
from edgebean.train.recipe import Recipe
from edgebean.workflows.search.clock import Clock, TimeUp
from edgebean.workflows.search.space import BACKBONES, KEYS, Values, time_space, values_of
from edgebean.workflows.search.timing import untrained_ms
from edgebean.workflows.study.folder import Split, StudyFolder

log = logging.getLogger(__name__)

# Each round's share of the recipe's epochs.
ROUNDS = (0.07, 0.3)
FINALISTS = 4
SLOWEST_RAMP = 0.9
# So many candidates go in a fixed order, before the sampler has something to go by.
OPENERS = 5


class Race:
    """Each step returns whether it came to its end in time."""

    def __init__(self, study: optuna.Study, split: Split, recipe: Recipe, budget_ms: float, minutes: float) -> None:
        self._study, self._split, self._recipe, self._budget_ms = study, split, recipe, budget_ms
        self._unattacked = replace(split, attacked_photos=0)
        self.clock = Clock(study, minutes)
        self.candidates = [Candidate(**each) for each in study.user_attrs.get("candidates", [])]
        full = recipe.train_epochs(len(split.dataset.split("train")))
        self.epochs = [max(number, round(share * full)) for number, share in enumerate(ROUNDS, 1)]
        # In the host's cache, where a search for another budget or device finds them too.
        self._trainings = StudyFolder(cache.folder(f"searches-{version('edgebean')}"))

    def fitting(self) -> list[Candidate]:
        """Those worth training: the recipe's own first, and then from the slowest, since speed costs accuracy."""
        fits = [each for each in self.candidates if each.ms is not None and each.ms <= self._budget_ms]

        def is_outgrown(candidate: Candidate) -> bool:
            size = candidate.values["size"]
            return size != self._recipe.size and any(
                {**each.values, "size": size} == candidate.values and each.values["size"] > size for each in fits
            )

        own = values_of(self._recipe)
        kept = [each for each in fits if not is_outgrown(each)]
        return sorted(kept, key=lambda each: (each.values != own, -(each.ms or 0)))

    def ranked(self) -> list[Candidate]:
        def standing(each: Candidate) -> tuple[int, float, float]:
            return -len(each.rounds), -self._merit(each.rounds[-1]) if each.rounds else 0, each.ms or math.inf

        return sorted(self.candidates, key=standing)

    def time(self, session: Session, profile: Profile, fixed: Collection[str]) -> bool:
        def ms_of(values: Values) -> float:
            if (candidate := next((each for each in self.candidates if each.values == values), None)) is None:
                candidate = Candidate(values=values)
                with self.clock.spending("timing", may_overrun=not self.fitting()):
                    try:
                        recipe = self._recipe.model_copy(update=values)
                        candidate.ms = untrained_ms(session, profile, self._split.dataset, recipe)
                    except (InputError, QualityError) as error:
                        candidate.error = str(error)
                log.info("search: %s: %s", candidate.name, candidate.error or f"{candidate.ms:.2f} ms")
                self.candidates.append(candidate)
                self._study.set_user_attr("candidates", [each.model_dump() for each in self.candidates])
            return math.inf if candidate.ms is None else candidate.ms

        with suppress(TimeUp):
            time_space(self._recipe, fixed, self._budget_ms, ms_of)
            return True
        return False

    def first_round(self) -> bool:
        for candidate in self.fitting():
            if run := self._trainings.finished(*self._shortened(candidate, 0)):
                self._record(candidate, run.figures())
        with suppress(TimeUp):
            while waiting := [each for each in self.fitting() if not each.rounds and not each.error]:
                with self.clock.spending("first round", may_overrun=not self.ranked()[0].rounds):
                    candidate = self._propose(waiting)
                    self._study.set_user_attr("training", candidate.values)
                    if figures := self._train(candidate, 0):
                        self._record(candidate, figures)
            return True
        return False

    def final(self) -> bool:
        trained = [each for each in self.ranked() if each.rounds]
        # A short training favours quick learners, so the recipe's own network always gets its longer one.
        trained[1:] = sorted(trained[1:], key=lambda each: each.values != values_of(self._recipe))
        with suppress(TimeUp):
            for candidate in trained[:FINALISTS]:
                if run := self._trainings.finished(*self._shortened(candidate, 1)):
                    candidate.rounds.append(run.figures())
                    continue
                with self.clock.spending("final"):
                    candidate.rounds += filter(None, [self._train(candidate, 1)])
            return True
        return False

    def _merit(self, figures: dict[str, float]) -> float:
        if self._recipe.attack == "none" or "robust" not in figures:
            return figures["accuracy"]
        return (figures["accuracy"] + figures["robust"]) / 2

    def _shortened(self, candidate: Candidate, number: int) -> tuple[Recipe, Split]:
        """An attack that reaches its strength within a few epochs stalls every network, and ranks none.

        So the first round has no attack, and in the final it grows at the full training's pace.
        """
        recipe = self._recipe.model_copy(update={**candidate.values, "epochs": self.epochs[number]})
        if number == 0:
            return recipe.model_copy(update={"attack": "none", "reliability": False}), self._unattacked
        ramp = min(SLOWEST_RAMP, self._recipe.attack_ramp / ROUNDS[number])
        return recipe.model_copy(update={"attack_ramp": ramp}), self._split

    def _train(self, candidate: Candidate, number: int) -> dict[str, float] | None:
        title = f"search: {candidate.name}"
        try:
            figures = self._trainings.run(*self._shortened(candidate, number), title).figures()
        except InputError as error:
            candidate.error = str(error)
            log.warning("%s is left out. %s", title, error)
            return None
        log.info("search: %s", "; ".join(f"{METRICS[metric]} {value:.1%}" for metric, value in figures.items()))
        return figures

    def _distributions(self) -> dict[str, BaseDistribution]:
        backbones = sorted({self._recipe.backbone, *BACKBONES})
        low, high = ({key: bound(each.values[key] for each in self.candidates) for key in KEYS} for bound in (min, max))
        return {
            "backbone": CategoricalDistribution(backbones),
            "stages": IntDistribution(low["stages"], high["stages"]),
            "width": FloatDistribution(low["width"], high["width"]),
            "size": IntDistribution(low["size"], high["size"], log=True),
        }

    def _record(self, candidate: Candidate, figures: dict[str, float]) -> None:
        candidate.rounds = [figures]
        if all(trial.params != candidate.values for trial in self._study.get_trials(states=[TrialState.COMPLETE])):
            self._study.add_trial(
                optuna.create_trial(
                    params=candidate.values, distributions=self._distributions(), value=self._merit(figures)
                )
            )

    def _propose(self, waiting: Sequence[Candidate]) -> Candidate:
        """The one that was cut short, or the next opener, or the one nearest to what the sampler asks for."""
        if begun := [each for each in waiting if each.values == self._study.user_attrs.get("training")]:
            return begun[0]
        if sum(bool(each.rounds) for each in self.candidates) < OPENERS:
            return waiting[0]
        trial = self._study.ask(self._distributions())
        # It does not know which networks fit, so it learns from `_record` what was trained in this one's place.
        self._study.tell(trial, state=TrialState.FAIL)
        wish = trial.params

        def distance(values: Values) -> float:
            shape = abs(values["stages"] - wish["stages"]) / 2 + abs(values["width"] - wish["width"])
            return (values["backbone"] != wish["backbone"]) + shape + abs(math.log2(values["size"] / wish["size"]))

        return min(waiting, key=lambda each: distance(each.values))
