"""Cut-based predictions that need no model. The thresholds are those that scored best on validation jets."""

import numpy as np
from numba import njit

from jettok.jagged import Columns, Jagged, concatenate_ranges
from jettok.physics import pdg
from jettok.physics.kinematics import (
    P4,
    compute_delta_r,
    compute_mass,
    compute_momentum,
    compute_pt,
    to_pt_eta_phi,
    wrap_angle,
)
from jettok.trees.schema import TRUTH_DTYPES, use_float64_momenta
from jettok.trees.taus import classify_mode
from jettok.trees.traversal import get_leaf_mask, get_root_p4, sort_trees, sum_leaves

PI0_MASS = 0.135  # GeV
MAX_DIPHOTON_MASS = 0.25  # GeV
MERGED_PHOTON_PT = 2.0  # GeV; an unpaired photon above it counts as both photons of a pi0
TAU_CONE_RADIUS = 0.15
MIN_TAU_TRACK_PT = 1.0  # GeV
DISPLACED_SIGNIFICANCE = 2.5  # of the signed d0, in standard deviations
FLIGHT_PER_GEV = np.array([0.045, 0.04, 0.05])  # mm per GeV of jet momentum, for b hadrons, c hadrons and taus


@njit(cache=True)
def _match_greedily(first: np.ndarray, second: np.ndarray, item_count: int) -> np.ndarray:
    """Accept the pairs in order, skipping those with a member that is already paired. Returns partners, or -1."""
    partners = np.full(item_count, -1)
    for pair in range(len(first)):
        if partners[first[pair]] < 0 and partners[second[pair]] < 0:
            partners[first[pair]] = second[pair]
            partners[second[pair]] = first[pair]
    return partners


def _pair_photons(leaves: Jagged) -> np.ndarray:
    """For each leaf, the flat index of the other photon of its pi0: itself for a merged pi0, and -1 without a pi0."""
    is_photon = leaves["pid"] == pdg.PHOTON
    photons = leaves.replace(leaf=np.arange(leaves.size)).filter(is_photon)
    first = np.repeat(photons["leaf"], photons.position)
    second = photons["leaf"][concatenate_ranges(photons.starts[photons.row], photons.position)]
    mass = compute_mass(leaves.stack(P4, first) + leaves.stack(P4, second))
    pairs = np.flatnonzero(mass < MAX_DIPHOTON_MASS)
    pairs = pairs[np.argsort(np.abs(mass[pairs] - PI0_MASS), kind="stable")]
    partners = _match_greedily(first[pairs], second[pairs], leaves.size)
    is_merged = (partners < 0) & is_photon & (compute_pt(leaves.stack(P4)) > MERGED_PHOTON_PT)
    partners[is_merged] = np.flatnonzero(is_merged)
    return partners


def build_copied_trees(reco: Jagged) -> Jagged:
    """Truth-like trees of the measured tracks and photons, with pi0s for photon pairs and for hard unpaired photons."""
    is_copied = get_leaf_mask(reco) & ((np.abs(reco["charge"]) > 0) | (reco["pid"] == pdg.PHOTON))
    leaves = reco.replace(constituent=reco.position).filter(is_copied)
    partners = _pair_photons(leaves)
    is_first_photon = partners >= np.arange(leaves.size)

    # Each tree is laid out as its root, its pi0s and its leaves, and then sorted into pre-order.
    inner_nodes = Jagged.from_counts(1 + leaves.count(is_first_photon), {})
    is_pi0 = inner_nodes.position > 0
    parents = np.zeros(leaves.size, np.int32)
    parents[is_first_photon] = parents[partners[is_first_photon]] = inner_nodes.position[is_pi0]
    inner_nodes = inner_nodes.replace(
        **dict.fromkeys(("charge", *P4), np.zeros(inner_nodes.size)),
        parent=np.where(is_pi0, 0, -1),
        pid=np.where(is_pi0, pdg.PI_ZERO, 0),
        constituent=np.full(inner_nodes.size, -1),
    )
    trees = Jagged.join([inner_nodes, leaves.replace(parent=parents)])
    trees = sum_leaves(trees.replace(flight=np.full(trees.size, np.nan)), trees["constituent"] >= 0)
    return sort_trees(trees.astype(use_float64_momenta(TRUTH_DTYPES)))[0]


def predict_tau_modes(reco: Jagged) -> np.ndarray:
    """Indices into `MODES`, from the class of the leading track and the numbers of tracks and photons in a cone."""
    p4 = reco.stack(P4)
    pt = compute_pt(p4)
    abs_pid = np.abs(reco["pid"])
    is_in_cone = get_leaf_mask(reco) & (compute_delta_r(p4, get_root_p4(reco)[reco.row]) < TAU_CONE_RADIUS)
    is_track = is_in_cone & (np.abs(reco["charge"]) > 0) & (pt > MIN_TAU_TRACK_PT)
    is_leading = is_track & (pt == reco.max_by_row(pt * is_track)[reco.row])
    electron_count = reco.count(is_leading & (abs_pid == pdg.ELECTRON))
    muon_count = reco.count(is_leading & (abs_pid == pdg.MUON))
    prong_count = np.where(reco.count(is_track) > 1, 3, 1)
    pi0_count = (reco.count(is_in_cone & (abs_pid == pdg.PHOTON)) + 1) // 2
    return classify_mode(electron_count, muon_count, prong_count, pi0_count)


def compute_signed_significances(reco: Jagged) -> np.ndarray:
    """Each node's d0 over its error, positive if the track starts downstream along the jet; 0 without an error."""
    *_, node_phi = to_pt_eta_phi(reco.stack(P4))
    *_, jet_phi = to_pt_eta_phi(get_root_p4(reco))
    sign = np.sign(wrap_angle(node_phi - jet_phi[reco.row]))
    return np.nan_to_num(sign * reco["d0"] / np.where(reco["d0_err"] > 0, reco["d0_err"], np.nan))


def predict_jet_properties(reco: Jagged) -> Columns:
    """Tagging discriminants, tau mode, pT (GeV) and flight lengths (mm), named like the model's per-jet metrics."""
    significance = compute_signed_significances(reco)
    is_below_largest = significance < reco.max_by_row(significance)[reco.row]
    second_largest = reco.max_by_row(np.where(is_below_largest, significance, -np.inf))
    constituent_count = reco.count(get_leaf_mask(reco)).astype(float)
    jet_p4 = get_root_p4(reco)
    return {
        "score_b": np.maximum(second_largest, -1e6),
        # Charm jets lie between light and b jets.
        "score_c": -np.abs(np.log(np.maximum(second_largest, 0.01) / DISPLACED_SIGNIFICANCE)),
        "score_tau": -constituent_count,
        "score_g": constituent_count,
        "tau_mode": predict_tau_modes(reco),
        "truth_pt": compute_pt(jet_p4),
        "visible_pt": compute_pt(jet_p4),
        "flight": compute_momentum(jet_p4)[:, None] * FLIGHT_PER_GEV,
    }
