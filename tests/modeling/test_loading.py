"""Configs, checkpoints and PEFT adapters."""

import json

import peft
import pytest
import torch
from conftest import create_random_model
from model_batches import create_model_with_direct_heads, make_padded_batch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification

import jettok

TENSOR_NAME = "model.decoder.layers.1.feed_forward.up_proj.weight"


def test_saving_keeps_the_logits_and_the_backbone_loads(tokenizer, model, jets, tmp_path):
    batch = make_padded_batch(tokenizer, jets[:3])
    model.save_pretrained(tmp_path)
    loaded = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert torch.equal(loaded(**batch).logits, model(**batch).logits)
    assert loaded.generation_config.max_length == model.generation_config.max_length > 1000
    output = AutoModel.from_pretrained(tmp_path)(batch["input_ids"], batch["attention_mask"])
    assert torch.equal(output.last_hidden_state, model.model(batch["input_ids"]).last_hidden_state)


@pytest.mark.parametrize("auto_class", [AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification])
@pytest.mark.parametrize(
    ("replacement", "message"),
    [(None, "lack"), (torch.full((64, 32), torch.nan), "not finite"), (torch.zeros(32, 32), r"shape \(32, 32\)")],
)
def test_damaged_tensor_is_refused_by_name(compact, tmp_path, auto_class, replacement, message):
    create_random_model(compact).save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors") | {TENSOR_NAME: replacement}
    save_file(
        {name: value.clone() for name, value in tensors.items() if value is not None}, tmp_path / "model.safetensors"
    )
    with pytest.raises(jettok.JettokError, match=message) as error:
        auto_class.from_pretrained(tmp_path)
    assert TENSOR_NAME.removeprefix("model.") in str(error.value)


def test_weights_of_a_deeper_model_are_refused(compact, tmp_path):
    create_random_model(compact).save_pretrained(tmp_path)
    config_path = tmp_path / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"num_hidden_layers": 1}))
    with pytest.raises(jettok.JettokError, match=r"decoder\.layers\.1\."):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path)


def test_head_may_be_missing_only_from_another_classs_checkpoint(tmp_path):
    create_model_with_direct_heads().save_pretrained(tmp_path / "translator")
    classifier = AutoModelForSequenceClassification.from_pretrained(tmp_path / "translator", num_labels=3)
    classifier.save_pretrained(tmp_path / "classifier")
    assert classifier.config.task == "classify"
    assert AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "classifier").config.task == "translate"
    path = tmp_path / "translator" / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(path).items() if name != "head.fields.weight"}, path)
    with pytest.raises(jettok.JettokError, match=r"head\.fields\.weight"):
        AutoModelForSeq2SeqLM.from_pretrained(path.parent)


def test_checkpoint_without_generation_config_gets_the_defaults(compact, jets, tmp_path):
    model = create_random_model(compact)
    model.save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").unlink()
    loaded = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert loaded.generation_config.max_length == model.generation_config.max_length
    batch = compact(jets[:2], padding=True, return_tensors="pt")
    assert torch.equal(*(each.generate(**batch, num_beams=2, max_length=30) for each in (loaded, model)))


def test_constructors_leave_their_config_unchanged():
    config = jettok.JetTreeConfig(hidden_size=8, intermediate_size=8, num_attention_heads=2)
    classifier = jettok.JetTreeForSequenceClassification(config)
    translator = jettok.JetTreeForConditionalGeneration(classifier.config)
    assert (config.task, classifier.config.task, translator.config.task) == ("translate", "classify", "translate")


def test_named_sizes_range_from_under_one_to_about_100_million_weights():
    with torch.device("meta"):
        counts = [
            jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig.named(name)).num_parameters()
            for name in ("tiny", "small", "base", "large", "xl")
        ]
    assert counts == sorted(counts)
    assert counts[0] < 1e6 < 9e7 < counts[-1] < 1.2e8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vocab_size": 100}, "tokens=tokenizer.definition"),
        ({"format_version": 99}, "newer"),
        ({"hidden_size": 100, "num_attention_heads": 3}, "multiple"),
        ({"scheme": "verbose", "direct_heads": True}, "compact scheme"),
    ],
)
def test_invalid_config_is_refused(settings, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.JetTreeConfig(**settings)


@pytest.mark.parametrize("parametrization", ["standard", "mup", "umup"])
def test_merging_a_lora_adapter_keeps_the_outputs(compact, jets, parametrization):
    model = create_model_with_direct_heads(parametrization=parametrization).eval()
    batch = make_padded_batch(compact, jets[:3])
    base_logits = model(**batch).logits
    modules = ["qkv_proj", "q_proj", "kv_proj", "out_proj", "gate_proj", "up_proj"]
    lora = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=modules, init_lora_weights=False)
    adapted = peft.get_peft_model(model, lora).eval()
    logits = adapted(**batch).logits
    assert not torch.allclose(logits, base_logits, atol=1e-2)
    generated = adapted.generate(input_ids=batch["input_ids"], max_length=20)
    merged = adapted.merge_and_unload()
    assert_close(merged(**batch).logits, logits, atol=1e-3, rtol=1e-4)
    assert torch.equal(merged.generate(batch["input_ids"], max_length=20), generated)


def test_lora_adapter_on_the_token_embedding_takes_effect(compact, jets):
    model = create_random_model(compact)
    batch = make_padded_batch(compact, jets[:3])
    base_logits = model(**batch).logits
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["tokens"], init_lora_weights=False)).eval()
    logits = adapted(**batch).logits
    assert not torch.allclose(logits, base_logits, atol=1e-2)
    assert_close(adapted.merge_and_unload()(**batch).logits, logits, atol=1e-3, rtol=1e-3)


def test_predict_refuses_a_backbone_without_a_head(compact, shards, tmp_path, run):
    create_random_model(compact).model.save_pretrained(tmp_path / "backbone")
    compact.save_pretrained(tmp_path / "backbone")
    assert "lack the tensor head." in run("predict", shards, "--model", "backbone", "--out", "p.parquet", fails=True)
