"""A kinematic fit that moves the masses of decays towards their ranges, mostly by moving the least precise leaves.

Each iteration takes the smallest weighted step that would satisfy all mass constraints of one primary's decay chain,
if the masses were linear in the leaves' coordinates (log pT, eta, phi).
"""

from itertools import pairwise

import numpy as np
from numba import njit

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, compute_mass, from_pt_eta_phi, to_p4_columns, to_pt_eta_phi
from jettok.physics.pdg import PHOTON
from jettok.trees.traversal import find_subtree_ends, get_leaf_mask, sum_leaves

PX, PY, PZ, ENERGY = range(4)
LOG_PT, ETA, PHI = range(3)

# The uncertainties of (log pT, eta, phi). Only their ratios matter; they were tuned on validation jets.
TRACK_ERRORS = (0.02, 0.005, 0.005)
PHOTON_ERRORS = (0.03, 0.005, 0.005)
NEUTRAL_HADRON_ERRORS = (0.1, 0.04, 0.04)
UNLINKED_ERRORS = (0.2, 0.1, 0.1)

MAX_ITERATIONS = 30
MAX_STEP = 0.15  # in any coordinate, in one iteration
MAX_DISPLACEMENT = 1.5  # in any coordinate, in all iterations
MASS_TOLERANCE = 0.001  # relative
NARROW_RANGE_RATIO = 1.05  # the constraint of a narrower mass range is active from the start
COLLINEAR_TOLERANCE = 1e-6


@njit(cache=True)
def _set_p4(p4: np.ndarray, coordinates: np.ndarray, mass: float) -> None:
    pt = np.exp(coordinates[LOG_PT])
    p4[PX] = pt * np.cos(coordinates[PHI])
    p4[PY] = pt * np.sin(coordinates[PHI])
    p4[PZ] = pt * np.sinh(coordinates[ETA])
    p4[ENERGY] = np.sqrt(pt**2 + p4[PZ] ** 2 + mass**2)


@njit(cache=True)
def _compute_mass_and_gradient(p4: np.ndarray, errors: np.ndarray, gradient: np.ndarray) -> float:
    """Return the leaves' invariant mass, and fill `gradient`, shape (leaves, 3), in units of their `errors`."""
    total_px = p4[:, PX].sum()
    total_py = p4[:, PY].sum()
    total_pz = p4[:, PZ].sum()
    total_energy = p4[:, ENERGY].sum()
    mass_squared = total_energy**2 - total_px**2 - total_py**2 - total_pz**2
    mass = np.sqrt(max(mass_squared, (COLLINEAR_TOLERANCE * total_energy) ** 2))
    for leaf in range(len(p4)):
        px, py, pz, energy = p4[leaf]
        momentum = np.sqrt(px**2 + py**2 + pz**2)
        log_pt_derivative = total_energy * momentum**2 / energy - total_px * px - total_py * py - total_pz * pz
        gradient[leaf, LOG_PT] = log_pt_derivative * errors[leaf, LOG_PT] / mass
        gradient[leaf, ETA] = (total_energy * pz / energy - total_pz) * momentum * errors[leaf, ETA] / mass
        gradient[leaf, PHI] = (total_px * py - total_py * px) * errors[leaf, PHI] / mass
    return mass


@njit(cache=True)
def _fit_chain(
    leaf_ranges: np.ndarray,
    min_mass: np.ndarray,
    max_mass: np.ndarray,
    p4: np.ndarray,
    coordinates: np.ndarray,
    leaf_masses: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Update the `p4` and `coordinates` of one chain's leaves in place.

    `leaf_ranges` (start, stop), `min_mass` and `max_mass` have a row for each decay; the others, for each leaf.
    """
    decay_count = len(leaf_ranges)
    initial_coordinates = coordinates.copy()
    gradients = np.zeros((decay_count, len(coordinates), 3))
    residuals = np.zeros(decay_count)
    tolerances = np.zeros(decay_count)
    is_active = max_mass < NARROW_RANGE_RATIO * min_mass
    for _ in range(MAX_ITERATIONS):
        for decay in range(decay_count):
            start, stop = leaf_ranges[decay]
            mass = _compute_mass_and_gradient(p4[start:stop], errors[start:stop], gradients[decay, start:stop])
            residuals[decay] = min(max(mass, min_mass[decay]), max_mass[decay]) - mass
            tolerances[decay] = MASS_TOLERANCE * mass
            is_active[decay] |= residuals[decay] != 0
            # Collinear products have no angular gradient. `project_masses` separates them.
            if not is_active[decay] or np.abs(gradients[decay, start:stop, ETA:]).sum() < COLLINEAR_TOLERANCE * mass:
                gradients[decay] = 0
                residuals[decay] = 0
        if (np.abs(residuals) <= tolerances).all():
            return
        jacobian = gradients.reshape(decay_count, -1)
        multipliers = np.linalg.solve(jacobian @ jacobian.T + np.diag(tolerances**2), residuals)
        step = (multipliers @ jacobian).reshape(-1, 3) * errors
        step *= min(1, MAX_STEP / (np.abs(step).max() + 1e-12))
        for leaf in range(len(coordinates)):
            for axis in range(3):
                displacement = coordinates[leaf, axis] + step[leaf, axis] - initial_coordinates[leaf, axis]
                displacement = min(max(displacement, -MAX_DISPLACEMENT), MAX_DISPLACEMENT)
                coordinates[leaf, axis] = initial_coordinates[leaf, axis] + displacement
            _set_p4(p4[leaf], coordinates[leaf], leaf_masses[leaf])


def _get_leaf_errors(trees: Jagged, leaves: np.ndarray) -> np.ndarray:
    """The uncertainties of the leaves' coordinates, shape (leaves, 3)."""
    errors = np.tile(NEUTRAL_HADRON_ERRORS, (len(leaves), 1))
    errors[trees["pid"][leaves] == PHOTON] = PHOTON_ERRORS
    errors[trees["charge"][leaves] != 0] = TRACK_ERRORS
    errors[trees["constituent"][leaves] < 0] = UNLINKED_ERRORS
    return errors


def fit_masses(trees: Jagged, min_mass: np.ndarray, max_mass: np.ndarray) -> Jagged:
    """Move the leaves of truth trees so that each decay's mass approaches its bounds, which are in GeV per node."""
    is_leaf = get_leaf_mask(trees)
    is_particle = trees["parent"] >= 0
    leaves = np.flatnonzero(is_leaf & is_particle)
    decays = np.flatnonzero(~is_leaf & is_particle)

    p4 = trees.stack(P4)
    pt, eta, phi = to_pt_eta_phi(p4[leaves])
    leaf_masses = compute_mass(p4[leaves])
    coordinates = np.column_stack([np.log(pt), eta, phi])
    leaf_p4 = from_pt_eta_phi(pt, eta, phi, leaf_masses)
    errors = _get_leaf_errors(trees, leaves)

    leaf_ranges = np.searchsorted(leaves, np.column_stack([decays, find_subtree_ends(trees)[decays]]))
    decay_min_mass = min_mass[decays]
    decay_max_mass = max_mass[decays]
    chain_starts = np.flatnonzero(trees["parent"][decays] == 0)
    for start, stop in pairwise([*chain_starts, len(decays)]):
        chain_leaves = slice(*leaf_ranges[start])
        _fit_chain(
            leaf_ranges[start:stop] - chain_leaves.start,
            decay_min_mass[start:stop],
            decay_max_mass[start:stop],
            leaf_p4[chain_leaves],
            coordinates[chain_leaves],
            leaf_masses[chain_leaves],
            errors[chain_leaves],
        )
    p4[leaves] = leaf_p4
    return sum_leaves(trees.replace(**to_p4_columns(p4)), is_leaf).replace(charge=trees["charge"])
