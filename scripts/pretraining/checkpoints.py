"""Writes a model that was trained on a pool as a checkpoint, with its weights in half precision."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from jettok.jets.definition import JetDefinition
from jettok.storage.coverage import Coverage, Histograms
from jettok.tokenization.tokenizer import JetTokenizer
from jettok.trees.tracks import estimate_pull_width
from scripts.pretraining.mixtures import FAMILIES
from scripts.pretraining.pool import DETECTORS, JetPool

MAX_PULL_CONSTITUENTS = 2_000_000


def describe_pool(pool: JetPool) -> dict[str, Any]:
    """The value of `config.trained_on`. The counts of jets with each input are lower bounds."""
    rows = pool.rows
    jet_counts = dict.fromkeys(("jets", "with_truth", "fitting", "trainable"), len(rows))
    input_counts = dict.fromkeys(("with_classes", "with_charges"), int(rows["is_complete"].sum()))
    has_impact_parameters = rows["is_complete"] & (rows["detector"] != DETECTORS.index("particle"))
    coverage = Coverage(**jet_counts, **input_counts, with_impact_parameters=int(has_impact_parameters.sum()))
    ranges = Histograms.from_values(rows["pt"], rows["eta"], rows["constituent_count"]).get_ranges()
    significances = pool.constituents["d0"][:MAX_PULL_CONSTITUENTS].astype(np.float32)
    return {
        **asdict(coverage),
        **ranges,
        "pull_width": estimate_pull_width(-significances[significances < 0]),
        "radii": sorted({radius for sample in FAMILIES["mixed"] for radius in sample.radii}),
        "detectors": [name for name in DETECTORS if name != "random"],
    }


def count_pool_jets(pool: JetPool) -> dict[str, dict[str, int]]:
    """For each categorical column of the pool, how many jets have each value."""
    columns = ("detector", "flavour", "repetition", "has_mpi", "is_lepton_collision", "is_large_radius")
    return {
        name: {
            str(value): int(count) for value, count in zip(*np.unique(pool.rows[name], return_counts=True), strict=True)
        }
        for name in columns
    }


def save_half_precision(model: Any, directory: Path) -> None:
    """The config keeps float32 as its dtype, so the weights are widened when they are loaded."""
    model.save_pretrained(directory, state_dict={name: weight.half() for name, weight in model.state_dict().items()})


def save_checkpoint(model: Any, directory: Path, pool: JetPool, results: dict[str, Any]) -> None:
    model.config.jet_definition = asdict(JetDefinition())
    model.config.trained_on = describe_pool(pool)
    # Room for any tree like those in training, yet a sequence that loops ends soon.
    model.generation_config.max_length = 64 + int(pool.rows["target_length"].max())
    save_half_precision(model, directory)
    JetTokenizer().save_pretrained(directory)
    (directory / "train_results.json").write_text(json.dumps(results | {"pool": count_pool_jets(pool)}, indent=1))
