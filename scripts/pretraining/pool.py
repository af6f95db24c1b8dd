"""An append-only pool of tokenized jets, which many processes extend while training reads it.

A pool is a directory of three flat binary files. A jet exists once its row is complete in `rows.bin`, which a writer
extends last. Each writer first truncates whatever a killed writer left after the last complete row.
"""

import fcntl
from pathlib import Path

import numpy as np

from jettok.jagged import Jagged, concatenate_ranges

DETECTORS = ("random", "cms", "atlas", "fcc-ee", "particle")
ROWS_FILE = "rows.bin"
TOKENS_FILE = "tokens.bin"
CONSTITUENTS_FILE = "constituents.bin"

TOKEN_DTYPE = np.dtype(np.int16)
ROW_DTYPE = np.dtype(
    [
        ("token_offset", np.int64),  # of the source sequence; the target sequence follows it
        ("constituent_offset", np.int64),
        ("source_length", np.int32),
        ("target_length", np.int32),
        ("constituent_count", np.int32),
        ("pt", np.float32),  # of the reco jet, in GeV
        ("eta", np.float32),
        ("flavour", np.int8),  # a key of `pdg.FLAVOURS`
        ("detector", np.int8),  # an index into DETECTORS
        ("repetition", np.int8),  # the number of detectors that simulated the same event earlier
        ("has_mpi", np.bool_),  # false only for proton collisions generated without multiparton interactions
        ("is_lepton_collision", np.bool_),
        ("is_large_radius", np.bool_),
        ("is_default_process", np.bool_),  # with the default spectrum and tune
        ("is_complete", np.bool_),  # no input is masked
    ]
)
CONSTITUENT_DTYPE = np.dtype(
    [
        ("pt", np.float32),  # GeV
        ("energy", np.float32),
        ("eta", np.float16),  # relative to the jet axis
        ("phi", np.float16),
        ("charge", np.float16),  # NaN if unknown
        ("class", np.int16),  # a key of `classes.CLASS_NAMES`: 11, 13, 22, 130, 211, or 0 if unknown
        ("d0", np.float16),  # the lifetime-signed significance; NaN if unknown
        ("dz", np.float16),
    ]
)


def count_jets(directory: Path | str) -> int:
    """The number of jets in a pool; 0 if it does not exist yet."""
    path = Path(directory) / ROWS_FILE
    return path.stat().st_size // ROW_DTYPE.itemsize if path.exists() else 0


def _map_file(path: Path, dtype: np.dtype, length: int) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r", shape=(length,))) if length else np.zeros(0, dtype)


def _append_array(path: Path, committed_length: int, values: np.ndarray) -> None:
    with path.open("ab") as file:
        file.truncate(committed_length * values.itemsize)
        file.write(values.tobytes())


class JetPool:
    """A read-only view of the jets that a pool holds when it is opened. `rows` has `ROW_DTYPE`."""

    def __init__(self, directory: Path | str) -> None:
        directory = Path(directory)
        self.rows = _map_file(directory / ROWS_FILE, ROW_DTYPE, count_jets(directory))
        last_row = self.rows[-1:]  # empty for an empty pool, so the sums are 0
        token_count = (last_row["token_offset"] + last_row["source_length"] + last_row["target_length"]).sum()
        constituent_count = (last_row["constituent_offset"] + last_row["constituent_count"]).sum()
        self.tokens = _map_file(directory / TOKENS_FILE, TOKEN_DTYPE, int(token_count))
        self.constituents = _map_file(directory / CONSTITUENTS_FILE, CONSTITUENT_DTYPE, int(constituent_count))

    def __len__(self) -> int:
        return len(self.rows)

    def _read_tokens(self, offsets: np.ndarray, lengths: np.ndarray) -> Jagged:
        return Jagged.from_counts(lengths, {"id": self.tokens[concatenate_ranges(offsets, lengths)].astype(np.int64)})

    def read_sequences(self, indices: np.ndarray) -> tuple[Jagged, Jagged]:
        """The source and the target sequences of the jets at `indices`, each with an int64 `id` column."""
        rows = self.rows[indices]
        sources = self._read_tokens(rows["token_offset"], rows["source_length"])
        targets = self._read_tokens(rows["token_offset"] + rows["source_length"], rows["target_length"])
        return sources, targets

    def read_constituents(self, indices: np.ndarray) -> Jagged:
        """The constituents of the jets at `indices` by descending pT, with the columns of `CONSTITUENT_DTYPE`."""
        rows = self.rows[indices]
        values = self.constituents[concatenate_ranges(rows["constituent_offset"], rows["constituent_count"])]
        columns = {name: np.ascontiguousarray(values[name]) for name in CONSTITUENT_DTYPE.names or ()}
        return Jagged.from_counts(rows["constituent_count"], columns)


def append_jets(directory: Path, rows: np.ndarray, sources: Jagged, targets: Jagged, constituents: Jagged) -> None:
    """Append jets to a pool, creating it if necessary.

    Args:
        directory: The pool.
        rows: With `ROW_DTYPE`, shape (jets,). The offsets, lengths and counts are derived from the other arguments.
        sources: The source sequences, with an `id` column.
        targets: The target sequences, with an `id` column.
        constituents: With the columns of `CONSTITUENT_DTYPE`.
    """
    tokens = Jagged.join([Jagged(sequences.offsets, {"id": sequences["id"]}) for sequences in (sources, targets)])
    constituent_values = np.zeros(constituents.size, CONSTITUENT_DTYPE)
    for name in CONSTITUENT_DTYPE.names or ():
        constituent_values[name] = constituents[name]
    rows = rows.copy()
    rows["source_length"] = sources.counts
    rows["target_length"] = targets.counts
    rows["constituent_count"] = constituents.counts

    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ROWS_FILE).open("ab") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        pool = JetPool(directory)
        rows["token_offset"] = len(pool.tokens) + tokens.starts
        rows["constituent_offset"] = len(pool.constituents) + constituents.starts
        _append_array(directory / TOKENS_FILE, len(pool.tokens), tokens["id"].astype(TOKEN_DTYPE))
        _append_array(directory / CONSTITUENTS_FILE, len(pool.constituents), constituent_values)
        _append_array(directory / ROWS_FILE, len(pool), rows)
