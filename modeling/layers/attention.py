"""Attention within packed sequences, never between them.

Axes: T query items, S key items, J sequences, H query heads, G key-value heads, E head size.

On a GPU in half precision this is FlashAttention's variable-length kernel. Elsewhere it is torch's ordinary kernel,
called once per sequence or once on a padded batch, whichever costs less.
"""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import varlen
from torch.nn.functional import scaled_dot_product_attention

from jettok.modeling.layers.inputs import Segments
from jettok.modeling.layers.segments import is_dense, pad_items, unpad_items

CALL_COST = 1500  # on a CPU, one more call takes as long as this many query-key pairs
VARLEN_SUPPORTS_GQA = "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters  # not in torch 2.11


def has_flash_kernel(query: Tensor) -> bool:
    head_size = query.shape[-1]
    is_supported = query.dtype in (torch.float16, torch.bfloat16) and head_size % 8 == 0 and head_size <= 256
    return is_supported and query.is_cuda and torch.cuda.get_device_capability(query.device) >= (8, 0)


def attend_padded(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool = False) -> Tensor:
    """`query` and the result are (J, length, H, E); `key` and `value` are (J, G, length, E)."""
    if is_causal:
        output = scaled_dot_product_attention(query.transpose(1, 2), key, value, mask, is_causal=True, enable_gqa=True)
        return output.transpose(1, 2)
    # Heads that share keys become more queries of one head: fewer and larger products.
    row_count, length, _, head_size = query.shape
    group_count = key.shape[1]
    if length == 1 and not torch.compiler.is_compiling():
        output = scaled_dot_product_attention(query.view(row_count, group_count, -1, head_size), key, value, mask)
        return output.reshape(query.shape)
    folded = query.reshape(row_count, length, group_count, -1).transpose(1, 2)
    output = scaled_dot_product_attention(folded.reshape(row_count, group_count, -1, head_size), key, value, mask)
    return output.reshape(row_count, group_count, length, -1).transpose(1, 2).reshape(query.shape)


@dataclass(frozen=True)
class PackedAttention:
    """Attends from each sequence of `queries` to the same sequence of `keys`.

    Args:
        uses_flash_package: Take the flash-attn package's kernel in place of torch's own.
        recorded_weights: If a list, each call appends its attention weights, (J, H, queries, keys).
    """

    queries: Segments
    keys: Segments
    is_causal: bool = False
    uses_flash_package: bool = False
    recorded_weights: list[Tensor] | None = None

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """`query` and the result are (T, H, E); `key` and `value` are (S, G, E)."""
        if self.recorded_weights is not None:
            self.recorded_weights.append(self._compute_weights(query, key))
        if has_flash_kernel(query):
            return self._attend_flash(query, key, value)
        if query.is_cpu and not torch.compiler.is_compiling():
            row_count, query_width = self.queries["mask"].shape
            padded_pair_count = query_width * self.keys["mask"].shape[1]
            if padded_pair_count > CALL_COST:
                query_lengths = self.queries["offsets"].diff().long()
                key_lengths = self.keys["offsets"].diff().long()
                if (padded_pair_count - CALL_COST) * row_count > query_lengths @ key_lengths:
                    return self._attend_separately(query, key, value, query_lengths.tolist(), key_lengths.tolist())
        mask = None if self.is_causal or is_dense(self.keys) else self.keys["mask"][:, None, None]
        key = pad_items(key, self.keys).transpose(1, 2)
        value = pad_items(value, self.keys).transpose(1, 2)
        output = attend_padded(pad_items(query, self.queries), key, value, mask, self.is_causal)
        return unpad_items(output, self.queries)

    def _attend_flash(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        max_lengths = (self.queries["mask"].shape[1], self.keys["mask"].shape[1])
        layout = (self.queries["offsets"], self.keys["offsets"], *max_lengths)
        if self.uses_flash_package:
            from flash_attn import flash_attn_varlen_func

            return flash_attn_varlen_func(query, key, value, *layout, causal=self.is_causal)

        options: dict[str, Any] = {"window_size": (-1, 0) if self.is_causal else (-1, -1)}
        if VARLEN_SUPPORTS_GQA:
            options["enable_gqa"] = True
        else:
            key = _repeat_heads(key, query.shape[1])
            value = _repeat_heads(value, query.shape[1])
        return varlen.varlen_attn(query, key, value, *layout, **options)  # type: ignore[return-value]

    def _attend_separately(
        self, query: Tensor, key: Tensor, value: Tensor, query_lengths: list[int], key_lengths: list[int]
    ) -> Tensor:
        # `split`, not slices: each slice's backward pass would fill a whole tensor.
        sequences = (
            tensor[None].transpose(1, 2).split(lengths, 2)
            for tensor, lengths in ((query, query_lengths), (key, key_lengths), (value, key_lengths))
        )
        outputs = [
            scaled_dot_product_attention(queries, keys, values, is_causal=self.is_causal, enable_gqa=True)
            for queries, keys, values in zip(*sequences, strict=True)
        ]
        return torch.cat([output.transpose(1, 2) for output in outputs], 1)[0]

    def _compute_weights(self, query: Tensor, key: Tensor) -> Tensor:
        key = pad_items(_repeat_heads(key, query.shape[1]), self.keys)
        scores = torch.einsum("jqhe,jkhe->jhqk", pad_items(query, self.queries), key) * query.shape[-1] ** -0.5
        mask = self.keys["mask"][:, None, None].expand(scores.shape)
        weights = scores.masked_fill(~(mask.tril() if self.is_causal else mask), -torch.inf).softmax(-1)
        return weights * self.queries["mask"][:, None, :, None]


def _repeat_heads(heads: Tensor, head_count: int) -> Tensor:
    """(S, G, E) to (S, H, E)."""
    return heads[:, :, None].expand(-1, -1, head_count // heads.shape[1], -1).flatten(1, 2)
