"""`JetMetrics`: the scores of `jettok evaluate` as a `compute_metrics` function for Trainer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jettok.errors import JettokError
from jettok.evaluation.flavours import PROBABILITY_COLUMNS
from jettok.evaluation.metrics import PerJetMetrics, compute_scores_with_baselines, split_by_flavour_and_pt
from jettok.evaluation.origins import compute_baseline_origin_metrics, compute_origin_metrics, label_constituents
from jettok.evaluation.per_jet_metrics import (
    JetTrees,
    compute_baseline_metrics,
    compute_tag_metrics,
    compute_tree_metrics,
    compute_truth_metrics,
)
from jettok.evaluation.tree_scorer import PT_COLUMNS
from jettok.evaluation.validity import find_valid_trees
from jettok.inference.checkpoint import unwrap_model
from jettok.inference.tagging import compute_tags_in_batches
from jettok.jagged import Jagged
from jettok.tokenization.codec import decode_trees
from jettok.tokenization.inputs import to_id_sequences
from jettok.tokenization.syntax import IGNORE_INDEX, PAD
from jettok.trees.resonances import remove_resonances


@dataclass
class JetMetrics:
    """For `Seq2SeqTrainer` with `predict_with_generate=True` and `include_for_metrics=["inputs"]`.

    It scores the generated trees against the trees that the labels encode, and takes the flavour probabilities, the
    pT and the origins from the model. Each score has a companion whose name ends in `_error`.

    Args:
        model: The translator under evaluation, with or without a PEFT wrapper.
        weights: The event weights of the evaluation jets, in their order, shape (jets,). By default all are 1.
        split: Also return each score by flavour and pT, under keys such as `b/particle_f1`.
    """

    model: Any
    weights: Any = None
    split: bool = False

    def __post_init__(self) -> None:
        self.model = unwrap_model(self.model)

    def __call__(self, prediction: Any) -> dict[str, float]:
        generated_ids = prediction.predictions
        if getattr(prediction, "inputs", None) is None or isinstance(generated_ids, tuple) or generated_ids.ndim != 2:
            raise JettokError(
                'JetMetrics needs predict_with_generate=True and include_for_metrics=["inputs"], but received '
                + ("no inputs" if getattr(prediction, "inputs", None) is None else "logits in place of token ids")
            )
        per_jet = self.compute_per_jet_metrics(prediction.inputs, generated_ids, prediction.label_ids)
        splits = split_by_flavour_and_pt(per_jet) if self.split else {"all": per_jet.sample}
        flat_scores = {}
        for split_name, sample in splits.items():
            prefix = "" if split_name == "all" else f"{split_name}/"
            for name, score in compute_scores_with_baselines(sample, per_jet).items():
                if score["value"] is not None:
                    flat_scores[f"{prefix}{name}"] = score["value"]
                    flat_scores[f"{prefix}{name}_error"] = score["error"]
        return flat_scores

    def compute_per_jet_metrics(
        self, inputs: np.ndarray, generated_ids: np.ndarray, labels: np.ndarray
    ) -> PerJetMetrics:
        """Compute the per-jet metrics from padded ids, each of shape (jets, tokens)."""
        scheme = self.model.config.token_scheme
        sources = self._remove_padding(inputs)
        weights = self._get_weights(len(sources))
        reco = decode_trees(scheme, sources, None)
        jets = JetTrees(reco, remove_resonances(decode_trees(scheme, self._remove_padding(labels), sources)))
        trees = decode_trees(scheme, self._remove_padding(generated_ids), sources, strict=False)
        tags = compute_tags_in_batches(self.model, sources)
        predicted = compute_tree_metrics(jets, remove_resonances(trees))
        predicted |= compute_tag_metrics(np.column_stack([tags[name] for name in PROBABILITY_COLUMNS]))
        predicted |= {name: tags[name] for name in PT_COLUMNS if name in tags}
        predicted["is_valid"] = find_valid_trees(trees, reco, scheme.species)
        truth = compute_truth_metrics(jets) | {"weight": weights, "event_key": np.arange(len(sources))}
        baseline = compute_baseline_metrics(jets)
        if "origins" in tags:
            origin_labels = label_constituents(reco, jets.truth, scheme.species)
            predicted |= compute_origin_metrics(origin_labels, tags["origins"])
            baseline |= compute_baseline_origin_metrics(origin_labels)
        return PerJetMetrics(truth, predicted, baseline)

    def _remove_padding(self, ids: np.ndarray) -> Jagged:
        sequences, _ = to_id_sequences(ids, self.model.config.vocab_size)
        return sequences.filter((sequences["id"] != PAD) & (sequences["id"] != IGNORE_INDEX))

    def _get_weights(self, jet_count: int) -> np.ndarray:
        if self.weights is None:
            return np.ones(jet_count)
        weights = np.asarray(self.weights)
        if weights.dtype.kind not in "iuf" or not np.isfinite(weights).all():
            raise JettokError(f"JetMetrics: weights must be finite numbers, not {self.weights!r:.80}")
        if weights.shape != (jet_count,):
            raise JettokError(f"JetMetrics has weights of shape {weights.shape} for {jet_count} jets")
        return weights.astype(float)
