"""Data augmentation: transformations after which a jet's truth tree remains valid."""

import numpy as np

from jettok.events import IMPACT_FIELDS
from jettok.jagged import Jagged
from jettok.physics.classes import UNKNOWN

NO_MASK = -1
MASK_IMPACT_PARAMETERS = 0
MASK_CLASSES = 1
MASK_ALL = 2
MASK_PROBABILITIES = {MASK_IMPACT_PARAMETERS: 0.5, MASK_CLASSES: 0.1, MASK_ALL: 0.4}
MIRRORED_FIELDS = ("pz", "dz")


def mask_inputs(reco: Jagged, masked_fraction: float, rng: np.random.Generator) -> Jagged:
    """Remove impact parameters, classes, or all but momenta from `masked_fraction` of the jets, as some formats do."""
    is_masked = rng.random(len(reco)) < masked_fraction
    mode_by_jet = rng.choice(list(MASK_PROBABILITIES), len(reco), p=list(MASK_PROBABILITIES.values()))
    mode_by_node = np.where(is_masked, mode_by_jet, NO_MASK)[reco.row]
    is_fully_masked = mode_by_node == MASK_ALL
    is_impact_masked = is_fully_masked | (mode_by_node == MASK_IMPACT_PARAMETERS)
    return reco.replace(
        pid=np.where(is_fully_masked | (mode_by_node == MASK_CLASSES), UNKNOWN, reco["pid"]),
        charge=np.where(is_fully_masked, np.nan, reco["charge"]),
        **{name: np.where(is_impact_masked, np.nan, reco[name]) for name in IMPACT_FIELDS},
    )


class RandomRotation:
    """Rotates each jet about the beam, and mirrors half of them in z. A mirror in phi would reverse the magnetic field.

    An instance applies the same transformation to the reco and truth trees of `jet_count` jets.
    """

    def __init__(self, jet_count: int, rng: np.random.Generator) -> None:
        angles = rng.uniform(-np.pi, np.pi, jet_count).astype(np.float32)
        self.cos = np.cos(angles)
        self.sin = np.sin(angles)
        self.z_sign = rng.choice(np.array([-1, 1], np.float32), jet_count)

    def __call__(self, trees: Jagged) -> Jagged:
        cos, sin, z_sign = (np.repeat(factor, trees.counts) for factor in (self.cos, self.sin, self.z_sign))
        return trees.replace(
            px=cos * trees["px"] - sin * trees["py"],
            py=sin * trees["px"] + cos * trees["py"],
            **{name: z_sign * trees[name] for name in MIRRORED_FIELDS if name in trees.columns},
        )
