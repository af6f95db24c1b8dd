"""Compares the decoding options on one thread: `python scripts/compare_decodings.py VALIDATION [MODEL]`."""

import sys
import time
from pathlib import Path

import awkward as ak
import torch

import jettok
from jettok.cli.console import silence_transformers
from jettok.evaluation.formatting import format_score, format_score_name
from jettok.evaluation.metrics import compute_scores_with_baselines
from jettok.evaluation.tree_scorer import measure_predictions
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.readers.base import ReadOptions

JET_COUNT = 1000
SCORE_NAMES = ("particle_f1", "decay_f1", "decay_precision", "decay_recall", "edit_distance", "lca_accuracy")
DECODINGS = {
    "default": Decoding(),
    "`--no-adjust-masses`": Decoding(adjust_masses=False),
    "`--samples 0 --beams 4`": Decoding(beams=4, samples=0),
    "`--samples 16`": Decoding(samples=16, brief=True),
}


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main(validation_directory: Path, model_directory: str) -> None:
    silence_transformers()
    torch.set_num_threads(1)
    model, _ = load_checkpoint(model_directory)
    warm_up_predictor = Predictor(model, Decoding(beams=2, samples=2))
    sources = warm_up_predictor.open_sources(validation_directory, ReadOptions())
    jets = ak.concatenate([batch for source in sources for batch, _ in source()])
    jets = jets[:: max(len(jets) // JET_COUNT, 1)]
    warm_up_predictor(jets[:2])  # keeps numba's compilation out of the timings

    print_row("option", *map(format_score_name, SCORE_NAMES), "jets/s")
    for label, decoding in DECODINGS.items():
        start_time = time.process_time()
        rows = Predictor(model, decoding)(jets)
        jets_per_second = len(jets) / (time.process_time() - start_time)
        per_jet = measure_predictions(rows, model.config.token_scheme.species)
        scores = compute_scores_with_baselines(per_jet.sample, per_jet)
        print_row(label, *(format_score(scores[name]) for name in SCORE_NAMES), f"{jets_per_second:.0f}")
    print_row("no model", *(format_score(scores[name]["baseline"]) for name in SCORE_NAMES), "")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else jettok.pretrained_path())
