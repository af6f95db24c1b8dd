"""`max_events` for shards: the first events of each file that have a jet.

`entry < max_events` would not do, since each simulated run has its own offset, and write_jets stores any selection.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jettok.storage.shards import Shard


@dataclass(frozen=True)
class EventLimit:
    max_events: int
    last_entry_by_file: dict[str, int] = field(repr=False)

    @classmethod
    def from_shards(cls, shards: list[Shard], max_events: int) -> Self:
        """Read the columns `file` and `entry` of all `shards`."""
        entries_by_file: dict[str, np.ndarray] = {}
        for shard in shards:
            table = shard.read_columns("file", "entry")
            for name in table["file"].unique().to_pylist():
                entries = table["entry"].filter(pc.equal(table["file"], name)).to_numpy()
                entries_by_file[name] = np.union1d(entries_by_file.get(name, entries), entries)[:max_events]
        return cls(max_events, {name: int(entries[-1]) for name, entries in entries_by_file.items()})

    def select_events(self, files: pa.Array | pa.ChunkedArray, entries: np.ndarray) -> np.ndarray:
        """Return the mask of the jets within the limit, given their `file` and `entry`."""
        names = pc.unique(files)
        last_entries = np.array([self.last_entry_by_file[name] for name in names.to_pylist()], np.int64)
        return entries <= last_entries[np.asarray(pc.index_in(files, names))]
