"""Scores a classifier's prediction rows, which have a `p_` column for each class."""

import re
from collections.abc import Iterator
from itertools import compress
from typing import Any

import awkward as ak
import numpy as np

from jettok.data.tasks import Classification
from jettok.errors import JettokError
from jettok.evaluation import baselines, flavours
from jettok.evaluation.columns import get_bootstrap_columns, get_float_column, stack_float_columns
from jettok.evaluation.curves import compute_curves, compute_roc_curve
from jettok.evaluation.metrics import PerJetMetrics, compute_scores_with_baselines, split_sample, summarize_sample_sizes
from jettok.evaluation.per_jet_metrics import compute_tag_metrics
from jettok.evaluation.scores import (
    AUC_EFFICIENCIES,
    TAGGERS,
    Tagger,
    compute_mistag_rates,
    compute_ranks,
    find_majority_class,
)
from jettok.evaluation.statistics import BootstrapSample, summarize_replicas
from jettok.evaluation.taggers import TaggingTask, list_flavour_tasks
from jettok.jagged import Columns
from jettok.readers.padded import NO_LABEL
from jettok.tokenization.inputs import extract_trees

OTHER_CLASSES = "other"  # the name of each class's background
FIXED_EFFICIENCY = 0.5
OTHER_EFFICIENCIES = (0.3, 0.7, 0.9)


class ClassScorer:
    """The `Scorer` for a classifier. One whose classes are flavours also gets a translator's tagging scores.

    Args:
        config: It needs `label_column`, `label_values` and `id2label`.
        use_labels: Take the flavour from `label` even if the classifier learned that of the truth trees.
    """

    reference = "classes"
    missing_truth_reason = "no label that the model knows"

    def __init__(self, config: Any, use_labels: bool = False) -> None:
        if not config.label_column or len(config.id2label) < 2:
            raise JettokError(
                "evaluate needs a classifier with at least two classes whose config has label_column and label_values; "
                f"got num_labels={len(config.id2label)} and label_column={config.label_column!r}"
            )
        self.task = Classification(config.label_column, tuple(config.label_values))
        self.class_names = [config.id2label[index] for index in range(len(config.id2label))]
        self.use_labels = use_labels
        self.class_flavours = flavours.convert_labels(np.array(self.task.values))
        # Without a class 5 (b), small integers are more likely the indices of other classes.
        has_flavour_labels = 5 in self.class_flavours and flavours.UNKNOWN not in self.class_flavours
        self.tags_flavours = self.task.column == "flavour" or has_flavour_labels

    def has_truth(self, jets: ak.Array) -> np.ndarray:
        return (self._get_true_classes(jets) >= 0) | (self._get_true_flavours(jets) != flavours.UNKNOWN)

    def has_prediction(self, rows: ak.Array) -> np.ndarray:
        return np.isfinite(self._get_probabilities(rows)).all(axis=1)

    def measure_batch(self, rows: ak.Array) -> PerJetMetrics:
        truth = get_bootstrap_columns(rows) | {
            "true_class": self._get_true_classes(rows),
            "flavour": self._get_true_flavours(rows),
            "reco_pt": get_float_column(rows, "pt"),
        }
        predicted = {"probabilities": self._get_probabilities(rows)}
        if not self.tags_flavours:
            return PerJetMetrics(truth, predicted, {})
        predicted |= self._compute_discriminants(predicted["probabilities"])
        return PerJetMetrics(truth, predicted, baselines.predict_jet_properties(extract_trees(rows, "reco")))

    def compute_results(self, batches: list[PerJetMetrics]) -> dict[str, Any]:
        per_jet = PerJetMetrics.concatenate(batches)
        true_classes = per_jet.truth["true_class"]
        class_masks = {f"class {name}": true_classes == index for index, name in enumerate(self.class_names)}
        splits = split_sample(per_jet.sample, class_masks, per_jet.truth["reco_pt"])
        curves = {"model": compute_curves(per_jet.sample, per_jet.truth, per_jet.model)}
        if self.tags_flavours:
            curves["baseline"] = compute_curves(per_jet.sample, per_jet.truth, per_jet.baseline)
        for name, roc_inputs in self._iterate_one_vs_rest(per_jet.sample, per_jet):
            curves["model"]["roc"][f"{name}_vs_{OTHER_CLASSES}"] = compute_roc_curve(*roc_inputs)
        return summarize_sample_sizes(splits) | {
            "scores": {name: self._compute_scores(jets, per_jet) for name, jets in splits.items()},
            "curves": {"all": curves},
        }

    def list_tagging_tasks(self, batches: list[PerJetMetrics]) -> dict[str, TaggingTask]:
        per_jet = PerJetMetrics.concatenate(batches)
        if self.tags_flavours:
            return {
                name: task._replace(tagger=self._rename_probabilities(task.tagger))
                for name, task in list_flavour_tasks(per_jet.truth, per_jet.model).items()
            }
        tasks = {}
        for index, name in enumerate(self.class_names):
            tagger = Tagger(FIXED_EFFICIENCY, (OTHER_CLASSES,), OTHER_EFFICIENCIES, f"p_{name}")
            is_signal = per_jet.truth["true_class"] == index
            probabilities = per_jet.model["probabilities"][:, index]
            tasks[name] = TaggingTask(tagger, probabilities, is_signal, {OTHER_CLASSES: ~is_signal})
        return dict(reversed(tasks.items())) if len(tasks) == 2 else tasks  # Of two classes, the second is the signal.

    def _get_true_classes(self, jets: ak.Array) -> np.ndarray:
        """Class indices; -1 for a label that is missing or unknown to the model."""
        return self.task.get_class_indices(flavours.get_labels(jets, self.task.column))

    def _get_true_flavours(self, jets: ak.Array) -> np.ndarray:
        """From the field that the classifier learned; for jets that lack it, from the label or the truth tree."""
        if not self.tags_flavours:
            return np.full(len(jets), flavours.UNKNOWN)
        tree_flavours = np.maximum(flavours.get_labels(jets, "flavour"), flavours.UNKNOWN)
        if self.task.column != "flavour":
            labels = flavours.get_labels(jets, self.task.column)
            return np.where((labels != NO_LABEL) | self.use_labels, flavours.convert_labels(labels), tree_flavours)
        uses_label = self.use_labels | ~flavours.has_truth_tree(jets)
        tree_flavours[uses_label] = flavours.get_label_flavours(jets[uses_label])
        return tree_flavours

    def _get_probabilities(self, rows: ak.Array) -> np.ndarray:
        return stack_float_columns(rows, (f"p_{name}" for name in self.class_names))

    def _get_flavour_matrix(self) -> np.ndarray:
        """Whether each class counts as each of `KNOWN_FLAVOURS`, shape (classes, 5). A light class counts as uds."""
        return (
            np.where(self.class_flavours == flavours.LIGHT, 1, self.class_flavours)[:, None] == flavours.KNOWN_FLAVOURS
        )

    def _compute_discriminants(self, probabilities: np.ndarray) -> Columns:
        """Those of the `TAGGERS` whose signal and at least one background are among the classes."""
        tags = compute_tag_metrics(probabilities @ self._get_flavour_matrix())
        groups = {
            name for name in flavours.CODES_BY_GROUP if flavours.get_flavour_mask(self.class_flavours, name).any()
        }
        signals = [name for name, tagger in TAGGERS.items() if name in groups and groups & set(tagger.backgrounds)]
        return {f"score_{name}": tags[f"score_{name}"] for name in signals}

    def _rename_probabilities(self, tagger: Tagger) -> Tagger:
        """Express the discriminant in this classifier's columns, such as p_5 in place of p_b."""
        sums = {}
        for column, is_included in zip(flavours.PROBABILITY_COLUMNS, self._get_flavour_matrix().T, strict=True):
            terms = [f"p_{name}" for name in compress(self.class_names, is_included)] or ["0"]
            sums[column] = f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]
        expression = re.sub(r"p_\w+", lambda match: sums[match[0]], tagger.discriminant)
        return tagger._replace(discriminant=expression)

    def _iterate_one_vs_rest(
        self, sample: BootstrapSample, per_jet: PerJetMetrics
    ) -> Iterator[tuple[str, tuple[BootstrapSample, BootstrapSample, np.ndarray]]]:
        """For each class with both signal and background jets: its name, and (signal, background, ranks)."""
        true_classes = per_jet.truth["true_class"]
        for index, name in enumerate(self.class_names):
            signal = sample.where(true_classes == index)
            background = sample.where((true_classes != index) & (true_classes >= 0))
            if len(signal) and len(background):
                yield name, (signal, background, compute_ranks(per_jet.model["probabilities"][:, index]))

    def _compute_scores(self, sample: BootstrapSample, per_jet: PerJetMetrics) -> dict[str, Any]:
        true_classes = per_jet.truth["true_class"]
        labelled = sample.where(true_classes >= 0)
        is_correct = per_jet.model["probabilities"].argmax(axis=1) == true_classes
        is_majority = true_classes == find_majority_class(sample, true_classes, np.arange(len(self.class_names)))
        scores = {"accuracy": summarize_replicas(labelled.compute_mean(is_correct))}
        scores["accuracy"]["baseline"] = summarize_replicas(labelled.compute_mean(is_majority))
        for name, roc_inputs in self._iterate_one_vs_rest(sample, per_jet):
            mistag_rates = compute_mistag_rates(*roc_inputs, AUC_EFFICIENCIES)
            scores[f"auc_of_{name}"] = summarize_replicas(1 - mistag_rates.mean(axis=1))
        # Negative weights can leave a split without a positive total, and so without a score.
        scores = {name: {"section": "Classes", **score} for name, score in scores.items() if score["value"] is not None}
        tagging_scores = compute_scores_with_baselines(sample, per_jet)
        if "accuracy" in scores:
            tagging_scores.pop("flavour_accuracy", None)
        return scores | tagging_scores
