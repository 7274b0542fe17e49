"""Attack an ONNX file at several strengths. Every picture is whole bytes, and every answer is the file's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import floor

import numpy as np
import torch
from torch import Tensor

from edgebean.attacks.gradient import Until, apgd, fgsm, pgd
from edgebean.attacks.square import square
from edgebean.data.parallel import map_in_order
from edgebean.errors import InputError
from edgebean.evaluate.effort import Attacks
from edgebean.evaluate.results import WORST, Robustness, in_levels
from edgebean.evaluate.subject import Subject, as_bytes
from edgebean.progress import track
from edgebean.train.network import as_batch

EPSILONS = (1 / 255, 2 / 255, 4 / 255, 8 / 255, 0.05)
# With no gradients, Square takes the other attacks' time too.
LONE_SQUARE_FACTOR = 4
# Rounding moves a few borderline photos either way, so one attack must beat another by more to count.
CHANCE_SHARE, CHANCE_PHOTOS = 0.05, 1
ONE_STEP_GAP = 0.5
UNBOUNDED_LEVELS, UNBOUNDED_PHOTOS = 128, 8

# From uint8 pictures, their classes and each one's ε in levels, to the attacked pictures.
Attack = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def whole_levels(epsilon: float) -> int:
    """Pixels are bytes, so an attack can use whole 255ths only. 0.0078, as people type 2/255, counts as two."""
    if not 0.99 <= epsilon * 255 <= 64:
        raise InputError(f"An epsilon of {epsilon:g} is outside 1/255 to 64/255. Pixels run from 0 to 1: try 2/255.")
    return floor(epsilon * 255 + 0.05)


@dataclass
class Outcome:
    rows: list[Robustness] = field(default_factory=list)
    masked_gradients: list[str] = field(default_factory=list)
    # Each picture that fooled the file, with the numbers of its photo and its ε.
    fooling: list[tuple[int, int, np.ndarray]] = field(default_factory=list)


class Siege:
    """Every attack on one file. A table here has a row for each photo and a column for each ε: did it survive?"""

    def __init__(
        self, subject: Subject, inputs: np.ndarray, classes: np.ndarray, epsilons: Sequence[float], batch: int
    ) -> None:
        self._subject, self._inputs, self._classes, self._batch = subject, inputs, classes, batch
        self._epsilons, self._levels = epsilons, np.array([whole_levels(epsilon) for epsilon in epsilons])
        self._right = subject.logits(inputs).argmax(1) == classes
        self._untouched = np.repeat(self._right[:, None], len(epsilons), 1)
        self._outcome = Outcome()

    def run(self, attacks: Attacks, on_float: Outcome | None = None) -> Outcome:
        """Rounding can hide a gradient, so the pictures that fooled the float model count towards the worst too."""
        tables, queries = {}, attacks.square_queries
        if self._subject.twin is None:
            queries *= LONE_SQUARE_FACTOR
        else:
            tables["fgsm"] = guess = self._fgsm()
            for method, steps in ((pgd, attacks.pgd_steps), (apgd, attacks.apgd_steps)):
                name = f"{method.__name__}-{steps}"
                tables[name] = guess = self._search(name, self._with_gradients(method, steps, attacks.until), guess)
        blind = {"Square": self._search("square", partial(self._square, queries), self._untouched)}
        if on_float:
            blind["The float model's attack"] = self._transfer(on_float)
        if tables:
            self._outcome.masked_gradients = self._signs_of_masking(*tables.values(), blind, attacks.pgd_steps)
        tables[f"square-{queries}"] = blind["Square"]
        tables[WORST] = np.logical_and.accumulate(np.all([*tables.values(), *blind.values()], 0), 1)
        self._outcome.rows = [
            Robustness(attack=name, epsilon=epsilon, accuracy=table[:, column].mean(), count=len(table))
            for column, epsilon in enumerate(self._epsilons)
            for name, table in tables.items()
        ]
        return self._outcome

    def _search(self, name: str, attack: Attack, guess: np.ndarray) -> np.ndarray:
        """Find the least ε that fools each photo. It is taken to survive any ε under one that it has survived.

        Only a failed attack uses all of its steps. Starting just under the guess makes about one fail for each photo.
        """
        start = np.logical_and.accumulate(guess, 1).sum(1) - 1
        survived, fooled_at = np.zeros_like(start), self._untouched.sum(1)
        while len(undecided := np.flatnonzero(survived < fooled_at)):
            for photos in track(self._batches(undecided), f"Attacking with {name}"):
                columns = np.clip(start[photos], survived[photos], fooled_at[photos] - 1)
                pictures = attack(self._inputs[photos], self._classes[photos], self._levels[columns])
                held = self._holds(photos, pictures)
                survived[photos[held]], fooled_at[photos[~held]] = columns[held] + 1, columns[~held]
                self._outcome.fooling += zip(photos[~held], columns[~held], pictures[~held], strict=True)
        return np.arange(len(self._levels)) < survived[:, None]

    def _fgsm(self) -> np.ndarray:
        """One gradient serves every ε. Each is tried, because a longer step can do less harm than a shorter one."""
        table, longest = self._untouched.copy(), self._levels[-1] / 255
        for photos in self._batches(np.flatnonzero(self._right)):
            clean = self._inputs[photos].astype(np.int16)
            step = as_bytes(
                fgsm(self._subject.differentiable, *self._tensors(self._inputs[photos], self._classes[photos]), longest)
            )
            for column, levels in enumerate(self._levels):
                table[photos, column] = self._holds(photos, step.clip(clean - levels, clean + levels).astype(np.uint8))
        return table

    def _square(self, queries: int, inputs: np.ndarray, classes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        jobs = zip(inputs, classes, levels, strict=True)
        return np.stack(list(map_in_order(lambda job: square(self._subject.run, *job, queries), jobs)))

    def _transfer(self, source: Outcome) -> np.ndarray:
        table = self._untouched.copy()
        for photo, column, picture in source.fooling:
            if table[photo, column] and self._subject.run(picture).argmax() != self._classes[photo]:
                table[photo, column:] = False
        return table

    def _signs_of_masking(
        self, by_fgsm: np.ndarray, by_pgd: np.ndarray, by_apgd: np.ndarray, blind: dict[str, np.ndarray], steps: int
    ) -> list[str]:
        iterated, count, signs = by_pgd & by_apgd, len(by_pgd), []
        for name, table in {"One step of FGSM": by_fgsm, **blind}.items():
            missed = (iterated & ~table).sum(0)
            if missed.max() > max(CHANCE_PHOTOS, CHANCE_SHARE * count):
                epsilon = in_levels(self._epsilons[missed.argmax()])
                signs.append(f"{name} fools {missed.max()} of {count} photos that PGD and APGD miss, at ε = {epsilon}.")
        if (one_step := by_fgsm[:, -1].mean()) - (many := iterated[:, -1].mean()) > ONE_STEP_GAP:
            signs.append(
                f"At ε = {in_levels(self._epsilons[-1])}, FGSM leaves {one_step:.0%} right and more steps leave "
                f"{many:.0%}: the model has learnt to beat one step only."
            )
        photos = np.flatnonzero(iterated[:, -1])[: min(UNBOUNDED_PHOTOS, self._batch)]
        if len(photos):
            attack = self._with_gradients(pgd, steps, Until.FOOLED)
            pictures = attack(self._inputs[photos], self._classes[photos], np.full(len(photos), UNBOUNDED_LEVELS))
            if (held := self._holds(photos, pictures).sum()) > CHANCE_PHOTOS:
                signs.append(f"PGD fails on {held} of {len(photos)} photos even at ε = 0.5, which can erase any leaf.")
        return signs

    def _with_gradients(self, method: Callable[..., Tensor], steps: int, until: Until) -> Attack:
        return lambda inputs, classes, levels: as_bytes(
            method(
                self._subject.differentiable,
                *self._tensors(inputs, classes),
                torch.from_numpy(levels / 255),
                steps,
                until,
            )
        )

    def _tensors(self, inputs: np.ndarray, classes: np.ndarray) -> tuple[Tensor, Tensor]:
        return as_batch(inputs, self._subject.device), torch.from_numpy(classes).to(self._subject.device)

    def _holds(self, photos: np.ndarray, pictures: np.ndarray) -> np.ndarray:
        return self._subject.logits(pictures).argmax(1) == self._classes[photos]

    def _batches(self, photos: np.ndarray) -> list[np.ndarray]:
        return [photos[start : start + self._batch] for start in range(0, len(photos), self._batch)]
