"""What every report shares: templates that escape their text, and plots as inline SVG."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

if TYPE_CHECKING:
    from matplotlib.axes import Axes

P = ParamSpec("P")

LEGEND_LETTERS = 42
STYLE: Any = {
    "axes.prop_cycle": "cycler(color=['#1b7f5c', '#4c6ef5', '#e08a00', '#a347ba', '#6b7280', '#c92a2a'])",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 11,
    "legend.frameon": False,
    # The browser draws the text, so labels in any script show, and a $ in one is no formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
}


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def embedded(content: bytes, kind: str) -> str:
    """An image's address that holds the image, so that the page opens offline."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("edgebean.report"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(percent=percent, embedded=embedded)
    return environment.get_template(template).render(values)


def plot(draw: Callable[Concatenate["Axes", P], None]) -> Callable[P, str]:
    """Turn a function that draws on axes into one that returns the address of an image."""

    @wraps(draw)
    def as_image(*args: P.args, **kwargs: P.kwargs) -> str:
        # The base install has no matplotlib.
        import matplotlib
        from matplotlib.figure import Figure

        buffer = io.BytesIO()
        # matplotlib warns of glyphs that its own font lacks.
        with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
            figure = Figure((5.2, 3.5), layout="constrained")
            axes = figure.subplots()
            draw(axes, *args, **kwargs)
            if names := axes.get_legend_handles_labels()[1]:
                columns = 3 if sum(sorted(map(len, names))[-3:]) <= LEGEND_LETTERS else 2
                figure.legend(loc="outside upper center", ncols=columns, fontsize=10)
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return embedded(buffer.getvalue(), "svg+xml")

    return as_image
