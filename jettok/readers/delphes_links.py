"""Links from generator particles and from jets to Delphes candidates, through ROOT's object references."""

from collections.abc import Iterable

import awkward as ak
import numpy as np
from numba import njit

from jettok.events import JetCollection
from jettok.jagged import Jagged
from jettok.readers.root import Branches

OBJECT_ID_MASK = 0xFFFFFF  # the upper bits of fUniqueID identify the ROOT process


def has_references(branches: Branches, collection_name: str) -> bool:
    return f"{collection_name}.Particle" in branches or f"{collection_name}.Particles" in branches


def _read_references(branches: Branches, collection_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each reference, the flat index of its candidate in the collection and the id of its particle."""
    if f"{collection_name}.Particle" in branches:
        uid = ak.to_numpy(ak.flatten(branches[f"{collection_name}.Particle"]["ref"]))
        return np.arange(len(uid)), uid
    references = ak.flatten(branches[f"{collection_name}.Particles"]["refs"])
    candidate_index = np.repeat(np.arange(len(references)), ak.to_numpy(ak.num(references)))
    return candidate_index, ak.to_numpy(ak.flatten(references))


@njit(cache=True)
def _resolve_references(
    offsets: np.ndarray, particle_uid: np.ndarray, reference_event: np.ndarray, reference_uid: np.ndarray
) -> np.ndarray:
    """Return the flat index of each reference's object. It is -1 for null references and objects not in the file."""
    particle_index = np.full(len(reference_uid), -1)
    for reference in range(len(reference_uid)):
        start = offsets[reference_event[reference]]
        stop = offsets[reference_event[reference] + 1]
        uid = reference_uid[reference] & OBJECT_ID_MASK
        if not uid or start == stop:
            continue
        expected_index = start + np.int64(uid) - np.int64(particle_uid[start] & OBJECT_ID_MASK)  # for consecutive ids
        if start <= expected_index < stop and particle_uid[expected_index] & OBJECT_ID_MASK == uid:
            particle_index[reference] = expected_index
            continue
        for particle in range(start, stop):
            if particle_uid[particle] & OBJECT_ID_MASK == uid:
                particle_index[reference] = particle
                break
    return particle_index


def read_jet_collection(branches: Branches, jet_collection: str, collection_names: Iterable[str]) -> JetCollection:
    """Resolve the `Constituents` of the jets in the concatenation of the collections `collection_names`."""
    references = branches[f"{jet_collection}.Constituents"]["refs"]
    jet_counts = ak.to_numpy(ak.num(references))
    references = ak.flatten(references)
    constituents = Jagged.from_counts(ak.to_numpy(ak.num(references)), {})
    objects = Jagged.join([branches.read_jagged(f"{name}.", {"uid": "fUniqueID"}) for name in collection_names])
    event = np.repeat(np.arange(len(jet_counts)), jet_counts)[constituents.row]
    uid = ak.to_numpy(ak.flatten(references)).astype(np.int64)
    index = _resolve_references(objects.offsets, objects["uid"], event, uid)
    candidate = np.where(index < 0, -1, index - objects.offsets[event])
    return JetCollection(jet_collection, jet_counts, constituents.replace(candidate=candidate))


def link_particles(
    branches: Branches, size_by_collection: dict[str, int], particles: Jagged, candidates: Jagged
) -> np.ndarray:
    """Link each particle to its track if it has one, and else to the most energetic tower that it hit.

    Args:
        branches: The batch.
        size_by_collection: The number of candidates that each collection has in the batch.
        particles: The generator records, with `uid`.
        candidates: With `source_index`, their flat index in the concatenated collections.

    Returns:
        For each particle, the index of its candidate within the event, or -1.
    """
    source_indices = []
    uids = []
    source_count = 0
    for name, size in size_by_collection.items():
        index, uid = _read_references(branches, name)
        source_indices.append(source_count + index)
        uids.append(uid)
        source_count += size
    candidate_by_source = np.full(source_count, -1)  # stays -1 for pile-up, which was removed
    candidate_by_source[candidates["source_index"]] = np.arange(candidates.size)
    candidate = candidate_by_source[np.concatenate(source_indices)]
    uid = np.concatenate(uids)[candidate >= 0]
    candidate = candidate[candidate >= 0]

    particle = _resolve_references(particles.offsets, particles["uid"], candidates.row[candidate], uid)
    is_track = candidates["charge"][candidate] != 0
    is_first_reference = np.diff(candidate, prepend=-1) != 0
    usable = np.flatnonzero((particle >= 0) & (is_first_reference | ~is_track))
    priority = np.where(is_track, np.inf, candidates["energy"][candidate])
    usable = usable[np.argsort(priority[usable])]
    links = np.full(particles.size, -1, np.int32)
    links[particle[usable]] = candidates.position[candidate[usable]]  # the last assignment has the highest priority
    return links
