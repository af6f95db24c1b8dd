"""`jettok evaluate`: scores a model or its stored predictions, and writes metrics.json, report.html and the plots.

New predictions are stored beside them, so that a run resumes and they can be scored again without the model.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import awkward as ak

from jettok.arguments import require_integer, require_type
from jettok.evaluation.outputs import RESULT_NAMES, remove_results, write_results
from jettok.evaluation.predictions import Predictions
from jettok.evaluation.scoring import ScoringOptions, score_predictions
from jettok.evaluation.taggers import TaggingOptions
from jettok.inference.settings import Decoding
from jettok.physics.species import load_builtin_species
from jettok.readers.base import ReadOptions
from jettok.readers.paths import Paths
from jettok.storage.inputs import find_input_files
from jettok.storage.jobs import claim_directory
from jettok.storage.predictions import is_predictions_file, refuse_input_options

PREDICTIONS_FILE = "predictions.parquet"
DEFAULT_SHIFTED_JETS = 1000
GALLERY_POOL_SIZE = 200  # jets; enough to hold two of each flavour


def _rescore(data: ak.Array | list[Path], output_directory: Path, options: ScoringOptions) -> dict[str, Any]:
    allowed_names = set(RESULT_NAMES)
    if isinstance(data, ak.Array):
        predictions = Predictions.from_rows(data)
    else:
        predictions = Predictions.from_files(data)
        allowed_names |= {path.name for path in data if path.parent.resolve() == output_directory.resolve()}
    with claim_directory(output_directory, allowed_names):
        evaluation = score_predictions(predictions, options, load_builtin_species(), GALLERY_POOL_SIZE)
        return write_results(output_directory, evaluation.metrics, evaluation.example_rows)


def evaluate(
    data: Paths | ak.Array,
    output_directory: str | os.PathLike[str],
    model: Any = None,
    *,
    compare: str | Sequence[str] = (),
    efficiency: float | None = None,
    use_labels: bool = False,
    weights: bool = True,
    tags_only: bool = False,
    radius: float | None = None,
    min_pt: float | None = None,
    beams: int | None = None,
    samples: int | None = None,
    adjust_masses: bool = True,
    shifted_jets: int | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a model on the jets that it was not trained on, or score its stored predictions.

    Args:
        data: Files or shards whose jets have truth trees or labels. Or predictions, which are scored without a model:
            Parquet files from `jettok predict` or `jettok evaluate`, or the rows that the pipeline returns.
        output_directory: For metrics.json, report.html, the plots and new predictions. It may hold earlier results.
        model: A loaded model, a checkpoint directory or a Hub name. By default, the shipped model.
        compare: Fields or branches with other taggers' discriminants, higher for the signal. Each is "SIGNAL=COLUMN",
            such as "c=Jet_btagDeepFlavCvL", or "COLUMN" for the first signal that has jets, usually b.
        efficiency: The signal efficiency of the fixed cut in the plots against pT and eta. By default 0.7 for b.
        use_labels: Take the flavour from `label` even for jets with truth trees, and score only the tagging.
        weights: If False, every jet has weight 1.
        tags_only: Generate and score no trees.
        radius, min_pt, beams, samples, adjust_masses: How jets are found and trees are chosen, as for `jettok predict`.
        shifted_jets: The number of jets that a translator predicts again under each detector shift; by default 1,000.
        workers, scheduler: The number of local processes, or the address of a Dask scheduler.
        options: Those of `read_jets` for reading files, such as `jet_collection`. Only `cut` applies to predictions.

    Returns:
        The content of metrics.json.
    """
    require_type("output_directory", output_directory, str, os.PathLike)
    require_type("use_labels", use_labels, bool)
    require_type("weights", weights, bool)
    require_integer("workers", workers, 1)
    shifted_count = require_integer("shifted_jets", DEFAULT_SHIFTED_JETS if shifted_jets is None else shifted_jets, 0)
    directory = Path(output_directory).expanduser()
    read_options = ReadOptions(**options)
    decoding = Decoding(beams, samples, tags_only, adjust_masses, seed=read_options.seed, brief=True)
    scoring = ScoringOptions(TaggingOptions.from_arguments(compare, efficiency), weights, use_labels, tags_only)

    inputs = data if isinstance(data, ak.Array) else find_input_files(data, directory)
    if isinstance(inputs, ak.Array) or any(map(is_predictions_file, inputs)):
        model_options = {"model": model, "radius": radius, "min_pt": min_pt, "beams": beams, "samples": samples}
        model_options |= {"shifted_jets": shifted_jets or None, "adjust_masses": None if adjust_masses else False}
        refuse_input_options(read_options, **model_options)
        return _rescore(inputs, directory, replace(scoring, cut=read_options.cut))

    from jettok.evaluation import model_runs  # imports torch

    predictor = model_runs.load_predictor(model, decoding, workers > 1 or bool(scheduler), radius=radius, min_pt=min_pt)
    predictions_path = directory / PREDICTIONS_FILE
    with claim_directory(directory, {*RESULT_NAMES, PREDICTIONS_FILE}):
        model_runs.predict_held_out_jets(
            inputs,
            predictions_path,
            predictor,
            read_options,
            scoring.tagging.columns,
            use_labels,
            workers=workers,
            scheduler=scheduler,
        )
        remove_results(directory)  # they describe the predictions that were just replaced
        predictions = Predictions.from_files([predictions_path])
        example_count = max(shifted_count, GALLERY_POOL_SIZE)
        evaluation = score_predictions(predictions, scoring, predictor.scheme.species, example_count)
        try:
            if shifted_count and not predictor.is_classifier:
                evaluation.metrics["shifts"] = model_runs.score_shifts(evaluation, predictor, shifted_count)
        finally:  # so that Ctrl-C during the shifts leaves a report
            metrics = write_results(directory, evaluation.metrics, evaluation.example_rows)
        return metrics
