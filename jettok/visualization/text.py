"""Jets and trees as plain text."""

from typing import Any

import awkward as ak

from jettok.physics.classes import CLASS_NAMES
from jettok.physics.pdg import FLAVOURS
from jettok.visualization.nodes import (
    Node,
    compute_node_pt,
    format_truth_details,
    get_d0_significance,
    is_truth_node,
    to_nodes,
)
from jettok.visualization.particle_names import get_ascii_name, get_flavour_name

TITLES = {"reco": "Reconstructed", "truth": "True", "tree": "Predicted"}  # by the field that holds the tree
TEXT_LEGEND = "Numbers are pT in GeV; #n is node n of the reco tree."
DEFAULT_MAX_JETS = 100  # on an HTML page
INDENT_WIDTH = 3
MAX_INDENT_LEVELS = 24  # an anti-kT tree can have hundreds


def _format_truth_node(node: Node) -> str:
    name = get_flavour_name(node["pid"]) if node["parent"] < 0 else get_ascii_name(node["pid"])
    return "  ".join([name, f"{compute_node_pt(node):.1f}", *format_truth_details(node)])


def _format_reco_node(node: Node, index: int, is_leaf: bool) -> str:
    pt = compute_node_pt(node)
    if not is_leaf:
        return f"{'subjet' if index else 'jet'}  {pt:.1f}"
    charge = f" {node['charge']:+.0f}" if abs(node["charge"]) > 0 else ""
    significance = get_d0_significance(node)
    impact = "" if significance is None else f"  d0 {significance:.1f} sigma"
    return f"#{index} {CLASS_NAMES.get(abs(node['pid']), node['pid'])}{charge}  {pt:.1f}{impact}"


def _describe_prediction(row: dict[str, Any]) -> list[str]:
    if row.get("p_unknown") is not None and "truth_pt_err" in row:
        probabilities = ", ".join(f"{name} {row[f'p_{name}']:.2f}" for name in FLAVOURS.values())
        return [f"Flavour: {probabilities}. Truth pT: {row['truth_pt']:.1f} +- {row['truth_pt_err']:.1f} GeV."]
    outputs = {name: value for name, value in row.items() if isinstance(value, float)}
    # Likeliest first, because a figure has no room for hundreds of classes.
    names = sorted((name for name in outputs if name.startswith("p_")), key=lambda name: -outputs[name])
    names += [name for name in outputs if name.startswith("predicted_")]
    return [f"Predicted: {', '.join(f'{name} {outputs[name]:.3g}' for name in names)}."] if names else []


def escape_unprintable(text: str) -> str:
    """Write control characters as escape sequences. In a file name, they would corrupt a terminal or an SVG."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def describe_origin(jet: dict[str, Any]) -> list[str]:
    """One line if the jet has the fields that identify it, and none otherwise."""
    if not {"file", "event", "jet"} <= jet.keys():
        return []
    label = "" if jet.get("label") is None else f", label {jet['label']}"
    return [escape_unprintable(f"{jet['file']}, event {jet['event']}, jet {jet['jet']}{label}.")]


def describe_tags(jet: dict[str, Any]) -> list[str]:
    """Lines that give the predictions other than the tree, as far as the jet has those fields."""
    lines = _describe_prediction(jet)
    if jet.get("tau_modes") and jet.get("p_tau", 1) > 0.5:
        modes = sorted(jet["tau_modes"].items(), key=lambda item: item[1], reverse=True)
        listed_modes = ", ".join(f"{mode} {probability:.2f}" for mode, probability in modes if probability >= 0.005)
        lines.append(f"Tau mode: {listed_modes}.")
    if jet.get("status", "ok") != "ok":
        lines.append(f"Status: {jet['status']}.")
    return [escape_unprintable(line) for line in lines]


def describe_jet(jet: dict[str, Any]) -> list[str]:
    return describe_origin(jet) + describe_tags(jet)


def format_tree(tree: ak.Array | list[Node]) -> str:
    """Format a tree as text, with one node on each line.

    A line gives the node's name and its pT in GeV. `#n` marks the constituent `reco[n]`, and the truth leaves linked to
    it. A decay's line ends with its flight length and, if it is predicted, its confidence.

    Args:
        tree: One reco, true or predicted tree, such as `jets.reco[0]` or `rows.tree[0]`.
    """
    nodes = to_nodes(tree, "tree", "one tree, such as jets.reco[0] or rows.tree[0]")
    last_child = {node["parent"]: index for index, node in enumerate(nodes)}
    child_indents: list[str] = []  # for each node, the prefix of its children's lines
    lines = []
    for index, node in enumerate(nodes):
        label = (
            _format_truth_node(node) if is_truth_node(node) else _format_reco_node(node, index, index not in last_child)
        )
        if node["parent"] < 0:
            child_indents.append("")
            lines.append(label)
            continue
        is_last_child = last_child[node["parent"]] == index
        indent = child_indents[node["parent"]]
        child_indents.append(indent + ("   " if is_last_child else "│  "))
        if (depth := len(indent) // INDENT_WIDTH) > MAX_INDENT_LEVELS:
            indent = f"({depth} deep)".ljust(INDENT_WIDTH * MAX_INDENT_LEVELS)
        lines.append(f"{indent}{'└─ ' if is_last_child else '├─ '}{label}")
    return "\n".join(lines)
