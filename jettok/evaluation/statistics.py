"""Weighted statistics, computed at once for a sample of jets and for its bootstrap replicas.

Along a result's first axis, index `NOMINAL` is the sample itself and the rest are the replicas. Whole events are
resampled, because their jets are not independent. Subtracting results that share replicas gives the error of the
difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

REPLICA_COUNT = 100
NOMINAL = 0
REPLICAS = slice(1, None)
ONE_SIGMA_QUANTILES = (0.1587, 0.8413)
SUM_CHUNK_SIZE = 8192  # jets; bounds the (replicas, jets) float64 temporary


def divide_or_nan(numerator: Any, denominator: Any) -> np.ndarray:
    """The quotient, or NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def summarize_replicas(result: np.ndarray) -> dict[str, Any]:
    """The `value` and `error` (half the replicas' 16-84% range) for JSON; both None where the value is not finite."""
    is_finite = np.isfinite(result[REPLICAS])
    replicas = np.where(is_finite, result[REPLICAS], np.nan)
    replicas = np.where(is_finite.any(axis=0), replicas, 0.0)  # nanquantile warns about a slice of only NaN
    low, high = np.nanquantile(replicas, ONE_SIGMA_QUANTILES, axis=0)
    is_undefined = ~np.isfinite(result[NOMINAL])
    summary = {"value": result[NOMINAL], "error": (high - low) / 2}
    return {key: np.ma.masked_array(values, is_undefined).tolist() for key, values in summary.items()}


def compute_wilson_interval(fractions: np.ndarray, effective_sizes: np.ndarray) -> dict[str, Any]:
    """The 68% interval's `low` and `high` for JSON. Unlike the replicas, it has a width at a fraction of 0 or 1."""
    fractions = np.clip(fractions, 0, 1)  # negative weights can exceed these limits
    centre = (effective_sizes * fractions + 0.5) / (effective_sizes + 1)
    half_width = np.sqrt(effective_sizes * fractions * (1 - fractions) + 0.25) / (effective_sizes + 1)
    limits = {"low": centre - half_width, "high": centre + half_width}
    return {key: np.ma.masked_invalid(values).tolist() for key, values in limits.items()}


@dataclass(frozen=True)
class BootstrapSample:
    """A selection of weighted jets. Array arguments of the methods have an entry for every jet, selected or not.

    Attributes:
        weights: The event weight of every jet, shape (jets,). Weights may be negative.
        multiplicities: How often each jet occurs in each replica, shape (1 + REPLICA_COUNT, jets).
        indices: The selected jets.
    """

    weights: np.ndarray
    multiplicities: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_events(cls, weights: np.ndarray, event_keys: np.ndarray) -> Self:
        """Select all jets. Jets with equal `event_keys` are resampled together."""
        _, event_index = np.unique(event_keys, return_inverse=True)
        rng = np.random.default_rng(0)
        multiplicities = np.ones((1 + REPLICA_COUNT, len(event_index)), np.uint8)
        for replica in multiplicities[REPLICAS]:
            replica[:] = rng.poisson(1, event_index.max(initial=0) + 1)[event_index]
        return cls(np.asarray(weights, np.float64), multiplicities, np.arange(len(event_index)))

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def effective_size(self) -> float:
        """The number of unweighted jets with the same statistical precision: (sum of w)^2 / (sum of w^2)."""
        weights = self.weights[self.indices]
        return float(weights.sum() ** 2 / (weights @ weights)) if weights.sum() > 0 else 0.0

    def where(self, mask: np.ndarray) -> Self:
        """The selected jets that also pass `mask`."""
        return replace(self, indices=self.indices[mask[self.indices]])

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The weighted sum over jets: shape (jets, ...) to (replicas, ...)."""
        total = np.zeros((len(self.multiplicities), *values.shape[1:]))
        for start in range(0, len(self), SUM_CHUNK_SIZE):
            chunk = self.indices[start : start + SUM_CHUNK_SIZE]
            total += np.tensordot(self.multiplicities[:, chunk] * self.weights[chunk], values[chunk], 1)
        return total

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over jets: shape (jets, ...) to (replicas, ...)."""
        ones = np.ones((len(values), *[1] * (values.ndim - 1)))
        return divide_or_nan(self.sum(values), self.sum(ones))

    def compute_histogram(self, bin_index: np.ndarray, bin_count: int) -> np.ndarray:
        """The fraction of the total weight in each bin, shape (replicas, bin_count)."""
        return self.compute_mean(bin_index[:, None] == np.arange(bin_count))

    def compute_quantiles(self, values: np.ndarray, levels: np.ndarray | list[float]) -> np.ndarray:
        """The first value at which the cumulative weight reaches each level, shape (replicas, levels)."""
        order = self._sort_indices(values)
        quantiles = np.full((len(self.multiplicities), len(levels)), np.nan)
        for replica, weights in enumerate(self._iterate_replica_weights(order)):
            if weights.sum() > 0:
                cumulative = np.maximum.accumulate(np.cumsum(weights))  # negative weights make the plain sum decrease
                quantiles[replica] = values[order[np.searchsorted(cumulative, np.multiply(levels, cumulative[-1]))]]
        return quantiles

    def compute_fraction_above(self, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The fraction of the total weight above each of `thresholds`, which has shape (replicas, any)."""
        order = self._sort_indices(values)
        sorted_values = values[order]
        fractions = np.full(thresholds.shape, np.nan)
        for replica, weights in enumerate(self._iterate_replica_weights(order)):
            tail_sums = np.append(np.cumsum(weights[::-1])[::-1], 0)
            first_above = np.searchsorted(sorted_values, thresholds[replica], "right")
            fractions[replica] = divide_or_nan(tail_sums[first_above], tail_sums[0])
        return np.where(np.isnan(thresholds), np.nan, fractions)

    def _sort_indices(self, values: np.ndarray) -> np.ndarray:
        return self.indices[np.argsort(values[self.indices])]

    def _iterate_replica_weights(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        weights = self.weights[indices]
        return (multiplicities[indices] * weights for multiplicities in self.multiplicities)


def summarize_weights(weights: np.ndarray) -> dict[str, int]:
    """The number of jets with a negative weight, and the fewest jets that hold half of the total absolute weight."""
    cumulative = np.cumsum(np.sort(np.abs(weights))[::-1])
    return {
        "negative_jets": int(np.sum(weights < 0)),
        "jets_with_half_the_weight": int(np.searchsorted(cumulative, cumulative[-1] / 2)) + 1,
    }
