"""`JetTreePreTrainedModel`: how every jettok model is initialised and loaded."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel, initialization

from jettok.auto import InstalledCodeMixin
from jettok.errors import JettokError
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.direct_heads import DirectHeads
from jettok.modeling.layers.embedding import ValueEmbedding
from jettok.modeling.layers.projection import Projection
from jettok.task_name import TaskName

HEAD_NAMES = ("head", "direct_heads", "classifier")


def replace_task(config: JetTreeConfig, task: TaskName) -> JetTreeConfig:
    """A config with this task, which leaves the caller's as it is."""
    if config.task == task:
        return config
    config = deepcopy(config)
    config.task = task.value
    return config


def _is_head_tensor(name: str) -> bool:
    return name.partition(".")[0] in HEAD_NAMES


def _find_weight_problem(model: PreTrainedModel, loading_info: dict[str, Any], allows_mismatch: bool) -> str | None:
    """Describe the first tensor that makes a loaded checkpoint unusable."""
    # A head is new, and so missing or unused, only if another class saved the checkpoint.
    has_new_head = type(model).__name__ not in (model.config.architectures or [type(model).__name__])
    for name, stored_shape, expected_shape in () if allows_mismatch else sorted(loading_info["mismatched_keys"]):
        return f"the tensor {name} has shape {tuple(stored_shape)}, but config.json implies {tuple(expected_shape)}"
    for name in sorted(loading_info["missing_keys"]):
        if not (has_new_head and _is_head_tensor(name)):
            return f"the weights lack the tensor {name}"
    for name in sorted(loading_info["unexpected_keys"]):
        if not _is_head_tensor(name):
            return f"the weights hold the tensor {name}, which config.json does not describe"
    for name, weight in model.named_parameters():
        if not weight.is_meta and not weight.isfinite().all():
            return f"the tensor {name} holds values that are not finite"
    return None


class JetTreePreTrainedModel(InstalledCodeMixin, PreTrainedModel):
    config: JetTreeConfig
    config_class = JetTreeConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["EncoderLayer", "DecoderLayer"]
    _supports_sdpa = True
    _supports_flash_attn = True

    @classmethod
    def _can_set_attn_implementation(cls) -> bool:
        return True  # transformers would look for its own attention interface in this file

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """transformers' `from_pretrained`, which also refuses missing, misshapen, surplus and non-finite tensors."""
        checked_kwargs: dict[str, Any] = kwargs | {"output_loading_info": True, "ignore_mismatched_sizes": True}
        result: Any = super().from_pretrained(pretrained_model_name_or_path, *args, **checked_kwargs)
        model, loading_info = result
        if problem := _find_weight_problem(model, loading_info, kwargs.get("ignore_mismatched_sizes", False)):
            raise JettokError(f"{pretrained_model_name_or_path}: {problem}")
        return (model, loading_info) if kwargs.get("output_loading_info") else model

    def get_input_embeddings(self) -> ValueEmbedding:
        backbone: Any = self.base_model
        return backbone.encoder.embedding

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, Projection) and module.has_unit_weights:
            initialization.normal_(module.weight, std=1.0)
        elif isinstance(module, nn.Linear):
            initialization.normal_(module.weight, std=0.5 * module.in_features**-0.5)
            if module.bias is not None:
                initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=self.config.hidden_size**-0.5)
        elif isinstance(module, ValueEmbedding):
            initialization.normal_(module.traits, std=self.config.hidden_size**-0.5)
            initialization.copy_(module.token_traits, module.spec.token_traits)
        elif isinstance(module, DirectHeads):
            initialization.zeros_(module.is_trained)
        elif isinstance(module, nn.RMSNorm):
            initialization.ones_(module.weight)
