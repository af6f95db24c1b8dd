"""Presents the arrays of a file as named branches, for `label_branch`, `keep_branches` and `features`.

A value for each row comes from an array of shape (n_rows,) as `name`, from column 2 of an array of shape (n_rows, k)
as `name_2`, and from a field of a table of jets as `field`. A value for each slot comes from a field of a table of
tracks as `tracks.field`, and from a column of a padded array that `columns` names `part_name`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import awkward as ak
import numpy as np

from jettok.events import RESERVED_FIELDS
from jettok.readers.array_layouts import Layout, StoredArrays
from jettok.readers.extra_branches import BranchLayout
from jettok.readers.padded import (
    EXTRA_COLUMN_PREFIX,
    NUMERIC_KINDS,
    get_numeric_fields,
    move_columns_last,
    parse_column_names,
)
from jettok.readers.root import Branches

MAX_COLUMN_BRANCHES = 256  # a wider array is not a table of per-jet variables


class BranchSource(NamedTuple):
    """Where a branch is stored.

    Args:
        array_name: The array.
        key: A field of its records, an index on its axis of columns, or None for the whole array.
        column_count: For a padded array, the length of its axis of columns.
    """

    array_name: str
    key: str | int | None = None
    column_count: int = 0


class ArrayBranches(Branches):
    """The branches of open `arrays` for the rows `entries`. Each array is read at most once."""

    def __init__(self, arrays: StoredArrays, source_by_name: Mapping[str, BranchSource], entries: range) -> None:
        super().__init__(source_by_name, entries)
        self.arrays = arrays
        self.rows_by_array: dict[str, np.ndarray] = {}

    def read_array(self, array_name: str) -> np.ndarray:
        """Return the rows `entries` of one array."""
        if array_name not in self.rows_by_array:
            self.arrays[array_name].validate()
            self.rows_by_array[array_name] = self.arrays[array_name].read_rows(self.entries)
        return self.rows_by_array[array_name]

    def __getitem__(self, name: str) -> ak.Array:
        array_name, key, column_count = self.by_name[name]
        values = self.read_array(array_name)
        if column_count:
            values = move_columns_last(values, column_count)
        if key is not None:
            values = values[key] if isinstance(key, str) else values[..., key]
        # Native byte order, and no half precision, which neither ROOT nor numba has.
        dtype = np.promote_types(values.dtype, np.float32 if values.dtype.kind == "f" else values.dtype)
        flat_values = ak.Array(values.astype(dtype).ravel())
        return flat_values if values.ndim == 1 else ak.unflatten(flat_values, np.full(len(values), values.shape[1]))


def _list_row_branches(arrays: StoredArrays, layout: Layout) -> dict[str, BranchSource]:
    sources = {}
    row_count = arrays[layout.array_names[0]].shape[0]
    for name, array in arrays.items():
        match array.shape:
            case (length,) if length == row_count and name in layout.array_names and array.dtype.names:
                for field in get_numeric_fields(array.dtype):
                    sources[field] = BranchSource(name, field)
                    if field in RESERVED_FIELDS:  # such as the jet's calibrated pT
                        sources[f"{name}.{field}"] = sources[field]
            case (length,) if length == row_count and array.dtype.kind in NUMERIC_KINDS:
                sources[name] = BranchSource(name)
            case (length, width) if length == row_count and array.dtype.kind in NUMERIC_KINDS:
                if width <= MAX_COLUMN_BRANCHES:
                    sources |= {f"{name}_{index}": BranchSource(name, index) for index in range(width)}
    return sources


def _list_candidate_branches(arrays: StoredArrays, layout: Layout) -> tuple[str, dict[str, BranchSource]]:
    """Return the common prefix of the branches with a value for each slot, and those branches."""
    name = layout.array_names[0]
    if fields := get_numeric_fields(arrays[name].dtype):
        return f"{name}.", {f"{name}.{field}": BranchSource(name, field) for field in fields}
    columns = parse_column_names(layout.columns) if layout.columns else []
    return EXTRA_COLUMN_PREFIX, {
        column: BranchSource(name, index, len(columns))
        for index, column in enumerate(columns)
        if column.startswith(EXTRA_COLUMN_PREFIX)
    }


def list_branches(arrays: StoredArrays, layout: Layout) -> tuple[dict[str, BranchSource], BranchLayout]:
    """Return the branches of a file by name, and what they describe."""
    prefix, candidate_sources = _list_candidate_branches(arrays, layout)
    size_branch_by_prefix = {prefix: next(iter(candidate_sources))} if candidate_sources else {}
    label_patterns = [pattern for name in layout.label_names for pattern in (name, f"{name}_[0-9]*")]
    branch_layout = BranchLayout(
        size_branch_by_prefix,
        default_label=layout.label_field,
        truth_patterns=(*layout.truth_patterns, *label_patterns),
    )
    return _list_row_branches(arrays, layout) | candidate_sources, branch_layout
