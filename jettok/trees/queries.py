"""Public queries on awkward arrays of trees."""

import reprlib
from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Jagged, concatenate_ranges
from jettok.readers.event_axis import EventAxis
from jettok.trees.schema import TRUTH_DTYPES
from jettok.trees.taus import MODES, find_tau_modes
from jettok.trees.traversal import find_first_disordered, find_subtree_ends, get_leaf_mask


def describe_argument(value: object) -> str:
    """A short description of a value for an error message. An awkward array's type says more than its first items."""
    if isinstance(value, ak.Array):
        return f"an awkward array of type {reprlib.Repr(maxstring=100).repr(str(value.type))}"
    if isinstance(value, ak.Record):
        return f"an awkward record with the fields {', '.join(value.fields)}"
    return f"{type(value).__name__} {reprlib.repr(value)}"


def _to_flat_trees(trees: ak.Array, *names: str) -> Jagged:
    """Validate a user's argument, and extract `parent` and the columns `names`."""
    if not isinstance(trees, ak.Array) or (len(trees) and (trees.ndim != 2 or "parent" not in trees.fields)):
        raise JettokError(
            "trees must be an awkward array with a tree for each jet, such as jets.truth or rows.tree, "
            f"not {describe_argument(trees)}"
        )
    flat_trees = Jagged.from_awkward(trees, {name: TRUTH_DTYPES[name] for name in ("parent", *names)})
    if (index := find_first_disordered(flat_trees.offsets, flat_trees["parent"])) >= 0:
        raise JettokError(f"trees[{index}] is incomplete: select nodes afterwards, since `parent` indexes all of them")
    return flat_trees


def _is_grouped_by_event(trees: object) -> bool:
    return isinstance(trees, ak.Array) and trees.ndim == 3


def _apply_by_event(query: Callable[[ak.Array], Any], trees: ak.Array) -> ak.Array:
    event_axis = EventAxis.from_array(trees)
    return event_axis.unflatten(query(event_axis.flatten(trees)))


def leaves(trees: ak.Array) -> ak.Array:
    """Select the nodes without children: a reco tree's constituents, or a truth tree's final particles.

    Args:
        trees: A tree for each jet, such as `jets.reco`, `jets.truth` or `rows.tree`. They may be grouped by event.

    Returns:
        A list of nodes for each jet, which is empty if the tree is missing.
    """
    if _is_grouped_by_event(trees):
        return _apply_by_event(leaves, trees)
    flat_trees = _to_flat_trees(trees)
    is_leaf = get_leaf_mask(flat_trees)
    if "flight" in trees.fields:  # a truth tree's root is not a particle
        is_leaf &= flat_trees["parent"] >= 0
    return ak.fill_none(trees, [], axis=0)[ak.unflatten(is_leaf, flat_trees.counts)]


def tau_mode(trees: ak.Array) -> np.ndarray | ak.Array:
    """Name the decay mode of each tree's hardest primary tau.

    Args:
        trees: A true or predicted tree for each jet, such as `jets.truth` or `rows.tree`.

    Returns:
        Strings of shape (jets,): e, mu, h, h_pi0, h_2pi0, 3h, 3h_pi0 or other; "" for a tree without a primary tau.
        For trees that are grouped by event, an awkward array of shape (events, jets).
    """
    if _is_grouped_by_event(trees):
        return _apply_by_event(tau_mode, trees)
    flat_trees = _to_flat_trees(trees, "pid", "charge")
    if "d0" in trees.fields:
        raise JettokError("trees must be jets.truth or rows.tree, not reco trees, which hold no taus")
    return np.array([*MODES, ""])[find_tau_modes(flat_trees)]


def find_candidates(trees: ak.Array, reco: ak.Array) -> ak.Array:
    """List the input candidates that each particle or its descendants produced.

    Args:
        trees: A true or predicted tree for each jet, such as `jets.truth` or `rows.tree`. They may be grouped by event.
        reco: The reco trees of the same jets, such as `rows.reco`.

    Returns:
        For each node of `trees`, the distinct values of `reco.candidate` in ascending order. A mask of nodes selects
        from it as from `trees`. A missing tree gives an empty list.
    """
    if not isinstance(reco, ak.Array) or "candidate" not in reco.fields:
        raise JettokError(f"reco must be reco trees with the field `candidate`, not {describe_argument(reco)}")
    if _is_grouped_by_event(trees) and _is_grouped_by_event(reco):
        return _apply_by_event(lambda flat_trees: find_candidates(flat_trees, ak.flatten(reco, axis=1)), trees)
    flat_trees = _to_flat_trees(trees, "constituent")
    if reco.ndim != 2 or len(reco) != len(trees):
        raise JettokError(f"reco must have a tree for each of the {len(trees)} jets, not {describe_argument(reco)}")
    flat_reco = Jagged.from_awkward(reco, {"candidate": np.int64})
    links = flat_trees["constituent"]
    if (links >= flat_reco.counts[flat_trees.row]).any():
        raise JettokError("trees links to nodes that reco lacks: pass the complete reco trees of the same jets")
    candidates = np.full(flat_trees.size, -1)
    is_linked = links >= 0
    candidates[is_linked] = flat_reco["candidate"][(flat_reco.starts[flat_trees.row] + links)[is_linked]]
    if (candidates[is_linked] < 0).any():
        raise JettokError("reco.candidate is -1 for a linked constituent: read the jets from their original file")

    nodes = np.arange(flat_trees.size)
    subtree_sizes = find_subtree_ends(flat_trees) - nodes
    pairs = np.column_stack([nodes.repeat(subtree_sizes), candidates[concatenate_ranges(nodes, subtree_sizes)]])
    node_index, candidate_index = np.unique(pairs[pairs[:, 1] >= 0], axis=0).T
    return ak.unflatten(ak.unflatten(candidate_index, np.bincount(node_index, minlength=len(nodes))), flat_trees.counts)
