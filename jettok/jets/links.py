"""Links from truth leaves to the constituents reconstructed from them: by the file's references, or by angle."""

import numpy as np

from jettok.jagged import Jagged, concatenate_ranges
from jettok.physics.classes import to_detector_class
from jettok.physics.kinematics import P4, compute_delta_r, compute_pt
from jettok.trees.matching import is_visible_leaf
from jettok.trees.traversal import get_leaf_mask

MAX_TRACK_DELTA_R = 0.02
MAX_TRACK_LOG_PT_RATIO = 0.5
MAX_NEUTRAL_DELTA_R = 0.1


def _find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """The index at which each distinct key first occurs, in ascending order."""
    _, first_index = np.unique(keys, return_index=True)
    return np.sort(first_index)


def link_by_reference(
    truth: Jagged, node_candidate: np.ndarray, candidate_jet: np.ndarray, candidate_leaf: np.ndarray
) -> np.ndarray:
    """Link each leaf to its candidate, if that is in the same jet.

    Args:
        truth: The truth trees.
        node_candidate: For each truth node, its candidate's flat index, or -1.
        candidate_jet: For each candidate, its jet, or -1.
        candidate_leaf: For each candidate, its index in its jet's reco tree.

    Returns:
        For each truth node, an index in its jet's reco tree, or -1.
    """
    leaves = np.flatnonzero(get_leaf_mask(truth) & (node_candidate >= 0))
    candidate = node_candidate[leaves]
    links = np.full(truth.size, -1, np.int32)
    links[leaves] = np.where(candidate_jet[candidate] == truth.row[leaves], candidate_leaf[candidate], -1)
    return links


def link_by_angle(truth: Jagged, reco: Jagged) -> np.ndarray:
    """Link each visible leaf to the nearest constituent of its class and charge. A track keeps only its nearest leaf.

    Returns:
        For each truth node, an index in its jet's reco tree, or -1.
    """
    # Every pair of a visible truth leaf and a reco node of the same jet.
    leaves = np.flatnonzero(is_visible_leaf(truth))
    reco_counts = reco.counts[truth.row[leaves]]
    truth_node = np.repeat(leaves, reco_counts)
    reco_node = concatenate_ranges(reco.starts[truth.row[leaves]], reco_counts)

    is_compatible = get_leaf_mask(reco)[reco_node]
    is_compatible &= to_detector_class(truth["pid"], truth["charge"])[truth_node] == reco["pid"][reco_node]
    is_compatible &= truth["charge"][truth_node] == reco["charge"][reco_node]
    truth_node = truth_node[is_compatible]
    reco_node = reco_node[is_compatible]

    truth_p4 = truth.stack(P4)[truth_node]
    reco_p4 = reco.stack(P4)[reco_node]
    delta_r = compute_delta_r(truth_p4, reco_p4)
    is_track = reco["charge"][reco_node] != 0
    has_similar_pt = np.abs(np.log(compute_pt(truth_p4) / compute_pt(reco_p4))) < MAX_TRACK_LOG_PT_RATIO
    is_close = np.where(is_track, (delta_r < MAX_TRACK_DELTA_R) & has_similar_pt, delta_r < MAX_NEUTRAL_DELTA_R)
    pairs = np.flatnonzero(is_close)
    pairs = pairs[np.argsort(delta_r[pairs], kind="stable")]
    pairs = pairs[_find_first_occurrences(truth_node[pairs])]
    # Several leaves may share a neutral constituent, so each neutral pair gets a distinct negative key.
    pairs = pairs[_find_first_occurrences(np.where(is_track[pairs], reco_node[pairs], -1 - pairs))]

    links = np.full(truth.size, -1, np.int32)
    links[truth_node[pairs]] = reco.position[reco_node[pairs]]
    return links
