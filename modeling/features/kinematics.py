"""Four-momenta for the feature kernels: tuples or arrays of (px, py, pz, energy), in GeV.

The frame is the one in which the jet's header points along x. There eta stands in for the rapidity.
"""

from typing import Any

import numpy as np
from numba import njit

Record = Any  # one element of a structured array; numba passes it as a pointer
FourMomentum = Any

PX, PY, PZ, ENERGY = range(4)
ZERO_P4 = (0.0, 0.0, 0.0, 0.0)
EPSILON = 1e-3  # GeV or radians; keeps logarithms finite

kernel = njit(cache=True, error_model="numpy")


@kernel
def decode_p4(pt: float, mass: float, eta_token: Record, phi_token: Record) -> FourMomentum:
    transverse_mass = np.sqrt(pt * pt + mass * mass)
    return (
        pt * phi_token["cos"],
        pt * phi_token["sin"],
        transverse_mass * eta_token["sin"],
        transverse_mass * eta_token["cos"],
    )


@kernel
def add_p4(left: FourMomentum, right: FourMomentum, sign: float = 1.0) -> FourMomentum:
    return (
        left[PX] + sign * right[PX],
        left[PY] + sign * right[PY],
        left[PZ] + sign * right[PZ],
        left[ENERGY] + sign * right[ENERGY],
    )


@kernel
def store_p4(destination: np.ndarray, p4: FourMomentum) -> None:
    destination[PX], destination[PY], destination[PZ], destination[ENERGY] = p4


@kernel
def replace_mass(p4: FourMomentum, mass: float) -> FourMomentum:
    return p4[PX], p4[PY], p4[PZ], np.sqrt(p4[PX] ** 2 + p4[PY] ** 2 + p4[PZ] ** 2 + mass**2)


@kernel
def compute_mass(p4: FourMomentum) -> float:
    return np.sqrt(max(p4[ENERGY] ** 2 - p4[PX] ** 2 - p4[PY] ** 2 - p4[PZ] ** 2, 0.0))


@kernel
def compute_pt(p4: FourMomentum) -> float:
    return np.sqrt(p4[PX] ** 2 + p4[PY] ** 2)


@kernel
def to_pt_eta_phi(p4: FourMomentum) -> tuple[float, float, float]:
    pt = compute_pt(p4)
    return pt, np.arcsinh(p4[PZ] / (pt + EPSILON)), np.arctan2(p4[PY], p4[PX])


@kernel
def scale_log(value: float, reference: float) -> float:
    """Zero at `reference`, and of order one within a factor of ten of it."""
    return 0.6 * np.log((value + EPSILON) / reference)


@kernel
def scale_angle(angle: float) -> float:
    """Linear within 0.1 of the jet's axis, and logarithmic beyond."""
    return np.arcsinh(10 * angle) / 2
