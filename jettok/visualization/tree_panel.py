"""A tree with its root on the left, summarised to the size that it may take. Lengths are in inches.

Fonts never shrink. A decay whose products get no rows lists them after an arrow, and the softest children of a wide
node share one row.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jettok.visualization.jet_view import DETAIL_COLOUR, TEXT_COLOUR, UNLINKED_COLOUR, JetView, compute_priorities
from jettok.visualization.nodes import (
    compute_node_pt,
    format_confidence,
    format_decay_details,
    format_pt,
    format_significance,
    format_truth_details,
    get_children,
    is_resonance,
)
from jettok.visualization.particle_names import get_node_name
from jettok.visualization.style import DETAIL_SIZE, NAME_SIZE, POINTS_PER_INCH, measure_text_width
from jettok.visualization.text import TITLES

ROW_HEIGHT = 0.28
MAX_ROW_STRETCH = 1.7
MAX_BRANCH_STRETCH = 1.5
BRANCH_LENGTH = 0.16  # without a label
MAX_UNLABELLED_WIDTH = 8.0  # a clustering history can be hundreds of nodes deep
PADDING = 0.07
MAX_LISTED_PRODUCTS = 5


class Span(NamedTuple):
    text: str
    size: float
    colour: str


def _measure_spans(spans: list[Span]) -> float:
    return sum(measure_text_width(span.text, span.size) + PADDING for span in spans) + PADDING


@dataclass
class Branch:
    """A horizontal line that ends at (x, y). `label` is above it if it has children, and otherwise follows it."""

    parent: "Branch | None"
    colour: str
    label: list[Span]
    details: list[Span] = field(default_factory=list)  # below the line
    children: list["Branch"] = field(default_factory=list, repr=False)
    x: float = 0.0
    y: float = 0.0


class TreePanel:
    """One tree of a jet, with at least a root. `summarise` selects the nodes to draw.

    Attributes:
        visible: The indices of the nodes that have a branch.
        width, height: The minimum size for those nodes.
    """

    def __init__(self, view: JetView, side: str) -> None:
        self.is_reco = side == "reco"
        self.nodes = view.reco if self.is_reco else view.decay_trees[side]
        self.title = TITLES.get(side, "Decay chain")
        self.subtitle = "clustering history" if self.is_reco else view.describe_tree(side)
        self.colours = view.get_node_colours(side)
        self.children = get_children(self.nodes)
        self.priorities = compute_priorities(self.nodes)
        self._get_row_label = cache(self._make_row_label)
        self._set_visible(set(range(len(self.nodes))))

    def _make_name(self, index: int) -> Span:
        return Span(get_node_name(self.nodes[index]), NAME_SIZE, self.colours[index])

    def _make_details(self, index: int, details: list[str]) -> Span:
        colour = UNLINKED_COLOUR if self.colours[index] == UNLINKED_COLOUR else DETAIL_COLOUR
        return Span("  ".join([format_pt(compute_node_pt(self.nodes[index])), *details]), DETAIL_SIZE, colour)

    def _make_row_label(self, index: int) -> list[Span]:
        """The label of a node without visible children."""
        node, children = self.nodes[index], self.children[index]
        if self.is_reco and children:
            return [Span("subjet", DETAIL_SIZE, TEXT_COLOUR), self._make_details(index, [])]
        if self.is_reco:
            return [self._make_name(index), self._make_details(index, [f"#{index}", *format_significance(node)])]
        if not index:
            return [Span(f"{len(children)} particles", DETAIL_SIZE, DETAIL_COLOUR)]
        products = [self._make_name(child) for child in children[:MAX_LISTED_PRODUCTS]]
        if len(children) > MAX_LISTED_PRODUCTS:
            products[-1] = Span(f"+ {len(children) - MAX_LISTED_PRODUCTS + 1} more,", DETAIL_SIZE, DETAIL_COLOUR)
        arrow = [Span("→", DETAIL_SIZE, DETAIL_COLOUR)] if children else []
        return [self._make_name(index), *arrow, *products, self._make_details(index, format_truth_details(node))]

    def _make_branch(self, index: int, parent: Branch | None) -> Branch:
        branch = Branch(parent, self.colours[index], [])
        length = min(BRANCH_LENGTH, MAX_UNLABELLED_WIDTH / len(self.visible)) if self.is_reco else BRANCH_LENGTH
        if self.visible.isdisjoint(self.children[index]):
            branch.label = self._get_row_label(index)
        elif index and not self.is_reco:
            confidence = [Span(text, DETAIL_SIZE, DETAIL_COLOUR) for text in format_confidence(self.nodes[index])]
            branch.label = [self._make_name(index), *confidence]
            branch.details = [self._make_details(index, format_decay_details(self.nodes[index]))]
            length = max(_measure_spans(branch.label), _measure_spans(branch.details))
        branch.x = length + (parent.x if parent else 0)
        return branch

    def _make_remainder(self, hidden_children: list[int], parent: Branch) -> Branch:
        pt = math.hypot(*(sum(self.nodes[child][name] for child in hidden_children) for name in ("px", "py")))
        label = Span(f"{len(hidden_children)} more particles  {format_pt(pt)}", DETAIL_SIZE, DETAIL_COLOUR)
        return Branch(parent, DETAIL_COLOUR, [label], x=parent.x + BRANCH_LENGTH)

    def _set_visible(self, visible: set[int]) -> None:
        """Lay out these nodes, which must include their ancestors."""
        self.visible = visible
        self.branches: list[Branch] = []  # in pre-order
        stack: list[tuple[int | list[int], Branch | None]] = [(0, None)]
        while stack:
            item, parent = stack.pop()
            if isinstance(item, int):
                branch = self._make_branch(item, parent)
                visible_children = [child for child in self.children[item] if child in visible]
                if 0 < len(visible_children) < len(self.children[item]):
                    stack.append(([child for child in self.children[item] if child not in visible], branch))
                stack += [(child, branch) for child in reversed(visible_children)]
            elif parent:
                branch = self._make_remainder(item, parent)
            if parent:
                parent.children.append(branch)
            self.branches.append(branch)

        self.width = self.height = 0.0
        for branch in self.branches:
            if not branch.children:
                # An only child's row also holds its parent's two lines of text.
                is_only_child = branch.parent and branch.parent.label and len(branch.parent.children) == 1
                row_height = 2 * ROW_HEIGHT if is_only_child else ROW_HEIGHT
                branch.y = self.height + row_height / 2
                self.height += row_height
                self.width = max(self.width, branch.x + _measure_spans(branch.label))
        for branch in reversed(self.branches):
            if branch.children:
                branch.y = (branch.children[0].y + branch.children[-1].y) / 2

    def _get_sibling_group(self, index: int) -> set[int]:
        """The nodes that become visible together: a few-body decay appears whole, and no remainder has one member."""
        parent = self.nodes[index]["parent"]
        siblings = self.children[parent]
        is_few_body = parent > 0 and not is_resonance(self.nodes[parent]) and len(siblings) <= MAX_LISTED_PRODUCTS
        hidden_siblings = set(siblings) - self.visible
        return hidden_siblings if is_few_body or len(hidden_siblings) <= 2 else {index}

    def summarise(self, max_width: float, max_height: float) -> None:
        """Add nodes in order of priority, as long as they fit."""
        self._set_visible({0})
        blocked_parents = set()
        for index in sorted(range(1, len(self.nodes)), key=lambda index: -self.priorities[index]):
            previous = self.visible
            parent = self.nodes[index]["parent"]
            if index not in previous and parent in previous and parent not in blocked_parents:
                self._set_visible(previous | self._get_sibling_group(index))
                if self.width > max_width or self.height > max_height + 1e-6:
                    self._set_visible(previous)
                    blocked_parents.add(parent)  # so that the remainder has the lowest priorities

    def draw(self, axes: Axes, width: float, height: float) -> None:
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        # Only the branches stretch, since the labels that follow them keep their width.
        x_scale = min(
            MAX_BRANCH_STRETCH,
            *((width - _measure_spans(branch.label)) / branch.x for branch in self.branches if not branch.children),
        )
        y_scale = min(MAX_ROW_STRETCH, height / self.height)
        for branch in self.branches:
            parent = branch.parent or Branch(None, "", [], y=branch.y)
            start, end, y = parent.x * x_scale, branch.x * x_scale, branch.y * y_scale
            segments = [[(start, parent.y * y_scale), (start, y)], [(start, y), (end, y)]]
            colours = [parent.colour or branch.colour, branch.colour]
            axes.add_collection(LineCollection(segments, colors=colours, linewidths=1.3, capstyle="projecting"))
            if branch.children:
                _draw_spans(axes, branch.label, start, y, baseline_offset=6)
                _draw_spans(axes, branch.details, start, y, baseline_offset=-12)
            else:
                _draw_spans(axes, branch.label, end, y, baseline_offset=-4.5)
            if branch.label and len(branch.children) == 1:  # such as mixing, which has no vertical line to mark it
                axes.plot(end, y, ">", color=branch.colour, markersize=6)


def _draw_spans(axes: Axes, spans: list[Span], x: float, y: float, baseline_offset: float) -> None:
    """`baseline_offset` is in points, upwards."""
    for span in spans:
        x += PADDING
        axes.text(x, y - baseline_offset / POINTS_PER_INCH, span.text, size=span.size, color=span.colour)
        x += measure_text_width(span.text, span.size)
