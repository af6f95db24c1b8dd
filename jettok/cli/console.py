"""Model loading without transformers' log output, for the commands and the scripts."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from jettok.auto import pretrained_path

if TYPE_CHECKING:
    from jettok.inference.predictor import Predictor


def silence_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def load_predictor(
    model: str | Path | None, radius: float | None = None, min_pt: float | None = None, **decoding_options: Any
) -> "Predictor":
    """A predictor for a checkpoint directory or Hub name; for None, the shipped model. See `Decoding` for options."""
    from jettok.inference.settings import Decoding

    decoding = Decoding(**decoding_options)  # validated before the slow imports
    silence_transformers()
    from jettok.inference.checkpoint import load_checkpoint
    from jettok.inference.predictor import Predictor

    return Predictor(load_checkpoint(model or pretrained_path())[0], decoding, radius, min_pt)
