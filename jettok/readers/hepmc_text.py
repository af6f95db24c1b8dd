"""The reader for HepMC 2 and 3 text, plain or compressed."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from jettok.errors import BadFileError
from jettok.events import Events
from jettok.readers.base import ReadOptions, get_first_line
from jettok.readers.hepmc import EVENTS_PER_BATCH, EVENTS_PER_RANGE, HepMCReader, slice_range
from jettok.readers.hepmc_event import LISTING_MARKER, HepMCEvent, parse_event, validate_listing_header
from jettok.readers.text import detect_codec, iterate_blocks

EVENT_START = b"\nE "
MAX_BATCH_PARTICLES = 1_000_000
MAX_CONSECUTIVE_ERRORS = 100
UNKNOWN_EVENT_COUNT = 2**62


class HepMCTextReader(HepMCReader):
    """Indexes a plain file into entry ranges. A compressed file is one range, because it has no random access."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._validate_header()
        self.range_offsets = [0]  # in bytes
        self.event_count = UNKNOWN_EVENT_COUNT
        if detect_codec(path) is None:
            blocks = iterate_blocks(path, EVENT_START)
            event_offsets = np.fromiter((offset for offset, text in blocks if text.startswith(EVENT_START)), np.int64)
            self.range_offsets += event_offsets[EVENTS_PER_RANGE::EVENTS_PER_RANGE].tolist()
            self.event_count = len(event_offsets)
            if not self.event_count:
                raise self.make_file_error("the HepMC listing has no events: no line starts with 'E '")

    def _validate_header(self) -> None:
        """Check the text before the first event."""
        try:
            _, header = next(iterate_blocks(self.path, EVENT_START))
        except OSError as error:
            raise self.make_file_error(f"truncated or corrupt at its start: {get_first_line(error)}") from error
        if b"\rE " in header:
            raise self.make_file_error("its lines end with a carriage return alone; save it with LF or CRLF")
        try:
            validate_listing_header(header)
        except ValueError as error:
            raise self.make_file_error(str(error)) from error

    def get_entry_ranges(self) -> list[range]:
        if self.event_count == UNKNOWN_EVENT_COUNT:
            return [range(UNKNOWN_EVENT_COUNT)]
        return slice_range(range(self.event_count), EVENTS_PER_RANGE)

    def _parse_range(self, entry_range: range) -> Iterator[tuple[int, HepMCEvent | BadFileError]]:
        """Yield each entry with its event or its error. A corrupt compressed stream ends the range with an error."""
        offset = self.range_offsets[entry_range.start // EVENTS_PER_RANGE]
        texts = (text for _, text in iterate_blocks(self.path, EVENT_START, offset) if text.startswith(EVENT_START))
        entry = entry_range.start
        try:
            for text, next_text in islice(pairwise(chain(texts, [b""])), len(entry_range)):
                yield entry, self._parse_entry(entry, text, is_last=not next_text)
                entry += 1
        except OSError as error:
            reason = f"truncated or corrupt from event {entry} (counting from 0) on: {get_first_line(error)}"
            yield entry, self.make_file_error(reason)

    def _parse_entry(self, entry: int, text: bytes, is_last: bool) -> HepMCEvent | BadFileError:
        try:
            # `EVENT_START` includes the newline that ends the previous event.
            if is_last and LISTING_MARKER not in text and not text.rstrip(b" \t").endswith(b"\n"):
                raise ValueError("the file has no END_EVENT_LISTING line, and its last line has no newline")
            return parse_event(text)
        except (ValueError, OverflowError) as error:
            reason = f"event {entry} (counting from 0) is truncated or corrupt: {get_first_line(error)}"
            return self.make_file_error(reason)

    def read(self, entry_range: range) -> Iterator[Events | BadFileError]:
        batch: dict[int, HepMCEvent] = {}
        particle_count = 0
        consecutive_errors = 0
        for entry, event in self._parse_range(entry_range):
            if isinstance(event, BadFileError):
                yield event
                consecutive_errors += 1
            else:
                batch[entry] = event
                particle_count += len(event.particles["pid"])
                consecutive_errors = 0
            if consecutive_errors == MAX_CONSECUTIVE_ERRORS:
                last_entry = "the end" if entry_range.stop == UNKNOWN_EVENT_COUNT else entry_range.stop - 1
                yield self.make_file_error(
                    f"events {entry + 1} to {last_entry} were not read after {consecutive_errors} corrupt ones in a row"
                )
                break
            if batch and ((entry + 1) % EVENTS_PER_BATCH == 0 or particle_count >= MAX_BATCH_PARTICLES):
                yield self.build_events(batch)
                batch = {}
                particle_count = 0
        if batch:
            yield self.build_events(batch)
