"""Working points, efficiencies at a fixed cut, and comparisons with other taggers: `taggers` in metrics.json."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from jettok.arguments import describe_value, require_type
from jettok.errors import JettokError
from jettok.evaluation.curves import ROC_EFFICIENCIES, split_into_bins
from jettok.evaluation.flavours import get_flavour_mask
from jettok.evaluation.scores import (
    AUC_EFFICIENCIES,
    TAGGERS,
    Tagger,
    compute_mistag_rates,
    compute_ranks,
    compute_rejection,
)
from jettok.evaluation.statistics import (
    NOMINAL,
    BootstrapSample,
    compute_wilson_interval,
    divide_or_nan,
    summarize_replicas,
)
from jettok.jagged import Columns

MISTAG_RATES = (0.1, 0.01, 0.001)  # of a tagger's last background: CMS's loose, medium and tight working points
# Lower bin edges of the reco jet's pT (GeV) and |eta|. The last bin has no upper edge.
BIN_EDGES: dict[str, list[float]] = {
    "pt": [0, 10, 20, 30, 45, 70, 100, 150, 250, 400, 600, 1000, 2000, 4000],
    "eta": [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5],
}


class Comparison(NamedTuple):
    """Another tagger's discriminant. Without a `signal`, it is compared with the first tagger that has jets."""

    column: str
    signal: str | None

    @classmethod
    def parse_text(cls, text: Any) -> Self:
        require_type("compare", text, str)
        signal, separator, column = text.rpartition("=")
        if not column or (separator and not signal):
            raise JettokError(f"compare must be COLUMN or SIGNAL=COLUMN, such as c=Jet_btagDeepFlavCvL, not {text!r}")
        return cls(column, signal or None)


@dataclass(frozen=True)
class TaggingOptions:
    """`efficiency` is that of the fixed cut, in place of each tagger's default."""

    comparisons: tuple[Comparison, ...] = ()
    efficiency: float | None = None

    @classmethod
    def from_arguments(cls, compare: str | Sequence[str], efficiency: float | None) -> Self:
        if not isinstance(compare, str | list | tuple):
            raise JettokError(f"compare must be a column name or a list of them, not {describe_value(compare)}")
        if efficiency is not None:
            require_type("efficiency", efficiency, Real)
            if not 0 < efficiency < 1:
                raise JettokError(f"efficiency must be a fraction between 0 and 1, not {efficiency}")
        texts = [compare] if isinstance(compare, str) else compare
        return cls(tuple(map(Comparison.parse_text, texts)), efficiency and float(efficiency))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(comparison.column for comparison in self.comparisons))


class TaggingTask(NamedTuple):
    """One signal against its backgrounds. The masks and the model's `discriminant` have shape (jets,)."""

    tagger: Tagger
    discriminant: np.ndarray
    is_signal: np.ndarray
    background_masks: Columns


def list_flavour_tasks(truth: Columns, predicted: Columns) -> dict[str, TaggingTask]:
    """By signal, for each of `TAGGERS` whose discriminant `predicted` has."""
    return {
        name: TaggingTask(
            tagger,
            predicted[f"score_{name}"],
            get_flavour_mask(truth["flavour"], name),
            {background: get_flavour_mask(truth["flavour"], background) for background in tagger.backgrounds},
        )
        for name, tagger in TAGGERS.items()
        if f"score_{name}" in predicted
    }


def to_finite_discriminant(values: np.ndarray) -> np.ndarray:
    """Replace infinities by values beyond all others. NaN becomes the lowest value, which fails every cut."""
    finite_values = values[np.isfinite(values)].astype(np.float64)
    limit = 2 * np.abs(finite_values).max(initial=0) + 1
    return np.nan_to_num(values.astype(np.float64), nan=-limit, neginf=-limit, posinf=limit)


def find_cuts(sample: BootstrapSample, values: np.ndarray, fractions: Sequence[float]) -> list[float]:
    """For each of `fractions`, a cut for which that fraction of `sample` has `values > cut`.

    A cut lies midway between the values of two jets, so that rounding does not change the selection. The jets at the
    quantile, which may be many for a discrete variable, all pass or all fail: whichever is closer to the fraction.
    """
    distinct_values = np.unique(values)
    cuts_above = np.append((distinct_values[:-1] + distinct_values[1:]) / 2, distinct_values[-1])
    quantiles = sample.compute_quantiles(values, 1 - np.array(fractions))[NOMINAL]
    cuts = []
    for fraction, index in zip(fractions, np.searchsorted(distinct_values, quantiles), strict=True):
        candidates = cuts_above[max(index - 1, 0) : index + 1]
        passing_fractions = sample.compute_mean(values[:, None] > candidates)[NOMINAL]
        cuts.append(float(candidates[np.argmin(np.abs(passing_fractions - fraction))]))
    return cuts


@dataclass(frozen=True)
class _TaggerScorer:
    """Scores any discriminant on the jets of one `TaggingTask`. `kinematics` has the variables of `BIN_EDGES`."""

    signal: BootstrapSample
    backgrounds: dict[str, BootstrapSample]
    kinematics: Columns
    efficiencies: list[float]
    fixed_efficiency: float

    def compute_results(self, values: np.ndarray) -> dict[str, Any]:
        (cut,) = find_cuts(self.signal, values, [self.fixed_efficiency])
        return {
            "working_points": list(self._iterate_working_points(values)),
            "auc": {name: summarize_replicas(auc) for name, auc in self._compute_aucs(values).items()},
            "fixed_cut": cut,
            **{f"by_{name}": self._compute_binned_rates(values > cut, name) for name in BIN_EDGES},
        }

    def compare_with_model(self, values: np.ndarray, model_values: np.ndarray) -> dict[str, Any]:
        """The ROC curves of `values`, and the model's gains over them with the errors of paired replicas."""
        rates, model_rates = (self._compute_roc(side, ROC_EFFICIENCIES) for side in (values, model_values))
        aucs, model_aucs = map(self._compute_aucs, (values, model_values))
        roc_curves = {
            name: {
                "efficiency": ROC_EFFICIENCIES.tolist(),
                "mistag_rate": summarize_replicas(rate),
                "rejection_ratio": summarize_replicas(
                    divide_or_nan(np.where(rate > 0, rate, np.nan), model_rates[name])
                ),
            }
            for name, rate in rates.items()
        }
        gains = {name: summarize_replicas(model_aucs[name] - auc) for name, auc in aucs.items()}
        return {"roc": roc_curves, "auc_gain": gains}

    def _compute_roc(self, values: np.ndarray, efficiencies: np.ndarray) -> Columns:
        ranks = compute_ranks(values)
        return {
            name: compute_mistag_rates(self.signal, background, ranks, efficiencies)
            for name, background in self.backgrounds.items()
        }

    def _compute_aucs(self, values: np.ndarray) -> Columns:
        return {name: 1 - rates.mean(axis=1) for name, rates in self._compute_roc(values, AUC_EFFICIENCIES).items()}

    def _iterate_working_points(self, values: np.ndarray) -> Iterator[dict[str, Any]]:
        for efficiency, cut in zip(self.efficiencies, find_cuts(self.signal, values, self.efficiencies), strict=True):
            yield {"target": {"efficiency": efficiency}} | self._score_cut(values, cut)
        name, background = list(self.backgrounds.items())[-1]
        rates = [rate for rate in MISTAG_RATES if rate * background.effective_size >= 1]
        for rate, cut in zip(rates, find_cuts(background, values, rates), strict=True):
            yield {"target": {"mistag_rate": rate, "background": name}} | self._score_cut(values, cut)

    def _score_cut(self, values: np.ndarray, cut: float) -> dict[str, Any]:
        rates = {name: background.compute_mean(values > cut) for name, background in self.backgrounds.items()}
        return {
            "cut": cut,
            "efficiency": summarize_replicas(self.signal.compute_mean(values > cut)),
            "mistag_rate": {name: summarize_replicas(rate) for name, rate in rates.items()},
            "rejection": {name: summarize_replicas(compute_rejection(rate)) for name, rate in rates.items()},
        }

    def _compute_binned_rates(self, is_tagged: np.ndarray, variable: str) -> dict[str, Any]:
        def summarize_bins(sample: BootstrapSample) -> dict[str, Any]:
            bins = split_into_bins(sample, np.abs(self.kinematics[variable]), BIN_EDGES[variable])
            fractions = np.stack([jets.compute_mean(is_tagged) for jets in bins], axis=1)
            sizes = np.array([jets.effective_size for jets in bins])
            return summarize_replicas(fractions) | compute_wilson_interval(fractions[NOMINAL], sizes)

        return {
            "edges": BIN_EDGES[variable],
            "efficiency": summarize_bins(self.signal),
            "mistag_rate": {name: summarize_bins(background) for name, background in self.backgrounds.items()},
        }


def _assign_comparisons(comparisons: Sequence[Comparison], signals: list[str]) -> dict[str, list[str]]:
    """The compared columns of each of `signals`."""
    columns_by_signal: dict[str, list[str]] = {signal: [] for signal in signals}
    for column, signal in comparisons:
        if not signals:
            raise JettokError(f"compare={column!r} needs both signal and background jets, but these have only one kind")
        if signal and signal not in signals:
            raise JettokError(
                f"compare='{signal}={column}': these jets allow no tagger for the signal {signal!r}; "
                f"expected one of {', '.join(signals)}"
            )
        columns_by_signal[signal or signals[0]].append(column)
    return columns_by_signal


def compute_tagger_results(
    tasks: dict[str, TaggingTask], per_jet: Columns, compared: Columns, options: TaggingOptions
) -> dict[str, Any]:
    """The results of each task that has both signal and background jets, by signal.

    Args:
        per_jet: Each jet's `weight`, `event_key`, `pt` and `eta`.
        compared: The values of `options.columns`.
    """
    sample = BootstrapSample.from_events(per_jet["weight"], per_jet["event_key"])
    scorers = {}
    for name, task in tasks.items():
        signal = sample.where(task.is_signal)
        backgrounds = {background: sample.where(mask) for background, mask in task.background_masks.items()}
        backgrounds = {background: jets for background, jets in backgrounds.items() if jets.effective_size}
        if signal.effective_size and backgrounds:
            fixed_efficiency = options.efficiency or task.tagger.working_point
            efficiencies = sorted({*task.tagger.efficiencies, task.tagger.working_point, fixed_efficiency})
            scorers[name] = _TaggerScorer(signal, backgrounds, per_jet, efficiencies, fixed_efficiency)
    columns_by_signal = _assign_comparisons(options.comparisons, list(scorers))
    results = {}
    for name, scorer in scorers.items():
        model_values = tasks[name].discriminant
        compared_values = {column: to_finite_discriminant(compared[column]) for column in columns_by_signal[name]}
        results[name] = {
            "discriminant": tasks[name].tagger.discriminant,
            "jets": {
                "signal": len(scorer.signal),
                "backgrounds": {background: len(jets) for background, jets in scorer.backgrounds.items()},
            },
            "fixed_efficiency": scorer.fixed_efficiency,
            "model": scorer.compute_results(model_values),
            "compared": {
                column: scorer.compute_results(values) | scorer.compare_with_model(values, model_values)
                for column, values in compared_values.items()
            },
        }
    return results
