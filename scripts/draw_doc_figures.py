"""Draw the schematic figures of the manual's concept pages. Usage: python scripts/draw_doc_figures.py docs

They are illustrations, and use no model.
"""

import sys
from itertools import pairwise
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE = "#0072b2"
ORANGE = "#b85c00"
GREEN = "#007a59"
PURPLE = "#8e3b96"
RED = "#b2182b"
GREY = "#666666"
Point = tuple[float, float]


def create_canvas(width: float, height: float) -> Axes:
    """Return axes whose coordinates are inches from the top left corner."""
    axes = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def draw_label(axes: Axes, point: Point, text: str, colour: str = "black", align: str = "center") -> None:
    axes.text(*point, text, color=colour, ha=align, va="center", fontsize=11)


def draw_box(axes: Axes, point: Point, text: str, colour: str = "black", family: str = "sans-serif") -> None:
    frame = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": colour}
    axes.text(*point, text, color=colour, ha="center", va="center", fontsize=11, family=family, bbox=frame)


def draw_line(axes: Axes, start: Point, end: Point, colour: str = GREY, style: str = "-") -> None:
    axes.plot(*zip(start, end, strict=True), color=colour, linestyle=style, linewidth=1.2, zorder=1)


def draw_arrow(axes: Axes, start: Point, end: Point) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY, "linewidth": 1.4})


def draw_trees() -> Axes:
    """A tau jet's two trees, and the links between their leaves."""
    axes = create_canvas(8.6, 3.3)
    draw_label(axes, (2.0, 0.25), "Reco tree: what the detector measured")
    draw_label(axes, (6.6, 0.25), "Truth tree: what decayed")
    nodes = {
        "jet": ((0.5, 1.35), "jet", "black", None),
        "subjet": ((1.5, 1.8), "subjet", "black", "jet"),
        "track": ((3.0, 0.9), "charged hadron", BLUE, "jet"),
        "cell 1": ((3.0, 1.5), "photon", GREEN, "subjet"),
        "cell 2": ((3.0, 2.1), "photon", ORANGE, "subjet"),
        "root": ((8.0, 2.1), "tau jet", "black", None),
        "tau": ((7.1, 2.1), "τ⁻", "black", "root"),
        "rho": ((6.4, 1.35), "rho⁻", "black", "tau"),
        "pi0": ((5.7, 1.8), "π⁰", "black", "rho"),
        "pion": ((4.9, 0.9), "π⁻", BLUE, "rho"),
        "photon 1": ((4.9, 1.5), "photon", GREEN, "pi0"),
        "photon 2": ((4.9, 2.1), "photon", ORANGE, "pi0"),
        "neutrino": ((4.9, 2.85), "neutrino", GREY, "tau"),
    }
    points = {name: point for name, (point, *_) in nodes.items()}
    for point, text, colour, parent in nodes.values():
        draw_box(axes, point, text, colour)
        if parent:
            draw_line(axes, points[parent], point)
    for constituent, leaf in (("track", "pion"), ("cell 1", "photon 1"), ("cell 2", "photon 2")):
        draw_line(axes, points[constituent], points[leaf], style=":")
    draw_label(axes, (4.15, 0.72), "link", GREY)
    draw_label(axes, (4.35, 2.85), "not detected: no link", GREY, "right")
    return axes


def draw_tokens() -> Axes:
    """The compact tokens of one constituent and of the truth leaf that links to it."""
    axes = create_canvas(8.6, 3.1)
    source_tokens = [
        ("[h+]", "detector\nclass", BLUE),
        ("@0", "constituent\nindex", PURPLE),
        ("z=0.356", "pT\nfraction", GREEN),
        ("eta=0.005", "offset from\nthe axis", GREEN),
        ("phi=-0.035", "offset from\nthe axis", GREEN),
        ("d0=1.08", "transverse\nsignificance", ORANGE),
        ("dz=-0.259", "longitudinal\nsignificance", ORANGE),
    ]
    target_tokens = [
        ("tau+(", "opens\na decay", BLUE),
        ("flight=1.35", "decay length\nin mm", ORANGE),
        ("@0", "link to the\nconstituent", PURPLE),
        ("pi+", "species", BLUE),
        ("z=0.414", "true pT\nfraction", GREEN),
        ("eta=0.005", "true offset", GREEN),
        ("phi=-0.035", "true offset", GREEN),
    ]
    rows = {"Source: one constituent": source_tokens, "Target: a decay and its first product": target_tokens}
    for row_index, (title, tokens) in enumerate(rows.items()):
        top = 0.25 + 1.55 * row_index
        draw_label(axes, (0.15, top), title, align="left")
        for index, (token, meaning, colour) in enumerate(tokens):
            draw_box(axes, (0.6 + 1.22 * index, top + 0.42), token, colour, "monospace")
            draw_label(axes, (0.6 + 1.22 * index, top + 0.9), meaning, GREY)
    return axes


def draw_model() -> Axes:
    axes = create_canvas(8.6, 3.2)
    stages = [
        (0.6, 0.4, "source\ntokens", "black"),
        (2.1, 0.55, "features\nof each node", "black"),
        (3.7, 0.45, "encoder", BLUE),
        (5.2, 0.45, "decoder", BLUE),
        (6.7, 0.55, "physics\nconstraints", ORANGE),
        (8.1, 0.35, "next\ntoken", "black"),
    ]
    for centre, _, text, colour in stages:
        draw_box(axes, (centre, 1.4), text, colour)
    for (start, start_margin, *_), (end, end_margin, *_) in pairwise(stages):
        draw_arrow(axes, (start + start_margin, 1.4), (end - end_margin, 1.4))
    draw_box(axes, (3.7, 2.65), "direct heads: tau mode\nand visible pT", GREEN)
    draw_arrow(axes, (3.7, 1.6), (3.7, 2.35))
    draw_box(axes, (6.7, 0.4), "the decay chain so far")
    draw_arrow(axes, (8.05, 1.1), (7.65, 0.55))
    draw_arrow(axes, (5.75, 0.55), (5.25, 1.2))
    draw_arrow(axes, (6.7, 0.6), (6.7, 1.1))
    return axes


def draw_constraints() -> Axes:
    axes = create_canvas(8.6, 2.9)
    draw_label(axes, (1.2, 0.25), "Generated so far")
    draw_label(axes, (3.6, 0.25), "Candidates for the next token", align="left")
    draw_box(axes, (1.2, 1.6), "D0(  @2 K- …", family="monospace")
    candidates = [
        ("pi+", "allowed: it balances the charge", GREEN),
        ("pi0(", "allowed: a positive particle can still follow", GREEN),
        (")", "masked: the products have charge -1", RED),
        ("B+(", "masked: it is heavier than the D0", RED),
        ("@2", "masked: this track is already used", RED),
    ]
    for index, (token, reason, colour) in enumerate(candidates):
        height = 0.7 + 0.45 * index
        draw_arrow(axes, (1.95, 1.6), (3.55, height))
        draw_box(axes, (3.9, height), token, colour, "monospace")
        draw_label(axes, (4.4, height), reason, colour, "left")
    return axes


def draw_consensus() -> Axes:
    """Which of eight sampled trees contain each of four decays."""
    axes = create_canvas(8.6, 2.6)
    occurrences = {"B⁰": "xxxxxxx.", "D*⁻": "x.xx.xx.", "π⁰": ".xx..x.x", "K*⁰": "....x..."}
    for centre, title in (
        (0.7, "Decay"),
        (3.25, "Sampled trees that contain it"),
        (6.0, "Confidence"),
        (7.6, "Result"),
    ):
        draw_label(axes, (centre, 0.3), title)
    for row_index, (species, pattern) in enumerate(occurrences.items()):
        height = 0.8 + 0.48 * row_index
        confidence = pattern.count("x") / len(pattern)
        is_kept = confidence > 0.16
        colour = GREEN if is_kept else RED
        draw_label(axes, (0.7, height), species)
        for index, marker in enumerate(pattern):
            fill = BLUE if marker == "x" else "white"
            axes.plot(1.5 + 0.5 * index, height, "o", color=BLUE, markerfacecolor=fill, markersize=13)
        draw_label(axes, (6.0, height), f"{confidence:.2f}", colour)
        draw_label(axes, (7.6, height), "favoured" if is_kept else "disfavoured", colour)
    return axes


FIGURES = {
    "trees": draw_trees,
    "tokens": draw_tokens,
    "model": draw_model,
    "constraints": draw_constraints,
    "consensus": draw_consensus,
}

if __name__ == "__main__":
    (output_directory,) = map(Path, sys.argv[1:])
    for name, draw_figure in FIGURES.items():
        draw_figure().figure.savefig(output_directory / f"{name}.png", dpi=110)  # type: ignore[union-attr]
