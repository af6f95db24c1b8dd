"""Padded arrays of constituents, and arrays of labels, from files or from memory."""

from typing import Any

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.readers.candidates import COLUMN_BY_NAME, MOMENTUM_REQUIREMENT, has_momentum

SKIPPED_COLUMN = "_"
EXTRA_COLUMN_PREFIX = "part_"  # of the columns that only `features` can select
NUMERIC_KINDS = "biuf"
NO_LABEL = -1


def to_float_array(values: np.ndarray, name: str) -> np.ndarray:
    """Return `values` as float64, with NaN for masked elements. `name` is for the error message."""
    if values.dtype.kind not in NUMERIC_KINDS:
        raise JettokError(f"{name} must be an array of numbers, got dtype {values.dtype}")
    with np.errstate(invalid="ignore"):  # casting a signalling NaN
        return np.ma.filled(values.astype(np.float64), np.nan)


def get_numeric_fields(dtype: np.dtype) -> list[str]:
    """Return the fields of a structured dtype that hold one number each."""
    return [name for name in dtype.names or () if dtype[name].kind in NUMERIC_KINDS]


def remove_padding(constituents: Jagged) -> Jagged:
    """Remove the items whose momentum columns are all 0 or all NaN, or whose `mask` column is 0 or NaN.

    Unless it exists, the column `candidate` is added, with each item's index in its row before the removal.
    """
    if "candidate" not in constituents.columns:
        constituents = constituents.replace(candidate=constituents.position)
    momentum = constituents.stack(name for name in ("px", "py", "pz", "pt", "energy") if name in constituents.columns)
    is_padding = (momentum == 0).all(axis=1) | np.isnan(momentum).all(axis=1)
    if "mask" in constituents.columns:
        is_padding |= (constituents["mask"] == 0) | np.isnan(constituents["mask"])
    return constituents.filter(~is_padding)


def parse_column_names(columns: str) -> list[str]:
    """Return the canonical name of each column. `SKIPPED_COLUMN` and the names of extra columns are unchanged."""
    names: list[str] = []
    for alias in map(str.strip, columns.split(",")):
        is_verbatim = alias == SKIPPED_COLUMN or alias.startswith(EXTRA_COLUMN_PREFIX)
        name = alias if is_verbatim else COLUMN_BY_NAME.get(alias.lower())
        if name is None:
            raise JettokError(
                f"unknown column {alias!r} in columns={columns!r}; choose from {', '.join(COLUMN_BY_NAME)}, "
                f"{EXTRA_COLUMN_PREFIX}NAME for a feature, or {SKIPPED_COLUMN} to skip a column"
            )
        if name != SKIPPED_COLUMN and name in names:
            raise JettokError(f"columns={columns!r} names {name} twice")
        names.append(name)
    if not has_momentum(names):
        raise JettokError(f"columns must include {MOMENTUM_REQUIREMENT}, got {columns!r}")
    return names


def move_columns_last(array: np.ndarray, column_count: int) -> np.ndarray:
    """Return a view of a padded array with the shape (n_jets, n_slots, `column_count`)."""
    return array if array.shape[-1] == column_count else array.swapaxes(1, 2)


def split_padded_columns(array: np.ndarray, columns: str | None) -> Jagged:
    """Convert a padded array to named float64 columns without the padding, and `candidate` with the slot indices.

    Args:
        array: Shape (n_jets, n_slots, n_columns) or, failing that, (n_jets, n_columns, n_slots). May be masked.
        columns: The comma-separated column names; "_" skips a column.
    """
    if not columns:
        raise JettokError(
            f"an array of shape {array.shape} has no column names: "
            "set --columns (in Python, columns), such as px,py,pz,energy or pt,eta,phi,mass"
        )
    names = parse_column_names(columns)
    if array.ndim != 3 or len(names) not in array.shape[1:]:
        raise JettokError(
            f"columns={columns!r} requires the shape (n_jets, n_slots, {len(names)}), "
            f"but the array's shape is {array.shape}"
        )
    array = move_columns_last(array, len(names))
    jet_count, slot_count, _ = array.shape
    flat_columns = {
        name: to_float_array(array[..., index], "constituents").ravel()
        for index, name in enumerate(names)
        if name != SKIPPED_COLUMN
    }
    return remove_padding(Jagged.from_counts(np.full(jet_count, slot_count), flat_columns))


def to_class_labels(labels: Any) -> np.ndarray:
    """Return int64 class numbers of shape (n_jets,). A masked label or an all-zero one-hot row becomes `NO_LABEL`.

    Args:
        labels: Class numbers of shape (n_jets,) or (n_jets, 1), or one-hot rows of shape (n_jets, n_classes).
    """
    if labels.dtype.kind not in NUMERIC_KINDS:
        raise JettokError(f"label must hold integers or one-hot rows, got dtype {labels.dtype}")
    labels = labels.reshape(len(labels), np.prod(labels.shape[1:], dtype=int))
    is_masked = np.ma.getmaskarray(labels).all(axis=1)
    labels = np.ma.filled(labels, 0)
    is_one_hot = labels.shape[1] != 1
    if is_one_hot:
        is_valid = ((labels == 0) | (labels == 1)).all(axis=1) & (np.count_nonzero(labels, axis=1) <= 1)
    else:
        values = to_float_array(labels.ravel(), "label")
        is_valid = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
    if not is_valid.all():
        raise JettokError(f"label must hold integers or one-hot rows, got {labels[~is_valid][0][:20].tolist()}")
    class_numbers = np.full(len(labels), NO_LABEL, np.int64)
    if is_one_hot:
        row_indices, column_indices = np.nonzero(labels)
        class_numbers[row_indices] = column_indices
    else:
        class_numbers[~is_masked] = labels.ravel()[~is_masked]
    return class_numbers
