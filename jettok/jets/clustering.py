"""Jet finding and reco trees, both through fastjet's array interface."""

from collections.abc import Iterable

import awkward as ak
import fastjet
import numpy as np
from numba import njit

from jettok.events import IMPACT_FIELDS
from jettok.jagged import Jagged, concatenate_ranges, counts_to_offsets
from jettok.jets.definition import JetDefinition
from jettok.physics.kinematics import P4
from jettok.trees.schema import NO_CANDIDATE
from jettok.trees.traversal import sort_trees, sum_leaves

MAX_FASTJET_RADIUS = 1000.0  # fastjet's maximum radius: every pair merges before anything is merged with the beam
FASTJET_P4 = ("px", "py", "pz", "E")
INTEGER_INNER_VALUES = {"pid": 0, "candidate": NO_CANDIDATE}

# Every worker would print fastjet's banner to stdout. The README carries its citation.
fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)


def _run_fastjet(particles: Jagged, definition: fastjet.JetDefinition) -> fastjet.ClusterSequence:
    p4 = {
        name: np.ascontiguousarray(particles[column], np.float64) for name, column in zip(FASTJET_P4, P4, strict=True)
    }
    for name, values in p4.items():
        if not np.isfinite(values).all():  # fastjet would abort the process
            raise ValueError(f"cannot cluster four-momenta that are not finite: {name} holds NaN or infinity")
    return fastjet.ClusterSequence(Jagged(particles.offsets, p4).to_awkward(), definition)


def find_jets(candidates: Jagged, definition: JetDefinition) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the anti-kT jets above the pT cut, in no particular order within an event.

    Returns:
        Each jet's event index, each jet's number of constituents, and those constituents' flat indices in `candidates`.
    """
    if not candidates.size:
        return (np.zeros(0, np.int64),) * 3
    sequence = _run_fastjet(candidates, fastjet.JetDefinition(fastjet.antikt_algorithm, definition.radius))
    index_in_event = sequence.constituent_index(definition.min_pt)  # (events, jets, constituents)
    event_index = np.repeat(np.arange(len(candidates)), ak.to_numpy(ak.num(index_in_event)))
    constituent_counts = ak.to_numpy(ak.flatten(ak.num(index_in_event, axis=2))).astype(np.int64)
    event_start = np.repeat(candidates.offsets[event_index], constituent_counts)
    return event_index, constituent_counts, ak.to_numpy(ak.ravel(index_in_event)) + event_start


@njit(cache=True)
def _history_to_parents(history: np.ndarray, leaf_counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """fastjet's unique history is the tree in post-order, then the beam. Entries below the leaf count are leaves."""
    parents = np.full(offsets[-1], -1, np.int32)
    stack = np.empty(leaf_counts.max(), np.int64)
    history_start = 0
    for jet in range(len(leaf_counts)):
        stack_size = 0
        node_count = max(2 * leaf_counts[jet] - 1, 0)
        for entry in history[history_start : history_start + node_count]:
            if entry >= leaf_counts[jet]:
                stack_size -= 2
                parents[offsets[jet] + stack[stack_size]] = entry
                parents[offsets[jet] + stack[stack_size + 1]] = entry
            stack[stack_size] = entry
            stack_size += 1
        history_start += 2 * leaf_counts[jet]
    return parents


def build_reco_trees(
    constituents: Jagged, exponent: float, extra_names: Iterable[str] = ()
) -> tuple[Jagged, np.ndarray]:
    """Build each jet's full clustering history. A jet without constituents gets a tree without nodes.

    The leaves also get the columns `extra_names`. On inner nodes, `candidate` is -1 and the others are NaN.

    Returns:
        The trees in pre-order, and for each constituent the index of its leaf within its tree.
    """
    leaf_counts = constituents.counts
    offsets = counts_to_offsets(np.maximum(2 * leaf_counts - 1, 0))
    node_count = offsets[-1]
    leaves = concatenate_ranges(offsets[:-1], leaf_counts)
    columns = {"parent": np.zeros(0, np.int32)}
    if constituents.size:
        definition = fastjet.JetDefinition(fastjet.genkt_algorithm, MAX_FASTJET_RADIUS, exponent)
        non_empty_jets = Jagged(np.unique(constituents.offsets), constituents.columns)
        history = _run_fastjet(non_empty_jets, definition).unique_history_order()
        columns["parent"] = _history_to_parents(history.layout.content.data, leaf_counts, offsets)
    for name in ("pid", "charge", *P4, *IMPACT_FIELDS, *extra_names):
        inner_value = INTEGER_INNER_VALUES.get(name, np.nan)
        columns[name] = np.full(node_count, inner_value, np.int32 if name in INTEGER_INNER_VALUES else np.float64)
        columns[name][leaves] = constituents[name]
    is_leaf = np.zeros(node_count, bool)
    is_leaf[leaves] = True
    trees, new_position = sort_trees(sum_leaves(Jagged(offsets, columns), is_leaf, children_first=True))
    return trees, new_position[leaves]
