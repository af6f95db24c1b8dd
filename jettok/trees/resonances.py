"""Operations on truth trees that have top, W, Z or Higgs nodes.

Such a node only groups primaries. Part of a resonance can lie outside the jet, so the node's four-momentum and charge
are the sums over its children, and neither is constrained.
"""

import numpy as np

from jettok.jagged import Jagged
from jettok.physics.resonances import MAX_NESTED_COUNTS, is_allowed_nesting, is_resonance
from jettok.trees.traversal import get_flat_parents, get_leaf_mask, remove_nodes, sort_trees


def get_primary_mask(trees: Jagged) -> np.ndarray:
    """Whether each node is a primary: a particle whose parent is the root or a resonance."""
    is_group = is_resonance(trees["pid"]) | (trees["parent"] < 0)
    return ~is_group & is_group[get_flat_parents(trees)]


def remove_resonances(trees: Jagged) -> Jagged:
    """The trees without resonance nodes, with all primaries under the root in descending pT."""
    is_removed = is_resonance(trees["pid"])
    return sort_trees(remove_nodes(trees, is_removed))[0] if is_removed.any() else trees


def find_invalid_resonances(trees: Jagged) -> np.ndarray:
    """A mask of the resonance nodes that have no child, a parent that cannot hold them, or too many resonances."""
    pid = trees["pid"]
    parents = get_flat_parents(trees)
    is_nested = is_resonance(pid) & (trees["parent"] > 0)
    nested_counts = np.bincount(parents[is_nested], minlength=trees.size)
    is_invalid = get_leaf_mask(trees) | (is_nested & ~is_allowed_nesting(pid[parents], pid))
    for abs_pid, max_count in MAX_NESTED_COUNTS.items():
        is_invalid |= (np.abs(pid) == abs_pid) & (nested_counts > max_count)
    return is_resonance(pid) & is_invalid
