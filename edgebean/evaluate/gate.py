"""Is a shipped file clearly worse than the float model?"""

from collections.abc import Sequence

import numpy as np

from edgebean.statistics import SIGNIFICANCE, paired_loss

# A drop counts if it is both large enough to matter and unlikely to be chance, or else too large to wave through.
SMALLEST_DROP = 0.02
GROSS_DROP = 0.15


def reasons_against(
    file: str, labels: Sequence[str], truth: np.ndarray, by_float: np.ndarray, by_file: np.ndarray
) -> list[str]:
    """The overall accuracy, and then each class, because a rare disease can vanish without moving the total."""
    before, after = by_float == truth, by_file == truth
    scopes = [("photos", np.ones(len(truth), bool), SIGNIFICANCE)]
    scopes += [
        (f'"{label}" photos', truth == number, SIGNIFICANCE / len(labels)) for number, label in enumerate(labels)
    ]
    reasons = []
    for name, scope, level in scopes:
        lost, gained, p = paired_loss(before[scope], after[scope])
        drop = (lost - gained) / max(1, scope.sum())
        if (drop > SMALLEST_DROP and p < level) or (scope.all() and drop > GROSS_DROP and lost > 2):
            reasons.append(
                f"{file} gets {after[scope].sum()} of {scope.sum()} {name} right, and the float model "
                f"{before[scope].sum()} ({lost} lost, {gained} gained, p = {p:.2g})."
            )
    return reasons
