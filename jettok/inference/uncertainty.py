"""Statistics over several trees for each jet. All jets have equally many trees, stored one jet after the other."""

import awkward as ak
import numpy as np

from jettok.jagged import Columns, Jagged
from jettok.modeling.search import mix_bits
from jettok.trees.matching import compute_visible_pt
from jettok.trees.traversal import get_flat_parents

ONE_SIGMA_COVERAGE = 0.6827
MIN_SAMPLES_FOR_ERROR = 6
LINK_RANGE = 2048  # exceeds the number of nodes in any reco tree


def hash_decay_chains(trees: Jagged) -> np.ndarray:
    """A uint64 for each tree that depends on its species, links and shape, but not on momenta or child order."""
    node_hashes = mix_bits((trees["pid"].astype(np.int64) * LINK_RANGE + trees["constituent"]).astype(np.uint64))
    is_child = trees["parent"] >= 0
    parents = get_flat_parents(trees)[is_child]
    subtree_hashes = node_hashes
    while True:  # each iteration propagates the hashes up one level
        totals = node_hashes.copy()
        np.add.at(totals, parents, subtree_hashes[is_child])
        updated_hashes = mix_bits(totals)
        if np.array_equal(updated_hashes, subtree_hashes):
            return subtree_hashes[trees.starts]
        subtree_hashes = updated_hashes


def list_alternatives(trees: Jagged, probabilities: np.ndarray) -> ak.Array:
    """Each jet's distinct decay chains, likeliest first: the first `tree` with that chain, and its `probability`.

    Args:
        probabilities: Of each tree, shape (jets, trees per jet).
    """
    jet_count, trees_per_jet = probabilities.shape
    jet_index = np.arange(jet_count).repeat(trees_per_jet)
    keys = hash_decay_chains(trees) + jet_index.astype(np.uint64)
    _, first_tree, chain_index = np.unique(keys, return_index=True, return_inverse=True)
    chain_probabilities = np.bincount(chain_index, probabilities.ravel(), len(first_tree)).astype(float)
    order = np.lexsort((first_tree, -chain_probabilities, jet_index[first_tree]))
    order = order[chain_probabilities[order] > 0]
    fields = {"tree": trees.take(first_tree[order]).to_awkward(), "probability": chain_probabilities[order]}
    return ak.unflatten(ak.zip(fields, depth_limit=1), np.bincount(jet_index[first_tree[order]], minlength=jet_count))


def estimate_median_error(values: np.ndarray) -> np.ndarray:
    """The distance from each row's median within which a further draw falls with a probability of 68%.

    Half the 16-84% range covers more than that if the distribution is skewed. Each value is compared with the median
    of the others, as a further draw would be, because a value pulls its own row's median towards itself.

    Args:
        values: Independent draws, shape (jets, draws).
    """
    ordered = np.sort(values, axis=1)
    count = ordered.shape[1]
    left_out = np.arange(count)
    # The one or two middle positions among the other values, as indices into all of them.
    lower, upper = (middle + (middle >= left_out) for middle in ((count - 2) // 2, (count - 1) // 2))
    residuals = np.abs(ordered - (ordered[:, lower] + ordered[:, upper]) / 2)
    # Weibull's plotting positions, k / (n + 1), are the probabilities that a further draw is below the kth value.
    return np.quantile(residuals.T, ONE_SIGMA_COVERAGE, axis=0, method="weibull")


def estimate_visible_pt(samples: Jagged, sample_count: int) -> Columns:
    """`visible_pt`, the samples' median in GeV; and with enough samples, `visible_pt_err`."""
    visible_pt = compute_visible_pt(samples).reshape(-1, sample_count)
    columns = {"visible_pt": np.quantile(visible_pt.T, 0.5, axis=0)}
    if sample_count >= MIN_SAMPLES_FOR_ERROR:
        columns["visible_pt_err"] = estimate_median_error(visible_pt)
    return columns
