"""Scores a translator's prediction rows, against truth trees or against flavour labels."""

from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from jettok.evaluation import baselines, origins
from jettok.evaluation.columns import get_bootstrap_columns, get_float_column, stack_float_columns
from jettok.evaluation.flavours import PROBABILITY_COLUMNS, UNKNOWN, get_label_flavours, has_truth_tree
from jettok.evaluation.metrics import PerJetMetrics, compute_translator_results
from jettok.evaluation.per_jet_metrics import (
    JetTrees,
    compute_baseline_metrics,
    compute_observables,
    compute_tag_metrics,
    compute_tree_metrics,
    compute_truth_metrics,
)
from jettok.evaluation.taggers import TaggingTask, list_flavour_tasks
from jettok.evaluation.validity import find_valid_trees
from jettok.jagged import Columns, Jagged
from jettok.physics.species import SpeciesTable
from jettok.tokenization.inputs import extract_trees
from jettok.trees.resonances import remove_resonances
from jettok.trees.schema import TRUTH_DTYPES, use_float64_momenta
from jettok.trees.taus import MODES, NO_TAU

PT_COLUMNS = ("truth_pt", "truth_pt_err", "visible_pt", "visible_pt_err")
TREE_DTYPES = use_float64_momenta(TRUTH_DTYPES)


def _measure_trees(rows: ak.Array, jets: JetTrees, species: SpeciesTable) -> Columns:
    has_confidence = "confidence" in rows["tree"].fields
    trees = Jagged.from_awkward(rows["tree"], TREE_DTYPES | ({"confidence": float} if has_confidence else {}))
    predicted = compute_tree_metrics(jets, remove_resonances(trees))
    predicted["is_valid"] = find_valid_trees(trees, jets.reco, species)
    predicted["tree_tau_mode"] = predicted["tau_mode"]
    if "samples" in rows.fields:
        predicted |= compute_observables(
            remove_resonances(Jagged.from_awkward(ak.firsts(rows["samples"]), TREE_DTYPES))
        )
    return predicted


def measure_predictions(rows: ak.Array, species: SpeciesTable) -> PerJetMetrics:
    """Compute the per-jet metrics of rows that all have a truth tree and a prediction, with or without `tree`.

    The pT and `tau_modes` columns take precedence over the values in `tree`. The distributions come from the first
    of each row's `samples`.
    """
    jets = JetTrees(extract_trees(rows, "reco"), remove_resonances(extract_trees(rows, "truth")))
    has_trees = "tree" in rows.fields
    predicted = _measure_trees(rows, jets, species) if has_trees else {}
    baseline = compute_baseline_metrics(jets) if has_trees else baselines.predict_jet_properties(jets.reco)
    predicted |= compute_tag_metrics(stack_float_columns(rows, PROBABILITY_COLUMNS))
    predicted |= {name: get_float_column(rows, name) for name in PT_COLUMNS if name in rows.fields}
    if "tau_modes" in rows.fields:
        mode_probabilities = stack_float_columns(rows["tau_modes"], MODES)
        is_null = np.isnan(mode_probabilities).any(axis=1)
        predicted["tau_mode"] = np.where(is_null, predicted.get("tau_mode", NO_TAU), mode_probabilities.argmax(axis=1))
    if "origins" in rows.fields:
        labels = origins.label_constituents(jets.reco, jets.truth, species)
        predicted |= origins.compute_origin_metrics(labels, Jagged.from_awkward(rows["origins"], origins.ORIGIN_DTYPES))
        baseline |= origins.compute_baseline_origin_metrics(labels)
    return PerJetMetrics(compute_truth_metrics(jets) | get_bootstrap_columns(rows), predicted, baseline)


class _TranslatorScorer:
    def has_prediction(self, rows: ak.Array) -> np.ndarray:
        return np.isfinite(stack_float_columns(rows, PROBABILITY_COLUMNS)).all(axis=1)

    def compute_results(self, batches: list[PerJetMetrics]) -> dict[str, Any]:
        return compute_translator_results(PerJetMetrics.concatenate(batches))

    def list_tagging_tasks(self, batches: list[PerJetMetrics]) -> dict[str, TaggingTask]:
        per_jet = PerJetMetrics.concatenate(batches)
        return list_flavour_tasks(per_jet.truth, per_jet.model)


@dataclass(frozen=True)
class TreeScorer(_TranslatorScorer):
    """The `Scorer` for a translator on jets with truth trees."""

    species: SpeciesTable
    reference = "truth trees"
    missing_truth_reason = "no truth tree"

    def has_truth(self, jets: ak.Array) -> np.ndarray:
        return has_truth_tree(jets)

    def measure_batch(self, rows: ak.Array) -> PerJetMetrics:
        return measure_predictions(rows, self.species)


class LabelScorer(_TranslatorScorer):
    """The `Scorer` for a translator's flavour probabilities on jets with the experiment's flavour labels."""

    reference = "flavour labels"
    missing_truth_reason = "no flavour label"

    def has_truth(self, jets: ak.Array) -> np.ndarray:
        return get_label_flavours(jets) != UNKNOWN

    def measure_batch(self, rows: ak.Array) -> PerJetMetrics:
        return PerJetMetrics(
            {"flavour": get_label_flavours(rows), "reco_pt": get_float_column(rows, "pt")}
            | get_bootstrap_columns(rows),
            compute_tag_metrics(stack_float_columns(rows, PROBABILITY_COLUMNS)),
            baselines.predict_jet_properties(extract_trees(rows, "reco")),
        )
