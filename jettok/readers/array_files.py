"""Access to the arrays in .npy, .npz and HDF5 files, in row slices and with bounded memory. Nothing is unpickled."""

import io
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from jettok.errors import JettokError
from jettok.readers.base import get_first_line

NPY_SIGNATURE = b"\x93NUMPY"
NPZ_SIGNATURE = b"PK\x03\x04"

MB = 2**20
MAX_ROW_BYTES = MB
MAX_BLOCK_BYTES = 256 * MB  # of data that can only be decompressed whole
# Padded jets compress about 10-fold. An array beyond both limits holds no jets, but could yield billions of rows.
MAX_COMPRESSION_RATIO = 200
MAX_UNCHECKED_BYTES = 32 * MB
MAX_HEADER_BYTES = 2**14

# What numpy, zipfile and h5py raise for corrupt input.
LIBRARY_ERRORS = (
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def translate_library_errors(subject: str) -> Iterator[None]:
    """Turn the errors of reading a corrupt file into a `JettokError` that names `subject`."""
    try:
        yield
    except JettokError:
        raise
    except LIBRARY_ERRORS as error:
        raise JettokError(f"cannot read {subject} ({get_first_line(error)})") from error


def _has_overlapping_fields(dtype: np.dtype) -> bool:
    """h5py widens a float field whose description is corrupt, and crashes the process on reading such records."""
    spans = sorted((offset, offset + field.itemsize) for field, offset, *_ in (dtype.fields or {}).values())
    return any(stop > next_start for (_, stop), (next_start, _) in pairwise(spans))


class StoredArray:
    """An array in a file.

    Args:
        name: The array's name in error messages.
        source: A memory map or an HDF5 dataset.
        file_size: The size of its file, in bytes.
    """

    def __init__(self, name: str, source: Any, file_size: int) -> None:
        self.name = name
        self.source = source
        self.file_size = file_size
        self.shape: tuple[int, ...] = source.shape or ()  # None for an empty HDF5 dataset
        self.dtype: np.dtype = source.dtype

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def total_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def block_bytes(self) -> int:
        """The size of the smallest unit that the library decompresses."""
        chunk_shape = getattr(self.source, "chunks", None)
        return self.dtype.itemsize * math.prod(chunk_shape) if chunk_shape else 0

    def validate(self) -> None:
        """Raise a `JettokError` unless the array can be read in row slices with bounded memory."""
        description = f"{self.name}, of shape {self.shape},"
        if self.dtype.hasobject or not self.row_bytes or not self.shape:
            raise JettokError(f"{description} with dtype {self.dtype} is not an array of numbers")
        if _has_overlapping_fields(self.dtype):
            raise JettokError(f"{description} is damaged: the fields of its records overlap")
        if self.row_bytes > MAX_ROW_BYTES:
            raise JettokError(
                f"{description} has {self.row_bytes / MB:,.1f} MB in each row; the limit is {MAX_ROW_BYTES // MB} MB"
            )
        if self.total_bytes > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * self.file_size):
            raise JettokError(
                f"{description} expands to {self.total_bytes / MB:,.0f} MB from a file of {self.file_size:,} bytes; "
                f"the limit is {MAX_COMPRESSION_RATIO} times the file size. Save it without compression"
            )
        if self.block_bytes > MAX_BLOCK_BYTES:
            raise JettokError(
                f"{description} is stored in blocks of {self.block_bytes / MB:,.0f} MB; the limit is "
                f"{MAX_BLOCK_BYTES // MB} MB. Save it in C order (.npz) or with smaller chunks (HDF5)"
            )

    def read_rows(self, rows: range) -> np.ndarray:
        """Return the consecutive `rows` of the first axis. Call `validate` first."""
        with translate_library_errors(self.name):
            return np.asarray(self.source[rows.start : rows.stop])

    def read_text_attribute(self, name: str) -> bytes:
        """Return the raw bytes of an HDF5 string attribute, or b"" if there is none."""
        with translate_library_errors(f"the attribute {name} of {self.name}"):
            value = getattr(self.source, "attrs", {}).get(name)
        return value if isinstance(value, bytes) else b""


class _ZipMember:
    """An array in a .npz file that supports row slices. `np.load` would decompress all of it."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        # zipfile does not bound the output of other codecs, and numpy never writes them.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{info.filename} has the zip compression method {info.compress_type}, not deflate")
        self.archive = archive
        self.info = info
        with archive.open(info) as stream:
            header = io.BytesIO(stream.read(MAX_HEADER_BYTES))
        is_version_1 = np.lib.format.read_magic(header) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        self.shape, self.is_fortran_order, self.dtype = read_header(header)
        self.data_offset = header.tell()
        self.chunks = self.shape if self.is_fortran_order else None  # In Fortran order, a row spans the whole array.

    @cached_property
    def _stream(self) -> Any:
        expected_size = self.data_offset + self.dtype.itemsize * math.prod(self.shape)
        if self.info.file_size != expected_size:
            raise ValueError(f"its header declares {expected_size} bytes, but it has {self.info.file_size}")
        return self.archive.open(self.info)

    @cached_property
    def _whole_array(self) -> np.ndarray:
        return np.lib.format.read_array(self._stream, allow_pickle=False)

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self.is_fortran_order:
            return self._whole_array[rows]
        row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        row_count = rows.stop - rows.start
        start = self.data_offset + rows.start * row_bytes
        # zipfile verifies the checksum at a member's end, unless a seek has skipped uncompressed data.
        if rows.stop == self.shape[0] and self.info.compress_type == zipfile.ZIP_STORED:
            with self.archive.open(self.info) as stream:
                while stream.read(MB):
                    pass
        self._stream.seek(start)
        data = self._stream.read(row_count * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(row_count, *self.shape[1:])


def open_npy(path: Path, name: str) -> StoredArray:
    """Memory-map a .npy file. `name` is for error messages."""
    with translate_library_errors(f"{name} as an array of numbers"):
        array = np.lib.format.open_memmap(path, "r")
        file_size = path.stat().st_size
    if extra_bytes := file_size - array.offset - array.nbytes:
        raise JettokError(
            f"{name} of shape {array.shape} is followed by {extra_bytes:,} bytes; save one array per file"
        )
    return StoredArray(name, array, file_size)


def _open_zip_members(path: Path, stack: ExitStack) -> dict[str, Any]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    infos = [info for info in archive.infolist() if info.filename.endswith(".npy")]
    return {info.filename.removesuffix(".npy"): _ZipMember(archive, info) for info in infos}


def _open_hdf5_datasets(path: Path, stack: ExitStack) -> dict[str, Any]:
    import h5py
    import hdf5plugin  # noqa: F401  (registers Blosc, which the top tagging set uses)

    datasets = {}

    def add_dataset(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            datasets[str(name)] = node

    stack.enter_context(h5py.File(path, locking=False)).visititems(add_dataset)
    return datasets


def open_arrays(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """Return the arrays of a .npy, .npz or HDF5 file by name. They are readable until `stack` closes."""
    with translate_library_errors("the file as arrays of numbers"):
        with path.open("rb") as stream:
            signature = stream.read(len(NPY_SIGNATURE))
        if signature.startswith(NPY_SIGNATURE):
            return {"array": open_npy(path, "the array")}
        open_sources = _open_zip_members if signature.startswith(NPZ_SIGNATURE) else _open_hdf5_datasets
        file_size = path.stat().st_size
        return {name: StoredArray(name, source, file_size) for name, source in open_sources(path, stack).items()}
