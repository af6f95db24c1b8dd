"""`PaddedTagger`: a model's layers between padded constituents and the outputs that need no generation.

`history.py` has the axes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

from jettok.errors import JettokError
from jettok.export.features import (
    TOKEN_PROPERTIES,
    Leaves,
    compute_energy,
    decode_leaves,
    describe_first_step,
    describe_nodes,
)
from jettok.export.history import History, TreeOrder, compute_tree_order, pad_to_slots, read_history
from jettok.export.tokens import SourceTokens, encode_constituents, tabulate_class_tokens
from jettok.inference.classifier import convert_logits
from jettok.inference.tagging import ONE_SIGMA, get_pt_edges, to_pt_histograms
from jettok.modeling.features.token_table import TRACK_CLASS, get_token_table
from jettok.modeling.layers.decoder import SequenceContext
from jettok.modeling.layers.inputs import Memory, Segments
from jettok.task_name import TaskName
from jettok.tokenization.compact import CompactScheme
from jettok.tokenization.syntax import BOS, EOS


def _create_segments(mask: Tensor, positions: Tensor) -> Segments:
    """Segments in which the padding is an item too, so that no shape depends on the data."""
    row_count, width = mask.shape
    return {
        "mask": mask,
        "padded_index": torch.arange(row_count * width),
        "offsets": torch.arange(row_count + 1) * width,
        "positions": positions.flatten(),
    }


def _find_crossings(x: Tensor, y: Tensor, level: float) -> Tensor:
    """Where each row of a non-decreasing, piecewise linear y(x) reaches `level`. The points may be in any order."""
    is_below = y < level
    low_x, low_y = (torch.where(is_below, values, 0.0).amax(1, keepdim=True) for values in (x, y))
    high_x, high_y = (torch.where(is_below, 1e30, values).amin(1, keepdim=True) for values in (x, y))
    return low_x + (level - low_y) / (high_y - low_y) * (high_x - low_x)


def summarize_histograms(histograms: Tensor, edges: Tensor) -> Tensor:
    """The median and the distance from it that holds 68%, (J, 2), as `compute_medians_and_errors` gives them."""
    cumulative = pad(histograms.cumsum(1), (1, 0))
    median = _find_crossings(edges[None], cumulative, 0.5)
    # Between these intervals, each from an edge to its mirror image about the median, the coverage is linear.
    mirrored = 2 * median - edges
    bins = (mirrored[..., None] >= edges[1:-1]).sum(2)
    fractions = ((mirrored - edges[bins]) / (edges[1:] - edges[:-1])[bins]).clamp(0, 1)
    coverages = (cumulative - cumulative.gather(1, bins) - fractions * histograms.gather(1, bins)).abs()
    return torch.cat([median, _find_crossings((edges - median).abs(), coverages, ONE_SIGMA)], 1)


class PaddedTagger(nn.Module):
    """docs/export.md describes the inputs and outputs.

    Args:
        model: A translator or a classifier with the compact scheme, on the CPU.
        condition_id: The token of the detector that every jet is given, or None.
    """

    def __init__(self, model: Any, condition_id: int | None = None) -> None:
        super().__init__()
        scheme = model.config.token_scheme
        if not isinstance(scheme, CompactScheme):
            raise JettokError(f"export needs a model with the compact scheme, not {model.config.tokens['scheme']!r}")
        if model.config.task == TaskName.PRETRAIN:
            raise JettokError(f"export needs a translator or a classifier, but the task is {model.config.task!r}")
        self.model = model.eval()
        self.scheme = scheme
        self.condition_id = condition_id
        self.is_classifier = model.config.task == TaskName.CLASSIFY
        self.has_direct_heads = not self.is_classifier and model.get_trained_direct_heads() is not None
        self.bracket_ids = [scheme.tokens.index(bracket) for bracket in "()"]
        table = get_token_table(scheme)
        self.properties = {name: torch.from_numpy(table[name].astype(np.float64)) for name in TOKEN_PROPERTIES}
        self.class_tokens = torch.from_numpy(tabulate_class_tokens(scheme))
        self.pt_edges = torch.from_numpy(get_pt_edges(scheme.root_pt))
        self.token_vectors = model.model.encoder.embedding().detach()

    def _compute_order(self, tokens: SourceTokens, history: History) -> TreeOrder:
        if self.scheme.order == "pt":
            momenta = history.sum_descendants(pad_to_slots(tokens.momenta[..., :2]))
            return compute_tree_order(history, (momenta * momenta).sum(2))
        energy = compute_energy(tokens.momenta, self.properties["mass"][tokens.leaves["class"]])
        return compute_tree_order(history, history.sum_descendants(pad_to_slots(energy[..., None]))[..., 0])

    def _sum_tokens(self, tokens: SourceTokens, leaves: Leaves, history: History, order: TreeOrder) -> Tensor:
        """The sum of each slot's token vectors, (J, N, D). Closing brackets and the end token follow a leaf."""
        table = self.token_vectors
        open_id, close_id = self.bracket_ids
        leaf_slots = slice(1, 1 + leaves.pt.shape[1])
        ids = [tokens.leaves[name] for name in ("class", "z", "eta", "phi")]
        ids += [tokens.leaves[feature.name] for feature in self.scheme.constituent_features]
        ids.append(self.scheme.link.start + order.links[:, leaf_slots].long())
        impacts = embedding(tokens.leaves["d0"], table) + embedding(tokens.leaves["dz"], table)
        leaf_vectors = (
            embedding(torch.stack(ids, 2), table).sum(2)
            + leaves.classes[..., TRACK_CLASS, None].float() * impacts
            + order.closed_merges[:, leaf_slots, None].float() * table[close_id]
            + order.is_last[:, leaf_slots, None].float() * table[EOS]
        )
        header = embedding(tokens.header, table).sum(1, keepdim=True)
        if self.condition_id is not None:
            header = header + table[self.condition_id]
        return torch.cat([header, leaf_vectors, table[open_id].expand_as(leaf_vectors)], 1)

    def _encode_nodes(self, tokens: SourceTokens, leaves: Leaves, history: History, order: TreeOrder) -> Memory:
        backbone = self.model.model
        nodes = _create_segments(history.is_node, order.positions.long())
        vectors = self._sum_tokens(tokens, leaves, history, order).flatten(0, 1)
        node_states = backbone.encoder.encode_vectors(vectors, describe_nodes(leaves, history).flatten(0, 1), nodes)
        leaf_states = node_states.unflatten(0, history.is_node.shape)[:, 1 : 1 + leaves.pt.shape[1]]
        field_vectors = self.token_vectors.split(backbone.spec.field_sizes)
        return Memory(
            self.token_vectors, field_vectors, nodes, node_states, pad(leaf_states.flatten(0, 1), (0, 0, 1, 0))
        )

    def _decode_first_step(self, leaves: Leaves, order: TreeOrder, memory: Memory) -> Tensor:
        """The decoder's state at the start token, (J, D)."""
        jet_count, width = leaves.pt.shape
        pt = leaves.pt * leaves.is_present
        is_hardest = pt == pt.amax(1, keepdim=True)
        hardest = torch.where(is_hardest, order.links[:, 1 : 1 + width], 1e30).float().argmin(1)
        decoder = self.model.model.decoder
        _, hardest_vectors = decoder.project_links(memory)
        start_vectors = self.token_vectors[BOS].expand(jet_count, -1)
        steps = decoder.embed_steps(
            decoder.embedding_scale * start_vectors + hardest_vectors[1 + torch.arange(jet_count) * width + hardest],
            describe_first_step(leaves),
            start_vectors,
        )
        rows = _create_segments(leaves.is_present[:, :1], torch.zeros_like(hardest))
        return decoder.run_layers(steps, memory, SequenceContext(self.model.config, rows, rows, memory.nodes))

    def _summarize_pt(self, histograms: Tensor, leaves: Leaves) -> Tensor:
        return (summarize_histograms(histograms, self.pt_edges) * leaves.jet_pt).float()

    def _compute_tags(self, states: Tensor, leaves: Leaves, memory: Memory) -> dict[str, Tensor]:
        decoder = self.model.model.decoder
        spec = self.model.model.spec
        score_tokens = self.model.head.score_tokens
        flavours = score_tokens(spec.flavour_field, decoder.width_factor * states, {}, memory).softmax(1)
        # A flavour token lies within a step, and has neither a link nor features.
        hidden = states[:, None] + decoder.embedding_scale * memory.field_vectors[spec.flavour_field]
        hidden = decoder.width_factor * decoder.within_norm(decoder.within_step(hidden))
        pt_scores = score_tokens(spec.root_pt_field, hidden.flatten(0, 1), {}, memory).unflatten(0, flavours.shape)
        histograms = (flavours[..., None] * to_pt_histograms(pt_scores, self.scheme.root_pt)).sum(1)
        return {"flavours": flavours, "truth_pt": self._summarize_pt(histograms, leaves)}

    def _run_direct_heads(self, leaves: Leaves, memory: Memory) -> dict[str, Tensor]:
        jet_count, width = leaves.pt.shape
        modes, visible_pt = self.model.direct_heads.score_jets(memory)
        index = torch.arange(jet_count * width).view(jet_count, width)
        pairs = torch.stack(torch.broadcast_tensors(index[:, :, None], index[:, None]))
        origins, vertices = self.model.direct_heads.score_constituents(memory, pairs)
        is_track = leaves.classes[..., TRACK_CLASS].float()
        return {
            "visible_pt": self._summarize_pt(to_pt_histograms(visible_pt, self.scheme.root_pt), leaves),
            "tau_modes": modes.softmax(1),
            "origins": origins.softmax(1).unflatten(0, index.shape) * leaves.is_present[..., None],
            "same_vertex": vertices.sigmoid() * is_track[:, :, None] * is_track[:, None],
        }

    def forward(self, constituents: Tensor, merges: Tensor, jet_features: Tensor | None = None) -> dict[str, Tensor]:
        assert torch.compiler.is_compiling(), "only trace this: eager attention would not mask padding that is an item"
        is_present = constituents[..., 0] > 0
        constituents = torch.where(is_present[..., None], constituents, 0.0)
        history = read_history(is_present, merges)
        tokens = encode_constituents(self.scheme, constituents, self.class_tokens, jet_features)
        leaves = decode_leaves(tokens, self.properties, is_present)
        order = self._compute_order(tokens, history)
        memory = self._encode_nodes(tokens, leaves, history, order)
        states = self._decode_first_step(leaves, order, memory)
        if self.is_classifier:
            logits = self.model.classifier(self.model.config.width_factor * states)
            outputs = {"outputs": convert_logits(logits, self.model.config)}
        else:
            outputs = self._compute_tags(states, leaves, memory)
        if self.has_direct_heads:
            outputs |= self._run_direct_heads(leaves, memory)
        return outputs
