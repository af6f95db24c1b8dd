"""A validated jet with its colours, from which the figure and the HTML page are both drawn.

A colour stands for a decay of the *main tree*: the predicted one, or else the true one. A constituent has the colour of
the decay that it comes from, in every panel.
"""

from collections.abc import Sequence
from typing import Any

import awkward as ak

from jettok.errors import JettokError
from jettok.physics import pdg
from jettok.physics.kinematics import compute_mass, to_pt_eta_phi
from jettok.visualization.nodes import (
    Node,
    compute_node_pt,
    format_pt,
    get_children,
    get_leaf_indices,
    is_displaced,
    is_heavy_flavour,
    is_resonance,
    is_truth_node,
    stack_p4,
    to_nodes,
)
from jettok.visualization.particle_names import get_flavour_name
from jettok.visualization.text import TITLES, describe_tags

PALETTE = ("#0072b2", "#d55e00", "#008a63", "#a23b8f", "#a67c00", "#5e4fa2")
TEXT_COLOUR = "#222222"
DETAIL_COLOUR = "#555555"
UNLINKED_COLOUR = "#8a8a8a"

# Factors on a node's pT.
HEAVY_PRIORITY = 1000.0
HEAVY_PRODUCT_PRIORITY = 10.0
MINOR_PRIORITY = 0.01


def compute_priorities(nodes: list[Node]) -> list[float]:
    """How much each node matters to a reader. A node's priority is at least that of its descendants."""
    priorities = [compute_node_pt(node) for node in nodes]
    if nodes and is_truth_node(nodes[0]):
        children = get_children(nodes)
        for index, node in enumerate(nodes[1:], 1):
            parent = nodes[node["parent"]]
            if is_heavy_flavour(node) or is_resonance(node):
                priorities[index] *= HEAVY_PRIORITY
            elif is_heavy_flavour(parent):
                priorities[index] *= HEAVY_PRODUCT_PRIORITY
            elif node["parent"] > 0 and (parent["pid"] == pdg.PI_ZERO or len(children[node["parent"]]) == 1):
                priorities[index] *= MINOR_PRIORITY
    for index in reversed(range(1, len(nodes))):
        parent_index = nodes[index]["parent"]
        priorities[parent_index] = max(priorities[parent_index], priorities[index])
    return priorities


def _colour_decays(nodes: list[Node]) -> list[str]:
    """Each node's colour, which is that of its nearest coloured ancestor or its own.

    Resonances and displaced decays take the palette first, and then the primaries' decays that contain neither.
    """
    contains_vertex = [is_displaced(node) or is_resonance(node) for node in nodes]
    decays = [index for index, is_vertex in enumerate(contains_vertex) if is_vertex]
    for index in reversed(range(1, len(nodes))):
        contains_vertex[nodes[index]["parent"]] |= contains_vertex[index]
    children = get_children(nodes)
    if not any(is_heavy_flavour(node) or is_resonance(node) for node in nodes):
        decays += [index for index in children[0] if children[index] and not contains_vertex[index]]
    priorities = compute_priorities(nodes)
    colour_by_decay = dict(zip(sorted(decays, key=lambda index: -priorities[index]), PALETTE, strict=False))
    colours = [TEXT_COLOUR]
    for index, node in enumerate(nodes[1:], 1):
        colours.append(colour_by_decay.get(index, colours[node["parent"]]))
    return colours


def _get_trees(jet: Any, sides: Sequence[str]) -> tuple[dict[str, Any], dict[str, list[Node]]]:
    """Validate the arguments of `draw`. Returns the jet's fields (none for a tree), and the trees by field name."""
    if not isinstance(sides, tuple | list) or not sides or not all(side in tuple(TITLES) for side in sides):
        raise JettokError(f"sides must be a tuple of names from {tuple(TITLES)}, not {sides!r}")
    fields = jet.to_list() if isinstance(jet, ak.Record) else jet
    if not isinstance(fields, dict) or not fields.keys() & TITLES.keys():
        nodes = to_nodes(jet, "jet", "one jet or one tree, such as jets[0] or rows.tree[0]")
        return {}, {"reco" if nodes and not is_truth_node(nodes[0]) else "": nodes}
    trees = {
        side: to_nodes([] if fields[side] is None else fields[side], f"jet[{side!r}]", "one tree")
        for side in sides
        if side in fields
    }
    if not trees:
        raise JettokError(f"sides={sides!r} selects no tree of a jet with the fields {', '.join(fields)}")
    return fields, trees


class JetView:
    """The arguments are those of `draw`.

    Attributes:
        fields: The jet's fields; none for a single tree.
        reco: The reco tree, which is empty if it is not selected.
        has_reco: Whether the reco tree is selected.
        decay_trees: The selected predicted and true trees, by field name. A single tree's name is "".
        main_side: The main tree's key in `decay_trees`, or None.
    """

    def __init__(self, jet: Any, sides: Sequence[str] = tuple(TITLES)) -> None:
        self.fields, trees = _get_trees(jet, sides)
        self.has_reco = "reco" in trees
        self.reco = trees.get("reco", [])
        self.constituents = get_leaf_indices(self.reco)
        self.decay_trees: dict[str, list[dict[str, Any]]] = {
            side: trees[side] for side in ("tree", "truth", "") if side in trees
        }
        self.main_side = next((side for side, nodes in self.decay_trees.items() if nodes), None)
        self.main_tree = [] if self.main_side is None else self.decay_trees[self.main_side]
        self._main_colours = _colour_decays(self.main_tree) if self.main_tree else []
        # Of the leaves that share a calorimeter cell, the hardest is the last, and gives the colour.
        leaves = sorted(get_leaf_indices(self.main_tree), key=lambda leaf: compute_node_pt(self.main_tree[leaf]))
        self.main_leaf_by_constituent = {self.main_tree[leaf].get("constituent", -1): leaf for leaf in leaves}

    def get_constituent_colour(self, constituent: int) -> str:
        leaf = self.main_leaf_by_constituent.get(constituent)
        return TEXT_COLOUR if leaf is None else self._main_colours[leaf]

    def get_node_colours(self, side: str) -> list[str]:
        if side == "reco":
            return [self.get_constituent_colour(index) for index in range(len(self.reco))]
        nodes = self.decay_trees[side]
        colours = list(self._main_colours) if side == self.main_side else [TEXT_COLOUR] * len(nodes)
        for leaf in get_leaf_indices(nodes):
            constituent = nodes[leaf].get("constituent", -1)
            colours[leaf] = self.get_constituent_colour(constituent) if constituent >= 0 else UNLINKED_COLOUR
        return colours

    def describe_tree(self, side: str) -> str:
        """The flavour and pT of a decay tree's root."""
        if not (nodes := self.decay_trees[side]):
            return "no tree"
        flavour = get_flavour_name(nodes[0]["pid"]).replace("tau", "\N{GREEK SMALL LETTER TAU}")
        return f"{flavour}, {format_pt(compute_node_pt(nodes[0]))}"

    def describe_kinematics(self) -> str:
        """The measured jet, in mathtext."""
        if not self.reco:
            return "No constituents"
        p4 = stack_p4(self.reco[:1])[0]
        pt, eta, _ = to_pt_eta_phi(p4)
        count = len(self.constituents)
        return (
            f"$p_{{T}}$ = {pt:.1f} GeV, $\\eta$ = {eta:.2f}, $m$ = {compute_mass(p4):.1f} GeV, "
            f"{count} constituent{'s' * (count != 1)}"
        ).replace("-", "\N{MINUS SIGN}")

    def describe_tags(self) -> list[str]:
        """The lines of the text output, with symbols for their ASCII substitutes."""
        return [
            line.replace("_", " ").replace("pi0", "π⁰") if line.startswith("Tau mode") else line.replace(" +- ", " ± ")
            for line in describe_tags(self.fields)
        ]
