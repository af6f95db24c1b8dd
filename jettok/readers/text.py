"""Streams plain or compressed text files of events, one event at a time."""

import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from jettok.errors import BadFileError
from jettok.readers.base import format_path

CODEC_BY_SIGNATURE = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bz2", b"\xfd7zXZ\0": "xz"}
# A byte order mark, or the first character of a HepMC or LHE file next to a zero byte.
UTF16_START = re.compile(rb"\xff\xfe|\xfe\xff|[\r\nH<]\0|\0[\r\nH<]")
SIGNATURE_BYTES = 8
CHUNK_BYTES = 2**18
MAX_BLOCK_BYTES = 2**28


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(SIGNATURE_BYTES)


def detect_codec(path: Path) -> str | None:
    """Return the name of the file's compression codec, or None for an uncompressed file."""
    file_start = _read_signature(path)
    return next((codec for signature, codec in CODEC_BY_SIGNATURE.items() if file_start.startswith(signature)), None)


@contextmanager
def open_text(path: Path) -> Iterator[IO[bytes]]:
    """Open a file as decompressed bytes. Truncated or corrupt compressed data raises `OSError`."""
    if UTF16_START.match(_read_signature(path)):
        raise BadFileError(f"{format_path(path)}: the text is encoded in UTF-16; save it as UTF-8")
    codec = detect_codec(path)
    # pyarrow gets a file object, because it rejects paths that are not UTF-8.
    with path.open("rb") as file:
        try:
            if codec == "xz":
                with lzma.open(file) as stream:
                    yield stream
            else:
                yield pa.input_stream(file, compression=codec) if codec else file
        except (EOFError, lzma.LZMAError) as error:
            raise OSError(str(error)) from error


def iterate_blocks(path: Path, opener: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """Split a file before every occurrence of `opener`.

    Args:
        path: A plain or compressed file.
        opener: The bytes that start a block, such as an event's opening tag.
        offset: Where to start, in decompressed bytes.

    Yields:
        The offset and the content of each block. The first block need not start with `opener`.
    """
    with open_text(path) as stream:
        if stream.seekable():
            stream.seek(offset)
        else:
            for skipped_bytes in range(0, offset, CHUNK_BYTES):
                stream.read(min(CHUNK_BYTES, offset - skipped_bytes))
        buffer = bytearray()
        while chunk := stream.read(CHUNK_BYTES):
            search_start = max(len(buffer) - len(opener), 1)
            buffer += chunk
            while (block_size := buffer.find(opener, search_start)) >= 0:
                block = bytes(memoryview(buffer)[:block_size])
                del buffer[:block_size]
                yield offset, block
                offset += block_size
                search_start = 1
            if len(buffer) > MAX_BLOCK_BYTES:
                raise BadFileError(
                    f"{format_path(path)}: the event at byte {offset:,} exceeds the limit of {MAX_BLOCK_BYTES >> 20} MB"
                )
        block = bytes(buffer)
        buffer.clear()
        yield offset, block
