"""Tokens for an extra input feature that the user names, such as a time of flight or a jet's area.

Its range is unknown in advance, so its bins are fitted to a sample and stored in the tokenizer's definition.
"""

from typing import Any

import numpy as np

from jettok.arguments import describe_value, require_choice
from jettok.errors import JettokError
from jettok.tokenization.fields import Field, format_distinct_values
from jettok.trees.schema import RECO_DTYPES

CONSTITUENT_LEVEL = "constituent"
JET_LEVEL = "jet"
DEFAULT_FEATURE_BINS = 32
MAX_FEATURES = 64  # field indices are int8
TRUTH_FIELDS = ("truth", "flavour", "label")
RESERVED_NAMES = ("reco", "pt", "class", "resonance", *RECO_DTYPES)


def validate_feature_name(name: Any) -> None:
    if not isinstance(name, str) or name.split() != [name]:
        raise JettokError(f"a feature's name must be a string without white space, not {describe_value(name)}")
    if name in TRUTH_FIELDS:
        raise JettokError(f"{name!r} cannot be a feature: it is truth information")
    if name in RESERVED_NAMES:
        raise JettokError(f"{name!r} cannot be a feature: it is the name of a standard field")


def define_feature(name: str, level: str, values: np.ndarray, bin_count: int) -> dict[str, Any]:
    """The JSON of a `FeatureField` with a bin for each distinct value, or else at most `bin_count` quantile bins.

    Args:
        values: A float32 sample of the feature. Values that are not finite are ignored.
    """
    edges, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if not len(edges):
        raise JettokError(f"the feature {name!r} has no finite value among the {len(values)} in the jets")
    if len(edges) > bin_count:
        # Ranking a value by the middle of its ties gives a frequent one, such as a default of -1, its own bin.
        quantiles = (counts.cumsum() - counts / 2) / counts.sum()
        edges = edges[np.unique((quantiles * bin_count).astype(np.int64), return_index=True)[1]]
    return {"name": name, "level": level, "lower_edges": edges.tolist()}


class FeatureField(Field):
    """A token for each bin, named after its lower edge, and then one for a missing value. The outer bins are open.

    Args:
        level: "constituent" or "jet": what has one value.
        lower_edges: In ascending order.
    """

    def __init__(self, name: str, level: str, lower_edges: list[float]) -> None:
        validate_feature_name(name)
        require_choice("level", level, (CONSTITUENT_LEVEL, JET_LEVEL))
        self.level = level
        self.lower_edges = np.array(lower_edges, np.float32)
        if not (len(lower_edges) and np.isfinite(self.lower_edges).all() and (np.diff(self.lower_edges) > 0).all()):
            raise JettokError(
                f"the lower_edges of {name} must be finite and increase, not {describe_value(lower_edges)}"
            )
        self.bin_count = self.unknown = len(lower_edges)
        super().__init__(name, [f"{name}={text}" for text in (*format_distinct_values(self.lower_edges), "?")])

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The token index of each float32 value within the field. NaN is missing."""
        return np.where(np.isnan(values), self.unknown, self.lower_edges[1:].searchsorted(values, "right"))
