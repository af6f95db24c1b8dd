"""The predictions to score, from files or from memory, with what they record about their model."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any, Self

import awkward as ak

from jettok.cut_flow import KEPT, CutFlow
from jettok.errors import BadFileError, JettokError
from jettok.evaluation.flavours import PROBABILITY_COLUMNS
from jettok.evaluation.selection import (
    CUT_KEY,
    REFERENCE_KEY,
    TRAINING_KEY,
    TRAINING_REASON,
    UNSCORED_PREFIX,
    count_unscored,
)
from jettok.inference.settings import Decoding
from jettok.physics.pdg import FLAVOURS
from jettok.storage.parquet import CUT_FLOW_KEY, ROW_GROUP_SIZE, open_parquet, read_footer
from jettok.storage.predictions import PREDICTIONS_KEY, read_predictions
from jettok.storage.provenance import EVENT_RANGES_KEY, find_training_jets
from jettok.storage.sources import split_jets
from jettok.tokenization.inputs import to_jet_array
from jettok.trees.vectors import remove_vector_behavior

REQUIRED_FIELDS = ("status", "file", "entry", "weight", "pt", "eta")


@dataclass(frozen=True)
class ModelRecord:
    """What scoring needs to know about a model. `class_names` is None for a translator."""

    name: str
    label_column: str | None = None
    label_values: list[int] | None = None
    class_names: list[str] | None = None
    event_ranges: list[str] | None = None

    @property
    def id2label(self) -> dict[int, str]:
        return dict(enumerate(self.class_names or ()))

    @classmethod
    def from_columns(cls, name: str, columns: list[str]) -> Self:
        """For rows without a record. `jettok train` names a class after its flavour, or after its label's value."""
        if {*PROBABILITY_COLUMNS, "p_unknown"} <= set(columns):
            return cls(name)
        class_names = [column.removeprefix("p_") for column in columns if column.startswith("p_")]
        code_by_flavour = {flavour: code for code, flavour in FLAVOURS.items()}
        if class_names and set(class_names) <= code_by_flavour.keys():
            return cls(name, "flavour", [code_by_flavour[flavour] for flavour in class_names], class_names)
        if class_names and all(re.fullmatch(r"-?[0-9]+", class_name) for class_name in class_names):
            return cls(name, "label", list(map(int, class_names)), class_names)
        raise JettokError(
            f"{name}: expected a translator's columns {', '.join(PROBABILITY_COLUMNS)} and p_unknown, or a "
            f"classifier's p_VALUE for each value of `label`; got {', '.join(columns)}"
        )


def _read_file_description(path: Path) -> tuple[dict[str, Any], CutFlow, int]:
    """What must be equal for all files of one evaluation, and the file's cut flow and row count."""
    footer = read_footer(path)
    if PREDICTIONS_KEY not in footer:
        raise BadFileError(f"{path}: not a predictions file, as other inputs are; give only predictions or only jets")
    settings = json.loads(footer[PREDICTIONS_KEY])
    with open_parquet(path) as file:
        description = {
            "model": settings.get("model"),
            "decoding": {field.name: settings[field.name] for field in fields(Decoding) if field.name in settings},
            "columns": file.schema_arrow.names,
        }
        return description, CutFlow(json.loads(footer[CUT_FLOW_KEY])), file.metadata.num_rows


@dataclass(frozen=True)
class Predictions:
    """`read_batches` can be called repeatedly. `cut_flow` has the counts from before the rows were written."""

    read_batches: Callable[[], Iterator[ak.Array]]
    row_count: int
    model: ModelRecord
    decoding: dict[str, Any] | None
    cut_flow: CutFlow

    @classmethod
    def from_files(cls, paths: list[Path]) -> Self:
        descriptions, cut_flows, row_counts = zip(*map(_read_file_description, paths), strict=True)
        first = descriptions[0]
        for path, description in zip(paths, descriptions, strict=True):
            if differences := [key for key in first if description[key] != first[key]]:
                raise BadFileError(f"{path}: it differs from {paths[0]} in its {differences[0]}; score them separately")
        cut_flow = CutFlow()
        for key, count in chain.from_iterable(file_cut_flow.items() for file_cut_flow in cut_flows):
            # Scoring counts the other exclusions again, since those jets are among the rows.
            if key in (TRAINING_KEY, CUT_KEY) or not key.startswith((UNSCORED_PREFIX, REFERENCE_KEY)):
                cut_flow[key] += count
        record = first["model"]
        model = ModelRecord(**record) if record else ModelRecord.from_columns(paths[0].name, first["columns"])
        return cls(
            lambda: chain.from_iterable(map(read_predictions, paths)),
            sum(row_counts),
            model,
            first["decoding"],
            cut_flow,
        )

    @classmethod
    def from_rows(cls, data: ak.Array) -> Self:
        rows = remove_vector_behavior(to_jet_array(data, "data")[0])
        if missing_fields := [name for name in REQUIRED_FIELDS if name not in rows.fields]:
            raise JettokError(
                f"data must be paths or the rows that the pipeline returns, but it lacks the field {missing_fields[0]}"
            )
        model = ModelRecord.from_columns("predictions", rows.fields)
        cut_flow = CutFlow({f"jets: {KEPT}": len(rows)})
        return cls(lambda: iter(split_jets(rows, ROW_GROUP_SIZE)), len(rows), model, None, cut_flow)

    def read_held_out_batches(self, cut_flow: CutFlow) -> Iterator[ak.Array]:
        """The rows that are not from the model's training events. The others are counted in `cut_flow`."""
        if not self.model.event_ranges:
            yield from self.read_batches()
            return
        is_training_jet = find_training_jets({EVENT_RANGES_KEY: self.model.event_ranges}, self.read_batches())
        count_unscored(cut_flow, TRAINING_REASON, is_training_jet)
        for rows in self.read_batches():
            mask, is_training_jet = is_training_jet[: len(rows)], is_training_jet[len(rows) :]
            yield rows[~mask] if mask.any() else rows
