"""Four-momenta as float64 arrays of shape (..., 4), ordered (px, py, pz, energy), in GeV. phi is in [-pi, pi]."""

import numpy as np

P4 = ("px", "py", "pz", "energy")
PX, PY, PZ, ENERGY = range(4)
THREE_MOMENTUM = slice(PX, ENERGY)
MIN_MOMENTUM = 1e-12  # GeV; replaces a pT of zero, so that eta stays finite


def to_p4_columns(p4: np.ndarray) -> dict[str, np.ndarray]:
    """Split `p4`, of shape (n, 4), into contiguous columns named as in `P4`."""
    return dict(zip(P4, np.ascontiguousarray(p4.T), strict=True))


def compute_pt(p4: np.ndarray) -> np.ndarray:
    """Return the transverse momentum."""
    return np.sqrt(p4[..., PX] ** 2 + p4[..., PY] ** 2)


def compute_momentum(p4: np.ndarray) -> np.ndarray:
    """Return the magnitude of the three-momentum."""
    return np.sqrt(p4[..., PX] ** 2 + p4[..., PY] ** 2 + p4[..., PZ] ** 2)


def compute_mass(p4: np.ndarray) -> np.ndarray:
    """Return the invariant mass; 0 where rounding makes its square negative."""
    return np.sqrt(np.maximum(p4[..., ENERGY] ** 2 - compute_momentum(p4) ** 2, 0))


def to_pt_eta_phi(p4: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the transverse momentum, the pseudorapidity and the azimuth."""
    pt = compute_pt(p4)
    eta = np.arcsinh(p4[..., PZ] / np.maximum(pt, MIN_MOMENTUM))
    return pt, eta, np.arctan2(p4[..., PY], p4[..., PX])


def from_pt_eta_phi(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray | float) -> np.ndarray:
    """Return four-momenta of shape (..., 4) from arrays of shape (...)."""
    pt, eta, phi = (np.asarray(values, np.float64) for values in (pt, eta, phi))
    pz = pt * np.sinh(eta)
    energy = np.sqrt(pt**2 + pz**2 + np.square(mass))
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pz, energy], axis=-1)


def put_on_shell(p4: np.ndarray, mass: np.ndarray | float) -> np.ndarray:
    """Return four-momenta with the three-momentum of `p4`, of shape (..., 3) or (..., 4), and the mass `mass`."""
    energy = np.hypot(compute_momentum(p4), mass)
    return np.concatenate([p4[..., THREE_MOMENTUM], energy[..., None]], axis=-1)


def wrap_angle(angle: np.ndarray) -> np.ndarray:
    """Map angles in radians to [-pi, pi]."""
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


def compute_delta_r(first_p4: np.ndarray, second_p4: np.ndarray) -> np.ndarray:
    """Return the distance in the plane of pseudorapidity and azimuth."""
    _, first_eta, first_phi = to_pt_eta_phi(first_p4)
    _, second_eta, second_phi = to_pt_eta_phi(second_p4)
    return np.hypot(first_eta - second_eta, wrap_angle(first_phi - second_phi))


def boost_to_rest(p4: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return `p4` in the rest frame of the four-momentum `frame`, after a pure boost without rotation."""
    frame_energy = frame[..., ENERGY]
    # The lower bound keeps the boost finite for a massless `frame`.
    frame_mass = np.maximum(compute_mass(frame), 1e-8 * frame_energy + MIN_MOMENTUM)
    dot_product = np.sum(p4[..., THREE_MOMENTUM] * frame[..., THREE_MOMENTUM], axis=-1)
    coefficient = (dot_product / (frame_energy + frame_mass) - p4[..., ENERGY]) / frame_mass
    momentum = p4[..., THREE_MOMENTUM] + coefficient[..., None] * frame[..., THREE_MOMENTUM]
    energy = (p4[..., ENERGY] * frame_energy - dot_product) / frame_mass
    return np.concatenate([momentum, energy[..., None]], axis=-1)
