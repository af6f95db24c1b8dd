"""Jets to flat id sequences and back, for any scheme. Needs neither transformers nor torch."""

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.tokenization.inputs import encode_sources, extract_trees
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import MAX_CONDITIONS
from jettok.trees.masses import adjust_masses
from jettok.trees.resonances import remove_resonances
from jettok.trees.schema import RECO_DTYPES, TRUTH_DTYPES, use_float64_momenta
from jettok.trees.traversal import remap_links, sort_trees


def encode_jets(scheme: Scheme, jets: ak.Array, side: str) -> Jagged:
    """The sequences of the jets' "reco" or "truth" trees, with an `id` column."""
    if side == "reco":
        return encode_sources(scheme, jets)
    return encode_trees(scheme, extract_trees(jets, "reco"), extract_trees(jets, "truth"))


def encode_trees(scheme: Scheme, reco: Jagged, truth: Jagged | None = None) -> Jagged:
    """The sequences of the validated `truth` trees, or without those, of the result of `attach_features`."""
    if truth is not None and not scheme.resonance:
        truth = remove_resonances(truth)
    if scheme.order != "pt":  # jets are stored in pT order
        reco, new_indices = sort_trees(reco, scheme.order)
        if truth is not None:
            truth, _ = sort_trees(truth, scheme.order)
            truth = remap_links(truth, reco, new_indices)
    return scheme.encode_source(reco) if truth is None else scheme.encode_target(truth, reco)


def prepend_conditions(sources: Jagged, condition_ids: np.ndarray) -> Jagged:
    """Insert condition tokens at the start of each source sequence, before any task token.

    Args:
        sources: Unpadded compact source sequences without condition tokens.
        condition_ids: Values of `scheme.condition_ids`, shape (jets, k) with k <= 2. An entry of 0 inserts nothing.
    """
    if condition_ids.ndim != 2 or len(condition_ids) != len(sources) or condition_ids.shape[1] > MAX_CONDITIONS:
        raise JettokError(
            f"condition_ids must have shape ({len(sources)}, k) with k <= {MAX_CONDITIONS}, not {condition_ids.shape}"
        )
    is_present = condition_ids != 0
    condition_counts = is_present.sum(axis=1)
    ids = np.insert(sources["id"], sources.starts.repeat(condition_counts), condition_ids[is_present])
    return Jagged.from_counts(sources.counts + condition_counts, {"id": ids})


def _repeat_sources(sources: Jagged, sequence_count: int) -> Jagged:
    """One source for each sequence, where each jet's sequences are consecutive."""
    if len(sources) == sequence_count:
        return sources
    if not len(sources) or sequence_count % len(sources):
        raise JettokError(f"the {sequence_count} sequences are not a multiple of the {len(sources)} jets in source_ids")
    return sources.take(np.arange(len(sources)).repeat(sequence_count // len(sources)))


def decode_trees(
    scheme: Scheme, sequences: Jagged, sources: Jagged | None, adjust: bool = False, strict: bool = True
) -> Jagged:
    """The trees that id sequences describe, with float64 momenta in GeV.

    Args:
        sequences: Either reco or truth sequences.
        sources: For truth sequences, their jets' source sequences. The verbose scheme needs none.
        adjust: Move the mass of each decay of a truth tree into its species' range.
        strict: Whether an invalid sequence is an error. Otherwise it gives a tree without nodes.
    """
    ids = sequences["id"]
    is_truth = sources is not None or bool(np.any((ids >= scheme.flavour.start) & (ids < scheme.flavour.stop)))
    trees, values, error_positions = (scheme.target if is_truth else scheme.source).parse(sequences)
    if strict:
        scheme.raise_on_syntax_error(sequences, error_positions, "truth" if is_truth else "reco")
    if sources is not None:
        sources = _repeat_sources(sources, len(sequences))
    trees = scheme.decode_target(trees, values, sources) if is_truth else scheme.decode_source(trees, values)
    trees = trees.astype(use_float64_momenta(TRUTH_DTYPES if is_truth else RECO_DTYPES))

    has_momentum = np.isfinite(trees["px"] + trees["py"] + trees["pz"] + trees["energy"])
    if not has_momentum.all():
        is_undecodable = trees.count(~has_momentum) > 0
        if strict:
            raise JettokError(
                f"sequence {is_undecodable.argmax()} has an unknown momentum, or a link beyond its jet's constituents"
            )
        trees = trees.filter(~is_undecodable[trees.row])
    if adjust and is_truth:
        trees, _ = adjust_masses(trees, scheme.species)
    return trees
