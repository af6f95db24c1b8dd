"""Decides which jets are scored, and counts the others by reason."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import awkward as ak
import numpy as np

from jettok.cut_flow import CutFlow
from jettok.cuts import select_jets
from jettok.errors import JettokError
from jettok.evaluation.columns import get_compared_column, get_float_column
from jettok.evaluation.flavours import has_signal_label, has_truth_tree
from jettok.evaluation.metrics import PerJetMetrics
from jettok.evaluation.taggers import TaggingTask
from jettok.inference.inputs import AnnotatedSource
from jettok.jets.definition import JetDefinition
from jettok.progress import show_progress
from jettok.storage.provenance import EVENT_RANGES_KEY, find_training_jets
from jettok.storage.sources import Batches

UNSCORED_PREFIX = "jets: not scored: "
TRAINING_REASON = "the model was trained on their events"
TRAINING_KEY = UNSCORED_PREFIX + TRAINING_REASON
CUT_REASON = "they fail the cut"
CUT_KEY = UNSCORED_PREFIX + CUT_REASON
REFERENCE_KEY = "truth: available"  # counts jets for `require_scorable_jets`, and is not reported
NO_SIGNAL_LABEL_REASON = "no label of a b, c, tau or g jet"


class Scorer(Protocol):
    """Scores the rows of one kind of model against one kind of truth. The masks have shape (jets,)."""

    @property
    def reference(self) -> str:
        """The kind of truth, for metrics.json."""

    @property
    def missing_truth_reason(self) -> str:
        """Completes the sentence "these jets have ..."."""

    def has_truth(self, jets: ak.Array) -> np.ndarray: ...

    def has_prediction(self, rows: ak.Array) -> np.ndarray: ...

    def measure_batch(self, rows: ak.Array) -> PerJetMetrics:
        """Reduce rows that all have a truth and a prediction to per-jet metrics."""

    def compute_results(self, batches: list[PerJetMetrics]) -> dict[str, Any]:
        """The sample sizes, `scores` and `curves` of metrics.json, from all results of `measure_batch`."""

    def list_tagging_tasks(self, batches: list[PerJetMetrics]) -> dict[str, TaggingTask]:
        """By signal, in the order in which they take a compared column that names no signal."""


@dataclass(frozen=True)
class TranslatorReference:
    """Finds the jets whose truth makes an evaluation of a translator possible, before its `Scorer` is known."""

    use_labels: bool

    @property
    def missing_truth_reason(self) -> str:
        return NO_SIGNAL_LABEL_REASON if self.use_labels else f"no truth tree and {NO_SIGNAL_LABEL_REASON}"

    def has_truth(self, jets: ak.Array) -> np.ndarray:
        has_tree = has_truth_tree(jets)
        return has_tree if has_tree.any() and not self.use_labels else has_signal_label(jets)


def count_unscored(cut_flow: CutFlow, reason: str, is_unscored: np.ndarray) -> None:
    cut_flow.add("jets", f"not scored: {reason}", np.count_nonzero(is_unscored))


def apply_cut(jets: ak.Array, cut: str | None, cut_flow: CutFlow) -> ak.Array:
    if cut is None or not len(jets):
        return jets
    is_selected = select_jets(jets, cut)
    count_unscored(cut_flow, CUT_REASON, ~is_selected)
    return jets[is_selected]


@dataclass(frozen=True)
class HeldOutSource:
    """The jets of `source` that the model was not trained on. It also counts those that have a truth.

    Args:
        is_training_jet: For all jets of `source`; None if none is one.
        cut: Applied here and not in `source`, where it could remove the jets that identify the training events.
        compared_columns: Fields that the jets must have; checked here, before the slow prediction.
    """

    source: AnnotatedSource
    has_truth: Callable[[ak.Array], np.ndarray]
    is_training_jet: np.ndarray | None
    cut: str | None
    compared_columns: Sequence[str]
    fingerprint = "held out"  # keeps `predict_files` from reusing predictions of all jets

    @property
    def jet_definition(self) -> JetDefinition | None:
        return self.source.jet_definition

    def __call__(self) -> Batches:
        remaining_mask = self.is_training_jet
        for all_jets, cut_flow in self.source():
            jets = all_jets
            if remaining_mask is not None:
                mask, remaining_mask = np.split(remaining_mask, [len(jets)])
                count_unscored(cut_flow, TRAINING_REASON, mask)
                jets = jets[~mask]
            jets = apply_cut(jets, self.cut, cut_flow)
            for column in self.compared_columns if len(jets) else ():
                get_compared_column(jets, column)
            cut_flow[REFERENCE_KEY] += int(np.count_nonzero(self.has_truth(jets)))
            yield jets, cut_flow


def find_training_masks(trained_on: dict[str, Any] | None, sources: Sequence[AnnotatedSource]) -> list[Any]:
    """`HeldOutSource.is_training_jet` for each source.

    This reads all sources once more, since the events that identify a range may lie in another source than its others.
    """
    if not (trained_on or {}).get(EVENT_RANGES_KEY):
        return [None] * len(sources)
    jet_counts = np.zeros(len(sources), np.int64)

    def read_batches() -> Iterator[ak.Array]:
        with show_progress("finding training jets") as bar:
            for index, source in enumerate(sources):
                for jets, _ in source():
                    jet_counts[index] += len(jets)
                    yield jets
                bar.set_count(index + 1, len(sources))

    is_training_jet = find_training_jets(trained_on, read_batches())
    return [mask if mask.any() else None for mask in np.split(is_training_jet, jet_counts.cumsum()[:-1])]


def make_no_truth_error(missing_truth_reason: str) -> JettokError:
    return JettokError(f"these jets have {missing_truth_reason} to compare with: use `jettok predict` for them")


def require_scorable_jets(missing_truth_reason: str, cut_flow: CutFlow) -> None:
    """Raise a `JettokError` unless the cut flow of all `HeldOutSource`s leaves a jet to score."""
    cut_flow.require_jets()
    if cut_flow[REFERENCE_KEY]:
        return
    training_count = cut_flow[TRAINING_KEY]
    no_truth_count = cut_flow.get_kept_count("jets") - training_count - cut_flow[CUT_KEY]
    if not training_count:
        if no_truth_count:
            raise make_no_truth_error(missing_truth_reason)
        raise JettokError(f"no jet is left to score: all {cut_flow[CUT_KEY]:,} fail the cut")
    others = f", and another {no_truth_count:,} have {missing_truth_reason}" if no_truth_count else ""
    raise JettokError(
        f"no jet is left to score: the model was trained on the events of {training_count:,} jets{others}. "
        "Evaluate on independent events, such as those of `jettok simulate` with another seed"
    )


def select_scored_rows(
    batches: Iterator[ak.Array], scorer: Scorer, cut_flow: CutFlow, weighted: bool
) -> Iterator[ak.Array]:
    """Yield the rows with a truth, a prediction and a finite weight, and count the other exclusions in `cut_flow`."""
    for batch in filter(len, batches):
        rows = batch if weighted else ak.with_field(batch, np.ones(len(batch)), "weight")
        is_scored = np.ones(len(rows), bool)
        requirements = {
            scorer.missing_truth_reason: scorer.has_truth(rows),
            "no prediction": scorer.has_prediction(rows),
            "the weight is not finite": np.isfinite(get_float_column(rows, "weight")),
        }
        for reason, is_met in requirements.items():
            count_unscored(cut_flow, reason, is_scored & ~is_met)
            is_scored = is_scored & is_met
        if is_scored.any():
            yield rows[is_scored]
