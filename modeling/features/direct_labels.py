"""The labels of the direct heads. All follow from the truth sequence, so any training script trains those heads."""

import numpy as np

from jettok.jagged import Jagged, concatenate_ranges, counts_to_offsets
from jettok.modeling.features.source import SourceSummary
from jettok.modeling.features.token_table import TRACK_CLASS
from jettok.physics import pdg
from jettok.physics.species import SpeciesTable
from jettok.tokenization.codec import decode_trees
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import IGNORE_INDEX
from jettok.trees.matching import compute_visible_pt
from jettok.trees.taus import find_tau_modes
from jettok.trees.traversal import find_nearest_ancestors

# An unmatched constituent has no truth leaf: it is pile-up, or comes from a primary that is soft or outside the cone.
ORIGINS = ("primary", "b", "b_to_c", "c", "tau", "unmatched")
MIN_VERTEX_CTAU = 1e-3  # mm; the decay of a longer-lived particle is a vertex of its own


def find_vertex_nodes(trees: Jagged, species: SpeciesTable) -> np.ndarray:
    """A mask of the nodes whose decay, if they have one, is a vertex of its own."""
    entries = species.index(trees["pid"])
    return (trees["parent"] >= 0) & (entries >= 0) & (species.ctau[entries] > MIN_VERTEX_CTAU)


def classify_origins(trees: Jagged, is_vertex: np.ndarray) -> np.ndarray:
    """An index into `ORIGINS` for each node."""
    heaviest_quark = pdg.get_heaviest_quark(trees["pid"])
    from_b, from_c, from_tau = (
        find_nearest_ancestors(trees, is_vertex & is_species) >= 0
        for is_species in (heaviest_quark == 5, heaviest_quark == 4, np.abs(trees["pid"]) == pdg.TAU)
    )
    conditions = {"b_to_c": from_b & from_c, "b": from_b, "c": from_c, "tau": from_tau}
    return np.select(list(conditions.values()), [ORIGINS.index(name) for name in conditions], ORIGINS.index("primary"))


def _find_hardest_leaves(trees: Jagged, summary: SourceSummary) -> np.ndarray:
    """For each constituent, the flat index of the hardest leaf that links to it, or -1."""
    leaves = np.flatnonzero(trees["constituent"] >= 0)
    leaves = leaves[np.argsort(trees["energy"][leaves], kind="stable")]
    # The encoder's positions are the header and then the reco nodes.
    nodes = counts_to_offsets(summary.node_counts)[trees.row[leaves]] + 1 + trees["constituent"][leaves]
    leaf_by_node = np.full(summary.node_counts.sum(), -1)
    leaf_by_node[nodes] = leaves
    return leaf_by_node[summary.constituent_nodes]


def list_pairs(constituents: Jagged, is_selected: np.ndarray) -> np.ndarray:
    """The flat indices of each selected constituent and each selected one before it in its jet, (2, pairs)."""
    selected = Jagged(constituents.offsets, {"index": np.arange(constituents.size)}).filter(is_selected)
    earlier = concatenate_ranges(selected.starts[selected.row], selected.position)
    return np.stack([np.repeat(selected["index"], selected.position), selected["index"][earlier]])


def compute_direct_labels(
    scheme: Scheme, sources: Jagged, targets: Jagged, summary: SourceSummary
) -> dict[str, np.ndarray]:
    """The arrays of `DirectLabels`, for compact sequences. Targets that are not truth trees get no labels."""
    constituents = summary.constituents
    tau_modes = np.full(len(sources), IGNORE_INDEX)
    visible_pt_bins = tau_modes.copy()
    origins = np.full(constituents.size, IGNORE_INDEX)
    vertices = np.zeros(constituents.size, np.int64)
    is_matched_track = np.zeros(constituents.size, bool)
    if len(targets) == len(sources) and scheme.target.has_valid_prefix(targets).all():
        trees = decode_trees(scheme, targets, sources, strict=False)
        has_tree = trees.counts > 0
        modes = find_tau_modes(trees)
        tau_modes[modes >= 0] = modes[modes >= 0]
        pt_ratio = np.minimum(compute_visible_pt(trees) / summary.jet_pt, scheme.root_pt.edges[-1])
        visible_pt_bins[has_tree] = scheme.root_pt.encode(pt_ratio[has_tree])

        is_vertex = find_vertex_nodes(trees, scheme.species)
        leaves = _find_hardest_leaves(trees, summary)
        is_matched = leaves >= 0
        origins[has_tree[constituents.row]] = ORIGINS.index("unmatched")
        origins[is_matched] = classify_origins(trees, is_vertex)[leaves[is_matched]]
        vertices[is_matched] = find_nearest_ancestors(trees, is_vertex)[leaves[is_matched]]
        is_matched_track = is_matched & (constituents["record"]["particle_class"] == TRACK_CLASS)

    track_pairs = list_pairs(constituents, is_matched_track)
    first, second = track_pairs
    pair_jets = constituents.row[first]
    return {
        "tau_modes": tau_modes,
        "visible_pt_bins": visible_pt_bins,
        "origins": origins,
        "constituent_jets": constituents.row,
        "track_pairs": track_pairs,
        "shares_vertex": (vertices[first] == vertices[second]).astype(np.float32),
        "pair_weights": (1 / constituents.count(is_matched_track)[pair_jets]).astype(np.float32),
    }
