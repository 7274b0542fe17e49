"""Attack an ONNX file at several strengths. Every picture is whole bytes, and every answer is the file's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import floor

import numpy as np
import torch
from torch import Tensor

from edgebean.attacks.gradient import apgd, fgsm, pgd
from edgebean.attacks.square import square
from edgebean.data.parallel import map_in_order
from edgebean.errors import InputError
from edgebean.evaluate.effort import Attacks
from edgebean.evaluate.results import WORST, Robustness, in_levels
from edgebean.evaluate.subject import Subject, as_bytes
from edgebean.progress import track
from edgebean.train.network import as_batch

EPSILONS = (1 / 255, 2 / 255, 4 / 255, 8 / 255, 0.05)
# Rounding moves a few borderline photos either way, so one attack must beat another by more to count.
CHANCE_SHARE, CHANCE_PHOTOS = 0.05, 1
# At a small ε, one step falls this far short on many a plain model too.
ONE_STEP_GAP, LONG_STEP_LEVELS = 0.5, 8
UNBOUNDED_LEVELS, UNBOUNDED_PHOTOS = 128, 8

# From uint8 pictures, their classes and each one's ε in levels, to the attacked pictures.
Attack = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# A picture that fooled a file, after the numbers of its photo and its ε.
Fooling = tuple[int, int, np.ndarray]


def whole_levels(epsilon: float) -> int:
    """Pixels are bytes, so an attack can use whole 255ths only. 0.0078, as people type 2/255, counts as two."""
    if not 0.99 <= epsilon * 255 <= 64:
        raise InputError(f"An epsilon of {epsilon:g} is outside 1/255 to 64/255. Pixels run from 0 to 1: try 2/255.")
    return floor(epsilon * 255 + 0.05)


@dataclass(frozen=True)
class Outcome:
    rows: list[Robustness]
    masked_gradients: list[str]
    fooling: list[Fooling]


class Siege:
    """Every attack on one file. A table here has a row for each photo and a column for each ε: did it survive?"""

    def __init__(
        self, subject: Subject, inputs: np.ndarray, classes: np.ndarray, epsilons: Sequence[float], batch: int
    ) -> None:
        self._subject, self._inputs, self._classes, self._batch = subject, inputs, classes, batch
        self._epsilons, self._levels = epsilons, np.array([whole_levels(epsilon) for epsilon in epsilons])
        self._right = subject.logits(inputs).argmax(1) == classes
        self._untouched = np.repeat(self._right[:, None], len(epsilons), 1)
        self._fooling: list[Fooling] = []

    def run(self, attacks: Attacks, on_float: Outcome | None = None) -> Outcome:
        """Rounding can hide a gradient, so the pictures that fooled the float model count towards the worst too."""
        by_fgsm = self._fgsm()
        by_pgd = self._search("PGD", self._with_gradients(pgd, attacks.pgd_steps), by_fgsm)
        by_apgd = self._search("APGD", self._with_gradients(apgd, attacks.apgd_steps), by_pgd)
        by_square = self._search("Square", partial(self._square, attacks.square_queries), self._untouched)
        by_transfer = self._transfer(on_float.fooling if on_float else [])
        tables = {
            "fgsm": by_fgsm,
            f"pgd-{attacks.pgd_steps}": by_pgd,
            f"apgd-{attacks.apgd_steps}": by_apgd,
            f"square-{attacks.square_queries}": by_square,
            WORST: np.logical_and.accumulate(by_fgsm & by_pgd & by_apgd & by_square & by_transfer, 1),
        }
        rows = [
            Robustness(attack=name, epsilon=epsilon, accuracy=table[:, column].mean(), count=len(table))
            for column, epsilon in enumerate(self._epsilons)
            for name, table in tables.items()
        ]
        weaker = {"FGSM": by_fgsm, "Square": by_square, "The float model's attack": by_transfer}
        return Outcome(rows, list(self._signs_of_masking(by_pgd & by_apgd, weaker, attacks.pgd_steps)), self._fooling)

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
                self._fooling += zip(photos[~held], columns[~held], pictures[~held], strict=True)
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

    def _transfer(self, fooling: list[Fooling]) -> np.ndarray:
        table = self._untouched.copy()
        for photo, column, picture in fooling:
            if table[photo, column] and self._subject.run(picture).argmax() != self._classes[photo]:
                table[photo, column:] = False
        return table

    def _signs_of_masking(self, iterated: np.ndarray, weaker: dict[str, np.ndarray], steps: int) -> Iterator[str]:
        """With honest gradients, PGD and APGD beat the `weaker` attacks, and always win if ε is large enough."""
        for name, table in weaker.items():
            missed, count = (iterated & ~table).sum(0), len(table)
            if missed.max() > max(CHANCE_PHOTOS, CHANCE_SHARE * count):
                epsilon = in_levels(self._epsilons[missed.argmax()])
                yield f"{name} fools {missed.max()} of {count} photos that PGD and APGD miss, at ε = {epsilon}."
        one_step, many = weaker["FGSM"][:, -1].mean(), iterated[:, -1].mean()
        if self._levels[-1] >= LONG_STEP_LEVELS and one_step - many > ONE_STEP_GAP:
            yield (
                f"At ε = {in_levels(self._epsilons[-1])}, FGSM leaves {one_step:.0%} right and more steps leave "
                f"{many:.0%}: the model resists one step only."
            )
        if len(photos := np.flatnonzero(iterated[:, -1])[: min(UNBOUNDED_PHOTOS, self._batch)]):
            attack = self._with_gradients(pgd, steps)
            pictures = attack(self._inputs[photos], self._classes[photos], np.full(len(photos), UNBOUNDED_LEVELS))
            if (held := self._holds(photos, pictures).sum()) > CHANCE_PHOTOS:
                yield f"PGD fails on {held} of {len(photos)} photos even at ε = 0.5, which can erase any leaf."

    def _with_gradients(self, method: Callable[..., Tensor], steps: int) -> Attack:
        return lambda inputs, classes, levels: as_bytes(
            method(
                self._subject.differentiable,
                *self._tensors(inputs, classes),
                torch.from_numpy(levels / 255),
                steps,
                until_fooled=True,
            )
        )

    def _tensors(self, inputs: np.ndarray, classes: np.ndarray) -> tuple[Tensor, Tensor]:
        return as_batch(inputs, self._subject.device), torch.from_numpy(classes).to(self._subject.device)

    def _holds(self, photos: np.ndarray, pictures: np.ndarray) -> np.ndarray:
        return self._subject.logits(pictures).argmax(1) == self._classes[photos]

    def _batches(self, photos: np.ndarray) -> list[np.ndarray]:
        return [photos[start : start + self._batch] for start in range(0, len(photos), self._batch)]
