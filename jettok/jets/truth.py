"""Each jet's truth tree, flavour and resonance label, from the generator particles in its cone."""

import numpy as np
from numba import njit

from jettok.jagged import Jagged, concatenate_ranges
from jettok.jets.decay_chains import DecayChains, find_decay_chains
from jettok.jets.mixing import insert_mixing_nodes
from jettok.jets.resonances import insert_resonances
from jettok.physics import pdg
from jettok.physics.kinematics import P4, compute_pt, to_p4_columns, to_pt_eta_phi
from jettok.physics.resonances import is_resonance
from jettok.trees.traversal import get_flat_parents, sort_trees

MIN_PRIMARY_PT = 1.0  # GeV
MIN_HEAVY_HADRON_PT = 5.0  # GeV
MIN_TAU_PT = 10.0  # GeV
MAX_LEPTON_PT_FRACTION = 0.5  # a jet with a harder primary electron or muon has no flavour
MAX_RESONANCE_PT_RATIO = 2.0
MAX_MOMENTUM_IMBALANCE = 1e-3  # relative to the decaying particle's energy

# Keys of `pdg.FLAVOURS`, beside the ids of the tau and the gluon.
UNKNOWN_FLAVOUR = 0
LIGHT = 1
CHARM = 4
BOTTOM = 5
LIGHT_QUARKS = (1, 2, 3)


@njit(cache=True)
def _find_within_radius(
    starts: np.ndarray,
    stops: np.ndarray,
    eta: np.ndarray,
    phi: np.ndarray,
    jet_eta: np.ndarray,
    jet_phi: np.ndarray,
    radius: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each jet, the particles of `starts[jet]:stops[jet]` within `radius`. Returns their indices and counts."""
    indices = np.empty(np.sum(stops - starts), np.int64)
    counts = np.zeros(len(starts), np.int64)
    total_count = 0
    for jet in range(len(starts)):
        for particle in range(starts[jet], stops[jet]):
            delta_phi = abs(phi[particle] - jet_phi[jet])
            if (eta[particle] - jet_eta[jet]) ** 2 + min(delta_phi, 2 * np.pi - delta_phi) ** 2 < radius**2:
                indices[total_count] = particle
                total_count += 1
                counts[jet] += 1
    return indices[:total_count], counts


def _select_in_cone(
    particles: Jagged, subset: np.ndarray, event_index: np.ndarray, jet_p4: np.ndarray, radius: float
) -> Jagged:
    """For each jet, the particles of `subset` (sorted flat indices) in its event and cone, above `MIN_PRIMARY_PT`.

    The columns are `pid`, the four-momentum and `subset_index`.
    """
    subset_index = np.flatnonzero(particles["px"][subset] ** 2 + particles["py"][subset] ** 2 > MIN_PRIMARY_PT**2)
    subset = subset[subset_index]
    _, eta, phi = to_pt_eta_phi(particles.stack(("px", "py", "pz"), subset))
    _, jet_eta, jet_phi = to_pt_eta_phi(jet_p4)
    offsets = np.searchsorted(subset, particles.offsets)
    in_cone, counts = _find_within_radius(
        offsets[event_index], offsets[event_index + 1], eta, phi, jet_eta, jet_phi, radius
    )
    columns = {name: particles[name][subset[in_cone]] for name in ("pid", *P4)}
    return Jagged.from_counts(counts, columns | {"subset_index": subset_index[in_cone]})


def _assign_flavours(primaries: Jagged, partons: Jagged) -> np.ndarray:
    pt = compute_pt(primaries.stack(P4))
    code = np.abs(primaries["pid"])
    heaviest_quark = np.where(pt > MIN_HEAVY_HADRON_PT, pdg.get_heaviest_quark(code), 0)
    root_pt = np.hypot(primaries.sum(primaries["px"]), primaries.sum(primaries["py"]))
    is_hard_lepton = np.isin(code, (pdg.ELECTRON, pdg.MUON)) & (pt > MAX_LEPTON_PT_FRACTION * root_pt[primaries.row])

    has_partons = partons.counts > 0
    ascending_pt = np.lexsort((compute_pt(partons.stack(P4)), partons.row))
    hardest_parton = np.zeros(len(partons), np.int64)
    hardest_parton[has_partons] = np.abs(partons["pid"][ascending_pt[partons.offsets[1:][has_partons] - 1]])

    condition_by_flavour = {  # in order of precedence
        UNKNOWN_FLAVOUR: primaries.count(is_hard_lepton) > 0,
        BOTTOM: primaries.count(heaviest_quark == BOTTOM) > 0,
        CHARM: primaries.count(heaviest_quark == CHARM) > 0,
        pdg.TAU: primaries.count((code == pdg.TAU) & (pt > MIN_TAU_PT)) > 0,
        pdg.GLUON: hardest_parton == pdg.GLUON,
        LIGHT: np.isin(hardest_parton, LIGHT_QUARKS),
    }
    return np.select(list(condition_by_flavour.values()), list(condition_by_flavour), UNKNOWN_FLAVOUR).astype(np.int32)


def _collect_chains(chains: DecayChains, primary_entries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes of the chains of `primary_entries`, one chain after another. Two jets may share a primary.

    Returns:
        The nodes' entries in `chains`; for each node, the offset in that array to its parent (0 for a primary); and
        the size of each chain.
    """
    is_requested = np.zeros(len(chains.parent), bool)
    is_requested[primary_entries] = True
    nodes = np.flatnonzero(chains.is_node & is_requested[chains.primary])
    nodes = nodes[np.argsort(chains.primary[nodes], kind="stable")]
    starts = np.searchsorted(chains.primary[nodes], primary_entries, "left")
    chain_sizes = np.searchsorted(chains.primary[nodes], primary_entries, "right") - starts
    entries = nodes[concatenate_ranges(starts, chain_sizes)]

    sorted_index = np.zeros(len(chains.parent), np.int64)
    sorted_index[nodes] = np.arange(len(nodes))
    parent = chains.parent[entries]
    return entries, np.where(parent < 0, 0, sorted_index[parent] - sorted_index[entries]), chain_sizes


def _compute_flights(production_vertices: np.ndarray, parent_offset: np.ndarray) -> np.ndarray:
    """The distance in mm from each node's production vertex to that of its products; NaN for a leaf."""
    products = np.flatnonzero(parent_offset)
    parents = products + parent_offset[products]
    flight = np.full(len(parent_offset), np.nan)
    flight[parents] = np.linalg.norm(production_vertices[products] - production_vertices[parents], axis=1)
    return flight


def build_truth_trees(
    particles: Jagged, event_index: np.ndarray, jet_p4: np.ndarray, radius: float, resonances: bool = False
) -> Jagged:
    """Build the truth tree of each jet: a root whose `pid` is the flavour, over the primaries in the jet's cone.

    Args:
        particles: The generator records.
        event_index: Each jet's row in `particles`.
        jet_p4: Each jet's reco four-momentum in GeV, shape (jets, 4).
        radius: The cone's radius.
        resonances: Add the top, W, Z and Higgs as nodes between the root and their primaries.

    Returns:
        Trees in pre-order whose nodes also hold `particle`, their flat index in the records (-1 for the root).
    """
    chains = find_decay_chains(particles)
    primary_entries = np.flatnonzero(chains.is_node & (chains.parent < 0))
    primaries = _select_in_cone(particles, chains.particle[primary_entries], event_index, jet_p4, radius)
    partons = _select_in_cone(particles, np.flatnonzero(pdg.is_parton(particles["pid"])), event_index, jet_p4, radius)
    entries, parent_offset, chain_sizes = _collect_chains(chains, primary_entries[primaries["subset_index"]])

    trees = Jagged.from_counts(primaries.sum(chain_sizes).astype(np.int64) + 1, {})
    non_roots = np.flatnonzero(trees.position > 0)

    def make_column(root_values: np.ndarray | float, particle_values: np.ndarray) -> np.ndarray:
        column = np.empty((trees.size, *particle_values.shape[1:]), particle_values.dtype)
        column[trees.starts] = root_values
        column[non_roots] = particle_values
        return column

    particle = chains.particle[entries]
    first_copy = chains.first_copy[entries]
    pid = particles["pid"][particle]
    flavour = _assign_flavours(primaries, partons)
    root_p4 = np.stack([primaries.sum(primaries[name]) for name in P4], axis=1)
    trees = trees.replace(
        parent=make_column(-1, np.where(parent_offset == 0, 0, trees.position[non_roots] + parent_offset)),
        pid=make_column(flavour, pid),
        production_pid=make_column(flavour, particles["pid"][first_copy]),
        charge=make_column(primaries.sum(pdg.get_charge(primaries["pid"])), pdg.get_charge(pid)),
        **to_p4_columns(make_column(root_p4, particles.stack(P4, particle))),
        flight=make_column(np.nan, _compute_flights(particles.stack("xyz", first_copy), parent_offset)),
        particle=make_column(-1, particle),
    )
    trees = insert_mixing_nodes(sort_trees(trees)[0])
    return insert_resonances(trees, particles) if resonances else trees


def find_resonance_labels(
    particles: Jagged, event_index: np.ndarray, jet_p4: np.ndarray, radius: float, resonances: tuple[int, ...]
) -> np.ndarray:
    """For each jet, the first id of `resonances` whose last copy is in its cone with half to twice its pT; else 0."""
    code = np.abs(particles["pid"])
    is_last_copy = np.isin(code, resonances)
    children = np.flatnonzero(is_last_copy & (particles["mother"] >= 0))
    mothers = particles["mother"][children] + particles.offsets[particles.row[children]]
    is_last_copy[mothers[code[mothers] == code[children]]] = False
    in_cone = _select_in_cone(particles, np.flatnonzero(is_last_copy), event_index, jet_p4, radius)
    pt_ratio = compute_pt(in_cone.stack(P4)) / compute_pt(jet_p4)[in_cone.row]
    has_similar_pt = np.abs(np.log(pt_ratio)) < np.log(MAX_RESONANCE_PT_RATIO)
    label = np.zeros(len(event_index), np.int64)
    for resonance in reversed(resonances):
        label[in_cone.count(has_similar_pt & (np.abs(in_cone["pid"]) == resonance)) > 0] = resonance
    return label


def count_unbalanced_decays(trees: Jagged) -> tuple[int, int]:
    """The number of decays, and the number of those that do not conserve charge or four-momentum."""
    parents = get_flat_parents(trees)
    is_child = parents >= 0
    child_parents = parents[is_child]
    has_products = np.bincount(child_parents, minlength=trees.size) > 0
    decays = np.flatnonzero(is_child & has_products & ~is_resonance(trees["pid"]))

    def compute_imbalance(name: str) -> np.ndarray:
        product_sum = np.bincount(child_parents, trees[name][is_child], trees.size)
        return np.abs(product_sum[decays] - trees[name][decays])

    momentum_imbalance = np.max([compute_imbalance(name) for name in P4], axis=0)
    is_unbalanced = momentum_imbalance > MAX_MOMENTUM_IMBALANCE * trees["energy"][decays]
    is_unbalanced |= compute_imbalance("charge") > 0
    return len(decays), int(is_unbalanced.sum())
