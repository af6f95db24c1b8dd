"""Sources of jets. Each can be pickled, and yields the same jets in any process."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import awkward as ak
import numpy as np

from jettok.cut_flow import KEPT, SKIPPED, CutFlow
from jettok.cuts import select_jets
from jettok.errors import BadFileError, JettokError
from jettok.events import CANDIDATE_FIELDS, Events, ExtraFields
from jettok.jagged import Columns, Jagged
from jettok.jets.builder import build_jets
from jettok.jets.definition import JetDefinition
from jettok.readers.base import Reader
from jettok.readers.padded import NO_LABEL
from jettok.simulation.detector import apply_detector
from jettok.storage.event_limit import EventLimit
from jettok.storage.shards import Shard

Batches = Iterator[tuple[ak.Array, CutFlow]]
EventBatches = Iterator[tuple[Columns | None, ak.Array, CutFlow]]
Source = Callable[[], Batches]


def _add_missing_labels(jets: ak.Array, with_label: bool) -> ak.Array:
    """If any input has labels, the jets of the others get `NO_LABEL`, so that all have the same columns."""
    if not with_label or "label" in jets.fields:
        return jets
    return ak.with_field(jets, np.full(len(jets), NO_LABEL), "label")


def make_empty_jets(with_label: bool, extra_fields: ExtraFields) -> ak.Array:
    """Return an array of length 0 that has all the fields of an input's jets."""
    feature_names = extra_fields.feature_names
    no_entries = np.zeros(0, np.int64)
    candidates = Jagged.from_counts(no_entries, dict.fromkeys((*CANDIDATE_FIELDS, *feature_names), np.zeros(0)))
    event_fields = {name: np.zeros(0, dtype) for name, dtype in extra_fields.jet_dtypes.items()}
    events = Events("", {"entry": no_entries}, candidates, event_fields=event_fields, feature_names=feature_names)
    jets, _ = build_jets(events, JetDefinition())
    return _add_missing_labels(jets, with_label)


def _keep_jets(jets: ak.Array, is_kept: np.ndarray, reason: str, cut_flow: CutFlow) -> ak.Array:
    """Apply the mask `is_kept`, and move the other jets from the kept count of `cut_flow` to that of `reason`."""
    dropped_count = np.sum(~is_kept)
    cut_flow.drop("jets", reason, dropped_count)
    cut_flow.add("jets", KEPT, -dropped_count)
    return ak.to_packed(jets[is_kept]) if dropped_count else jets


def _apply_cut(jets: ak.Array, cut: str | None, cut_flow: CutFlow) -> ak.Array:
    if cut is None:
        return jets
    return _keep_jets(jets, select_jets(jets, cut), f"failed the cut {' '.join(cut.split())}", cut_flow)


@dataclass(frozen=True)
class Skipped:
    """Stands in for bad input: an empty batch with the standard columns, and `problem` in its cut flow."""

    problem: str
    with_label: bool
    extra_fields: ExtraFields = field(default_factory=ExtraFields)
    jet_definition = None

    def __call__(self) -> Batches:
        yield make_empty_jets(self.with_label, self.extra_fields), CutFlow([f"{SKIPPED}: {self.problem}"])


@dataclass(frozen=True)
class FileSpan:
    """The jets in the entries `span` of one file. A file's spans cover its entries, with or without jets, in order.

    Args:
        is_truncated: Whether `max_events` ends the file at this span.
    """

    reader: Reader
    span: range
    definition: JetDefinition
    with_label: bool
    is_truncated: bool = False

    @property
    def jet_definition(self) -> JetDefinition | None:
        return None if self.reader.row_is_jet or self.reader.options.jet_collection else self.definition

    def _build_jets(self, events: Events) -> tuple[Columns, ak.Array, CutFlow]:
        options = self.reader.options
        if events.candidates is None and events.particles is not None:
            # Seeded by the content, so that a file's name, units and compression change nothing.
            content_checksum = zlib.crc32(events.particles["pid"].tobytes())
            events = apply_detector(events, options.detector, np.random.default_rng([options.seed, content_checksum]))
        jets, cut_flow = build_jets(events, self.definition, options.resonances)
        identifiers = events.get_identifiers()
        event_index = np.searchsorted(identifiers["entry"], ak.to_numpy(jets["entry"]))
        event_columns = identifiers | {"jet_count": np.bincount(event_index, minlength=len(events))}
        return event_columns, _add_missing_labels(jets, self.with_label), cut_flow

    def _skip_or_raise(self, error: JettokError) -> tuple[None, ak.Array, CutFlow]:
        file_error = error if isinstance(error, BadFileError) else self.reader.make_file_error(str(error))
        if not self.reader.options.skip_bad:
            raise file_error
        return None, *next(Skipped(str(file_error), self.with_label, self.reader.extra_fields)())

    def _read_uncut_batches(self) -> EventBatches:
        is_empty = True
        try:
            for events in self.reader.read(self.span):
                is_empty = False
                yield self._build_jets(events) if isinstance(events, Events) else self._skip_or_raise(events)
        except JettokError as error:
            yield self._skip_or_raise(error)
        else:
            if is_empty:
                yield self._skip_or_raise(self.reader.make_file_error("it holds no events"))

    def read_batches(self) -> EventBatches:
        """Yield each batch's events, jets and cut flow.

        The events' columns are their identifiers and `jet_count`, before the cut. They are None for a skipped batch.
        """
        options = self.reader.options
        for batch_index, (event_columns, jets, cut_flow) in enumerate(self._read_uncut_batches()):
            if self.is_truncated and batch_index == 0:
                cut_flow.add("files", f"read only up to max_events={options.max_events}", 1)
            yield event_columns, _apply_cut(jets, options.cut, cut_flow), cut_flow

    def __call__(self) -> Batches:
        return ((jets, cut_flow) for _, jets, cut_flow in self.read_batches())


@dataclass(frozen=True)
class StoredJets:
    """The jets of one shard. `event_limit` and the expression `cut` select among them."""

    shard: Shard
    with_label: bool
    skip_bad: bool
    event_limit: EventLimit | None = None
    cut: str | None = None

    @property
    def jet_definition(self) -> JetDefinition | None:
        return None if self.shard.is_ready_made else self.shard.definition

    def __call__(self) -> Batches:
        for jets, cut_flow in self._read_uncut_batches():
            yield _apply_cut(jets, self.cut, cut_flow), cut_flow

    def _read_uncut_batches(self) -> Batches:
        try:
            for stored_jets in self.shard.read():
                jets = _add_missing_labels(stored_jets, self.with_label)
                cut_flow = CutFlow({f"jets: {KEPT}": len(jets)})
                if limit := self.event_limit:
                    files = ak.to_arrow(jets["file"], extensionarray=False)
                    is_kept = limit.select_events(files, ak.to_numpy(jets["entry"]))
                    jets = _keep_jets(jets, is_kept, f"beyond max_events={limit.max_events}", cut_flow)
                yield jets, cut_flow
        except BadFileError as error:
            if not self.skip_bad:
                raise
            yield from Skipped(str(error), self.with_label, self.shard.extra_fields)()


InputSource = FileSpan | StoredJets | Skipped


def merge_batches(batches: Batches, min_size: int = 2048) -> Batches:
    """Concatenate small batches, so that all but the last have at least `min_size` jets."""
    buffered_jets: list[ak.Array] = []
    total_cut_flow = CutFlow()
    for jets, cut_flow in batches:
        buffered_jets.append(jets)
        total_cut_flow.merge(cut_flow)
        if sum(map(len, buffered_jets)) >= min_size:
            yield ak.concatenate(buffered_jets), total_cut_flow
            buffered_jets = []
            total_cut_flow = CutFlow()
    if buffered_jets:
        yield ak.concatenate(buffered_jets), total_cut_flow


def split_jets(jets: ak.Array, max_size: int) -> list[ak.Array]:
    """Split into parts of at most `max_size` jets. An empty array gives one part, which keeps its columns."""
    return [jets[start : start + max_size] for start in range(0, max(len(jets), 1), max_size)]
