"""Constituents in memory: awkward, `vector` and coffea records, dicts of arrays, and padded numpy arrays."""

import reprlib
from collections.abc import Mapping
from typing import Any

import awkward as ak
import numpy as np

from jettok.cut_flow import CutFlow
from jettok.errors import JettokError
from jettok.events import RESERVED_FIELDS, Events
from jettok.jagged import Jagged, counts_to_offsets
from jettok.readers.base import ReadOptions, get_first_line
from jettok.readers.candidates import (
    COLUMN_BY_NAME,
    MOMENTUM_REQUIREMENT,
    convert_cms_columns,
    get_cms_fields,
    has_momentum,
    make_candidates,
)
from jettok.readers.event_axis import EventAxis
from jettok.readers.padded import (
    move_columns_last,
    parse_column_names,
    remove_padding,
    split_padded_columns,
    to_class_labels,
    to_float_array,
)

# `vector` stores momenta under the names of coordinates.
COLUMN_BY_VECTOR_FIELD = {"x": "px", "y": "py", "z": "pz", "t": "energy", "rho": "pt", "tau": "mass"}

# NanoAOD's candidates are recognised by coffea's record name, or by all of these fields together.
COFFEA_RECORD_NAME = "PFCand"
NANOAOD_FIELDS = {"pt", "eta", "phi", "mass", "pdgId", "puppiWeight"}
# In other records, these leave the unit and the sign of the impact parameters undetermined.
AMBIGUOUS_FIELDS = {"d0Err", "dzErr", "dxy", "dxyErr"}


def _make_argument_error(name: str, expected: str, value: Any) -> JettokError:
    description = str(value.type) if isinstance(value, ak.Array) else " ".join(reprlib.repr(value).split())
    return JettokError(f"{name} must be {expected}, got {type(value).__name__} {description}")


def _make_constituents_error(constituents: Any) -> JettokError:
    expected = (
        "a list of records for each jet, a dict of arrays with a list for each jet, or a padded array of shape "
        "(n_jets, n_slots, n_columns), each with at most one leading axis of events"
    )
    return _make_argument_error("constituents", expected, constituents)


def _remove_event_axis(array: Any, has_event_axis: bool) -> tuple[Any, EventAxis | None]:
    if not has_event_axis:
        return array, None
    event_axis = EventAxis.from_array(array)
    return event_axis.flatten(array), event_axis


def _to_array(constituents: Any) -> tuple[ak.Array | np.ndarray, EventAxis | None]:
    """Return an awkward array of records or a numpy array of numbers, with a row for each jet; and their events."""
    if isinstance(constituents, np.ndarray):
        if not constituents.dtype.names:
            return _remove_event_axis(constituents, constituents.ndim == 4)
        # `vector` overrides indexing by field name, so only a mask may keep the array's class.
        structured = constituents if np.ma.isMaskedArray(constituents) else np.asarray(constituents)
        constituents = {name: structured[name] for name in constituents.dtype.names}
    try:
        array = ak.zip(dict(constituents)) if isinstance(constituents, Mapping) else ak.Array(constituents)
        if not isinstance(array, ak.Array):
            return array, None
        array, event_axis = _remove_event_axis(array, array.ndim == (3 if array.fields else 4))
        return ak.to_numpy(array) if array.ndim == 3 and not array.fields else array, event_axis
    except (TypeError, ValueError) as error:
        raise JettokError(f"{_make_constituents_error(constituents)} ({get_first_line(error)})") from error


def _detect_convention(records: ak.Array) -> str:
    fields = set(records.fields)
    if records.layout.purelist_parameter("__record__") == COFFEA_RECORD_NAME or fields >= NANOAOD_FIELDS:
        return "cms"
    if ambiguous_fields := fields & AMBIGUOUS_FIELDS:
        raise JettokError(
            f"constituents has the fields {', '.join(sorted(ambiguous_fields))}, but is not a NanoAOD collection, so "
            "the convention of its impact parameters is unknown. Pass convention='cms' (cm, with the sign of dxy) "
            "or convention='jettok' (mm, d0 = x sin(phi) - y cos(phi))"
        )
    return "jettok"


def _select_fields(fields: list[str], convention: str) -> dict[str, str]:
    """Map each column to the field that holds it."""
    column_by_name = dict(COLUMN_BY_NAME)
    names = {field.lower() for field in fields}
    if names.isdisjoint({"px", "pt"}):
        column_by_name |= COLUMN_BY_VECTOR_FIELD
    elif "x" in names or "px" in names:  # y is a position, or a redundant rapidity
        del column_by_name["y"]
    field_by_column: dict[str, str] = {}
    for field in fields:
        if column := column_by_name.get(field.lower()):
            if column in field_by_column:
                raise JettokError(f"constituents has two fields for {column}: {field_by_column[column]} and {field}")
            field_by_column[column] = field
    if convention == "cms" or "d0" not in field_by_column:  # adds dxy
        field_by_column |= get_cms_fields(fields)
    return field_by_column


def _count_slots(array: ak.Array) -> np.ndarray:
    """The length of each jet's list, padding included. A missing jet has none."""
    return ak.to_numpy(ak.fill_none(ak.num(array, axis=1), 0))


def _read_records(records: ak.Array, convention: str) -> Jagged:
    """Return float64 columns without padding. A missing value becomes NaN, and a missing jet an empty row."""
    field_by_column = _select_fields(records.fields, convention)
    counts = _count_slots(records)
    if not counts.any():  # Empty Python lists have no fields.
        return Jagged.from_counts(counts, dict.fromkeys(("px", "py", "pz"), np.zeros(0)))
    if not has_momentum(field_by_column):
        raise JettokError(
            f"constituents must have the fields {MOMENTUM_REQUIREMENT}, got {', '.join(records.fields) or 'none'}"
        )
    columns = {}
    for column, field in field_by_column.items():
        values = records[field]
        if values.layout.minmax_depth != (2, 2):
            raise _make_argument_error(f"constituents[{field!r}]", "a list of numbers for each jet", values)
        columns[column] = to_float_array(ak.to_numpy(ak.flatten(values, axis=1)), f"constituents[{field!r}]")
    return remove_padding(Jagged.from_counts(counts, columns))


def _get_padded_columns(array: np.ndarray, options: ReadOptions) -> dict[str, np.ndarray]:
    """Views of shape (n_jets, n_slots) by name, of an array that `split_padded_columns` has accepted."""
    names = parse_column_names(str(options.columns))
    return {name: move_columns_last(array, len(names))[..., index] for index, name in enumerate(names)}


def _read_constituents(array: ak.Array | np.ndarray, options: ReadOptions) -> tuple[Jagged, np.ndarray]:
    """Return named columns in jettok's convention, and each jet's number of slots before padding was removed."""
    convention = options.convention
    if isinstance(array, np.ndarray):
        columns = split_padded_columns(array, options.columns)
        slot_counts = np.full(len(array), next(iter(_get_padded_columns(array, options).values())).shape[1])
    elif options.columns:
        raise JettokError(
            f"columns={options.columns!r} requires a padded array of shape (n_jets, n_slots, n_columns), "
            f"but constituents has the type {array.type}"
        )
    else:
        convention = convention or _detect_convention(array)
        records = array if len(array) else ak.Array([[]])[:0]
        columns = _read_records(records, convention)
        slot_counts = _count_slots(records)
    return convert_cms_columns(columns) if convention == "cms" else columns, slot_counts


def _to_awkward(values: Any, name: str) -> ak.Array:
    try:
        return ak.Array(values)
    except (TypeError, ValueError) as error:
        raise _make_argument_error(name, "an array", values) from error


def _flatten_argument(values: Any, name: str, event_axis: EventAxis | None) -> Any:
    """Return an array with a row for each jet. An event's single value is repeated for its jets."""
    if event_axis is None:
        return values
    array = _to_awkward(values, name)
    jets = event_axis.jets
    if array.ndim == 1 and len(array) == len(jets):
        return array[jets.row]
    if array.ndim > 1 and np.array_equal(EventAxis.from_array(array).jets.counts, jets.counts):
        return event_axis.flatten(array)
    raise _make_argument_error(name, f"an array with the {len(jets)} events and the jet counts of constituents", values)


def _read_constituent_values(values: ak.Array, name: str, slot_counts: np.ndarray, candidates: Jagged) -> np.ndarray:
    """Return the float64 value of each of `candidates`, whose column `candidate` is the index of its slot."""
    if values.layout.minmax_depth != (2, 2) or not np.array_equal(_count_slots(values), slot_counts):
        raise _make_argument_error(name, "an array with a number for each constituent, padding included", values)
    flat_values = to_float_array(ak.to_numpy(ak.flatten(values, axis=1)), name)
    return flat_values[counts_to_offsets(slot_counts)[candidates.row] + candidates["candidate"]]


def _collect_features(
    features: Any, array: Any, options: ReadOptions, event_axis: EventAxis | None
) -> dict[str, ak.Array]:
    """Return each feature's values, with a row for each jet. `array` holds the constituents without the event axis."""
    names = [features] if isinstance(features, str) else features
    if not isinstance(names, Mapping | list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise _make_argument_error("features", "a dict of arrays by name, or a list of field names", features)
    values_by_name = {}
    for name in names:
        if name in RESERVED_FIELDS:
            raise JettokError(f"features: {name!r} is the name of one of jettok's own fields")
        if isinstance(names, Mapping):
            argument = f"features[{name!r}]"
            values_by_name[name] = _to_awkward(_flatten_argument(names[name], argument, event_axis), argument)
        elif isinstance(array, ak.Array) and name in array.fields:
            values_by_name[name] = array[name]
        elif isinstance(array, np.ndarray) and name in (columns := _get_padded_columns(array, options)):
            values_by_name[name] = ak.Array(columns[name])
        else:
            raise JettokError(f"features: constituents has no field {name!r}; pass features={{{name!r}: values}}")
    return values_by_name


def _to_candidate_indices(values: np.ndarray) -> np.ndarray:
    """A missing value becomes -1."""
    indices = np.where(np.isnan(values), -1, values)
    if (is_invalid := (indices != np.rint(indices)) | (indices < -1) | (indices >= 2**31)).any():
        raise JettokError(f"candidate must hold 32-bit indices or -1, got {indices[is_invalid][0]:g}")
    return indices.astype(np.int32)


def _to_per_jet_array(values: Any, name: str, jet_count: int) -> np.ndarray:
    """Return a numpy array, masked where values are missing, whose first axis has the length `jet_count`."""
    expected = f"an array with one value for each of the {jet_count} jets"
    try:
        array = ak.to_numpy(values) if isinstance(values, ak.Array) else np.ma.asarray(values)
    except (TypeError, ValueError) as error:
        raise _make_argument_error(name, expected, values) from error
    if array.shape[:1] != (jet_count,):
        raise _make_argument_error(name, expected, values)
    return array


def _read_weights(weight: Any, jet_count: int) -> np.ndarray:
    weights = to_float_array(_to_per_jet_array(weight, "weight", jet_count), "weight")
    if weights.size != jet_count or not np.isfinite(weights).all():
        raise _make_argument_error("weight", "one finite number for each jet", weight)
    return weights.ravel()


def read_constituent_arrays(
    constituents: Any, options: ReadOptions, label: Any, weight: Any, features: Any, candidate: Any
) -> tuple[Events, EventAxis | None]:
    """Convert the arguments of `jets_from_arrays` to a batch with one jet in each row, and the jets' events."""
    array, event_axis = _to_array(constituents)
    if not isinstance(array, np.ndarray) and (not isinstance(array, ak.Array) or (len(array) and array.ndim != 2)):
        raise _make_constituents_error(constituents)
    columns, slot_counts = _read_constituents(array, options)
    jet_count = len(columns)
    info = {"entry": np.arange(jet_count) if event_axis is None else event_axis.jets.row}
    if label is not None:
        labels = _flatten_argument(label, "label", event_axis)
        info["label"] = to_class_labels(_to_per_jet_array(labels, "label", jet_count))
    if weight is not None:
        info["weight"] = _read_weights(_flatten_argument(weight, "weight", event_axis), jet_count)
    cut_flow = CutFlow()
    candidates = make_candidates(columns, options.gev_per_unit, cut_flow)

    jet_features = {}
    node_columns = {}
    for name, values in _collect_features(() if features is None else features, array, options, event_axis).items():
        argument = f"features[{name!r}]"
        if values.ndim == 1:
            jet_features[name] = to_float_array(_to_per_jet_array(values, argument, jet_count), argument)
        else:
            node_columns[name] = _read_constituent_values(values, argument, slot_counts, candidates)
    feature_names = tuple(node_columns)
    if candidate is not None:
        indices = _to_awkward(_flatten_argument(candidate, "candidate", event_axis), "candidate")
        node_columns["candidate"] = _to_candidate_indices(
            _read_constituent_values(indices, "candidate", slot_counts, candidates)
        )
    events = Events(
        "arrays",
        info,
        candidates.replace(**node_columns),
        row_is_jet=True,
        cut_flow=cut_flow,
        event_fields=jet_features,
        feature_names=feature_names,
    )
    return events, event_axis
