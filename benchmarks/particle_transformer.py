"""weaver-core's Particle Transformer, run on batches of jets that differ widely in size.

Constituents and their pairs are embedded without padding, so the batch norms see the whole batch. The attention blocks
then run once for each size group. All indices are computed on the host, so a step never waits for the device.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from jettok.jagged import Jagged, concatenate_ranges, counts_to_offsets

MAX_CONSTITUENTS = 128  # as published
GROUP_BOUNDARIES = (16, 40)  # the largest constituent count of each size group but the last


@dataclass(frozen=True)
class PeerBatch:
    """Jets in ascending order of size. A slot is an index into the padded groups, flattened and concatenated.

    Attributes:
        tensors: `features` and `p4` (constituents, columns), `slots` (constituents,), and `pairs` (4, pairs), whose
            rows hold the two constituents' indices and the pair's two slots.
        group_shapes: The jet count and padded width of each size group.
    """

    tensors: dict[str, torch.Tensor]
    group_shapes: list[tuple[int, int]]

    def pin_memory(self) -> "PeerBatch":
        """Called by DataLoader."""
        return PeerBatch({name: tensor.pin_memory() for name, tensor in self.tensors.items()}, self.group_shapes)

    def to(self, device: torch.device) -> "PeerBatch":
        tensors = {name: tensor.to(device, non_blocking=True) for name, tensor in self.tensors.items()}
        return PeerBatch(tensors, self.group_shapes)


def collate_constituents(constituents: Jagged, labels: np.ndarray) -> PeerBatch:
    """Build a batch. Its tensors also hold the sorted `labels`, and each sorted jet's original index as `order`.

    Args:
        constituents: Non-empty jets, hardest constituent first, with the columns `features` and `p4` (GeV).
        labels: The class index of each jet.
    """
    order = np.argsort(constituents.counts, kind="stable")
    counts = np.minimum(constituents.counts[order], MAX_CONSTITUENTS)
    constituents = constituents.gather(concatenate_ranges(constituents.starts[order], counts), counts)
    group_edges = np.unique([0, *np.searchsorted(counts, GROUP_BOUNDARIES, "right"), len(counts)]).tolist()
    group_shapes = [(stop - start, int(counts[stop - 1])) for start, stop in pairwise(group_edges)]
    widths = np.concatenate([np.full(jet_count, width) for jet_count, width in group_shapes])

    # Each constituent pairs with itself and with every harder one.
    position = constituents.position
    first = np.repeat(np.arange(constituents.size), position + 1)
    second = concatenate_ranges(constituents.starts[constituents.row], position + 1)
    matrix_starts = counts_to_offsets(widths**2)[constituents.row]
    row_starts = matrix_starts + position * widths[constituents.row]
    arrays = {
        "features": constituents["features"],
        "p4": constituents["p4"],
        "slots": counts_to_offsets(widths)[constituents.row] + position,
        "pairs": np.stack([first, second, row_starts[first] + position[second], row_starts[second] + position[first]]),
        "labels": labels[order],
        "order": order,
    }
    return PeerBatch({name: torch.from_numpy(array) for name, array in arrays.items()}, group_shapes)


class ParticleTransformerPeer(torch.nn.Module):
    """Without dropout, as jettok's models are.

    Args:
        feature_count: The number of features of a constituent.
        class_count: The number of logits.
        **sizes: Arguments of weaver-core's class. Its defaults are the published size.
    """

    def __init__(self, feature_count: int, class_count: int, **sizes: Any) -> None:
        from weaver.nn.model.ParticleTransformer import ParticleTransformer

        super().__init__()
        no_dropout = {"dropout": 0.0, "attn_dropout": 0.0, "activation_dropout": 0.0}
        self.model = ParticleTransformer(feature_count, class_count, block_params=no_dropout, trim=False, **sizes)

    def _embed_pairs(self, first_p4: torch.Tensor, second_p4: torch.Tensor) -> torch.Tensor:
        """Return the attention biases, of shape (pairs, heads)."""
        hidden = self.model.pair_embed.pairwise_lv_fts(first_p4, second_p4)
        for layer in self.model.pair_embed.embed:
            if isinstance(layer, torch.nn.Conv1d):  # as a matrix product, since cuDNN plans anew for each pair count
                hidden = torch.nn.functional.linear(hidden, layer.weight.squeeze(-1), layer.bias)
            else:
                hidden = layer(hidden)
        return hidden

    def forward(self, batch: PeerBatch) -> torch.Tensor:
        """Return logits of shape (jets, classes), in the batch's sorted order."""
        features, p4, slots, pairs = (batch.tensors[name] for name in ("features", "p4", "slots", "pairs"))
        first, second, lower_slots, upper_slots = pairs
        slot_counts = [jet_count * width for jet_count, width in batch.group_shapes]
        pair_slot_counts = [jet_count * width**2 for jet_count, width in batch.group_shapes]

        embeddings = self.model.embed.embed(self.model.embed.input_bn(features))
        padded = embeddings.new_zeros(sum(slot_counts), embeddings.shape[1]).index_copy(0, slots, embeddings)
        is_padding = torch.ones(len(padded), dtype=torch.bool, device=padded.device).index_fill(0, slots, False)
        biases = self._embed_pairs(p4[first], p4[second])
        padded_biases = biases.new_zeros(sum(pair_slot_counts), biases.shape[1])
        padded_biases = padded_biases.index_copy(0, lower_slots, biases).index_copy(0, upper_slots, biases)

        summaries = []
        for (jet_count, width), hidden, padding_mask, bias in zip(
            batch.group_shapes,
            padded.split(slot_counts),
            is_padding.split(slot_counts),
            padded_biases.split(pair_slot_counts),
            strict=True,
        ):
            hidden = hidden.view(jet_count, width, -1)
            padding_mask = padding_mask.view(jet_count, width)
            bias = bias.view(jet_count, width, width, -1).permute(0, 3, 1, 2).contiguous()
            bias = bias.masked_fill(padding_mask[:, None, None], -torch.inf)
            for block in self.model.blocks:
                hidden = block(hidden, attn_mask=bias)
            summaries.append(self.model._forward_aggregator(hidden, padding_mask))
        return self.model.fc(torch.cat(summaries)).float()

    @torch.no_grad()
    def predict_probabilities(self, constituents: Jagged, batch_size: int = 256) -> np.ndarray:
        """Return class probabilities of shape (jets, classes), computed on the CPU in evaluation mode."""
        self.eval()
        order = np.argsort(constituents.counts, kind="stable")
        logits = [
            self(collate_constituents(constituents.take(indices), np.zeros(len(indices), np.int64)))
            for indices in np.array_split(order, len(order) // batch_size + 1)
        ]
        return torch.cat(logits).softmax(1).numpy()[np.argsort(order)]
