"""EDM4hep files from fast simulation (k4SimDelphes) and full simulation, in podio's old and current layouts."""

from pathlib import Path

import numpy as np
import uproot

from jettok.cut_flow import CutFlow
from jettok.events import IMPACT_FIELDS, Events, JetCollection
from jettok.jagged import Jagged, concatenate_ranges
from jettok.physics import pdg
from jettok.physics.kinematics import put_on_shell, to_p4_columns, to_pt_eta_phi
from jettok.readers.base import FORMAT_OPTIONS, ReadOptions
from jettok.readers.candidates import make_candidates
from jettok.readers.edm4hep_links import find_link_branches, link_particles
from jettok.readers.edm4hep_tracks import find_track_collections, read_impact_parameters
from jettok.readers.extra_branches import BranchLayout
from jettok.readers.impact import smear_unmeasured_tracks
from jettok.readers.podio import (
    find_relation,
    read_collection_ids,
    read_first_references,
    read_references,
    to_flat_index,
)
from jettok.readers.record import validate_records
from jettok.readers.root import Branches, RootReader

DEFAULT_COLLECTIONS = ("ReconstructedParticles", "PandoraPFOs")
RECORD_COLLECTIONS = ("Particle", "MCParticles")
PRIMARY_VERTICES = "PrimaryVertices"
PID_BY_LEPTON_COLLECTION = {"Electron": pdg.ELECTRON, "Muon": pdg.MUON}  # references to the isolated leptons
MOMENTUM_BRANCHES = {"px": "momentum.x", "py": "momentum.y", "pz": "momentum.z"}
PARTICLE_BRANCHES = {
    "pid": "PDG",
    "status": "generatorStatus",
    "mass": "mass",
    **MOMENTUM_BRANCHES,
    **{axis: f"vertex.{axis}" for axis in "xyz"},
}
# Squared masses in GeV^2, halfway between those of the electron, the muon and the pion.
MAX_ELECTRON_MASS_SQUARED = 0.0056
MAX_MUON_MASS_SQUARED = 0.0153
MAX_RESOLVED_ENERGY = 100.0  # GeV; above it, the float32 rounding of E^2 - p^2 approaches those gaps
SAMPLE_ENTRIES = 20  # read to tell a collection of jets from one of candidates


def _is_candidate_collection(sample: Branches, name: str) -> bool:
    """Return whether the collection `name` holds reconstructed particles that are not composed of other ones."""
    if f"{name}.generatorStatus" in sample or not all(f"{name}.{member}" in sample for member in ("charge", "mass")):
        return False
    if name in DEFAULT_COLLECTIONS or f"{name}.particles_begin" not in sample:
        return True
    composite_count, member_count = _count_composite_members(sample, name)
    return 2 * composite_count <= member_count


def _is_jet_collection(sample: Branches, name: str) -> bool:
    """Return whether the collection `name` can hold jets. One that is empty in `sample` can."""
    if f"{name}.momentum.x" not in sample or not _find_constituent_relation(sample, name):
        return False
    composite_count, member_count = _count_composite_members(sample, name)
    return 2 * composite_count >= member_count


def _count_composite_members(sample: Branches, name: str) -> tuple[int, int]:
    """Return the number of the members of a collection that consist of other particles, and that of all members."""
    members = sample.read_jagged(f"{name}.particles", {"begin": "_begin", "end": "_end"})
    return int(np.count_nonzero(members["end"] > members["begin"])), members.size


def _find_constituent_relation(branches: Branches, name: str) -> str | None:
    return find_relation(branches, f"_{name}_particles", f"{name}#2")


def _classify_by_mass(mass_squared: np.ndarray) -> np.ndarray:
    conditions = [mass_squared < MAX_ELECTRON_MASS_SQUARED, mass_squared < MAX_MUON_MASS_SQUARED]
    return np.select(conditions, [pdg.ELECTRON, pdg.MUON], pdg.PION)


def _infer_track_species(tracks: Jagged, gev_per_unit: float) -> np.ndarray:
    """Return the unsigned PDG id (electron, muon or pion) of tracks that k4SimDelphes wrote without one.

    Its `mass` is a lepton's only for isolated leptons, and the pion's for all others, such as those in b jets. Its
    `energy` comes from Delphes's four-vector, and still has the mass of the track's class.
    """
    mass = tracks["mass"] * gev_per_unit
    species = np.where(mass > 0, _classify_by_mass(mass**2), pdg.PION)
    if "energy" not in tracks.columns:
        return species
    energy = tracks["energy"].astype(np.float64) * gev_per_unit
    momentum = tracks.stack(MOMENTUM_BRANCHES) * gev_per_unit
    species_by_energy = _classify_by_mass(energy**2 - np.sum(momentum**2, axis=1))
    is_resolved = (species == pdg.PION) & (energy > 0) & (energy < MAX_RESOLVED_ENERGY)
    # Delphes before 3.5 has massless tracks, which would all look like electrons.
    if (species_by_energy[is_resolved] == pdg.ELECTRON).all():
        return species
    return np.where(is_resolved, species_by_energy, species)


def _read_primary_vertices(branches: Branches, collision: np.ndarray) -> np.ndarray:
    """Return each event's fitted vertex, or else its generated `collision` point. In mm, with shape (events, 3)."""
    vertex = collision.copy()
    if f"{PRIMARY_VERTICES}.position.x" in branches:
        fitted = branches.read_jagged(f"{PRIMARY_VERTICES}.position.", {axis: axis for axis in "xyz"})
        has_fit = fitted.counts > 0
        vertex[has_fit] = fitted.stack("xyz", fitted.starts[has_fit])
    return vertex


class EDM4hepReader(RootReader):
    supported_options = FORMAT_OPTIONS

    def __init__(self, path: Path, options: ReadOptions, file: uproot.ReadOnlyDirectory, tree_path: str) -> None:
        self.collection_ids = read_collection_ids(file, tree_path)
        super().__init__(path, options, file, tree_path)

    @staticmethod
    def matches_tree(tree_name: str, branches: Branches) -> bool:
        return tree_name == "events" or any(f"{name}.momentum.x" in branches for name in DEFAULT_COLLECTIONS)

    def select_branches(self, branches: Branches) -> None:
        self.collection = self._select_collection(branches)
        # Without collection ids, links and lepton references are known to point only into the default collection.
        self.is_referenced = bool(self.collection_ids) or self.collection in DEFAULT_COLLECTIONS
        self.link_branches = find_link_branches(branches) if self.is_referenced else None
        self.track_collections = find_track_collections(branches, self.collection_ids)
        self.record: tuple[str, str] | None = None
        for name in RECORD_COLLECTIONS:
            if parent_relation := find_relation(branches, f"_{name}_parents", f"{name}#0"):
                self.record = (name, parent_relation)
                break
        self.branch_layout = BranchLayout(
            {f"{self.collection}.": f"{self.collection}.charge"},
            f"{self._select_jet_collection(branches)}." if self.options.jet_collection else None,
            event_patterns=("EventHeader.*",),
            truth_patterns=("EventHeader.*",),
        )

    def _select_jet_collection(self, branches: Branches) -> str:
        """Return `options.jet_collection`, unless most constituents of its first jets are not among the candidates."""
        sample = Branches(branches.by_name, range(min(self.num_entries, SAMPLE_ENTRIES)))
        jet_names = [name for name in branches.find_prefixes(".particles_begin") if _is_jet_collection(sample, name)]
        name = self.require_jet_collection(jet_names, "particles")
        candidate = self._read_jet_collection(sample, name).constituents["candidate"]
        if 2 * np.count_nonzero(candidate >= 0) < len(candidate):
            raise self.make_file_error(
                f"most constituents of {name} are not in {self.collection}. Name their collection with --collection"
            )
        return name

    def _read_jet_collection(self, branches: Branches, name: str) -> JetCollection:
        jets = branches.read_jagged(f"{name}.particles", {"begin": "_begin", "end": "_end"})
        references = read_references(branches, str(_find_constituent_relation(branches, name)))
        counts = jets["end"].astype(np.int64) - jets["begin"]
        constituents = references.gather(
            concatenate_ranges(jets["begin"] + references.offsets[jets.row], counts), counts
        )
        candidates = branches.read_jagged(f"{self.collection}.", {"charge": "charge"})
        event = jets.row[constituents.row]
        index = to_flat_index(constituents.columns, event, candidates, self.collection_ids.get(self.collection))
        candidate = np.where(index < 0, -1, constituents["index"])
        return JetCollection(name, jets.counts, Jagged(constituents.offsets, {"candidate": candidate}))

    def _select_collection(self, branches: Branches) -> str:
        sample = Branches(branches.by_name, range(min(self.num_entries, SAMPLE_ENTRIES)))
        existing = branches.find_prefixes(".momentum.x")
        requested = (self.options.collection,) if self.options.collection else DEFAULT_COLLECTIONS
        for name in requested:
            if name in existing and _is_candidate_collection(sample, name):
                return name
        available = ", ".join(name for name in existing if _is_candidate_collection(sample, name)) or "none"
        raise self.make_file_error(
            f"no constituents: expected candidates in {' or '.join(requested)}. Choices for --collection: {available}"
        )

    def read_events(self, branches: Branches) -> Events:
        cut_flow = CutFlow()
        candidates = self._read_candidates(branches)
        particles, collision = self._read_particles(branches, cut_flow)
        if self.track_collections:
            vertex = _read_primary_vertices(branches, collision)
            candidates = self._compute_impact_parameters(branches, candidates, vertex, cut_flow)
        candidates = make_candidates(candidates, self.options.gev_per_unit, cut_flow)
        if self.record and self.link_branches and particles is not None:
            record_name, _ = self.record
            candidate_id = self.collection_ids.get(self.collection)
            particle_id = self.collection_ids.get(record_name)
            links = link_particles(branches, self.link_branches, candidates, particles, candidate_id, particle_id)
            if links is not None:
                particles = particles.replace(candidate=links)
        info = branches.read_event_info(
            event="EventHeader.eventNumber", run="EventHeader.runNumber", weight="EventHeader.weight"
        )
        jet_name = self.options.jet_collection
        jets = self._read_jet_collection(branches, jet_name) if jet_name else None
        return Events(self.name, info, candidates, particles, cut_flow=cut_flow, jets=jets)

    def _read_candidates(self, branches: Branches) -> Jagged:
        """Read the momenta, `mass`, `charge` and `pid` of the candidates."""
        pid_branch = "PDG" if f"{self.collection}.PDG" in branches else "type"
        members = {name: name for name in ("mass", "charge", "energy")}
        stored = branches.read_jagged(f"{self.collection}.", MOMENTUM_BRANCHES | members | {"pid": pid_branch})
        pid = stored.columns.get("pid", np.zeros(stored.size)).astype(np.int64)
        # `make_candidates` would drop neutrinos and refuse codes below 11, but links need every index to stay.
        pid[(np.abs(pid) < pdg.ELECTRON) | np.isin(np.abs(pid), pdg.NEUTRINOS)] = 0
        is_unidentified = (pid == 0) & (stored["charge"] != 0)
        if is_unidentified.any():
            pid[is_unidentified] = _infer_track_species(stored.filter(is_unidentified), self.options.gev_per_unit)
            for name, lepton_pid in PID_BY_LEPTON_COLLECTION.items():
                index = self._read_subset(branches, name, stored)
                pid[index[is_unidentified[index]]] = lepton_pid
        columns = {name: stored[name] for name in (*MOMENTUM_BRANCHES, "mass", "charge")}
        return Jagged(stored.offsets, columns | {"pid": pid})

    def _read_subset(self, branches: Branches, name: str, candidates: Jagged) -> np.ndarray:
        """Return the flat indices of the candidates in the subset collection `name`."""
        relation = find_relation(branches, f"{name}_objIdx", f"{name}#0")
        if relation is None or not self.is_referenced or f"{name}.momentum.x" in branches:
            return np.zeros(0, np.int64)
        references = read_references(branches, relation)
        index = to_flat_index(references.columns, references.row, candidates, self.collection_ids.get(self.collection))
        return index[index >= 0]

    def _read_particles(self, branches: Branches, cut_flow: CutFlow) -> tuple[Jagged | None, np.ndarray]:
        """Return the generator records, and the collision points: mm, shape (events, 3), NaN without a record."""
        if self.record is None:
            return None, np.full((len(branches.entries), 3), np.nan)
        name, parent_relation = self.record
        particles = branches.read_jagged(f"{name}.", PARTICLE_BRANCHES)
        p4 = put_on_shell(particles.stack(MOMENTUM_BRANCHES), particles["mass"]) * self.options.gev_per_unit
        mother = read_first_references(branches, f"{name}.parents", parent_relation)["index"]
        records = validate_records(particles.replace(mother=mother, **to_p4_columns(p4)), cut_flow)
        return records.particles, records.collision

    def _compute_impact_parameters(
        self, branches: Branches, candidates: Jagged, vertex: np.ndarray, cut_flow: CutFlow
    ) -> Jagged:
        """Add impact parameters that are measurements from the primary vertex."""
        pt, eta, phi = to_pt_eta_phi(candidates.stack(MOMENTUM_BRANCHES) * self.options.gev_per_unit)
        directions = Jagged(candidates.offsets, {"pt": pt, "eta": eta, "phi": phi})
        impact = read_impact_parameters(
            branches, self.collection, directions, vertex, self.track_collections, self.collection_ids
        )
        is_track = (candidates["charge"] != 0) & np.isfinite(impact["dz"])
        tracks = directions.replace(charge=candidates["charge"], **impact).filter(is_track)
        measured = smear_unmeasured_tracks(tracks, self.options, cut_flow)
        for name in IMPACT_FIELDS:
            impact[name][is_track] = measured[name]
        return candidates.replace(**impact)
