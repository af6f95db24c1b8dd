"""The decoder. Its layers run once per *step*: a whole leaf, the opening of a decay, or a closing bracket.

Within a step, one small feed-forward block predicts each token from the last step's state and the tokens since. That
takes two thirds of the positions out of the layers. In the verbose scheme every token is a step.

Axes: T positions, S steps, C constituents, D hidden size.
"""

from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.attention import PackedAttention
from jettok.modeling.layers.blocks import DecoderLayer, FeedForward, RMSNorm, compute_rotations
from jettok.modeling.layers.encoder import NO_LAYER_OUTPUTS, LayerOutputs
from jettok.modeling.layers.inputs import DecoderInputs, InputSpec, Memory, Segments
from jettok.modeling.layers.projection import scale_tensor


class DecoderContext(Protocol):
    """What differs between decoding whole sequences and extending a cache by one token."""

    link_vectors: tuple[Tensor, ...] | None  # what `project_links` gives, if it is cached

    def get_rotations(self) -> Tensor:
        """What `compute_rotations` gives for the new steps."""

    def get_memory_key_values(self, layer_index: int) -> Tensor | None: ...

    def attend_self(self, layer_index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor: ...

    def attend_memory(self, query: Tensor, key_values: Tensor) -> Tensor: ...

    def record_states(self, hidden: Tensor) -> None: ...

    def update_step_states(self, step_states: Tensor) -> Tensor:
        """Take the new steps' states, and return the states that `previous_step` indexes."""


class SequenceContext:
    """Whole sequences. `jet_steps` groups the same steps by jet; it differs from `row_steps` if jets have many rows."""

    link_vectors: tuple[Tensor, ...] | None = None

    def __init__(
        self,
        config: JetTreeConfig,
        row_steps: Segments,
        jet_steps: Segments,
        nodes: Segments,
        outputs: LayerOutputs = NO_LAYER_OUTPUTS,
    ) -> None:
        self.row_steps = row_steps
        self.config = config
        self.outputs = outputs
        uses_package = config.uses_flash_package
        self.self_attention = PackedAttention(row_steps, row_steps, True, uses_package, outputs.attentions)
        self.cross_attention = PackedAttention(jet_steps, nodes, False, uses_package, outputs.cross_attentions)

    def get_rotations(self) -> Tensor:
        return compute_rotations(self.row_steps["positions"], self.config)

    def get_memory_key_values(self, layer_index: int) -> None:
        return None

    def attend_self(self, layer_index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.self_attention(query, key, value)

    def attend_memory(self, query: Tensor, key_values: Tensor) -> Tensor:
        return self.cross_attention(query, *key_values.unbind(1))

    def record_states(self, hidden: Tensor) -> None:
        self.outputs.record_states(hidden, self.row_steps)

    def update_step_states(self, step_states: Tensor) -> Tensor:
        return step_states


class JetDecoder(nn.Module):
    def __init__(self, config: JetTreeConfig, spec: InputSpec) -> None:
        super().__init__()
        self.config = config
        self.embedding_scale = config.embedding_scale
        self.width_factor = config.width_factor
        self.link_proj = nn.Linear(config.hidden_size, 2 * config.hidden_size, bias=False)
        self.parent_proj = nn.Linear(config.hidden_size, config.hidden_size, bias=False)
        self.feature_proj = nn.Linear(spec.step_feature_count, config.hidden_size, bias=False)
        self.layers: list[DecoderLayer] = nn.ModuleList(DecoderLayer(config) for _ in range(config.num_hidden_layers))  # type: ignore[assignment]
        self.norm = RMSNorm(config)
        self.has_multi_token_steps = spec.has_multi_token_steps
        if self.has_multi_token_steps:
            self.within_step = FeedForward(config, config.intermediate_size // 2)
            self.within_norm = RMSNorm(config)
            self.leaf_feature_proj = nn.Linear(spec.leaf_feature_count, config.hidden_size, bias=False)

    def project_links(self, memory: Memory) -> tuple[Tensor, ...]:
        """Each constituent's vector as the one just linked, and as the hardest unused one; both are (1 + C, D)."""
        return self.link_proj(memory.constituent_states).chunk(2, 1)

    def embed_steps(self, steps: Tensor, features: Tensor, parent_vectors: Tensor) -> Tensor:
        """Add each step's features and its open decay's token to the vectors of its tokens and constituents."""
        steps = steps + self.feature_proj(features.to(steps.dtype))
        return torch.add(steps, self.parent_proj(parent_vectors), alpha=self.embedding_scale)

    def run_layers(self, hidden: Tensor, memory: Memory, context: DecoderContext) -> Tensor:
        rotations = context.get_rotations()
        for index, layer in enumerate(self.layers):
            context.record_states(hidden)
            key_values = context.get_memory_key_values(index)
            attend_self = partial(context.attend_self, index)
            hidden = layer(hidden, rotations, memory.node_states, key_values, attend_self, context.attend_memory)
        hidden = self.norm(hidden)
        context.record_states(hidden)
        return hidden

    def forward(self, inputs: DecoderInputs, memory: Memory, context: DecoderContext) -> Tensor:
        """The states of all positions in sequence order, (T, D)."""
        linked_vectors, hardest_vectors = context.link_vectors or self.project_links(memory)
        tokens = embedding_bag(inputs["bag_ids"], memory.token_vectors, inputs["bag_offsets"], mode="sum")
        links = embedding(inputs["linked_constituent"], linked_vectors, padding_idx=0)
        step_count = inputs["parent_ids"].shape[0]
        leaf_count = inputs["previous_step"].shape[0]
        steps, leaves = torch.add(links, tokens, alpha=self.embedding_scale).split_with_sizes([step_count, leaf_count])

        if step_count:
            steps = steps + embedding(inputs["hardest_unused_constituent"], hardest_vectors, padding_idx=0)
            parents = embedding(inputs["parent_ids"], memory.token_vectors)
            steps = self.run_layers(self.embed_steps(steps, inputs["step_features"], parents), memory, context)
        previous_states = context.update_step_states(steps)
        hidden = steps
        if leaf_count or (self.training and self.has_multi_token_steps):  # DDP expects a gradient for every weight
            leaves = leaves + previous_states.index_select(0, inputs["previous_step"])
            leaves = leaves + self.leaf_feature_proj(inputs["leaf_features"].to(leaves.dtype))
            leaves = self.within_norm(self.within_step(leaves))
            hidden = torch.cat([steps, leaves]).index_select(0, inputs["split_index"]) if step_count else leaves
        return scale_tensor(hidden, self.width_factor)
