"""Checks that finished trees are physically possible, without their momenta.

It shares only quark content with the generation constraints, so that it can detect their bugs.
"""

from functools import partial

import numpy as np

from jettok.jagged import Jagged
from jettok.modeling.constraints.tables import K0_SIGN_EXCEPTIONS
from jettok.physics import pdg
from jettok.physics.species import SpeciesTable
from jettok.trees.matching import is_mixing_product
from jettok.trees.resonances import find_invalid_resonances, remove_resonances
from jettok.trees.traversal import get_flat_parents, get_leaf_mask

K0_MASS_TOLERANCE = 1e-3  # GeV
MIXING_MESONS = (421, 511, 531)  # D0, B0 and Bs
MIN_WEAK_CTAU = 1e-3  # mm; shorter-lived species decay strongly or electromagnetically
STRANGE = 3
CHARM = 4
BOTTOM = 5


def _sum_products(trees: Jagged, values: np.ndarray) -> np.ndarray:
    """For each particle, the sum of `values` over its direct decay products."""
    is_product = trees["parent"] > 0
    return np.bincount(get_flat_parents(trees)[is_product], values[is_product], trees.size)


def _conserves_quark_flavours(trees: Jagged) -> np.ndarray:
    """For each node, whether its products have its strangeness, charm and beauty."""
    abs_pid = np.abs(trees["pid"])
    # K_S and K_L have strangeness +1 or -1. So may a K0 where Pythia's decay table has the wrong sign.
    has_exceptional_parent = np.isin(abs_pid[get_flat_parents(trees)], K0_SIGN_EXCEPTIONS)
    is_ambiguous = np.isin(abs_pid, (pdg.K_SHORT, pdg.K_LONG)) | ((abs_pid == pdg.K_ZERO) & has_exceptional_parent)

    def compute_imbalance(quark: int) -> np.ndarray:
        net_counts = pdg.count_net_quarks(trees["pid"], quark)
        return np.abs(net_counts - _sum_products(trees, net_counts * ~is_ambiguous))

    spare_kaons = _sum_products(trees, is_ambiguous) - compute_imbalance(STRANGE)
    conserves_strangeness = (spare_kaons >= 0) & (spare_kaons % 2 == 0)
    return conserves_strangeness & (compute_imbalance(CHARM) == 0) & (compute_imbalance(BOTTOM) == 0)


def _find_invalid_particles(trees: Jagged, species: SpeciesTable) -> np.ndarray:
    """Nodes of unknown species, unstable leaves, and decays that violate a conservation law or a mass threshold."""
    species_index = species.index(trees["pid"])
    is_k0 = np.abs(trees["pid"]) == pdg.K_ZERO  # it becomes a single K_S or K_L of the same mass
    sum_products = partial(_sum_products, trees)
    quantum_numbers = species.quantum_numbers[species_index].T
    is_conserving = np.all([sum_products(column) == column for column in quantum_numbers], axis=0)
    is_weak = (species.ctau[species_index] > MIN_WEAK_CTAU) | is_k0
    is_conserving &= is_weak | _conserves_quark_flavours(trees)
    available_mass = species.max_mass[species_index] + K0_MASS_TOLERANCE * is_k0
    is_above_threshold = sum_products(species.min_mass[species_index]) <= available_mass
    product_counts = sum_products(np.ones(trees.size))
    has_enough_products = product_counts >= np.where(is_k0, 1, 2)
    is_valid_decay = species.may_decay[species_index] & is_conserving & is_above_threshold & has_enough_products
    is_conjugated = (product_counts == 1) & (sum_products(is_mixing_product(trees)) == 1)
    is_valid_decay |= is_conjugated & np.isin(np.abs(trees["pid"]), MIXING_MESONS)
    is_valid = (species_index >= 0) & np.where(get_leaf_mask(trees), species.may_be_leaf[species_index], is_valid_decay)
    return (trees["parent"] >= 0) & ~is_valid


def _find_invalid_links(trees: Jagged, reco: Jagged) -> np.ndarray:
    """Invisible leaves that have a link, and leaves whose track is linked twice or has another charge."""
    linked = np.flatnonzero(trees["constituent"] >= 0)
    reco_nodes = reco.starts[trees.row[linked]] + trees["constituent"][linked]
    track_charge = np.nan_to_num(reco["charge"][reco_nodes])
    is_shared = np.bincount(reco_nodes)[reco_nodes] > 1
    misuses_track = (track_charge != 0) & (is_shared | (track_charge != trees["charge"][linked]))
    is_invalid = np.zeros(trees.size, bool)
    is_invalid[linked] = pdg.is_invisible(trees["pid"][linked]) | misuses_track
    return is_invalid


def find_valid_trees(trees: Jagged, reco: Jagged, species: SpeciesTable) -> np.ndarray:
    """A mask of shape (jets,): the trees that are not empty and have no invalid particle, link or resonance."""
    has_valid_resonances = trees.count(find_invalid_resonances(trees)) == 0
    trees = remove_resonances(trees)
    is_invalid = _find_invalid_particles(trees, species) | _find_invalid_links(trees, reco)
    return (trees.counts > 0) & has_valid_resonances & (trees.count(is_invalid) == 0)
