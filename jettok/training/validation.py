"""The scores of a finished run on its validation packs, with the jets weighted as in training."""

from typing import Any

import numpy as np
import torch

from jettok.data.collator import PackingCollator
from jettok.data.stream import Pack
from jettok.inference.tagging import compute_tags, is_correctly_tagged
from jettok.jagged import Jagged
from jettok.task_name import TaskName


def _find_correct_flavours(model: Any, pack: Pack) -> tuple[np.ndarray, np.ndarray]:
    """Return which jets have a known flavour and, for those jets only, which are tagged correctly."""
    scheme = model.config.token_scheme
    sources = Jagged.from_counts(pack["source_lengths"], {"id": pack["input_ids"]})
    targets = Jagged.from_counts(pack["target_lengths"], {"id": pack["labels"]})
    flavour_ids = targets["id"][targets.starts + len(scheme.flavour_prefix)]
    flavour = scheme.flavour.decode(flavour_ids - scheme.flavour.start)
    return flavour != 0, is_correctly_tagged(compute_tags(model, sources, with_direct_heads=False), flavour)


@torch.no_grad()
def compute_validation_scores(model: Any, packs: list[Pack]) -> dict[str, Any]:
    """Return the loss per label in nats, and the accuracy in a classifier's classes or a translator's flavours.

    A score is None if the weights of the validation jets do not have a positive sum.
    """
    loss_sum = 0.0
    label_weight = 0.0
    correct_weight = 0.0
    jet_weight = 0.0
    for pack in packs:
        batch = {name: tensor.to(model.device) for name, tensor in PackingCollator()([pack]).items()}
        output = model(**batch, num_items_in_batch=1)
        weights = pack.get("jet_weights", np.ones(len(pack["source_lengths"])))
        loss_sum += float(output.loss)
        label_weight += float(np.sum(weights * pack.get("target_lengths", 1)))
        if model.config.task == TaskName.PRETRAIN:
            continue
        if model.config.task == TaskName.CLASSIFY:
            is_correct = output.logits.argmax(1).cpu().numpy() == pack["labels"]
        else:
            has_flavour, is_correct = _find_correct_flavours(model, pack)
            weights = weights[has_flavour]
        correct_weight += float(weights[is_correct].sum())
        jet_weight += float(weights.sum())
    return {
        "validation_jets": sum(len(pack["source_lengths"]) for pack in packs),
        "validation_loss": loss_sum / label_weight if label_weight > 0 else None,
        "validation_accuracy": correct_weight / jet_weight if jet_weight > 0 else None,
    }
