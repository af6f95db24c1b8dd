"""The Parquet file that `jettok predict` writes.

Format 2 added page checksums, and flavour probabilities that add up to 1 together with `p_unknown`.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import awkward as ak

from jettok.errors import BadFileError, JettokError
from jettok.physics.pdg import FLAVOURS
from jettok.readers.base import ReadOptions
from jettok.storage.parquet import ROW_GROUP_SIZE, read_batches, read_footer

PREDICTIONS_FORMAT = 2
PREDICTIONS_KEY = b"jettok.predictions"


def is_predictions_file(path: Path) -> bool:
    return PREDICTIONS_KEY in read_footer(path)


def _migrate_format_1(rows: ak.Array) -> ak.Array:
    """A translator's flavour probabilities were conditional on the flavour being known."""
    if not {"p_unknown", "truth_pt"} <= set(rows.fields):
        return rows
    for column in (f"p_{name}" for code, name in FLAVOURS.items() if code):
        rows = ak.with_field(rows, rows[column] * (1 - rows["p_unknown"]), column)
    return rows


def read_predictions(path: Path) -> Iterator[ak.Array]:
    """Yield the rows in batches, migrated to the current format."""
    footer = read_footer(path)
    if PREDICTIONS_KEY not in footer:
        raise BadFileError(f"{path}: not a file that `jettok predict` wrote")
    format_version = json.loads(footer[PREDICTIONS_KEY])["format"]
    if format_version > PREDICTIONS_FORMAT:
        raise BadFileError(
            f"{path}: predictions format {format_version} is newer than this jettok reads ({PREDICTIONS_FORMAT}); "
            "upgrade jettok"
        )
    for rows in read_batches(path, ROW_GROUP_SIZE):
        yield _migrate_format_1(rows) if format_version == 1 else rows


def refuse_input_options(read_options: ReadOptions, **other_options: object) -> None:
    """Stored predictions would silently ignore any read option but `cut`, and any other option that is not None."""
    defaults = asdict(ReadOptions(cut=read_options.cut))
    for name, value in (other_options | asdict(read_options)).items():
        if value != defaults.get(name):
            raise JettokError(
                f"{name}={value!r:.80} has no effect on predictions, which are read as they are; "
                "omit it, or give the input that they were made from"
            )
