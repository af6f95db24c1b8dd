"""`JetTreeForSequenceClassification`: a head on the backbone's first decoder step, where a translator tags."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from transformers.modeling_outputs import SequenceClassifierOutput

from jettok.errors import JettokError
from jettok.modeling.backbone import JetTreeModel, are_features_current
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.encoder import to_tuple
from jettok.modeling.pretrained import JetTreePreTrainedModel, replace_task
from jettok.task_name import TaskName


class JetTreeForSequenceClassification(JetTreePreTrainedModel):
    """Integer labels are classes. With `num_labels=1`, or `problem_type="regression"`, it regresses."""

    _keys_to_ignore_on_load_unexpected = [r"head\..*", r"direct_heads\..*"]

    def __init__(self, config: JetTreeConfig) -> None:
        config = replace_task(config, TaskName.CLASSIFY)
        super().__init__(config)
        self.model = JetTreeModel(config)
        self.classifier = nn.Linear(config.hidden_size, len(config.id2label or ()))
        self.post_init()

    def _compute_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each jet's loss, (jets)."""
        if self.config.is_regression:
            return mse_loss(logits, labels.to(logits.dtype).view_as(logits), reduction="none").sum(1)
        if self.config.problem_type == "multi_label_classification":
            return binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="none").sum(1)
        jet_count, class_count = logits.shape
        is_valid = not labels.is_floating_point() and labels.shape == (jet_count,)
        # Reading the values would stall another device, which checks the range by itself.
        if is_valid and labels.is_cpu and not torch.compiler.is_compiling():
            is_valid = bool(0 <= labels.min() <= labels.max() < class_count)
        if not is_valid:
            raise JettokError(
                f"labels must be one class from 0 to {class_count - 1} for each of {jet_count} jets, got "
                f"{labels.dtype} of shape {tuple(labels.shape)}, from {labels.min():g} to {labels.max():g}"
            )
        return cross_entropy(logits, labels, reduction="none")

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        source_lengths: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        features: dict[str, Any] | None = None,
        jet_weights: Tensor | None = None,
        num_items_in_batch: Tensor | int | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput | tuple[Any, ...]:
        """`logits` has a row for each jet of a padded or packed batch, and so has `labels`.

        The other arguments are those of `JetTreeForConditionalGeneration.forward`. `hidden_states` and `attentions`
        are the encoder's.
        """
        if features is not None and (
            input_ids is None or (inputs_embeds is None and are_features_current(features, input_ids, None))
        ):
            result = self.model.run_features(features, kwargs)
        else:
            source_arguments = {
                "input_ids": input_ids,
                "attention_mask": attention_mask,
                "source_lengths": source_lengths,
                "inputs_embeds": inputs_embeds,
            }
            result = self.model.run_ids(source_arguments, None, kwargs)
        logits = self.classifier(result.hidden).float()
        loss = None
        if labels is not None:
            losses = self._compute_losses(logits, labels)
            total = (losses if jet_weights is None else losses * jet_weights.flatten()).sum()
            loss = total / (labels.numel() if num_items_in_batch is None else num_items_in_batch)
        output = SequenceClassifierOutput(
            loss=loss,
            logits=logits,
            hidden_states=to_tuple(result.encoder_outputs.hidden_states),
            attentions=to_tuple(result.encoder_outputs.attentions),
        )
        return output.to_tuple() if return_dict is False else output
