"""From a generator record to decay chains: which particles are physical, and which decay produced each of them.

Only one mother per particle is followed. That suffices for Pythia, Herwig and Sherpa: all the partons, strings and
clusters inside a decay descend from the decayed particle, so any path upwards reaches it.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from jettok.jagged import Jagged
from jettok.physics import pdg

NO_ANCESTOR = -1
UNVISITED = -2
ON_PATH = -3
MIN_BSM_ID = 1_000_000


@dataclass(frozen=True)
class DecayChains:
    """The decay chains of a batch of events. Each array has an entry for each physical particle.

    Args:
        particle: Its flat index in the record.
        is_node: Whether it is the last copy of its particle, and so can be a node of a truth tree.
        parent: The entry whose decay produced it, or -1 for a primary.
        primary: The entry at the top of its chain.
        first_copy: The flat index in the record of its first copy, which has its production vertex and flavour.
    """

    particle: np.ndarray
    is_node: np.ndarray
    parent: np.ndarray
    primary: np.ndarray
    first_copy: np.ndarray


@njit(cache=True)
def find_nearest_marked_ancestors(mother: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Each particle's nearest marked ancestor, or -1. A cycle is cut where the traversal enters it a second time."""
    ancestors = np.full(len(mother), UNVISITED)
    path = np.empty(len(mother), np.int64)
    for start in range(len(mother)):
        path_length = 0
        particle = start
        while ancestors[particle] == UNVISITED:
            ancestors[particle] = ON_PATH
            path[path_length] = particle
            path_length += 1
            if mother[particle] < 0:
                break
            particle = mother[particle]
        ancestor = NO_ANCESTOR
        for step in range(path_length - 1, -1, -1):
            parent = mother[path[step]]
            if parent >= 0 and ancestors[parent] != ON_PATH:
                ancestor = parent if is_marked[parent] else ancestors[parent]
            ancestors[path[step]] = ancestor
    return ancestors


@njit(cache=True)
def get_flat_mothers(offsets: np.ndarray, mother: np.ndarray) -> np.ndarray:
    """Indices within an event as flat indices; -1 for those out of range."""
    flat_mother = np.full(len(mother), -1)
    for event in range(len(offsets) - 1):
        for particle in range(offsets[event], offsets[event + 1]):
            if 0 <= mother[particle] < offsets[event + 1] - offsets[event]:
                flat_mother[particle] = offsets[event] + mother[particle]
    return flat_mother


def _find_physical_particles(particles: Jagged) -> np.ndarray:
    """The flat indices of the hadrons and taus, and of the other final particles except partons."""
    status = particles["status"]
    # This excludes the beams, whose status depends on the generator.
    has_pt = (particles["px"] != 0) | (particles["py"] != 0)
    index = np.flatnonzero(((status == 1) | (status == 2)) & has_pt)
    code = np.abs(particles["pid"][index])
    can_decay = pdg.is_hadron(code) | (code == pdg.TAU)
    is_lepton = (code >= pdg.ELECTRON) & (code <= max(pdg.NEUTRINOS))
    is_elementary = is_lepton | (code == pdg.PHOTON) | (code > MIN_BSM_ID)
    return index[can_decay | ((status[index] == 1) & is_elementary)]


def find_decayed_particles(particles: Jagged, physical_index: np.ndarray | None = None) -> np.ndarray:
    """A mask of the hadrons and taus that decay. `physical_index` is the result of `_find_physical_particles`."""
    index = _find_physical_particles(particles) if physical_index is None else physical_index
    is_decayed = np.zeros(particles.size, bool)
    is_decayed[index] = particles["status"][index] == 2
    return is_decayed


def find_decay_chains(particles: Jagged) -> DecayChains:
    """Find the decay chains in generator records with `PARTICLE_FIELDS`."""
    index = _find_physical_particles(particles)
    code = np.abs(particles["pid"][index])
    is_decayed = find_decayed_particles(particles, index)
    entry_by_particle = np.full(particles.size + 1, -1, np.int32)  # the extra element maps -1 to -1
    entry_by_particle[index] = np.arange(len(index))
    flat_mother = get_flat_mothers(particles.offsets, particles["mother"])
    producer = entry_by_particle[find_nearest_marked_ancestors(flat_mother, is_decayed)[index]].astype(np.int64)

    # A particle that "decays" into itself (recoil, radiation, mixing) is copied. The last copy represents all of them.
    is_later_copy = (producer >= 0) & (code == code[producer])
    is_node = np.ones(len(index), bool)
    parent = producer
    first_copy = index
    if is_later_copy.any():
        is_node[producer[is_later_copy]] = False
        parent = find_nearest_marked_ancestors(producer, is_node)
        first_entry = find_nearest_marked_ancestors(np.where(is_later_copy, producer, -1), ~is_later_copy)
        first_copy = np.where(first_entry >= 0, index[first_entry], index)
    primary = find_nearest_marked_ancestors(parent, is_node & (parent < 0))
    return DecayChains(index, is_node, parent, np.where(primary >= 0, primary, np.arange(len(index))), first_copy)
