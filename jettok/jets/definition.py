"""The jet definition, and the columns in which each jet carries it."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from jettok.errors import JettokError

EXPONENTS = {"kt": 1.0, "ca": 0.0, "antikt": -1.0}
MAX_ETA = 2.5
MAX_RADIUS = 10
MAX_EXPONENT = 10  # pT to a higher power overflows

# Columns survive slicing, concatenation and conversion to lists or datasets. Array metadata does not.
DEFINITION_COLUMNS = ("radius", "min_pt", "exponent")


@dataclass(frozen=True)
class JetDefinition:
    """How anti-kT jets are found, and how their constituents are clustered into the reco tree.

    Args:
        radius: The anti-kT radius R.
        min_pt: The cut on the jets' pT, in GeV.
        algorithm: For the reco tree: "kt", "ca", "antikt", or the exponent p of min(pT_i^2p, pT_j^2p) dR^2.
    """

    radius: float = 0.4
    min_pt: float = 20.0
    algorithm: str | float = "ca"

    def __post_init__(self) -> None:
        if not (isinstance(self.radius, Real) and 0 < self.radius <= MAX_RADIUS):
            raise JettokError(f"radius must be a number above 0 and at most {MAX_RADIUS}, not {self.radius!r}")
        if not (isinstance(self.min_pt, Real) and 0 <= self.min_pt < math.inf):
            raise JettokError(f"min_pt must be a number of 0 GeV or more, not {self.min_pt!r}")
        # One spelling for each algorithm, so that equal definitions compare equal.
        name_by_exponent = {exponent: name for name, exponent in EXPONENTS.items()}
        object.__setattr__(self, "algorithm", name_by_exponent.get(self.exponent, self.exponent))

    @property
    def exponent(self) -> float:
        """The exponent p of `algorithm`."""
        name = str(self.algorithm).lower().translate(str.maketrans("", "", "-_/"))
        try:
            exponent = EXPONENTS[name] if name in EXPONENTS else float(self.algorithm)
        except (TypeError, ValueError):
            exponent = math.nan
        if not abs(exponent) <= MAX_EXPONENT:
            raise JettokError(
                f"algorithm must be kt, ca, antikt or an exponent in [-{MAX_EXPONENT}, {MAX_EXPONENT}], "
                f"not {self.algorithm!r}"
            )
        return exponent

    def to_columns(self, jet_count: int, is_ready_made: bool = False) -> dict[str, np.ndarray]:
        """The `DEFINITION_COLUMNS` as float64. The radius and pT cut of ready-made jets are unknown, and NaN."""
        radius = math.nan if is_ready_made else self.radius
        min_pt = math.nan if is_ready_made else self.min_pt
        values = zip(DEFINITION_COLUMNS, (radius, min_pt, self.exponent), strict=True)
        return {name: np.full(jet_count, value, np.float64) for name, value in values}
