"""One-to-one matching of the nodes of two trees: a pair has the same kind, and is close in angle and in pT."""

import numpy as np
from numba import njit

from jettok.jagged import Jagged, counts_to_offsets
from jettok.physics import pdg
from jettok.physics.classes import to_detector_class
from jettok.physics.kinematics import P4, to_pt_eta_phi
from jettok.trees.traversal import get_leaf_mask

MAX_DELTA_R = 0.04
MAX_LOG_PT_RATIO = 0.2
MIN_PARTICLE_PT = 1.0  # GeV; softer nodes are not scored
MIN_DECAY_PT = 2.0

KIND, LOG_PT, ETA, PHI = range(4)  # the columns of a selection's `point`


def is_visible_leaf(trees: Jagged) -> np.ndarray:
    return get_leaf_mask(trees) & (trees["parent"] >= 0) & ~pdg.is_invisible(trees["pid"])


def is_decay(trees: Jagged) -> np.ndarray:
    return ~get_leaf_mask(trees) & (trees["parent"] >= 0)


def is_mixing_product(trees: Jagged) -> np.ndarray:
    """Whether each node is the second node of a mixed meson: the antiparticle of its parent, which precedes it."""
    is_conjugate = (trees["pid"] == -np.roll(trees["pid"], 1)) & (trees["pid"] != 0)
    return is_conjugate & (trees["parent"] > 0) & (trees["parent"] == trees.position - 1)


def compute_visible_pt(trees: Jagged) -> np.ndarray:
    """The pT in GeV of the sum of each tree's visible leaves."""
    is_visible = is_visible_leaf(trees)
    return np.hypot(trees.sum(trees["px"] * is_visible), trees.sum(trees["py"] * is_visible))


def _select_nodes(trees: Jagged, mask: np.ndarray, kind: np.ndarray, min_pt: float) -> Jagged:
    """For each tree, the nodes in `mask` above `min_pt`: their flat index `node`, and the `point` to match by."""
    nodes = np.flatnonzero(mask & (trees["px"] ** 2 + trees["py"] ** 2 > min_pt**2))
    pt, eta, phi = to_pt_eta_phi(trees.stack(P4, nodes))
    point = np.column_stack([kind[nodes], np.log(pt), eta, phi])
    return Jagged.from_counts(np.bincount(trees.row[nodes], minlength=len(trees)), {"node": nodes, "point": point})


def select_particles(trees: Jagged) -> Jagged:
    """The visible leaves that particle F1 counts. Their kind is their detector class and charge."""
    kind = to_detector_class(trees["pid"], trees["charge"])
    return _select_nodes(trees, is_visible_leaf(trees), kind, MIN_PARTICLE_PT)


def select_decays(trees: Jagged, min_pt: float = MIN_DECAY_PT) -> Jagged:
    """The decayed particles that decay F1 counts. Their kind is |pid|. A mixed meson counts once, as its first node."""
    return _select_nodes(trees, is_decay(trees) & ~is_mixing_product(trees), np.abs(trees["pid"]), min_pt)


@njit(cache=True)
def _is_compatible(left: np.ndarray, right: np.ndarray) -> bool:
    if left[KIND] != right[KIND] or abs(left[LOG_PT] - right[LOG_PT]) >= MAX_LOG_PT_RATIO:
        return False
    delta_phi = abs(left[PHI] - right[PHI])
    return (left[ETA] - right[ETA]) ** 2 + min(delta_phi, 2 * np.pi - delta_phi) ** 2 < MAX_DELTA_R**2


@njit(cache=True)
def _find_maximum_matchings(
    left: np.ndarray, left_ranges: np.ndarray, right: np.ndarray, right_ranges: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """For each pair of (start, stop) ranges of points, each left point's partner in a maximum matching, or -1.

    Each left point in turn starts a breadth-first search for an augmenting path.
    """
    all_partners = np.full(offsets[-1], -1)
    buffer_size = len(right) + len(left) + 1
    right_partner = np.empty(buffer_size, np.int64)
    predecessor = np.empty(buffer_size, np.int64)
    queue = np.empty(buffer_size, np.int64)
    for pair in range(len(left_ranges)):
        left_start, left_stop = left_ranges[pair]
        right_start, right_stop = right_ranges[pair]
        left_points = left[left_start:left_stop]
        right_points = right[right_start:right_stop]
        left_partner = all_partners[offsets[pair] : offsets[pair + 1]]
        right_partner[: len(right_points)] = -1
        for source in range(len(left_points)):
            predecessor[: len(right_points)] = -1
            queue[0] = source
            head = 0
            tail = 1
            path_end = -1
            while head < tail and path_end < 0:
                for target in range(len(right_points)):
                    if predecessor[target] < 0 and _is_compatible(left_points[queue[head]], right_points[target]):
                        predecessor[target] = queue[head]
                        if right_partner[target] < 0:
                            path_end = target
                            break
                        queue[tail] = right_partner[target]
                        tail += 1
                head += 1
            while path_end >= 0:
                left_point = predecessor[path_end]
                right_partner[path_end] = left_point
                left_partner[left_point], path_end = path_end, left_partner[left_point]
    return all_partners


def _get_row_ranges(selection: Jagged, rows: np.ndarray | None) -> np.ndarray:
    ranges = np.column_stack([selection.starts, selection.offsets[1:]])
    return ranges if rows is None else ranges[rows]


def match_nodes(
    left: Jagged, right: Jagged, left_rows: np.ndarray | None = None, right_rows: np.ndarray | None = None
) -> Jagged:
    """Match two selections, in the given pairs of rows or by default row by row.

    Returns:
        For each pair of rows, whether each node of the left row `is_matched`.
    """
    left_ranges = _get_row_ranges(left, left_rows)
    right_ranges = _get_row_ranges(right, right_rows)
    offsets = counts_to_offsets(np.diff(left_ranges).ravel())
    is_matched = _find_maximum_matchings(left["point"], left_ranges, right["point"], right_ranges, offsets) >= 0
    return Jagged(offsets, {"is_matched": is_matched})


def count_matches(left: Jagged, right: Jagged, *rows: np.ndarray) -> np.ndarray:
    """The number of matched nodes in each pair of rows. The arguments are those of `match_nodes`."""
    matches = match_nodes(left, right, *rows)
    return matches.count(matches["is_matched"])
