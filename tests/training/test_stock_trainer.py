"""Users' own scripts with transformers' Trainer and Seq2SeqTrainer."""

import math

import pytest
import torch
from conftest import create_random_model
from transformers import (
    AutoModelForSequenceClassification,
    DataCollatorForSeq2Seq,
    DataCollatorWithPadding,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    Trainer,
    TrainingArguments,
)

import jettok


def test_gradient_accumulation_over_raw_jets_is_exact(compact, shards, tmp_path):
    def train_one_step(batch_size, accumulation_steps):
        model = create_random_model(compact)
        arguments = TrainingArguments(
            tmp_path,
            max_steps=1,
            per_device_train_batch_size=batch_size,
            gradient_accumulation_steps=accumulation_steps,
            remove_unused_columns=False,
            accelerator_config={"dispatch_batches": False},
            optim="sgd",
            learning_rate=1.0,
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
        )
        Trainer(model, arguments, jettok.PackingCollator(compact), jettok.load_jets(shards)).train()
        return model.state_dict()

    expected = train_one_step(8, 1)
    torch.testing.assert_close(train_one_step(2, 4), expected, atol=1e-5, rtol=1e-4)
    assert not torch.equal(expected["head.fields.weight"], create_random_model(compact).head.fields.weight)


def test_seq2seq_trainer_predicts_with_generate(compact, shards, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    rows = jettok.load_jets(shards, streaming=False).select(range(6))
    rows = rows.map(lambda batch: compact(batch, text_target=batch), batched=True, remove_columns=rows.column_names)
    model = create_random_model(compact)
    arguments = Seq2SeqTrainingArguments(
        tmp_path,
        max_steps=1,
        per_device_eval_batch_size=4,
        predict_with_generate=True,
        generation_max_length=40,
        generation_num_beams=2,
        save_strategy="no",
        use_cpu=True,
    )
    trainer = Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(compact, model), rows, processing_class=compact)
    trainer.train()
    output = trainer.predict(rows)
    assert len(compact.decode_trees(output.predictions, source_ids=rows["input_ids"])) == 6
    assert math.isfinite(output.metrics["test_loss"])


@pytest.mark.parametrize(("labels", "label_count"), [([0, 2, 1, 1, 0], 3), ([0.5, 1.5, -1.0, 0.0, 2.0], 1)])
def test_a_packed_classifier_equals_a_padded_one_and_learns(compact, jets, labels, label_count, tmp_path):
    create_random_model(compact).save_pretrained(tmp_path)
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path, num_labels=label_count)
    rows = [dict(compact(jet), label=label) for jet, label in zip(jets[:5], labels, strict=True)]
    packed = model(**jettok.PackingCollator()(rows))
    padded = model(**compact(jets[:5], padding=True, return_tensors="pt"), labels=torch.tensor(labels))
    torch.testing.assert_close((packed.logits, packed.loss), (padded.logits, padded.loss))
    torch.testing.assert_close(model(**DataCollatorWithPadding(compact)(rows)).loss, padded.loss)
    arguments = TrainingArguments(tmp_path, max_steps=25, learning_rate=0.005, save_strategy="no", use_cpu=True)
    trainer = Trainer(model, arguments, jettok.PackingCollator(), rows)
    trainer.train()
    output = trainer.predict(rows)
    assert output.predictions.shape == padded.logits.shape
    assert output.metrics["test_loss"] < 0.2 * padded.loss
