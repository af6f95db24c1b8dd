"""The open nodes of a truth sequence, one level for each, and the features that follow from them.

The steps, which decide the decay chain, never see a truth leaf's momentum: they use its constituent's. Otherwise the
model learns to close a decay once its mass adds up, and then keeps adding products to its own, less exact, leaves. Only
the prediction of a leaf's bins sees the bins of earlier leaves.
"""

import numpy as np

from jettok.modeling.features.columns import MASS_KNOTS
from jettok.modeling.features.kinematics import (
    ENERGY,
    ZERO_P4,
    FourMomentum,
    Record,
    add_p4,
    compute_mass,
    compute_pt,
    kernel,
    scale_angle,
    scale_log,
    store_p4,
    to_pt_eta_phi,
)
from jettok.modeling.features.token_table import CLASS_COUNT, QUANTUM_NUMBER_COUNT, TRACK_CLASS

MAX_LEVELS = 24
ROOT_LEVEL = 1
PRIMARY_LEVEL = 2
CHARGE, BARYON_NUMBER, FIRST_LEPTON_NUMBER = range(3)

LEVEL = np.dtype(
    [
        ("measured_p4", np.float64, 4),  # of the constituents of its finished products
        ("decoded_p4", np.float64, 4),  # of their own tokens
        ("last_measured_pt", np.float64),
        ("last_decoded_pt", np.float64),
        ("nominal_mass", np.float64),  # 0 for the root and for a merge
        ("token_id", np.int64),
        ("product_count", np.int64),
        ("unseen_count", np.int64),
        ("remaining_quantum_numbers", np.int64, QUANTUM_NUMBER_COUNT),
    ]
)


@kernel
def open_level(level: Record, token: Record, token_id: int) -> None:
    store_p4(level["measured_p4"], ZERO_P4)
    store_p4(level["decoded_p4"], ZERO_P4)
    level["last_measured_pt"] = level["last_decoded_pt"] = 0.0
    level["product_count"] = level["unseen_count"] = 0
    level["nominal_mass"] = token["mass"]
    level["token_id"] = token_id
    for index in range(QUANTUM_NUMBER_COUNT):
        level["remaining_quantum_numbers"][index] = token["quantum_numbers"][index]


@kernel
def add_product(level: Record, measured_p4: FourMomentum, decoded_p4: FourMomentum) -> None:
    store_p4(level["measured_p4"], add_p4(level["measured_p4"], measured_p4))
    store_p4(level["decoded_p4"], add_p4(level["decoded_p4"], decoded_p4))
    level["product_count"] += 1
    level["unseen_count"] += measured_p4[ENERGY] == 0
    level["last_measured_pt"] = compute_pt(measured_p4)
    level["last_decoded_pt"] = compute_pt(decoded_p4)


@kernel
def _sum_primary(levels: np.ndarray) -> tuple[FourMomentum, FourMomentum]:
    """The measured and the decoded four-momentum of the open primary, so far."""
    measured_p4 = decoded_p4 = ZERO_P4
    for depth in range(PRIMARY_LEVEL, len(levels)):
        measured_p4 = add_p4(measured_p4, levels[depth]["measured_p4"])
        decoded_p4 = add_p4(decoded_p4, levels[depth]["decoded_p4"])
    return measured_p4, decoded_p4


@kernel
def _compute_log_mass_ratio(p4: FourMomentum, constituent: Record, nominal_mass: float) -> float:
    return np.log(compute_mass(add_p4(p4, constituent["p4"])) / nominal_mass + 1e-3)


@kernel
def _interpolate_knots(weights: np.ndarray, log_mass_ratio: float) -> None:
    """Spread a unit weight over the two nearest `MASS_KNOTS`."""
    upper = 1
    for index in range(1, len(MASS_KNOTS) - 1):
        upper += MASS_KNOTS[index] < log_mass_ratio
    fraction = (log_mass_ratio - MASS_KNOTS[upper - 1]) / (MASS_KNOTS[upper] - MASS_KNOTS[upper - 1])
    weights[upper] = min(max(fraction, 0), 1)
    weights[upper - 1] = 1 - weights[upper]


@kernel
def _compute_log_distance(eta: float, phi: float, constituent: Record) -> float:
    return scale_log(np.sqrt((eta - constituent["eta"]) ** 2 + (phi - constituent["phi"]) ** 2), 0.1)


@kernel
def describe_decay(features: Record, levels: np.ndarray, jet_pt: float, missing_pt: float) -> None:
    """Fill in the `STEP_FEATURES` of the open node, which is the last of `levels`."""
    depth = len(levels) - 1
    level = levels[depth]
    features["depth"] = min(depth, 8) / 3
    features["is_root"] = depth == ROOT_LEVEL
    features["product_count"] = np.log1p(level["product_count"])
    features["has_no_product"] = level["product_count"] == 0
    features["has_one_product"] = level["product_count"] == 1
    features["missing_pt_fraction"] = np.tanh(2 * missing_pt / jet_pt)
    features["missing_pt"] = np.arcsinh(missing_pt) / 2
    features["unseen_count"] = np.log1p(level["unseen_count"])
    features["last_is_unseen"] = level["product_count"] > 0 and level["last_measured_pt"] == 0
    if level["measured_p4"][ENERGY] > 0:
        pt, eta, phi = to_pt_eta_phi(level["measured_p4"])
        features["log_pt_fraction"] = scale_log(pt / jet_pt, 0.1)
        features["log_last_pt_fraction"] = scale_log(level["last_measured_pt"] / jet_pt, 0.1)
        features["eta"] = scale_angle(eta)
        features["phi"] = scale_angle(phi)
        features["log_last_pt"] = scale_log(level["last_measured_pt"], 3.0)
    if level["nominal_mass"] > 0:
        is_balanced = True
        for index in range(QUANTUM_NUMBER_COUNT):
            remaining = level["remaining_quantum_numbers"][index]
            features["remaining_quantum_numbers"][index] = 2 * np.arcsinh(remaining)
            features["imbalance"][min(index, FIRST_LEPTON_NUMBER)] += 2 * (remaining != 0)
            is_balanced &= remaining == 0
        features["may_close"] = 3 * (level["product_count"] >= 2 and is_balanced)
        features["mass_ratio"] = 2 * min(compute_mass(level["measured_p4"]) / level["nominal_mass"], 1.5)
        features["log_nominal_mass"] = scale_log(level["nominal_mass"], 1.0)
        primary_p4, _ = _sum_primary(levels)
        primary_mass = levels[min(PRIMARY_LEVEL, depth)]["nominal_mass"]
        features["primary_mass_ratio"] = 2 * min(compute_mass(primary_p4) / (primary_mass + 1e-3), 1.5)


@kernel
def describe_unused_constituents(
    features: Record,
    level: Record,
    constituents: np.ndarray,
    use_counts: np.ndarray,
    jet_pt: float,
    max_pts: np.ndarray,
) -> int:
    """Fill in the rest of the `STEP_FEATURES`, and in `max_pts` each class's largest unused pT.

    Returns:
        The index of the hardest constituent that no leaf has used, or -1.
    """
    has_products = level["nominal_mass"] > 0 and level["measured_p4"][ENERGY] > 0
    hardest = -1
    hardest_pt = 0.0
    compatible_count = 0
    max_pts[:] = 0
    for index in range(len(constituents)):
        constituent = constituents[index]
        if use_counts[index] or not constituent["node"]:
            continue
        particle_class = int(constituent["particle_class"])
        features["unused_pt_fraction"][particle_class] += 2 * constituent["pt"] / jet_pt
        features["unused_count"][particle_class] += 1
        max_pts[particle_class] = max(max_pts[particle_class], constituent["pt"])
        if constituent["pt"] > hardest_pt:
            hardest = index
            hardest_pt = constituent["pt"]
        if has_products:
            log_mass_ratio = _compute_log_mass_ratio(level["measured_p4"], constituent, level["nominal_mass"])
            features["best_mass_score"] = max(features["best_mass_score"], 1 / (1 + (4 * log_mass_ratio) ** 2))
            compatible_count += log_mass_ratio < 0.15
    for particle_class in range(CLASS_COUNT):
        features["unused_pt_fraction"][particle_class] = min(features["unused_pt_fraction"][particle_class], 4)
        features["unused_count"][particle_class] = np.log1p(features["unused_count"][particle_class])
    features["all_used"] = hardest < 0
    features["log_hardest_unused_pt"] = scale_log(hardest_pt, 3.0) * (hardest >= 0)
    features["compatible_count"] = np.log1p(compatible_count)
    return hardest


@kernel
def describe_pairs(
    pairs: np.ndarray,
    levels: np.ndarray,
    constituents: np.ndarray,
    use_counts: np.ndarray,
    last_link: int,
    hardest: int,
    max_pts: np.ndarray,
) -> None:
    """Fill in a `PAIR_FEATURES` record for each constituent. The open node is the last of `levels`."""
    level = levels[-1]
    is_decay = level["nominal_mass"] > 0
    primary_p4, _ = _sum_primary(levels)
    primary_mass = levels[PRIMARY_LEVEL]["nominal_mass"] if primary_p4[ENERGY] > 0 else 0.0
    _, eta, phi = to_pt_eta_phi(level["measured_p4"])
    _, primary_eta, primary_phi = to_pt_eta_phi(primary_p4)
    for index in range(len(constituents)):
        constituent = constituents[index]
        if not constituent["node"]:
            continue
        pair = pairs[index]
        pair["is_last_link"] = index == last_link
        if use_counts[index]:
            pair["is_used"] = 1
            pair["is_used_track"] = constituent["particle_class"] == TRACK_CLASS
        else:
            pair["is_hardest"] = index == hardest
            pair["is_hardest_of_class"] = constituent["pt"] == max_pts[int(constituent["particle_class"])]
            pair["log_pt_ratio"] = scale_log(constituent["pt"] / constituents[hardest]["pt"], 1.0)
        pair["charge_match"] = constituent["charge"] * np.sign(level["remaining_quantum_numbers"][CHARGE]) * is_decay
        if 0 < level["last_measured_pt"] < constituent["pt"] - 1e-3:
            pair["excess_over_last_pt"] = min(np.log(constituent["pt"] / (level["last_measured_pt"] + 1e-3)), 2)
        if is_decay and level["measured_p4"][ENERGY] > 0:
            log_mass_ratio = _compute_log_mass_ratio(level["measured_p4"], constituent, level["nominal_mass"])
            _interpolate_knots(pair["decay_mass"], log_mass_ratio)
            pair["log_decay_distance"] = _compute_log_distance(eta, phi, constituent)
        if primary_mass > 0:
            _interpolate_knots(pair["primary_mass"], _compute_log_mass_ratio(primary_p4, constituent, primary_mass))
            pair["log_primary_distance"] = _compute_log_distance(primary_eta, primary_phi, constituent)


@kernel
def describe_leaf(
    features: Record, levels: np.ndarray, jet_pt: float, missing_pt: float, mass: float, pt: float, eta: float
) -> None:
    """Fill in the `LEAF_FEATURES` of a leaf of the last of `levels`. Its `pt` and `eta` are NaN until decoded."""
    level = levels[-1]
    features["missing_pt_fraction"] = np.tanh(2 * missing_pt / jet_pt)
    features["log_missing_pt_fraction"] = scale_log(max(missing_pt, 0.1) / jet_pt, 0.1)
    _, primary_p4 = _sum_primary(levels)
    if primary_p4[ENERGY] > 0:
        primary_pt, primary_eta, primary_phi = to_pt_eta_phi(primary_p4)
        features["primary_eta"] = scale_angle(primary_eta)
        features["primary_phi"] = scale_angle(primary_phi)
        features["log_primary_pt_fraction"] = scale_log(primary_pt / jet_pt, 0.1)
        primary_mass = levels[PRIMARY_LEVEL]["nominal_mass"]
        features["primary_mass_ratio"] = 2 * min(compute_mass(primary_p4) / (primary_mass + 1e-3), 1.5)
    if not level["product_count"]:
        return
    sibling_pt, sibling_eta, sibling_phi = to_pt_eta_phi(level["decoded_p4"])
    sibling_mass = compute_mass(level["decoded_p4"])
    features["log_sibling_pt_fraction"] = scale_log(sibling_pt / jet_pt, 0.1)
    features["log_last_pt_fraction"] = scale_log(level["last_decoded_pt"] / jet_pt, 0.1)
    features["has_sibling"] = 1
    features["sibling_eta"] = scale_angle(sibling_eta)
    features["sibling_phi"] = scale_angle(sibling_phi)
    if level["nominal_mass"] > 0:
        features["mass_ratio"] = 2 * min(sibling_mass / level["nominal_mass"], 1.5)
    if level["nominal_mass"] > 0 and pt > 0:  # solve for the angle to the siblings that completes the decay's mass
        pt_ratio = pt / (sibling_pt + 1e-9)
        remaining_mass2 = level["nominal_mass"] ** 2 - sibling_mass**2 * (1 + pt_ratio) - mass**2 * (1 + 1 / pt_ratio)
        angle2 = remaining_mass2 / (pt * sibling_pt + 1e-9) - (0 if np.isnan(eta) else (eta - sibling_eta) ** 2)
        angle = min(np.sqrt(max(angle2, 0)), 3)
        centre = sibling_eta if np.isnan(eta) else sibling_phi
        features["log_opening_angle"] = scale_log(angle, 0.05)
        features["exceeds_mass"] = remaining_mass2 < 0
        features["lower_solution"] = scale_angle(centre - angle)
        features["upper_solution"] = scale_angle(centre + angle)
