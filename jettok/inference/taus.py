"""Estimates tau decay modes, and finds candidate trees that have the likeliest one."""

import numpy as np

from jettok.inference.decoding import SequenceDecoder
from jettok.jagged import Jagged
from jettok.physics.pdg import TAU
from jettok.tokenization.codec import decode_trees
from jettok.trees.taus import MODES, NO_TAU, find_tau_modes

ANY_MODE = len(MODES)  # the target of a tau jet that has no mode probabilities
RETRY_COUNTS = (8, 64)  # further candidates to draw, in turn, for a jet that has none of its target mode
RANK_NO_TAU, RANK_OTHER_MODE, RANK_TARGET_MODE = range(3)


def rank_modes(modes: np.ndarray, target_modes: np.ndarray) -> np.ndarray:
    """How well each result of `find_tau_modes` meets its target, as one of the `RANK_` constants."""
    is_target = (modes == target_modes) | (target_modes == ANY_MODE)
    return np.select([modes == NO_TAU, is_target], [RANK_NO_TAU, RANK_TARGET_MODE], RANK_OTHER_MODE)


def _sample_taus(sequence_decoder: SequenceDecoder, sources: Jagged, count: int, median_momenta: bool) -> Jagged:
    """Draw `count` sequences for each source, conditioned on the tau flavour."""
    flavours = np.full((len(sources), count), sequence_decoder.scheme.flavour.encode(np.array([TAU])))
    return sequence_decoder.sample_sequences(sources, flavours, np.ones(count), np.full(count, median_momenta))


def _decode_modes(sequence_decoder: SequenceDecoder, sequences: Jagged, sources: Jagged) -> np.ndarray:
    """Shape (jets, sequences per jet)."""
    return find_tau_modes(decode_trees(sequence_decoder.scheme, sequences, sources)).reshape(len(sources), -1)


def estimate_mode_probabilities(sequence_decoder: SequenceDecoder, sources: Jagged, sample_count: int) -> np.ndarray:
    """The frequency of each mode among the samples that have a tau, shape (jets, modes). Without any, it is "other"."""
    if not len(sources):
        return np.zeros((0, len(MODES)))
    modes = _decode_modes(
        sequence_decoder, _sample_taus(sequence_decoder, sources, sample_count, median_momenta=False), sources
    )
    counts = (modes[..., None] == np.arange(len(MODES))).sum(axis=1)
    counts[counts.sum(axis=1) == 0, MODES.index("other")] = 1
    return counts / counts.sum(axis=1, keepdims=True)


def _cycle_true_indices(mask: np.ndarray, width: int) -> np.ndarray:
    """For each row of `mask`, the indices of its true entries in order, repeated or cut to `width`."""
    order = np.argsort(~mask, axis=1, kind="stable")
    return np.take_along_axis(order, np.arange(width) % mask.sum(axis=1, keepdims=True), axis=1)


def restrict_tau_candidates(
    sequence_decoder: SequenceDecoder,
    sources: Jagged,
    candidates: Jagged,
    tau_jets: np.ndarray,
    target_modes: np.ndarray,
) -> Jagged:
    """Replace the candidates of tau jets by ones that have a tau of the target mode, drawing more where none has.

    If the draws do not reach that mode either, the candidates with any tau are used, or else the original ones.

    Args:
        candidates: Equally many sequences for each of `sources`, best first.
        tau_jets: Indices into `sources`.
        target_modes: For each of `tau_jets`, an index into `MODES`, or `ANY_MODE`.
    """
    if not len(tau_jets):
        return candidates
    pool = candidates
    pool_index = np.arange(len(candidates)).reshape(len(sources), -1)
    width = pool_index.shape[1]
    best_ranks = np.full(len(tau_jets), -1)
    for retry_count in (0, *RETRY_COUNTS):
        if not len(pending := np.flatnonzero(best_ranks < RANK_TARGET_MODE)):
            break
        pending_sources = sources.take(tau_jets[pending])
        if retry_count:
            drawn = _sample_taus(sequence_decoder, pending_sources, retry_count, median_momenta=True)
            proposed = len(pool) + np.arange(len(drawn)).reshape(-1, retry_count)
            pool = Jagged.concatenate([pool, drawn])
        else:
            proposed = pool_index[tau_jets]
        modes = _decode_modes(sequence_decoder, pool.take(proposed.ravel()), pending_sources)
        ranks = rank_modes(modes, target_modes[pending, None])
        top_ranks = ranks.max(axis=1)
        selected = np.take_along_axis(proposed, _cycle_true_indices(ranks == top_ranks[:, None], width), axis=1)
        is_improved = top_ranks > best_ranks[pending]
        pool_index[tau_jets[pending[is_improved]]] = selected[is_improved]
        best_ranks[pending[is_improved]] = top_ranks[is_improved]
    return pool.take(pool_index.ravel())
