"""The encoder. In the compact scheme it sums each node's tokens into one position, and so is four times shorter."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.attention import PackedAttention
from jettok.modeling.layers.blocks import EncoderLayer, RMSNorm, compute_rotations
from jettok.modeling.layers.embedding import ValueEmbedding
from jettok.modeling.layers.inputs import EncoderInputs, InputSpec, Segments
from jettok.modeling.layers.segments import pad_items


@dataclass(frozen=True)
class LayerOutputs:
    """Collects what `output_hidden_states` and `output_attentions` request, in padded form. None is not requested."""

    hidden_states: list[Tensor] | None = None
    attentions: list[Tensor] | None = None
    cross_attentions: list[Tensor] | None = None

    @property
    def is_requested(self) -> bool:
        return self.hidden_states is not None or self.attentions is not None

    def record_states(self, hidden: Tensor, segments: Segments) -> None:
        if self.hidden_states is not None:
            self.hidden_states.append(pad_items(hidden, segments))


NO_LAYER_OUTPUTS = LayerOutputs()


class EncoderStack(nn.Module):
    def __init__(self, config: JetTreeConfig, spec: InputSpec) -> None:
        super().__init__()
        self.config = config
        self.embedding = ValueEmbedding(config, spec)
        self.feature_proj = nn.Linear(spec.node_feature_count, config.hidden_size, bias=False)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.num_encoder_layers))
        self.norm = RMSNorm(config)

    def encode_nodes(
        self, inputs: EncoderInputs, nodes: Segments, token_vectors: Tensor, outputs: LayerOutputs = NO_LAYER_OUTPUTS
    ) -> Tensor:
        """The states of all jets' nodes, (N, D). `inputs["bag_ids"]` indexes the rows of `token_vectors`."""
        tokens = nn.functional.embedding_bag(inputs["bag_ids"], token_vectors, inputs["bag_offsets"], mode="sum")
        return self.encode_vectors(tokens, inputs["node_features"], nodes, outputs)

    def encode_vectors(
        self, tokens: Tensor, node_features: Tensor, nodes: Segments, outputs: LayerOutputs = NO_LAYER_OUTPUTS
    ) -> Tensor:
        """The same, from the sum of each node's token vectors, (N, D)."""
        features = self.feature_proj(node_features.to(tokens.dtype))
        hidden = torch.add(features, tokens, alpha=self.config.embedding_scale)
        rotations = compute_rotations(nodes["positions"], self.config)
        attend = PackedAttention(nodes, nodes, False, self.config.uses_flash_package, outputs.attentions)
        for layer in self.layers:
            outputs.record_states(hidden, nodes)
            hidden = layer(hidden, rotations, attend)
        hidden = self.norm(hidden)
        outputs.record_states(hidden, nodes)
        return hidden
