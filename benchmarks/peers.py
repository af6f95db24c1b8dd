"""Boosted trees for the truth pT and the tau decay mode: `python -m benchmarks.peers TEST TRAIN...`.

Each argument is a directory of shards. The tau classifier trains on all of TRAIN, and the pT regression on the last
one, which should have the test jets' spectrum. Both see summaries of what jettok's tokens encode, unbinned.
"""

import sys
from pathlib import Path

import awkward as ak
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.peer_features import compute_features, compute_p4
from benchmarks.peer_scores import create_sample, print_scores, read_shards
from jettok.evaluation.per_jet_metrics import JetTrees, compute_baseline_metrics, compute_truth_metrics
from jettok.evaluation.scores import compute_momentum_scores, compute_tau_scores
from jettok.jagged import Jagged
from jettok.physics.classes import CLASS_NAMES, UNKNOWN
from jettok.physics.kinematics import compute_mass, compute_pt, to_pt_eta_phi
from jettok.physics.pdg import PHOTON, TAU
from jettok.tokenization.inputs import extract_trees
from jettok.trees.taus import find_tau_modes
from jettok.trees.traversal import get_root_p4
from scripts.pretraining.simulate import extract_constituents

CONE_RADII = (0.05, 0.1, 0.2, np.inf)
SIGNIFICANCE_THRESHOLDS = (2, 4)
LEADING_COUNT = 4
LEADING_FEATURES = ("log_pt_fraction", "log_delta_r", "charge", "is_electron", "is_muon", "is_charged hadron", "d0")


def pad_leading(constituents: Jagged, name: str) -> np.ndarray:
    """Return a column of each jet's hardest constituents, padded with zeros to shape (jets, LEADING_COUNT, columns)."""
    table = np.zeros((len(constituents), LEADING_COUNT, constituents[name].shape[1]))
    is_leading = constituents.position < LEADING_COUNT
    table[constituents.row[is_leading], constituents.position[is_leading]] = constituents[name][is_leading]
    return table


def compute_summary_variables(reco: Jagged) -> np.ndarray:
    """The jet's kinematics, counts and pT fractions by class and cone, and leading constituents, tracks and photons."""
    jet_p4 = get_root_p4(reco)
    jet_pt, jet_eta, _ = to_pt_eta_phi(jet_p4)
    constituents = extract_constituents(reco)
    pt_fraction = constituents["pt"] / jet_pt[constituents.row]
    delta_r = np.hypot(constituents["eta"], constituents["phi"])
    columns = [jet_pt, np.abs(jet_eta), compute_mass(jet_p4)]
    columns += [constituents.sum(pt_fraction * delta_r), constituents.sum(pt_fraction**2)]
    columns += [constituents.count(constituents["d0"] > threshold) for threshold in SIGNIFICANCE_THRESHOLDS]
    for code in sorted(CLASS_NAMES.keys() - {UNKNOWN}):
        for radius in CONE_RADII:
            is_selected = (constituents["class"] == code) & (delta_r < radius)
            columns += [constituents.count(is_selected), constituents.sum(pt_fraction * is_selected)]

    features = compute_features(constituents, jet_pt, jet_eta)
    constituents = constituents.replace(
        features=np.column_stack([features[name] for name in LEADING_FEATURES]), p4=compute_p4(constituents, jet_eta)
    )
    tracks = constituents.filter(features["charge"] != 0)
    photons = constituents.filter(constituents["class"] == PHOTON)
    for subset in (constituents, tracks, photons):
        columns.append(pad_leading(subset, "features").reshape(len(reco), -1))
        columns.append(compute_mass(pad_leading(subset, "p4").cumsum(axis=1)))
    return np.column_stack(columns)


def extract_jet_trees(jets: ak.Array) -> JetTrees:
    return JetTrees(extract_trees(jets, "reco"), extract_trees(jets, "truth"))


def fit_pt_regressor(jets: JetTrees) -> HistGradientBoostingRegressor:
    """Fit the median ratio of the truth pT to the reco pT."""
    ratio = compute_pt(get_root_p4(jets.truth)) / compute_pt(get_root_p4(jets.reco))
    regressor = HistGradientBoostingRegressor(loss="absolute_error", max_iter=500, random_state=0)
    return regressor.fit(compute_summary_variables(jets.reco), ratio)


def fit_tau_classifier(taus: JetTrees) -> HistGradientBoostingClassifier:
    classifier = HistGradientBoostingClassifier(learning_rate=0.05, max_iter=300, l2_regularization=1.0, random_state=0)
    return classifier.fit(compute_summary_variables(taus.reco), find_tau_modes(taus.truth))


def main(test_directory: Path, *training_directories: Path) -> None:
    training_samples = [read_shards(directory) for directory in training_directories]
    taus = ak.concatenate([jets[jets["flavour"] == TAU] for jets in training_samples])
    test_jets = read_shards(test_directory)
    test_trees = extract_jet_trees(test_jets)
    variables = compute_summary_variables(test_trees.reco)

    truth = compute_truth_metrics(test_trees)
    predicted = compute_baseline_metrics(test_trees)
    pt_ratio = fit_pt_regressor(extract_jet_trees(training_samples[-1])).predict(variables)
    predicted["truth_pt"] = pt_ratio * truth["reco_pt"]
    predicted["tau_mode"] = fit_tau_classifier(extract_jet_trees(taus)).predict(variables)

    sample = create_sample(test_jets)
    momentum_scores = dict(compute_momentum_scores(sample, truth, predicted))
    print_scores(dict(compute_tau_scores(sample, truth, predicted)))
    print_scores({"truth_pt_resolution": momentum_scores["truth_pt_resolution"]})


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
