"""Attention, RoPE and the norm against plain definitions."""

import sys
import types

import numpy as np
import pytest
import torch
from conftest import create_random_model
from model_batches import make_packed_batch
from torch.testing import assert_close

from jettok.modeling.features.tensors import make_segments, to_tensors
from jettok.modeling.layers import attention
from jettok.modeling.layers.blocks import compute_rotations, rotate_heads


def attend_plainly(query, key, value, query_offsets, key_offsets, max_query_length, max_key_length, is_causal):
    """What the variable-length kernels compute, after checking their arguments as they would."""
    for offsets, max_length, tensor in ((query_offsets, max_query_length, query), (key_offsets, max_key_length, key)):
        assert (offsets.dtype, type(max_length)) == (torch.int32, int)
        assert (offsets[0], offsets[-1], offsets.diff().max()) == (0, len(tensor), max_length)
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
    queries = query.split(query_offsets.diff().tolist())
    keys, values = (tensor.split(key_offsets.diff().tolist()) for tensor in (key, value))
    outputs = []
    for query, key, value in zip(queries, keys, values, strict=True):
        scores = torch.einsum("qhe,khe->hqk", query, key) / query.shape[-1] ** 0.5
        if is_causal:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        outputs.append(torch.einsum("hqk,khe->qhe", scores.softmax(-1), value))
    return torch.cat(outputs)


def mock_varlen_without_gqa(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, window_size=(-1, -1)):
    return mock_varlen(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, window_size=window_size)


def mock_varlen(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, *, window_size=(-1, -1), enable_gqa=False):
    assert enable_gqa or key.shape[1] == query.shape[1]
    is_causal = {(-1, -1): False, (-1, 0): True}[window_size]
    return attend_plainly(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, is_causal)


def mock_flash_attn(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, causal=False):
    return attend_plainly(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal)


@pytest.mark.parametrize("kernel", [mock_varlen_without_gqa, mock_varlen, mock_flash_attn])
def test_gpu_kernels_receive_valid_arguments(compact, jets, monkeypatch, kernel):
    model = create_random_model(compact)
    batch = make_packed_batch(compact, jets[:5])
    expected = model(**batch).logits
    monkeypatch.setattr(attention, "has_flash_kernel", lambda query: True)
    if kernel is mock_flash_attn:
        monkeypatch.setitem(sys.modules, "flash_attn", types.SimpleNamespace(flash_attn_varlen_func=kernel))
        model.config._attn_implementation = "flash_attention_2"
    else:
        monkeypatch.setattr(attention.varlen, "varlen_attn", kernel)
        monkeypatch.setattr(attention, "VARLEN_SUPPORTS_GQA", kernel is mock_varlen)
    assert_close(model(**batch).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("lengths", [[3, 1, 4], [200, 1, 2, 3, 90, 91], [7, 7]])
def test_cpu_attention_and_its_weights_match_the_definition(is_causal, lengths):
    queries = to_tensors(make_segments(np.array(lengths)))
    keys = queries if is_causal else to_tensors(make_segments(np.array(lengths[::-1])))
    query, key, value = (torch.randn(sum(lengths), head_count, 8) for head_count in (4, 2, 2))
    layout = (queries["offsets"], keys["offsets"], max(lengths), max(lengths))
    expected = attend_plainly(query, key, value, *layout, is_causal)
    weights = []
    output = attention.PackedAttention(queries, keys, is_causal, recorded_weights=weights)(query, key, value)
    assert_close(output, expected, atol=1e-5, rtol=1e-4)
    first_values = value[: keys["offsets"][1]].repeat_interleave(2, 1)
    first_output = torch.einsum("hqk,khe->qhe", weights[0][0, :, : lengths[0], : len(first_values)], first_values)
    assert_close(first_output, expected[: lengths[0]], atol=1e-5, rtol=1e-4)


def test_rope_scores_depend_only_on_relative_position(compact):
    config = create_random_model(compact).config
    heads = torch.randn(2, 1, config.head_size)

    def compute_score(*positions):
        return rotate_heads(heads, compute_rotations(torch.tensor(positions), config)).prod(0).sum()

    assert_close(compute_score(3, 8), compute_score(40, 45), atol=1e-4, rtol=1e-4)
    assert not torch.isclose(compute_score(3, 8), compute_score(3, 9), atol=1e-4)


def test_rms_norm_matches_torch(compact):
    norm = create_random_model(compact).model.encoder.norm
    inputs = torch.randn(5, 32) * torch.tensor([0, 1e-4, 1, 10, 1e4])[:, None]
    torch.nn.init.normal_(norm.weight)
    assert_close(norm(inputs), torch.nn.functional.rms_norm(inputs, (32,), norm.weight, norm.eps))
