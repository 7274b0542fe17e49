"""Ship or not, and why. Only the comparison with float sets the exit status: how good is good enough is the user's."""

from collections.abc import Iterator

from edgebean.evaluate.results import VALIDATION_PHOTOS, WORST, Advice, Evaluation, in_levels
from edgebean.statistics import wilson_interval

LEAST_MEAN_RECALL = 0.7
LEAST_CLASS_RECALL = 0.8
WIDEST_INTERVAL = 0.15
# Of the photos that the model gets right when they are clean.
LEAST_KEPT_UNDER_ATTACK = 0.5
MOST_WRONG_UNFLAGGED = 0.2
MOST_CALIBRATION_ERROR = 0.05
LEAST_UNRELATED_REJECTED, MOST_LEAVES_FLAGGED = 0.95, 0.02
MOST_NAMED = 3


def advise(evaluation: Evaluation) -> Advice:
    against = list(evaluation.reasons)
    if (recall := evaluation.averages["macro"].recall) < LEAST_MEAN_RECALL:
        against.append(f"It finds only {recall:.0%} of a class's photos on average. Train longer, or on more photos.")
    cautions = [*_on_the_evidence(evaluation), *_on_robustness(evaluation), *_on_confidence(evaluation)]
    if not against:
        cautions += _on_classes(evaluation)
    return Advice(answer="do not ship" if against else "ship with care" if cautions else "ship", why=against + cautions)


def _on_the_evidence(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.synthetic:
        yield "The leaves are synthetic, so these figures say nothing about real ones."
    if evaluation.photos == VALIDATION_PHOTOS:
        yield "These photos chose the weights, so the figures are optimistic. Evaluate on others."
    low, high = evaluation.interval
    if high - low > WIDEST_INTERVAL:
        yield f"On {evaluation.count} photos, the accuracy may be anywhere from {low:.0%} to {high:.0%}. Add more."


def _on_classes(evaluation: Evaluation) -> Iterator[str]:
    recalls = {label: row.recall for label, row in evaluation.classes.items() if row.recall is not None}
    weak = [label for label in sorted(recalls, key=recalls.__getitem__) if recalls[label] < LEAST_CLASS_RECALL]
    if weak:
        yield "It finds only " + _some([f'{recalls[label]:.0%} of "{label}"' for label in weak]) + "."
    tested = {*recalls, evaluation.rejection and evaluation.rejection.reject_label}
    if absent := [f'"{label}"' for label in evaluation.classes if label not in tested]:
        yield f"No photo tests {_some(absent)}."


def _on_robustness(evaluation: Evaluation) -> Iterator[str]:
    if not evaluation.robust:
        yield "It has not been attacked."
    if (worst := evaluation.headline.get(WORST)) and worst.accuracy < LEAST_KEPT_UNDER_ATTACK * evaluation.accuracy:
        yield f"An attack of ε = {in_levels(worst.epsilon)} leaves {worst.accuracy:.0%} of {worst.count} photos right."
    for sign in evaluation.masked_gradients:
        yield f"Its gradients are masked, so trust only the worst case, as an upper bound. {sign}"
    # Strength 3 is a poor photo that a person could still read.
    rows = sorted(evaluation.field.corruptions if evaluation.field else [], key=lambda row: -row.wrong_unflagged[2])
    if weak := [row for row in rows if row.wrong_unflagged[2] > MOST_WRONG_UNFLAGGED]:
        shares = _some([f"{row.wrong_unflagged[2]:.0%} of photos under {row.name}" for row in weak])
        yield f"At strength 3 of 5, it is wrong with no flag on {shares}."


def _on_confidence(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.calibration and (error := evaluation.calibration.error) > MOST_CALIBRATION_ERROR:
        yield f"Its confidence is {100 * error:.1f} points from its accuracy on average."
    if not (rejection := evaluation.rejection):
        return
    if rejection.reject_label and not rejection.unrelated:
        yield "No photo tests the reject class. Evaluate with --unrelated."
    if rejection.unrelated and (share := rejection.unrelated.share) < LEAST_UNRELATED_REJECTED:
        yield f"It rejects {share:.0%} of unrelated photos. Train with such photos, as --unrelated."
    leaves = rejection.leaves
    # Three photos in 128 are over the limit, and may well be chance.
    if leaves and wilson_interval(sum(leaves.by_reason.values()), leaves.count)[0] > MOST_LEAVES_FLAGGED:
        yield f"It flags {leaves.share:.0%} of the leaves, most often as {next(iter(leaves.by_reason))}."


def _some(parts: list[str]) -> str:
    more = len(parts) - MOST_NAMED
    return ", ".join(parts[:MOST_NAMED]) + (f", and {more} more" if more > 0 else "")
