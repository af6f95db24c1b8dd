"""Computes the columns of a classifier or a regression model."""

from typing import Any

import torch

from jettok.inference.columns import Prediction
from jettok.inference.decoding import iterate_batch_indices, to_packed_inputs
from jettok.jagged import Jagged


def get_output_names(config: Any) -> list[str]:
    prefix = "predicted" if config.is_regression else "p"
    return [f"{prefix}_{config.id2label[index]}" for index in range(config.num_labels)]


def convert_logits(logits: torch.Tensor, config: Any) -> torch.Tensor:
    """The probabilities of the classes, or a regression's values; (jets, labels)."""
    if config.is_regression:
        return logits
    return logits.sigmoid() if config.problem_type == "multi_label_classification" else logits.softmax(dim=1)


@torch.inference_mode()
def predict_classes(model: Any, sources: Jagged) -> Prediction:
    """A column `p_<name>` for each class; for a regression, `predicted_<name>` for each output."""
    config = model.config
    logits = torch.zeros(len(sources), config.num_labels, dtype=torch.float64)
    for batch in iterate_batch_indices(sources, 2, config.hidden_size):
        logits[batch] = model(**to_packed_inputs(sources.take(batch))).logits.cpu().double()
    outputs = convert_logits(logits, config).T.contiguous().numpy()
    return Prediction(dict(zip(get_output_names(config), outputs, strict=True)), {})
