"""Moves the mass of every decay into its species' range. The sum of binned leaves has only roughly the right mass.

The kinematic fit removes most of the error. An exact projection removes the rest: each mass goes to the nearest value
that its range, its products and its parent allow, while primaries keep their momenta. To raise a mass, the products'
opening angles grow at fixed momentum fractions. To lower it, their momenta in the rest frame shrink. Both use
light-cone coordinates along the parent's direction, which stay exact for collinear products.
"""

import numpy as np
from numba import njit

from jettok.jagged import Jagged
from jettok.physics.kinematics import MIN_MOMENTUM, P4, compute_mass, compute_momentum, to_p4_columns
from jettok.physics.resonances import is_resonance
from jettok.physics.species import MIN_ENERGY_RELEASE, SpeciesTable
from jettok.trees.fit import ENERGY, PX, PY, PZ, fit_masses
from jettok.trees.resonances import remove_resonances
from jettok.trees.traversal import get_flat_parents, get_leaf_mask, sum_leaves

THETA_AXIS, PHI_AXIS, PARALLEL_AXIS = range(3)  # the local frame of a momentum
MAX_NEWTON_ITERATIONS = 100


@njit(cache=True)
def _compute_target_masses(
    parents: np.ndarray, mass: np.ndarray, min_mass: np.ndarray, max_mass: np.ndarray
) -> np.ndarray:
    """The masses nearest to `mass` that are in range and above their products' sum. `parents` is -1 for primaries."""
    node_count = len(parents)
    lower_bound = min_mass.copy()
    target = mass.copy()
    # Over each node's products.
    lower_bound_sum = np.zeros(node_count)
    target_sum = np.zeros(node_count)
    product_count = np.zeros(node_count, np.int64)
    for node in range(node_count - 1, -1, -1):
        if product_count[node]:
            energy_release = MIN_ENERGY_RELEASE if product_count[node] > 1 else 0.0
            lower_bound_sum[node] += energy_release
            target_sum[node] += energy_release
            lower_bound[node] = max(min_mass[node], lower_bound_sum[node])
        target[node] = max(min(max(mass[node], target_sum[node]), max_mass[node]), lower_bound[node])
        if parents[node] >= 0:
            lower_bound_sum[parents[node]] += lower_bound[node]
            target_sum[parents[node]] += target[node]
            product_count[parents[node]] += 1
    for node in range(node_count):
        parent = parents[node]
        if parent >= 0 and product_count[parent] == 1:
            target[node] = min(max(target[parent], lower_bound[node]), max(max_mass[node], lower_bound[node]))
        elif parent >= 0 and target_sum[parent] > target[parent]:  # broad resonances get lighter
            scale = (target[parent] - lower_bound_sum[parent]) / (target_sum[parent] - lower_bound_sum[parent])
            target[node] = lower_bound[node] + scale * (target[node] - lower_bound[node])
    return target


@njit(cache=True)
def _compute_local_axes(p4: np.ndarray) -> np.ndarray:
    """The unit vectors of a momentum's local frame, as rows."""
    phi = np.arctan2(p4[PY], p4[PX])
    theta = np.arctan2(np.hypot(p4[PX], p4[PY]), p4[PZ])
    return np.array(
        (
            (np.cos(theta) * np.cos(phi), np.cos(theta) * np.sin(phi), -np.sin(theta)),
            (-np.sin(phi), np.cos(phi), 0.0),
            (np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)),
        )
    )


@njit(cache=True)
def _compute_kt_squared(local_momenta: np.ndarray, product: int) -> float:
    return local_momenta[product, THETA_AXIS] ** 2 + local_momenta[product, PHI_AXIS] ** 2


@njit(cache=True)
def _shrink_in_rest_frame(
    local_momenta: np.ndarray, fractions: np.ndarray, mass_squared: np.ndarray, old_mass: float, new_mass: float
) -> float:
    """Return the factor on the products' rest-frame momenta that gives `new_mass`, and update `fractions` to match."""
    product_count = len(fractions)
    parallel_momentum = np.empty(product_count)
    momentum_squared = np.empty(product_count)
    for i in range(product_count):
        kt_squared = _compute_kt_squared(local_momenta, i)
        plus = fractions[i] * old_mass
        parallel_momentum[i] = (plus - (mass_squared[i] + kt_squared) / plus) / 2
        momentum_squared[i] = kt_squared + parallel_momentum[i] ** 2

    scale = 1.0
    for _ in range(MAX_NEWTON_ITERATIONS):  # the residual is convex, so convergence is monotonic
        residual = -new_mass
        derivative = 0.0
        for i in range(product_count):
            energy = np.sqrt(mass_squared[i] + scale**2 * momentum_squared[i])
            residual += energy
            derivative += scale * momentum_squared[i] / max(energy, MIN_MOMENTUM)
        if residual < 1e-14 * new_mass:
            break
        scale -= residual / derivative

    for i in range(product_count):
        energy = np.sqrt(mass_squared[i] + scale**2 * momentum_squared[i])
        parallel = scale * parallel_momentum[i]
        mt_squared = mass_squared[i] + scale**2 * _compute_kt_squared(local_momenta, i)
        # For a backward product, energy + parallel would lose precision by cancellation.
        plus = energy + parallel if parallel > 0 else mt_squared / max(energy - parallel, MIN_MOMENTUM)
        fractions[i] = max(plus, 1e-30) / new_mass
    return scale


@njit(cache=True)
def _update_products(
    products: np.ndarray, mass: np.ndarray, parent: int, old_p4: np.ndarray, new_p4: np.ndarray
) -> None:
    """Set `new_p4[products]` on their `mass`, with the sum `new_p4[parent]`, and close to `old_p4[products]`."""
    product_count = len(products)
    axes = _compute_local_axes(old_p4[parent])
    local_momenta = np.zeros((product_count, 3))
    fractions = np.empty(product_count)  # of the plus component, energy + parallel momentum
    mass_squared = np.empty(product_count)
    for i in range(product_count):
        mass_squared[i] = mass[products[i]] ** 2
        for axis in range(3):
            for component in range(3):
                local_momenta[i, axis] += axes[axis, component] * old_p4[products[i], component]
        parallel = local_momenta[i, PARALLEL_AXIS]
        energy = np.sqrt(mass_squared[i] + _compute_kt_squared(local_momenta, i) + parallel**2)
        fractions[i] = max(energy + parallel, 1e-9 * energy, MIN_MOMENTUM)
    plus_sum = fractions.sum()
    fractions /= plus_sum

    # The squared invariant mass is mass_term + kt_term.
    mass_term = 0.0
    kt_term = 0.0
    for i in range(product_count):
        mass_term += mass_squared[i] / fractions[i]
        kt_term += _compute_kt_squared(local_momenta, i) / fractions[i]
    if kt_term < (1e-9 * plus_sum) ** 2 + 1e-12 * mass[parent] ** 2:  # collinear: spread them evenly in azimuth
        for i in range(product_count):
            local_momenta[i, THETA_AXIS] = 1e-6 * np.cos(2 * np.pi * i / product_count)
            local_momenta[i, PHI_AXIS] = 1e-6 * np.sin(2 * np.pi * i / product_count)
    theta_sum = local_momenta[:, THETA_AXIS].sum()
    phi_sum = local_momenta[:, PHI_AXIS].sum()
    kt_term = 0.0
    for i in range(product_count):
        local_momenta[i, THETA_AXIS] -= fractions[i] * theta_sum
        local_momenta[i, PHI_AXIS] -= fractions[i] * phi_sum
        kt_term += _compute_kt_squared(local_momenta, i) / fractions[i]

    old_mass = np.sqrt(mass_term + kt_term)
    if old_mass <= mass[parent]:
        kt_scale = np.sqrt(max(mass[parent] ** 2 - mass_term, 0.0) / kt_term)
    else:
        kt_scale = _shrink_in_rest_frame(local_momenta, fractions, mass_squared, old_mass, mass[parent])

    parent_p4 = new_p4[parent]
    axes = _compute_local_axes(parent_p4)
    parent_plus = parent_p4[ENERGY] + np.sqrt(parent_p4[PX] ** 2 + parent_p4[PY] ** 2 + parent_p4[PZ] ** 2)
    for i in range(product_count):
        theta_momentum = kt_scale * local_momenta[i, THETA_AXIS]
        phi_momentum = kt_scale * local_momenta[i, PHI_AXIS]
        plus = fractions[i] * parent_plus
        minus = (mass_squared[i] + theta_momentum**2 + phi_momentum**2) / plus
        for component in range(3):
            new_p4[products[i], component] = (
                theta_momentum * axes[THETA_AXIS, component]
                + phi_momentum * axes[PHI_AXIS, component]
                + (plus - minus) / 2 * axes[PARALLEL_AXIS, component]
            )
        new_p4[products[i], ENERGY] = (plus + minus) / 2


@njit(cache=True)
def _propagate_momenta(
    children: np.ndarray, child_offsets: np.ndarray, mass: np.ndarray, old_p4: np.ndarray, new_p4: np.ndarray
) -> None:
    """Update `new_p4` from the primaries down. `children` lists the nodes grouped by parent."""
    for node in range(len(mass)):
        products = children[child_offsets[node] : child_offsets[node + 1]]
        if len(products) == 1:
            for component in range(4):
                new_p4[products[0], component] = new_p4[node, component]
        elif len(products) > 1:
            _update_products(products, mass, node, old_p4, new_p4)


def _get_mass_bounds(trees: Jagged, species: SpeciesTable) -> tuple[np.ndarray, np.ndarray]:
    """Each node's minimum and maximum mass. Outside the table, a leaf keeps its mass and an inner node is unbounded."""
    is_leaf = get_leaf_mask(trees)
    mass = compute_mass(trees.stack(P4))
    entry = np.where(trees["parent"] < 0, -1, species.index(trees["pid"]))
    min_mass = np.where(entry >= 0, species.min_mass[entry], np.where(is_leaf, mass, 0.0))
    max_mass = np.where(entry >= 0, species.max_mass[entry], np.where(is_leaf, mass, np.inf))
    return min_mass, max_mass


def project_masses(trees: Jagged, species: SpeciesTable) -> Jagged:
    """Apply the exact projection alone, without the fit."""
    old_p4 = trees.stack(P4)
    parents = np.where(trees["parent"] > 0, get_flat_parents(trees), -1)
    target_mass = _compute_target_masses(parents, compute_mass(old_p4), *_get_mass_bounds(trees, species))
    new_p4 = old_p4.copy()
    new_p4[:, ENERGY] = np.hypot(compute_momentum(old_p4), target_mass)
    children = np.argsort(parents, kind="stable")
    child_offsets = np.searchsorted(parents[children], np.arange(trees.size + 1))
    _propagate_momenta(children, child_offsets, target_mass, old_p4, new_p4)
    root_energy = trees.sum(new_p4[:, ENERGY] * (trees["parent"] == 0))
    new_p4[trees["parent"] < 0, ENERGY] = root_energy[trees.counts > 0]
    return trees.replace(**to_p4_columns(new_p4))


def _adjust_momenta(trees: Jagged, species: SpeciesTable) -> Jagged:
    """A resonance's mass is a measurement, so it is not adjusted: the node only follows its primaries."""
    particles = remove_resonances(trees.replace(node=np.arange(trees.size)))
    particles = project_masses(fit_masses(particles, *_get_mass_bounds(particles, species)), species)
    p4 = np.zeros((trees.size, 4))
    p4[particles["node"]] = particles.stack(P4)
    resonances = np.flatnonzero(is_resonance(trees["pid"]))
    p4[resonances] = sum_leaves(trees.replace(**to_p4_columns(p4)), get_leaf_mask(trees)).stack(P4, resonances)
    return trees.replace(**to_p4_columns(p4))


def adjust_masses(trees: Jagged, species: SpeciesTable) -> tuple[Jagged, np.ndarray]:
    """Fit and then project truth trees whose inner nodes are the sums of their leaves.

    Returns:
        The trees with `mass_shift`, each node's change of mass in GeV; and for each tree the summed change of its
        leaves' momenta, as a fraction of their summed momenta.
    """
    adjusted_trees = _adjust_momenta(trees, species)
    old_p4 = trees.stack(P4)
    new_p4 = adjusted_trees.stack(P4)
    is_leaf = get_leaf_mask(trees)
    momentum_change = trees.sum(compute_momentum(new_p4 - old_p4) * is_leaf)
    momentum_sum = np.maximum(trees.sum(compute_momentum(old_p4) * is_leaf), MIN_MOMENTUM)
    mass_shift = np.where(is_leaf | (trees["parent"] < 0), 0.0, compute_mass(new_p4) - compute_mass(old_p4))
    return adjusted_trees.replace(mass_shift=mass_shift), momentum_change / momentum_sum
