"""`jettok predict`: files or shards in, one Parquet file or friend tree out.

The work is staged in a hidden directory beside the output, so a killed run resumes. A finished run is not repeated.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jettok import __version__
from jettok.arguments import require_integer, require_type
from jettok.cut_flow import CutFlow
from jettok.errors import BadFileError, JettokError
from jettok.inference.checkpoint import SHIPPED, load_checkpoint
from jettok.inference.outputs import FriendOutput, ParquetOutput, select_output_class
from jettok.inference.parts import predict_parts
from jettok.inference.predictor import Predictor, create_predictor
from jettok.progress import show_progress
from jettok.readers.base import ReadOptions
from jettok.readers.formats import Paths
from jettok.simulation.profiles import describe_detector
from jettok.storage.inputs import find_input_files
from jettok.storage.jobs import Job, lock_output
from jettok.storage.parquet import read_table
from jettok.storage.predictions import PREDICTIONS_FORMAT
from jettok.storage.provenance import EVENT_RANGES_KEY
from jettok.storage.shard_builder import get_input_identities
from jettok.storage.workers import ProgressCallback, ignore_progress


def _describe_model(predictor: Predictor) -> dict[str, Any]:
    """What `jettok evaluate` needs to score stored predictions without the model."""
    config = predictor.model.config
    class_names = [config.id2label[index] for index in range(config.num_labels)] if predictor.is_classifier else None
    return {
        "name": Path(predictor.model.name_or_path).name,
        "label_column": config.label_column,
        "label_values": config.label_values,
        "class_names": class_names,
        "event_ranges": (config.trained_on or {}).get(EVENT_RANGES_KEY),
    }


def _describe_run(predictor: Predictor, inputs: Any) -> dict[str, Any]:
    """Return the output's settings. "plan" is a digest of everything that determines the rows."""
    model = predictor.model
    settings = {"format": PREDICTIONS_FORMAT, "version": __version__, "jets": asdict(predictor.definition)}
    settings |= asdict(predictor.decoding) | {"model": _describe_model(predictor)}
    digest = hashlib.sha256(repr((settings, inputs, model.config, getattr(model, "generation_config", None))).encode())
    for weight in model.state_dict().values():
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    return settings | {"plan": digest.hexdigest()[:16]}


def _run_job(
    job: Job, output: ParquetOutput | FriendOutput, settings: dict[str, Any], validate: Callable[[CutFlow], None] | None
) -> CutFlow:
    try:
        staged_input = output.stage_input(job, settings["plan"])
        cut_flow = staged_input.cut_flow
        if validate:
            validate(cut_flow)
        if output.requires_jets:
            cut_flow.require_jets()
        row_paths = predict_parts(job, staged_input, output.predictor, settings["plan"])
    except JettokError:
        if not any(job.staging_directory.glob("*.parquet")):  # Only predictions are worth keeping for a rerun.
            job.remove_staging()
        raise
    try:
        for path in row_paths:
            cut_flow.update(f"status: {status}" for status in read_table(path, ["status"])["status"].to_pylist())
        output.write(staged_input, row_paths, settings, job.progress)
    except BadFileError:  # A staged file is damaged, so a rerun must not reuse it.
        job.remove_staging()
        raise
    job.remove_staging()
    return cut_flow


def predict_files(
    paths: Paths,
    output_file: Path,
    predictor: Predictor,
    options: ReadOptions,
    progress: ProgressCallback = ignore_progress,
    workers: int = 1,
    scheduler: str | None = None,
    *,
    sources: Sequence[Any] | None = None,
    validate: Callable[[CutFlow], None] | None = None,
) -> CutFlow:
    """Write the predictions for each jet. Jets are found and clustered with `predictor.definition`.

    Args:
        output_file: Its suffix selects the format. It may replace earlier predictions, but no other file.
        sources: The opened `paths`, in place of `predictor.open_sources(paths, options)`.
        validate: Called with the cut flow after reading and before any prediction. It may raise a `JettokError`.
    """
    output_class = select_output_class(output_file)
    files = find_input_files(paths, output_file)
    if sources is None:
        sources = predictor.open_sources(files, options)
    output = output_class(output_file, sources, predictor)
    fingerprints = [getattr(source, "fingerprint", None) for source in sources]
    inputs = (options, describe_detector(options.detector), get_input_identities(files, options), fingerprints)
    settings = _describe_run(predictor, inputs)
    job = Job(output_file.with_name(f".{output_file.name}.parts"), progress, workers, scheduler)
    with lock_output(output_file, output_file.with_name(f".{output_file.name}.lock")):
        if (cut_flow := output.read_finished_cut_flow(json.loads(json.dumps(settings)))) is not None:
            return cut_flow
        return _run_job(job, output, settings, validate)


def write_predictions(
    paths: Paths,
    output_file: str | os.PathLike[str],
    model: str | Path = SHIPPED,
    *,
    workers: int = 1,
    scheduler: str | None = None,
    **options: Any,
) -> CutFlow:
    """Run `jettok predict`: the same call resumes after an interruption, and memory does not grow with the input.

    Args:
        paths: A file, directory or glob pattern, or a list of them.
        output_file: A `.parquet` file with a row for each jet, or a `.root` friend tree for one input ROOT file.
        model: A checkpoint directory or a Hub name.
        workers: The number of local processes.
        scheduler: The address of a Dask scheduler, in place of local processes.
        options: Those of the pipeline, such as `tags_only`, `samples`, `jet_collection` and `cut`.

    Returns:
        The counts of what was kept and dropped, and of each status.
    """
    require_type("output_file", output_file, str, os.PathLike)
    require_type("scheduler", scheduler, str, type(None))
    workers = require_integer("workers", workers, 1)
    predictor, read_options = create_predictor(load_checkpoint(model)[0], options)
    output_path = Path(output_file).expanduser()
    with show_progress("predicting") as bar:
        return predict_files(paths, output_path, predictor, read_options, bar.set_count, workers, scheduler)
