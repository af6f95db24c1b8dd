"""Builds the tree that agrees best with a jet's samples.

A node's *support* is the fraction of samples with a matching node, which estimates the probability that the truth has
one. F1 is maximal with exactly the nodes whose support exceeds half of that F1, so a tree's *utility* is the sum of
its nodes' excess support. Primaries (the root's children) do not constrain each other, so the best tree combines
those of several candidates. All jets have equally many candidates and samples, stored one jet after the other.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from jettok.jagged import Jagged, concatenate_ranges, counts_to_offsets
from jettok.physics.pdg import TAU
from jettok.trees import matching
from jettok.trees.resonances import get_primary_mask
from jettok.trees.traversal import find_subtree_ends, get_leaf_mask, sort_trees, sum_leaves

# Half the target F1 scores.
PARTICLE_THRESHOLD = 0.35
DECAY_THRESHOLD = 0.16
# For linking to a constituent that all samples link to. It keeps particles that are measured too poorly to match.
LINK_UTILITY = 0.6


def compute_support(trees: Jagged, samples: Jagged, jet_count: int, select: Callable[[Jagged], Jagged]) -> np.ndarray:
    """The support of each node of `trees`; NaN for nodes that `select` omits."""
    support = np.full(trees.size, np.nan)
    if not jet_count:
        return support
    sample_count = len(samples) // jet_count
    tree_index = np.arange(len(trees)).repeat(sample_count)
    jet_index = tree_index // (len(trees) // jet_count)
    sample_index = jet_index * sample_count + np.tile(np.arange(sample_count), len(trees))
    selected = select(trees)
    is_matched = matching.match_nodes(selected, select(samples), tree_index, sample_index)["is_matched"]
    selected_index = concatenate_ranges(selected.starts[tree_index], selected.counts[tree_index])
    support[selected["node"]] = np.bincount(selected_index, is_matched / sample_count, selected.size)
    return support


def share_mixing_confidences(trees: Jagged, confidences: np.ndarray) -> np.ndarray:
    """A mixed meson's two nodes are one particle, so the second gets the confidence of the first."""
    return np.where(matching.is_mixing_product(trees), np.roll(confidences, 1), confidences)


def compute_confidences(trees: Jagged, samples: Jagged) -> np.ndarray:
    """The support of every decay, without a pT cut, for one tree per jet; NaN for other nodes."""
    confidences = compute_support(trees, samples, len(trees), partial(matching.select_decays, min_pt=0.0))
    return share_mixing_confidences(trees, confidences)


def _compute_link_utility(trees: Jagged, samples: Jagged, jet_count: int) -> np.ndarray:
    """For each node of `trees`: positive if most samples link to its constituent, and negative otherwise."""
    link_range = 1 + max(side["constituent"].max(initial=0) for side in (trees, samples))

    def find_first_links(side: Jagged) -> tuple[np.ndarray, np.ndarray]:
        """Each tree's first leaf for each constituent, and an id for that constituent that is unique across jets."""
        leaves = np.flatnonzero(side["constituent"] >= 0)
        _, first = np.unique(side.row[leaves] * link_range + side["constituent"][leaves], return_index=True)
        leaves = leaves[first]
        jet_index = side.row[leaves] // (len(side) // jet_count)
        return leaves, jet_index * link_range + side["constituent"][leaves]

    _, sampled_ids = find_first_links(samples)
    support = np.bincount(sampled_ids, minlength=jet_count * link_range) / (len(samples) // jet_count)
    leaves, constituent_ids = find_first_links(trees)
    return np.bincount(leaves, LINK_UTILITY * (2 * support[constituent_ids] - 1), trees.size).astype(float)


@njit(cache=True)
def _find_group(groups: np.ndarray, member: Any) -> int:
    """The representative of `member` in a union-find forest."""
    while groups[member] != member:
        member = groups[member]
    return member


@njit(cache=True)
def _select_primaries(
    offsets: np.ndarray, candidate_count: int, utility: np.ndarray, bounds: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """Choose the primaries of each jet's tree, and return them as a mask.

    The selection starts as the best candidate. For each other candidate, its primaries and the selected ones are
    grouped by shared links, and each group goes to the side with more utility, so no track is used twice. A primary
    without links would replace nothing, so only the best candidate contributes such primaries.

    Args:
        offsets: Candidate i has the primaries `offsets[i]:offsets[i + 1]`.
        candidate_count: Per jet.
        utility: Of each primary's subtree.
        bounds: The start and end of each primary's nodes, shape (primaries, 2).
        links: Each node's constituent, or -1.
    """
    is_selected = np.zeros(len(utility), np.bool_)
    groups = np.arange(len(utility))
    group_gain = np.zeros(len(utility))
    primary_by_link = np.empty(links.max() + 1, np.int64)
    has_links = np.zeros(len(utility), np.bool_)
    for primary in range(len(utility)):
        start, end = bounds[primary]
        has_links[primary] = links[start:end].max() >= 0
    for first in range(0, len(offsets) - 1, candidate_count):
        stop = first + candidate_count
        totals = np.array([utility[offsets[index] : offsets[index + 1]].sum() for index in range(first, stop)])
        for rank, candidate in enumerate(first + np.argsort(-totals, kind="mergesort")):
            proposed = np.arange(offsets[candidate], offsets[candidate + 1])
            if rank > 0:
                proposed = proposed[has_links[proposed]]
            members = np.append(offsets[first] + np.flatnonzero(is_selected[offsets[first] : offsets[stop]]), proposed)
            primary_by_link[:] = -1
            for primary in members:
                groups[primary] = primary
                group_gain[primary] = 0.0
                start, end = bounds[primary]
                for link in links[start:end]:
                    if link < 0:
                        continue
                    if primary_by_link[link] >= 0:
                        groups[_find_group(groups, primary_by_link[link])] = _find_group(groups, primary)
                    primary_by_link[link] = primary
            for primary in members:
                sign = -1 if is_selected[primary] else 1
                group_gain[_find_group(groups, primary)] += sign * utility[primary]
            for primary in members:
                if rank == 0 or group_gain[_find_group(groups, primary)] > 0:
                    is_selected[primary] = not is_selected[primary]
    return is_selected


def sum_truth_leaves(trees: Jagged) -> Jagged:
    """Update the momenta and charges of inner nodes. A root without children gets zeros."""
    summed = sum_leaves(trees, get_leaf_mask(trees) & (trees["parent"] >= 0))
    return summed.replace(charge=summed["charge"].astype(trees["charge"].dtype))


def _assemble_trees(candidates: Jagged, candidate_count: int, is_kept: np.ndarray) -> Jagged:
    """Join each jet's kept nodes, one root and whole primary subtrees, into a tree."""
    parent_distance = candidates.position - candidates["parent"]  # unchanged within a primary's subtree
    by_jet = Jagged(candidates.offsets[::candidate_count], candidates.columns)
    trees = by_jet.filter(is_kept)
    parents = np.where(trees["parent"] > 0, trees.position - parent_distance[is_kept], trees["parent"])
    return sort_trees(sum_truth_leaves(trees.replace(parent=parents)))[0]


def build_consensus(candidates: Jagged, samples: Jagged, jet_count: int, adjusted: Jagged | None = None) -> Jagged:
    """Build one tree for each jet, with the root of its first candidate.

    If all of a jet's candidates have a primary tau of one decay mode, so does its consensus.

    Args:
        adjusted: The candidates with other momenta, to match against `samples` in their place.
    """
    utility = _compute_link_utility(candidates, samples, jet_count)
    thresholds = {matching.select_particles: PARTICLE_THRESHOLD, matching.select_decays: DECAY_THRESHOLD}
    for select, threshold in thresholds.items():
        utility += np.nan_to_num(compute_support(adjusted or candidates, samples, jet_count, select) - threshold)

    is_primary = candidates["parent"] == 0
    starts = np.flatnonzero(is_primary)
    ends = find_subtree_ends(candidates)[is_primary]
    cumulative_utility = np.append(0, np.cumsum(utility))
    # All primary taus share one fictitious link, so a tau can only be replaced by another.
    is_tau = get_primary_mask(candidates) & (np.abs(candidates["pid"]) == TAU)
    links = np.where(is_tau, candidates["constituent"].max() + 1, candidates["constituent"])
    candidate_count = len(candidates) // jet_count
    is_selected = _select_primaries(
        counts_to_offsets(candidates.count(is_primary)),
        candidate_count,
        cumulative_utility[ends] - cumulative_utility[starts],
        np.column_stack([starts, ends]),
        links,
    )

    is_kept = np.zeros(candidates.size, bool)
    is_kept[candidates.starts[::candidate_count]] = True
    is_kept[concatenate_ranges(starts[is_selected], (ends - starts)[is_selected])] = True
    return _assemble_trees(candidates, candidate_count, is_kept)
