"""Line charts for the reports of the base install, where matplotlib would be a seventh of the size."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgebean.report.page import embedded, render

# The edges of the plotting area, within the template's 520 x 350.
LEFT, RIGHT, TOP, BOTTOM = 70, 500, 40, 300
ABOUT_TICKS = 6


@dataclass(frozen=True)
class Line:
    label: str
    x: Iterable[float]
    y: Iterable[float]
    style: Literal["line", "dots", "both"] = "line"


@dataclass(frozen=True)
class Axis:
    title: str
    kind: Literal["amount", "count", "share"] = "amount"
    # Later values are cut off, so that a few outliers do not squeeze the rest.
    most: float = math.inf

    def ticks(self, values: np.ndarray) -> np.ndarray:
        """Round numbers that span the values and zero."""
        low, high = values.min(initial=0), min(values.max(initial=0), self.most)
        least_step = max((high - low or 1) / ABOUT_TICKS, 1 if self.kind == "count" else 0)
        steps = 10.0 ** math.floor(math.log10(least_step)) * np.array([1, 2, 5, 10])
        step = steps[steps >= least_step][0]
        first = math.floor(low / step)
        return step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)

    def label(self, value: float) -> str:
        return f"{100 * value:g}%" if self.kind == "share" else f"{value:g}"


def line_chart(x: Axis, y: Axis, lines: Sequence[Line], limit: tuple[str, float] | None = None) -> str:
    """The address of an image. `limit` is a level to mark, with its name."""
    points = [np.array(list(zip(line.x, line.y, strict=True)), float).reshape(-1, 2) for line in lines]
    points = [each[np.isfinite(each).all(axis=1) & (each[:, 0] <= x.most)] for each in points]
    every = np.concatenate([*points, [(0, limit[1] if limit else 0)]])
    x_ticks, y_ticks = x.ticks(every[:, 0]), y.ticks(every[:, 1])

    def across(values: np.ndarray) -> np.ndarray:
        return np.interp(values, x_ticks[[0, -1]], (LEFT, RIGHT)).round(1)

    def up(values: np.ndarray) -> np.ndarray:
        return np.interp(values, y_ticks[[0, -1]], (BOTTOM, TOP)).round(1)

    svg = render(
        "line_chart.xml",
        area={"left": LEFT, "right": RIGHT, "top": TOP, "bottom": BOTTOM},
        x=x,
        y=y,
        x_ticks=zip(across(x_ticks), map(x.label, x_ticks), strict=True),
        y_ticks=zip(up(y_ticks), map(y.label, y_ticks), strict=True),
        lines=[
            (line, np.stack([across(each[:, 0]), up(each[:, 1])], axis=1).tolist())
            for line, each in zip(lines, points, strict=True)
        ],
        limit=limit and (limit[0], up(every[-1, 1])),
    )
    return embedded(svg.encode(), "svg+xml")
