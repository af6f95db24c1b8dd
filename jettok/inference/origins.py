"""Each constituent's origin and vertex, from the direct heads."""

import numpy as np
import torch
from numba import njit

from jettok.jagged import Jagged
from jettok.modeling.backbone import EncodedJets
from jettok.modeling.features.direct_labels import ORIGINS, list_pairs
from jettok.modeling.features.token_table import TRACK_CLASS
from jettok.modeling.layers.direct_heads import DirectHeads

ORIGIN_DTYPES = {"node": np.int32, "vertex": np.int32, **{f"p_{name}": np.float32 for name in ORIGINS}}
NO_VERTEX = -1


@njit(cache=True)
def group_tracks(track_counts: np.ndarray, pair_logits: np.ndarray) -> np.ndarray:
    """Average-linkage clustering: merge two groups while the mean logit of the pairs between them is positive.

    Args:
        track_counts: Of each jet.
        pair_logits: In the order of `list_pairs`.

    Returns:
        Each track's group, numbered within its jet in order of first appearance.
    """
    all_groups = np.empty(track_counts.sum(), np.int32)
    pair_index = track_index = 0
    for track_count in track_counts:
        sums = np.zeros((track_count, track_count))
        for first in range(track_count):
            for second in range(first):
                sums[first, second] = sums[second, first] = pair_logits[pair_index]
                pair_index += 1
        groups = np.arange(track_count)  # each group is named by its first track
        sizes = np.ones(track_count)
        while True:
            best_mean = 0.0
            kept = merged = 0
            for first in range(track_count):
                for second in range(first):
                    pair_count = sizes[first] * sizes[second]
                    if pair_count and sums[first, second] > best_mean * pair_count:
                        best_mean = sums[first, second] / pair_count
                        kept = second
                        merged = first
            if not best_mean:
                break
            sums[kept] += sums[merged]
            sums[:, kept] = sums[kept]
            sizes[kept] += sizes[merged]
            sizes[merged] = 0
            groups[groups == merged] = kept
        all_groups[track_index : track_index + track_count] = (np.cumsum(sizes > 0) - 1)[groups]
        track_index += track_count
    return all_groups


def compute_origins(direct_heads: DirectHeads, jets: EncodedJets) -> Jagged:
    """A row for each jet and an item for each constituent, with `ORIGIN_DTYPES`. `node` is in the tokenized tree."""
    constituents = jets.summary.constituents
    is_track = constituents["record"]["particle_class"] == TRACK_CLASS
    pairs = torch.from_numpy(list_pairs(constituents, is_track)).to(jets.memory.node_states.device)
    origin_logits, pair_logits = direct_heads.score_constituents(jets.memory, pairs)
    vertices = np.full(constituents.size, NO_VERTEX)
    vertices[is_track] = group_tracks(constituents.count(is_track), pair_logits.cpu().numpy())
    nodes = constituents["record"]["node"] - 1  # the encoder's first position is the header
    columns = dict(zip(ORIGIN_DTYPES, (nodes, vertices, *origin_logits.softmax(1).cpu().numpy().T), strict=True))
    return Jagged(constituents.offsets, columns).astype(ORIGIN_DTYPES)


def merge_origins(parts: list[tuple[np.ndarray, Jagged]]) -> Jagged:
    """Combine the results for any number of batches, each with the indices of its jets."""
    if not parts:
        return Jagged(np.zeros(1, np.int64), {name: np.zeros(0, dtype) for name, dtype in ORIGIN_DTYPES.items()})
    order = np.argsort(np.concatenate([jets for jets, _ in parts]))
    return Jagged.concatenate([part for _, part in parts]).take(order)
