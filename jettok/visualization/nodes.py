"""Validation of the tree that a user asks to display, and the node details that text and figures share."""

import math
from functools import cache
from typing import Any

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.physics import pdg
from jettok.physics.classes import CLASS_NAMES, UNKNOWN
from jettok.physics.kinematics import P4, compute_mass
from jettok.physics.resonances import RESONANCE_NAMES
from jettok.trees.queries import describe_argument
from jettok.trees.traversal import find_first_disordered

Node = dict[str, Any]

NODE_FIELDS = frozenset(("parent", "pid", "charge", *P4))
MIN_DISPLAYED_FLIGHT = 0.005  # mm


def is_truth_node(node: Node) -> bool:
    """Whether a node is from a true or predicted tree, as opposed to a reco tree."""
    return "flight" in node


def _is_node(node: object) -> bool:
    return isinstance(node, dict) and all(isinstance(node.get(name), int | float | np.number) for name in NODE_FIELDS)


def to_nodes(tree: object, argument_name: str, expected: str) -> list[Node]:
    """One complete tree as a list of dicts. `argument_name` and `expected` are for the error message."""
    nodes = tree.to_list() if isinstance(tree, ak.Array) and tree.ndim == 1 and "parent" in tree.fields else tree
    if isinstance(nodes, ak.Array) and not len(nodes):
        return []
    if not isinstance(nodes, list) or not all(map(_is_node, nodes)):
        raise JettokError(f"{argument_name} must be {expected}, not {describe_argument(tree)}")
    parents = np.array([node["parent"] for node in nodes], np.int32)
    if find_first_disordered(np.array([0, len(nodes)]), parents) >= 0:
        raise JettokError(
            f"{argument_name} is not one complete tree: `parent` must index all its nodes in pre-order, "
            f"but is {describe_argument(parents.tolist())}"
        )
    return nodes


def get_children(nodes: list[Node]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes[1:], 1):
        children[node["parent"]].append(index)
    return children


def get_leaf_indices(nodes: list[Node]) -> list[int]:
    return [index for index, children in enumerate(get_children(nodes)) if not children]


def get_detector_class(node: Node) -> int:
    """A reco leaf's key in `CLASS_NAMES`."""
    return abs(node["pid"]) if abs(node["pid"]) in CLASS_NAMES else UNKNOWN


def is_resonance(node: Node) -> bool:
    """Whether a truth node is a top quark, or a W, Z or Higgs boson."""
    return node["parent"] >= 0 and node["pid"] in RESONANCE_NAMES


def is_heavy_flavour(node: Node) -> bool:
    """Whether a truth node is a b hadron, a c hadron or a tau."""
    return node["parent"] >= 0 and _is_heavy_flavour_id(abs(node["pid"]))


@cache
def _is_heavy_flavour_id(pid: int) -> bool:
    return pid == pdg.TAU or bool(pdg.get_heaviest_quark(np.array([pid]))[0] >= 4)


def is_displaced(node: Node) -> bool:
    """Whether a truth node decays at a vertex of its own. An energetic pi0 flies micrometres, but leaves no track."""
    return node["flight"] >= MIN_DISPLAYED_FLIGHT and node["pid"] != pdg.PI_ZERO


def stack_p4(nodes: list[Node]) -> np.ndarray:
    """The four-momenta, shape (n, 4)."""
    return np.array([[node[name] for name in P4] for node in nodes], float).reshape(-1, len(P4))


def compute_node_pt(node: Node) -> float:
    return math.hypot(node["px"], node["py"])


def get_d0_significance(node: Node) -> float | None:
    """A reco leaf's d0 divided by its uncertainty, or None if it was not measured."""
    return node["d0"] / node["d0_err"] if node.get("d0_err", 0) > 0 else None


def format_pt(pt: float) -> str:
    return f"{pt:.0f} GeV" if pt >= 9.95 else f"{pt:.1f} GeV" if pt >= 0.1 else f"{pt:.1g} GeV"


def format_decay_details(node: Node) -> list[str]:
    """A resonance's mass, or a displaced decay's flight length."""
    if is_resonance(node):
        return [f"m = {compute_mass(stack_p4([node]))[0]:.0f} GeV"]
    if not is_displaced(node):
        return []
    return [f"{node['flight']:.0f} mm" if node["flight"] >= 10 else f"{node['flight']:.2g} mm"]


def format_confidence(node: Node) -> list[str]:
    """One item for a predicted decay that has a confidence, and none otherwise."""
    return [f"{node['confidence']:.0%}"] if node.get("confidence", math.nan) >= 0 else []


def format_truth_details(node: Node) -> list[str]:
    """A linked leaf's reco index, or a decay's flight length and confidence, as far as the node has them."""
    if node["parent"] < 0:
        return []
    if node.get("constituent", -1) >= 0:
        return [f"#{node['constituent']}"]
    return format_decay_details(node) + format_confidence(node)


def format_significance(node: Node) -> list[str]:
    """One item for a reco leaf with a measured d0, and none otherwise."""
    if (significance := get_d0_significance(node)) is None:
        return []
    return [f"{significance:z.1f}\N{GREEK SMALL LETTER SIGMA}".replace("-", "\N{MINUS SIGN}")]
