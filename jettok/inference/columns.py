"""Builds the nullable columns of a prediction."""

from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from jettok.inference.status import StatusMasks
from jettok.inference.tagging import KNOWN_FLAVOUR_COLUMNS
from jettok.jagged import Columns
from jettok.trees.taus import MODES

MIN_TAU_FRACTION = 0.02  # of the five known flavours' probability; below it, `tau_modes` is null
MAX_P_UNKNOWN = 0.5  # above it, the status says so
PREDICTED_COLUMNS = ("tree", "samples", "alternatives", "tau_modes", "origins", "momentum_shift")
PREDICTED_PREFIXES = ("p_", "predicted_", "truth_pt", "visible_pt")


class Prediction(NamedTuple):
    """The new columns for a batch of jets, and the status reasons that arose in computing them."""

    columns: dict[str, Any]
    status_masks: StatusMasks


def is_predicted_column(name: str) -> bool:
    """Whether a row's column comes from the model, as opposed to the jet."""
    return name in PREDICTED_COLUMNS or name.startswith(PREDICTED_PREFIXES)


def insert_nulls(values: Any, is_present: np.ndarray) -> ak.Array:
    """An array that has `values` where `is_present` is true, and None elsewhere."""
    layout = ak.to_layout(values)
    layout = layout if len(layout) else layout.form.length_one_array()  # Arrow needs content under the nulls
    index = ak.index.Index64(np.where(is_present, np.cumsum(is_present) - 1, -1))
    return ak.Array(ak.contents.IndexedOptionArray.simplified(index, layout))


def find_possible_taus(tags: Columns) -> np.ndarray:
    """The jets that get `tau_modes`. A probable prompt lepton does, because a leptonic tau resembles one."""
    return tags["p_tau"] >= MIN_TAU_FRACTION * sum(tags[name] for name in KNOWN_FLAVOUR_COLUMNS.values())


def build_tag_prediction(tags: Columns) -> Prediction:
    """Convert tags, whose optional `tau_modes` has shape (jets, modes), to columns."""
    columns: dict[str, Any] = dict(tags)
    if "tau_modes" in tags:
        has_modes = find_possible_taus(tags)
        probabilities = tags["tau_modes"][has_modes].T.copy()
        columns["tau_modes"] = insert_nulls(ak.zip(dict(zip(MODES, probabilities, strict=True))), has_modes)
    return Prediction(columns, {"likely none of the five flavours": tags["p_unknown"] > MAX_P_UNKNOWN})
