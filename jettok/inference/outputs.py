"""The output formats of `jettok predict`. Each stages the input that it needs, and assembles the predicted parts."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from jettok.cut_flow import CutFlow
from jettok.errors import BadFileError, JettokError
from jettok.inference.classifier import get_output_names
from jettok.inference.friend import EVENT_SCHEMA, build_baskets, get_parent_reader, to_branch_suffixes
from jettok.inference.inputs import AnnotatedSource
from jettok.inference.parts import StagedInput, split_source, stage_sources
from jettok.inference.predictor import Predictor
from jettok.inference.status import STATUS_REASONS
from jettok.storage.friend_tree import Basket, read_friend_metadata, verify_friend_tree, write_friend_tree
from jettok.storage.jobs import Job
from jettok.storage.parquet import CUT_FLOW_KEY, open_writer, read_footer, read_table, verify_checksums, write_table
from jettok.storage.predictions import PREDICTIONS_KEY, is_predictions_file
from jettok.storage.sources import Batches
from jettok.storage.workers import ProgressCallback


class ParquetOutput:
    """A row for each jet."""

    requires_jets = True

    def __init__(self, path: Path, sources: Sequence[Any], predictor: Predictor) -> None:
        self.path = path
        self.sources = sources
        self.predictor = predictor

    def read_finished_cut_flow(self, settings: dict[str, Any]) -> CutFlow | None:
        """Return the cut flow if the file holds the intact predictions of the run with `settings`."""
        footer = read_footer(self.path)
        if PREDICTIONS_KEY not in footer or json.loads(footer[PREDICTIONS_KEY]) != settings:
            return None
        try:
            verify_checksums(self.path)
        except BadFileError:
            return None
        return CutFlow(json.loads(footer[CUT_FLOW_KEY]))

    def stage_input(self, job: Job, plan_digest: str) -> StagedInput:
        return stage_sources(job, self.sources, self.predictor.batch_size, plan_digest)

    def write(
        self, staged_input: StagedInput, row_paths: list[Path], settings: dict[str, Any], progress: ProgressCallback
    ) -> None:
        footer = {PREDICTIONS_KEY: json.dumps(settings), CUT_FLOW_KEY: json.dumps(staged_input.cut_flow)}
        schema = read_table(row_paths[0]).schema.with_metadata(footer)
        with open_writer(self.path, schema) as writer:
            for path in row_paths:
                writer.write_table(read_table(path))


def _get_events_path(index_path: Path) -> Path:
    return index_path.with_suffix(".events")


def _split_source_with_events(source: AnnotatedSource, part_size: int, index_path: Path) -> None:
    """`split_source`, which also writes a row for each event that was read."""

    def read_batches() -> Batches:
        tables = [EVENT_SCHEMA.empty_table()]
        for events, jets, cut_flow in source.read_batches():
            if events is not None:
                tables.append(pa.table({name: events[name] for name in EVENT_SCHEMA.names}, EVENT_SCHEMA))
            yield jets, cut_flow
        write_table(_get_events_path(index_path), pa.concat_tables(tables))

    split_source(read_batches, part_size, index_path)


class FriendOutput:
    """A ROOT tree with an entry for each entry of the input tree. The methods are those of `ParquetOutput`."""

    requires_jets = False  # A chain of friends needs one for every input file.

    def __init__(self, path: Path, sources: Sequence[AnnotatedSource], predictor: Predictor) -> None:
        self.path = path
        self.sources = sources
        self.predictor = predictor
        self.parent_reader = get_parent_reader(sources, path)
        if predictor.is_classifier:  # Its class names are validated before the slow stage.
            to_branch_suffixes(get_output_names(predictor.model.config))

    def read_finished_cut_flow(self, settings: dict[str, Any]) -> CutFlow | None:
        metadata = read_friend_metadata(self.path)
        if metadata.get("settings") != settings:
            return None
        try:
            verify_friend_tree(self.path)
        except BadFileError:
            return None
        return CutFlow(metadata["cut_flow"])

    def stage_input(self, job: Job, plan_digest: str) -> StagedInput:
        return stage_sources(job, self.sources, self.predictor.batch_size, plan_digest, _split_source_with_events)

    def write(
        self, staged_input: StagedInput, row_paths: list[Path], settings: dict[str, Any], progress: ProgressCallback
    ) -> None:
        reader = self.parent_reader

        def build_baskets_with_progress() -> Iterator[Basket]:
            event_paths = [_get_events_path(path) for path in staged_input.index_paths]
            for entries, basket in build_baskets(reader.num_entries, event_paths, row_paths):
                yield basket
                progress(entries.stop, reader.num_entries)

        metadata = {
            "input": {"file": reader.name, "tree": reader.tree_path, "jet_collection": reader.options.jet_collection},
            "settings": settings,
            "cut_flow": staged_input.cut_flow,
            "status_bits": STATUS_REASONS,
        }
        write_friend_tree(self.path, build_baskets_with_progress(), metadata)


def select_output_class(path: Path) -> type[ParquetOutput | FriendOutput]:
    """Return the format for the suffix of `path`. An existing file must hold predictions in that format."""
    is_root = path.suffix.lower() == ".root"
    if path.exists() and not (read_friend_metadata(path) if is_root else is_predictions_file(path)):
        raise JettokError(f"{path}: it exists and does not hold predictions; choose a new file name")
    if not is_root and path.suffix.lower() not in ("", ".parquet", ".pq"):
        raise JettokError(f"{path}: unknown output format; end the name in .parquet, or in .root for a friend tree")
    return FriendOutput if is_root else ParquetOutput
