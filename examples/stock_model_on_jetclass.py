"""Tokenize JetClass files, and train one of transformers' own models to classify the tokens."""

import argparse
from typing import Any

import datasets
from transformers import LlamaConfig, LlamaForSequenceClassification, Trainer, TrainingArguments

import jettok

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+", help="at least two, since a JetClass file holds one class")
parser.add_argument("--out", dest="output_directory", required=True)
parser.add_argument("--epochs", type=float, default=3)
options = parser.parse_args()

# If the jets exceed memory, run `jettok convert` and use `jettok.load_jets(directory).map(tokenizer, batched=True)`.
tokenizer = jettok.JetTokenizer()
jets = jettok.read_jets(options.files)
jets = jets[jets.label >= 0]
if len(classes := set(jets.label.tolist())) < 2:
    parser.error(f"expected at least two classes in {options.files}, got {sorted(classes)}")
dataset = datasets.Dataset.from_dict({**tokenizer(jets), "label": jets.label.to_numpy()}).class_encode_column("label")
splits = dataset.train_test_split(0.1, seed=0)

config = LlamaConfig(
    vocab_size=len(tokenizer),
    pad_token_id=tokenizer.pad_token_id,
    id2label=dict(enumerate(dataset.features["label"].names)),
    hidden_size=64,
    intermediate_size=192,
    num_hidden_layers=2,
    num_attention_heads=2,
    max_position_embeddings=8192,  # a constituent takes about 8 tokens
)


def compute_accuracy(output: Any) -> dict[str, float]:
    return {"accuracy": (output.predictions.argmax(1) == output.label_ids).mean()}


trainer = Trainer(
    LlamaForSequenceClassification(config),
    TrainingArguments(options.output_directory, num_train_epochs=options.epochs, learning_rate=1e-3),
    train_dataset=splits["train"],
    eval_dataset=splits["test"],
    processing_class=tokenizer,
    compute_metrics=compute_accuracy,
)
trainer.train()
trainer.save_model()
print(trainer.evaluate())
