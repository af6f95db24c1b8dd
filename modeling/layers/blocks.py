"""Pre-norm transformer layers with grouped-query attention, RoPE, RMSNorm and SwiGLU, on flat tensors.

Axes: T items of all sequences, D hidden size, H query heads, G key-value heads, E head size. A layer does not know
where sequences end or whether a cache is in use: it receives a function that attends.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from transformers.modeling_layers import GradientCheckpointingLayer

from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.projection import Projection, scale_tensor

SelfAttentionFunction = Callable[[Tensor, Tensor, Tensor], Tensor]  # of query, key and value
CrossAttentionFunction = Callable[[Tensor, Tensor], Tensor]  # of query, and keys and values stacked


def compute_rotations(positions: Tensor, config: JetTreeConfig) -> Tensor:
    """RoPE's cosines and sines, (T, 1, E / 2, 2)."""
    exponents = torch.arange(0, -config.head_size, -2, device=positions.device) / config.head_size
    angles = positions[:, None, None] * config.rope_base**exponents
    return torch.stack([angles.cos(), angles.sin()], -1)


def rotate_heads(heads: Tensor, rotations: Tensor) -> Tensor:
    pairs = torch.unflatten(heads.float(), 2, (-1, 2))
    if torch.compiler.is_compiling():  # compilers fuse real arithmetic; without one, complex numbers are faster
        real, imaginary = pairs.unbind(-1)
        cos, sin = rotations.unbind(-1)
        rotated = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    else:
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotations))
    return rotated.flatten(2).to(heads.dtype)


class RMSNorm(nn.RMSNorm):
    def __init__(self, config: JetTreeConfig) -> None:
        super().__init__(config.hidden_size, config.rms_norm_eps)
        self.epsilon = torch.tensor(config.rms_norm_eps, device="cpu")

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
            return super().forward(x)
        # torch has no fused kernel for CPUs, and takes half as long again as this.
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return x * torch.addcmul(self.epsilon, norm, norm, value=1 / x.shape[-1]).rsqrt() * self.weight


class SelfAttention(nn.Module):
    def __init__(self, config: JetTreeConfig) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.group_count = config.num_key_value_heads
        self.head_size = config.head_size
        self.norm = RMSNorm(config)
        self.qkv_proj = Projection(
            config, config.hidden_size, (self.head_count + 2 * self.group_count) * self.head_size
        )
        self.out_proj = Projection(config, config.hidden_size, config.hidden_size, ends_branch=True)
        self.input_multiplier = self.qkv_proj.multiplier
        self.output_multiplier = self.out_proj.multiplier
        self.query_factor = config.query_factor

    def project_heads(self, hidden: Tensor, rotations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The queries, (T, H, E), and the keys and values, (T, G, E)."""
        heads = scale_tensor(self.qkv_proj(self.norm(hidden)), self.input_multiplier)
        heads = heads.view(hidden.shape[0], -1, self.head_size)
        query_and_key, value = heads.split_with_sizes([self.head_count + self.group_count, self.group_count], 1)
        query, key = rotate_heads(query_and_key, rotations).split_with_sizes([self.head_count, self.group_count], 1)
        return scale_tensor(query, self.query_factor), key, value

    def forward(self, hidden: Tensor, rotations: Tensor, attend: SelfAttentionFunction) -> Tensor:
        output = self.out_proj(attend(*self.project_heads(hidden, rotations)).flatten(1))
        return torch.add(hidden, output, alpha=self.output_multiplier)


class CrossAttention(nn.Module):
    def __init__(self, config: JetTreeConfig) -> None:
        super().__init__()
        self.head_size = config.head_size
        self.norm = RMSNorm(config)
        self.q_proj = Projection(config, config.hidden_size, config.hidden_size)
        self.kv_proj = Projection(config, config.hidden_size, 2 * config.num_key_value_heads * self.head_size)
        self.out_proj = Projection(config, config.hidden_size, config.hidden_size, ends_branch=True)
        self.query_multiplier = self.q_proj.multiplier * config.query_factor
        self.memory_multiplier = self.kv_proj.multiplier
        self.output_multiplier = self.out_proj.multiplier

    def project_memory(self, node_states: Tensor) -> Tensor:
        """(nodes, D) to (nodes, key or value, G, E)."""
        return scale_tensor(self.kv_proj(node_states), self.memory_multiplier).unflatten(1, (2, -1, self.head_size))

    def forward(self, hidden: Tensor, key_values: Tensor, attend: CrossAttentionFunction) -> Tensor:
        query = scale_tensor(self.q_proj(self.norm(hidden)), self.query_multiplier)
        query = query.view(hidden.shape[0], -1, self.head_size)
        return torch.add(hidden, self.out_proj(attend(query, key_values).flatten(1)), alpha=self.output_multiplier)


class FeedForward(nn.Module):
    def __init__(self, config: JetTreeConfig, intermediate_size: int | None = None) -> None:
        super().__init__()
        intermediate_size = intermediate_size or config.intermediate_size
        self.norm = RMSNorm(config)
        self.gate_proj = Projection(config, config.hidden_size, intermediate_size)
        self.up_proj = Projection(config, config.hidden_size, intermediate_size)
        self.out_proj = Projection(config, intermediate_size, config.hidden_size, ends_branch=True)
        self.input_multiplier = self.gate_proj.multiplier
        self.output_multiplier = self.out_proj.multiplier

    def forward(self, hidden: Tensor) -> Tensor:
        normalized = self.norm(hidden)
        gate = scale_tensor(self.gate_proj(normalized), self.input_multiplier)
        up = scale_tensor(self.up_proj(normalized), self.input_multiplier)
        # In place without gradients: allocating tensors of this size costs a large batch a fifth of its time.
        activation = silu(gate) * up if torch.is_grad_enabled() else silu(gate, inplace=True).mul_(up)
        return torch.add(hidden, self.out_proj(activation), alpha=self.output_multiplier)


class EncoderLayer(GradientCheckpointingLayer):
    def __init__(self, config: JetTreeConfig) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config)
        self.feed_forward = FeedForward(config)

    def forward(self, hidden: Tensor, rotations: Tensor, attend: SelfAttentionFunction) -> Tensor:
        return self.feed_forward(self.self_attention(hidden, rotations, attend))


class DecoderLayer(GradientCheckpointingLayer):
    def __init__(self, config: JetTreeConfig) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config)
        self.cross_attention = CrossAttention(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self,
        hidden: Tensor,
        rotations: Tensor,
        node_states: Tensor,
        cached_key_values: Tensor | None,
        attend_self: SelfAttentionFunction,
        attend_memory: CrossAttentionFunction,
    ) -> Tensor:
        """The encoder's keys are projected here, since under FSDP a layer's weights are whole only during its call."""
        key_values = (
            self.cross_attention.project_memory(node_states) if cached_key_values is None else cached_key_values
        )
        hidden = self.self_attention(hidden, rotations, attend_self)
        return self.feed_forward(self.cross_attention(hidden, key_values, attend_memory))
