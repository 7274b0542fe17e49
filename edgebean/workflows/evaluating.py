"""`evaluate`."""

from collections.abc import Iterable
from pathlib import Path

from edgebean.bundle.manifest import REPORT
from edgebean.bundle.writing import Draft, edit
from edgebean.evaluate.results import Evaluation
from edgebean.evaluate.robustness import whole_levels
from edgebean.evaluate.selection import select_photos
from edgebean.evaluate.step import Evaluator
from edgebean.profiles import CPU
from edgebean.report.evaluation import evaluation_page

DEFAULT_EPSILON = 2 / 255


def evaluate(
    bundle: str | Path,
    data: str | Path,
    *,
    target: str = CPU,
    split: str | None = None,
    epsilon: float = DEFAULT_EPSILON,
    skip_unreadable: bool = False,
) -> Evaluation:
    """Score a target's file on the photos of `data` that the model has not seen, and write report.html."""
    epsilon = whole_levels(epsilon)
    with edit(bundle) as draft:
        draft.target(target)
        evaluation = Evaluator(draft, *select_photos(draft, Path(data), split, skip_unreadable), epsilon).evaluate(
            target
        )
        record(draft, [evaluation])
    return evaluation


def record(draft: Draft, evaluations: Iterable[Evaluation]) -> None:
    draft.manifest.figures.update({evaluation.target: evaluation.model_dump(mode="json") for evaluation in evaluations})
    draft.write(REPORT, evaluation_page(draft.manifest).encode())
