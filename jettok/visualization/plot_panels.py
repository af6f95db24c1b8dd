"""The two plots of a figure: the event display, and the constituents in the eta-phi plane. Lengths are in inches."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from jettok.physics import pdg
from jettok.physics.classes import CHARGED_HADRON, CLASS_NAMES, NEUTRAL_HADRON, UNKNOWN
from jettok.visualization.geometry import (
    DISPLAY_X_LABEL,
    DISPLAY_Y_LABEL,
    EventDisplay,
    compute_angular_offsets,
    compute_marker_areas,
)
from jettok.visualization.jet_view import DETAIL_COLOUR, TEXT_COLOUR, UNLINKED_COLOUR, JetView
from jettok.visualization.nodes import get_detector_class
from jettok.visualization.particle_names import get_node_name
from jettok.visualization.style import DETAIL_SIZE, NAME_SIZE, POINTS_PER_INCH
from jettok.visualization.text import TITLES

# For the axis labels.
LEFT_MARGIN = 0.75
BOTTOM_MARGIN = 0.55
LEGEND_WIDTH = 1.5
MAX_NUMBERED_CONSTITUENTS = 12
NUMBER_SIZE = DETAIL_SIZE - 1

CLASS_MARKERS = {
    CHARGED_HADRON: "o",
    NEUTRAL_HADRON: "s",
    pdg.PHOTON: "*",
    pdg.ELECTRON: "v",
    pdg.MUON: "P",
    UNKNOWN: "D",
}
MAIN_VERTEX_STYLE: dict[str, Any] = {"marker": "o", "markeredgecolor": "white", "markersize": 10}
OTHER_VERTEX_STYLE: dict[str, Any] = {"marker": "x", "markeredgewidth": 1.8, "markersize": 7}
WHITE_OUTLINE = [withStroke(linewidth=3, foreground="white")]


def _add_plot(axes: Axes, width: float, height: float, plot_width: float, plot_height: float) -> Axes:
    axes.set_axis_off()
    plot = axes.inset_axes((LEFT_MARGIN / width, 1 - plot_height / height, plot_width / width, plot_height / height))
    plot.locator_params(nbins=4, steps=[1, 2, 5, 10])
    return plot


class DisplayPanel:
    """Tracks are solid from their vertex outwards, and dotted back to their closest approach."""

    title = "Tracks and vertices"
    subtitle = ""

    def __init__(self, view: JetView, display: EventDisplay) -> None:
        self.view = view
        self.display = display

    def _draw_vertices(self, plot: Axes) -> None:
        colours = {side: self.view.get_node_colours(side) for side in self.view.decay_trees}
        labelled_sides = set()
        for vertex in self.display.vertices:
            is_main = vertex.side == self.view.main_side
            colour = colours[vertex.side][vertex.index]
            style = MAIN_VERTEX_STYLE if is_main else OTHER_VERTEX_STYLE
            plot.plot(*vertex.position, color=colour, zorder=4 if is_main else 5, **style)
            if vertex.side not in labelled_sides:
                labelled_sides.add(vertex.side)
                plot.plot([], [], color=TEXT_COLOUR, ls="", label=TITLES[vertex.side].lower(), **style)
            if not is_main:
                continue
            plot.plot(*np.transpose([vertex.production, vertex.position]), color=colour, lw=4, alpha=0.35, zorder=3)
            if vertex.index in self.display.label_positions:
                plot.annotate(
                    get_node_name(vertex.node),
                    tuple(vertex.position),
                    (self.display.label_positions[vertex.index], 0.86),
                    textcoords="axes fraction",
                    ha="center",
                    size=NAME_SIZE,
                    color=colour,
                    zorder=6,
                    bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
                    arrowprops={"arrowstyle": "-", "color": UNLINKED_COLOUR, "lw": 0.6, "shrinkB": 6},
                )
        if labelled_sides:
            plot.legend(loc="lower right", bbox_to_anchor=(1, 1.02), ncols=2, columnspacing=0.8, borderaxespad=0)

    def draw(self, axes: Axes, width: float, height: float) -> None:
        plot = _add_plot(axes, width, height, width - LEFT_MARGIN, height - BOTTOM_MARGIN)
        for track in self.display.tracks:
            colour = self.view.get_constituent_colour(track.constituent)
            line_width, alpha = (0.9, 0.55) if np.array_equal(track.start, track.closest_approach) else (1.6, 1)
            plot.plot(*np.transpose([track.closest_approach, track.start]), color=colour, lw=1, ls=":", alpha=alpha)
            plot.plot(*np.transpose([track.start, track.end]), color=colour, lw=line_width, alpha=alpha)
        plot.plot(0, 0, "*", color=TEXT_COLOUR, mec="white", mew=0.6, ms=14, zorder=4)
        self._draw_vertices(plot)
        plot.set(xlim=self.display.x_limits, ylim=self.display.y_limits)
        plot.set(xlabel=DISPLAY_X_LABEL, ylabel=DISPLAY_Y_LABEL)


class ConstituentPanel:
    """A marker's shape gives the constituent's class, and its area the pT."""

    title = "Constituents"
    subtitle = ""

    def __init__(self, view: JetView) -> None:
        self.view = view
        self.offsets, self.limit = compute_angular_offsets(view.reco)
        self.areas = compute_marker_areas(view.reco)

    def _draw_numbers(self, plot: Axes, size: float) -> None:
        """Number the hardest constituents, except where the number would overlap an earlier one."""
        points_per_unit = size * POINTS_PER_INCH / (2 * self.limit)
        occupied: list[np.ndarray] = []
        for index in sorted(self.view.constituents, key=lambda index: -self.areas[index])[:MAX_NUMBERED_CONSTITUENTS]:
            for direction in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
                shift = np.multiply(direction, math.sqrt(self.areas[index]) / 3 + 6)
                centre = self.offsets[index] * points_per_unit + shift
                is_inside = np.abs(centre).max() < size * POINTS_PER_INCH / 2 - NUMBER_SIZE
                if is_inside and all(np.abs(centre - other).max() > 1.3 * NUMBER_SIZE for other in occupied):
                    occupied.append(centre)
                    plot.text(
                        centre[0] / points_per_unit,
                        centre[1] / points_per_unit,
                        str(index),
                        size=NUMBER_SIZE,
                        color=self.view.get_constituent_colour(index),
                        ha="center",
                        va="center",
                        path_effects=WHITE_OUTLINE,
                    )
                    break

    def draw(self, axes: Axes, width: float, height: float) -> None:
        has_legend_below = height > width + 1
        size = min(width - LEFT_MARGIN - (0 if has_legend_below else LEGEND_WIDTH), height - BOTTOM_MARGIN)
        plot = _add_plot(axes, width, height, size, size)
        for detector_class, marker in CLASS_MARKERS.items():
            leaves = [
                leaf for leaf in self.view.constituents if get_detector_class(self.view.reco[leaf]) == detector_class
            ]
            if leaves:
                colours = [self.view.get_constituent_colour(leaf) for leaf in leaves]
                delta_eta, delta_phi = self.offsets[leaves].T
                plot.scatter(delta_eta, delta_phi, self.areas[leaves], colours, marker=marker, alpha=0.65, lw=0)
                plot.scatter([], [], 45, DETAIL_COLOUR, marker=marker, label=CLASS_NAMES[detector_class], lw=0)
        if len(self.view.constituents) <= 2 * MAX_NUMBERED_CONSTITUENTS:
            self._draw_numbers(plot, size)
        plot.set(xlim=(-self.limit, self.limit), ylim=(-self.limit, self.limit))
        plot.set(xlabel=r"$\Delta\eta$", ylabel=r"$\Delta\phi$")
        anchor = (0, -BOTTOM_MARGIN / size) if has_legend_below else (1, 1)
        plot.legend(loc="upper left", bbox_to_anchor=anchor)
