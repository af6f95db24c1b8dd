"""The reader for padded arrays of constituents in .npy, .npz and HDF5 files, with a jet or an event in each row."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jettok.cut_flow import CutFlow
from jettok.errors import BadFileError, JettokError
from jettok.events import Events
from jettok.readers.array_branches import ArrayBranches, list_branches
from jettok.readers.array_files import MB, StoredArray, open_arrays, open_npy
from jettok.readers.array_layouts import StoredArrays, detect_layout
from jettok.readers.base import GEV_PER_UNIT, Reader, ReadOptions, split_range
from jettok.readers.candidates import convert_cms_columns, make_candidates
from jettok.readers.extra_branches import IDENTIFIER_BRANCHES, ExtraBranches
from jettok.readers.padded import split_padded_columns, to_class_labels

MAX_BATCH_BYTES = 32 * MB
MAX_BATCH_ROWS = 2048
ROWS_PER_RANGE = 50_000
VALIDATED_ROWS = 64  # converted when the reader is created, so that wrong options fail before any work


class ArrayReader(Reader):
    """Reads the layouts in `array_layouts`, with labels from the same file or from `options.labels`."""

    supported_options = ("label_branch", "keep_branches", "features")

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        if options.labels and options.label_branch:
            raise JettokError(f"labels={options.labels!r} and label_branch={options.label_branch!r} exclude each other")
        self.labels_path = Path(options.labels).resolve() if options.labels else None
        with self._open_arrays() as arrays:
            self.layout = detect_layout(arrays, options)
            self.row_is_jet = self.layout.row_is_jet
            for name in self.layout.unsupported_options:
                if value := getattr(options, name):
                    raise JettokError(f"{name}={value!r} is not supported for this file's layout")
            labels = self._open_labels(arrays)
            required_arrays = [arrays[name] for name in self.layout.array_names]
            if labels:
                required_arrays.append(labels)
            self.row_count = _count_rows(required_arrays, "jets" if self.row_is_jet else "events")
            row_bytes = sum(array.row_bytes for array in required_arrays)
            self.batch_size = min(MAX_BATCH_ROWS, MAX_BATCH_BYTES // row_bytes)
            self.source_by_branch, branch_layout = list_branches(arrays, self.layout)
            first_rows = range(min(self.row_count, self.batch_size, VALIDATED_ROWS))
            sample = ArrayBranches(arrays, self.source_by_branch, first_rows)
            events = self._read_events(sample, labels)
            self.extra_branches = ExtraBranches(self, sample, branch_layout)
            self.extra_branches.add_columns(events, sample)
            self.extra_fields = self.extra_branches.fields
            self.has_label = "label" in events.info or self.extra_branches.label_branch is not None

    @contextmanager
    def _open_arrays(self) -> Iterator[StoredArrays]:
        """Errors inside the context get the file's name."""
        try:
            with ExitStack() as stack:
                yield open_arrays(self.path, stack)
        except BadFileError:
            raise
        except JettokError as error:
            raise self.make_file_error(str(error)) from error

    def _open_labels(self, arrays: StoredArrays) -> StoredArray | None:
        if self.labels_path:
            return open_npy(self.labels_path, f"--labels {self.labels_path.name!r}")
        if self.options.label_branch:
            return None
        return next((arrays[name] for name in self.layout.label_names if name in arrays), None)

    def _read_events(self, branches: ArrayBranches, labels: StoredArray | None) -> Events:
        layout = self.layout
        padded_array, info = layout.unpack(*map(branches.read_array, layout.array_names))
        # `ExtraBranches` leaves the identifiers among the kept branches to the reader.
        kept_identifiers = [name for name in IDENTIFIER_BRANCHES if name in self.options.keep_branches]
        info |= branches.read_event_info(**{name: name for name in kept_identifiers})
        if labels:
            info["label"] = labels.read_rows(branches.entries)
        if "label" in info:
            info["label"] = to_class_labels(info["label"])
        constituents = split_padded_columns(padded_array, layout.columns)
        if layout.convention == "cms":
            constituents = convert_cms_columns(constituents)
        cut_flow = CutFlow()
        candidates = make_candidates(constituents, GEV_PER_UNIT[(self.options.units or layout.units).lower()], cut_flow)
        return Events(
            self.name,
            info,
            candidates,
            row_is_jet=layout.row_is_jet,
            cut_flow=cut_flow,
            has_verified_units=layout.has_verified_units,
        )

    def get_entry_ranges(self) -> list[range]:
        return split_range(range(self.row_count), ROWS_PER_RANGE)

    def read(self, entry_range: range) -> Iterator[Events | BadFileError]:
        with self._open_arrays() as arrays:
            labels = self._open_labels(arrays)
            for rows in split_range(entry_range, self.batch_size):
                branches = ArrayBranches(arrays, self.source_by_branch, rows)
                try:
                    yield self.extra_branches.add_columns(self._read_events(branches, labels), branches)
                except JettokError as error:
                    yield self.make_file_error(f"rows {rows.start} to {rows.stop - 1}: {error}")


def _count_rows(arrays: list[StoredArray], row_name: str) -> int:
    """Validate `arrays`, and return their common row count. `row_name` is for the error message."""
    constituents = arrays[0]
    for array in arrays:
        array.validate()
        if array.shape[0] != constituents.shape[0]:
            raise JettokError(
                f"{constituents.name} has {constituents.shape[0]} {row_name}, but {array.name} has shape {array.shape}"
            )
    if constituents.shape[0] <= 0:
        raise JettokError(f"{constituents.name} has no rows: its shape is {constituents.shape}")
    return constituents.shape[0]
