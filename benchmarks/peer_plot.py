"""Every row of the peers' table as a point, with 95% intervals on both axes."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter, PercentFormatter

from benchmarks.peer_runtimes import OPENVINO, ORT
from edgebean.report.page import STYLE
from edgebean.statistics import median_interval

MARKERS = {ORT: "o", OPENVINO: "D"}
# A peer that quantization has ruined is drawn at the lower edge.
LOWEST_ACCURACY = 0.88
OUR_COLOURS = ("#1b7f5c", "#c92a2a", "#0c8599", "#1c2520")
PEER_COLOURS = ("#4c6ef5", "#e08a00", "#a347ba", "#6b7280", "#8d6e63")


def save_plot(rows, path: Path) -> None:
    colours = {}
    for ours, palette in ((True, OUR_COLOURS), (False, PEER_COLOURS)):
        families = dict.fromkeys(row.peer.family for row in rows if row.ours == ours)
        colours |= {family: palette[number % len(palette)] for number, family in enumerate(families)}
    with matplotlib.rc_context({**STYLE, "font.size": 10}):
        figure = Figure((9, 5.6), layout="constrained")
        trained, untrained = figure.subplots(2, sharex=True, height_ratios=(12, 1))
        for row in rows:
            _draw(trained if row.scores else untrained, row, colours[row.peer.family])
        trained.set(xscale="log", ylabel="accuracy on val and test", ylim=(LOWEST_ACCURACY - 0.005, 1.003))
        trained.yaxis.set_major_formatter(PercentFormatter(1, 0))
        untrained.set(xlabel="ms at batch 1, on one thread", ylim=(-1, 1))
        untrained.set_yticks([0], ["untrained"])
        untrained.xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=FormatStrFormatter("%g"),
            minor_formatter=NullFormatter(),
        )
        key = [Line2D([], [], color=colour, linewidth=4, label=family) for family, colour in colours.items()]
        for label, marker, face in [
            *((name, marker, "black") for name, marker in MARKERS.items()),
            ("float", "o", "white"),
        ]:
            key.append(Line2D([], [], color="black", linestyle="", marker=marker, markerfacecolor=face, label=label))
        figure.legend(handles=key, loc="outside upper center", ncols=4, fontsize=9)
        figure.savefig(path, dpi=110, metadata={"Date": None})


def _draw(axes, row, colour: str) -> None:
    ms, height = row.ms(1), max(row.accuracy, LOWEST_ACCURACY) if row.scores else 0
    axes.hlines(height, *median_interval(row.times[1], 0.025), color=colour, linewidth=1)
    label = str(row.peer.size)
    if row.scores:
        axes.vlines(
            ms, *np.maximum(row.interval, LOWEST_ACCURACY), color=colour, linewidth=1, alpha=0.3 + 0.5 * row.ours
        )
        label += f": {row.accuracy:.0%}" * bool(row.accuracy < LOWEST_ACCURACY)
        axes.annotate(label, (ms, height), (0, 6), textcoords="offset points", ha="center", fontsize=6, color=colour)
    face = colour if row.peer.precision == "INT8" else "white"
    axes.plot(
        ms, height, MARKERS[row.peer.model.runtime], color=colour, markerfacecolor=face, markersize=5 + 3 * row.ours
    )
