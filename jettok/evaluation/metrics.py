"""Assembles metrics.json from per-jet metrics: every score, with its error and its baseline, for every split."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from jettok.evaluation.columns import concatenate_columns
from jettok.evaluation.curves import compute_curves, compute_distributions
from jettok.evaluation.flavours import LIGHT, get_flavour_mask
from jettok.evaluation.scores import compute_scores
from jettok.evaluation.statistics import NOMINAL, BootstrapSample, summarize_replicas, summarize_weights
from jettok.jagged import Columns
from jettok.physics.pdg import FLAVOURS

PT_EDGES = (0, 30, 50, 100, 200, 500, np.inf)  # GeV, of the reco jet

Splits = dict[str, BootstrapSample]


@dataclass(frozen=True)
class PerJetMetrics:
    """Columns for the same jets. `truth` also holds each jet's `weight` and `event_key`."""

    truth: Columns
    model: Columns
    baseline: Columns

    def __post_init__(self) -> None:
        # Both predict flight lengths for the same jets: those in which the model's tree has such a particle.
        if "flight" in self.model:
            self.baseline["flight"] = np.where(np.isnan(self.model["flight"]), np.nan, self.baseline["flight"])

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        return cls(
            concatenate_columns([batch.truth for batch in batches]),
            concatenate_columns([batch.model for batch in batches]),
            concatenate_columns([batch.baseline for batch in batches]),
        )

    @cached_property
    def sample(self) -> BootstrapSample:
        return BootstrapSample.from_events(self.truth["weight"], self.truth["event_key"])


def split_sample(sample: BootstrapSample, class_masks: Columns, reco_pt: np.ndarray) -> Splits:
    """The selections that are scored: "all", each of `class_masks`, and each pT bin. Empty ones are omitted."""
    pt_masks = {
        f"{low}-{high} GeV".replace("-inf", "+"): (reco_pt >= low) & (reco_pt < high)
        for low, high in pairwise(PT_EDGES)
    }
    splits = {"all": sample} | {name: sample.where(mask) for name, mask in (class_masks | pt_masks).items()}
    return {name: jets for name, jets in splits.items() if len(jets)}


def split_by_flavour_and_pt(per_jet: PerJetMetrics) -> Splits:
    flavour_masks = {name: per_jet.truth["flavour"] == code for code, name in FLAVOURS.items()}
    if LIGHT in per_jet.truth["flavour"]:
        flavour_masks["light"] = get_flavour_mask(per_jet.truth["flavour"], "light")
    return split_sample(per_jet.sample, flavour_masks, per_jet.truth["reco_pt"])


def summarize_sample_sizes(splits: Splits) -> dict[str, Any]:
    """The entries of metrics.json that give each split's statistical power."""
    return {
        "jets": {name: len(jets) for name, jets in splits.items()},
        "effective_jets": {name: jets.effective_size for name, jets in splits.items()},
        "weights": summarize_weights(splits["all"].weights),
    }


def compute_scores_with_baselines(sample: BootstrapSample, per_jet: PerJetMetrics) -> dict[str, dict[str, Any]]:
    """Each score's `section`, `value`, `error` and `baseline` (if it has one), by name. Undefined ones are omitted."""
    baseline_scores = compute_scores(sample, per_jet.truth, per_jet.baseline)
    summaries = {}
    for section, scores in compute_scores(sample, per_jet.truth, per_jet.model).items():
        for name, replicas in scores.items():
            if np.isnan(replicas[NOMINAL]):
                continue
            summaries[name] = {"section": section, **summarize_replicas(replicas)}
            if name in baseline_scores[section]:
                summaries[name]["baseline"] = summarize_replicas(baseline_scores[section][name])
    return summaries


def compute_score_changes(nominal: PerJetMetrics, shifted: PerJetMetrics) -> dict[str, Any]:
    """Each score of `shifted` minus that of `nominal`, with the error of the difference on the same jets."""
    before = compute_scores(nominal.sample, nominal.truth, nominal.model)
    after = compute_scores(nominal.sample, nominal.truth, shifted.model)
    with np.errstate(invalid="ignore"):  # two infinite rejections
        changes = {name: after[section][name] - before[section][name] for section in before for name in before[section]}
    return {name: summarize_replicas(change) for name, change in changes.items() if np.isfinite(change[NOMINAL])}


def _compute_all_curves(sample: BootstrapSample, per_jet: PerJetMetrics) -> dict[str, Any]:
    curves = {
        "model": compute_curves(sample, per_jet.truth, per_jet.model),
        "baseline": compute_curves(sample, per_jet.truth, per_jet.baseline),
    }
    if "species_counts" in per_jet.truth:
        curves["truth"] = {"distributions": compute_distributions(sample, per_jet.truth)}
    return curves


def compute_translator_results(per_jet: PerJetMetrics) -> dict[str, Any]:
    """A translator's sample sizes, `scores` and `curves`, each by split."""
    splits = split_by_flavour_and_pt(per_jet)
    return summarize_sample_sizes(splits) | {
        "scores": {name: compute_scores_with_baselines(jets, per_jet) for name, jets in splits.items()},
        "curves": {name: _compute_all_curves(jets, per_jet) for name, jets in splits.items()},
    }
