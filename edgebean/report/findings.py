"""An evaluation's figures in words and cells, for the terminal and the page alike."""

from collections.abc import Sequence

from edgebean.evaluate.results import WORST, Evaluation, Flagged, ModelFigures, in_levels

Table = tuple[list[str], list[list[str]]]


def headlines(evaluation: Evaluation) -> list[tuple[str, str, str]]:
    """The shipped file's main figures, each as a name, a value and what it rests on. The accuracy is first."""
    lines = [("Accuracy", f"{evaluation.accuracy:.1%}", f"{evaluation.correct} of {evaluation.count} photos")]
    if worst := evaluation.headline.get(WORST):
        detail = f"worst case at ε = {in_levels(worst.epsilon)}, {worst.count} photos"
        lines.append(("Under attack", f"{worst.accuracy:.1%}", detail))
    if field := evaluation.field:
        detail = f"mean of 8 corruptions at 5 strengths, {field.count} photos"
        if {"trained_on", "kept_out"} <= field.accuracy.keys():
            detail += f"; {field.accuracy['kept_out']:.1%} under those kept out of training"
        lines.append(("In the field", f"{field.accuracy['all']:.1%}", detail))
    return lines + on_confidence(evaluation)


def on_confidence(evaluation: Evaluation) -> list[tuple[str, str, str]]:
    lines = []
    if calibration := evaluation.calibration:
        lines.append(("Calibration error", f"{calibration.error:.3f}", f"temperature {calibration.temperature:.2f}"))
    if rejection := evaluation.rejection:
        groups = {"Leaves flagged": rejection.fitted and rejection.leaves, "Unrelated rejected": rejection.unrelated}
        lines += [(name, f"{group.share:.1%}", _by_reason(group)) for name, group in groups.items() if group]
    return lines


def models(evaluation: Evaluation) -> Table:
    rows = [
        [
            model.name + (" (shipped)" if model is evaluation else ""),
            f"{model.correct}/{model.count} {model.accuracy:.1%}",
            "{:.1%} to {:.1%}".format(*model.interval),
            f"{model.averages['macro'].f1:.1%}",
            f"{model.headline[WORST].accuracy:.1%}" if model.robust else "",
            f"{model.field.accuracy['all']:.1%}" if model.field else "",
            f"{model.size_bytes / 1e6:.2f} MB",
            f"{model.host_latency_ms:.2f} ms" if model.host_latency_ms else "see `check`",
        ]
        for model in (evaluation, *evaluation.beside)
    ]
    return ["Model", "Right", "95% interval", "Macro F1", "Attacked", "Corrupted", "Size", "Host latency"], rows


def attacks(attacked: Sequence[ModelFigures]) -> Table:
    """A row for each attack on each model, and a column for each ε."""
    rows: dict[str, list[str]] = {}
    for model in attacked:
        for row in model.robust:
            name = attack_name(row.attack) + (f", {model.name}" if len(attacked) > 1 else "")
            rows.setdefault(name, [name]).append(f"{row.accuracy:.1%}")
    epsilons = dict.fromkeys(in_levels(row.epsilon) for model in attacked for row in model.robust)
    return ["Accuracy at ε", *epsilons], list(rows.values())


def attack_name(attack: str) -> str:
    return "Worst case" if attack == WORST else attack.upper().replace("SQUARE", "Square")


def _by_reason(group: Flagged) -> str:
    reasons = ", ".join(f"{count} {reason}" for reason, count in group.by_reason.items())
    return f"{sum(group.by_reason.values())} of {group.count}" + (f": {reasons}" if reasons else "")
