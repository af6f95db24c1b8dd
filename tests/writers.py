"""Writers of small input files, so that the tests need no files from other programs."""

import awkward as ak
import numpy as np
import pyhepmc
import uproot

from jettok.events import Events
from jettok.physics.kinematics import P4, compute_mass, to_pt_eta_phi
from jettok.simulation.detector import simulate_detector
from jettok.simulation.processes import BEAMS, PROCESSES
from jettok.simulation.pythia import EventGenerator, add_seed_settings

DELPHES_IMPACT_COLUMNS = {"D0": "d0", "DZ": "dz", "ErrorD0": "d0_err", "ErrorDZ": "dz_err"}
DELPHES_PARTICLE_COLUMNS = {
    "PID": "pid",
    "Status": "status",
    "M1": "mother",
    "Px": "px",
    "Py": "py",
    "Pz": "pz",
    "E": "energy",
    "X": "x",
    "Y": "y",
    "Z": "z",
}


def generate_pythia_events(process, count, seed=0):
    """Generate `count` events of `process`, with the candidates of the built-in detector."""
    rng = np.random.default_rng(seed)
    generator = EventGenerator(add_seed_settings([*BEAMS, *PROCESSES[process].settings], rng))
    particles, weight, entry = generator.generate_batch(count)
    return simulate_detector(Events("pythia", {"entry": entry, "weight": weight}, None, particles), rng)


def _build_hepmc_event(record):
    """Convert a list of particle dicts to a `GenEvent` with one vertex for each mother."""
    particles = [pyhepmc.GenParticle([row[name] for name in P4], row["pid"], row["status"]) for row in record]
    vertex_by_mother = {}
    for row, particle in zip(record, particles, strict=True):
        mother = row["mother"]
        if mother < 0:
            continue
        if mother not in vertex_by_mother:
            vertex_by_mother[mother] = pyhepmc.GenVertex([row["x"], row["y"], row["z"], 0])
            vertex_by_mother[mother].add_particle_in(particles[mother])
        vertex_by_mother[mother].add_particle_out(particle)
    event = pyhepmc.GenEvent()
    stack = [index for index, row in enumerate(record) if row["mother"] < 0 and index in vertex_by_mother]
    while stack:  # HepMC needs a mother's vertex before its daughters'
        mother = stack.pop()
        event.add_vertex(vertex_by_mother[mother])
        stack += [index for index, row in enumerate(record) if row["mother"] == mother and index in vertex_by_mother]
    return event


def write_hepmc(path, events, version="hepmc3", unit="GEV"):
    """Write the generator records with the HepMC3 library. Event numbers start at 100."""
    with pyhepmc.open(path, "w", format=version, precision=16) as file:
        for index, record in enumerate(events.particles.to_awkward().tolist()):
            event = _build_hepmc_event(record)
            event.event_number = 100 + index
            event.weights = [0.5, 2.0]
            event.set_units(getattr(pyhepmc.Units.MomentumUnit, unit), pyhepmc.Units.LengthUnit.MM)
            file.write(event)


def add_tree(file, name, branches, rntuple=False):
    """Add a TTree or an RNTuple to a ROOT file that is open for writing."""
    if rntuple:
        file.mkrntuple(name, branches)
    else:
        branch_types = {branch: ak.Array(values).type.content for branch, values in branches.items()}
        file.mktree(name, branch_types).extend(branches)


def write_tree(path, name, branches, rntuple=False):
    with uproot.recreate(path) as file:
        add_tree(file, name, branches, rntuple)


def make_delphes_branches(events, collection="ParticleFlowCandidate"):
    """Return the branches that Delphes writes, except for the references, which uproot cannot write."""
    candidates = events.candidates
    p4 = candidates.stack(P4)
    pt, eta, phi = to_pt_eta_phi(p4)
    measured = {"PT": pt, "Eta": eta, "Phi": phi, "Mass": compute_mass(p4), "PID": candidates["pid"]}
    measured["Charge"] = candidates["charge"].astype(np.int32)
    measured |= {branch: np.nan_to_num(candidates[column]) for branch, column in DELPHES_IMPACT_COLUMNS.items()}
    particles = events.particles
    record = {branch: particles[column] for branch, column in DELPHES_PARTICLE_COLUMNS.items()}
    record["fUniqueID"] = particles.position + 1
    branches = {f"{collection}.{name}": ak.unflatten(values, candidates.counts) for name, values in measured.items()}
    return branches | {f"Particle.{name}": ak.unflatten(values, particles.counts) for name, values in record.items()}


def make_jetclass_branches(constituent_pt):
    """Return JetClass's required branches for massless constituents along x, from a list of pT values per jet."""
    pt = ak.values_astype(ak.Array(constituent_pt), np.float32)
    return {"part_px": pt, "part_py": 0 * pt, "part_pz": 0 * pt, "part_energy": pt}
