"""A jet or a tree as a 16:9 slide: the plots on the left, and the trees on the right. Lengths are in inches."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import awkward as ak
import matplotlib
from matplotlib.figure import Figure

from jettok.arguments import require_type
from jettok.visualization.geometry import EventDisplay
from jettok.visualization.jet_view import DETAIL_COLOUR, TEXT_COLOUR, JetView
from jettok.visualization.nodes import Node
from jettok.visualization.plot_panels import ConstituentPanel, DisplayPanel
from jettok.visualization.style import DETAIL_SIZE, TITLE_SIZE, StyledFigure, use_hep_style
from jettok.visualization.text import TITLES, describe_origin
from jettok.visualization.tree_panel import TreePanel

SLIDE_WIDTH = 40 / 3  # the default of presentation programs, so font sizes carry over
SLIDE_HEIGHT = 7.5
DPI = 144  # 1920 x 1080 pixels
MARGIN = 0.2
GAP = 0.3
PLOT_COLUMN_WIDTH = 4.5
DISPLAY_HEIGHT_FRACTION = 0.55
MIN_TREE_WIDTH = 3.6  # for the title
TITLE_HEIGHT = 0.42
HEADLINE_HEIGHT = 0.32
LINE_HEIGHT = 0.2
FOOTER_SIZE = 10
MAX_LINE_LENGTH = 140  # characters
MAX_LEGEND_LENGTH = 200


class Placement(NamedTuple):
    """A panel and its box, which includes the title. `top` is the distance from the top of the figure."""

    panel: TreePanel | DisplayPanel | ConstituentPanel
    left: float
    top: float
    width: float
    height: float


def _lay_out_side_by_side(
    panels: list[TreePanel], left: float, top: float, width: float, height: float
) -> list[Placement]:
    column_width = (width + GAP) / len(panels) - GAP
    for panel in panels:
        panel.summarise(column_width, height - TITLE_HEIGHT)
    return [
        Placement(panel, left + index * (column_width + GAP), top, column_width, height)
        for index, panel in enumerate(panels)
    ]


def _lay_out_stacked(panels: list[TreePanel], left: float, top: float, width: float, height: float) -> list[Placement]:
    """Two trees get half of the rows each, and then those that the other does not use."""
    available_height = height - 2 * TITLE_HEIGHT
    upper, lower = panels
    lower.summarise(width, available_height / 2)
    upper.summarise(width, available_height - lower.height)
    lower.summarise(width, available_height - upper.height)
    upper_height = TITLE_HEIGHT + available_height * upper.height / (upper.height + lower.height)
    return [
        Placement(upper, left, top, width, upper_height),
        Placement(lower, left, top + upper_height, width, height - upper_height),
    ]


def _lay_out_summaries(panels: list[TreePanel], *box: float) -> list[Placement]:
    """Deep trees need the whole width, and wide ones the whole height. The arrangement that shows more is used."""

    def sum_priorities() -> float:
        return sum(panel.priorities[index] for panel in panels for index in panel.visible)

    side_by_side = _lay_out_side_by_side(panels, *box)
    if len(panels) == 1:
        return side_by_side
    side_by_side_priority = sum_priorities()
    stacked = _lay_out_stacked(panels, *box)
    return stacked if sum_priorities() >= side_by_side_priority else _lay_out_side_by_side(panels, *box)


def _lay_out_complete_trees(panels: list[TreePanel], left: float, top: float, min_height: float) -> list[Placement]:
    height = max(min_height, *(panel.height + TITLE_HEIGHT for panel in panels))
    placements = []
    for panel in panels:
        placements.append(Placement(panel, left, top, max(panel.width, MIN_TREE_WIDTH), height))
        left += placements[-1].width + GAP
    return placements


def _lay_out_plots(view: JetView, display: EventDisplay, top: float, height: float) -> list[Placement]:
    placements = []
    if display.tracks:
        display_height = DISPLAY_HEIGHT_FRACTION * height
        placements.append(Placement(DisplayPanel(view, display), MARGIN, top, PLOT_COLUMN_WIDTH, display_height))
        top, height = top + display_height, height - display_height
    return [*placements, Placement(ConstituentPanel(view), MARGIN, top, PLOT_COLUMN_WIDTH, height)]


def _make_legend(view: JetView) -> str:
    if view.main_side is None:
        return "Labels: pT, constituent index and d0 significance." if view.reco else ""
    has_confidences = "confidence" in view.main_tree[0]
    decay = "predicted decay" if view.main_side == "tree" else "decay"
    return (
        f"Labels: pT, flight length{', confidence' * has_confidences}. #n: constituent n. "
        f"Colour: the {decay} that a constituent comes from. Grey: not detected."
    )


def _shorten_line(line: str) -> str:
    """The end of a file's path and the jet's index matter more than the start."""
    return line if len(line) <= MAX_LINE_LENGTH else f"…{line[-MAX_LINE_LENGTH:]}"


def _draw_panel(figure: Figure, placement: Placement) -> None:
    panel, left, top, width, height = placement
    figure_width, figure_height = figure.get_size_inches()
    bottom = 1 - (top + height) / figure_height
    height -= TITLE_HEIGHT
    axes = figure.add_axes((left / figure_width, bottom, width / figure_width, height / figure_height))
    title = axes.set_title(panel.title, loc="left", y=1, pad=7, size=TITLE_SIZE, weight="bold", color=TEXT_COLOUR)
    axes.annotate(
        panel.subtitle, (1, 0), (9, 0), title, "offset points", va="bottom", size=DETAIL_SIZE + 2, color=DETAIL_COLOUR
    )
    panel.draw(axes, width, height)


def _draw_lines(figure: Figure, lines: list[str], top: float, font_size: float) -> None:
    width, height = figure.get_size_inches()
    for line_number, line in enumerate(lines, 1):
        baseline = 1 - (top + LINE_HEIGHT * line_number) / height
        # File and class names are not mathtext.
        figure.text(MARGIN / width, baseline, line, size=font_size, color=DETAIL_COLOUR, parse_math=False)


def _draw_view(view: JetView, complete: bool) -> Figure:
    display = EventDisplay(view) if view.reco else None
    notes = display.notes if display else []
    tags = textwrap.wrap("   ".join(view.describe_tags()), MAX_LINE_LENGTH, max_lines=3, placeholder=" …")
    footer = [
        *map(_shorten_line, describe_origin(view.fields)),
        *textwrap.wrap(" ".join([_make_legend(view), *notes]), MAX_LEGEND_LENGTH),
    ]
    tags_top = MARGIN + HEADLINE_HEIGHT * view.has_reco - 0.05
    body_top = tags_top + LINE_HEIGHT * len(tags)
    footer_height = LINE_HEIGHT * len(footer) + MARGIN
    body_height = SLIDE_HEIGHT - body_top - footer_height

    placements = _lay_out_plots(view, display, body_top, body_height) if display else []
    left = MARGIN + (PLOT_COLUMN_WIDTH + GAP if display else 0)
    sides = [side for side, nodes in view.decay_trees.items() if nodes]
    if view.reco and (complete or not sides):
        sides.insert(0, "reco")
    if panels := [TreePanel(view, side) for side in sides]:
        if complete:
            placements += _lay_out_complete_trees(panels, left, body_top, body_height)
        else:
            placements += _lay_out_summaries(panels, left, body_top, SLIDE_WIDTH - MARGIN - left, body_height)

    width, height = SLIDE_WIDTH, SLIDE_HEIGHT
    if complete and placements:
        width = max(width, placements[-1].left + placements[-1].width + MARGIN)
        height = body_top + placements[-1].height + footer_height
    figure = StyledFigure((width, height))
    if view.has_reco:
        headline = view.describe_kinematics()
        figure.text(MARGIN / width, 1 - (MARGIN + LINE_HEIGHT) / height, headline, size=TITLE_SIZE + 2)
    if not placements:
        figure.text(0.5, 0.5, "No tree to draw", size=TITLE_SIZE, color=DETAIL_COLOUR, ha="center")
    _draw_lines(figure, tags, tags_top, DETAIL_SIZE)
    _draw_lines(figure, footer, height - footer_height + 0.05, FOOTER_SIZE)
    for placement in placements:
        _draw_panel(figure, placement)
    return figure


def draw(
    jet: ak.Record | ak.Array | dict[str, Any] | list[Node],
    sides: Sequence[str] = tuple(TITLES),
    *,
    complete: bool = False,
) -> Figure:
    """Draw one jet or one tree as a 16:9 slide in mplhep's style. matplotlib's `rcParams` stay as they are.

    Args:
        jet: One jet or prediction row, such as `rows[0]`, or one tree, such as `rows.tree[0]`.
        sides: For a jet, what to draw if it has it: "reco" (the event display and the constituents), "truth" and
            "tree". The clustering history is drawn if no other tree is.
        complete: Draw every node and the clustering history, in a figure that grows to hold them. Otherwise a large
            tree is summarised, with priority for resonances, heavy flavour and high pT.

    Returns:
        A matplotlib figure; `savefig` writes it to a file.
    """
    require_type("complete", complete, bool)
    view = JetView(jet, sides)
    with use_hep_style():
        return _draw_view(view, complete)


def render_figure(figure: Figure, figure_format: str = "svg") -> bytes:
    """The figure as "svg", "png" or "pdf". An SVG is reproducible byte for byte, and needs no installed font."""
    stream = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if figure_format == "svg" else None
    with matplotlib.rc_context({"svg.fonttype": "path", "svg.hashsalt": "jettok"}):
        figure.savefig(stream, format=figure_format, dpi=DPI, metadata=metadata)
    return stream.getvalue()
