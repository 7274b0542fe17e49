"""HTML pages for one check, and for the trend over many."""

from collections.abc import Sequence

import numpy as np

from edgebean.check.result import GATED_STAGES, STAGES, CheckResult, Comparison, SoakWindow
from edgebean.check.trend import Series
from edgebean.report import summary
from edgebean.report.line_chart import Axis, Line, line_chart
from edgebean.report.page import render


def check_page(result: CheckResult) -> str:
    plots = {"Frame to label": _distribution(result), "Each block of the tight loop": _blocks(result)}
    if result.comparison and result.comparison.rounds:
        plots["Each round against the baseline"] = _rounds(result.comparison, result.limits.tolerance)
    if result.soak:
        plots["Soak"] = _soak(result.soak)
        if result.soak[0].state.temperatures_c:
            plots["Heat in the soak"] = _heat(result.soak)
    return render("check.html", result=result, summary=summary, plots=plots)


def trend_page(series: Sequence[Series], tolerance: float) -> str:
    return render("trend.html", sections=[(each, {"Frame to label": _trend(each, tolerance)}) for each in series])


def _distribution(result: CheckResult) -> str:
    timings = [timing for timing in (result.tight, result.paced) if timing]
    shares = np.linspace(0, 1, 400)
    lines = [
        Line(f"at {each.fps:.3g} fps" if each.fps else "tight loop", np.quantile(each.samples("total"), shares), shares)
        for each in timings
    ]
    most = 1.3 * max(timing.stages["total"].p99 for timing in timings)
    return line_chart(Axis("ms", most=most), Axis("frames done", "share"), lines)


def _blocks(result: CheckResult) -> str:
    lines = [_in_turn(title, list(result.tight.medians(stage))) for stage, title in STAGES.items()]
    return line_chart(Axis("block", "count"), Axis("median, ms"), lines)


def _rounds(comparison: Comparison, tolerance: float) -> str:
    slower = {STAGES[stage]: np.array(comparison.rounds[stage]) - 1 for stage in GATED_STAGES}
    lines = [Line(title, range(1, len(shares) + 1), shares, "dots") for title, shares in slower.items()]
    return line_chart(Axis("round", "count"), Axis("slower by", "share"), lines, ("tolerance", tolerance))


def _soak(windows: Sequence[SoakWindow]) -> str:
    minutes = [window.seconds / 60 for window in windows]
    lines = [
        Line(name, minutes, [getattr(each.latency_ms, name) for each in windows], "both") for name in ("p50", "p99")
    ]
    return line_chart(Axis("minutes"), Axis("frame to label, ms"), lines)


def _heat(windows: Sequence[SoakWindow]) -> str:
    hottest = [max(window.state.temperatures_c.values(), default=np.nan) for window in windows]
    line = Line("hottest zone", [window.seconds / 60 for window in windows], hottest, "both")
    return line_chart(Axis("minutes"), Axis("°C"), [line])


def _trend(series: Series, tolerance: float) -> str:
    medians = [point.p50_ms for point in series.points]
    limit = ("first run + tolerance", medians[0] * (1 + tolerance))
    return line_chart(Axis("run", "count"), Axis("ms"), [_in_turn("p50", medians)], limit)


def _in_turn(label: str, values: Sequence[float]) -> Line:
    return Line(label, range(1, len(values) + 1), values, "both")
