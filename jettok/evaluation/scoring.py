"""Turns predictions into the content of metrics.json. It needs no torch, and about 1 kB for each jet."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from jettok import __version__
from jettok.cut_flow import CutFlow
from jettok.errors import JettokError
from jettok.evaluation.class_scorer import ClassScorer
from jettok.evaluation.columns import concatenate_columns, get_bootstrap_columns, get_compared_column, get_float_column
from jettok.evaluation.flavours import has_truth_tree
from jettok.evaluation.predictions import Predictions
from jettok.evaluation.selection import (
    Scorer,
    TranslatorReference,
    apply_cut,
    make_no_truth_error,
    select_scored_rows,
)
from jettok.evaluation.taggers import BIN_EDGES, TaggingOptions, compute_tagger_results
from jettok.evaluation.tree_scorer import LabelScorer, TreeScorer
from jettok.physics.species import SpeciesTable
from jettok.progress import show_progress

# Format 2 added `effective_jets`, `weights`, `reference`, `taggers`, `plots`, and the curves `species` and
# `origin_matrix`.
METRICS_FORMAT = 2
TREE_COLUMNS = ("tree", "samples", "alternatives")


@dataclass(frozen=True)
class ScoringOptions:
    """See `evaluate` for the meanings. `cut` is applied to the rows."""

    tagging: TaggingOptions
    weighted: bool
    use_labels: bool
    tags_only: bool
    cut: str | None = None


class Evaluation(NamedTuple):
    """`example_rows` is a uniform sample of the scored rows, in random order."""

    metrics: dict[str, Any]
    scorer: Scorer
    example_rows: ak.Array


class _Reservoir:
    """A uniform sample of at most `size` rows from a stream of batches, in random order."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.rows = ak.Array([])
        self._keys = np.zeros(0)
        self._rng = np.random.default_rng(0)

    def add_rows(self, rows: ak.Array) -> None:
        keys = np.append(self._keys, self._rng.random(len(rows)))
        kept = np.argsort(keys)[: self.size]
        self._keys = keys[kept]
        self.rows = ak.to_packed(ak.concatenate([self.rows, rows])[kept])


def _create_scorer(predictions: Predictions, options: ScoringOptions, species: SpeciesTable) -> Scorer:
    if predictions.model.class_names is not None:
        return ClassScorer(predictions.model, options.use_labels)
    if not options.use_labels and any(has_truth_tree(rows).any() for rows in predictions.read_batches()):
        return TreeScorer(species)
    reference = TranslatorReference(options.use_labels)
    selected_count = 0
    for batch in predictions.read_batches():
        rows = apply_cut(batch, options.cut, CutFlow())  # It may exclude labels that are not flavours.
        if reference.has_truth(rows).any():
            return LabelScorer()
        selected_count += len(rows)
    if options.cut and not selected_count:
        raise JettokError(f"no jet is left to score: all {predictions.row_count:,} fail the cut")
    raise make_no_truth_error(reference.missing_truth_reason)


def _read_rows(predictions: Predictions, options: ScoringOptions, cut_flow: CutFlow) -> Iterator[ak.Array]:
    finished_count = 0
    with show_progress("scoring") as bar:
        for batch in predictions.read_held_out_batches(cut_flow):
            rows = apply_cut(batch, options.cut, cut_flow)
            bar.set_count(finished_count, max(predictions.row_count, 1))
            yield rows[[name for name in rows.fields if name not in TREE_COLUMNS]] if options.tags_only else rows
            finished_count += len(batch)


def score_predictions(
    predictions: Predictions, options: ScoringOptions, species: SpeciesTable, example_count: int
) -> Evaluation:
    """Score the rows, and keep `example_count` of them."""
    scorer = _create_scorer(predictions, options, species)
    cut_flow = CutFlow(predictions.cut_flow)
    reservoir = _Reservoir(example_count)
    metric_batches = []
    variable_batches = []
    compared_batches = []
    for rows in select_scored_rows(_read_rows(predictions, options, cut_flow), scorer, cut_flow, options.weighted):
        compared_batches.append({column: get_compared_column(rows, column) for column in options.tagging.columns})
        variable_batches.append(
            get_bootstrap_columns(rows) | {name: get_float_column(rows, name) for name in BIN_EDGES}
        )
        metric_batches.append(scorer.measure_batch(rows))
        reservoir.add_rows(rows)
    if not metric_batches:
        raise JettokError(f"no jet is left to score ({'; '.join(str(cut_flow).splitlines())})")
    variables = concatenate_columns(variable_batches)
    if (total_weight := variables["weight"].sum()) <= 0:
        raise JettokError(f"the jets' weights add up to {total_weight:g}, so no score is defined")
    compared = concatenate_columns(compared_batches)
    for column, values in compared.items():
        cut_flow.add("jets", f"of them have no value of {column} and fail its cuts", np.isnan(values).sum())
    taggers = compute_tagger_results(scorer.list_tagging_tasks(metric_batches), variables, compared, options.tagging)
    metrics = {
        "format": METRICS_FORMAT,
        "version": __version__,
        "model": predictions.model.name,
        "reference": scorer.reference,
        "weighted": options.weighted,
        "decoding": predictions.decoding,
        "tally": {name: int(count) for name, count in cut_flow.items() if count},
        **scorer.compute_results(metric_batches),
        "taggers": taggers,
    }
    return Evaluation(metrics, scorer, reservoir.rows)
