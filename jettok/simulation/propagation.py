"""Trajectories in a solenoid: straight lines for neutral particles, helices for charged ones. Lengths are in mm."""

from dataclasses import dataclass

import numpy as np

from jettok.physics.kinematics import to_pt_eta_phi, wrap_angle
from jettok.simulation.profiles import DetectorProfile

GEV_PER_TESLA_MM = 0.299792458e-3  # pT over the field and the bending radius, for a unit charge


@dataclass(frozen=True)
class Trajectories:
    """`d0`, `dz` and `phi` at each particle's closest approach to the beam, and where it leaves the tracker."""

    d0: np.ndarray
    dz: np.ndarray
    phi: np.ndarray
    exit_eta: np.ndarray
    exit_phi: np.ndarray


def is_inside_tracker(position: np.ndarray, profile: DetectorProfile) -> np.ndarray:
    x, y, z = position.T
    return (np.hypot(x, y) < profile.radius) & (np.abs(z) < profile.half_length)


def propagate_particles(
    p4: np.ndarray, position: np.ndarray, charge: np.ndarray, profile: DetectorProfile
) -> Trajectories:
    """Propagate particles with pT > 0 from inside the tracker to its surface.

    Args:
        p4: Four-momenta in GeV, shape (particles, 4).
        position: Production vertices, shape (particles, 3).
        charge: In units of e, shape (particles,).
        profile: The field and the size of the tracker.
    """
    pt, _, phi = to_pt_eta_phi(p4)
    x, y, z = position.T
    is_neutral = charge == 0
    z_slope = p4[:, 2] / pt  # z per unit of transverse path length
    signed_radius = pt / (GEV_PER_TESLA_MM * profile.magnetic_field * np.where(is_neutral, 1, charge))  # > 0: clockwise
    helix_radius = np.abs(signed_radius)
    orientation = np.sign(signed_radius)
    centre_x = x + signed_radius * np.sin(phi)
    centre_y = y - signed_radius * np.cos(phi)
    centre_distance = np.hypot(centre_x, centre_y)

    perigee_phi = np.arctan2(orientation * centre_x, -orientation * centre_y)
    path_to_perigee = signed_radius * wrap_angle(phi - perigee_phi)  # transverse; negative behind the vertex

    # The law of cosines gives the rotation from the perigee to the barrel. Soft tracks never reach the barrel.
    cosine = (centre_distance**2 + helix_radius**2 - profile.radius**2) / (2 * centre_distance * helix_radius)
    helix_path = np.where(cosine < -1, np.inf, path_to_perigee + helix_radius * np.arccos(np.clip(cosine, -1, 1)))
    projection = x * np.cos(phi) + y * np.sin(phi)
    line_path = np.sqrt(projection**2 + profile.radius**2 - x**2 - y**2) - projection
    path_to_endcap = (profile.half_length - z * np.sign(z_slope)) / np.maximum(np.abs(z_slope), 1e-9)
    path = np.minimum(np.where(is_neutral, line_path, helix_path), path_to_endcap)

    final_phi = phi - path / signed_radius
    exit_x = np.where(is_neutral, x + path * np.cos(phi), centre_x - signed_radius * np.sin(final_phi))
    exit_y = np.where(is_neutral, y + path * np.sin(phi), centre_y + signed_radius * np.cos(final_phi))
    return Trajectories(
        d0=orientation * (centre_distance - helix_radius),
        dz=z + path_to_perigee * z_slope,
        phi=perigee_phi,
        exit_eta=np.arcsinh((z + path * z_slope) / np.hypot(exit_x, exit_y)),
        exit_phi=np.arctan2(exit_y, exit_x),
    )
