"""The base of the HepMC readers. A HepMC file holds generator records before any detector simulation."""

import numpy as np

from jettok.cut_flow import CutFlow
from jettok.errors import JettokError
from jettok.events import PARTICLE_FIELDS, Events
from jettok.jagged import Jagged
from jettok.physics import pdg
from jettok.physics.classes import PION_MASS
from jettok.physics.kinematics import P4, compute_mass, compute_momentum, compute_pt
from jettok.readers.base import Reader
from jettok.readers.hepmc_event import POSITION, HepMCEvent
from jettok.readers.record import FINAL_STATUS, find_prompt_vertices, shift_positions
from jettok.simulation.profiles import resolve_detector

# An entry range is a whole number of batches, so that the detector's random numbers do not depend on the encoding.
EVENTS_PER_BATCH = 100
EVENTS_PER_RANGE = 2000


def slice_range(entries: range, size: int) -> list[range]:
    """Split `entries` into ranges of `size` entries. Only the last may be shorter."""
    return [entries[start : start + size] for start in range(0, len(entries), size)]


def _subtract_collision_points(particles: Jagged) -> Jagged:
    """Return the particles with positions relative to the collision point of their event."""
    collision_points, _ = find_prompt_vertices(particles)
    particles = shift_positions(particles, collision_points)
    # A beam has no production vertex. A position would make a record without any decay vertex appear to have one.
    is_beam = (particles["mother"] < 0) & (particles["px"] == 0) & (particles["py"] == 0)
    for name in POSITION:
        particles[name][is_beam] = 0
    return particles


def _validate_units(particles: Jagged) -> None:
    """A header can declare MEV for numbers in GeV. The mass of slow pions survives rounding and reveals that."""
    p4 = particles.stack(P4, (np.abs(particles["pid"]) == pdg.PION) & (particles["status"] == FINAL_STATUS))
    masses = compute_mass(p4)
    masses = masses[masses > 0.05 * compute_momentum(p4)]
    if len(masses) > 2 and not 0.1 < np.median(masses) / PION_MASS < 10:
        raise JettokError(
            f"implausible units: the median pion mass is {np.median(masses):.3g} GeV. "
            "Set the true momentum unit with --units"
        )


def _validate_hadronisation(particles: Jagged, cut_flow: CutFlow) -> None:
    """A detector sees no partons. Reject parton-level events, and count stray partons in hadronised ones."""
    final_indices = np.flatnonzero(particles["status"] == FINAL_STATUS)
    pid = particles["pid"][final_indices]
    is_parton = pdg.is_coloured(pid)
    if not is_parton.any():
        return
    # Not a count of hadrons: beam remnants and tau decays produce some without hadronisation.
    pt = compute_pt(particles.stack(P4, final_indices))
    if pt[is_parton].sum() > pt[pdg.is_hadron(pid)].sum():
        raise JettokError(
            f"the file has no hadrons for a detector to measure: {is_parton.sum()} of {len(pid)} final particles "
            "are partons. Use --detector none for parton jets, or generate the events with hadronisation"
        )
    cut_flow.drop("candidates", "parton in a hadronised event", is_parton.sum())


class HepMCReader(Reader):
    """A subclass decodes the file into `HepMCEvent` objects, and passes them to `build_events`."""

    def build_events(self, event_by_entry: dict[int, HepMCEvent]) -> Events:
        """Convert one batch. Raises a `JettokError` without the file's name if it is not usable."""
        events = list(event_by_entry.values())
        counts = np.array([len(event.particles["pid"]) for event in events])
        columns = {name: np.concatenate([event.particles[name] for event in events]) for name in PARTICLE_FIELDS}
        declared_units = np.repeat([event.gev_per_unit for event in events], counts)
        for name in P4:
            columns[name] *= self.options.gev_per_unit if self.options.units else declared_units
        particles = Jagged.from_counts(counts, columns)
        _validate_units(particles)
        cut_flow = CutFlow()
        if resolve_detector(self.options.detector) != "particle":
            _validate_hadronisation(particles, cut_flow)
        info = {
            "entry": np.array(list(event_by_entry)),
            "event": np.array([event.number for event in events]),
            "weight": np.array([event.weight for event in events]),
        }
        return Events(self.name, info, None, _subtract_collision_points(particles), cut_flow=cut_flow)
