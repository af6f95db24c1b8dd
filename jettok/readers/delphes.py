"""Delphes output: `ParticleFlowCandidate` or the three `EFlow*` collections, and the `Particle` record."""

import awkward as ak
import numpy as np

from jettok.cut_flow import CutFlow
from jettok.events import CANDIDATE_FIELDS, IMPACT_FIELDS, Events, JetCollection
from jettok.jagged import Jagged
from jettok.physics.classes import to_detector_class
from jettok.physics.kinematics import P4, from_pt_eta_phi, to_p4_columns
from jettok.physics.pdg import PHOTON
from jettok.readers.base import FORMAT_OPTIONS
from jettok.readers.delphes_links import has_references, link_particles, read_jet_collection
from jettok.readers.delphes_tracks import TRACK_BRANCHES, find_primary_vertices, read_impact_parameters, shift_to_vertex
from jettok.readers.extra_branches import BranchLayout
from jettok.readers.impact import smear_unmeasured_tracks
from jettok.readers.record import FINAL_STATUS, shift_positions, validate_records
from jettok.readers.root import Branches, RootReader

DEFAULT_COLLECTIONS = (("ParticleFlowCandidate",), ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron"))
PARTICLE_BRANCHES = {
    "pid": "PID",
    "status": "Status",
    "mother": "M1",
    "uid": "fUniqueID",
    "px": "Px",
    "py": "Py",
    "pz": "Pz",
    "energy": "E",
    "x": "X",
    "y": "Y",
    "z": "Z",
}
CANDIDATE_BRANCHES = {
    "eta": "Eta",
    "pt": "PT",
    "et": "ET",
    "phi": "Phi",
    "mass": "Mass",
    "pid": "PID",
    "charge": "Charge",
    "is_pile_up": "IsRecoPU",  # the tracker's decision; IsPU is the truth, and is never read
    **TRACK_BRANCHES,
}
# Delphes's own PUPPI module scales the momenta. Some forks store the weight in one of these branches instead.
WEIGHT_BRANCHES = ("PuppiW", "puppiW", "PuppiWeight", "puppiWeight")
EVENT_PATTERNS = ("Event.*", "*MissingET.*", "*ScalarHT.*")
# Delphes draws a jet's tags from its true flavour.
TRUTH_PATTERNS = ("*.PID", "*.IsPU", "*Flavor*", "*.BTag*", "*.TauTag", "*.TauWeight", "Event.*", "Gen*")
UNFILLED_FLAVOUR = "of them have the label 0, as when the card has no JetFlavorAssociation for this collection"
SAMPLE_ENTRIES = 20  # read to check that the jets' constituents are in the selected collections


def _get_rejection_reason(branches: Branches, collection_name: str) -> str | None:
    """Return why the collection `collection_name`, which has an `Eta` branch, holds no candidates. None if it does."""
    if collection_name == "Particle":
        return "Particle is the generator's record, not a collection of candidates"
    if f"{collection_name}.BTag" in branches:
        return f"{collection_name} holds jets, not candidates"
    if f"{collection_name}.Phi" not in branches or not (
        f"{collection_name}.PT" in branches or f"{collection_name}.ET" in branches
    ):
        return f"{collection_name} has no Phi, or neither PT nor ET"
    return None


def _read_pid(branches: Branches, collection_name: str, collection: Jagged) -> np.ndarray:
    """Return the PDG ids of a collection. Towers have none, and are photons (22) or hadrons (0)."""
    if "pid" in collection.columns:
        return collection["pid"]
    if f"{collection_name}.Eem" in branches and not collection_name.endswith(("Photon", "NeutralHadron")):
        energies = branches.read_jagged(f"{collection_name}.", {"electromagnetic": "Eem", "hadronic": "Ehad"})
        return PHOTON * (energies["electromagnetic"] > energies["hadronic"])
    return np.full(collection.size, PHOTON if "Photon" in collection_name else 0)


def _count_resolved(jets: JetCollection) -> int:
    return int(np.count_nonzero(jets.constituents["candidate"] >= 0))


def _find_constituent_collections(sample: Branches, jet_name: str) -> list[str]:
    """List few collections that together hold the constituents of `jet_name`. A track can be in several."""
    is_resolved_by_name = {
        name: read_jet_collection(sample, jet_name, [name]).constituents["candidate"] >= 0
        for name in sample.find_prefixes(".Eta")
        if f"{name}.fUniqueID" in sample and not _get_rejection_reason(sample, name)
    }
    names = []
    is_covered = np.zeros(1, bool)
    for name, is_resolved in sorted(is_resolved_by_name.items(), key=lambda item: -item[1].sum()):
        if (is_resolved & ~is_covered).any():
            names.append(name)
            is_covered = is_covered | is_resolved
    return names


def _find_constituents(candidates: Jagged, jets: JetCollection) -> np.ndarray:
    """Return the mask of the `candidates`, of which none has been dropped yet, that are in a jet."""
    constituents = jets.constituents
    flat_index = np.repeat(candidates.starts, jets.counts)[constituents.row] + constituents["candidate"]
    is_constituent = np.zeros(candidates.size, bool)
    is_constituent[flat_index[constituents["candidate"] >= 0]] = True
    return is_constituent


class DelphesReader(RootReader):
    supported_options = FORMAT_OPTIONS

    @staticmethod
    def matches_tree(tree_name: str, branches: Branches) -> bool:
        return tree_name == "Delphes" or any(f"{names[0]}.Eta" in branches for names in DEFAULT_COLLECTIONS)

    def select_branches(self, branches: Branches) -> None:
        requested = self.options.collection
        alternatives = [tuple(name.strip() for name in requested.split(","))] if requested else DEFAULT_COLLECTIONS
        collection_names = branches.find_prefixes(".Eta")
        usable_names = (
            ", ".join(name for name in collection_names if not _get_rejection_reason(branches, name)) or "none"
        )
        collections = next((names for names in alternatives if set(names) <= set(collection_names)), None)
        if collections is None:
            expected = " or ".join(" + ".join(names) for names in alternatives)
            raise self.make_file_error(
                f"no constituents: expected {expected}. Choices for --collection: {usable_names}"
            )
        for name in collections:
            if reason := _get_rejection_reason(branches, name):
                raise self.make_file_error(f"{reason}. Choices for --collection: {usable_names}")
        self.collections = tuple(dict.fromkeys(collections))
        self.has_record = all(f"Particle.{branch}" in branches for branch in PARTICLE_BRANCHES.values())
        self.has_references = all(has_references(branches, name) for name in self.collections)
        jet_prefix = None
        if self.options.jet_collection:
            jet_prefix = f"{self._select_jet_collection(branches)}."
        self.branch_layout = BranchLayout(
            {f"{name}.": f"{name}.Eta" for name in self.collections},
            jet_prefix,
            default_label=jet_prefix and f"{jet_prefix}Flavor",
            event_patterns=EVENT_PATTERNS,
            truth_patterns=TRUTH_PATTERNS,
        )

    def _select_jet_collection(self, branches: Branches) -> str:
        """Return `options.jet_collection`, unless most constituents of its first jets are not among the candidates."""
        jet_names = [name for name in branches.find_prefixes(".Constituents") if f"{name}.BTag" in branches]
        jet_name = self.require_jet_collection(jet_names, "Constituents")
        for name in self.collections:
            if f"{name}.fUniqueID" not in branches:
                raise self.make_file_error(f"jet_collection={jet_name!r} needs the branch {name}.fUniqueID")
        sample = Branches(branches.by_name, range(min(self.num_entries, SAMPLE_ENTRIES)))
        jets = read_jet_collection(sample, jet_name, self.collections)
        if 2 * _count_resolved(jets) >= jets.constituents.size:
            return jet_name
        target_names = _find_constituent_collections(sample, jet_name)
        remedy = "They are generator particles, or the card's TreeWriter does not write the jet finder's input"
        if set(target_names) - set(self.collections):
            remedy = f"Pass --collection {','.join(target_names)}"
        raise self.make_file_error(
            f"most constituents of {jet_name} are not in {' + '.join(self.collections)}. {remedy}"
        )

    def read_events(self, branches: Branches) -> Events:
        cut_flow = CutFlow()
        collections = {}
        source_count = 0
        for name in self.collections:
            collection = self._read_collection(branches, name, cut_flow)
            collections[name] = collection.replace(source_index=source_count + np.arange(collection.size))
            source_count += collection.size
        parts = list(collections.values())
        candidates = Jagged.join(parts) if len(parts) > 1 else parts[0]
        candidates = candidates.replace(candidate=candidates.position)
        is_pile_up = candidates["is_pile_up"]
        jets = None
        if self.options.jet_collection:
            jets = read_jet_collection(branches, self.options.jet_collection, self.collections)
            is_pile_up = is_pile_up & ~_find_constituents(candidates, jets)  # the card did not subtract these
            label_branch = self.extra_branches.label_branch
            if label_branch and label_branch.endswith(".Flavor") and not ak.any(branches[label_branch]):
                cut_flow.add("jets", UNFILLED_FLAVOUR, jets.counts.sum())
        if is_pile_up.any():
            cut_flow.drop("candidates", "pile-up", is_pile_up.sum())
            candidates = candidates.filter(~is_pile_up)

        particles, collision_points = self._read_particles(branches, cut_flow)
        if particles is not None and self.has_references:
            size_by_collection = {name: collection.size for name, collection in collections.items()}
            particles = particles.replace(candidate=link_particles(branches, size_by_collection, particles, candidates))
        candidates = self._compute_impact_parameters(branches, candidates, collision_points, cut_flow)
        info = branches.read_event_info(event="Event.Number", weight="Event.Weight")
        return Events(self.name, info, candidates, particles, cut_flow=cut_flow, jets=jets)

    def _read_collection(self, branches: Branches, collection_name: str, cut_flow: CutFlow) -> Jagged:
        """Read one collection. Its impact parameters are as stored, and may be generator-level."""
        collection = branches.read_jagged(f"{collection_name}.", CANDIDATE_BRANCHES)
        zeros = np.zeros(collection.size, np.int32)
        charge = collection.columns.get("charge", zeros)
        collection = collection.replace(charge=charge)
        pt = collection["pt" if "pt" in collection.columns else "et"]
        weight_branch = next((branch for branch in WEIGHT_BRANCHES if f"{collection_name}.{branch}" in branches), None)
        puppi_weight = np.ones_like(zeros)
        if weight_branch:
            puppi_weight = branches.read_jagged(f"{collection_name}.", {"weight": weight_branch})["weight"]
        with np.errstate(over="ignore", invalid="ignore"):  # PT = 0 comes with Eta = 999.9; the jet builder counts it
            p4 = from_pt_eta_phi(pt, collection["eta"], collection["phi"], collection.columns.get("mass", 0.0))
            p4 *= puppi_weight[:, None] * self.options.gev_per_unit
        is_pile_up_track = (collection.columns.get("is_pile_up", zeros) != 0) & (charge != 0)
        columns = {
            "pid": to_detector_class(_read_pid(branches, collection_name, collection), charge),
            "charge": charge.astype(np.float32),
            "pt": pt * self.options.gev_per_unit,
            "eta": collection["eta"],
            "phi": collection["phi"],
            "is_pile_up": is_pile_up_track | (puppi_weight == 0),
            **to_p4_columns(p4),
            **read_impact_parameters(branches, collection_name, collection, cut_flow),
        }
        return Jagged(collection.offsets, columns)

    def _read_particles(self, branches: Branches, cut_flow: CutFlow) -> tuple[Jagged | None, np.ndarray]:
        """Return the generator records, and the collision points: mm, shape (events, 3), NaN without a record."""
        if not self.has_record:
            return None, np.full((len(branches.entries), 3), np.nan)
        records = validate_records(branches.read_jagged("Particle.", PARTICLE_BRANCHES), cut_flow)
        particles = records.particles
        if particles is not None:
            # PileUpMerger moves the final particles to a random vertex, and leaves the decayed ones where they were.
            particles = shift_positions(particles, records.final_offset, particles["status"] == FINAL_STATUS)
            if self.options.units:
                particles = particles.replace(**{name: particles[name] * self.options.gev_per_unit for name in P4})
        return particles, records.collision

    def _compute_impact_parameters(
        self, branches: Branches, candidates: Jagged, collision_points: np.ndarray, cut_flow: CutFlow
    ) -> Jagged:
        """Return the `CANDIDATE_FIELDS`, with impact parameters that are measurements from the primary vertex."""
        is_track = (candidates["charge"] != 0) & (candidates["pt"] > 0)
        track_columns = {name: candidates[name] for name in ("pt", "eta", "phi", "charge", *IMPACT_FIELDS)}
        tracks = Jagged(candidates.offsets, track_columns).filter(is_track)
        tracks = shift_to_vertex(tracks, find_primary_vertices(branches, collision_points, tracks))
        columns = {name: candidates[name] for name in (*CANDIDATE_FIELDS, "candidate")}
        for name, values in smear_unmeasured_tracks(tracks, self.options, cut_flow).items():
            columns[name] = np.full(candidates.size, np.nan)
            columns[name][is_track] = values
        return Jagged(candidates.offsets, columns)
