"""A field is the set of tokens that can fill one slot: the bins of a quantity, the species, or a single bracket."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jettok.errors import JettokError

Transform = Callable[[np.ndarray], np.ndarray]

SCALES: dict[str, tuple[Transform, Transform]] = {  # a transform and its inverse
    "linear": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "asinh": (np.arcsinh, np.sinh),
}
MAX_BINS_PER_FIELD = 100_000  # far above any scheme's; it bounds the memory that a damaged definition takes


class OutOfRangeWarning(UserWarning):
    """Some values lie beyond their bins, and were written as an underflow or overflow token."""


class Field:
    """A named list of tokens; by default the name is the only token.

    `start` is the first token's id, which `Scheme.add_field` sets. The first `bin_count` tokens are ordered bins.
    """

    bin_count = 0

    def __init__(self, name: str, tokens: Sequence[str] | None = None) -> None:
        self.name = name
        self.tokens = list(tokens or [name])
        self.start = -1

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def stop(self) -> int:
        return self.start + len(self)


class CategoricalField(Field):
    """A token for each of a set of integer values."""

    def __init__(self, name: str, token_by_value: dict[int, str]) -> None:
        super().__init__(name, list(token_by_value.values()))
        self.values = np.array(list(token_by_value))
        self._sort_order = np.argsort(self.values)
        self._sorted_values = self.values[self._sort_order]

    def find_indices(self, values: np.ndarray) -> np.ndarray:
        """Each value's token index within the field, or -1."""
        indices = self._sort_order[np.minimum(self._sorted_values.searchsorted(values), len(self) - 1)]
        return np.where(self.values[indices] == values, indices, -1)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Like `find_indices`, but a value without a token is an error."""
        indices = self.find_indices(values)
        if (indices < 0).any():
            raise JettokError(f"the field {self.name} has no token for the value {values[indices < 0][0]:g}")
        return indices

    def decode(self, indices: np.ndarray) -> np.ndarray:
        return self.values[indices]


def define_binning(
    knots: Sequence[float], counts: Sequence[int], scale: str = "linear", unit: float = 1.0
) -> dict[str, Any]:
    """The JSON that tokenizers save: `counts[i]` bins from `knots[i]` to `knots[i + 1]`, even in `scale(x / unit)`."""
    return {"scale": scale, "unit": unit, "knots": list(map(float, knots)), "counts": list(map(int, counts))}


def define_symmetric_binning(knots: Sequence[float], counts: Sequence[int], scale: str = "linear") -> dict[str, Any]:
    """Bins from 0 to the positive `knots`, and their mirror images."""
    return define_binning([*(-knot for knot in knots[::-1]), 0, *knots], [*counts[::-1], *counts], scale)


def format_distinct_values(values: np.ndarray) -> list[str]:
    """With the fewest significant digits, from 3, that distinguish them."""
    for digit_count in range(3, 17):
        texts = [f"{value:.{digit_count}g}" for value in values]
        if len(set(texts)) == len(texts):
            return texts
    raise JettokError(f"the bins from {values[0]:g} to {values[-1]:g} are too narrow to have distinct centres")


class BinnedField(Field):
    """The bins of a quantity, then tokens for underflow, overflow and unknown, then any `extra_values`.

    `define_binning` describes the other arguments.
    """

    def __init__(
        self,
        name: str,
        scale: str,
        unit: float,
        knots: list[float],
        counts: list[int],
        extra_values: Sequence[str] = (),
    ) -> None:
        self._transform, inverse_transform = SCALES[scale]
        self._unit = unit
        with np.errstate(all="ignore"):
            self._scaled_knots = self._transform(np.array(knots, float) / unit)
        if not (np.isfinite(self._scaled_knots).all() and (np.diff(self._scaled_knots) > 0).all()):
            raise JettokError(f"the knots of {name} must be finite and increase on the {scale} scale, not {knots}")
        if len(counts) != len(knots) - 1 or min(counts) < 1 or sum(counts) > MAX_BINS_PER_FIELD:
            raise JettokError(
                f"the counts of {name} must be {len(knots) - 1} positive integers "
                f"with a sum of at most {MAX_BINS_PER_FIELD}, not {counts}"
            )
        self._knot_indices = np.cumsum([0, *counts])
        self.bin_count = sum(counts)
        self.underflow = self.bin_count
        self.overflow = self.bin_count + 1
        self.unknown = self.bin_count + 2

        def interpolate_values(indices: np.ndarray) -> np.ndarray:
            return unit * inverse_transform(np.interp(indices, self._knot_indices, self._scaled_knots))

        self.edges = interpolate_values(np.arange(self.bin_count + 1))
        self.edges[self._knot_indices] = knots  # without rounding errors
        centres = interpolate_values(np.arange(self.bin_count) + 0.5)
        self.values = np.array([*centres, knots[0], knots[-1], *[np.nan] * (1 + len(extra_values))])
        tokens = [f"{name}={text}" for text in format_distinct_values(centres)]
        tokens += [f"{name}<{knots[0]:g}", f"{name}>{knots[-1]:g}"]
        tokens += [f"{name}={text}" for text in ("?", *extra_values)]
        super().__init__(name, tokens)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Each value's token index within the field. NaN is unknown."""
        in_range = (values >= self.edges[0]) & (values <= self.edges[-1])
        all_in_range = in_range.all()
        scaled_values = self._transform(
            (values if all_in_range else np.where(in_range, values, self.edges[0])) / self._unit
        )
        indices: np.ndarray = np.interp(scaled_values, self._scaled_knots, self._knot_indices).astype(np.int32)
        np.minimum(indices, self.bin_count - 1, out=indices)
        if not all_in_range:
            is_underflow = values < self.edges[0]
            is_overflow = values > self.edges[-1]
            indices[~in_range] = self.unknown
            indices[is_underflow] = self.underflow
            indices[is_overflow] = self.overflow
            if is_underflow.any() or is_overflow.any():
                message = f"some values of {self.name} lie outside {self.edges[0]:g} to {self.edges[-1]:g}"
                warnings.warn(f"{message}, and became underflow or overflow tokens", OutOfRangeWarning, stacklevel=2)
        return indices

    def decode(self, indices: np.ndarray) -> np.ndarray:
        """Bin centres; the nearest edge for underflow and overflow; NaN for unknown."""
        return self.values[indices]
