"""`evaluate`."""

from collections.abc import Sequence
from pathlib import Path

from edgebean.bundle.manifest import REPORT
from edgebean.bundle.writing import Draft, edit
from edgebean.errors import InputError
from edgebean.evaluate.results import Evaluation
from edgebean.evaluate.robustness import whole_levels
from edgebean.evaluate.selection import select_photos, select_unrelated
from edgebean.evaluate.step import Evaluator
from edgebean.profiles import CPU
from edgebean.report.evaluation import evaluation_page
from edgebean.runtime.trust import UNRELATED

# The attacks keep their sample in memory.
LARGEST_SAMPLE = 2000


def evaluate(
    bundle: str | Path,
    data: str | Path,
    *,
    target: str = CPU,
    split: str | None = None,
    unrelated: str | Path | None = None,
    epsilon: float | None = None,
    thorough: bool = False,
    sample: int | None = None,
    skip_unreadable: bool = False,
) -> Evaluation:
    """Score a target's file on the photos of `data` that the model has not seen, and write report.html.

    `unrelated` holds photos with no leaf. `epsilon` attacks at that one strength, in place of 1/255 to 0.05.
    `thorough` attacks for longer and takes more photos. `sample` sets how many are attacked and corrupted.
    """
    if epsilon is not None:
        epsilon = whole_levels(epsilon) / 255
    if sample is not None and not 1 <= sample <= LARGEST_SAMPLE:
        raise InputError(f"A sample of {sample} is outside 1 to {LARGEST_SAMPLE} photos. Try --sample 128.")
    with edit(bundle) as draft:
        reject_label = draft.manifest.trust_of(draft.target(target).graphs[0].model).reject_label or UNRELATED
        dataset, photos, description = select_photos(draft, Path(data), split, skip_unreadable)
        others = []
        if unrelated is not None:
            others = select_unrelated(draft, Path(unrelated), reject_label, split, dataset.pixels, skip_unreadable)
        evaluation = Evaluator(
            draft, dataset, photos, description, epsilon, unrelated=others, thorough=thorough, sample=sample
        ).evaluate(target)
        record(draft, [evaluation])
    return evaluation


def record(draft: Draft, evaluations: Sequence[Evaluation]) -> None:
    """Store the figures, and write a report of these targets and of those that were evaluated before."""
    fresh = {evaluation.target: evaluation for evaluation in evaluations}
    draft.manifest.figures.update({target: evaluation.model_dump(mode="json") for target, evaluation in fresh.items()})
    earlier = [Evaluation.model_validate(each) for name, each in draft.manifest.figures.items() if name not in fresh]
    draft.write(REPORT, evaluation_page(draft.manifest, [*evaluations, *earlier]).encode())
