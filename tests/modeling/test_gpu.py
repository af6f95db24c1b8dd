"""The GPU paths against the CPU's results. These skip without a GPU."""

import numpy as np
import pytest
import torch
from model_batches import compute_gradients, make_packed_batch
from transformers import AutoModelForSeq2SeqLM, pipeline

import jettok

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def move_to_gpu(batch):
    return {name: value.to("cuda") for name, value in batch.items()}


@pytest.mark.parametrize("implementation", ["sdpa", "flash_attention_2"])
def test_bfloat16_loss_and_gradients_match_the_cpu(tokenizer, model, jets, tmp_path, implementation):
    if implementation == "flash_attention_2":
        pytest.importorskip("flash_attn")
    batch = make_packed_batch(tokenizer, jets[:20])
    expected = model(**batch).loss
    model.save_pretrained(tmp_path)
    gpu_model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, attn_implementation=implementation).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        loss = gpu_model(**move_to_gpu(batch)).loss
    assert loss.item() == pytest.approx(expected.item(), rel=0.02)
    assert torch.cosine_similarity(compute_gradients(gpu_model, loss), compute_gradients(model, expected), dim=0) > 0.99


def test_a_training_step_on_features_never_synchronizes(compact, jets):
    model = jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig.named("tiny")).cuda().train()
    batch = move_to_gpu(make_packed_batch(compact, jets[:20]))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(**batch, num_items_in_batch=100).loss
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("beam_count", [1, 3])
def test_generation_matches_the_cpu(compact, jets, beam_count):
    model = AutoModelForSeq2SeqLM.from_pretrained(jettok.pretrained_path())
    batch = compact(jets[:20], padding=True, return_tensors="pt")
    expected = compact.batch_decode(model.generate(**batch, num_beams=beam_count), skip_special_tokens=True)
    output = model.cuda().generate(**move_to_gpu(batch), num_beams=beam_count)
    texts = compact.batch_decode(output, skip_special_tokens=True)
    assert np.mean([text == expected_text for text, expected_text in zip(texts, expected, strict=True)]) >= 0.9


def test_the_pipeline_matches_the_cpu(jets):
    expected, rows = (
        pipeline("jet-to-tree", model=jettok.pretrained_path(), device=device)(jets[:20]) for device in ("cpu", "cuda")
    )
    for column in ("p_b", "truth_pt"):
        np.testing.assert_allclose(rows[column].tolist(), expected[column].tolist(), rtol=1e-3, atol=1e-4)


def test_fp8_gradients_follow_the_simulated_ones(compact, jets):
    torch.manual_seed(0)
    model = jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig(parametrization="umup", fp8=True))
    batch = make_packed_batch(compact, jets[:20])
    expected = compute_gradients(model, model(**batch).loss)
    gradients = compute_gradients(model.cuda(), model(**move_to_gpu(batch)).loss)
    assert torch.cosine_similarity(gradients, expected, dim=0) > 0.99
