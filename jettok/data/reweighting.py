"""Factors on the jets' weights that balance the classes, or give all classes one distribution in some variables.

With H[c, b] the summed weight of class c in bin b, and f[c] the fraction that the class is to have, a jet's factor is
proportional to f[c] t[b] / H[c, b]. The common distribution t[b] ~ 1 / sum_c(f[c]^2 / H[c, b]) keeps the largest
effective number of jets. It is 0 where a class has no jet, so no factor becomes large.
"""

from dataclasses import dataclass
from typing import Self

import awkward as ak
import numpy as np

from jettok.cuts import read_variables
from jettok.data.tasks import NO_CLASS, Classification
from jettok.errors import JettokError

MIN_JETS_PER_BIN = 25  # of the smallest class, on average
MAX_BINS_PER_VARIABLE = 32


def _take_abs_eta(values_by_name: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Augmentation mirrors the jets, so only the magnitude of eta matters."""
    return {name: np.abs(values) if name == "eta" else values for name, values in values_by_name.items()}


@dataclass(frozen=True)
class ClassBinning:
    """Assigns a jet to a cell of shape (classes, bins). The first and last bins are open, and NaN is in the last."""

    classes: Classification
    edges_by_variable: dict[str, np.ndarray]

    @classmethod
    def from_sample(cls, classes: Classification, sample: dict[str, np.ndarray], min_class_size: int) -> Self:
        """Put the edges at quantiles of each variable in `sample`. The bin count grows with `min_class_size`."""
        bins_per_variable = (min_class_size / MIN_JETS_PER_BIN) ** (1 / max(len(sample), 1))
        quantiles = np.linspace(0, 1, int(np.clip(bins_per_variable, 2, MAX_BINS_PER_VARIABLE)) + 1)[1:-1]
        edges_by_variable = {}
        for name, values in _take_abs_eta(sample).items():
            finite_values = values[np.isfinite(values)]
            if not len(finite_values):
                raise JettokError(f"reweight: the variable {name!r} has no finite value")
            # A bin includes its upper edge, so an edge at a frequent maximum would separate nothing.
            max_edge = np.unique(finite_values)[-2:][0]
            edges_by_variable[name] = np.unique(
                np.quantile(finite_values, quantiles, method="lower").clip(max=max_edge)
            )
        return cls(classes, edges_by_variable)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.classes.values), int(np.prod([len(edges) + 1 for edges in self.edges_by_variable.values()]))

    def find_cells(self, jets: ak.Array) -> np.ndarray:
        """Return each jet's flat cell index, or `NO_CLASS`."""
        class_indices = self.classes.get_class_indices(np.asarray(ak.fill_none(jets[self.classes.column], NO_CLASS)))
        cells = class_indices
        for name, values in _take_abs_eta(read_variables(jets, self.edges_by_variable, "reweight")).items():
            edges = self.edges_by_variable[name]
            cells = cells * (len(edges) + 1) + np.searchsorted(edges, values)
        return np.where(class_indices == NO_CLASS, NO_CLASS, cells)

    def sum_by_cell(self, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the sums of `values`, of shape (classes, bins)."""
        has_class = cells != NO_CLASS
        return np.bincount(cells[has_class], values[has_class], np.prod(self.shape)).reshape(self.shape)


def compute_cell_factors(weight_sums: np.ndarray, balance: bool) -> np.ndarray:
    """Return factors that keep the total of `weight_sums`, (classes, bins). A bin must be positive in all classes."""
    class_sums = weight_sums.sum(axis=1, keepdims=True)
    fractions = np.full_like(class_sums, 1 / len(class_sums)) if balance else class_sums / class_sums.sum()
    is_shared = (weight_sums > 0).all(axis=0)
    shared_sums = weight_sums[:, is_shared]
    target = 1 / (fractions**2 / shared_sums).sum(axis=0)
    factors = np.zeros_like(weight_sums)
    factors[:, is_shared] = class_sums.sum() * fractions * target / target.sum() / shared_sums
    return factors


@dataclass(frozen=True)
class Reweighting:
    """A function from jets to their factors. That of a jet without a class is 1."""

    binning: ClassBinning
    factors: np.ndarray

    def __call__(self, jets: ak.Array) -> np.ndarray:
        cells = self.binning.find_cells(jets)
        return np.where(cells == NO_CLASS, 1, self.factors.ravel()[cells])
