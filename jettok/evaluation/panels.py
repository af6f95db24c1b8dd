"""What the plots share: their size, the predictors' styles, and curves with errors. Use it inside `use_hep_style`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jettok.visualization.style import DETAIL_SIZE, StyledFigure

FIGURE_SIZE = (5.6, 5.0)  # inches; two fill a slide
MARGINS = {"left": 0.16, "right": 0.96, "bottom": 0.11, "top": 0.93}  # fixed, since a layout engine draws twice
LEGEND_SIZE = DETAIL_SIZE - 1


class Style(NamedTuple):
    label: str
    colour: str
    line: str
    marker: str


class Plot(NamedTuple):
    """`name` is the stem of the PDF file, and `section` is the heading in the report."""

    name: str
    section: str
    figure: Figure


STYLES = {
    "model": Style("model", "#0072b2", "-", "o"),
    "baseline": Style("no model", "#d55e00", "--", "s"),
    "truth": Style("truth", "#222222", "-", "o"),
}
OTHER_STYLES = (
    Style("", "#009e73", "-.", "^"),
    Style("", "#a23b8f", ":", "v"),
    Style("", "#b8860b", "--", "D"),
    Style("", "#555555", "-", "P"),
    Style("", "#56b4e9", "-.", "X"),
)


def escape_mathtext(text: str) -> str:
    """For names of classes and columns."""
    return text.replace("$", r"\$")


def create_panels(
    height_ratios: Sequence[float] = (1,), title: str = "", **margins: float
) -> tuple[Figure, list[Axes]]:
    """A figure with a column of panels that share the x axis."""
    figure = StyledFigure(FIGURE_SIZE)
    grid = figure.add_gridspec(len(height_ratios), 1, height_ratios=height_ratios, hspace=0.08, **MARGINS | margins)
    panels = list(grid.subplots(sharex=True, squeeze=False)[:, 0])
    panels[0].set_title(title, loc="left", size=DETAIL_SIZE, y=1)
    for axes in panels:
        axes.yaxis.labelpad = 6
    return figure, panels


def add_legend(axes: Axes, **options: Any) -> None:
    axes.legend(handlelength=2, handletextpad=0.5, borderaxespad=1, fontsize=LEGEND_SIZE, **options)


def to_arrays(summary: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The values and errors, with NaN for nulls."""
    return np.array(summary["value"], float), np.array(summary["error"], float)


def draw_band(axes: Axes, x: Any, value: np.ndarray, error: np.ndarray, style: Style, step: bool = False) -> None:
    axes.plot(x, value, style.line, color=style.colour, label=style.label, ds="steps-post" if step else "default")
    low = value - error
    high = value + error
    axes.fill_between(x, low, high, color=style.colour, alpha=0.2, lw=0, step="post" if step else None)


def draw_points(axes: Axes, x: Any, summary: dict[str, Any], style: Style, **options: Any) -> None:
    """The error bars show the interval from `low` to `high` if `summary` has one, and else its `error`."""
    value, error = to_arrays(summary)
    if "low" in summary:
        error = np.maximum([value - np.array(summary["low"], float), np.array(summary["high"], float) - value], 0)
    defaults: dict[str, Any] = {"ls": "", "marker": style.marker, "ms": 5, "c": style.colour, "label": style.label}
    axes.errorbar(x, value, error, **defaults | options)
