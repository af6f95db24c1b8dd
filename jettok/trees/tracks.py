"""Impact parameters of the tracks in reco trees, signed by the direction of their jet."""

import numpy as np

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, to_pt_eta_phi, wrap_angle
from jettok.trees.traversal import get_root_p4

MIN_PULL_COUNT = 100  # their median then has an error of 12%
GAUSSIAN_MEDIAN = 0.6745  # of |x| for a unit Gaussian


def compute_lifetime_signs(
    reco: Jagged, tracks: np.ndarray, eta: np.ndarray, phi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The signs that make d0 and dz positive for a track whose origin is displaced along the jet's direction."""
    _, jet_eta, jet_phi = (values[reco.row[tracks]] for values in to_pt_eta_phi(get_root_p4(reco)))
    return np.where(wrap_angle(phi - jet_phi) < 0, -1.0, 1.0), np.where(eta > jet_eta, -1.0, 1.0)


def compute_pulls(reco: Jagged) -> Jagged:
    """|d0| / d0_err, in the column `pull`, of each jet's tracks that seem to start behind the primary vertex.

    A decay displaces tracks forwards, so these tracks show the resolution in jets of any flavour.
    """
    tracks = np.flatnonzero(reco["d0_err"] > 0)
    _, eta, phi = to_pt_eta_phi(reco.stack(P4, tracks))
    pulls = np.zeros(reco.size)
    pulls[tracks] = -compute_lifetime_signs(reco, tracks, eta, phi)[0] * reco["d0"][tracks] / reco["d0_err"][tracks]
    return Jagged(reco.offsets, {"pull": pulls}).filter(pulls > 0)


def estimate_pull_width(pulls: np.ndarray) -> float:
    """The width of the Gaussian with the same median; 1 if the errors are right. NaN for too few pulls."""
    return float(np.median(pulls)) / GAUSSIAN_MEDIAN if len(pulls) >= MIN_PULL_COUNT else np.nan
