"""The encoder as transformers calls it: ids in, one padded row for each jet out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.utils import ModelOutput

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.features.columns import CONSTITUENT, to_matrix
from jettok.modeling.features.sequences import read_sources
from jettok.modeling.features.source import SourceSummary
from jettok.modeling.features.tensors import make_encoder_inputs, make_segments, to_tensors
from jettok.modeling.layers.encoder import EncoderStack, LayerOutputs
from jettok.modeling.layers.inputs import EncoderInputs
from jettok.modeling.layers.segments import pad_items

SUMMARY_FIELDS = ("node_counts", "constituents", "jet_pt")


@dataclass
class JetEncoderOutput(ModelOutput):
    """One row per jet, whether the input was padded or packed.

    Args:
        last_hidden_state: (jets, nodes, hidden size), padded with zeros. The first position holds the jet's header.
        hidden_states: The same for the embeddings and each layer, if requested.
        attentions: For each layer, (jets, heads, nodes, nodes), if requested.
        node_counts, constituents, jet_pt: What the decoder's features need from the ids, on the CPU.
    """

    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None
    node_counts: Tensor | None = None
    constituents: Tensor | None = None
    jet_pt: Tensor | None = None


def create_layer_outputs(config: JetTreeConfig, options: dict[str, Any]) -> LayerOutputs:
    """Empty lists for what `output_hidden_states` and `output_attentions` request, in `options` or else in `config`."""
    hidden_states, attentions = (
        getattr(config, name) if options.get(name) is None else options[name]
        for name in ("output_hidden_states", "output_attentions")
    )
    return LayerOutputs([] if hidden_states else None, [] if attentions else None, [] if attentions else None)


def to_tuple(tensors: list[Tensor] | None) -> tuple[Tensor, ...] | None:
    return None if tensors is None else tuple(tensors)


def read_summary(encoder_outputs: ModelOutput | tuple[Any, ...], stride: int = 1) -> SourceSummary | None:
    """The summary of every `stride`-th jet in a `JetEncoderOutput` or its tuple, or None if it has none."""
    if len(encoder_outputs) <= len(SUMMARY_FIELDS):
        return None
    node_counts, matrix, jet_pt = (tensor[::stride].cpu().numpy() for tensor in encoder_outputs[-len(SUMMARY_FIELDS) :])
    records = np.ascontiguousarray(matrix).view(CONSTITUENT)[..., 0]
    mask = np.logical_or.accumulate(records["node"][:, ::-1] > 0, axis=1)[:, ::-1]
    return SourceSummary(
        node_counts.copy(), Jagged.from_counts(mask.sum(axis=1), {"record": records[mask]}), jet_pt.copy()
    )


def select_token_vectors(
    inputs: Any, sources: Jagged, table: Tensor, input_ids: Tensor, inputs_embeds: Tensor | None
) -> tuple[EncoderInputs, Tensor]:
    """The encoder's inputs and the vectors that they index: `inputs_embeds` if given, else the embedding table."""
    if inputs_embeds is None:
        return inputs, table
    if inputs_embeds.shape != (expected_shape := (*input_ids.shape, table.shape[1])):
        raise JettokError(f"inputs_embeds must have shape {expected_shape}, not {tuple(inputs_embeds.shape)}")
    return inputs | {"bag_ids": to_tensors(sources["input_index"], table.device)}, inputs_embeds.flatten(0, 1)


class JetEncoder(EncoderStack):
    main_input_name = "input_ids"

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        source_lengths: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> JetEncoderOutput | tuple[Any, ...]:
        """`inputs_embeds` replaces the tokens' vectors. The features still come from `input_ids`."""
        scheme = self.config.token_scheme
        sources = read_sources(scheme, input_ids, attention_mask, source_lengths)
        inputs, summary = make_encoder_inputs(scheme, sources)
        table = self.embedding()
        inputs, nodes = to_tensors([inputs, make_segments(summary.node_counts)], table.device)
        encoder_inputs, token_vectors = select_token_vectors(inputs, sources, table, input_ids, inputs_embeds)
        layer_outputs = create_layer_outputs(self.config, kwargs)
        node_states = self.encode_nodes(encoder_inputs, nodes, token_vectors, layer_outputs)

        constituents = torch.from_numpy(to_matrix(summary.constituents["record"]))
        output = JetEncoderOutput(
            last_hidden_state=pad_items(node_states, nodes),
            hidden_states=to_tuple(layer_outputs.hidden_states),
            attentions=to_tuple(layer_outputs.attentions),
            node_counts=torch.from_numpy(summary.node_counts),
            constituents=pad_items(constituents, to_tensors(make_segments(summary.constituents.counts))),
            jet_pt=torch.from_numpy(summary.jet_pt),
        )
        return output.to_tuple() if return_dict is False else output
