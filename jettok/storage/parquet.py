"""Parquet access for shards and predictions. Every page is written with a checksum and verified when read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from jettok.errors import BadFileError
from jettok.readers.base import get_first_line
from jettok.storage.atomic import write_atomically

CUT_FLOW_KEY = b"jettok.tally"
ROW_GROUP_SIZE = 1024  # jets; what a stream holds in memory for each open shard
PARQUET_MAGIC = b"PAR1"


def to_table(jets: ak.Array) -> pa.Table:
    """Convert to plain Arrow types, which `datasets` accepts."""
    table = ak.to_arrow_table(jets, extensionarray=False, list_to32=True, string_to32=True)
    return table.replace_schema_metadata()


@contextmanager
def open_writer(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    """Write `path` atomically. Only string columns are dictionary-encoded, since floats gain nothing from it."""
    options = {"use_dictionary": ["file", "status"], "compression": "lz4", "write_page_checksum": True}
    with (
        write_atomically(path) as temporary_path,
        pa.OSFile(os.fsencode(temporary_path), "wb") as stream,  # As a str, pyarrow accepts only UTF-8 names.
        pq.ParquetWriter(stream, schema, **options) as writer,
    ):
        yield writer


def write_table(path: Path, table: pa.Table) -> None:
    with open_writer(path, table.schema) as writer:
        writer.write_table(table)


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Open `path`. A read error inside the block becomes a `BadFileError` that names the file."""
    with pa.OSFile(os.fsencode(path)) as stream:
        try:
            yield pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, OSError) as error:
            raise BadFileError(f"{path}: damaged Parquet file ({get_first_line(error)})") from error


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    with open_parquet(path) as file:
        return file.read(columns)


def read_batches(path: Path, batch_size: int) -> Iterator[ak.Array]:
    with open_parquet(path) as file:
        yield from map(ak.from_arrow, file.iter_batches(batch_size))


def read_footer(path: Path) -> dict[bytes, bytes]:
    """Return the key-value metadata, which is empty if `path` is not a Parquet file."""
    if not path.is_file():
        return {}
    with path.open("rb") as stream:
        if stream.read(len(PARQUET_MAGIC)) != PARQUET_MAGIC:
            return {}
    with open_parquet(path) as file:
        return file.metadata.metadata or {}


def verify_checksums(path: Path) -> None:
    """Read every page, and raise a `BadFileError` if one is damaged."""
    with open_parquet(path) as file:
        for _ in file.iter_batches(ROW_GROUP_SIZE):
            pass
