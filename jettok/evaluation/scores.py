"""Aggregates per-jet metrics into the scores that docs/scores.md defines.

A section function takes a selection of jets, their true values and their predicted ones. It yields each score's name
and its value in every bootstrap replica, and skips the scores whose columns `predicted` lacks.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jettok.evaluation.flavours import KNOWN_FLAVOURS, LIGHT, get_flavour_mask
from jettok.evaluation.per_jet_metrics import FLIGHT_PARTICLES, HEAVY_QUARKS
from jettok.evaluation.statistics import NOMINAL, BootstrapSample, divide_or_nan
from jettok.jagged import Columns
from jettok.physics.pdg import TAU
from jettok.trees.taus import HADRONIC

NamedScores = Iterator[tuple[str, np.ndarray]]


class Tagger(NamedTuple):
    working_point: float  # the signal efficiency of the headline rejection and of the fixed cut
    backgrounds: tuple[str, ...]
    efficiencies: tuple[float, ...]  # of the other working points
    discriminant: str  # as a cut expression


TAGGERS = {
    "b": Tagger(0.7, ("c", "light"), (0.6, 0.77, 0.85), "log(p_b / (0.2 * p_c + 0.8 * (p_g + p_uds)))"),
    "c": Tagger(0.3, ("b", "light"), (0.1, 0.2, 0.5), "log(p_c / (0.3 * p_b + 0.7 * (p_g + p_uds)))"),
    "tau": Tagger(0.9, ("qcd",), (0.45, 0.6, 0.75), "log(p_tau / (p_b + p_c + p_g + p_uds))"),
    "g": Tagger(0.5, ("uds",), (0.3, 0.7, 0.9), "log(p_g / p_uds)"),
}
AUC_EFFICIENCIES = (np.arange(400) + 0.5) / 400  # midpoints for integrating a ROC curve
RESOLUTION_QUANTILES = [0.16, 0.5, 0.84]


def compute_ranks(discriminant: np.ndarray) -> np.ndarray:
    """Ranks with ties broken at random, so that a threshold can split jets with equal discriminants."""
    tie_breaker = np.random.default_rng(0).random(len(discriminant))
    return np.argsort(np.lexsort((tie_breaker, discriminant))).astype(float)


def compute_mistag_rates(
    signal: BootstrapSample, background: BootstrapSample, ranks: np.ndarray, efficiencies: np.ndarray
) -> np.ndarray:
    """The fraction of `background` that passes at each signal efficiency, shape (replicas, efficiencies)."""
    return background.compute_fraction_above(ranks, signal.compute_quantiles(ranks, 1 - efficiencies))


def compute_rejection(mistag_rates: np.ndarray) -> np.ndarray:
    """The inverse mistag rate, or infinity. Replicas are expanded to first order, because their rate may be 0."""
    nominal = mistag_rates[NOMINAL]
    if nominal == 0:
        return np.full(len(mistag_rates), np.inf)
    return divide_or_nan(2 * nominal - mistag_rates, nominal * abs(nominal))


def find_majority_class(sample: BootstrapSample, true_classes: np.ndarray, classes: np.ndarray) -> int:
    """The class with the most weight among all jets, selected or not; a split by class would reveal the answer."""
    return classes[np.argmax(sample.weights @ (true_classes[:, None] == classes))]


def iterate_tagging_pairs(
    sample: BootstrapSample, truth: Columns, predicted: Columns
) -> Iterator[tuple[str, Tagger, tuple[BootstrapSample, BootstrapSample, np.ndarray]]]:
    """For each signal and background that both have jets: a name, the tagger, and (signal, background, ranks)."""
    for signal_name, tagger in TAGGERS.items():
        signal = sample.where(get_flavour_mask(truth["flavour"], signal_name))
        if not len(signal) or f"score_{signal_name}" not in predicted:
            continue
        ranks = compute_ranks(predicted[f"score_{signal_name}"])
        for background_name in tagger.backgrounds:
            if len(background := sample.where(get_flavour_mask(truth["flavour"], background_name))):
                yield f"{signal_name}_vs_{background_name}", tagger, (signal, background, ranks)


def compute_topology_agreement(predicted: Columns) -> Columns:
    """For each jet, whether all pairs of linked constituents have the right LCA height, and the fraction that do."""
    pair_count = predicted["linked_count"] * (predicted["linked_count"] - 1) // 2
    return {
        "exact_topology": predicted["correct_pair_count"] == pair_count,
        "lca_accuracy": predicted["correct_pair_count"] / np.maximum(pair_count, 1),
    }


def compute_tree_scores(sample: BootstrapSample, truth: Columns, predicted: Columns) -> NamedScores:
    if "particle_overlap" not in predicted:
        return
    if "is_valid" in predicted:
        yield "valid_trees", sample.compute_mean(predicted["is_valid"])
    for name in ("particle", "decay"):
        matched_count, predicted_count, true_count = sample.sum(predicted[f"{name}_overlap"]).T
        yield f"{name}_f1", divide_or_nan(2 * matched_count, predicted_count + true_count)
        yield f"{name}_precision", divide_or_nan(matched_count, predicted_count)
        yield f"{name}_recall", divide_or_nan(matched_count, true_count)
    yield "edit_distance", sample.compute_mean(predicted["edit_distance"])
    jets_with_pairs = sample.where(predicted["linked_count"] > 1)
    for name, agreement in compute_topology_agreement(predicted).items():
        yield name, jets_with_pairs.compute_mean(agreement)
    for name in HEAVY_QUARKS:
        matched_count, predicted_count, true_count = sample.sum(predicted[f"{name}_track_overlap"]).T
        yield f"{name}_track_efficiency", divide_or_nan(matched_count, true_count)
        yield f"{name}_track_purity", divide_or_nan(matched_count, predicted_count)


def compute_origin_scores(sample: BootstrapSample, truth: Columns, predicted: Columns) -> NamedScores:
    if "track_origin_counts" not in predicted:
        return
    confusion = sample.sum(predicted["track_origin_counts"])
    yield "track_origin_accuracy", divide_or_nan(confusion.trace(axis1=1, axis2=2), confusion.sum(axis=(1, 2)))
    yield "neutral_origin_accuracy", divide_or_nan(*sample.sum(predicted["neutral_origin_counts"]).T)
    for name in ("vertex_pair", "displaced_pair"):
        matched_count, predicted_count, true_count = sample.sum(predicted[f"{name}_overlap"]).T
        yield f"{name}_efficiency", divide_or_nan(matched_count, true_count)
        yield f"{name}_purity", divide_or_nan(matched_count, predicted_count)


def compute_tagging_scores(sample: BootstrapSample, truth: Columns, predicted: Columns) -> NamedScores:
    if "flavour_probabilities" in predicted:
        flavours = KNOWN_FLAVOURS[predicted["flavour_probabilities"].argmax(axis=1)]
    else:
        flavours = np.full(
            len(truth["flavour"]), find_majority_class(sample, truth["flavour"], np.append(KNOWN_FLAVOURS, LIGHT))
        )
    is_correct = np.where(truth["flavour"] == LIGHT, get_flavour_mask(flavours, "light"), flavours == truth["flavour"])
    yield "flavour_accuracy", sample.where(truth["flavour"] != 0).compute_mean(is_correct)
    for name, tagger, roc_inputs in iterate_tagging_pairs(sample, truth, predicted):
        rates = compute_mistag_rates(*roc_inputs, np.append(tagger.working_point, AUC_EFFICIENCIES))
        working_point_rate, roc_rates = np.split(rates, [1], axis=1)
        yield f"{name}_rejection", compute_rejection(working_point_rate.ravel())
        yield f"{name}_auc", 1 - roc_rates.mean(axis=1)


def compute_tau_scores(sample: BootstrapSample, truth: Columns, predicted: Columns) -> NamedScores:
    if "tau_mode" not in truth or "tau_mode" not in predicted:
        return
    taus = sample.where(truth["flavour"] == TAU)
    is_correct = predicted["tau_mode"] == truth["tau_mode"]
    yield "tau_mode_accuracy", taus.compute_mean(is_correct)
    yield "hadronic_tau_mode_accuracy", taus.where(truth["tau_mode"] >= HADRONIC.start).compute_mean(is_correct)
    if "particle_overlap" in predicted:
        tree_modes = predicted.get("tree_tau_mode", predicted["tau_mode"])  # a baseline has only one prediction
        yield "tree_tau_mode_accuracy", taus.compute_mean(tree_modes == truth["tau_mode"])


def compute_momentum_scores(sample: BootstrapSample, truth: Columns, predicted: Columns) -> NamedScores:
    for name in ("truth_pt", "visible_pt"):
        if name not in truth or name not in predicted:
            continue
        nonempty = sample.where(truth[name] > 0)
        low, median, high = nonempty.compute_quantiles(
            divide_or_nan(predicted[name], truth[name]), RESOLUTION_QUANTILES
        ).T
        yield f"{name}_response", median
        yield f"{name}_resolution", divide_or_nan(high - low, 2 * median)
        if f"{name}_err" in predicted:
            yield (
                f"{name}_coverage",
                nonempty.compute_mean(np.abs(predicted[name] - truth[name]) <= predicted[f"{name}_err"]),
            )
    if "flight" not in truth or "flight" not in predicted:
        return
    log_ratios = np.log(divide_or_nan(predicted["flight"], truth["flight"]))
    for name, log_ratio in zip(FLIGHT_PARTICLES, log_ratios.T, strict=True):
        low, median, high = sample.where(np.isfinite(log_ratio)).compute_quantiles(log_ratio, RESOLUTION_QUANTILES).T
        yield f"{name}_flight_response", np.exp(median)
        yield f"{name}_flight_log_resolution", (high - low) / 2


SECTIONS = {
    "Trees": compute_tree_scores,
    "Origins": compute_origin_scores,
    "Tagging": compute_tagging_scores,
    "Taus": compute_tau_scores,
    "Momentum": compute_momentum_scores,
}


def compute_scores(sample: BootstrapSample, truth: Columns, predicted: Columns) -> dict[str, dict[str, np.ndarray]]:
    """All scores by section and name, each of shape (replicas,)."""
    return {title: dict(compute_section(sample, truth, predicted)) for title, compute_section in SECTIONS.items()}
