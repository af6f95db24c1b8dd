"""Event weights for training.

Generators write weights on arbitrary scales: 1, a cross section in mb or pb, or that divided by the event count. So
the weights of each input file, or simulated process, are scaled to a mean magnitude of 1. They then shape the
distributions within a sample, and each sample counts by its number of jets.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

MIN_MEAN_WEIGHT = 0.25  # limits the scale factor where positive and negative weights nearly cancel


def read_weights(table: pa.Table) -> np.ndarray:
    """Return each jet's weight as float64: 1 if there is no such column, and NaN for null."""
    if "weight" not in table.column_names:
        return np.ones(len(table))
    return table["weight"].to_numpy().astype(np.float64)


@dataclass
class _WeightSums:
    """Of one file's finite weights."""

    count: int = 0
    total: float = 0.0
    magnitude_total: float = 0.0
    square_total: float = 0.0

    @property
    def scale(self) -> float:
        return self.count / self.magnitude_total if self.magnitude_total else 0.0


class WeightNormalizer:
    """Accumulates weights by the `file` column, and scales them."""

    def __init__(self) -> None:
        self.zero_count = 0
        self.non_finite_count = 0
        self._file_id_by_name: dict[str, int] = {}
        self._sums: list[_WeightSums] = []

    def _find_file_ids(self, table: pa.Table) -> np.ndarray:
        names = table["file"].combine_chunks() if "file" in table.column_names else pa.repeat("", len(table))
        encoded_names = names.fill_null("").dictionary_encode()
        distinct_names = encoded_names.dictionary.to_pylist()
        for name in distinct_names:
            if self._file_id_by_name.setdefault(name, len(self._sums)) == len(self._sums):
                self._sums.append(_WeightSums())
        file_ids = np.array([self._file_id_by_name[name] for name in distinct_names], np.int64)
        return file_ids[encoded_names.indices.to_numpy()]

    def _get_scales(self, file_ids: np.ndarray) -> np.ndarray:
        return np.array([sums.scale for sums in self._sums])[file_ids]

    def scale_weights(self, table: pa.Table) -> np.ndarray:
        """Return the weights of jets that were added before, scaled to a mean magnitude of 1 in each file."""
        return read_weights(table) * self._get_scales(self._find_file_ids(table))

    def add_jets(self, table: pa.Table) -> np.ndarray:
        """Accumulate the weights of `table`, and return each jet's file id for `normalize_weights`."""
        file_ids = self._find_file_ids(table)
        weights = read_weights(table)
        is_finite = np.isfinite(weights)
        self.zero_count += int(np.sum(weights == 0))
        self.non_finite_count += int(np.sum(~is_finite))
        for file_id in np.unique(file_ids):
            file_weights = weights[(file_ids == file_id) & is_finite]
            sums = self._sums[file_id]
            sums.count += len(file_weights)
            sums.total += file_weights.sum()
            sums.magnitude_total += np.abs(file_weights).sum()
            sums.square_total += np.square(file_weights).sum()
        return file_ids

    def normalize_weights(self, weights: np.ndarray, file_ids: np.ndarray) -> np.ndarray:
        """Return float32 weights with a mean of 1, unless negative ones cancel most of the positive ones."""
        scaled_weights = weights * self._get_scales(file_ids)
        mean_weight = scaled_weights.sum() / max(len(weights), 1)
        return (scaled_weights / max(mean_weight, MIN_MEAN_WEIGHT)).astype(np.float32)

    @property
    def jet_count(self) -> int:
        """The number of jets with a finite weight."""
        return sum(sums.count for sums in self._sums)

    @property
    def total_weight(self) -> float:
        """The sum of the scaled weights."""
        return float(sum(sums.scale * sums.total for sums in self._sums))

    @property
    def effective_count(self) -> float:
        """(sum w)^2 / sum w^2 of the scaled weights: the number of unweighted jets with the same statistical power."""
        square_total = sum(sums.scale**2 * sums.square_total for sums in self._sums)
        return float(self.total_weight**2 / square_total) if square_total else 0.0
