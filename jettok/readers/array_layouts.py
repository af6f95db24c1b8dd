"""The layouts of array files: public data sets, and one padded array whose columns the user names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Columns
from jettok.readers import atlas
from jettok.readers.array_files import StoredArray
from jettok.readers.base import FORMAT_OPTIONS, GEV_PER_UNIT, ReadOptions
from jettok.readers.padded import to_float_array

StoredArrays = Mapping[str, StoredArray]
TOP_TAGGING_SHAPE = (200, 4)  # slots and columns of one jet
LHC_OLYMPICS_SHAPE = (700, 3)  # slots and columns of one event
# A pandas frame has fixed columns, and their names are pickled.
FRAME_UNSUPPORTED_OPTIONS = ("collection", "columns", "convention", *FORMAT_OPTIONS)
ASPEN_COLUMNS = "px,py,pz,energy,d0,d0_err,dz,dz_err,charge,pid,puppi_weight"


def _unpack_plain_array(constituents: np.ndarray) -> tuple[np.ndarray, Columns]:
    return constituents, {}


@dataclass(frozen=True)
class Layout:
    """How the arrays of a file represent jets or events.

    Args:
        array_names: The arrays to read, with equal row counts. The first holds the candidates.
        columns: The comma-separated column names of the padded array that `unpack` returns.
        unpack: Takes the same rows of each array. Returns a padded array and per-row columns for `Events.info`.
        convention: "cms" or "jettok"; see `ReadOptions`.
        label_names: Names of arrays that hold labels if they exist, in order of priority.
        label_field: The field of the table of jets that holds the label.
        truth_patterns: The branches with generator information, which must not be `features`.
        unsupported_options: The fields of `ReadOptions` that must not be set.
        units: The unit of momenta, unless `ReadOptions` gives one.
        has_verified_units: Whether `unpack` checks the unit.
        row_is_jet: Whether each row is a jet instead of an event.
    """

    array_names: tuple[str, ...]
    columns: str | None
    unpack: Callable[..., tuple[np.ndarray, Columns]] = _unpack_plain_array
    convention: str = "jettok"
    label_names: tuple[str, ...] = ("label", "labels")
    label_field: str | None = None
    truth_patterns: tuple[str, ...] = ("*[Tt]ruth*",)
    unsupported_options: tuple[str, ...] = ()
    units: str = "GeV"
    has_verified_units: bool = False
    row_is_jet: bool = True


def _has_array(arrays: StoredArrays, name: str, ndim: int, last_axis_size: int | None = None) -> bool:
    return name in arrays and len(arrays[name].shape) == ndim and last_axis_size in (None, arrays[name].shape[-1])


def _unpack_top_tagging_blocks(floats: np.ndarray, integers: np.ndarray) -> tuple[np.ndarray, Columns]:
    """The float block starts with the constituents. The last integer column is `is_signal_new`."""
    value_count = np.prod(TOP_TAGGING_SHAPE)
    if floats.ndim != 2 or floats.shape[-1] < value_count or integers.ndim != 2:
        raise JettokError(
            f"expected the top tagging set's {value_count} momentum columns and a block of integer columns, "
            f"got blocks of shape {floats.shape} and {integers.shape}"
        )
    return floats[:, :value_count].reshape(len(floats), *TOP_TAGGING_SHAPE), {"label": integers[:, -1]}


def _unpack_top_tagging_table(table: np.ndarray) -> tuple[np.ndarray, Columns]:
    return _unpack_top_tagging_blocks(table["values_block_0"], table["values_block_1"])


def _detect_top_tagging(arrays: StoredArrays) -> Layout | None:
    """A pandas frame in table or fixed format. It is read as raw blocks, because pandas would unpickle attributes."""
    make_layout = partial(Layout, columns="energy,px,py,pz", unsupported_options=FRAME_UNSUPPORTED_OPTIONS)
    if table := arrays.get("table/table"):
        has_blocks = {"values_block_0", "values_block_1"} <= set(table.dtype.names or ())
        # The attribute is a pickle, which contains the column names as plain text.
        if has_blocks and b"PX_0" in table.read_text_attribute("values_block_0_kind"):
            return make_layout(("table/table",), unpack=_unpack_top_tagging_table)
    block_names = ("table/block0_values", "table/block1_values")
    if _has_array(arrays, "table/block0_items", 1) and all(name in arrays for name in block_names):
        arrays["table/block0_items"].validate()
        if arrays["table/block0_items"].read_rows(range(2)).tolist() == [b"E_0", b"PX_0"]:
            return make_layout(block_names, unpack=_unpack_top_tagging_blocks)
    return None


def _unpack_lhc_olympics(block: np.ndarray) -> tuple[np.ndarray, Columns]:
    """The candidates may be followed by the event's label. The black boxes have none."""
    if block.dtype.names:
        block = block["values_block_0"]
    value_count = np.prod(LHC_OLYMPICS_SHAPE)
    info = {"label": block[:, value_count]} if block.shape[1] > value_count else {}
    return block[:, :value_count].reshape(len(block), *LHC_OLYMPICS_SHAPE), info


def _detect_lhc_olympics(arrays: StoredArrays) -> Layout | None:
    """A pandas frame under any key, in fixed or table format, whose columns are all in one block of floats."""
    value_count = np.prod(LHC_OLYMPICS_SHAPE)
    for name, array in arrays.items():
        group, _, base_name = name.rpartition("/")
        if base_name == "block0_values" and f"{group}/block1_values" not in arrays:
            row_shape = array.shape[1:]
        elif base_name == "table" and array.dtype.names == ("index", "values_block_0"):
            row_shape = array.shape[1:] + array.dtype["values_block_0"].shape
        else:
            continue
        if row_shape in ((value_count,), (value_count + 1,)):
            return Layout(
                (name,),
                "pt,eta,phi",
                _unpack_lhc_olympics,
                unsupported_options=FRAME_UNSUPPORTED_OPTIONS,
                row_is_jet=False,
            )
    return None


def _detect_atlas(arrays: StoredArrays, options: ReadOptions) -> Layout | None:
    track_table = atlas.find_track_table(arrays, options.collection)
    if track_table is None:
        return None
    units = options.units or "MeV"
    jet_dtype = arrays[atlas.JET_TABLE].dtype
    return Layout(
        (track_table, atlas.JET_TABLE),
        atlas.TRACK_COLUMNS,
        partial(atlas.unpack_tracks, gev_per_unit=GEV_PER_UNIT[units.lower()]),
        label_names=(),
        label_field=atlas.find_field(jet_dtype, atlas.LABEL_FIELDS),
        truth_patterns=atlas.TRUTH_PATTERNS,
        unsupported_options=("columns", "convention", "labels"),
        units=units,
        has_verified_units=atlas.find_field(jet_dtype, atlas.JET_PT_FIELDS) is not None,
    )


def _unpack_jetnet(particles: np.ndarray, jets: np.ndarray) -> tuple[np.ndarray, Columns]:
    """Constituents are relative to their jet. The file has no jet phi, so every jet is placed at phi = 0."""
    relative_eta, phi, relative_pt, mask = np.moveaxis(to_float_array(particles, "particle_features"), -1, 0)
    jet_pt, jet_eta, _, _ = to_float_array(jets, "jet_features").T[..., None]
    return np.stack([relative_pt * jet_pt, relative_eta + jet_eta, phi, mask], axis=-1), {}


def _detect_jetnet(arrays: StoredArrays) -> Layout | None:
    if _has_array(arrays, "particle_features", 3, 4) and _has_array(arrays, "jet_features", 2, 4):
        return Layout(("particle_features", "jet_features"), "pt,eta,phi,mask", _unpack_jetnet)
    return None


def _unpack_aspen(constituents: np.ndarray, event_info: np.ndarray) -> tuple[np.ndarray, Columns]:
    run, lumi, event = event_info.T
    return constituents, {"run": run, "lumi": lumi, "event": event}


def _detect_aspen(arrays: StoredArrays) -> Layout | None:
    """Aspen Open Jets holds CMS particle-flow candidates, without their PUPPI weights applied."""
    if not _has_array(arrays, "PFCands", 3, len(ASPEN_COLUMNS.split(","))):
        return None
    if _has_array(arrays, "event_info", 2, 3) and arrays["event_info"].dtype.kind in "iu":
        return Layout(("PFCands", "event_info"), ASPEN_COLUMNS, _unpack_aspen, "cms")
    if "jet_kinematics" in arrays:
        return Layout(("PFCands",), ASPEN_COLUMNS, convention="cms")
    return None


def _detect_plain_array(arrays: StoredArrays, collection: str | None) -> Layout:
    names = [name for name in arrays if _has_array(arrays, name, 3) and collection in (None, name)]
    if len(names) != 1:
        requested = f" named {collection!r}" if collection else ""
        contents = ", ".join(f"{name} {array.shape}" for name, array in arrays.items()) or "no arrays"
        advice = (
            "Select one with --collection" if names or collection else "If it holds only labels, pass it with --labels"
        )
        raise JettokError(
            f"no constituents: expected one array{requested} of shape (n_jets, n_slots, n_columns), "
            f"got {contents}. {advice}"
        )
    if names == ["X"] and "y" in arrays:  # the quark-gluon set; elsewhere, `y` may be a coordinate
        columns = "pt,rapidity,phi,pid" if _has_array(arrays, "X", 3, 4) else None
        return Layout(("X",), columns, label_names=("label", "labels", "y"))
    return Layout(tuple(names), None)


def detect_layout(arrays: StoredArrays, options: ReadOptions) -> Layout:
    """Recognise the layout of a file. `options.collection`, `columns` and `convention` override a padded array's."""
    if layout := _detect_top_tagging(arrays) or _detect_lhc_olympics(arrays) or _detect_atlas(arrays, options):
        return layout
    layout = _detect_aspen(arrays) or (None if options.columns else _detect_jetnet(arrays))
    if layout is None or options.collection not in (None, layout.array_names[0]):
        layout = _detect_plain_array(arrays, options.collection)
    return replace(
        layout, columns=options.columns or layout.columns, convention=options.convention or layout.convention
    )
