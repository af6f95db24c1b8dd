"""Links from generator particles to EDM4hep candidates, from a collection of weighted `RecoMCParticleLink`s."""

from typing import NamedTuple

import numpy as np

from jettok.jagged import Jagged
from jettok.physics import pdg
from jettok.readers.podio import read_references, to_flat_index
from jettok.readers.root import Branches

LINK_COLLECTIONS = ("RecoMCLink", "MCRecoAssociations", "RecoMCTruthLink")
# The relations to the candidate and to the particle, from the newest naming to the oldest.
RELATION_PATTERNS = (("_{}_from", "_{}_to"), ("_{}_rec", "_{}_sim"), ("{}#0", "{}#1"))
# Marlin's RecoMCTruthLinker stores 10000 * (permille of the cluster's energy) + (permille of the track's hits).
CLUSTER_WEIGHT_FACTOR = 10_000


class LinkBranches(NamedTuple):
    collection: str
    candidate_relation: str
    particle_relation: str


def find_link_branches(branches: Branches) -> LinkBranches | None:
    for name in LINK_COLLECTIONS:
        for candidate_pattern, particle_pattern in RELATION_PATTERNS:
            names = LinkBranches(name, candidate_pattern.format(name), particle_pattern.format(name))
            if f"{names.candidate_relation}.index" in branches and f"{names.particle_relation}.index" in branches:
                return names
    return None


def link_particles(
    branches: Branches,
    names: LinkBranches,
    candidates: Jagged,
    particles: Jagged,
    candidate_collection_id: int | None,
    particle_collection_id: int | None,
) -> np.ndarray | None:
    """Link each track to its strongest particle, and each other particle to its strongest neutral candidate.

    Returns:
        For each particle, the index of its candidate within the event, or -1. None if no link connects the two
        collections.
    """
    candidate_references = read_references(branches, names.candidate_relation)
    particle_references = read_references(branches, names.particle_relation)
    event = candidate_references.row
    candidate = to_flat_index(candidate_references.columns, event, candidates, candidate_collection_id)
    particle = to_flat_index(particle_references.columns, event, particles, particle_collection_id)
    weight = np.ones(len(event))
    if f"{names.collection}.weight" in branches:
        weight = branches.read_jagged(f"{names.collection}.", {"weight": "weight"})["weight"]
    is_valid = (candidate >= 0) & (particle >= 0)
    if not is_valid.any():
        return None
    candidate = candidate[is_valid]
    particle = particle[is_valid]
    weight = weight[is_valid]

    is_track = candidates["charge"][candidate] != 0
    is_usable = np.ones(len(weight), bool)
    if weight.max() >= CLUSTER_WEIGHT_FACTOR / 10:  # plain weights are fractions, and Delphes leaves them at 0
        cluster_weight, track_weight = np.divmod(weight.astype(np.int64), CLUSTER_WEIGHT_FACTOR)
        weight = np.where(is_track, track_weight, cluster_weight)
        is_usable = weight > 0
    has_same_charge = candidates["charge"][candidate] == pdg.get_charge(particles["pid"][particle])
    by_strength = np.lexsort((~has_same_charge, -weight))
    is_strongest = np.zeros(len(weight), bool)
    is_strongest[by_strength[np.unique(candidate[by_strength], return_index=True)[1]]] = True
    is_usable &= ~is_track | (is_strongest & has_same_charge)

    by_priority = np.lexsort((candidates["energy"][candidate], weight, is_track))
    by_priority = by_priority[is_usable[by_priority]]
    links = np.full(particles.size, -1)
    links[particle[by_priority]] = candidates.position[candidate[by_priority]]  # the last has the highest priority
    return links
