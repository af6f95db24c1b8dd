"""Splits Les Houches event files into chunks for Pythia to shower. Pythia parses the events themselves."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from jettok.errors import BadFileError
from jettok.readers.base import format_path, get_first_line
from jettok.readers.text import iterate_blocks

ROOT_START_TAG = b"<LesHouchesEvents"
ROOT_END_TAG = b"</LesHouchesEvents>"
INIT_END_TAG = b"</init>"
EVENT_TAG_PREFIX = b"<event"  # also the prefix of other tags, such as <eventgroup>
EVENT_START_TAG = re.compile(rb"<event[>\s]")
EVENT_END_TAG = b"</event>"
SUPPORTED_ROOT_TAG = re.compile(rb"""<LesHouchesEvents[^>]*version=["'][123]""")
MAX_HEADER_BYTES = 2**26


class LesHouchesFile:
    """A validated file. The constructor reads all of it, to count the events and to reject a damaged file.

    Args:
        path: A plain or compressed file.
        chunk_size: The maximum number of events in a chunk.
    """

    def __init__(self, path: Path, chunk_size: int) -> None:
        self.name = format_path(path)
        self.path = path.resolve(strict=True)
        self.chunk_size = chunk_size
        self.chunk_offsets = list[int]()  # in decompressed bytes
        self.event_count = 0
        blocks = iterate_blocks(path, EVENT_TAG_PREFIX)
        try:
            self.header = self._read_header(blocks)
            self._index_events(blocks)
        except OSError as error:
            raise self._make_error(
                f"cut off or damaged from event {self.event_count} on: {get_first_line(error)}"
            ) from error

    def _make_error(self, reason: str) -> BadFileError:
        return BadFileError(f"{self.name}: {reason}")

    def _read_header(self, blocks: Iterator[tuple[int, bytes]]) -> bytes:
        """Everything from the root tag to the first event. Pythia requires that tag on the first line."""
        _, first_block = next(blocks)
        if ROOT_START_TAG not in first_block:
            raise self._make_error("not a Les Houches event file: it has no <LesHouchesEvents> tag")
        parts = [first_block[first_block.index(ROOT_START_TAG) :]]
        header_size = len(parts[0])
        # Generator settings that are quoted in the header may contain the event tag, so it can span several blocks.
        while INIT_END_TAG not in parts[-1]:
            _, block = next(blocks, (0, b""))
            header_size += len(block)
            if not block or header_size > MAX_HEADER_BYTES:
                raise self._make_error("cut off or damaged in its header, which has no </init> tag")
            parts.append(block)
        header = b"".join(parts)
        if not SUPPORTED_ROOT_TAG.match(header):
            root_tag = header[:80].partition(b">")[0].decode(errors="replace")
            raise self._make_error(
                f"Pythia reads versions 1.0 to 3.0 of the format, but the file has {root_tag + '>'!r}"
            )
        after_init = header.partition(INIT_END_TAG)[2]
        if EVENT_END_TAG in after_init:
            raise self._make_error("event 0 (counting from 0) has no <event> tag")
        if ROOT_END_TAG in after_init:
            raise self._make_error("it holds no events")
        return header

    def _index_events(self, blocks: Iterator[tuple[int, bytes]]) -> None:
        block = b""
        for offset, block in blocks:
            is_event = EVENT_START_TAG.match(block) is not None
            end_tag_count = block.count(EVENT_END_TAG)
            if is_event:
                if not end_tag_count:
                    raise self._make_error(f"event {self.event_count} (counting from 0) is cut off")
                if self.event_count % self.chunk_size == 0:
                    self.chunk_offsets.append(offset)
                self.event_count += 1
            if end_tag_count > is_event:
                raise self._make_error(f"event {self.event_count} (counting from 0) has no <event> tag")
        if ROOT_END_TAG not in block:
            raise self._make_error(f"cut off after {self.event_count} events")
        if not self.event_count:
            raise self._make_error("it holds no events")

    def iterate_chunks(self, entries: range) -> Iterator[tuple[range, bytes]]:
        """Yield the entries and the content of each chunk, which is a complete file with Unix line endings.

        Args:
            entries: The events to include. `entries.start` must be a multiple of `chunk_size`.
        """
        blocks = iterate_blocks(self.path, EVENT_TAG_PREFIX, self.chunk_offsets[entries.start // self.chunk_size])
        events = (block.partition(EVENT_END_TAG)[0] for _, block in blocks if EVENT_START_TAG.match(block))
        for start in range(0, len(entries), self.chunk_size):
            chunk_entries = entries[start : start + self.chunk_size]
            body = b"".join(event + EVENT_END_TAG + b"\n" for event in islice(events, len(chunk_entries)))
            yield chunk_entries, (self.header + body + ROOT_END_TAG + b"\n").replace(b"\r\n", b"\n")
