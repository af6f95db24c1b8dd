"""Small HepMC files in the styles of several generators, written by the HepMC3 library."""

import io
from typing import NamedTuple

import numpy as np
import pyhepmc

from jettok.physics.kinematics import from_pt_eta_phi

B_FLIGHT = 3.0  # mm
TRUTH_TREE_PIDS = [5, 511, -411, 211, 211, 111, 22, 22]


class Particle(NamedTuple):
    pid: int
    status: int
    mother: int | None
    p4: np.ndarray
    position: tuple[float, float, float] | np.ndarray = (0.0, 0.0, 0.0)  # relative to the collision point


def make_beams(status=4):
    return [Particle(2212, status, None, np.array([0, 0, pz, 6500.0])) for pz in (6500, -6500)]


def make_b_jet_record(beam_status=4, parton_status=11, cluster_pid=81, cluster_status=11):
    """One jet with the tree `TRUTH_TREE_PIDS`, and three slow pions outside it. The defaults are Herwig's."""
    d_meson = from_pt_eta_phi(40, 0.5, 1.02, 1.87)
    decay_pion = from_pt_eta_phi(20, 0.52, 0.96, 0.13957)
    b_meson = d_meson + decay_pion
    photons = [from_pt_eta_phi(pt, 0.4, phi, 0) for pt, phi in ((5, 1.1), (3, 1.13))]
    decay_vertex = B_FLIGHT * b_meson[:3] / np.linalg.norm(b_meson[:3])
    return [
        *make_beams(beam_status),
        Particle(5, parton_status, 0, from_pt_eta_phi(80, 0.5, 1, 4.8)),
        Particle(cluster_pid, cluster_status, 2, from_pt_eta_phi(80, 0.5, 1, 9)),
        Particle(511, 2, 3, b_meson),
        Particle(211, 1, 3, from_pt_eta_phi(12, 0.6, 0.9, 0.13957)),
        Particle(111, 2, 3, sum(photons)),
        *(Particle(-211, 1, 3, from_pt_eta_phi(0.5, 0, phi, 0.13957)) for phi in (-1, -2, -3)),
        Particle(-411, 1, 4, d_meson, decay_vertex),
        Particle(211, 1, 4, decay_pion, decay_vertex),
        *(Particle(22, 1, 6, photon) for photon in photons),
    ]


def make_flat_record(pids):
    """Two beams, and one jet of final particles with a pT of 30, 15, 10, ... GeV."""
    return make_beams() + [
        Particle(pid, 1, 0, from_pt_eta_phi(30 / rank, 0.5, 0.02 * rank, 0)) for rank, pid in enumerate(pids, 1)
    ]


def format_hepmc(records, version="hepmc3", momentum_unit="GEV", length_unit="MM", collision_point=(0, 0, 0)):
    """Return the bytes of a listing with the event numbers 100, 101, ... and the weights 0.5 and 2."""
    buffer = io.BytesIO()
    with pyhepmc.open(buffer, "w", format=version, precision=10) as file:
        for index, record in enumerate(records):
            event = pyhepmc.GenEvent()
            particles = [pyhepmc.GenParticle(list(row.p4), row.pid, row.status) for row in record]
            vertex_by_mother = {}
            for row, particle in zip(record, particles, strict=True):
                if row.mother is None:
                    continue
                if row.mother not in vertex_by_mother:
                    vertex_by_mother[row.mother] = pyhepmc.GenVertex([*np.add(row.position, collision_point), 0])
                    for incoming in particles[:2] if row.mother == 0 else [particles[row.mother]]:
                        vertex_by_mother[row.mother].add_particle_in(incoming)
                vertex_by_mother[row.mother].add_particle_out(particle)
            for vertex in vertex_by_mother.values():
                event.add_vertex(vertex)
            event.event_number = 100 + index
            event.weights = [0.5, 2.0]
            units = pyhepmc.Units
            event.set_units(getattr(units.MomentumUnit, momentum_unit), getattr(units.LengthUnit, length_unit))
            file.write(event)
    return buffer.getvalue()
