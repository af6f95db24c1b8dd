"""Operations on generator records that several readers need: the collision point, and validation of mother indices."""

from typing import NamedTuple

import numpy as np
from numba import njit

from jettok.cut_flow import CutFlow
from jettok.jagged import Jagged

FINAL_STATUS = 1
BEAM_STATUS = 4
DETECTOR_STATUS = 0  # particles that a full detector simulation added to the record
INVALID_RECORD = "have no truth tree: the mother indices do not fit the particle list, as after a filter"


class ValidatedRecords(NamedTuple):
    """The result of `validate_records`. Positions are in mm, with shape (events, 3).

    Args:
        particles: The records, with an empty row for each invalid one. None if all rows are empty.
        collision: The collision point. NaN for an event without particles.
        final_offset: How far the final particles were moved relative to the intermediate ones.
    """

    particles: Jagged | None
    collision: np.ndarray
    final_offset: np.ndarray


@njit(cache=True)
def _can_travel(pid: int, status: int) -> bool:
    """Return whether a particle's daughters may be displaced from its production vertex.

    Status codes cannot decide this: Pythia 6 and Whizard give partons and B hadrons the same one.
    """
    code = abs(pid)
    is_standard_elementary = code <= 25 and code != 15
    is_generator_internal = 81 <= code <= 100  # strings and clusters
    is_diquark = 1000 < code < 10_000 and code // 10 % 10 == 0
    is_beam = status == BEAM_STATUS or code == 2212
    return not (is_standard_elementary or is_generator_internal or is_diquark or is_beam)


@njit(cache=True)
def _find_first_prompt(pid: np.ndarray, status: np.ndarray, mother: np.ndarray, require_final: bool) -> int:
    """Return the index of the first particle of one event with a mother and no ancestor that can travel, or -1."""
    size = len(pid)
    visited_from = np.full(size, -1)  # keeps the search linear, and ends it in a cycle
    for particle in range(size):
        ancestor = mother[particle]
        if not 0 <= ancestor < size or status[particle] == DETECTOR_STATUS:
            continue
        # A beam has no production vertex in HepMC, so its position is not the collision point.
        mother_has_position = mother[ancestor] >= 0 or status[ancestor] > BEAM_STATUS
        if require_final and not (status[particle] == FINAL_STATUS and mother_has_position):
            continue
        if not require_final and status[particle] != FINAL_STATUS and not _can_travel(pid[particle], status[particle]):
            continue
        while 0 <= ancestor < size and visited_from[ancestor] < 0:
            if _can_travel(pid[ancestor], status[ancestor]):
                break
            visited_from[ancestor] = particle
            ancestor = mother[ancestor]
        if not 0 <= ancestor < size or visited_from[ancestor] == particle:
            return particle
    return -1


@njit(cache=True)
def _find_prompt_indices(
    offsets: np.ndarray, pid: np.ndarray, status: np.ndarray, mother: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    prompt_index = np.full(len(offsets) - 1, -1)
    mother_index = np.full(len(offsets) - 1, -1)
    for event in range(len(offsets) - 1):
        start = offsets[event]
        stop = offsets[event + 1]
        for require_final in (True, False):
            particle = _find_first_prompt(pid[start:stop], status[start:stop], mother[start:stop], require_final)
            if particle >= 0:
                prompt_index[event] = start + particle
                mother_index[event] = start + (mother[start + particle] if require_final else particle)
                break
    return prompt_index, mother_index


def _find_median_final(particles: Jagged, event: int) -> int:
    """Return the flat index of the final particle with the median z, or -1. Without mothers, most count as prompt."""
    start, stop = particles.offsets[event : event + 2]
    final_index = start + np.flatnonzero(particles["status"][start:stop] == FINAL_STATUS)
    if not len(final_index):
        return -1
    return final_index[np.argsort(particles["z"][final_index])[len(final_index) // 2]]


def find_prompt_vertices(particles: Jagged) -> tuple[np.ndarray, np.ndarray]:
    """Find each event's collision point: the production vertex of a particle without a long-lived ancestor.

    Args:
        particles: Generator records, with `pid`, `status`, `mother`, `x`, `y` and `z`.

    Returns:
        The collision point according to the final particles, and according to the intermediate ones. They differ after
        Delphes's `PileUpMerger`, which moves only final particles. Both are in mm, with shape (events, 3), and are
        zero for an event without final particles.
    """
    columns = [particles[name].astype(np.int32, copy=False) for name in ("pid", "status", "mother")]
    prompt_index, mother_index = _find_prompt_indices(particles.offsets, *columns)
    for event in np.flatnonzero(prompt_index < 0).tolist():
        prompt_index[event] = _find_median_final(particles, event)
        mother_index[event] = prompt_index[event]
    has_prompt = prompt_index >= 0
    final_position = np.zeros((len(particles), 3))
    final_position[has_prompt] = particles.stack("xyz", prompt_index[has_prompt])
    intermediate_position = np.zeros((len(particles), 3))
    intermediate_position[has_prompt] = particles.stack("xyz", mother_index[has_prompt])
    return final_position, intermediate_position


def shift_positions(particles: Jagged, shift: np.ndarray, mask: np.ndarray | bool = True) -> Jagged:
    """Subtract each event's `shift` (mm, shape (events, 3)) from the positions of the particles in `mask`."""
    if not shift.any():
        return particles
    positions = {name: particles[name] - shift[particles.row, axis] * mask for axis, name in enumerate("xyz")}
    return particles.replace(**positions)


@njit(cache=True)
def _find_invalid_events(offsets: np.ndarray, status: np.ndarray, mother: np.ndarray) -> np.ndarray:
    is_invalid = np.zeros(len(offsets) - 1, np.bool_)
    for event in range(len(offsets) - 1):
        for particle in range(offsets[event], offsets[event + 1]):
            if mother[particle] < 0 or status[particle] == DETECTOR_STATUS:
                continue
            mother_index = offsets[event] + mother[particle]
            if mother_index >= offsets[event + 1] or status[mother_index] == FINAL_STATUS:
                is_invalid[event] = True
                break
    return is_invalid


def validate_records(particles: Jagged, cut_flow: CutFlow) -> ValidatedRecords:
    """Remove the records whose mother indices refer to another list, and find the collision points of all.

    An index that is out of range, or that points to a final particle, proves this for one event. A filter applies to
    every event and can leave plausible indices in a few, so a majority of invalid records invalidates the whole batch.

    Args:
        particles: Generator records, with `pid`, `status`, `mother`, `x`, `y` and `z`.
        cut_flow: Receives the number of events whose record was removed.
    """
    has_record = particles.counts > 0
    columns = [particles[name].astype(np.int32, copy=False) for name in ("status", "mother")]
    is_invalid = _find_invalid_events(particles.offsets, *columns)
    if 2 * is_invalid.sum() > has_record.sum():
        is_invalid = has_record
    cut_flow.add("events", INVALID_RECORD, is_invalid.sum())
    valid_particles = particles
    if is_invalid.any():
        valid_particles = particles.filter(~is_invalid[particles.row])
        particles = particles.replace(mother=np.where(is_invalid[particles.row], -1, particles["mother"]))
    final_position, intermediate_position = find_prompt_vertices(particles)
    return ValidatedRecords(
        particles=valid_particles if valid_particles.size else None,
        collision=np.where(has_record[:, None], final_position, np.nan),
        final_offset=final_position - intermediate_position,
    )
