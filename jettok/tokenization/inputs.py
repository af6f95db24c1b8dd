"""Converts the containers in which users pass jets and token ids to validated flat arrays."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa

from jettok.arguments import describe_value
from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.physics.kinematics import P4
from jettok.physics.resonances import is_resonance
from jettok.tokenization.feature_field import CONSTITUENT_LEVEL, JET_LEVEL
from jettok.tokenization.scheme import MAX_CONSTITUENTS, Scheme
from jettok.tokenization.syntax import IGNORE_INDEX
from jettok.trees.schema import RECO_DTYPES, TRUTH_DTYPES, use_float64_momenta
from jettok.trees.traversal import find_first_disordered, get_leaf_mask, sort_trees
from jettok.trees.vectors import remove_vector_behavior


def _convert_python_jets(
    jets: Mapping[str, Any] | Sequence[Any], feature_names: Sequence[str]
) -> tuple[ak.Array, bool]:
    """From a sequence of jets, a mapping of columns, or a mapping that is one jet."""
    if not isinstance(jets, Mapping):
        return ak.from_iter(jets), False
    is_single = len(jets["reco"]) > 0 and isinstance(jets["reco"][0], Mapping)
    names = [name for name in ("reco", "truth", *feature_names) if name in jets]
    return ak.Array({name: ak.from_iter([jets[name]] if is_single else jets[name]) for name in names}), is_single


def to_jet_array(jets: Any, name: str = "jets", feature_names: Sequence[str] = ()) -> tuple[ak.Array, bool]:
    """Jet records in one dimension, and whether `jets` is a single jet.

    Args:
        jets: An awkward array or record, an Arrow table, a `datasets.Dataset`, or its rows or batches.
        name: The argument's name, for errors.
        feature_names: The columns to convert from a mapping, beside the trees.
    """

    def create_type_error() -> JettokError:
        return JettokError(
            f"{name}: expected jets with a `reco` field, as read_jets and load_jets return, got {describe_value(jets)}"
        )

    array = jets
    is_single = False
    if isinstance(jets, pa.Table | pa.RecordBatch):
        array = ak.from_arrow(jets)
    elif isinstance(jets, ak.Record):
        array = ak.Array(jets.layout.array[jets.layout.at : jets.layout.at + 1])
        is_single = True
    elif isinstance(jets, list | tuple) or (isinstance(jets, Mapping) and "reco" in jets):
        try:
            array, is_single = _convert_python_jets(jets, feature_names)
        except (LookupError, TypeError, ValueError) as error:
            raise create_type_error() from error
    elif hasattr(jets, "with_format"):  # a dataset of `datasets`, which is slow to import
        if not hasattr(jets, "__len__"):
            raise JettokError(
                f"{name} is a stream of jets, which may not fit in memory: pass list({name}.take(n)), or use its map"
            )
        array = ak.from_arrow(jets.with_format("arrow")[:])
    if not isinstance(array, ak.Array) or (len(array) and "reco" not in array.fields):
        raise create_type_error()
    if array.ndim > 1:
        raise JettokError(f"{name} has {array.ndim} dimensions, as if grouped by event: pass ak.flatten({name})")
    return (remove_vector_behavior(array) if array.layout.is_union else array), is_single


def extract_trees(jets: ak.Array, side: str) -> Jagged:
    """The validated "reco" or "truth" trees of `jets`, with float64 momenta."""
    dtypes = use_float64_momenta(RECO_DTYPES if side == "reco" else TRUTH_DTYPES)
    if not len(jets):
        return Jagged.from_awkward(jets, dtypes)
    if side not in jets.fields:
        raise JettokError(f"the jets have no `{side}` field, only {', '.join(jets.fields)}")
    column = (remove_vector_behavior(jets) if jets.layout.is_union else jets)[side]
    try:
        trees = Jagged.from_awkward(column, dtypes)
    except JettokError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise JettokError(f"`{side}` must hold a list of numeric nodes per jet, not {column.type.content}") from error
    return validate_trees(trees, side)


def read_feature(jets: ak.Array, name: str) -> tuple[str, np.ndarray]:
    """The level of a feature in at least one jet, and its float32 value for each reco node or each jet; None is NaN."""
    jets = remove_vector_behavior(jets) if jets.layout.is_union else jets
    if name in jets["reco"].fields:
        level = CONSTITUENT_LEVEL
        column = ak.flatten(jets["reco"][name])
    elif name in jets.fields:
        level = JET_LEVEL
        column = jets[name]
    else:
        raise JettokError(f"the jets lack the feature {name!r}: read them with features=[{name!r}], or --features")
    try:
        values = ak.to_numpy(column)
    except (TypeError, ValueError):
        values = None
    if values is None or values.ndim != 1 or values.dtype.kind not in "biuf":
        raise JettokError(f"the feature {name!r} must be one number per {level}, not {column.type.content}")
    return level, np.ma.filled(values.astype(np.float32), np.nan)


def attach_features(scheme: Scheme, reco: Jagged, jets: ak.Array | pa.Table) -> Jagged:
    """`reco`, the unchanged reco trees of `jets`, with a column for each of the scheme's extra features.

    A jet's value is repeated on all its nodes, so that it follows any selection or reordering.
    """
    if not reco.size:
        return reco.replace(**{feature.name: np.zeros(0, np.float32) for feature in scheme.features})
    if scheme.features and isinstance(jets, pa.Table):
        jets = ak.from_arrow(jets)
    for feature in scheme.features:
        level, values = read_feature(jets, feature.name)
        if level != feature.level:
            raise JettokError(f"the feature {feature.name!r} must have one value per {feature.level}, not per {level}")
        reco = reco.replace(**{feature.name: values[reco.row] if level == JET_LEVEL else values})
    return reco


def encode_sources(scheme: Scheme, jets: ak.Array) -> Jagged:
    """The source sequences of `jets`, extra features included, with an `id` column."""
    reco = attach_features(scheme, extract_trees(jets, "reco"), jets)
    return scheme.encode_source(reco if scheme.order == "pt" else sort_trees(reco, scheme.order)[0])


def _raise_for_first_jet(is_invalid: np.ndarray, reason: str) -> None:
    if is_invalid.any():
        raise JettokError(f"jet {np.argmax(is_invalid)} {reason}")


def validate_trees(trees: Jagged, side: str) -> Jagged:
    """Return `trees` if all can be tokenized as the side "reco" or "truth", and raise a `JettokError` otherwise."""
    empty_reason = "has no constituents" if side == "reco" else "has no truth tree: its file holds no decay history"
    _raise_for_first_jet(trees.counts == 0, empty_reason)
    if (jet := find_first_disordered(trees.offsets, trees["parent"])) >= 0:
        raise JettokError(f"jet {jet} has a {side} tree whose nodes are not in pre-order")
    if not all(np.isfinite(trees[name]).all() for name in P4):
        is_finite = np.isfinite(trees.stack(P4)).all(axis=1)
        _raise_for_first_jet(trees.count(~is_finite) > 0, f"has a {side} momentum that is not finite")
    if side == "truth" and (is_resonance_node := is_resonance(trees["pid"])).any():
        is_invalid = is_resonance_node & (get_leaf_mask(trees) | (trees["parent"] < 0))
        _raise_for_first_jet(trees.count(is_invalid) > 0, "has a top, W, Z or Higgs that is not an inner node")
    if side == "reco" and trees.counts.max(initial=0) > MAX_CONSTITUENTS:
        constituent_counts = trees.count(get_leaf_mask(trees))
        _raise_for_first_jet(constituent_counts > MAX_CONSTITUENTS, f"has more than {MAX_CONSTITUENTS} constituents")
    return trees


def _flatten_rows(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The length of each row, and their concatenated values."""
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        return np.full(len(rows), rows.shape[1]), rows.ravel()
    lengths = np.array([len(row) for row in rows], np.int64)
    return lengths, np.array(list(chain.from_iterable(row.tolist() if hasattr(row, "tolist") else row for row in rows)))


def to_id_sequences(ids: Any, vocab_size: int, name: str = "ids") -> tuple[Jagged, bool]:
    """Sequences with an `id` column, and whether `ids` is a single sequence.

    Args:
        ids: Lists, arrays or tensors in one or two dimensions, or the output of `generate`. -100 is padding.
        vocab_size: The ids must lie below it.
        name: The argument's name, for errors.
    """

    def create_type_error() -> JettokError:
        return JettokError(
            f"{name} must be integers from 0 to {vocab_size - 1}, in one or two dimensions, not {describe_value(ids)}"
        )

    rows = getattr(ids, "sequences", ids)
    if isinstance(rows, str | bytes | Mapping):
        raise create_type_error()
    try:
        if hasattr(rows, "detach"):  # a tensor
            rows = rows.detach().cpu().numpy()
        elif isinstance(rows, ak.Array):
            rows = rows.tolist()
        is_single = len(rows) > 0 and np.ndim(rows[0]) == 0
        lengths, flat_ids = _flatten_rows([rows] if is_single else rows)
    except (TypeError, ValueError) as error:
        raise create_type_error() from error
    if flat_ids.size and (flat_ids.dtype.kind not in "iu" or flat_ids.ndim != 1):
        raise create_type_error()
    is_out_of_range = ((flat_ids < 0) & (flat_ids != IGNORE_INDEX)) | (flat_ids >= vocab_size)
    if is_out_of_range.any():
        raise JettokError(f"{name} holds {flat_ids[is_out_of_range][0]}, outside the vocabulary of {vocab_size} tokens")
    return Jagged.from_counts(lengths, {"id": flat_ids.astype(np.int64, copy=False)}), is_single
