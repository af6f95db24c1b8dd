"""The steps of an evaluation that run the model. Only they and trainer.py import torch."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jettok.auto import pretrained_path
from jettok.errors import JettokError
from jettok.evaluation.class_scorer import ClassScorer
from jettok.evaluation.metrics import compute_score_changes
from jettok.evaluation.scoring import Evaluation
from jettok.evaluation.selection import HeldOutSource, TranslatorReference, find_training_masks, require_scorable_jets
from jettok.evaluation.shifts import SHIFTS, apply_shift
from jettok.evaluation.tree_scorer import LabelScorer
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.columns import is_predicted_column
from jettok.inference.files import predict_files
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.physics.kinematics import P4
from jettok.progress import show_progress
from jettok.readers.base import ReadOptions
from jettok.storage.shards import is_shard

KINEMATIC_COLUMNS = ("pt", "eta", "phi", "mass", *P4)  # of every prediction row


def load_predictor(model: Any, decoding: Decoding, has_worker_processes: bool, **overrides: float | None) -> Predictor:
    """`model` is a loaded model, a checkpoint directory, a Hub name, or None for the shipped model."""
    if model is None or isinstance(model, str | os.PathLike):
        return Predictor(load_checkpoint(model or pretrained_path())[0], decoding, **overrides)
    if has_worker_processes:
        raise JettokError(
            f"with workers or scheduler, model must be a directory or a Hub name, not {type(model).__name__}"
        )
    return Predictor(model, decoding, **overrides)


def predict_held_out_jets(
    files: list[Path],
    output_file: Path,
    predictor: Predictor,
    options: ReadOptions,
    compared_columns: Sequence[str],
    use_labels: bool,
    **job_options: Any,
) -> None:
    """Write the predictions of the jets that the model was not trained on, with the branches `compared_columns`."""
    config = predictor.model.config
    reference = ClassScorer(config, use_labels) if predictor.is_classifier else TranslatorReference(use_labels)
    branches = [
        column for column in compared_columns if column not in KINEMATIC_COLUMNS and not is_predicted_column(column)
    ]
    if not all(map(is_shard, files)):
        options = replace(options, keep_branches=tuple(dict.fromkeys([*options.keep_branches, *branches])))
    input_sources = predictor.open_sources(files, replace(options, cut=None))
    sources = [
        HeldOutSource(source, reference.has_truth, is_training_jet, options.cut, branches)
        for source, is_training_jet in zip(
            input_sources, find_training_masks(config.trained_on, input_sources), strict=True
        )
    ]
    validate = partial(require_scorable_jets, reference.missing_truth_reason)
    with show_progress("predicting") as bar:
        predict_files(
            files, output_file, predictor, options, bar.set_count, sources=sources, validate=validate, **job_options
        )


def score_shifts(evaluation: Evaluation, predictor: Predictor, jet_count: int) -> dict[str, Any]:
    """Predict `jet_count` of the example rows again under each of `SHIFTS`, and return how the scores change."""
    scorer = evaluation.scorer
    if isinstance(scorer, LabelScorer):
        predictor = Predictor(predictor.model, Decoding(tags_only=True))
    rows = evaluation.example_rows[:jet_count]
    nominal = scorer.measure_batch(rows)
    changes = {}
    with show_progress("predicting shifted jets") as bar:
        for index, (name, shift) in enumerate(SHIFTS.items()):
            bar.set_count(index, len(SHIFTS))
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            shifted_rows = predictor(apply_shift(rows, shift, predictor.definition.exponent, rng))
            changes[name] = compute_score_changes(nominal, scorer.measure_batch(shifted_rows))
    return {"jets": len(rows), "changes": changes}
