"""Systematic shifts: small degradations of the detector, applied to reco jets."""

from collections.abc import Callable
from functools import partial

import awkward as ak
import numpy as np

from jettok.jagged import Jagged
from jettok.jets.builder import recluster
from jettok.physics.kinematics import P4
from jettok.trees.schema import get_reco_dtypes
from jettok.trees.traversal import get_leaf_mask

IMPACT_RESOLUTION_FACTOR = 1.2
TRACK_LOSS_PROBABILITY = 0.02

# Maps reco trees to trees with modified leaves, and a mask of the leaves to keep.
Shift = Callable[[Jagged, np.random.Generator], tuple[Jagged, np.ndarray]]


def _smear_impact_parameters(reco: Jagged, rng: np.random.Generator) -> tuple[Jagged, np.ndarray]:
    """`d0_err` and `dz_err` stay unchanged, so they underestimate the new resolution."""
    extra_width = np.sqrt(IMPACT_RESOLUTION_FACTOR**2 - 1)
    smeared = {
        name: reco[name] + np.nan_to_num(extra_width * reco[f"{name}_err"] * rng.normal(size=reco.size))
        for name in ("d0", "dz")
    }
    return reco.replace(**smeared), get_leaf_mask(reco)


def _drop_tracks(reco: Jagged, rng: np.random.Generator) -> tuple[Jagged, np.ndarray]:
    """A jet that would become empty keeps all its tracks, so that the same jets are compared."""
    is_leaf = get_leaf_mask(reco)
    is_dropped = (np.abs(reco["charge"]) > 0) & (rng.random(reco.size) < TRACK_LOSS_PROBABILITY)
    is_kept = is_leaf & ~is_dropped
    return reco, np.where(reco.count(is_kept)[reco.row] > 0, is_kept, is_leaf)


def _scale_neutrals(factor: float, reco: Jagged, rng: np.random.Generator) -> tuple[Jagged, np.ndarray]:
    scale = np.where(reco["charge"] == 0, factor, 1)
    return reco.replace(**{name: reco[name] * scale for name in P4}), get_leaf_mask(reco)


SHIFTS: dict[str, Shift] = {
    "impact parameters 20% worse": _smear_impact_parameters,
    "2% of tracks lost": _drop_tracks,
    "neutral energy +3%": partial(_scale_neutrals, 1.03),
    "neutral energy -3%": partial(_scale_neutrals, 0.97),
}


def apply_shift(jets: ak.Array, shift: Shift, exponent: float, rng: np.random.Generator) -> ak.Array:
    """Shift the constituents of `jets`, and rebuild their reco trees with the clustering `exponent`."""
    dtypes = get_reco_dtypes(jets)
    reco, is_kept = shift(Jagged.from_awkward(jets["reco"], dtypes), rng)
    return recluster(ak.with_field(jets, reco.astype(dtypes).to_awkward(), "reco"), exponent, is_kept)
