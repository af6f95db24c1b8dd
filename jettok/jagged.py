"""Lists of records as flat numpy columns, which numba loops accept and which avoid awkward's overhead per call.

A row is one list (an event or a jet). An item is one record in a list (a particle or a tree node).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import awkward as ak
import numpy as np
import pyarrow as pa

from jettok.errors import JettokError

Columns = dict[str, np.ndarray]
ALL_ITEMS = slice(None)


def counts_to_offsets(counts: np.ndarray | list[int]) -> np.ndarray:
    """Return the start index of each row, followed by the total item count; shape (n_rows + 1,)."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of `arange(start, start + count)` over all pairs of `starts` and `counts`."""
    offsets = counts_to_offsets(counts)
    indices = np.repeat(starts - offsets[:-1], counts)
    indices += np.arange(offsets[-1])
    return indices


@dataclass(frozen=True)
class Jagged:
    """Rows of variable length. Row `i` holds the items `offsets[i]:offsets[i + 1]` of every column.

    Args:
        offsets: Non-decreasing item indices that start at 0; shape (n_rows + 1,).
        columns: Arrays of shape (n_items,) by name.
    """

    offsets: np.ndarray
    columns: Columns

    @classmethod
    def from_counts(cls, counts: np.ndarray, columns: Columns) -> Self:
        """Split `columns` into rows of `counts` items."""
        return cls(counts_to_offsets(counts), columns)

    @classmethod
    def from_awkward(cls, array: ak.Array, dtypes: Mapping[str, type]) -> Self:
        """Convert the fields named in `dtypes` of lists of records. A missing list becomes an empty row."""
        offsets = np.zeros(1, np.int64)
        if len(array):
            # Works on the layout: each high-level awkward function takes longer than tokenizing a few jets.
            layout = array.layout
            if isinstance(layout, ak.contents.UnmaskedArray):  # `fill_none` would fill the next optional level too
                layout = layout.content
            elif layout.is_option:
                layout = ak.fill_none(array, [], axis=0).layout
            if layout.is_indexed:
                layout = layout.project()
            lists = layout.to_ListOffsetArray64(False)
            offsets = np.asarray(lists.offsets)
        if offsets[0] == offsets[-1]:  # Empty Python lists have no fields.
            return cls(np.zeros_like(offsets), {name: np.zeros(0, dtype) for name, dtype in dtypes.items()})
        items = lists.content[offsets[0] : offsets[-1]]
        if missing_fields := dtypes.keys() - set(items.fields):
            raise JettokError(f"the records lack the fields {', '.join(sorted(missing_fields))}")
        contents = dict(zip(items.fields, items.contents, strict=True)) if items.is_record else items
        columns = {
            name: contents[name].to_backend_array(False)[: len(items)].astype(dtype, copy=False)
            for name, dtype in dtypes.items()
        }
        return cls(offsets - offsets[0], columns)

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray, dtypes: Mapping[str, type]) -> Self:
        """Convert the fields named in `dtypes` of a list-of-struct column. A null list becomes an empty row."""
        lists = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        items = lists.flatten()
        columns = {name: items.field(name).to_numpy(False).astype(dtype) for name, dtype in dtypes.items()}
        return cls.from_counts(lists.value_lengths().fill_null(0).to_numpy(), columns)

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Return the rows of all `parts`, in order."""
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0].columns}
        return cls.from_counts(np.concatenate([part.counts for part in parts]), columns)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Concatenate the items of `parts` within each row. All parts have the same row count."""
        order = np.argsort(np.concatenate([part.row for part in parts]), kind="stable")
        columns = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0].columns}
        return cls.from_counts(np.sum([part.counts for part in parts], axis=0), columns)

    def to_awkward(self) -> ak.Array:
        """Return lists of records that share memory with the contiguous columns."""
        contents = [ak.contents.NumpyArray(np.ascontiguousarray(column)) for column in self.columns.values()]
        records = ak.contents.RecordArray(contents, list(self.columns))
        return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), records))

    def to_lists(self, name: str) -> list[list[int]]:
        """Return the column `name` as a Python list for each row."""
        values = self[name].tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def size(self) -> int:
        """The item count of all rows together."""
        return int(self.offsets[-1])

    @property
    def starts(self) -> np.ndarray:
        """The flat index of each row's first item; shape (n_rows,)."""
        return self.offsets[:-1]

    @cached_property
    def counts(self) -> np.ndarray:
        """The item count of each row; shape (n_rows,)."""
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def row(self) -> np.ndarray:
        """The row index of each item; shape (n_items,)."""
        return np.repeat(np.arange(len(self)), self.counts)

    @cached_property
    def position(self) -> np.ndarray:
        """The index of each item within its row; shape (n_items,)."""
        return np.arange(self.size) - self.offsets[self.row]

    def count(self, mask: np.ndarray) -> np.ndarray:
        """Count the true values of `mask`, of shape (n_items,), in each row."""
        return np.diff(np.searchsorted(np.flatnonzero(mask), self.offsets))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, of shape (n_items,), in each row."""
        return np.bincount(self.row, values, len(self))

    def max_by_row(self, values: np.ndarray) -> np.ndarray:
        """Return the maximum of `values`, of shape (n_items,), in each row; -inf for an empty row."""
        maxima = np.full(len(self), -np.inf)
        np.maximum.at(maxima, self.row, values)
        return maxima

    def find_first(self, mask: np.ndarray) -> np.ndarray:
        """Return the flat index of the first true value of `mask` in each row, or -1."""
        true_indices = np.append(np.flatnonzero(mask), self.size)
        first_indices = true_indices[np.searchsorted(true_indices, self.starts)]
        return np.where(first_indices < self.offsets[1:], first_indices, -1)

    def gather(self, items: np.ndarray, counts: np.ndarray) -> Self:
        """Select the flat indices `items`, and split them into new rows of `counts` items."""
        return self.from_counts(counts, {name: column[items] for name, column in self.columns.items()})

    def filter(self, mask: np.ndarray) -> Self:
        """Keep every row, and in it the items where `mask` is true."""
        return self.gather(np.flatnonzero(mask), self.count(mask))

    def take(self, rows: np.ndarray) -> Self:
        """Select rows by an index array or a boolean mask."""
        counts = self.counts[rows]
        return self.gather(concatenate_ranges(self.starts[rows], counts), counts)

    def replace(self, **columns: np.ndarray) -> Self:
        """Return a shallow copy with `columns` added or replaced."""
        return type(self)(self.offsets, self.columns | columns)

    def astype(self, dtypes: Mapping[str, type]) -> Self:
        """Select the columns named in `dtypes`, in that order, and cast them."""
        return type(self)(self.offsets, {name: self[name].astype(dtype, copy=False) for name, dtype in dtypes.items()})

    def stack(self, names: Iterable[str], items: np.ndarray | slice = ALL_ITEMS) -> np.ndarray:
        """Return the columns `names` at the index or mask `items`, as float64 of shape (n_items, n_names)."""
        return np.array([self[name][items] for name in names], np.float64).T
