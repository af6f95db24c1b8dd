"""mplhep's style at the font sizes of a slide, without a change to the global `rcParams`."""

from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

TITLE_SIZE = 16  # points
NAME_SIZE = 16
DETAIL_SIZE = 12
POINTS_PER_INCH = 72

# mplhep's sizes are for one plot on a 10-inch square.
STYLE_OVERRIDES = {
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],  # the second has the glyphs that the first lacks
    "mathtext.default": "normal",  # italic letters and upright digits, as in the PDG's names
    "font.size": DETAIL_SIZE,
    "axes.labelsize": DETAIL_SIZE + 2,
    "axes.labelpad": 2,
    "axes.linewidth": 1.2,
    "axes.unicode_minus": True,
    "legend.fontsize": DETAIL_SIZE,
    "legend.handlelength": 1,
    "legend.handletextpad": 0.3,
    "legend.borderpad": 0,
    "legend.labelspacing": 0.25,
    **{
        f"{axis}tick.{name}": value
        for axis in "xy"
        for name, value in {"labelsize": DETAIL_SIZE, "major.size": 6, "minor.size": 3, "major.pad": 4}.items()
    },
}


def use_hep_style() -> AbstractContextManager[None]:
    """A context with mplhep's CMS style, in which of the user's own `rcParams` only the file formats' remain."""
    format_settings: dict[Any, Any] = dict(matplotlib.rcParams.find_all(r"^(pdf|pgf|ps|svg)\."))
    return matplotlib.style.context(["default", mplhep.style.CMS, STYLE_OVERRIDES, format_settings])


class StyledFigure(Figure):
    """matplotlib reads the math fonts and tick settings when it renders, which is after the figure is returned."""

    def draw(self, renderer: RendererBase) -> None:
        with use_hep_style():
            super().draw(renderer)


@lru_cache(maxsize=4096)
def measure_text_width(text: str, font_size: float) -> float:
    """The width in inches. Call it inside `use_hep_style`."""
    width, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(size=font_size), "$" in text)
    return width / POINTS_PER_INCH
