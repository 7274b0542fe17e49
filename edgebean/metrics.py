"""Figures from true and predicted classes."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, computed_field

from edgebean.statistics import wilson_interval


class ClassScore(BaseModel):
    count: int
    # None where there is nothing to divide by: no photo of the class, or none labelled as it.
    precision: float | None
    recall: float | None
    f1: float | None


class Average(BaseModel):
    precision: float
    recall: float
    f1: float


class Score(BaseModel):
    accuracy: float
    interval: tuple[float, float]
    correct: int
    count: int
    classes: dict[str, ClassScore]
    # A row for each true class and a column for each predicted one, in the order of `classes`.
    confusion: list[list[int]]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def averages(self) -> dict[str, Average]:
        """Micro, macro and weighted, over the classes that have photos. One that is never given has precision 0."""
        present = [row for row in self.classes.values() if row.count]
        figures = [[row.precision or 0, row.recall or 0, row.f1 or 0] for row in present]
        confusion = np.array(self.confusion)
        claimed = int(confusion[:, confusion.any(1)].sum())
        rows = {
            "micro": (self.correct / max(1, claimed), self.accuracy, 2 * self.correct / (self.count + claimed)),
            "macro": np.mean(figures, 0),
            "weighted": np.average(figures, 0, [row.count for row in present]),
        }
        return {name: Average(precision=row[0], recall=row[1], f1=row[2]) for name, row in rows.items()}


def score(labels: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> Score:
    confusion = np.zeros((len(labels), len(labels)), int)
    np.add.at(confusion, (truth, predicted), 1)
    classes = {
        label: ClassScore(
            count=actual,
            precision=hits / claimed if claimed else None,
            recall=hits / actual if actual else None,
            f1=2 * hits / (actual + claimed) if actual + claimed else None,
        )
        for label, hits, actual, claimed in zip(
            labels, confusion.diagonal().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist(), strict=True
        )
    }
    correct = int(confusion.trace())
    return Score(
        accuracy=correct / len(truth),
        interval=wilson_interval(correct, len(truth)),
        correct=correct,
        count=len(truth),
        classes=classes,
        confusion=confusion.tolist(),
    )
