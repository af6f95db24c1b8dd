"""Traversal of trees stored as flat parent arrays, in pre-order unless stated otherwise.

No function recurses: an anti-kT tree's depth is close to its number of leaves.
"""

import numpy as np
from numba import njit

from jettok.jagged import Jagged, counts_to_offsets
from jettok.physics.kinematics import P4, compute_pt


def get_flat_parents(trees: Jagged) -> np.ndarray:
    """Each node's parent as an index into the flat columns; -1 for roots."""
    return np.where(trees["parent"] < 0, -1, trees["parent"] + trees.offsets[trees.row])


def get_root_p4(trees: Jagged) -> np.ndarray:
    """Each tree's four-momentum in GeV, shape (trees, 4); zero for a tree without nodes."""
    p4 = np.zeros((len(trees), 4))
    has_root = trees.counts > 0
    p4[has_root] = trees.stack(P4, trees.starts[has_root])
    return p4


def get_leaf_mask(trees: Jagged) -> np.ndarray:
    """Whether each node has no children. In pre-order, a node's first child is the next node."""
    is_leaf = np.ones(trees.size, bool)
    is_leaf[:-1] = trees["parent"][1:] != trees.position[:-1]
    return is_leaf


def find_nearest_ancestors(trees: Jagged, mask: np.ndarray) -> np.ndarray:
    """The flat index of each node's nearest ancestor in `mask`, or -1."""
    ancestors = get_flat_parents(trees)
    while (is_unresolved := (ancestors >= 0) & ~mask[ancestors]).any():
        ancestors[is_unresolved] = ancestors[ancestors[is_unresolved]]
    return ancestors


def remove_nodes(trees: Jagged, is_removed: np.ndarray) -> Jagged:
    """Remove nodes other than roots. Their children move to the nearest remaining ancestor."""
    is_kept = ~is_removed
    parents = find_nearest_ancestors(trees, is_kept)
    kept_offsets = counts_to_offsets(is_kept)
    new_parents = np.where(parents < 0, -1, kept_offsets[parents] - kept_offsets[trees.starts][trees.row])
    return trees.replace(parent=new_parents.astype(trees["parent"].dtype)).filter(is_kept)


@njit(cache=True)
def find_preorder_ends(parents: np.ndarray) -> np.ndarray:
    """`find_subtree_ends` for an array of flat parent indices."""
    ends = np.arange(1, len(parents) + 1)
    for node in range(len(parents) - 1, 0, -1):
        if parents[node] >= 0:
            ends[parents[node]] = max(ends[parents[node]], ends[node])
    return ends


def find_subtree_ends(trees: Jagged) -> np.ndarray:
    """The flat index just past each node's last descendant."""
    return find_preorder_ends(get_flat_parents(trees))


@njit(cache=True)
def _accumulate_into_parents(parents: np.ndarray, values: np.ndarray, children_first: bool) -> None:
    """`values` has shape (columns, nodes)."""
    for step in range(len(parents)):
        node = step if children_first else len(parents) - 1 - step
        if parents[node] >= 0:
            for column in range(len(values)):
                values[column, parents[node]] += values[column, node]


def sum_leaves(trees: Jagged, is_leaf: np.ndarray, children_first: bool = False) -> Jagged:
    """Give every inner node the summed four-momentum and charge of its leaves.

    Parents must precede their children, or with `children_first` follow them.
    """
    names = (*P4, "charge")
    values = trees.stack(names).T
    values[:, ~is_leaf] = 0
    _accumulate_into_parents(get_flat_parents(trees), values, children_first)
    return trees.replace(**dict(zip(names, values, strict=True)))


@njit(cache=True)
def _compute_preorder(offsets: np.ndarray, parents: np.ndarray, sort_key: np.ndarray) -> np.ndarray:
    """The flat node indices in pre-order, with siblings in descending `sort_key`."""
    first_child = np.full(len(parents), -1)
    next_sibling = np.full(len(parents), -1)
    order = np.empty(len(parents), np.int64)
    for tree in range(len(offsets) - 1):
        root = -1
        for child in range(offsets[tree], offsets[tree + 1]):  # insert it into its parent's sorted linked list
            parent = parents[child]
            if parent < 0:
                root = child
                continue
            predecessor = -1
            successor = first_child[parent]
            while successor >= 0 and sort_key[successor] >= sort_key[child]:
                predecessor = successor
                successor = next_sibling[successor]
            next_sibling[child] = successor
            if predecessor < 0:
                first_child[parent] = child
            else:
                next_sibling[predecessor] = child
        node = root
        for position in range(offsets[tree], offsets[tree + 1]):
            order[position] = node
            if first_child[node] >= 0:
                node = first_child[node]
            else:
                while node >= 0 and next_sibling[node] < 0:
                    node = parents[node]
                node = next_sibling[node]
    return order


def sort_trees(trees: Jagged, by: str = "pt") -> tuple[Jagged, np.ndarray]:
    """Put nodes of any order into pre-order, with siblings in descending `by`, which is "pt" or "energy".

    Returns:
        The sorted trees, and for each original node its new index within its tree.
    """
    parents = get_flat_parents(trees)
    sort_key = compute_pt(trees.stack(("px", "py"))) if by == "pt" else trees["energy"].astype(np.float64)
    order = _compute_preorder(trees.offsets, parents, sort_key)
    new_position = np.empty(trees.size, np.int32)
    new_position[order] = trees.position
    renumbered = trees.replace(parent=np.where(parents < 0, -1, new_position[parents]).astype(np.int32))
    return renumbered.gather(order, trees.counts), new_position


def remap_links(truth: Jagged, reco: Jagged, new_position: np.ndarray) -> Jagged:
    """Renumber `constituent` after each node of `reco` has moved to `new_position` within its tree."""
    links = truth["constituent"].copy()
    is_linked = links >= 0
    links[is_linked] = new_position[reco.offsets[truth.row[is_linked]] + links[is_linked]]
    return truth.replace(constituent=links)


@njit(cache=True)
def find_first_disordered(offsets: np.ndarray, parent: np.ndarray) -> int:
    """The index of the first tree that is not in pre-order, or -1.

    In pre-order, a node's parent is the previous node or one of that node's ancestors.
    """
    for tree in range(len(offsets) - 1):
        root = offsets[tree]
        for node in range(root, offsets[tree + 1]):
            ancestor = node - root - 1
            while ancestor > max(parent[node], 0):
                ancestor = parent[root + ancestor]
            if ancestor != parent[node]:
                return tree
    return -1
