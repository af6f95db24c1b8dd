"""Jet shards: plain Parquet files whose footer holds the format version, the settings and a summary of the jets.

Format 2 added the jet definition's columns, and histograms and event ranges in the footer. Format 1 is migrated when
it is read. So is a shard whose reco nodes lack the optional field `candidate`.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa

from jettok import __version__
from jettok.cut_flow import CutFlow
from jettok.errors import BadFileError
from jettok.events import JET_FIELDS, ExtraFields
from jettok.jets.builder import READY_MADE
from jettok.jets.definition import DEFINITION_COLUMNS, JetDefinition
from jettok.storage.coverage import Coverage, Histograms, measure_jets
from jettok.storage.parquet import (
    CUT_FLOW_KEY,
    ROW_GROUP_SIZE,
    open_parquet,
    open_writer,
    read_footer,
    read_table,
    to_table,
)
from jettok.storage.provenance import EventRangeBuilder
from jettok.trees.schema import NO_CANDIDATE, RECO_DTYPES

SHARD_FORMAT = 2
SETTINGS_KEY = b"jettok"
COVERAGE_KEY = b"jettok.coverage"
HISTOGRAMS_KEY = b"jettok.histograms"
EVENT_RANGES_KEY = b"jettok.event_ranges"


class SummaryBuilder:
    """Accumulates what a footer stores about the jets."""

    def __init__(self) -> None:
        self.coverage = Coverage()
        self.histograms = Histograms()
        self.event_ranges = EventRangeBuilder()

    def add_jets(self, jets: ak.Array) -> None:
        coverage, histograms = measure_jets(jets)
        self.coverage += coverage
        self.histograms += histograms
        self.event_ranges.add_jets(jets)


def write_shard(path: Path, batches: Iterable[tuple[ak.Array, CutFlow]], settings: dict[str, Any]) -> CutFlow:
    """Write one or more batches of jets atomically, and return their merged cut flow, which the footer also holds."""
    total_cut_flow = CutFlow()
    summary = SummaryBuilder()
    buffered_tables: list[pa.Table] = []
    writer = None
    with ExitStack() as stack:
        for jets, cut_flow in batches:
            total_cut_flow.merge(cut_flow)
            summary.add_jets(jets)
            buffered_tables.append(to_table(jets))
            writer = writer or stack.enter_context(open_writer(path, buffered_tables[0].schema))
            if sum(map(len, buffered_tables)) >= ROW_GROUP_SIZE:
                table = pa.concat_tables(buffered_tables)
                row_count = len(table) - len(table) % ROW_GROUP_SIZE
                writer.write_table(table[:row_count], ROW_GROUP_SIZE)
                buffered_tables = [table[row_count:]]
        if writer is None:
            raise ValueError(f"batches is empty, so the shard {path} has no schema")
        if sum(map(len, buffered_tables)):
            writer.write_table(pa.concat_tables(buffered_tables))
        footer = {
            SETTINGS_KEY: settings | {"format": SHARD_FORMAT, "version": __version__},
            CUT_FLOW_KEY: total_cut_flow,
            COVERAGE_KEY: asdict(summary.coverage),
            HISTOGRAMS_KEY: vars(summary.histograms),
            EVENT_RANGES_KEY: summary.event_ranges.format_ranges(),
        }
        writer.add_key_value_metadata({key: json.dumps(value) for key, value in footer.items()})
    return total_cut_flow


def is_shard(path: Path) -> bool:
    return SETTINGS_KEY in read_footer(path)


def add_constant_columns(table: pa.Table, values: dict[str, float]) -> pa.Table:
    """Insert float64 columns after `weight`, where `build_jets` has those of the jet definition."""
    for index, (name, value) in enumerate(values.items(), table.column_names.index("weight") + 1):
        table = table.add_column(index, pa.field(name, pa.float64(), nullable=False), [np.full(len(table), value)])
    return table


def _add_candidate_field(table: pa.Table) -> pa.Table:
    """Append `candidate` to the fields of the reco nodes, as unknown."""
    column_field = table.field("reco")
    trees = table["reco"].combine_chunks()
    nodes = trees.values
    candidate = pa.array(np.full(len(nodes), NO_CANDIDATE, np.int32))
    fields = [*nodes.type, pa.field("candidate", pa.int32(), nullable=False)]
    nodes = pa.StructArray.from_arrays([*nodes.flatten(), candidate], fields=fields)
    list_type = pa.list_(column_field.type.value_field.with_type(nodes.type))
    trees = pa.ListArray.from_arrays(trees.offsets, nodes, list_type)
    return table.set_column(table.column_names.index("reco"), column_field.with_type(list_type), trees)


class Shard:
    """A shard on disk. The constructor reads only its footer."""

    def __init__(self, path: Path) -> None:
        footer = read_footer(path)
        if SETTINGS_KEY not in footer:
            raise BadFileError(f"{path}: not a jet shard; make shards with `jettok convert` or `jettok simulate`")
        self.path = path
        try:
            self.settings: dict[str, Any] = json.loads(footer[SETTINGS_KEY])
            if self.settings["format"] > SHARD_FORMAT:
                raise BadFileError(
                    f"{path}: shard format {self.settings['format']} is newer than this jettok reads "
                    f"({SHARD_FORMAT}); upgrade jettok"
                )
            self.definition = JetDefinition(**self.settings["jets"])
            self.cut_flow = CutFlow(json.loads(footer[CUT_FLOW_KEY]))
            self.coverage = Coverage(**json.loads(footer[COVERAGE_KEY]))
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise BadFileError(f"{path}: damaged shard footer ({error!r})") from error
        with open_parquet(path) as file:
            self.num_jets: int = file.metadata.num_rows
            self.stored_schema = file.schema_arrow.remove_metadata()

    @property
    def has_label(self) -> bool:
        return "label" in self.stored_schema.names

    @property
    def is_ready_made(self) -> bool:
        """Whether the input held jets rather than events, so that their radius and pT cut are unknown.

        The jets of a `jet_collection` are ready-made unless they have truth trees, whose cone is their stated radius.
        """
        has_jet_collection = self.settings.get("convert", {}).get("jet_collection")
        return bool(self.cut_flow[READY_MADE] or (has_jet_collection and not self.coverage.with_truth))

    @property
    def _reco_fields(self) -> list[str]:
        return self.stored_schema.field("reco").type.value_type.names

    @property
    def has_candidate(self) -> bool:
        """Whether the stored reco nodes have the field `candidate`."""
        return "candidate" in self._reco_fields

    @property
    def extra_fields(self) -> ExtraFields:
        jet_dtypes = {
            column.name: np.dtype(column.type.to_pandas_dtype()).name
            for column in sorted(self.stored_schema, key=lambda column: column.name)
            if column.name not in JET_FIELDS and pa.types.is_primitive(column.type)
        }
        return ExtraFields(jet_dtypes, tuple(sorted(set(self._reco_fields) - {*RECO_DTYPES, "candidate"})))

    @property
    def missing_columns(self) -> dict[str, float]:
        """The constant columns that migration from format 1 adds."""
        if set(DEFINITION_COLUMNS) <= set(self.stored_schema.names):
            return {}
        return {name: values.item() for name, values in self.definition.to_columns(1, self.is_ready_made).items()}

    @property
    def schema(self) -> pa.Schema:
        """The schema after migration."""
        return self.migrate_table(self.stored_schema.empty_table()).schema

    def migrate_table(self, table: pa.Table) -> pa.Table:
        """Convert rows with the `stored_schema` to the current format."""
        table = add_constant_columns(table, self.missing_columns)
        return table if self.has_candidate else _add_candidate_field(table)

    def read_columns(self, *names: str) -> pa.Table:
        return read_table(self.path, list(names))

    def read(self, batch_size: int = 4 * ROW_GROUP_SIZE) -> Iterator[ak.Array]:
        with open_parquet(self.path) as file:
            for batch in file.iter_batches(batch_size):
                yield ak.from_arrow(self.migrate_table(pa.table(batch)))

    def read_summary(self) -> tuple[Histograms, list[str]]:
        """Return the histograms and the event ranges. For format 1, this reads all jets."""
        footer = read_footer(self.path)
        if HISTOGRAMS_KEY in footer:
            return Histograms.from_json(json.loads(footer[HISTOGRAMS_KEY])), json.loads(footer[EVENT_RANGES_KEY])
        summary = SummaryBuilder()
        for jets in self.read():
            summary.add_jets(jets)
        return summary.histograms, summary.event_ranges.format_ranges()
