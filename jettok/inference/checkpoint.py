"""Loads a model and its tokenizer from a directory or the Hub."""

import os
import re
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig

from jettok.auto import MODEL_TYPE, pretrained_path
from jettok.errors import JettokError
from jettok.modeling.classifier import JetTreeForSequenceClassification
from jettok.modeling.modeling_jet_tree import JetTreeForConditionalGeneration
from jettok.readers.base import get_first_line
from jettok.task_name import TaskName
from jettok.tokenization.tokenizer import JetTokenizer

SHIPPED = "shipped"
HUB_NAME_PATTERN = r"\w[\w.-]*/[\w.-]+"


def get_model_class(task: str | None) -> Any:
    return JetTreeForSequenceClassification if task == TaskName.CLASSIFY else JetTreeForConditionalGeneration


def unwrap_model(model: Any) -> Any:
    """The jettok model inside a PEFT wrapper, with the adapter's layers in place; or `model` itself."""
    if hasattr(model, "get_base_model"):
        if model.active_peft_config.is_prompt_learning:  # its virtual tokens exist only in the wrapper
            raise JettokError(f"model uses {type(model.active_peft_config).__name__}; use an adapter such as LoRA")
        model = model.get_base_model()
    if not isinstance(model, JetTreeForConditionalGeneration | JetTreeForSequenceClassification):
        raise JettokError(f"model must be a jettok translator or classifier, not {type(model).__name__}")
    return model


def load_complete_model(name: str | Path, task: str | None, **options: Any) -> Any:
    """Load the model of `task`. Unlike `from_pretrained`, it refuses a checkpoint that lacks the task's head."""
    model, loading_info = get_model_class(task).from_pretrained(name, output_loading_info=True, **options)
    if loading_info["missing_keys"]:
        raise JettokError(f"{name}: the weights lack the tensor {min(loading_info['missing_keys'])}")
    return model


def _resolve_checkpoint(name: str | os.PathLike[str]) -> str:
    """A directory that has a config.json, or the name of a Hub repository."""
    if not isinstance(name, str | os.PathLike):
        raise JettokError(f"model must be a directory or a Hub name, not {name!r:.80}")
    path = Path(name)
    if (path / "config.json").is_file():
        return os.fspath(name)
    if name == SHIPPED:
        return pretrained_path()
    if re.fullmatch(HUB_NAME_PATTERN, str(name)) and not path.parent.exists():
        return os.fspath(name)
    problem = "no config.json, so not a finished checkpoint" if path.is_dir() else "no such directory"
    raise JettokError(f"{name}: {problem}")


def load_checkpoint(name: str | os.PathLike[str]) -> tuple[Any, JetTokenizer]:
    """Load a model, onto the GPU if there is one, and its tokenizer.

    Only safetensors weights are read, because unpickling can run code.

    Args:
        name: A directory, a Hub repository, or "shipped" for the checkpoint that comes with jettok.
    """
    name = _resolve_checkpoint(name)
    try:
        config, _ = PreTrainedConfig.get_config_dict(name)
        if (model_type := config.get("model_type")) != MODEL_TYPE:
            raise JettokError(f"{name}: not a jettok model; its model_type is {model_type!r}")
        model = load_complete_model(name, config.get("task"), use_safetensors=True)
        tokenizer = JetTokenizer.from_pretrained(name)
    except JettokError:
        raise
    except Exception as error:  # safetensors and tokenizers raise plain Exception
        raise JettokError(f"{name}: cannot load the model ({get_first_line(error)})") from error
    if tokenizer.definition != model.config.tokens:
        raise JettokError(f"{name}: the tokenizer and the model use different tokens")
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer
