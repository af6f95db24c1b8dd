"""Measure the AUC on a small labelled set, such as the top tagging set, by two-fold cross-validation."""

import argparse
from pathlib import Path

import numpy as np
from datasets import Dataset
from scipy.stats import bootstrap, mannwhitneyu
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, set_seed

import jettok

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("vectors", help="a .npy file of px, py, pz and energy, padded with zeros")
parser.add_argument("labels", help="a .npy file of 0 and 1")
parser.add_argument("work_directory", type=Path)
parser.add_argument("--init", default=jettok.pretrained_path(), help="the checkpoint to fine-tune")
parser.add_argument("--epochs", type=float, default=3)
options = parser.parse_args()

jets = jettok.read_jets(options.vectors, columns="px,py,pz,energy", labels=options.labels)
tokenizer = jettok.JetTokenizer.from_pretrained(options.init)
labels = jets.label.to_numpy()
examples = np.array(
    [{"input_ids": ids, "label": label} for ids, label in zip(tokenizer(jets).input_ids, labels, strict=True)]
)

scores = np.zeros(len(jets))
folds = np.random.default_rng(0).permutation(len(jets)) % 2
for is_held_out in (folds == 0, folds == 1):
    set_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        options.init, id2label={0: "QCD", 1: "top"}, ignore_mismatched_sizes=True
    )
    arguments = TrainingArguments(
        options.work_directory,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=16,
        warmup_steps=0.1,
        save_strategy="no",
    )
    optimizers = (jettok.MuonAdamW(model, 1e-3), None)
    trainer = Trainer(model, arguments, jettok.PackingCollator(), list(examples[~is_held_out]), optimizers=optimizers)
    trainer.train()
    output = trainer.predict(Dataset.from_list(list(examples[is_held_out])))
    qcd_logits, top_logits = np.transpose(output.predictions)
    scores[is_held_out] = top_logits - qcd_logits


def compute_auc(top_scores: np.ndarray, qcd_scores: np.ndarray) -> float:
    return mannwhitneyu(top_scores, qcd_scores, method="asymptotic").statistic / (len(top_scores) * len(qcd_scores))


scores_by_class = (scores[labels == 1], scores[labels == 0])
auc = compute_auc(*scores_by_class)
error = bootstrap(scores_by_class, compute_auc, n_resamples=200, method="basic", rng=0).standard_error
print(f"AUC {auc:.4f} ± {error:.4f} on {len(jets):,} jets")
