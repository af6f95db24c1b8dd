"""Reduces each jet's trees to the few numbers that the scores need, in the same way for a model and the baseline.

Every function returns columns whose first axis is the jet. An *overlap* has a last axis of three counts: the items in
both trees, those in the predicted tree, and those in the true tree.
"""

from dataclasses import dataclass

import numpy as np

from jettok.evaluation import baselines
from jettok.evaluation.topology import compute_edit_distances, count_correct_pairs, find_constituent_leaves
from jettok.jagged import Columns, Jagged
from jettok.physics import pdg
from jettok.physics.kinematics import P4, compute_mass, compute_pt
from jettok.physics.species import load_builtin_species
from jettok.trees import matching
from jettok.trees.taus import find_tau_modes
from jettok.trees.traversal import find_nearest_ancestors, get_leaf_mask, get_root_p4

HEAVY_QUARKS = {"b": 5, "c": 4}
FLIGHT_PARTICLES = ("b", "c", "tau")  # the columns of `flight`
MIN_FLIGHT_CTAU = 1e-3  # mm; excited states decay too promptly to have a flight length
CONFIDENCE_BIN_COUNT = 5
# Absolute PDG ids of the species whose multiplicities are compared.
COUNTED_SPECIES = {
    "photon": (pdg.PHOTON,),
    "pi+-": (pdg.PION,),
    "K+-": (pdg.KAON,),
    "K_L": (pdg.K_LONG,),
    "p": (pdg.PROTON,),
    "n": (pdg.NEUTRON,),
    "e": (pdg.ELECTRON,),
    "mu": (pdg.MUON,),
    "neutrino": pdg.NEUTRINOS,
    "pi0": (pdg.PI_ZERO,),
    "K_S": (pdg.K_SHORT,),
    "eta": (221,),
    "rho, omega": (113, 213, 223),
    "K*": (313, 323),
    "Lambda": (pdg.LAMBDA,),
}
# Those that get an efficiency and a purity. The matching skips neutrinos.
MATCHED_SPECIES = {name: pids for name, pids in COUNTED_SPECIES.items() if name != "neutrino"} | {
    "tau": (pdg.TAU,),
    "D0": (421,),
    "D+-": (411,),
    "D_s": (431,),
    "Lambda_c": (4122,),
    "B0": (511,),
    "B+-": (521,),
    "B_s": (531,),
    "Lambda_b": (5122,),
}


@dataclass(frozen=True)
class JetTrees:
    """Validated trees of jets that have both constituents and a truth tree. `truth` has no resonance nodes."""

    reco: Jagged
    truth: Jagged


def _count_overlap(predicted: Jagged, true: Jagged) -> np.ndarray:
    """The overlap of two selections from `matching`, shape (jets, 3)."""
    return np.column_stack([matching.count_matches(predicted, true), predicted.counts, true.counts])


def _find_descendant_constituents(trees: Jagged, quark: int, reco: Jagged) -> np.ndarray:
    """For each reco node, whether its leaf in `trees` descends from a hadron whose heaviest quark is `quark`."""
    has_quark = (pdg.get_heaviest_quark(trees["pid"]) == quark) & (trees["parent"] >= 0)
    is_descendant = find_nearest_ancestors(trees, has_quark) >= 0
    return np.append(is_descendant, False)[find_constituent_leaves(trees, reco)]  # index -1 takes the appended value


def _count_track_overlap(jets: JetTrees, quark: int, is_predicted: np.ndarray) -> np.ndarray:
    """The overlap of the tracks in the mask `is_predicted` with those that truly descend from `quark`."""
    reco = jets.reco
    is_track = get_leaf_mask(reco) & (np.abs(reco["charge"]) > 0)
    is_true = _find_descendant_constituents(jets.truth, quark, reco)
    masks = (is_predicted & is_true, is_predicted, is_true)
    return np.column_stack([reco.count(is_track & mask) for mask in masks])


def _find_flight_lengths(trees: Jagged) -> np.ndarray:
    """In mm, of the first long-lived particle of each kind in `FLIGHT_PARTICLES`, or NaN; shape (jets, 3)."""
    species = load_builtin_species()
    is_long_lived = species.ctau[species.index(trees["pid"])] > MIN_FLIGHT_CTAU
    has_flight = is_long_lived & (trees["flight"] > 0) & (trees["parent"] >= 0)
    heaviest_quark = pdg.get_heaviest_quark(trees["pid"])
    masks = {name: heaviest_quark == quark for name, quark in HEAVY_QUARKS.items()}
    masks["tau"] = np.abs(trees["pid"]) == pdg.TAU
    flight = np.append(trees["flight"], np.nan)
    return np.column_stack([flight[trees.find_first(has_flight & masks[name])] for name in FLIGHT_PARTICLES])


def _bin_confidences(trees: Jagged, truth: Jagged) -> np.ndarray:
    """Shape (jets, confidence bins, 3): the number of decays, their summed confidence, and the number that are true."""
    decays = matching.select_decays(trees)
    confidence = trees["confidence"][decays["node"]]
    is_matched = matching.match_nodes(decays, matching.select_decays(truth))["is_matched"]
    bin_index = np.minimum(confidence * CONFIDENCE_BIN_COUNT, CONFIDENCE_BIN_COUNT - 1).astype(int)
    totals = np.zeros((len(trees), CONFIDENCE_BIN_COUNT, 3), np.float32)
    np.add.at(totals, (decays.row, bin_index), np.column_stack([np.ones(decays.size), confidence, is_matched]))
    return totals


def _select_each_species(trees: Jagged) -> list[Jagged]:
    """For each of `MATCHED_SPECIES`, its nodes among those that particle F1 or decay F1 counts."""
    nodes = Jagged.join([matching.select_particles(trees), matching.select_decays(trees)])
    abs_pid = np.abs(trees["pid"][nodes["node"]])
    return [nodes.filter(np.isin(abs_pid, pids)) for pids in MATCHED_SPECIES.values()]


def _count_species_overlaps(trees: Jagged, truth: Jagged) -> np.ndarray:
    """Shape (jets, species, 3)."""
    overlaps = map(_count_overlap, _select_each_species(trees), _select_each_species(truth))
    return np.stack(list(overlaps), axis=1).astype(np.int16)


def compute_observables(trees: Jagged) -> Columns:
    """The quantities whose distributions are compared between sampled and true trees. `mass` is in GeV."""
    root_p4 = get_root_p4(trees)
    is_particle = trees["parent"] >= 0
    abs_pid = np.abs(trees["pid"])
    is_primary_b_hadron = (pdg.get_heaviest_quark(trees["pid"]) == HEAVY_QUARKS["b"]) & (trees["parent"] == 0)
    b_hadron_pt = np.append(compute_pt(trees.stack(P4)), np.nan)[trees.find_first(is_primary_b_hadron)]
    species_counts = [trees.count(is_particle & np.isin(abs_pid, pids)) for pids in COUNTED_SPECIES.values()]
    return {
        "multiplicity": trees.count(get_leaf_mask(trees) & is_particle),
        "mass": compute_mass(root_p4),
        "b_fraction": b_hadron_pt / np.maximum(compute_pt(root_p4), 1e-9),
        "species_counts": np.column_stack(species_counts).astype(np.int16),
    }


def _compute_jet_properties(trees: Jagged) -> Columns:
    return {
        "truth_pt": compute_pt(get_root_p4(trees)),
        "visible_pt": matching.compute_visible_pt(trees),
        "tau_mode": find_tau_modes(trees),
        "flight": _find_flight_lengths(trees),
    }


def compute_truth_metrics(jets: JetTrees) -> Columns:
    """The true values that predictions are compared with, and the `flavour` and `reco_pt` that define the splits."""
    return {
        "flavour": jets.truth["pid"][jets.truth.starts],
        "reco_pt": compute_pt(get_root_p4(jets.reco)),
        **_compute_jet_properties(jets.truth),
        **compute_observables(jets.truth),
    }


def compute_tree_metrics(jets: JetTrees, trees: Jagged) -> Columns:
    """Compare the predicted `trees`, one for each jet, with the true ones."""
    truth = jets.truth
    metrics = _compute_jet_properties(trees)
    metrics["particle_overlap"] = _count_overlap(matching.select_particles(trees), matching.select_particles(truth))
    metrics["decay_overlap"] = _count_overlap(matching.select_decays(trees), matching.select_decays(truth))
    metrics["species_overlaps"] = _count_species_overlaps(trees, truth)
    # A root's pid is the flavour, which is scored separately.
    without_flavour = (side.replace(pid=side["pid"] * (side["parent"] >= 0)) for side in (trees, truth))
    metrics["edit_distance"] = compute_edit_distances(*without_flavour)
    metrics["linked_count"], metrics["correct_pair_count"] = count_correct_pairs(truth, trees, jets.reco)
    for name, quark in HEAVY_QUARKS.items():
        is_descendant = _find_descendant_constituents(trees, quark, jets.reco)
        metrics[f"{name}_track_overlap"] = _count_track_overlap(jets, quark, is_descendant)
    if "confidence" in trees.columns:
        metrics["confidence_totals"] = _bin_confidences(trees, truth)
    return metrics


def compute_tag_metrics(probabilities: np.ndarray) -> Columns:
    """The tagging discriminants, and the flavour probabilities renormalized over the five known flavours.

    Args:
        probabilities: Of b, c, tau, g and uds, shape (jets, 5). They need not add up to 1.
    """
    total = probabilities.sum(axis=1, keepdims=True)
    normalized = probabilities / np.where(total > 0, total, 1)
    b, c, tau, g, uds = np.maximum(normalized, 1e-30).T
    return {
        "flavour_probabilities": normalized,
        # `TAGGERS` in scores.py has these formulas as text.
        "score_b": np.log(b / (0.2 * c + 0.8 * (g + uds))),
        "score_c": np.log(c / (0.3 * b + 0.7 * (g + uds))),
        "score_tau": np.log(tau / (b + c + g + uds)),
        "score_g": np.log(g / uds),
    }


def compute_baseline_metrics(jets: JetTrees) -> Columns:
    """The per-jet metrics of the cut-based predictions in `baselines`."""
    trees = baselines.build_copied_trees(jets.reco)
    metrics = compute_tree_metrics(jets, trees) | compute_observables(trees)
    metrics |= baselines.predict_jet_properties(jets.reco)
    is_displaced = baselines.compute_signed_significances(jets.reco) > baselines.DISPLACED_SIGNIFICANCE
    for name, quark in HEAVY_QUARKS.items():
        metrics[f"{name}_track_overlap"] = _count_track_overlap(jets, quark, is_displaced)
    return metrics
