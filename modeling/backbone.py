"""`JetTreeModel`: the encoder and the decoder without a head.

Every model takes padded batches, packed ones (one row and the lengths of its sequences), or the `features` that
`compute_features` derives from either. Given ids, it computes those features on the host first. Given `features`, it is
tensor code alone, which `torch.compile` and `torch.export` capture as one graph.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.modeling_outputs import Seq2SeqModelOutput

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.modeling.cache import JetCache
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.encoder import JetEncoder, create_layer_outputs, read_summary, select_token_vectors, to_tuple
from jettok.modeling.features.sequences import SLICED_BATCH_ADVICE, TargetBatch, read_sources, read_targets
from jettok.modeling.features.source import SourceSummary
from jettok.modeling.features.tensors import (
    compute_decoder_features,
    make_encoder_inputs,
    make_source_layout,
    to_tensors,
)
from jettok.modeling.features.token_table import get_token_table
from jettok.modeling.features.vocabulary import get_input_spec
from jettok.modeling.layers.decoder import JetDecoder, SequenceContext
from jettok.modeling.layers.encoder import NO_LAYER_OUTPUTS, LayerOutputs
from jettok.modeling.layers.inputs import Memory, SourceLayout
from jettok.modeling.layers.segments import pad_items, unpad_items
from jettok.modeling.pretrained import JetTreePreTrainedModel


def are_features_complete(features: dict[str, Any]) -> bool:
    """Trainer's default dispatch of a stream cuts each tensor to the batch's first dimension; the ids survive that."""
    nodes = features["source"]["nodes"]
    return nodes["offsets"].shape[0] == nodes["mask"].shape[0] + 1


def are_features_current(features: dict[str, Any], input_ids: Tensor, labels: Tensor | None) -> bool:
    """Whether `features` were computed from this packed batch, which the caller may have changed since."""
    if not are_features_complete(features) or ("labels" in features) != (labels is not None):
        return False
    pairs = [(features["encoder"]["bag_ids"], input_ids.flatten())]
    if labels is not None:
        pairs.append((features["labels"]["ids"], labels.flatten()))
    if any(original.shape != current.shape for original, current in pairs):
        return False
    if input_ids.is_cpu and not torch.compiler.is_compiling():
        return all(torch.equal(original, current) for original, current in pairs)
    for original, current in pairs:  # reading the result on the host would stall the device
        torch._assert_async((original == current).all(), "the ids changed after collation: remove `features`")
    return True


@dataclass(frozen=True)
class EncodedJets:
    """A batch after the encoder. `sources` is None if the caller passed only `encoder_outputs`."""

    memory: Memory
    summary: SourceSummary
    sources: Jagged | None


@dataclass(frozen=True)
class BackboneOutput:
    """`hidden` has the decoder's states at all real target positions, (positions, hidden size)."""

    features: dict[str, Any]
    memory: Memory
    hidden: Tensor
    encoder_outputs: LayerOutputs
    decoder_outputs: LayerOutputs

    def get_output_fields(self) -> dict[str, Any]:
        """The fields that transformers' encoder-decoder outputs share. Positions are nodes and steps, not tokens."""
        return {
            "decoder_hidden_states": to_tuple(self.decoder_outputs.hidden_states),
            "decoder_attentions": to_tuple(self.decoder_outputs.attentions),
            "cross_attentions": to_tuple(self.decoder_outputs.cross_attentions),
            "encoder_last_hidden_state": pad_items(self.memory.node_states, self.memory.nodes),
            "encoder_hidden_states": to_tuple(self.encoder_outputs.hidden_states),
            "encoder_attentions": to_tuple(self.encoder_outputs.attentions),
        }


class JetTreeModel(JetTreePreTrainedModel):
    """The encoder and decoder without a head. Given no decoder ids, it decodes just the start token."""

    def __init__(self, config: JetTreeConfig) -> None:
        super().__init__(config)
        self.scheme = config.token_scheme  # the property serialises the definition on every call
        self.spec = get_input_spec(self.scheme)
        self.encoder = JetEncoder(config, self.spec)
        self.decoder = JetDecoder(config, self.spec)
        self.post_init()

    def _create_memory(self, token_vectors: Tensor, node_states: Tensor, layout: SourceLayout) -> Memory:
        constituent_states = pad(node_states.index_select(0, layout["constituent_nodes"]), (0, 0, 1, 0))
        field_vectors = token_vectors.split(self.spec.field_sizes)
        return Memory(token_vectors, field_vectors, layout["nodes"], node_states, constituent_states)

    def encode_jets(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        source_lengths: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        encoder_outputs: Any = None,
        stride: int = 1,
        layer_outputs: LayerOutputs = NO_LAYER_OUTPUTS,
    ) -> EncodedJets:
        """Run the encoder on ids, or take every `stride`-th row of its earlier output."""
        scheme = self.scheme
        summary = None if encoder_outputs is None else read_summary(encoder_outputs, stride)
        if input_ids is None and summary is None:
            raise JettokError(
                "pass input_ids, or the encoder's whole output as encoder_outputs: the features come from the ids, "
                "so inputs_embeds or a hidden state alone is not enough"
            )
        sources = None if input_ids is None else read_sources(scheme, input_ids, attention_mask, source_lengths)
        if summary is None:
            assert sources is not None
            inputs, summary = make_encoder_inputs(scheme, sources)
        table = self.encoder.embedding()
        layout = to_tensors(make_source_layout(summary), table.device)
        if encoder_outputs is None:
            assert sources is not None and input_ids is not None
            encoder_inputs, token_vectors = select_token_vectors(
                to_tensors(inputs, table.device), sources, table, input_ids, inputs_embeds
            )
            node_states = self.encoder.encode_nodes(encoder_inputs, layout["nodes"], token_vectors, layer_outputs)
        else:
            node_states = unpad_items(encoder_outputs[0][::stride, : summary.node_counts.max()], layout["nodes"])
        return EncodedJets(self._create_memory(table, node_states, layout), summary, sources)

    def create_cache(self, jets: EncodedJets, row_count: int) -> JetCache:
        """An empty cache for `row_count` sequences, equally many for each jet."""
        return JetCache(self.decoder, get_token_table(self.scheme), jets.memory, jets.summary, row_count)

    def encode_features(self, features: dict[str, Any], layer_outputs: LayerOutputs = NO_LAYER_OUTPUTS) -> Memory:
        """Run the encoder on the result of `compute_features`."""
        table = self.encoder.embedding()
        layout = features["source"]
        node_states = self.encoder.encode_nodes(features["encoder"], layout["nodes"], table, layer_outputs)
        return self._create_memory(table, node_states, layout)

    def decode_features(
        self, features: dict[str, Any], memory: Memory, layer_outputs: LayerOutputs = NO_LAYER_OUTPUTS
    ) -> Tensor:
        """The decoder's states for whole sequences, (positions, hidden size)."""
        jet_steps = features.get("jet_steps", features["row_steps"])
        context = SequenceContext(self.config, features["row_steps"], jet_steps, memory.nodes, layer_outputs)
        return self.decoder(features["decoder"], memory, context)

    def run_features(self, features: dict[str, Any], options: dict[str, Any]) -> BackboneOutput:
        """Run both stacks on the result of `compute_features`. `options` are `forward`'s other arguments."""
        nodes = features["source"]["nodes"]
        if not are_features_complete(features):
            raise JettokError(f"features hold {nodes['offsets'].shape[0]} node offsets. {SLICED_BATCH_ADVICE}")
        if (token_count := features["vocabulary"].shape[0]) != self.config.vocab_size:
            raise JettokError(
                f"features are for {token_count} tokens, but vocab_size is {self.config.vocab_size}: "
                "is this the model's tokenizer?"
            )
        encoder_outputs = create_layer_outputs(self.config, options)
        decoder_outputs = create_layer_outputs(self.config, options)
        memory = self.encode_features(features, encoder_outputs)
        hidden = self.decode_features(features, memory, decoder_outputs)
        return BackboneOutput(features, memory, hidden, encoder_outputs, decoder_outputs)

    def run_ids(
        self,
        source_arguments: dict[str, Any],
        targets: TargetBatch | None,
        options: dict[str, Any],
        logit_columns: slice | None = None,
        with_direct_labels: bool = False,
    ) -> BackboneOutput:
        """Compute the features and run both stacks. `source_arguments` are those of `encode_jets`."""
        encoder_outputs = create_layer_outputs(self.config, options)
        decoder_outputs = create_layer_outputs(self.config, options)
        jets = self.encode_jets(**source_arguments, layer_outputs=encoder_outputs)
        label_sources = jets.sources if with_direct_labels else None
        arrays = compute_decoder_features(self.scheme, jets.summary, targets, logit_columns, label_sources)
        features = to_tensors(arrays, jets.memory.node_states.device)
        hidden = self.decode_features(features, jets.memory, decoder_outputs)
        return BackboneOutput(features, jets.memory, hidden, encoder_outputs, decoder_outputs)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        source_lengths: Tensor | None = None,
        target_lengths: Tensor | None = None,
        encoder_outputs: Any = None,
        inputs_embeds: Tensor | None = None,
        features: dict[str, Any] | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Seq2SeqModelOutput | tuple[Any, ...]:
        """The arguments are those of `JetTreeForConditionalGeneration.forward`."""
        if features is not None and input_ids is None:
            result = self.run_features(features, kwargs)
        else:
            targets = None
            if decoder_input_ids is not None:
                scheme = self.scheme
                targets = read_targets(scheme, decoder_input_ids, decoder_attention_mask, None, target_lengths)
            source_arguments = {
                "input_ids": input_ids,
                "attention_mask": attention_mask,
                "source_lengths": source_lengths,
                "inputs_embeds": inputs_embeds,
                "encoder_outputs": encoder_outputs,
            }
            result = self.run_ids(source_arguments, targets, kwargs)
        last_hidden_state = pad_items(result.hidden, result.features["target_padding"])
        output = Seq2SeqModelOutput(last_hidden_state=last_hidden_state, **result.get_output_fields())
        return output.to_tuple() if return_dict is False else output
