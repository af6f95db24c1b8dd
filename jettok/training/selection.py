"""The jets that pass `--cut` and `--max-events`. The shards are not copied: the stream applies the selection again."""

from collections.abc import Iterator
from dataclasses import dataclass

import awkward as ak
import numpy as np
import pyarrow as pa

from jettok.cuts import parse_cut_variables, select_jets
from jettok.errors import JettokError
from jettok.progress import map_with_progress
from jettok.storage.coverage import Histograms
from jettok.storage.event_limit import EventLimit
from jettok.storage.parquet import ROW_GROUP_SIZE
from jettok.storage.shards import Shard, SummaryBuilder


@dataclass(frozen=True)
class JetSelection:
    """A function from jets to their mask."""

    cut: str | None
    event_limit: EventLimit | None

    def __call__(self, jets: ak.Array) -> np.ndarray:
        mask = np.ones(len(jets), bool) if self.cut is None else select_jets(jets, self.cut)
        if self.event_limit:
            files = ak.to_arrow(jets["file"], extensionarray=False)
            mask &= self.event_limit.select_events(files, np.asarray(jets["entry"]))
        return mask


class SelectedShard(Shard):
    """A view of the selected jets of a shard. The constructor reads the shard, and keeps one bit for each jet."""

    def __init__(self, shard: Shard, selection: JetSelection) -> None:
        super().__init__(shard.path)
        self._summary = SummaryBuilder()
        mask = np.ones(shard.num_jets, bool)
        if selection.event_limit:  # so that a shard beyond the limit is not read
            events = shard.read_columns("file", "entry")
            mask = selection.event_limit.select_events(events["file"], events["entry"].to_numpy())
        self.beyond_max_events_count = int(np.sum(~mask))
        start = 0
        for jets in shard.read() if mask.any() else ():
            batch_mask = mask[start : start + len(jets)]
            start += len(jets)
            batch_mask &= selection(jets)
            if batch_mask.any():
                self._summary.add_jets(jets[batch_mask])
        self.coverage = self._summary.coverage
        self.num_jets = self.coverage.jets
        self._packed_mask = np.packbits(mask)

    def read_columns(self, *names: str) -> pa.Table:
        table = super().read_columns(*names)
        return table.filter(np.unpackbits(self._packed_mask, count=len(table)).view(bool))

    def read(self, batch_size: int = 4 * ROW_GROUP_SIZE) -> Iterator[ak.Array]:
        mask = np.unpackbits(self._packed_mask).view(bool)
        for jets in super().read(batch_size):
            batch_mask, mask = np.split(mask, [len(jets)])
            if batch_mask.any():
                yield jets[batch_mask]

    def read_summary(self) -> tuple[Histograms, list[str]]:
        return self._summary.histograms, self._summary.event_ranges.format_ranges()


def select_shards(
    shards: list[Shard], cut: str | None, max_events: int | None
) -> tuple[list[Shard], JetSelection | None, list[str]]:
    """Return the views that have jets, their selection (None for all jets), and lines that count the other jets."""
    if cut is None and max_events is None:
        return shards, None, []
    if cut is not None:
        parse_cut_variables(cut)
    selection = JetSelection(cut, EventLimit.from_shards(shards, max_events) if max_events else None)
    views = map_with_progress(lambda shard: SelectedShard(shard, selection), shards, "selecting")
    beyond_count = sum(view.beyond_max_events_count for view in views)
    failed_count = sum(shard.num_jets for shard in shards) - beyond_count - sum(view.num_jets for view in views)
    if not any(view.num_jets for view in views):
        raise JettokError(f"all {failed_count:,} jets fail the cut {cut!r}")
    count_by_reason = {f"they are beyond --max-events {max_events}": beyond_count, "they fail the cut": failed_count}
    messages = [f"{count:,} jets are left out: {reason}" for reason, count in count_by_reason.items() if count]
    return [view for view in views if view.num_jets], selection, messages
