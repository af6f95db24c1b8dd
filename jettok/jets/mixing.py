"""Neutral-meson mixing in truth trees: a mixed meson is two nodes, such as B0 -> anti-B0 -> products.

The first node has the flavour at production, which fits its parent. The second has the flavour at decay, which fits
its products. EvtGen records both. Pythia records only the first and conjugates the products, and HepMC and Delphes
files lose the status that marks them, so the flavour at decay is inferred from the products for every source.
"""

import numpy as np

from jettok.jagged import Jagged
from jettok.physics import pdg
from jettok.trees.matching import is_mixing_product
from jettok.trees.traversal import get_flat_parents, remove_nodes

B_ZERO = 511
B_STRANGE = 531
STRANGE_QUARK = 3
CHARM_QUARK = 4

# The changes of (charm, strangeness) in anti-b decays, without the doubly suppressed anti-b -> anti-u c anti-d.
ANTI_B_TRANSITIONS = ((-1, 0), (-1, 1), (0, 0), (0, 1), (1, 1))


def _rank_decays(meson_pid: np.ndarray, product_pid: np.ndarray, meson_index: np.ndarray) -> np.ndarray:
    """How well each neutral B meson fits its products: 2 if the decay is allowed, 1 if only charm fits, else 0.

    `meson_index` gives each product's meson. Rank 1 is for Pythia's baryonic Bs channels, whose strangeness fits
    neither flavour.
    """

    def sum_products(values: np.ndarray) -> np.ndarray:
        return np.bincount(meson_index, values, len(meson_pid))

    # All quantities are conjugated to those of an anti-b decay.
    pid = product_pid * np.sign(meson_pid)[meson_index]
    neutrino_number = sum_products(np.sign(pid) * np.isin(np.abs(pid), pdg.NEUTRINOS))
    charm_change = sum_products(pdg.count_net_quarks(pid, CHARM_QUARK))
    strangeness_change = (np.abs(meson_pid) == B_STRANGE) - sum_products(pdg.count_net_quarks(pid, STRANGE_QUARK))
    indefinite_kaon_count = sum_products(np.isin(np.abs(pid), (pdg.K_SHORT, pdg.K_LONG)))

    is_allowed = np.zeros(len(meson_pid), bool)
    for charm, strangeness in ANTI_B_TRANSITIONS:
        # Each K_S or K_L was produced with a strangeness of +1 or -1.
        spare_kaon_count = indefinite_kaon_count - np.abs(strangeness - strangeness_change)
        is_allowed |= (charm_change == charm) & (spare_kaon_count >= 0) & (spare_kaon_count % 2 == 0)
    is_allowed = np.where(neutrino_number == 0, is_allowed, neutrino_number > 0)
    return np.where(is_allowed, 2, charm_change == -1)


def _infer_decay_pids(pid: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """`pid`, with each neutral B meson conjugated if its antiparticle fits its products better."""
    is_meson = (np.abs(pid) == B_ZERO) | (np.abs(pid) == B_STRANGE)
    is_meson[parents[is_meson & (parents >= 0) & (pid == -pid[parents])]] = False  # mixes, and so does not decay
    mesons = np.flatnonzero(is_meson)
    if not len(mesons):
        return pid
    products = np.flatnonzero(is_meson[parents] & (parents >= 0))
    meson_index = np.searchsorted(mesons, parents[products])
    recorded_rank = _rank_decays(pid[mesons], pid[products], meson_index)
    conjugated_rank = _rank_decays(-pid[mesons], pid[products], meson_index)
    decay_pid = pid.copy()
    decay_pid[mesons[conjugated_rank > recorded_rank]] *= -1
    return decay_pid


def insert_mixing_nodes(trees: Jagged) -> Jagged:
    """Split each meson whose flavour at decay differs from `production_pid` into a parent and its only child.

    Both have the same four-momentum. The parent keeps the flight length, and the child's is 0.

    Args:
        trees: Truth trees in pre-order. `production_pid` is the PDG id of each node's first copy in the record.
    """
    production_pid = trees["production_pid"]
    parents = get_flat_parents(trees)
    decay_pid = _infer_decay_pids(trees["pid"], parents)
    is_mixed = decay_pid != production_pid
    trees = trees.replace(pid=decay_pid)
    if not is_mixed.any():
        return trees

    source = np.repeat(np.arange(trees.size), 1 + is_mixed)
    expanded = trees.gather(source, trees.counts + trees.count(is_mixed))
    new_index = np.arange(trees.size) + np.cumsum(is_mixed)
    production_nodes = new_index[is_mixed] - 1
    expanded["parent"][:] = np.where(parents < 0, -1, expanded.position[new_index[parents]])[source]
    expanded["parent"][production_nodes + 1] = expanded.position[production_nodes]
    expanded["pid"][production_nodes] = production_pid[is_mixed]
    expanded["flight"][production_nodes + 1] = 0
    return expanded


def split_mixed_mesons(trees: Jagged) -> Jagged:
    """`insert_mixing_nodes` for generated trees. A model that learned from format 1 shards writes one node for both."""
    decay_pid = _infer_decay_pids(trees["pid"], get_flat_parents(trees))
    # If the second node of a mixed meson fits only its antiparticle's products, the meson did not mix.
    is_unmixed = (decay_pid != trees["pid"]) & is_mixing_product(trees)
    if is_unmixed.any():
        trees = remove_nodes(trees, is_unmixed)
    trees = insert_mixing_nodes(trees.replace(production_pid=trees["pid"]))
    return Jagged(trees.offsets, {name: column for name, column in trees.columns.items() if name != "production_pid"})
