"""HTML pages for one check, and for the trend over many."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgebean.check.result import GATED_STAGES, STAGES, CheckResult, Comparison, SoakWindow
from edgebean.check.trend import Series
from edgebean.report import summary
from edgebean.report.page import plot, render


def check_page(result: CheckResult) -> str:
    plots = {"Frame to label": _distribution(result), "Each block of the tight loop": _blocks(result)}
    if result.comparison and result.comparison.rounds:
        plots["Each round against the baseline"] = _rounds(result.comparison, result.limits.tolerance)
    if result.soak:
        plots["Soak"] = _soak(result.soak)
    return render("check.html", result=result, summary=summary, plots=plots)


def trend_page(series: Sequence[Series], tolerance: float) -> str:
    return render("trend.html", sections=[(each, {"Frame to label": _trend(each, tolerance)}) for each in series])


@plot
def _distribution(axes: Axes, result: CheckResult) -> None:
    timings = [timing for timing in (result.tight, result.paced) if timing]
    shares = np.linspace(0, 1, 400)
    for timing in timings:
        label = f"at {timing.fps:.3g} fps" if timing.fps else "tight loop"
        axes.plot(np.quantile(timing.samples("total"), shares), shares, label=label)
    axes.set(xlabel="ms", ylabel="frames done", xlim=(0, 1.3 * max(timing.stages["total"].p99 for timing in timings)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@plot
def _blocks(axes: Axes, result: CheckResult) -> None:
    for stage, title in STAGES.items():
        axes.plot(result.tight.medians(stage), ".-", label=title)
    axes.set(xlabel="block", ylabel="median, ms", ylim=(0, None))


@plot
def _rounds(axes: Axes, comparison: Comparison, tolerance: float) -> None:
    for stage in GATED_STAGES:
        axes.plot(np.array(comparison.rounds[stage]) - 1, ".", label=STAGES[stage])
    axes.axhline(tolerance, color="firebrick", linestyle="--", label="tolerance")
    axes.set(xlabel="round", ylabel="slower by")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@plot
def _soak(axes: Axes, windows: Sequence[SoakWindow]) -> None:
    minutes = [window.seconds / 60 for window in windows]
    for name in ("p50", "p99"):
        axes.plot(minutes, [getattr(window.latency_ms, name) for window in windows], label=name)
    axes.set(xlabel="minutes", ylabel="frame to label, ms", ylim=(0, None))
    if windows[0].state.temperatures_c:
        heat = axes.twinx()
        hottest = [max(window.state.temperatures_c.values(), default=np.nan) for window in windows]
        heat.plot(minutes, hottest, ":", color="firebrick", label="hottest zone")
        heat.set_ylabel("°C")


@plot
def _trend(axes: Axes, series: Series, tolerance: float) -> None:
    runs = range(1, len(series.points) + 1)
    axes.plot(runs, [point.p50_ms for point in series.points], ".-", label="p50")
    axes.axhline(
        series.points[0].p50_ms * (1 + tolerance), color="firebrick", linestyle="--", label="first run + tolerance"
    )
    axes.set(xlabel="run", ylabel="ms")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
