"""Removes and restores the leading axis of arrays that are grouped by event, as in coffea."""

from dataclasses import dataclass
from typing import Any, Self

import awkward as ak
import numpy as np

from jettok.jagged import Jagged


@dataclass(frozen=True)
class EventAxis:
    """The grouping of jets into events.

    Args:
        jets: A row for each event and an item for each jet, without columns.
    """

    jets: Jagged

    @classmethod
    def from_array(cls, array: ak.Array | np.ndarray) -> Self:
        """`array` has the shape (events, jets, ...). A missing event has no jets."""
        return cls(Jagged.from_counts(ak.to_numpy(ak.fill_none(ak.num(array, axis=1), 0)), {}))

    def flatten(self, array: Any) -> Any:
        """Merge the first two axes. A missing jet stays in the result, and a numpy array stays one."""
        if isinstance(array, np.ndarray):
            return array.reshape(self.jets.size, *array.shape[2:])
        return ak.flatten(array, axis=1)

    def unflatten(self, array: ak.Array | np.ndarray) -> ak.Array:
        """Group an array of shape (jets, ...) by event."""
        return ak.unflatten(array, self.jets.counts)
