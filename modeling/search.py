"""Greedy search, sampling and beam search under the constraints, faster than transformers' general loops.

Finished jets leave the batch, and each row gets logits only for the fields that the constraints allow next. Greedy and
beam search return just what transformers' loops do. Sampling draws from the same distribution, with other random
numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import njit
from torch.nn.functional import log_softmax

from jettok.jagged import counts_to_offsets
from jettok.modeling.cache import JetCache
from jettok.modeling.constraints.reco import RecoConstraintState
from jettok.modeling.constraints.state import ConstraintState
from jettok.modeling.features.tensors import make_field_inputs, to_tensors
from jettok.modeling.layers.head import FieldHead
from jettok.tokenization.syntax import EOS, PAD

MIN_FINISHED_FRACTION = 0.08  # of the rows; below it, dropping them costs more than it saves
BLOCK_SIZE = 64  # tokens; the constraints forbid most blocks whole
MIN_RELATIVE_SCORE = -25.0  # a token whose log-probability lies further below the best is never drawn
EXCLUDED_SCORE = -1e9  # transformers' score for a beam that does not count

Warper = Callable[[Any, torch.Tensor], torch.Tensor]


@njit(cache=True)
def _find_allowed_fields(allowed: np.ndarray, field_offsets: np.ndarray) -> np.ndarray:
    """(fields, rows): whether a row allows any token of a field."""
    allows_field = np.zeros((len(field_offsets) - 1, len(allowed)), np.bool_)
    for row in range(len(allowed)):
        for field in range(len(allows_field)):
            is_any_allowed = np.uint8(0)
            # Without an early exit, so that it is vectorised.
            for is_allowed in allowed[row, field_offsets[field] : field_offsets[field + 1]].view(np.uint8):
                is_any_allowed |= is_allowed
            allows_field[field, row] = is_any_allowed
    return allows_field


@njit(cache=True)
def _fill_allowed_scores(
    scores: np.ndarray,
    allowed: np.ndarray,
    rows: np.ndarray,
    start: int,
    token_scores: np.ndarray,
    field_scores: np.ndarray,
) -> None:
    for index, row in enumerate(rows):
        for token in range(token_scores.shape[1]):
            score = token_scores[index, token] + field_scores[row]
            scores[row, start + token] = score if allowed[row, start + token] else -np.inf


class SearchState:
    """Sequences under way: their ids, their constraint state and their cache. A jet's rows are neighbours."""

    def __init__(
        self, head: FieldHead, cache: JetCache, constraints: ConstraintState | RecoConstraintState, prompts: np.ndarray
    ) -> None:
        self.head = head
        self.cache = cache
        self.constraints = constraints
        self.ids = prompts
        self.field_offsets = counts_to_offsets(list(head.spec.field_sizes))

    def compute_scores(self) -> torch.Tensor:
        """(rows, vocabulary), on the CPU: log-probabilities of the allowed tokens, and minus infinity elsewhere."""
        spec = self.head.spec
        allowed = self.constraints.get_allowed_tokens()
        allows_field = _find_allowed_fields(allowed, self.field_offsets)
        needs_pairs = np.zeros(len(allowed), bool) if spec.link_field is None else allows_field[spec.link_field]
        for tokens in self.ids.T[self.cache.length :]:
            hidden, description = self.cache.extend(tokens, needs_pairs)

        field_scores = self.head.score_fields(hidden).cpu().numpy()
        scores = np.full(allowed.shape, -np.inf, np.float32)
        for field in np.flatnonzero(allows_field.any(axis=1)).tolist():
            rows = np.flatnonzero(allows_field[field])
            token_scores = np.zeros((len(rows), 1), np.float32)
            if spec.field_sizes[field] > 1:
                inputs = to_tensors(
                    make_field_inputs(spec, field, description, self.cache.summary, rows), hidden.device
                )
                states = hidden if len(rows) == len(hidden) else hidden.index_select(0, to_tensors(rows, hidden.device))
                token_scores = self.head.score_tokens(field, states, inputs, self.cache.memory).cpu().numpy()
            _fill_allowed_scores(scores, allowed, rows, self.field_offsets[field], token_scores, field_scores[:, field])
        return torch.from_numpy(scores)

    def append_tokens(self, tokens: np.ndarray, parents: np.ndarray | None = None) -> None:
        """Append a token to every row, or to the rows `parents`, which may repeat."""
        self.constraints.advance(tokens, parents)
        if parents is not None:
            self.cache.reorder_cache(parents)
            self.ids = self.ids[parents]
        self.ids = np.column_stack([self.ids, tokens])

    def select_rows(self, rows: np.ndarray) -> None:
        self.constraints.select(rows)
        self.cache.select_rows(rows)
        self.ids = self.ids[rows]


@njit(cache=True)
def _find_quantile_tokens(scores: np.ndarray, temperatures: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """For each row, the token at a quantile in (0, 1] of its distribution; the best token at a temperature of 0."""
    tokens = np.zeros(len(scores), np.int64)
    candidates = np.empty(scores.shape[1], np.int64)
    cumulative_weights = np.empty(scores.shape[1])
    for row, temperature in enumerate(temperatures):
        candidate_count = 0
        best_score = -np.inf
        for start in range(0, scores.shape[1], BLOCK_SIZE):
            block = scores[row, start : start + BLOCK_SIZE]
            is_any_allowed = False
            for index in range(len(block)):  # without an early exit, so that it is vectorised
                is_any_allowed |= block[index] > -np.inf
            for index in range(len(block) * is_any_allowed):
                if block[index] > best_score + MIN_RELATIVE_SCORE:
                    candidates[candidate_count] = start + index
                    candidate_count += 1
                    if block[index] > best_score:
                        best_score = block[index]
                        tokens[row] = start + index
        if temperature > 0 and candidate_count:
            total = 0.0
            for index in range(candidate_count):
                total += np.exp(np.float32((scores[row, candidates[index]] - best_score) / temperature))
                cumulative_weights[index] = total
            tokens[row] = candidates[np.searchsorted(cumulative_weights[:candidate_count], quantiles[row] * total)]
    return tokens


def mix_bits(keys: np.ndarray) -> np.ndarray:
    """SplitMix64: unrelated bits from related 64-bit keys."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def draw_uniform(seeds: np.ndarray, position: int) -> np.ndarray:
    """In (0, 1]. A row's random numbers depend on its seed alone, and not on the batch that it is in."""
    return ((mix_bits(mix_bits(seeds) + np.uint64(position)) >> np.uint64(11)) + 1) / 2**53


def _pad_sequences(sequences: Sequence[np.ndarray]) -> np.ndarray:
    padded = np.full((len(sequences), max(map(len, sequences))), PAD)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return padded


def _should_drop_finished(is_running: np.ndarray) -> bool:
    return 0 < is_running.sum() <= (1 - MIN_FINISHED_FRACTION) * len(is_running)


def run_greedy_or_sampling(
    state: SearchState,
    temperatures: np.ndarray,
    seeds: np.ndarray,
    uses_medians: np.ndarray,
    warpers: Sequence[Warper] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Finish every row. The arrays have a value for each row.

    Args:
        temperatures: 0 is greedy search.
        seeds: As uint64.
        uses_medians: Take the median of every binned quantity, and so search or sample only among decay chains.
        warpers: Applied to the scores, row by row.

    Returns:
        The padded sequences, and the log-probability of each generated token; both are (rows, tokens).
    """
    original_rows = np.arange(len(state.ids))
    is_running = ~state.constraints.finished
    is_sampling = temperatures.any()
    row_count = len(state.ids)
    id_columns = list(state.ids.T)
    score_columns = [np.zeros(row_count, np.float32) for _ in id_columns]
    while is_running.any():
        scores = state.compute_scores()
        for warper in warpers:
            scores = warper(None, scores)
        takes_median = uses_medians[original_rows] & state.constraints.expects_quantity
        random_quantiles = draw_uniform(seeds[original_rows], state.ids.shape[1]) if is_sampling else 1.0
        quantiles = np.where(takes_median, 0.5, random_quantiles)
        tokens = _find_quantile_tokens(
            scores.numpy(), np.where(takes_median, 1.0, temperatures[original_rows]), quantiles
        )
        state.append_tokens(tokens)
        rows = np.flatnonzero(is_running)
        id_columns.append(np.full(row_count, PAD))
        id_columns[-1][original_rows[rows]] = tokens[rows]
        score_columns.append(np.zeros(row_count, np.float32))
        score_columns[-1][original_rows[rows]] = scores.numpy()[rows, tokens[rows]]
        is_running &= tokens != EOS
        if _should_drop_finished(is_running):
            state.select_rows(np.flatnonzero(is_running))
            original_rows = original_rows[is_running]
            is_running = is_running[is_running]
    return np.column_stack(id_columns), np.column_stack(score_columns)


def _rank_continuations(scores: torch.Tensor, beam_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, tokens and parent rows of each jet's best continuations, each (jets, 2 x beams), best first."""
    jet_count, beam_count = beam_scores.shape
    candidate_count = 2 * beam_count
    # A jet's best continuations are among each of its beams' best.
    totals, tokens = (part.numpy().reshape(jet_count, -1) for part in log_softmax(scores, 1).topk(candidate_count, 1))
    totals = totals + beam_scores.repeat(candidate_count, axis=1)
    order = np.argsort(-totals, axis=1, kind="stable")[:, :candidate_count]
    jets = np.arange(jet_count)[:, None]
    return totals[jets, order], tokens[jets, order], order // candidate_count + beam_count * jets


def run_beam_search(
    state: SearchState, beam_count: int, return_count: int, length_penalty: float, uses_medians: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """transformers' algorithm with its default stopping rule. Returns each jet's best sequences, and their scores.

    Args:
        uses_medians: Take the median of every binned quantity at no cost, so that beams differ in their decay chains.
    """
    jet_count = len(state.ids) // beam_count
    prompt_length = state.ids.shape[1]
    original_jets = np.arange(jet_count)
    is_running = np.ones(jet_count, bool)
    beam_scores = np.tile(np.array([0] + [EXCLUDED_SCORE] * (beam_count - 1), np.float32), (jet_count, 1))
    hypotheses: list[list[tuple[float, np.ndarray]]] = [[] for _ in range(jet_count)]
    thresholds = np.full(jet_count, EXCLUDED_SCORE, np.float32)  # the score to beat, once a jet has enough hypotheses
    while is_running.any():
        scores = state.compute_scores()
        if uses_medians and (rows := np.flatnonzero(state.constraints.expects_quantity)).size:
            medians = _find_quantile_tokens(scores[rows].numpy(), np.ones(len(rows)), np.full(len(rows), 0.5))
            scores[rows] = -torch.inf
            scores[rows, medians] = 0
        totals, tokens, parents = _rank_continuations(scores, beam_scores)
        penalty = np.float32((state.ids.shape[1] + 1 - prompt_length) ** length_penalty)

        finishes = (tokens == EOS) & (totals > EXCLUDED_SCORE / 2) & is_running[:, None]
        for jet, rank in zip(*np.nonzero(finishes[:, :beam_count]), strict=True):
            finished = hypotheses[original_jets[jet]]
            finished.append((totals[jet, rank] / penalty, np.append(state.ids[parents[jet, rank]], EOS)))
            finished.sort(key=lambda hypothesis: -hypothesis[0])
            del finished[beam_count:]
            thresholds[jet] = finished[-1][0] if len(finished) == beam_count else EXCLUDED_SCORE

        totals = np.where(tokens == EOS, -np.inf, totals)
        best = (np.arange(len(totals))[:, None], np.argsort(-totals, axis=1, kind="stable")[:, :beam_count])
        beam_scores = totals[best]
        state.append_tokens(tokens[best].ravel(), parents[best].ravel())
        is_running &= (beam_scores[:, 0] / penalty > thresholds) & (beam_scores[:, 0] > EXCLUDED_SCORE / 2)
        if _should_drop_finished(is_running):
            state.select_rows(np.flatnonzero(is_running.repeat(beam_count)))
            original_jets = original_jets[is_running]
            beam_scores = beam_scores[is_running]
            thresholds = thresholds[is_running]
            is_running = is_running[is_running]
    # Under a very tight length limit there may be fewer trees than `return_count`; the last then repeats.
    results = [
        finished[rank] if rank < len(finished) else (EXCLUDED_SCORE, finished[-1][1])
        for finished in hypotheses
        for rank in range(return_count)
    ]
    return _pad_sequences([ids for _, ids in results]), np.array([score for score, _ in results])
