"""A study's answer and its table, in words that the terminal and the page share."""

from dataclasses import dataclass

from edgebean.evaluate.studies import METRICS, Candidate, Comparison, CrossValidation, GridSearch, Search, Spread, Study


@dataclass(frozen=True)
class Summary:
    title: str
    answers: list[str]
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def summary_of(result: CrossValidation | GridSearch | Comparison | Search) -> Summary:
    if isinstance(result, CrossValidation):
        return _folds(result)
    if isinstance(result, GridSearch):
        return _grid(result)
    return _comparison(result) if isinstance(result, Comparison) else _search(result)


def settings_text(values: dict[str, object]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in values.items())


def _conditions(result: Study) -> str:
    attack = f"; PGD at {result.epsilon * 255:.0f}/255" if result.epsilon else ""
    return f"{result.photos}{attack}{'; SYNTHETIC leaves' * result.synthetic}."


def _figures(figures: dict[str, Spread]) -> str:
    return "; ".join(f"{METRICS[metric]} {spread}" for metric, spread in figures.items())


def _folds(result: CrossValidation) -> Summary:
    by_fold = zip(*(spread.values for spread in result.figures.values()), strict=True)
    rows = [[str(number), *(f"{value:.1%}" for value in values)] for number, values in enumerate(by_fold, 1)]
    answer = f"{_figures(result.figures)} (mean ± sd)."
    return Summary("cross-validation", [answer], ["Fold", *METRICS.values()], rows, [_conditions(result)])


def _grid(result: GridSearch) -> Summary:
    best = result.points[0]
    answer = f"Best by {METRICS[result.by]}: {settings_text(best.values)}. {_figures(best.figures)}."
    rows = [
        [*map(str, point.values.values()), *(str(point.figures.get(metric, "failed")) for metric in METRICS)]
        for point in result.points
    ]
    notes = [_conditions(result), "These figures chose the best point, so its own are optimistic."]
    notes += [f"{settings_text(point.values)}: {point.error}" for point in result.points if point.error]
    return Summary("grid search", [answer], [*best.values, *METRICS.values()], rows, notes)


def _comparison(result: Comparison) -> Summary:
    first = result.contenders[0]
    answers = [
        f"{contender.name} against {first.name}. {METRICS[metric]}: {each.verdict} "
        f"({each.points:+.1f} points; {each.gained} photos gained, {each.lost} lost; p = {each.p:.2g})."
        for contender in result.contenders
        for metric, each in contender.differences.items()
    ]
    rows = [[contender.name, *map(str, contender.figures.values())] for contender in result.contenders]
    test = f"p is two-sided: {result.test}" + ", with Holm's correction" * (len(result.contenders) > 2)
    header = ["Model", *(METRICS[metric] for metric in first.figures)]
    return Summary("comparison", answers, header, rows, [_conditions(result), f"{test}."])


def _search(result: Search) -> Summary:
    winner = result.candidates[0]
    answer = (
        f"{winner.name}: {winner.ms:.2f} ms of the {result.budget_ms:g} allowed, as {result.target} on {result.device}."
    )

    def row(candidate: Candidate) -> list[str]:
        if candidate.rounds:
            epochs, figures = result.round_epochs[len(candidate.rounds) - 1], candidate.rounds[-1]
            outcome = [
                str(epochs),
                *(f"{figures[key]:.1%}" if key in figures else "" for key in ("accuracy", "robust")),
            ]
        else:
            too_slow = (candidate.ms or 0) > result.budget_ms
            outcome = ["too slow" if too_slow else "failed" if candidate.error else "not trained", "", ""]
        return [candidate.name, f"{candidate.ms:.2f}" if candidate.ms else "", *outcome]

    notes = [
        _conditions(result),
        "Short trainings, the first with no attack, rank the candidates. The winner is built in full.",
    ]
    notes += [f"{candidate.name}: {candidate.error}" for candidate in result.candidates if candidate.error]
    header = ["Candidate", "ms", "Epochs", METRICS["accuracy"], METRICS["robust"]]
    answers = [answer, *filter(None, [result.cut_short])]
    return Summary("search", answers, header, [row(candidate) for candidate in result.candidates], notes)
