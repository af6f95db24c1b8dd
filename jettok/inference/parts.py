"""The two resumable stages of `jettok predict`.

The jets are first split into small parts in a staging directory, and each part is then predicted. So bad input shows
before the slow stage, which can spread over processes or a cluster.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import torch
from transformers.utils import logging

from jettok.cut_flow import CutFlow
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.jets.definition import JetDefinition
from jettok.storage.atomic import write_json
from jettok.storage.jobs import Job, Task
from jettok.storage.parquet import read_table, to_table, write_table
from jettok.storage.sources import Source, merge_batches, split_jets
from jettok.storage.workers import count_available_cores

PARTS_PER_BATCH = 8


class StagedInput(NamedTuple):
    """The result of the first stage.

    Args:
        index_paths: For each source, the output of `split_source`.
        definition_by_part: The parts in order. All have jets, or else there is one part, which defines the columns.
    """

    index_paths: list[Path]
    definition_by_part: dict[Path, JetDefinition | None]
    cut_flow: CutFlow


def _get_part_path(index_path: Path, part_index: int) -> Path:
    return index_path.with_suffix(f".{part_index}.jets")


def split_source(source: Source, part_size: int, index_path: Path) -> None:
    """Write a source's jets in parts of at most `part_size`, and then a summary of them to `index_path`."""
    total_cut_flow = CutFlow()
    jet_counts: list[int] = []
    for jets, cut_flow in merge_batches(source(), PARTS_PER_BATCH * part_size):
        total_cut_flow.merge(cut_flow)
        for part in split_jets(jets, part_size):
            write_table(_get_part_path(index_path, len(jet_counts)), to_table(part))
            jet_counts.append(len(part))
    write_json(index_path, {"jet_counts": jet_counts, "cut_flow": total_cut_flow})


def stage_sources(
    job: Job, sources: Sequence[Any], part_size: int, plan_digest: str, split: Callable[..., None] = split_source
) -> StagedInput:
    """Run the first stage. `split` has the signature of `split_source`."""
    tasks = [
        Task(f"{plan_digest} {part_size} {source_index}", partial(split, source, part_size), suffix=".json")
        for source_index, source in enumerate(sources)
    ]
    index_paths = job.run_tasks(tasks)
    cut_flow = CutFlow()
    definition_by_part = {}
    for source, index_path in zip(sources, index_paths, strict=True):
        index = json.loads(index_path.read_text())
        cut_flow.merge(index["cut_flow"])
        for part_index, jet_count in enumerate(index["jet_counts"]):
            if jet_count:
                definition_by_part[_get_part_path(index_path, part_index)] = source.jet_definition
    return StagedInput(index_paths, definition_by_part or {_get_part_path(index_paths[0], 0): None}, cut_flow)


def _predict_part(
    get_predictor: Callable[[], Predictor], definition: JetDefinition | None, part_path: Path, output_path: Path
) -> None:
    rows = get_predictor()(ak.from_arrow(read_table(part_path)), definition)
    write_table(output_path, to_table(rows))
    part_path.unlink()


@lru_cache(maxsize=1)
def _load_worker_predictor(name: str, decoding: Decoding, thread_count: int | None, plan_digest: str) -> Predictor:
    """`plan_digest` is in the cache key, so that a long-lived worker does not use weights that were replaced."""
    logging.disable_progress_bar()
    if thread_count:
        torch.set_num_threads(thread_count)
    return Predictor(load_checkpoint(name)[0], decoding)


def _make_predictor_loader(
    predictor: Predictor, job: Job, part_count: int, plan_digest: str
) -> Callable[[], Predictor]:
    worker_count = min(job.workers or 1, part_count)
    if worker_count == 1 and not job.scheduler:
        return lambda: predictor
    name = predictor.model.name_or_path
    if Path(name).exists():
        name = str(Path(name).resolve())
    thread_count = None if job.scheduler else max(count_available_cores() // worker_count, 1)
    return partial(_load_worker_predictor, name, predictor.decoding, thread_count, plan_digest)


def predict_parts(job: Job, staged_input: StagedInput, predictor: Predictor, plan_digest: str) -> list[Path]:
    """Run the second stage, and return the Parquet files of predictions in order."""
    get_predictor = _make_predictor_loader(predictor, job, len(staged_input.definition_by_part), plan_digest)
    tasks = [
        Task(part_path.name, partial(_predict_part, get_predictor, definition, part_path))
        for part_path, definition in staged_input.definition_by_part.items()
    ]
    return job.run_tasks(tasks)
