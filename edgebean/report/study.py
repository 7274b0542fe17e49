"""The page of a study or a search."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from edgebean.evaluate.studies import METRICS, Comparison, CrossValidation, GridSearch, Search, Spread
from edgebean.report.page import plot, render
from edgebean.report.study_tables import summary_of

MOST_ROWS, LONGEST_NAME = 18, 28


def study_page(result: CrossValidation | GridSearch | Comparison | Search) -> str:
    if isinstance(result, Search):
        metrics = [metric for metric in ("accuracy", "robust") if metric in result.candidates[0].rounds[-1]]
        plots = {f"{METRICS[metric]}, against latency": _frontier(result, metric) for metric in metrics}
    elif isinstance(result, CrossValidation):
        plots = {"Each fold, with mean ± sd": _spreads([(METRICS[key], each) for key, each in result.figures.items()])}
    else:
        rows: list[tuple[str, Mapping[str, Spread]]]
        if isinstance(result, GridSearch):
            rows = [(", ".join(map(str, each.values.values())), each.figures) for each in result.points if each.figures]
        else:
            rows = [(each.name, each.figures) for each in result.contenders]
        plots = {METRICS[key]: _spreads([(name, figures[key]) for name, figures in rows]) for key in rows[0][1]}
    pooled = result.pooled if isinstance(result, CrossValidation) else None
    return render("study.html", summary=summary_of(result), plots=plots, pooled=pooled)


@plot
def _spreads(axes: Axes, rows: list[tuple[str, Spread]]) -> None:
    rows = rows[:MOST_ROWS]
    for place, (_, spread) in enumerate(rows):
        axes.plot(spread.values, [place] * len(spread.values), ".", color="C4", alpha=0.6)
        axes.errorbar(spread.mean, place, xerr=spread.sd, fmt="o", color="C0", capsize=4)
    names = [name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}" for name, _ in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


@plot
def _frontier(axes: Axes, search: Search, metric: str) -> None:
    for number, epochs in enumerate(search.round_epochs):
        reached = [(each.ms, each.rounds[number]) for each in search.candidates if each.rounds[number:]]
        if points := [(ms, figures[metric]) for ms, figures in reached if metric in figures]:
            label = f"{('first round', 'final')[number]}, {epochs} ep."
            axes.plot(*zip(*points, strict=True), "os"[number], color=f"C{number}", label=label)
    winner = search.candidates[0]
    axes.plot(
        winner.ms or 0, winner.rounds[-1][metric], "o", markersize=15, color="C2", fillstyle="none", label="chosen"
    )
    axes.axvline(search.budget_ms, color="grey", linestyle=":", label="budget")
    # A budget far above every candidate would squeeze them into one column.
    slowest = max(each.ms or 0 for each in search.candidates if each.rounds)
    axes.set(xlabel="frame to label, ms", ylabel="on validation photos")
    axes.set_xlim(0, 1.08 * min(search.budget_ms, 2 * slowest))
    axes.margins(y=0.12)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
