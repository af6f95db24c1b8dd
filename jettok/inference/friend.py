"""Arranges prediction rows as the entries of a friend tree. docs/analysis.md lists the branches.

Every entry of the input tree gets an entry, and every jet keeps its index, whether or not it has a row. A value that is
missing is NaN or -1. Indices count within the event.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from jettok.errors import JettokError
from jettok.inference.columns import is_predicted_column
from jettok.inference.inputs import AnnotatedSource
from jettok.inference.status import REMOVED_BY_CUT, encode_status
from jettok.jagged import Columns, Jagged
from jettok.physics.kinematics import P4, compute_mass, to_pt_eta_phi
from jettok.readers.base import split_range
from jettok.readers.root import RootReader
from jettok.storage.friend_tree import Basket
from jettok.storage.parquet import open_parquet, read_table
from jettok.storage.sources import FileSpan, Skipped, StoredJets
from jettok.trees.traversal import find_subtree_ends, get_leaf_mask

ENTRIES_PER_BASKET = 1000
EVENT_SCHEMA = pa.schema(dict.fromkeys(("entry", "event", "jet_count"), pa.int64()))
KINEMATIC_COLUMNS = ("pt", "eta", "phi", "mass")
OMITTED_COLUMNS = ("samples", "alternatives")  # several trees for each jet; they need Parquet
NO_INDEX = -1


def get_parent_reader(sources: Sequence[AnnotatedSource], output_file: Path) -> RootReader:
    """Return the reader of the tree that the friend is for. Any input but one ROOT file raises a `JettokError`."""
    readers = {}
    for source in (annotated.source for annotated in sources):
        if isinstance(source, Skipped):
            raise JettokError(f"{output_file}: a friend tree needs a readable input; {source.problem}")
        if not isinstance(source, FileSpan) or not isinstance(source.reader, RootReader):
            description = f"the shard {source.shard.path}" if isinstance(source, StoredJets) else source.reader.name
            raise JettokError(
                f"{output_file}: a friend tree follows the entries of a ROOT tree, and {description} has none; "
                "give the original ROOT file, or end the output's name in .parquet"
            )
        readers[source.reader.name] = source.reader
    if len(readers) > 1:
        raise JettokError(
            f"{output_file}: a friend tree belongs to one input file, got {len(readers)}; write one for each file and "
            "chain them in the same order, or end the output's name in .parquet"
        )
    [reader] = readers.values()
    return reader


def to_branch_suffixes(column_names: Iterable[str]) -> dict[str, str]:
    """Map each column to a name that ROOT's expressions accept. A class name may have any character."""
    column_by_suffix: dict[str, str] = {}
    for name in column_names:
        suffix = re.sub(r"\W", "_", name, flags=re.ASCII)
        if column_by_suffix.setdefault(suffix, name) != name:
            raise JettokError(
                f"the columns {column_by_suffix[suffix]!r} and {name!r} would both be the branch JettokJet_{suffix}; "
                "rename a class in the model's id2label, or end the output's name in .parquet"
            )
    return {name: suffix for suffix, name in column_by_suffix.items()}


def _scatter_values(values: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    """An array of `size` missing values, except for `values` at `indices`."""
    result = np.full(size, np.nan if values.dtype.kind == "f" else NO_INDEX, values.dtype)
    result[indices] = values
    return result


def _read_lists(rows: pa.Table, name: str) -> Jagged:
    """All fields of a column with a list of records for each jet."""
    fields = rows.schema.field(name).type.value_type
    dtypes = {field.name: np.float64 if pa.types.is_floating(field.type) else np.int64 for field in fields}
    return Jagged.from_arrow(rows[name], dtypes)


def _group_by_event(jets: Jagged, jet_index: np.ndarray, columns: Columns) -> Jagged:
    """A collection of 32-bit columns. `jet_index` is each item's flat index in `jets`, in ascending order."""
    counts = np.bincount(jets.row[jet_index], minlength=len(jets))
    dtypes = {name: np.float32 if values.dtype.kind == "f" else np.int32 for name, values in columns.items()}
    return Jagged.from_counts(counts, columns).astype(dtypes)


def _build_jet_columns(rows: pa.Table, jets: Jagged, row_jets: np.ndarray) -> Columns:
    statuses = rows["status"].combine_chunks().dictionary_encode()
    status_masks = np.array([encode_status(status) for status in statuses.dictionary.to_pylist()], np.int64)
    columns = {"status": np.full(jets.size, encode_status(REMOVED_BY_CUT))}
    columns["status"][row_jets] = status_masks[statuses.indices.to_numpy()]
    scores = rows.select([name for name in rows.column_names if name in KINEMATIC_COLUMNS or is_predicted_column(name)])
    scores = scores.flatten()  # a column for each tau mode
    names = [field.name for field in scores.schema if pa.types.is_floating(field.type)]
    for name, suffix in to_branch_suffixes(names).items():
        columns[suffix] = _scatter_values(scores[name].to_numpy(), row_jets, jets.size)
    return columns


def _build_constituents(rows: pa.Table, reco: Jagged, jets: Jagged, row_jets: np.ndarray) -> Jagged:
    is_leaf = get_leaf_mask(reco)
    jet_index = row_jets[reco.row[is_leaf]]
    columns = {"jet": jets.position[jet_index], "candidate": reco["candidate"][is_leaf]}
    if "origins" in rows.column_names:
        origins = _read_lists(rows, "origins")
        nodes = reco.starts[origins.row] + origins.columns.pop("node")
        columns |= {
            name: _scatter_values(values, nodes, reco.size)[is_leaf] for name, values in origins.columns.items()
        }
    return _group_by_event(jets, jet_index, columns)


def _build_nodes(trees: Jagged, reco: Jagged, jets: Jagged, row_jets: np.ndarray) -> Jagged:
    jet_index = row_jets[trees.row]
    p4 = trees.stack(P4)
    linked_nodes = np.flatnonzero(trees["constituent"] >= 0)
    candidates = reco["candidate"][(reco.starts[trees.row] + trees["constituent"])[linked_nodes]]
    columns = {
        "jet": jets.position[jet_index],
        "descendant_count": find_subtree_ends(trees) - np.arange(trees.size) - 1,
        "candidate": _scatter_values(candidates, linked_nodes, trees.size),
        **dict(zip(KINEMATIC_COLUMNS, (*to_pt_eta_phi(p4), compute_mass(p4)), strict=True)),
        **{name: values for name, values in trees.columns.items() if name not in (*P4, "constituent")},
    }
    nodes = _group_by_event(jets, jet_index, columns)
    root_positions = nodes.position - trees.position
    return nodes.replace(
        parent=np.where(trees["parent"] < 0, NO_INDEX, trees["parent"] + root_positions).astype(np.int32)
    )


def _build_basket(entries: range, events: pa.Table, rows: pa.Table) -> Basket:
    """`events` and `rows` are those that exist in `entries`."""
    event_index = events["entry"].to_numpy() - entries.start
    jet_counts = _scatter_values(events["jet_count"].to_numpy(), event_index, len(entries))
    jets = Jagged.from_counts(np.maximum(jet_counts, 0), {})
    row_jets = jets.starts[rows["entry"].to_numpy() - entries.start] + rows["jet"].to_numpy()
    reco = Jagged.from_arrow(rows["reco"], {"parent": np.int32, "candidate": np.int32})
    jet_columns = _build_jet_columns(rows, jets, row_jets)
    basket: Basket = {
        "Jettok_event": _scatter_values(events["event"].to_numpy(), event_index, len(entries)),
        "Jettok_was_read": jet_counts >= 0,
        "JettokConstituent": _build_constituents(rows, reco, jets, row_jets),
    }
    if "tree" in rows.column_names:
        trees = _read_lists(rows, "tree")
        basket["JettokNode"] = nodes = _build_nodes(trees, reco, jets, row_jets)
        has_tree = trees.counts > 0
        jet_columns["root_node"] = _scatter_values(
            nodes.position[trees.starts[has_tree]], row_jets[has_tree], jets.size
        )
    return basket | {"JettokJet": _group_by_event(jets, np.arange(jets.size), jet_columns)}


def _read_entry_ranges(paths: list[Path], columns: list[str], entry_ranges: list[range]) -> Iterator[pa.Table]:
    """Yield a table for each of the consecutive `entry_ranges`, from files whose rows are in order of `entry`."""
    tables = (read_table(path, columns) for path in paths)
    pending = next(tables)
    for entries in entry_ranges:
        while not len(pending) or pending["entry"][-1].as_py() < entries.stop:
            if (table := next(tables, None)) is None:
                break
            pending = pa.concat_tables([pending, table])
        row_count = np.searchsorted(pending["entry"].to_numpy(), entries.stop)
        yield pending.slice(0, row_count)
        pending = pending.slice(row_count)


def build_baskets(entry_count: int, event_paths: list[Path], row_paths: list[Path]) -> Iterator[tuple[range, Basket]]:
    """Yield all entries of the friend tree, in ranges.

    Args:
        entry_count: Of the input tree.
        event_paths: Parquet files with `EVENT_SCHEMA`, and a row for each event that was read.
        row_paths: Parquet files of predictions, which have one schema.
    """
    entry_ranges = split_range(range(entry_count), ENTRIES_PER_BASKET)
    with open_parquet(row_paths[0]) as file:
        names = [name for name in file.schema_arrow.names if is_predicted_column(name) and name not in OMITTED_COLUMNS]
    events = _read_entry_ranges(event_paths, EVENT_SCHEMA.names, entry_ranges)
    rows = _read_entry_ranges(row_paths, ["entry", "jet", "reco", "status", *KINEMATIC_COLUMNS, *names], entry_ranges)
    for entries in entry_ranges:
        yield entries, _build_basket(entries, next(events), next(rows))
