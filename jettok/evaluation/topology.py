"""Compares the shapes of two trees: by edit distance, and by the lowest common ancestors (LCA) of constituents."""

import numpy as np
from numba import njit

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, compute_pt
from jettok.trees.traversal import find_preorder_ends

ROOT_HEIGHT = -1  # of a pair whose only common ancestor is the root


@njit(cache=True)
def _compute_edit_distance(parent_a: np.ndarray, pid_a: np.ndarray, parent_b: np.ndarray, pid_b: np.ndarray) -> int:
    """Zhang and Shasha's algorithm, mirrored for pre-order: a forest is a range of nodes, and loses its first node."""
    if not len(parent_a) or not len(parent_b):
        return len(parent_a) + len(parent_b)
    ends_a = find_preorder_ends(parent_a)
    ends_b = find_preorder_ends(parent_b)
    tree_distances = np.zeros((len(pid_a), len(pid_b)), np.int32)
    forest_distances = np.zeros((len(pid_a) + 1, len(pid_b) + 1), np.int32)
    for keyroot_a in range(len(pid_a) - 1, -1, -1):
        end_a = ends_a[keyroot_a]
        if keyroot_a and ends_a[parent_a[keyroot_a]] == end_a:  # a last child is computed together with its parent
            continue
        for keyroot_b in range(len(pid_b) - 1, -1, -1):
            end_b = ends_b[keyroot_b]
            if keyroot_b and ends_b[parent_b[keyroot_b]] == end_b:
                continue
            for b in range(keyroot_b, end_b + 1):
                forest_distances[end_a, b] = end_b - b
            for a in range(end_a - 1, keyroot_a - 1, -1):
                forest_distances[a, end_b] = end_a - a
                for b in range(end_b - 1, keyroot_b - 1, -1):
                    indel_cost = min(forest_distances[a + 1, b], forest_distances[a, b + 1]) + 1
                    if ends_a[a] == end_a and ends_b[b] == end_b:
                        relabel_cost = forest_distances[a + 1, b + 1] + (pid_a[a] != pid_b[b])
                        forest_distances[a, b] = tree_distances[a, b] = min(indel_cost, relabel_cost)
                    else:
                        subtree_cost = forest_distances[ends_a[a], ends_b[b]] + tree_distances[a, b]
                        forest_distances[a, b] = min(indel_cost, subtree_cost)
    return tree_distances[0, 0]


def _split_column(trees: Jagged, column: str) -> list[np.ndarray]:
    return np.split(trees[column], trees.offsets[1:-1])[: len(trees)]


def compute_edit_distances(left: Jagged, right: Jagged) -> np.ndarray:
    """For each pair of ordered trees, the fewest insertions, deletions and changes of `pid` that make them equal."""
    columns = (_split_column(trees, column) for trees in (left, right) for column in ("parent", "pid"))
    return np.array([_compute_edit_distance(*pair) for pair in zip(*columns, strict=True)], np.int64)


def find_constituent_leaves(trees: Jagged, reco: Jagged) -> np.ndarray:
    """For each node of `reco`, the flat index of the highest-pT leaf of `trees` that links to it, or -1."""
    linked = np.flatnonzero(trees["constituent"] >= 0)
    linked = linked[np.argsort(-compute_pt(trees.stack(P4, linked)), kind="stable")]
    reco_nodes, first = np.unique(reco.starts[trees.row[linked]] + trees["constituent"][linked], return_index=True)
    leaves = np.full(reco.size, -1)
    leaves[reco_nodes] = linked[first]
    return leaves


@njit(cache=True)
def _compute_lca_heights(parent: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """For each pair of `leaves`, the height of their LCA in the subtree that `leaves` span, counted in branchings.

    A negative entry of `leaves` counts as a child of the root.
    """
    branch_counts = np.zeros(len(parent), np.int64)
    node_heights = np.zeros(len(parent), np.int64)
    for leaf in leaves:
        if leaf >= 0:
            branch_counts[leaf] = 1
    for node in range(len(parent) - 1, 0, -1):
        if branch_counts[node]:
            node_heights[node] += branch_counts[node] > 1
            branch_counts[parent[node]] += 1
            node_heights[parent[node]] = max(node_heights[parent[node]], node_heights[node])
    pair_heights = np.full(len(leaves) * (len(leaves) - 1) // 2, ROOT_HEIGHT)
    pair = 0
    for first in range(len(leaves)):
        for second in range(first):
            a = max(leaves[first], 0)
            b = max(leaves[second], 0)
            while a != b and min(a, b) > 0:
                if a > b:
                    a = parent[a]
                else:
                    b = parent[b]
            if min(a, b) > 0:
                pair_heights[pair] = node_heights[a]
            pair += 1
    return pair_heights


def count_correct_pairs(truth: Jagged, trees: Jagged, reco: Jagged) -> tuple[np.ndarray, np.ndarray]:
    """Compare how `trees` and `truth` group the constituents that `truth` links to.

    Returns:
        For each jet, the number of those constituents, and the number of their pairs with equal LCA heights.
    """
    sides = {"truth": truth, "predicted": trees}
    leaves = {name: find_constituent_leaves(side, reco) - side.starts[reco.row] for name, side in sides.items()}
    linked = Jagged(reco.offsets, leaves).filter(leaves["truth"] >= 0)
    true_heights, predicted_heights = (
        map(_compute_lca_heights, _split_column(side, "parent"), _split_column(linked, name))
        for name, side in sides.items()
    )
    pairs = zip(true_heights, predicted_heights, strict=True)
    return linked.counts, np.array([np.count_nonzero(true == predicted) for true, predicted in pairs], np.int64)
