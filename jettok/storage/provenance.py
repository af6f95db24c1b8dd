"""Records which events a model was trained on, and recognises their jets later.

A hash of every jet would take megabytes, and a file name identifies nothing. So each shard contributes one range of
entries, with the fingerprints of a few of its jets as anchors: about 130 bytes. A file that holds an anchor is the same
file, whatever its name, and its jets in that range are training jets. A skim that renumbers events is not recognised.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import awkward as ak
import numpy as np

from jettok.jagged import Jagged
from jettok.trees.traversal import get_leaf_mask

EVENT_RANGES_KEY = "event_ranges"  # in `config.trained_on`
ANCHOR_EVENT_COUNT = 4  # the first events of a range; the event with the hardest jet is added to them
FINGERPRINT_BITS = 48
MOMENTUM_FIELDS = ("px", "py", "pz")
FINGERPRINT_DTYPES: dict[str, type] = {"parent": np.int32, **dict.fromkeys(MOMENTUM_FIELDS, np.float32)}
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / golden ratio


def _hash_hardest_leaves(trees: Jagged) -> np.ndarray:
    """Hash the momenta of each tree's two hardest leaves, which hardly depend on the jet definition."""
    leaves = trees.filter(get_leaf_mask(trees))
    pt = np.hypot(leaves["px"], leaves["py"])
    is_hardest = pt == leaves.max_by_row(pt)[leaves.row]
    second_pt = leaves.max_by_row(np.where(is_hardest, -np.inf, pt))
    hardest = leaves.filter(pt >= second_pt[leaves.row])
    leaf_hashes = np.ones(hardest.size, np.uint64)
    for name in MOMENTUM_FIELDS:
        leaf_hashes = (leaf_hashes ^ hardest[name].view(np.uint32)) * HASH_MULTIPLIER
        leaf_hashes ^= leaf_hashes >> np.uint64(32)
    tree_hashes = np.zeros(len(trees), np.uint64)
    np.add.at(tree_hashes, hardest.row, leaf_hashes)
    return (tree_hashes >> np.uint64(64 - FINGERPRINT_BITS)).astype(np.int64)


def compute_fingerprints(jets: ak.Array) -> np.ndarray:
    """Return an integer for each jet. It comes from the truth tree if there is one, so no detector changes it."""
    reco = Jagged.from_awkward(jets["reco"], FINGERPRINT_DTYPES)
    truth = Jagged.from_awkward(jets["truth"], FINGERPRINT_DTYPES)
    has_truth = truth.counts > 1
    fingerprints = np.zeros(len(jets), np.int64)
    fingerprints[has_truth] = _hash_hardest_leaves(truth.take(has_truth))
    fingerprints[~has_truth] = _hash_hardest_leaves(reco.take(~has_truth))
    return fingerprints


def _encode_file_names(jets: ak.Array) -> tuple[list[str], np.ndarray]:
    """Return the distinct values of `file`, and each jet's index into them."""
    encoded = ak.to_arrow(jets["file"], extensionarray=False).dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


class Anchor(NamedTuple):
    entry: int
    fingerprint: int


@dataclass
class EventRange:
    """The entries `first` to `last` of one file, both included."""

    first: int
    last: int
    anchors: list[Anchor] = field(default_factory=list)

    def format_text(self) -> str:
        """Return "first last offset:fingerprint ...", with entries as offsets from `first` and hexadecimal hashes."""
        anchors = (f"{anchor.entry - self.first}:{anchor.fingerprint:x}" for anchor in self.anchors)
        return " ".join([str(self.first), str(self.last), *anchors])

    @classmethod
    def parse_text(cls, text: str) -> Self:
        first, last, *anchor_texts = text.split()
        pairs = (anchor_text.split(":") for anchor_text in anchor_texts)
        anchors = [Anchor(int(first) + int(offset), int(fingerprint, 16)) for offset, fingerprint in pairs]
        return cls(int(first), int(last), anchors)

    def add_anchors(self, jets: ak.Array) -> None:
        """Anchor the first events, which a shorter run of the same seed has too, and one that passes a higher cut."""
        reco = Jagged.from_awkward(jets["reco"], FINGERPRINT_DTYPES)
        entries = ak.to_numpy(jets["entry"])
        hardest_entry = entries[np.argmax(reco.max_by_row(np.hypot(reco["px"], reco["py"])))]
        first_entries = np.unique(entries[reco.counts > 0])[:ANCHOR_EVENT_COUNT]
        is_anchor = np.isin(entries, [*first_entries, hardest_entry]) & (reco.counts > 0)
        self.anchors += map(Anchor, entries[is_anchor].tolist(), compute_fingerprints(jets[is_anchor]).tolist())


class EventRangeBuilder:
    """Collects the event ranges of one shard, batch by batch."""

    def __init__(self) -> None:
        self._range_by_file: dict[str, EventRange] = {}

    def add_jets(self, jets: ak.Array) -> None:
        if not len(jets):
            return
        file_names, file_indices = _encode_file_names(jets)
        for file_index, file_name in enumerate(file_names):
            is_in_file = file_indices == file_index
            entries = ak.to_numpy(jets["entry"])[is_in_file]
            event_range = self._range_by_file.setdefault(file_name, EventRange(int(entries[0]), int(entries[0])))
            event_range.first = min(event_range.first, int(entries.min()))
            event_range.last = max(event_range.last, int(entries.max()))
            if len(event_range.anchors) < ANCHOR_EVENT_COUNT:
                event_range.add_anchors(jets if is_in_file.all() else jets[is_in_file])

    def format_ranges(self) -> list[str]:
        return [event_range.format_text() for event_range in self._range_by_file.values()]


class _JetIndex:
    """The file, entry and fingerprint of every jet in some batches.

    A segment is a run of jets with one file name and no decrease in `entry`. It separates different files that were
    converted under the same name.
    """

    def __init__(self, batches: Iterable[ak.Array]) -> None:
        file_id_by_name: dict[str, int] = {}
        columns = [np.zeros((3, 0), np.int64)]
        for jets in filter(len, batches):
            names, name_indices = _encode_file_names(jets)
            file_ids = np.array([file_id_by_name.setdefault(name, len(file_id_by_name)) for name in names])
            columns.append(np.stack([file_ids[name_indices], ak.to_numpy(jets["entry"]), compute_fingerprints(jets)]))
        self.file_ids, self.entries, self.fingerprints = np.concatenate(columns, axis=1)
        starts_segment = (np.diff(self.file_ids, prepend=-1) != 0) | (np.diff(self.entries, prepend=0) < 0)
        self.segment_ids = np.cumsum(starts_segment)
        self._order = np.lexsort((self.entries, self.file_ids))
        self._sorted_file_ids = self.file_ids[self._order]
        self._sorted_entries = self.entries[self._order]

    def find_jets(self, file_id: int, first_entry: int, last_entry: int) -> np.ndarray:
        """Return the indices of one file's jets in a range of entries."""
        file_start, file_stop = np.searchsorted(self._sorted_file_ids, [file_id, file_id + 1])
        start, stop = np.searchsorted(self._sorted_entries[file_start:file_stop], [first_entry, last_entry + 1])
        return self._order[file_start + start : file_start + stop]


class _Alignment(NamedTuple):
    """An event range lies in a file at an entry `shift`, which is not 0 after files were concatenated."""

    range_index: int
    file_id: int
    shift: int


def _match_anchors(event_ranges: list[EventRange], index: _JetIndex) -> dict[_Alignment, list[int]]:
    """Return the indices of the jets that support each alignment."""
    anchors_by_fingerprint = defaultdict(list)
    for range_index, event_range in enumerate(event_ranges):
        for anchor in event_range.anchors:
            anchors_by_fingerprint[anchor.fingerprint].append((range_index, anchor.entry))
    matches = defaultdict(list)
    for jet_index in np.flatnonzero(np.isin(index.fingerprints, list(anchors_by_fingerprint))).tolist():
        for range_index, entry in anchors_by_fingerprint[index.fingerprints[jet_index]]:
            shift = int(index.entries[jet_index]) - entry
            matches[_Alignment(range_index, int(index.file_ids[jet_index]), shift)].append(jet_index)
    # Among millions of jets, a single fingerprint at an arbitrary entry can match by coincidence.
    return {alignment: jets for alignment, jets in matches.items() if alignment.shift == 0 or len(jets) > 1}


def find_training_jets(record: Mapping[str, Any] | None, jets: ak.Array | Iterable[ak.Array]) -> np.ndarray:
    """Return a mask, of shape (jets,), of the jets whose events were in a model's training data.

    Args:
        record: The model's `config.trained_on`. Without event ranges, as from jettok 0.1.0, no jet is marked.
        jets: An array or batches, with the fields `reco`, `truth`, `file` and `entry`. Pass whole shards or files: a
            range is recognised by its first events.
    """
    batches = [jets] if isinstance(jets, ak.Array) else jets
    event_ranges = [EventRange.parse_text(text) for text in (record or {}).get(EVENT_RANGES_KEY, ())]
    if not event_ranges:
        return np.zeros(sum(map(len, batches)), bool)
    index = _JetIndex(batches)
    is_training_jet = np.zeros(len(index.entries), bool)
    for (range_index, file_id, shift), matched_jets in _match_anchors(event_ranges, index).items():
        event_range = event_ranges[range_index]
        candidates = index.find_jets(file_id, event_range.first + shift, event_range.last + shift)
        segment_ids = index.segment_ids[candidates]
        is_at_anchor = np.isin(index.entries[candidates] - shift, [anchor.entry for anchor in event_range.anchors])
        # These segments have other jets in place of the anchors, so they only share the file's name.
        unrelated_segment_ids = np.setdiff1d(segment_ids[is_at_anchor], index.segment_ids[matched_jets])
        is_training_jet[candidates[~np.isin(segment_ids, unrelated_segment_ids)]] = True
    return is_training_jet
