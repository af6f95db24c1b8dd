"""The decoder's key-value cache. It grows in place, and holds a jet's encoder keys once however many rows the jet has.

All rows have equally many tokens, but not equally many steps.

Axes: R rows, L cached steps, H query heads, G key-value heads, E head size. A jet's rows are neighbours.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.functional import pad
from transformers import Cache
from transformers.modeling_outputs import Seq2SeqLMOutput

from jettok.errors import JettokError
from jettok.jagged import counts_to_offsets
from jettok.modeling.features.source import SourceSummary
from jettok.modeling.features.target import TargetDescription, describe_targets
from jettok.modeling.features.tensors import make_decoder_inputs, to_tensors
from jettok.modeling.layers.attention import attend_padded
from jettok.modeling.layers.blocks import compute_rotations
from jettok.modeling.layers.decoder import JetDecoder
from jettok.modeling.layers.inputs import Memory

INITIAL_CAPACITY = 32
CACHE_KEY = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"  # renamed after 5.17
KEY, VALUE = range(2)


@njit(cache=True, fastmath=True)
def _attend_in_place(query: np.ndarray, key_values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    _, head_count, head_size = query.shape
    output = np.zeros_like(query)
    scores = np.empty(lengths.max(), np.float32)
    scale = np.float32(head_size**-0.5)
    for row, start in enumerate(starts):
        sequence = key_values[start : start + lengths[row]]
        for head in range(head_count):
            group = head * key_values.shape[2] // head_count
            max_score = np.float32(-1e30)
            for position in range(len(sequence)):
                score = np.float32(0)
                for axis in range(head_size):
                    score += query[row, head, axis] * sequence[position, KEY, group, axis]
                scores[position] = score
                max_score = max(max_score, score)
            weight_sum = np.float32(0)
            for position in range(len(sequence)):
                weight = np.exp((scores[position] - max_score) * scale)
                weight_sum += weight
                for axis in range(head_size):
                    output[row, head, axis] += weight * sequence[position, VALUE, group, axis]
            for axis in range(head_size):
                output[row, head, axis] /= weight_sum
    return output


def attend_cached(query: Tensor, key_values: Tensor, starts: np.ndarray, lengths: np.ndarray) -> Tensor:
    """One query for each row, (R, H, E), to `key_values[start : start + length]`, which is (items, 2, G, E).

    On a CPU, gathering each row's keys for torch's kernel would take several times as long as attending in place.
    """
    needs_gradient = query.requires_grad or key_values.requires_grad
    if query.is_cpu and query.dtype == key_values.dtype == torch.float32 and not needs_gradient:
        return torch.from_numpy(_attend_in_place(query.contiguous().numpy(), key_values.numpy(), starts, lengths))
    positions = np.arange(lengths.max())
    mask = positions < lengths[:, None]
    indices, padding_mask = to_tensors([starts[:, None] + positions * mask, mask[:, None, None]], query.device)
    keys, values = key_values[indices].to(query.dtype).permute(2, 0, 3, 1, 4)
    return attend_padded(query[:, None], keys, values, padding_mask)[:, 0]


class JetCache(Cache):
    """The ids and keys of `row_count` sequences, equally many for each jet of `summary`."""

    def __init__(
        self, decoder: JetDecoder, token_table: np.ndarray, memory: Memory, summary: SourceSummary, row_count: int
    ) -> None:
        super().__init__(layers=[])
        if row_count % len(summary):
            raise JettokError(f"{row_count} target sequences cannot belong to {len(summary)} jets")
        self.decoder = decoder
        self.token_table = token_table
        self.memory = memory
        self.summary = summary
        self.device = memory.node_states.device
        self.node_offsets = counts_to_offsets(summary.node_counts)
        self.link_vectors = decoder.project_links(memory)
        self.memory_key_values = [layer.cross_attention.project_memory(memory.node_states) for layer in decoder.layers]

        self.length = 0
        self.row_jets = np.arange(len(summary)).repeat(row_count // len(summary))
        self.ids = np.empty((row_count, INITIAL_CAPACITY), np.int64)
        self.step_counts = np.zeros(row_count, np.int64)
        self.last_states = memory.token_vectors.new_zeros(row_count, memory.token_vectors.shape[1])
        self.row_slots = np.arange(row_count)  # each row's index in `key_values`, where dropped rows leave gaps
        # For each layer: (slots, L, key or value, G, E).
        self.key_values = [
            keys.new_zeros(row_count, INITIAL_CAPACITY, *keys.shape[1:]) for keys in self.memory_key_values
        ]
        self.rotations = self._compute_rotations()

    def _compute_rotations(self) -> Tensor:
        """For every step that `key_values` has room for."""
        return compute_rotations(torch.arange(self.key_values[0].shape[1], device=self.device), self.decoder.config)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def extend(self, tokens: np.ndarray, needs_pairs: np.ndarray) -> tuple[Tensor, TargetDescription]:
        """Append one token to each row, and return the decoder's states, (R, D), and the positions' description.

        Args:
            needs_pairs: The rows for which the probabilities of links will be needed.
        """
        if self.length == self.ids.shape[1]:
            self.ids = np.pad(self.ids, ((0, 0), (0, self.length)))
        self.ids[:, self.length] = tokens
        self.length += 1
        starts = np.arange(len(tokens)) * self.ids.shape[1]
        description = describe_targets(
            self.token_table,
            self.ids.ravel(),
            starts,
            starts + self.length,
            self.row_jets,
            self.summary,
            needs_pairs,
            last_only=True,
        )
        self.step_counts[description.step_row] += 1
        if self.step_counts.max() > (capacity := self.key_values[0].shape[1]):
            slots = to_tensors(self.row_slots, self.device)
            self.key_values = [pad(layer[slots], (0, 0, 0, 0, 0, 0, 0, capacity // 2)) for layer in self.key_values]
            self.row_slots = np.arange(len(slots))
            self.rotations = self._compute_rotations()
        inputs = make_decoder_inputs(description) | {"previous_step": description.leaf_row}
        context = _CachedContext(self, description.step_row)
        return self.decoder(to_tensors(inputs, self.device), self.memory, context), description

    def select_rows(self, rows: np.ndarray) -> None:
        """Drop all other rows."""
        self.row_jets = self.row_jets[rows]
        self.ids = self.ids[rows]
        self.step_counts = self.step_counts[rows]
        self.row_slots = self.row_slots[rows]
        self.last_states = self.last_states[to_tensors(rows, self.device)]

    def reorder_cache(self, beam_idx: Any) -> None:
        """A beam only ever continues a beam of the same jet. One that equals its parent is not copied."""
        parents = np.asarray(torch.as_tensor(beam_idx).cpu(), np.int64)
        ids = self.ids[:, : self.length]
        changed_rows = np.flatnonzero((ids[parents] != ids).any(axis=1))
        if not len(changed_rows):
            return
        moves = np.stack([changed_rows, parents[changed_rows]])
        ids[changed_rows] = ids[parents[changed_rows]]
        self.step_counts[changed_rows] = self.step_counts[parents[changed_rows]]
        destinations, origins = to_tensors(moves, self.device)
        self.last_states.index_copy_(0, destinations, self.last_states.index_select(0, origins))
        destinations, origins = to_tensors(self.row_slots[moves], self.device)
        for layer in self.key_values:
            filled = layer[:, : self.step_counts[changed_rows].max()]
            filled.index_copy_(0, destinations, filled.index_select(0, origins))


class _CachedContext:
    """The `DecoderContext` of the `rows` whose last token ends a step."""

    def __init__(self, cache: JetCache, rows: np.ndarray) -> None:
        self.cache = cache
        self.link_vectors: tuple[Tensor, ...] | None = cache.link_vectors
        self.has_steps = len(rows) > 0
        if self.has_steps:  # most tokens lie within a step
            self.step_counts = cache.step_counts[rows]
            self.step_starts = cache.row_slots[rows] * cache.key_values[0].shape[1]
            self.node_starts = cache.node_offsets[cache.row_jets[rows]]
            self.node_counts = cache.summary.node_counts[cache.row_jets[rows]]
            indices = np.array([rows, self.step_counts - 1, self.step_starts + self.step_counts - 1])
            self.rows, self.positions, self.write_index = to_tensors(indices, cache.device).unbind()

    def get_rotations(self) -> Tensor:
        return self.cache.rotations.index_select(0, self.positions)

    def get_memory_key_values(self, layer_index: int) -> Tensor:
        return self.cache.memory_key_values[layer_index]

    def attend_self(self, layer_index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        key_values = self.cache.key_values[layer_index].flatten(0, 1)
        key_values.index_copy_(0, self.write_index, torch.stack([key, value], 1))
        return attend_cached(query, key_values, self.step_starts, self.step_counts)

    def attend_memory(self, query: Tensor, key_values: Tensor) -> Tensor:
        return attend_cached(query, key_values, self.node_starts, self.node_counts)

    def record_states(self, hidden: Tensor) -> None:
        pass

    def update_step_states(self, step_states: Tensor) -> Tensor:
        if self.has_steps:
            self.cache.last_states.index_copy_(0, self.rows, step_states.to(self.cache.last_states.dtype))
        return self.cache.last_states
