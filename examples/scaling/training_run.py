"""A short training run at a specified width and depth, for the sweeps in this directory."""

import json
from pathlib import Path
from typing import Any

from transformers.utils import logging

import jettok

BATCH_TOKENS = 2048  # about 24 jets
HEAD_SIZE = 32
logging.disable_progress_bar()


def run_training(
    shards: Path, work_directory: Path, width: int, steps: int, learning_rate: float, depth: int, **config_fields: Any
) -> dict[str, Any]:
    """Return the contents of train_results.json and the run's `directory`. A finished run is not repeated."""
    head_count = max(width // HEAD_SIZE, 1)
    sizes = {
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_attention_heads": head_count,
        "num_key_value_heads": head_count,
        "num_encoder_layers": depth,
        "num_hidden_layers": depth,
    }
    name = "-".join(map(str, (width, depth, steps, learning_rate, *config_fields.values())))
    work_directory.mkdir(parents=True, exist_ok=True)
    config_path = work_directory / f"{name}.json"
    config_path.write_text(json.dumps(sizes | config_fields))
    recipe = jettok.Recipe(str(config_path), batch_tokens=BATCH_TOKENS, learning_rate=learning_rate)
    results = jettok.train(shards, work_directory / name, recipe, jettok.Budget(steps=steps), log=lambda message: None)
    assert results is not None  # only the other ranks of a distributed run get None
    print(f"{name}: loss {results['validation_loss']:.4f} after {results['seconds']:.0f} s", flush=True)
    return results | {"directory": work_directory / name}
