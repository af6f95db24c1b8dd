"""`forward` on padded and packed batches: the loss, the logits and transformers' conventions."""

import pytest
import torch
from conftest import create_random_model
from model_batches import compute_gradients, create_model_with_direct_heads, make_packed_batch, make_padded_batch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from transformers import DataCollatorForSeq2Seq, pipeline
from transformers.models.bart.modeling_bart import shift_tokens_right

import jettok

LOGIT_TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}
GRADIENT_TOLERANCE = {"atol": 1e-5, "rtol": 1e-4}


def test_padded_and_packed_batches_give_the_same_logits_loss_and_gradients(tokenizer, model, jets):
    batch = make_padded_batch(tokenizer, jets[:9])
    padded = model(**batch)
    packed = model(**make_packed_batch(tokenizer, jets[:9]))
    assert_close(padded.logits[batch["labels"] >= 0], packed.logits[0], **LOGIT_TOLERANCE)
    assert_close(padded.loss, packed.loss)
    assert_close(compute_gradients(model, padded.loss), compute_gradients(model, packed.loss), **GRADIENT_TOLERANCE)


def test_logits_depend_on_neither_other_jets_nor_later_tokens(tokenizer, model, jets):
    batch = make_packed_batch(tokenizer, jets[:6])
    for index, logits in enumerate(model(**batch).logits[0].split(batch["target_lengths"][0].tolist())):
        single = make_padded_batch(tokenizer, jets[index : index + 1])
        length = len(logits) // 2
        prefix = model.prepare_decoder_input_ids_from_labels(single["labels"])[:, :length]
        assert_close(model(single["input_ids"], decoder_input_ids=prefix).logits[0], logits[:length], **LOGIT_TOLERANCE)


def test_loss_is_the_cross_entropy_of_the_logits(tokenizer, model, jets):
    batch = make_padded_batch(tokenizer, jets[:6])
    output = model(**batch)
    expected = cross_entropy(output.logits.flatten(0, 1), batch["labels"].flatten())
    assert_close(output.loss, expected)
    gradients = compute_gradients(model, model(**batch).loss)
    assert_close(gradients, compute_gradients(model, expected), **GRADIENT_TOLERANCE)

    # In training, the tags count six times within their fields, and the leaves' bins half.
    extra_weights = {"flavour": 5, "truth_pt": 5, "Pt": 5, "z": -0.5, "eta": -0.5, "phi": -0.5}
    labels = batch["labels"][batch["labels"] >= 0]
    logits = output.logits[batch["labels"] >= 0]
    extra_loss = 0
    for field in tokenizer.token_scheme.fields:
        mask = (labels >= field.start) & (labels < field.stop)
        field_loss = cross_entropy(logits[mask, field.start : field.stop], labels[mask] - field.start, reduction="sum")
        extra_loss += extra_weights.get(field.name, 0) * field_loss
    training_loss = model.train()(**batch, num_items_in_batch=2 * len(labels)).loss
    assert_close(training_loss, (expected + extra_loss / len(labels)) / 2)


def test_jet_weights_scale_each_jets_loss(compact, jets):
    model = create_model_with_direct_heads().train()
    weights = [2.0, -0.5, 0.0]
    losses = [model(**make_packed_batch(compact, jets[[index]]), num_items_in_batch=1).loss for index in range(3)]
    rows = [jet | {"jet_weights": weight} for jet, weight in zip(jets[:3].tolist(), weights, strict=True)]
    loss = model(**jettok.PackingCollator(compact)(rows), num_items_in_batch=1).loss
    assert_close(loss, torch.stack(losses) @ torch.tensor(weights), rtol=1e-4, atol=1e-2)


def test_stock_collator_and_padding_on_either_side_give_the_same_loss(tokenizer, model, jets, monkeypatch):
    rows = [tokenizer(jet, text_target=jet) for jet in jets[:5]]
    expected = model(**make_padded_batch(tokenizer, jets[:5])).loss
    assert_close(model(**jettok.PackingCollator()(rows)).loss, expected)
    for side in ("right", "left"):
        monkeypatch.setattr(tokenizer, "padding_side", side)
        for collator in (DataCollatorForSeq2Seq(tokenizer), DataCollatorForSeq2Seq(tokenizer, model)):
            batch = collator([dict(row) for row in rows])
            assert (batch["labels"][:, 0] == -100).any() == (side == "left")
            assert_close(model(**batch).loss, expected)


@pytest.mark.parametrize("column", [0, 2])
def test_masked_labels_need_decoder_input_ids(compact, jets, column):
    model = create_random_model(compact)
    batch = make_padded_batch(compact, jets[:3])
    decoder_input_ids = model.prepare_decoder_input_ids_from_labels(batch["labels"])
    logits = model(**batch).logits
    batch["labels"][:, column] = -100
    with pytest.raises(jettok.JettokError, match="pass decoder_input_ids"):
        model(**batch)
    expected = cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())
    assert_close(model(**batch, decoder_input_ids=decoder_input_ids).loss, expected)


@torch.no_grad()
def test_cache_gives_the_same_logits(tokenizer, model, jets):
    batch = make_padded_batch(tokenizer, jets[:3])
    ids = model.prepare_decoder_input_ids_from_labels(batch["labels"])[:, :40]
    cache = None
    logits = []
    for chunk in ids.split([1, 1, 5, 1, ids.shape[1] - 8], dim=1):
        output = model(batch["input_ids"], decoder_input_ids=chunk, past_key_values=cache, use_cache=True)
        cache = output.get("cache", output.get("past_key_values"))
        logits.append(output.logits)
    assert cache.get_seq_length() == ids.shape[1]
    assert_close(torch.cat(logits, 1), model(batch["input_ids"], decoder_input_ids=ids).logits, **LOGIT_TOLERANCE)


def test_gradient_checkpointing_recomputes_layers_and_keeps_the_gradients(tokenizer, model, jets):
    batch = make_packed_batch(tokenizer, jets[:3])
    expected = compute_gradients(model, model.train()(**batch).loss)
    calls = []
    model.gradient_checkpointing_enable()
    model.model.decoder.layers[0].self_attention.register_forward_pre_hook(lambda *_: calls.append(1))
    assert_close(compute_gradients(model, model(**batch).loss), expected)
    assert len(calls) == 2


def test_bfloat16_follows_float32(tokenizer, model, jets):
    batch = make_packed_batch(tokenizer, jets[:3])
    expected = model(**batch).loss
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**batch).loss
    assert loss.item() == pytest.approx(expected.item(), rel=0.02)
    assert torch.cosine_similarity(compute_gradients(model, loss), compute_gradients(model, expected), dim=0) > 0.99
    assert model.bfloat16()(**batch).loss.item() == pytest.approx(expected.item(), rel=0.02)
    sources = tokenizer(jets[:3], padding=True, return_tensors="pt")
    assert len(tokenizer.decode_trees(model.generate(**sources, max_length=50), sources["input_ids"])) == 3


def test_hidden_states_and_attentions_cover_each_layer(compact, jets):
    model = create_random_model(compact)
    batch = make_padded_batch(compact, jets[:3])
    output = model(**batch, output_hidden_states=True, output_attentions=True)
    assert_close(output.logits, model(**batch).logits)
    assert len(output.encoder_hidden_states) == len(output.decoder_hidden_states) == 3
    assert_close(output.encoder_hidden_states[-1], output.encoder_last_hidden_state)
    is_node = output.encoder_last_hidden_state.any(-1)
    is_step = output.decoder_hidden_states[0].any(-1)
    for attentions, is_query, is_key in (
        (output.encoder_attentions, is_node, is_node),
        (output.decoder_attentions, is_step, is_step),
        (output.cross_attentions, is_step, is_node),
    ):
        assert len(attentions) == 2
        assert_close((attentions[1] * is_key[:, None, None]).sum(-1), is_query[:, None].float().expand(-1, 4, -1))
    assert not output.decoder_attentions[0].triu(1).any()

    batch.pop("labels")
    generated = model.generate(**batch, max_length=12, output_attentions=True, return_dict_in_generate=True)
    assert len(generated.cross_attentions) == generated.sequences.shape[1] - 1
    assert torch.equal(generated.sequences, model.generate(**batch, max_length=12))


def test_inputs_embeds_replace_the_token_vectors(compact, jets):
    model = create_random_model(compact)
    batch = make_padded_batch(compact, jets[:3], padding_side="left")
    embeddings = model.get_input_embeddings()(batch["input_ids"])
    loss = model(**batch, inputs_embeds=embeddings).loss
    assert_close(loss, model(**batch).loss)
    (gradient,) = torch.autograd.grad(loss, embeddings)
    assert torch.equal(gradient.any(-1), batch["attention_mask"].bool())


def test_tuples_serve_as_outputs_and_as_encoder_outputs(tokenizer, model, jets):
    batch = make_padded_batch(tokenizer, jets[:3])
    expected = model(**batch)
    assert_close(model(**batch, return_dict=False)[:2], (expected.loss, expected.logits))
    encoder_outputs = model.get_encoder()(batch["input_ids"], return_dict=False)
    assert type(encoder_outputs) is tuple
    assert_close(model(encoder_outputs=encoder_outputs, labels=batch["labels"]).logits, expected.logits)
    assert_close(model(**batch, encoder_outputs=encoder_outputs[:1]).logits, expected.logits)
    with pytest.raises(jettok.JettokError, match="pass input_ids"):
        model(encoder_outputs=encoder_outputs[:1], labels=batch["labels"])


def test_detector_token_changes_the_logits_but_not_the_positions(compact, jets):
    model = create_random_model(compact)
    plain, conditioned = (model(**make_padded_batch(compact, jets[:3], detector=name)) for name in (None, "atlas"))
    assert conditioned.encoder_last_hidden_state.shape == plain.encoder_last_hidden_state.shape
    assert not torch.allclose(conditioned.logits, plain.logits, atol=1e-3)


def test_errors_name_the_cause(compact, jets):
    model = create_random_model(compact)
    verbose_model = create_random_model(jettok.JetTokenizer("verbose"))
    batch = make_packed_batch(compact, jets[:3])
    for call, message in (
        (lambda: model(**batch | {"source_lengths": batch["source_lengths"][:, :1]}), "dispatch_batches"),
        (lambda: model.generate(**batch), "padded batches"),
        (lambda: model(batch["input_ids"].tolist(), labels=batch["labels"]), "input_ids must be .* got list"),
        (lambda: verbose_model(**batch), "tokenizer"),
        (lambda: verbose_model(features=batch["features"]), "tokenizer"),
        (lambda: jettok.PackingCollator(compact)([{}]), "remove_unused_columns"),
    ):
        with pytest.raises(jettok.JettokError, match=message):
            call()


@pytest.mark.parametrize("scheme", ["compact", "verbose"])
@pytest.mark.parametrize("bins", [None, 32])
def test_ids_of_another_tokenizer_are_refused(model, tokenizer, jets, scheme, bins):
    other_tokenizer = jettok.JetTokenizer(scheme, bins)
    batch = other_tokenizer(jets[:4], padding=True, return_tensors="pt")
    if other_tokenizer.definition == tokenizer.definition:
        assert model.flavour_probabilities(**batch).shape == (4, 5)
    else:
        with pytest.raises(jettok.JettokError, match="the model's tokenizer"):
            model.flavour_probabilities(**batch)


def test_collator_accepts_awkward_records(compact, jets):
    collate = jettok.PackingCollator(compact)
    assert_close(collate([jets[0], jets[1]]), collate(jets[:2].tolist()))


def test_direct_heads_serve_only_after_a_step_with_their_loss(compact, jets, tmp_path):
    model = create_model_with_direct_heads()
    batch = make_padded_batch(compact, jets[:3])

    def has_direct_columns():
        model.save_pretrained(tmp_path)
        compact.save_pretrained(tmp_path)
        return "tau_modes" in pipeline("jet-to-tree", model=str(tmp_path))(jets[:3], tags_only=True).fields

    assert not has_direct_columns()
    model.train()(**batch)
    assert has_direct_columns()
    decoder_input_ids = model.prepare_decoder_input_ids_from_labels(batch.pop("labels"))
    model(**batch, decoder_input_ids=decoder_input_ids).logits.mean().backward()
    assert all(weight.grad is not None for weight in model.parameters())
    assert not has_direct_columns()


def test_generate_accepts_encoder_outputs_as_tuples_and_leaves_them_unchanged(compact, jets):
    model = create_random_model(compact)
    batch = compact(jets[:3], padding=True, return_tensors="pt")
    expected = model.generate(**batch, num_beams=2, max_length=15)
    outputs = model.get_encoder()(**batch)
    for encoder_outputs in (outputs, outputs, outputs.to_tuple(), outputs[:1]):
        assert torch.equal(
            model.generate(**batch, encoder_outputs=encoder_outputs, num_beams=2, max_length=15), expected
        )


def test_padding_after_the_start_token_is_refused(compact, jets):
    batch = make_padded_batch(compact, jets[:1])
    labels = torch.nn.functional.pad(batch.pop("labels"), (2, 0), value=-100)
    decoder_input_ids = shift_tokens_right(labels, compact.pad_token_id, compact.bos_token_id)
    with pytest.raises(jettok.JettokError, match="pad id"):
        create_random_model(compact)(**batch, labels=labels, decoder_input_ids=decoder_input_ids)
