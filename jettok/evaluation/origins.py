"""Per-jet metrics of the `origins` column, against the labels that the direct heads are trained on."""

import numpy as np

from jettok.evaluation import baselines
from jettok.evaluation.topology import find_constituent_leaves
from jettok.jagged import Columns, Jagged
from jettok.modeling.features.direct_labels import ORIGINS, classify_origins, find_vertex_nodes
from jettok.physics.species import SpeciesTable
from jettok.trees.traversal import find_nearest_ancestors, get_leaf_mask

PROBABILITY_FIELDS = [f"p_{name}" for name in ORIGINS]
ORIGIN_DTYPES: dict[str, type] = {"node": np.int64, "vertex": np.int64, **dict.fromkeys(PROBABILITY_FIELDS, np.float32)}
PRIMARY_VERTEX = -1  # in the true labels
DISPLACED_ORIGIN = "b_to_c"  # the baseline's origin of a displaced track; the most frequent one in validation jets


def label_constituents(reco: Jagged, truth: Jagged, species: SpeciesTable) -> Jagged:
    """`reco` with the true `origin` (an index into `ORIGINS`) and `vertex` of each node."""
    leaves = find_constituent_leaves(truth, reco)  # index -1 takes the values that are appended below
    is_vertex = find_vertex_nodes(truth, species)
    return reco.replace(
        origin=np.append(classify_origins(truth, is_vertex), ORIGINS.index("unmatched"))[leaves],
        vertex=np.append(find_nearest_ancestors(truth, is_vertex), PRIMARY_VERTEX)[leaves],
    )


def _count_pairs(reco: Jagged, is_selected: np.ndarray, *vertices: np.ndarray) -> np.ndarray:
    """For each jet, the pairs of selected nodes that are equal in all of `vertices`."""
    groups, sizes = np.unique(np.column_stack([reco.row, *vertices])[is_selected], axis=0, return_counts=True)
    return np.bincount(groups[:, 0], sizes * (sizes - 1) // 2, len(reco)).astype(np.int32)


def _count_pair_overlap(labels: Jagged, vertices: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """The overlap of the pairs that share one of `vertices` with those that share a true vertex."""
    groupings = ((vertices, labels["vertex"]), (vertices,), (labels["vertex"],))
    return np.column_stack([_count_pairs(labels, is_selected, *grouping) for grouping in groupings])


def _compare_with_labels(labels: Jagged, origins: np.ndarray, vertices: np.ndarray) -> Columns:
    """`origins` and `vertices` are the predictions for each node of `labels`."""
    is_leaf = get_leaf_mask(labels)
    is_track = is_leaf & (np.abs(labels["charge"]) > 0)
    is_neutral = is_leaf & ~is_track
    confusion = np.zeros((len(labels), len(ORIGINS), len(ORIGINS)), np.int16)
    np.add.at(confusion, (labels.row[is_track], labels["origin"][is_track], origins[is_track]), 1)
    is_matched_track = is_track & (labels["origin"] != ORIGINS.index("unmatched"))
    overlap = _count_pair_overlap(labels, vertices, is_matched_track)
    primary_overlap = _count_pair_overlap(labels, vertices, is_matched_track & (labels["vertex"] == PRIMARY_VERTEX))
    neutral_counts = [labels.count(is_neutral & (origins == labels["origin"])), labels.count(is_neutral)]
    return {
        "track_origin_counts": confusion,  # (jets, true origin, predicted origin)
        "neutral_origin_counts": np.column_stack(neutral_counts).astype(np.int16),  # correct, all
        "vertex_pair_overlap": overlap,
        "displaced_pair_overlap": overlap - primary_overlap,
    }


def compute_origin_metrics(labels: Jagged, predicted: Jagged) -> Columns:
    """Compare the result of `label_constituents` with `predicted`, which has `ORIGIN_DTYPES` for each constituent."""
    nodes = labels.starts[predicted.row] + predicted["node"]
    origins = np.zeros(labels.size, np.int64)
    origins[nodes] = predicted.stack(PROBABILITY_FIELDS).argmax(axis=1)
    vertices = np.zeros(labels.size, np.int64)
    vertices[nodes] = predicted["vertex"]
    return _compare_with_labels(labels, origins, vertices)


def compute_baseline_origin_metrics(labels: Jagged) -> Columns:
    """The baseline assigns all displaced tracks to one vertex, and the other constituents to the primary vertex."""
    is_displaced = baselines.compute_signed_significances(labels) > baselines.DISPLACED_SIGNIFICANCE
    origins = np.where(is_displaced, ORIGINS.index(DISPLACED_ORIGIN), ORIGINS.index("primary"))
    return _compare_with_labels(labels, origins, is_displaced.astype(np.int64))
