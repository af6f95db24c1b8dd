"""Tau decay modes of truth trees."""

import numpy as np

from jettok.jagged import Jagged
from jettok.physics import pdg
from jettok.trees.resonances import get_primary_mask
from jettok.trees.traversal import find_nearest_ancestors, get_flat_parents, get_leaf_mask

MODES = ("e", "mu", "h", "h_pi0", "h_2pi0", "3h", "3h_pi0", "other")  # h_2pi0 and 3h_pi0 include more pi0s
HADRONIC = slice(MODES.index("h"), None)
OTHER = MODES.index("other")
NO_TAU = -1


def classify_mode(
    electron_count: np.ndarray, muon_count: np.ndarray, hadron_count: np.ndarray, pi0_count: np.ndarray
) -> np.ndarray:
    """Indices into `MODES`, from the numbers of charged products and of pi0s."""
    condition_by_mode = {  # in order of precedence
        "e": electron_count > 0,
        "mu": muon_count > 0,
        "h_2pi0": (hadron_count == 1) & (pi0_count > 1),
        "h_pi0": (hadron_count == 1) & (pi0_count > 0),
        "h": hadron_count == 1,
        "3h_pi0": (hadron_count == 3) & (pi0_count > 0),
        "3h": hadron_count == 3,
    }
    return np.select(list(condition_by_mode.values()), [MODES.index(mode) for mode in condition_by_mode], OTHER)


def find_tau_modes(trees: Jagged) -> np.ndarray:
    """The index into `MODES` of each tree's hardest primary tau, or `NO_TAU`.

    The products of resonances such as the rho count. Neutral kaons, their products and those of pi0s do not.
    """
    code = np.abs(trees["pid"])
    parents = get_flat_parents(trees)
    tau = trees.find_first((code == pdg.TAU) & get_primary_mask(trees))
    is_tau = np.zeros(trees.size, bool)
    is_tau[tau[tau >= 0]] = True
    hides_products = (code == pdg.PI_ZERO) | (code == pdg.K_SHORT) | (code == pdg.K_LONG)
    ancestors = find_nearest_ancestors(trees, is_tau | hides_products)
    is_descendant = (ancestors >= 0) & is_tau[ancestors]
    is_child = (parents >= 0) & is_tau[parents]
    is_charged_hadron = get_leaf_mask(trees) & pdg.is_hadron(trees["pid"]) & (trees["charge"] != 0)
    modes = classify_mode(
        electron_count=trees.count(is_child & (code == pdg.ELECTRON)),
        muon_count=trees.count(is_child & (code == pdg.MUON)),
        hadron_count=trees.count(is_descendant & is_charged_hadron),
        pi0_count=trees.count(is_descendant & (code == pdg.PI_ZERO)),
    )
    return np.where(tau >= 0, modes, NO_TAU)
