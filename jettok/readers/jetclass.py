"""JetClass and JetClass-II, as ROOT or Parquet: one jet per row, with a label and no generator record."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jettok.cut_flow import CutFlow
from jettok.errors import BadFileError
from jettok.events import Events
from jettok.physics import pdg
from jettok.physics.kinematics import P4
from jettok.readers.base import Reader, ReadOptions, get_first_line
from jettok.readers.candidates import make_candidates
from jettok.readers.extra_branches import BranchLayout, ExtraBranches
from jettok.readers.root import MAX_BATCH_ENTRIES, Branches, RootReader

PREFIX = "part_"
PID_BY_FLAG = {
    "isElectron": pdg.ELECTRON,
    "isMuon": pdg.MUON,
    "isPhoton": pdg.PHOTON,
    "isChargedHadron": pdg.PION,
    "isNeutralHadron": pdg.K_LONG,
}
BRANCH_BY_COLUMN = {name: name for name in (*P4, "charge", "pid", *PID_BY_FLAG)} | {
    "d0": "d0val",
    "d0_err": "d0err",
    "dz": "dzval",
    "dz_err": "dzerr",
}
# JetClass's one-hot labels, in the order of its class numbers.
LABEL_FLAGS = [f"label_{name}" for name in ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")]
LABEL_BRANCHES = ("jet_label", "label")
ROWS_PER_RANGE = 25_000
BRANCH_LAYOUT = BranchLayout({PREFIX: f"{PREFIX}px"}, truth_patterns=("label*", "jet_label", "aux_*", "gen*"))


def _has_constituents(branches: Branches) -> bool:
    return all(PREFIX + name in branches for name in P4)


def _has_label(branches: Branches) -> bool:
    return any(name in branches for name in LABEL_BRANCHES) or all(name in branches for name in LABEL_FLAGS)


def _validate_collection(reader: Reader) -> None:
    if reader.options.collection not in (None, "", "part"):
        raise reader.make_file_error(
            f"collection={reader.options.collection!r} does not exist: JetClass has only the {PREFIX}* columns"
        )


def _read_labels(branches: Branches) -> np.ndarray:
    """Read each jet's class number. It is -1 if no flag is set."""
    for name in LABEL_BRANCHES:
        if name in branches:
            return ak.to_numpy(branches[name]).astype(np.int64)
    flags = np.array([ak.to_numpy(branches[name]) != 0 for name in LABEL_FLAGS])
    return np.where(flags.any(axis=0), flags.argmax(axis=0), -1)


def _read_jets(reader: Reader, branches: Branches) -> Events:
    constituents = branches.read_jagged(PREFIX, BRANCH_BY_COLUMN)
    if {"charge", *PID_BY_FLAG} <= constituents.columns.keys():
        pid = np.select([constituents[flag] != 0 for flag in PID_BY_FLAG], list(PID_BY_FLAG.values()), 0)
        constituents = constituents.replace(pid=pid)
    info = branches.read_event_info()
    if reader.has_label and not reader.options.label_branch:
        info["label"] = _read_labels(branches)
    cut_flow = CutFlow()
    candidates = make_candidates(constituents, reader.options.gev_per_unit, cut_flow)
    return Events(reader.name, info, candidates, row_is_jet=True, cut_flow=cut_flow)


class JetClassReader(RootReader):
    row_is_jet = True
    entries_per_range = ROWS_PER_RANGE
    branch_layout = BRANCH_LAYOUT

    @staticmethod
    def matches_tree(tree_name: str, branches: Branches) -> bool:
        return _has_constituents(branches)

    def select_branches(self, branches: Branches) -> None:
        _validate_collection(self)
        self.has_label = _has_label(branches)

    def read_events(self, branches: Branches) -> Events:
        return _read_jets(self, branches)


class _ArrowBranches(Branches):
    """The columns of one Arrow record batch."""

    def __getitem__(self, name: str) -> ak.Array:
        return ak.from_arrow(pa.table([self.by_name[name]], [name]))[name]


class JetClassParquetReader(Reader):
    row_is_jet = True
    supported_options = RootReader.supported_options

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        try:
            with path.open("rb") as stream:  # pyarrow accepts only UTF-8 paths
                metadata = pq.read_metadata(stream)
        except (pa.ArrowException, OSError) as error:
            raise self.make_file_error(f"cut-off or damaged Parquet file ({get_first_line(error)})") from error
        schema = metadata.schema.to_arrow_schema()
        names = schema.names
        branches = Branches(dict.fromkeys(names))
        if "reco" in branches:
            raise self.make_file_error(
                "it holds predictions, or jets that were saved again, and lacks a shard's settings. In Python, "
                "ak.from_parquet opens it for the tokenizer, the pipeline or PackedJets"
            )
        if not _has_constituents(branches):
            raise self.make_file_error(
                f"no constituents: expected the Parquet columns {', '.join(PREFIX + name for name in P4)}; "
                f"got {', '.join(names):.200}"
            )
        if not metadata.num_rows:
            raise self.make_file_error("the Parquet file has no rows")
        _validate_collection(self)
        empty_columns = dict(zip(names, schema.empty_table().columns, strict=True))
        self.extra_branches = ExtraBranches(self, _ArrowBranches(empty_columns), BRANCH_LAYOUT)
        self.extra_fields = self.extra_branches.fields
        self.has_label = _has_label(branches) or options.label_branch is not None
        used_names = {*(PREFIX + branch for branch in BRANCH_BY_COLUMN.values()), *LABEL_FLAGS, *LABEL_BRANCHES}
        used_names |= {*self.extra_fields.jet_dtypes, *options.features, options.label_branch or ""}
        self.column_names = [name for name in names if name in used_names]
        group_sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        self.group_offsets = np.cumsum([0, *group_sizes])

    def get_entry_ranges(self) -> list[range]:
        """Join whole row groups into ranges of at least `ROWS_PER_RANGE` rows, except for the last range."""
        row_count = self.group_offsets[-1]
        boundaries = [0]
        for offset in self.group_offsets[1:].tolist():
            if offset - boundaries[-1] >= ROWS_PER_RANGE or offset == row_count > boundaries[-1]:
                boundaries.append(offset)
        return [range(start, stop) for start, stop in pairwise(boundaries)]

    def read(self, entry_range: range) -> Iterator[Events | BadFileError]:
        row_groups = range(*np.searchsorted(self.group_offsets, [entry_range.start, entry_range.stop]))
        start = entry_range.start
        try:
            with self.path.open("rb") as stream, pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20) as file:
                for batch in file.iter_batches(MAX_BATCH_ENTRIES, row_groups, self.column_names):
                    rows = range(start, min(start + len(batch), entry_range.stop))
                    branches = _ArrowBranches({name: batch[name][: len(rows)] for name in self.column_names}, rows)
                    yield self.extra_branches.add_columns(_read_jets(self, branches), branches)
                    start = rows.stop
                    if start == entry_range.stop:
                        break
        except (pa.ArrowException, OSError) as error:
            yield self.make_file_error(f"cannot read rows {start} to {entry_range.stop - 1} ({get_first_line(error)})")
