"""Sequences for training on reco trees alone, in the compact scheme. Targets have no links or features.

    <fill> jet_pt= jet_eta= jet_phi= ( [h+] @0 ... <mask> ) </s>   ->   ( [gamma] ... [gamma] ... ) </s>
    <generate> jet_pt= jet_eta= jet_phi= </s>                      ->   ( [h+] ... ( [gamma] ... [gamma] ... ) ) </s>

Condition tokens stay at the start of a source, before its task token.
"""

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Jagged, counts_to_offsets
from jettok.tokenization.compact import CompactScheme
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import EOS, FILL, GENERATE, MASK
from jettok.trees.traversal import find_nearest_ancestors, find_subtree_ends, get_leaf_mask

MASK_PROBABILITY = 0.2  # of each eligible subtree
MAX_MASKED_FRACTION = 0.4  # of the jet's constituents, in one subtree


def require_compact_scheme(scheme: Scheme) -> CompactScheme:
    if not isinstance(scheme, CompactScheme):
        raise JettokError(
            f"pre-training and jet generation need the compact scheme, not {scheme.definition['scheme']!r}"
        )
    return scheme


def _find_header_starts(scheme: CompactScheme, sequences: Jagged) -> np.ndarray:
    """The flat index of each sequence's first token after its conditions."""
    return sequences.starts + scheme.source.count_conditions(sequences)


def _insert_task_token(scheme: CompactScheme, sequences: Jagged, token: int) -> Jagged:
    ids = np.insert(sequences["id"], _find_header_starts(scheme, sequences), token)
    return Jagged.from_counts(sequences.counts + 1, {"id": ids})


def _is_link(scheme: CompactScheme, ids: np.ndarray) -> np.ndarray:
    return (ids >= scheme.link.start) & (ids < scheme.link.stop)


def _is_source_only(scheme: CompactScheme, ids: np.ndarray) -> np.ndarray:
    first_feature_id = scheme.features[0].start if scheme.features else len(scheme.tokens)
    return _is_link(scheme, ids) | (ids >= first_feature_id)


def make_generation_pairs(scheme: CompactScheme, sequences: Jagged) -> tuple[Jagged, Jagged]:
    """Split reco sequences into sources, which hold their headers, and targets, which hold their trees."""
    ids = sequences["id"]
    tree_positions = scheme.source.count_conditions(sequences) + len(scheme.source.opening)
    precedes_tree = sequences.position < tree_positions[sequences.row]
    sources = _insert_task_token(scheme, sequences.filter(precedes_tree | (ids == EOS)), GENERATE)
    return sources, sequences.filter(~precedes_tree & ~_is_source_only(scheme, ids))


def _sample_masked_subtrees(trees: Jagged, subtree_ends: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The root nodes of disjoint subtrees, at least one in each tree."""
    leaf_offsets = counts_to_offsets(get_leaf_mask(trees))
    leaf_counts = leaf_offsets[subtree_ends] - leaf_offsets[:-1]
    is_eligible = leaf_counts <= np.maximum(MAX_MASKED_FRACTION * leaf_counts[trees.starts][trees.row], 1)
    draws = np.where(is_eligible, rng.random(trees.size), -1)
    is_selected = (draws > 1 - MASK_PROBABILITY) | (draws == trees.max_by_row(draws)[trees.row])
    return np.flatnonzero(is_selected & (find_nearest_ancestors(trees, is_selected) < 0))


def make_masked_pairs(scheme: CompactScheme, sequences: Jagged, rng: np.random.Generator) -> tuple[Jagged, Jagged]:
    """Split reco sequences into sources with at least one subtree masked, and targets with those subtrees in order."""
    trees, _ = scheme.parse_sources(sequences)
    subtree_ends = find_subtree_ends(trees)
    roots = _sample_masked_subtrees(trees, subtree_ends, rng)

    ids = sequences["id"]
    first_slots = scheme.source.slots[scheme.source.first_slots]
    opens_node = ((ids[:, None] >= first_slots["start"]) & (ids[:, None] < first_slots["stop"])).any(axis=1)
    token_offsets = counts_to_offsets(scheme.source.form_sizes[trees["form"]])
    mask_starts = np.flatnonzero(opens_node)[roots]
    mask_stops = mask_starts + token_offsets[subtree_ends[roots]] - token_offsets[roots]
    mask_boundaries = np.zeros(sequences.size, np.int64)
    mask_boundaries[mask_starts] += 1
    mask_boundaries[mask_stops] -= 1
    is_masked = np.cumsum(mask_boundaries) > 0
    is_link = _is_link(scheme, ids)
    targets = sequences.filter((is_masked & ~_is_source_only(scheme, ids)) | (ids == EOS))

    # The remaining links are renumbered, since gaps would reveal how many constituents a mask covers.
    link_offsets = counts_to_offsets(is_link & ~is_masked)
    ids = np.where(is_link, scheme.link.start + link_offsets[:-1] - link_offsets[sequences.starts][sequences.row], ids)
    ids[mask_starts] = MASK
    is_masked[mask_starts] = False
    return _insert_task_token(scheme, sequences.replace(id=ids).filter(~is_masked), FILL), targets


def decode_generated_trees(scheme: CompactScheme, sources: Jagged, targets: Jagged) -> Jagged:
    """The reco trees of sources and targets in the format of `make_generation_pairs`."""
    trees, values, error_positions = scheme.unlinked.parse(targets)
    scheme.raise_on_syntax_error(targets, error_positions, "reco")
    task_token_indices = _find_header_starts(scheme, sources)
    for offset, field in enumerate(scheme.header, 1):
        values[field.name] = (sources["id"][task_token_indices + offset] - field.start)[trees.row]
    return scheme.decode_source(trees, values)
