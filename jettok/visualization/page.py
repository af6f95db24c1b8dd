"""One HTML page to browse jets. The template escapes all text, and the script only switches and highlights elements."""

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import awkward as ak
import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from jettok.arguments import require_integer, require_type
from jettok.errors import JettokError
from jettok.physics.classes import CLASS_NAMES
from jettok.progress import map_with_progress
from jettok.trees.queries import describe_argument
from jettok.trees.traversal import find_preorder_ends
from jettok.visualization import nodes as node_details
from jettok.visualization.geometry import (
    DISPLAY_X_LABEL,
    DISPLAY_Y_LABEL,
    EventDisplay,
    compute_angular_offsets,
    compute_marker_areas,
)
from jettok.visualization.jet_view import JetView
from jettok.visualization.particle_names import convert_to_html, get_node_name
from jettok.visualization.text import DEFAULT_MAX_JETS, TITLES, describe_origin, escape_unprintable


@dataclass(frozen=True)
class Frame:
    """Converts a plot's coordinates to SVG pixels."""

    x_limits: tuple[float, float]
    y_limits: tuple[float, float]
    width: int
    height: int

    def to_x(self, value: float) -> float:
        return round(float(self.width * (value - self.x_limits[0]) / (self.x_limits[1] - self.x_limits[0])), 1)

    def to_y(self, value: float) -> float:
        return round(float(self.height * (self.y_limits[1] - value) / (self.y_limits[1] - self.y_limits[0])), 1)

    def format_points(self, *points: np.ndarray) -> str:
        return " ".join(f"{self.to_x(x)},{self.to_y(y)}" for x, y in points)


def _get_ticks(limits: tuple[float, float]) -> list[tuple[float, str]]:
    values = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*limits)
    return [(value, f"{value:zg}".replace("-", "\N{MINUS SIGN}")) for value in values if limits[0] < value < limits[1]]


def _typeset(mathtext: str) -> Markup:
    """For text that jettok composes from numbers and particle names, and never for users' text."""
    return Markup(re.sub(r"\$.*?\$", lambda match: f"<i>{convert_to_html(match[0])}</i>", mathtext))


def _make_tree_rows(view: JetView, side: str) -> list[dict[str, Any]]:
    """A row for each node below the root.

    An element's `key` is "cN" if it stands for constituent N. A decay's `subtree_keys` are those that it highlights.
    """
    nodes = view.decay_trees[side]
    colours = view.get_node_colours(side)
    links = [node.get("constituent", -1) for node in nodes]
    keys = [f"c{link}" if link >= 0 else f"{side}{index}" for index, link in enumerate(links)]
    subtree_ends = find_preorder_ends(np.array([node["parent"] for node in nodes], np.int64))
    depths = [0]
    rows = []
    for index, node in enumerate(nodes[1:], 1):
        depths.append(depths[node["parent"]] + 1)
        subtree = slice(index, subtree_ends[index])
        rows.append(
            {
                "node": node,
                "depth": depths[index],
                "colour": colours[index],
                "key": keys[index],
                "subtree_keys": keys[subtree],
                "constituents": sorted(set(links[subtree]) - {-1}),
            }
        )
    return rows


def _make_plot_context(view: JetView) -> dict[str, Any]:
    display = EventDisplay(view)
    offsets, limit = compute_angular_offsets(view.reco)
    return {
        "display": display,
        "display_frame": Frame(display.x_limits, display.y_limits, 440, 240),
        "angular_frame": Frame((-limit, limit), (-limit, limit), 240, 240),
        "offsets": offsets,
        "radii": np.sqrt(compute_marker_areas(view.reco) * 1.5 / math.pi).round(1),
    }


def _make_jet_context(jet: Any) -> dict[str, Any]:
    view = JetView(jet)
    return {
        "view": view,
        "origin": "".join(describe_origin(view.fields)),
        "trees": {side: _make_tree_rows(view, side) for side in view.decay_trees},
        "plots": _make_plot_context(view) if view.reco else None,
    }


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"typeset": _typeset, "particle_name": lambda node: _typeset(get_node_name(node))}
    script = files("jettok.visualization").joinpath("page.js").read_text("utf-8")
    template_globals = {
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "details": node_details,
        "get_ticks": _get_ticks,
        "DISPLAY_X_LABEL": DISPLAY_X_LABEL,
        "DISPLAY_Y_LABEL": DISPLAY_Y_LABEL,
        "TITLES": TITLES,
        "CLASS_NAMES": CLASS_NAMES,
    }
    return environment.from_string(
        files("jettok.visualization").joinpath("page.html").read_text("utf-8"), template_globals
    )


def format_html(
    jets: ak.Array | Sequence[dict[str, Any]],
    max_jets: int = DEFAULT_MAX_JETS,
    *,
    first_index: int = 0,
    title: str = "Jets",
) -> str:
    """Format jets as one HTML page that loads nothing else. Selecting a decay highlights its constituents.

    Args:
        jets: Jets or prediction rows, in a one-dimensional array.
        max_jets: The page holds at most this many of the first jets, and says so if there are more.
        first_index: The number that the page gives the first jet, for a slice of a larger array.
        title: The page's heading.

    Returns:
        The page. It is pure ASCII, so it may be written with any default encoding.
    """
    require_integer("max_jets", max_jets, 1)
    require_integer("first_index", first_index, 0)
    require_type("title", title, str)
    is_jet_array = isinstance(jets, ak.Array) and jets.ndim == 1 and "reco" in jets.fields
    is_jet_list = isinstance(jets, list | tuple) and all(isinstance(jet, dict) and "reco" in jet for jet in jets)
    if not (is_jet_array or is_jet_list):
        raise JettokError(
            f"jets must be a one-dimensional array of jets with the field `reco`, not {describe_argument(jets)}"
        )
    page = _load_template().render(
        jets=map_with_progress(_make_jet_context, jets[:max_jets], "drawing"),
        first_index=first_index,
        is_truncated=len(jets) > max_jets,
        title=escape_unprintable(title),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
