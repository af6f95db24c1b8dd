"""Array-valued results: ROC curves, calibration, tau confusion matrices, species tables and distributions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jettok.evaluation.flavours import KNOWN_FLAVOURS, LIGHT, get_flavour_mask
from jettok.evaluation.per_jet_metrics import COUNTED_SPECIES, MATCHED_SPECIES
from jettok.evaluation.scores import (
    compute_mistag_rates,
    compute_topology_agreement,
    iterate_tagging_pairs,
)
from jettok.evaluation.statistics import BootstrapSample, divide_or_nan, summarize_replicas
from jettok.jagged import Columns
from jettok.modeling.features.direct_labels import ORIGINS
from jettok.physics.pdg import FLAVOURS, TAU
from jettok.trees.taus import HADRONIC, MODES

ROC_EFFICIENCIES = np.arange(4, 40) / 40
# Lower bin edges. The last bin has no upper edge.
PROBABILITY_EDGES = np.arange(10) / 10
LINKED_COUNT_EDGES = [2, 3, 4, 5, 6, 8, 11, 16, 24]
OBSERVABLE_EDGES = {
    "multiplicity": np.arange(0, 64, 3),
    "mass": np.arange(0, 31, 1.5),
    "b_fraction": np.arange(21) / 20,
}


def _find_bins(values: np.ndarray, edges: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, values, "right") - 1


def split_into_bins(
    sample: BootstrapSample, values: np.ndarray, edges: Sequence[float] | np.ndarray
) -> list[BootstrapSample]:
    bin_index = _find_bins(values, edges)
    return [sample.where(bin_index == index) for index in range(len(edges))]


def compute_roc_curve(signal: BootstrapSample, background: BootstrapSample, ranks: np.ndarray) -> dict[str, Any]:
    mistag_rates = compute_mistag_rates(signal, background, ranks, ROC_EFFICIENCIES)
    return {"efficiency": ROC_EFFICIENCIES.tolist(), "mistag_rate": summarize_replicas(mistag_rates)}


def _summarize_calibration(totals: np.ndarray) -> dict[str, Any]:
    """`totals` has shape (replicas, bins, 3): the number of cases, their summed probability, and the true cases."""
    case_count, probability_sum, true_count = np.moveaxis(totals, -1, 0)
    return {
        "stated": summarize_replicas(divide_or_nan(probability_sum, case_count)),
        "observed": summarize_replicas(divide_or_nan(true_count, case_count)),
    }


def compute_calibration(sample: BootstrapSample, truth: Columns, predicted: Columns) -> dict[str, Any]:
    """Predicted probabilities against observed frequencies, for each flavour and for the decays' confidences."""
    curves = {}
    labelled = sample.where(truth["flavour"] != 0)
    names = [FLAVOURS[code] for code in KNOWN_FLAVOURS]
    if LIGHT in truth["flavour"]:  # These labels do not resolve g and uds, and may count taus as light.
        names = [name for name in ("b", "c", "tau", "light") if get_flavour_mask(truth["flavour"], name).any()]
    for name in names:
        probability = predicted["flavour_probabilities"][:, get_flavour_mask(KNOWN_FLAVOURS, name)].sum(axis=1)
        cases = np.column_stack([np.ones(len(probability)), probability, get_flavour_mask(truth["flavour"], name)])
        totals = [jets.sum(cases) for jets in split_into_bins(labelled, probability, PROBABILITY_EDGES)]
        curves[name] = _summarize_calibration(np.stack(totals, axis=1))
    if "confidence_totals" in predicted:
        curves["decays"] = _summarize_calibration(sample.sum(predicted["confidence_totals"]))
    return curves


def compute_tau_matrices(sample: BootstrapSample, truth: Columns, predicted: Columns) -> dict[str, Any]:
    """Confusion matrices, normalized for each true mode. The hadronic one also excludes leptonic predictions."""
    taus = sample.where(truth["flavour"] == TAU)
    predicted_mode = np.where(predicted["tau_mode"] < 0, MODES.index("other"), predicted["tau_mode"])
    matrices = {}
    for name, first_mode in (("all", 0), ("hadronic", HADRONIC.start)):
        included = taus.where(predicted_mode >= first_mode)
        rows = [
            included.where(truth["tau_mode"] == mode).compute_histogram(
                predicted_mode - first_mode, len(MODES) - first_mode
            )
            for mode in range(first_mode, len(MODES))
        ]
        matrices[name] = {"modes": MODES[first_mode:], "shares": summarize_replicas(np.stack(rows, axis=1))}
    return matrices


def compute_origin_matrix(sample: BootstrapSample, predicted: Columns) -> dict[str, Any]:
    """The confusion matrix of the tracks' origins, normalized for each true origin."""
    counts = sample.sum(predicted["track_origin_counts"])
    return {"origins": ORIGINS, "shares": summarize_replicas(divide_or_nan(counts, counts.sum(axis=2, keepdims=True)))}


def compute_topology_curves(sample: BootstrapSample, predicted: Columns) -> dict[str, Any]:
    """The topology scores in bins of the number of constituents that the truth links to."""
    bins = split_into_bins(sample, predicted["linked_count"], LINKED_COUNT_EDGES)
    return {"edges": LINKED_COUNT_EDGES} | {
        name: summarize_replicas(np.stack([jets.compute_mean(agreement) for jets in bins], axis=1))
        for name, agreement in compute_topology_agreement(predicted).items()
    }


def compute_species_table(sample: BootstrapSample, predicted: Columns) -> dict[str, Any]:
    """Each species' efficiency (matched over true particles) and purity (matched over predicted particles)."""
    matched_count, predicted_count, true_count = np.moveaxis(sample.sum(predicted["species_overlaps"]), -1, 0)
    return {
        "names": list(MATCHED_SPECIES),
        "efficiency": summarize_replicas(divide_or_nan(matched_count, true_count)),
        "purity": summarize_replicas(divide_or_nan(matched_count, predicted_count)),
    }


def compute_distributions(sample: BootstrapSample, observables: Columns) -> dict[str, Any]:
    """The mean multiplicity of each species, and a normalized histogram of each other observable."""
    multiplicities = summarize_replicas(sample.compute_mean(observables["species_counts"]))
    distributions: dict[str, Any] = {"species": {"names": list(COUNTED_SPECIES), "shares": multiplicities}}
    for name, edges in OBSERVABLE_EDGES.items():
        values = observables[name]
        histogram = sample.where(np.isfinite(values)).compute_histogram(_find_bins(values, edges), len(edges))
        distributions[name] = {"edges": edges.tolist(), "shares": summarize_replicas(histogram)}
    return distributions


def compute_curves(sample: BootstrapSample, truth: Columns, predicted: Columns) -> dict[str, Any]:
    """All curves that the columns of `predicted` allow, keyed as in metrics.json."""
    tagging_pairs = iterate_tagging_pairs(sample, truth, predicted)
    curves: dict[str, Any] = {"roc": {name: compute_roc_curve(*roc_inputs) for name, _, roc_inputs in tagging_pairs}}
    if "tau_mode" in truth and "tau_mode" in predicted:
        curves["tau_matrix"] = compute_tau_matrices(sample, truth, predicted)
    if "particle_overlap" in predicted:
        curves["by_leaves"] = compute_topology_curves(sample, predicted)
        curves["species"] = compute_species_table(sample, predicted)
    if "track_origin_counts" in predicted:
        curves["origin_matrix"] = compute_origin_matrix(sample, predicted)
    if "flavour_probabilities" in predicted:
        curves["calibration"] = compute_calibration(sample, truth, predicted)
    if "species_counts" in predicted:
        curves["distributions"] = compute_distributions(sample, predicted)
    return curves
