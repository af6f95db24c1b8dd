"""Decodes source sequences into truth sequences, by sampling or beam search."""

import zlib
from collections.abc import Iterator

import numpy as np
import torch

from jettok.jagged import Columns, Jagged
from jettok.modeling.constraints.state import ConstraintState
from jettok.modeling.modeling_jet_tree import JetTreeForConditionalGeneration
from jettok.modeling.search import SearchState, mix_bits, run_beam_search, run_greedy_or_sampling
from jettok.tokenization.syntax import BOS, PAD

MAX_CACHE_ELEMENTS = 2**24  # source tokens x rows x hidden size, which the cache grows with
MAX_BATCH_ROWS = 2048


def iterate_batch_indices(sources: Jagged, rows_per_jet: int, hidden_size: int) -> Iterator[np.ndarray]:
    """The indices of jets of similar size, as many at a time as the memory budget allows."""
    order = np.argsort(-sources.counts, kind="stable")
    while len(order):
        row_count = min(MAX_CACHE_ELEMENTS // (hidden_size * sources.counts[order[0]]), MAX_BATCH_ROWS)
        batch, order = np.split(order, [max(row_count // rows_per_jet, 1)])
        yield batch


def concatenate_in_jet_order(results: list[tuple[np.ndarray, Columns]], rows_per_jet: int) -> Jagged:
    """Pairs of jet indices and their padded columns, among them `id`, to flat sequences in the order of the jets."""
    if not results:
        return Jagged.from_counts(np.zeros(0, np.int64), {"id": np.zeros(0, np.int64), "log_probability": np.zeros(0)})
    sequences = []
    for _, columns in results:
        is_token = columns["id"] != PAD
        sequences.append(Jagged.from_counts(is_token.sum(1), {name: rows[is_token] for name, rows in columns.items()}))
    row_indices = np.concatenate(
        [(jet_indices[:, None] * rows_per_jet + np.arange(rows_per_jet)).ravel() for jet_indices, _ in results]
    )
    return Jagged.concatenate(sequences).take(np.argsort(row_indices))


def to_packed_inputs(sources: Jagged) -> dict[str, torch.Tensor]:
    """The model's arguments for source sequences."""
    return {"input_ids": torch.from_numpy(sources["id"])[None], "source_lengths": torch.from_numpy(sources.counts)}


class SequenceDecoder:
    """Each method returns the same number of sequences for each jet, in jet order.

    `flavour_indices` index the flavour field, and form the prompts.
    """

    def __init__(self, model: JetTreeForConditionalGeneration, seed: int) -> None:
        self.model = model
        self.scheme = model.config.token_scheme
        self.seed = seed

    def _start_search(self, sources: Jagged, flavour_indices: np.ndarray) -> SearchState:
        """`flavour_indices` has shape (jets, rows_per_jet)."""
        prefixes = np.tile([BOS, *self.scheme.flavour_prefix], (flavour_indices.size, 1))
        prompts = np.column_stack([prefixes, self.scheme.flavour.start + flavour_indices.ravel()])
        constraints = ConstraintState(self.scheme, sources, self.model.generation_config.max_length - 1)
        constraints.select(np.arange(len(sources)).repeat(flavour_indices.shape[1]))
        for tokens in prompts.T[1:]:
            constraints.advance(tokens)
        cache = self.model.model.create_cache(self.model.model.encode_jets(**to_packed_inputs(sources)), len(prompts))
        return SearchState(self.model.head, cache, constraints, prompts)

    def derive_seeds(self, sources: Jagged, rows_per_jet: int) -> np.ndarray:
        """(jets, rows_per_jet) seeds, which depend on a jet's tokens and not on its batch."""
        checksums = [zlib.crc32(ids.tobytes()) for ids in np.split(sources["id"], sources.offsets[1:])[:-1]]
        jet_seeds = mix_bits(np.array(checksums, np.uint64) + np.uint64(self.seed % 2**32 << 32))
        return jet_seeds[:, None] + np.arange(rows_per_jet, dtype=np.uint64)

    @torch.inference_mode()
    def sample_sequences(
        self, sources: Jagged, flavour_indices: np.ndarray, temperatures: np.ndarray, uses_medians: np.ndarray
    ) -> Jagged:
        """Sequences with the columns `id` and `log_probability`.

        `flavour_indices` has shape (jets, rows_per_jet), and `temperatures` and `uses_medians` (rows_per_jet).
        """
        rows_per_jet = flavour_indices.shape[1]
        seeds = self.derive_seeds(sources, rows_per_jet)
        results = []
        for jet_indices in (
            iterate_batch_indices(sources, rows_per_jet, self.model.config.hidden_size) if rows_per_jet else ()
        ):
            state = self._start_search(sources.take(jet_indices), flavour_indices[jet_indices])
            ids, log_probabilities = run_greedy_or_sampling(
                state,
                np.tile(temperatures, len(jet_indices)),
                seeds[jet_indices].ravel(),
                np.tile(uses_medians, len(jet_indices)),
            )
            results.append((jet_indices, {"id": ids, "log_probability": log_probabilities}))
        return concatenate_in_jet_order(results, rows_per_jet)

    @torch.inference_mode()
    def search_beams(self, sources: Jagged, beam_count: int, flavour_indices: np.ndarray) -> tuple[Jagged, np.ndarray]:
        """The likeliest decay chains with median momenta, and their probabilities given the flavour, (jets, beams)."""
        probabilities = np.zeros((len(sources), beam_count))
        results = []
        for jet_indices in iterate_batch_indices(sources, beam_count, self.model.config.hidden_size):
            state = self._start_search(
                sources.take(jet_indices), flavour_indices[jet_indices, None].repeat(beam_count, axis=1)
            )
            ids, scores = run_beam_search(state, beam_count, beam_count, length_penalty=0.0, uses_medians=True)
            probabilities[jet_indices] = np.exp(scores.astype(np.float64)).reshape(-1, beam_count)
            results.append((jet_indices, {"id": ids}))
        return concatenate_in_jet_order(results, beam_count), probabilities
