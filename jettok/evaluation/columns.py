"""Extracts numpy columns from batches of prediction rows."""

import zlib
from collections.abc import Iterable

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Columns


def get_float_column(rows: ak.Array, name: str) -> np.ndarray:
    """The field `name`, with NaN for nulls."""
    return ak.to_numpy(ak.fill_none(rows[name], np.nan))


def get_compared_column(rows: ak.Array, name: str) -> np.ndarray:
    """The field that the option `compare` names, as float64 with NaN for nulls."""
    numeric_names = [field for field in rows.fields if _is_numeric(rows[field].type.content) and field[:1] != "_"]
    if name not in numeric_names:
        raise JettokError(
            f"compare={name!r}: expected a field with a number for each jet, one of {', '.join(numeric_names)}. "
            "Shards and stored predictions have a branch only if --keep-branches named it"
        )
    return np.ma.filled(ak.to_numpy(rows[name]).astype(np.float64), np.nan)


def _is_numeric(field_type: ak.types.Type) -> bool:
    return isinstance(
        field_type.content if isinstance(field_type, ak.types.OptionType) else field_type, ak.types.NumpyType
    )


def stack_float_columns(rows: ak.Array, names: Iterable[str]) -> np.ndarray:
    """Shape (rows, names), with NaN for nulls."""
    return np.column_stack([get_float_column(rows, name) for name in names])


def compute_event_keys(rows: ak.Array) -> np.ndarray:
    """A uint64 for each row that is equal for the jets of one event."""
    file_hashes = np.array([zlib.crc32(name.encode()) for name in rows["file"].tolist()], np.uint64)
    return (file_hashes << np.uint64(32)) + ak.to_numpy(rows["entry"]).astype(np.uint64)


def get_bootstrap_columns(rows: ak.Array) -> Columns:
    """What `BootstrapSample.from_events` needs."""
    return {"weight": get_float_column(rows, "weight"), "event_key": compute_event_keys(rows)}


def concatenate_columns(batches: list[Columns]) -> Columns:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
