"""The `status` of a prediction: "ok", or every reason why it is missing or less reliable."""

import math
from itertools import compress
from typing import Any

import awkward as ak
import numpy as np

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, compute_delta_r, compute_pt, to_pt_eta_phi
from jettok.storage.coverage import find_missing_information
from jettok.tokenization.scheme import MAX_CONSTITUENTS
from jettok.trees.schema import RECO_DTYPES
from jettok.trees.tracks import compute_pulls, estimate_pull_width
from jettok.trees.traversal import get_leaf_mask, get_root_p4

OK = "ok"
REMOVED_BY_CUT = "removed by the cut"  # only in friend trees, where such a jet keeps its index
# A reason's index is its bit in a friend tree's status, so append new ones.
STATUS_REASONS = (
    REMOVED_BY_CUT,
    "no constituents",
    f"over {MAX_CONSTITUENTS} constituents",
    "radius outside training",
    "pT outside training",
    "eta outside training",
    "size outside training",
    "track pulls outside training",
    "no classes",
    "no charges",
    "no impact parameters",
    "tree closed at the length limit",
    "tree lacks the likeliest tau mode",
    "likely none of the five flavours",
)
REASON_SEPARATOR = "; "

# A jet's extent is the largest distance of a constituent from its axis, and reveals a ready-made jet's radius. The
# limits are in units of the training radius, which clustering can exceed by a third as it moves the axis.
MIN_EXTENT_PT = 1.0  # GeV; a softer constituent's pseudorapidity can be far from the rapidity that clustered it
MAX_JET_EXTENT = 1.5
MAX_FILE_EXTENT = 1.2
FILE_EXTENT_QUANTILE = 0.75  # of the extents of a file's jets, so that a few outliers do not mark all of them
MAX_PULL_WIDTH_RATIO = 2.0  # between a file and the training jets, either way

FILE_EXTENT_COLUMN = "_file_extent"
FILE_PULL_WIDTH_COLUMN = "_file_pull_width"
FILE_COLUMNS = (FILE_EXTENT_COLUMN, FILE_PULL_WIDTH_COLUMN)  # temporary: they are not part of a prediction

StatusMasks = dict[str, np.ndarray]  # for each reason, the jets that it applies to


def get_radii(jets: ak.Array) -> np.ndarray:
    """Each jet's clustering radius, or NaN if it is unknown."""
    if "radius" not in jets.fields:
        return np.full(len(jets), np.nan)
    return ak.to_numpy(ak.fill_none(jets["radius"], np.nan))


def _compute_extents(reco: Jagged) -> np.ndarray:
    """In pseudorapidity and phi; minus infinity for an empty jet."""
    p4 = reco.stack(P4)
    is_counted = get_leaf_mask(reco) & (compute_pt(p4) > MIN_EXTENT_PT)
    return reco.max_by_row(np.where(is_counted, compute_delta_r(p4, get_root_p4(reco)[reco.row]), 0))


def add_file_statistics(jets: ak.Array, with_pull_width: bool) -> ak.Array:
    """Give each jet the pull width of its file's tracks and, if its radius is unknown, the typical extent there.

    Call it before splitting `jets` into batches, so that a jet's status does not depend on its batch.

    Args:
        with_pull_width: Whether the model records a pull width to compare with. If not, the widths are NaN.
    """
    if FILE_EXTENT_COLUMN in jets.fields:
        return jets
    file_extents = np.full(len(jets), np.nan)
    pull_widths = np.full(len(jets), np.nan)
    has_unknown_radius = np.isnan(get_radii(jets))
    if "file" in jets.fields and (with_pull_width or has_unknown_radius.any()):
        reco = Jagged.from_awkward(jets["reco"], RECO_DTYPES)
        has_unknown_radius &= reco.counts > 0
        _, file_index = np.unique(np.array(jets["file"].tolist(), str), return_inverse=True)
        for index in np.unique(file_index):
            is_in_file = file_index == index
            if with_pull_width:
                pull_widths[is_in_file] = estimate_pull_width(compute_pulls(reco.take(is_in_file))["pull"])
            if (needs_extent := is_in_file & has_unknown_radius).any():
                extents = _compute_extents(reco.take(needs_extent))
                file_extents[needs_extent] = np.quantile(extents, FILE_EXTENT_QUANTILE, method="lower")
    return ak.with_field(ak.with_field(jets, file_extents, FILE_EXTENT_COLUMN), pull_widths, FILE_PULL_WIDTH_COLUMN)


def _find_untrained_radii(jets: ak.Array, reco: Jagged, training_radii: list[float]) -> np.ndarray:
    radii = get_radii(jets)
    is_outside = ~np.isclose(radii[:, None], training_radii).any(axis=1)
    if (is_unknown := np.isnan(radii)).any():
        is_wide = _compute_extents(reco) > MAX_JET_EXTENT * max(training_radii)
        is_from_wide_file = ak.to_numpy(jets[FILE_EXTENT_COLUMN]) > MAX_FILE_EXTENT * max(training_radii)
        is_outside[is_unknown] = (is_wide | is_from_wide_file)[is_unknown]
    return is_outside


def find_jets_outside_training(jets: ak.Array, reco: Jagged, config: Any) -> StatusMasks:
    """Compare jets with those that the model was trained on.

    Args:
        jets: Records that have passed through `add_file_statistics`.
        reco: Their reco trees.
        config: The model's config.
    """
    masks = {}
    trained_on = config.trained_on or {}
    radius = (config.jet_definition or {}).get("radius")
    if training_radii := trained_on.get("radii") or ([radius] if radius else []):
        masks["radius outside training"] = _find_untrained_radii(jets, reco, training_radii)
    pt, eta, _ = to_pt_eta_phi(get_root_p4(reco))
    masks["pT outside training"] = (pt < trained_on.get("least_pt", 0)) | (pt > trained_on.get("most_pt", math.inf))
    masks["eta outside training"] = np.abs(eta) > trained_on.get("most_eta", math.inf)
    masks["size outside training"] = reco.count(get_leaf_mask(reco)) > trained_on.get("most_constituents", math.inf)
    if training_width := trained_on.get("pull_width"):
        ratios = ak.to_numpy(jets[FILE_PULL_WIDTH_COLUMN]) / training_width
        masks["track pulls outside training"] = (ratios > MAX_PULL_WIDTH_RATIO) | (ratios < 1 / MAX_PULL_WIDTH_RATIO)
    for information, is_missing in find_missing_information(reco).items():
        if trained_on.get(f"with_{information.replace(' ', '_')}"):
            masks[f"no {information}"] = is_missing
    return {reason: mask & (reco.counts > 0) for reason, mask in masks.items()}


def format_statuses(masks: StatusMasks) -> ak.Array:
    """A string for each jet: its reasons joined by "; ", or "ok"."""
    reasons = sorted(masks, key=STATUS_REASONS.index)
    flags = np.column_stack([masks[reason] for reason in reasons])
    patterns, pattern_index = np.unique(flags, axis=0, return_inverse=True)
    statuses = [REASON_SEPARATOR.join(compress(reasons, pattern)) or OK for pattern in patterns]
    # The extra string keeps the type of an empty result.
    return ak.to_packed(ak.Array([*statuses, ""])[pattern_index.ravel()])


def encode_status(status: str) -> int:
    """A mask with the bit of each reason in `status`; 0 for "ok"."""
    return sum(1 << STATUS_REASONS.index(reason) for reason in status.split(REASON_SEPARATOR) if reason != OK)
