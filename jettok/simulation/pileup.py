"""Residual pile-up: soft candidates from other collisions that survive pile-up removal."""

import numpy as np

from jettok.jagged import Columns
from jettok.physics.classes import CHARGED_HADRON, NEUTRAL_HADRON
from jettok.physics.kinematics import from_pt_eta_phi, to_p4_columns
from jettok.physics.pdg import PHOTON
from jettok.simulation.profiles import DetectorProfile

MAX_ETA = 3.0  # covers the cone of every accepted jet of radius 0.4
MIN_PT = 0.15  # GeV
# Mostly neutral, because vertexing removes most pile-up tracks. Each pT spectrum is exponential above MIN_PT.
CLASSES = np.array([PHOTON, NEUTRAL_HADRON, CHARGED_HADRON, -CHARGED_HADRON], np.int32)
CLASS_PROBABILITIES = np.array([0.55, 0.2, 0.125, 0.125])
CLASS_CHARGES = np.array([0.0, 0.0, 1.0, -1.0])
CLASS_PT_SCALES = np.array([0.55, 1.0, 0.55, 0.55])  # GeV


def draw_pileup(event_count: int, profile: DetectorProfile, rng: np.random.Generator) -> Columns:
    """The columns of the candidates, with each one's event as `row`."""
    counts = rng.poisson(profile.pileup_density * 2 * MAX_ETA * 2 * np.pi, event_count)
    candidate_count = counts.sum()
    class_index = rng.choice(len(CLASSES), candidate_count, p=CLASS_PROBABILITIES)
    charge = CLASS_CHARGES[class_index]
    pt = MIN_PT + rng.exponential(CLASS_PT_SCALES[class_index])
    eta = rng.uniform(-MAX_ETA, MAX_ETA, candidate_count)
    phi = rng.uniform(-np.pi, np.pi, candidate_count)
    d0_error, dz_error = np.where(charge != 0, profile.tracker.compute_impact_resolution(pt, eta), np.nan)
    columns = {
        "row": np.repeat(np.arange(event_count), counts),
        "pid": CLASSES[class_index],
        "charge": charge,
        "d0": d0_error * rng.standard_normal(candidate_count),
        "d0_err": d0_error,
        "dz": np.hypot(dz_error, profile.pileup_dz_width) * rng.standard_normal(candidate_count),
        "dz_err": dz_error,
        **to_p4_columns(from_pt_eta_phi(pt, eta, phi, 0.0)),
    }
    is_accepted = (charge == 0) | ((pt > profile.tracker.min_pt) & (np.abs(eta) <= profile.tracker.max_eta))
    return {name: column[is_accepted] for name, column in columns.items()}
