"""Files that hold their own jets, made from events with candidates. fastjet's object interface finds the jets."""

import awkward as ak
import fastjet
import numpy as np
from writers import make_delphes_branches, write_tree

from jettok.physics.kinematics import P4

FIRST_OBJECT_ID = 100_000  # above the ids of the generator particles
EFLOW_COLLECTIONS = ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron")


def find_jet_constituents(events, min_pt=20.0):
    """Return the candidate indices of each anti-kT jet of radius 0.4, with shape (events, jets, constituents)."""
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, 0.4)
    indices = []
    for candidates in events.candidates.to_awkward().tolist():
        particles = [fastjet.PseudoJet(*(candidate[name] for name in P4)) for candidate in candidates]
        for index, particle in enumerate(particles):
            particle.set_user_index(index)
        sequence = fastjet.ClusterSequence(particles, definition)
        jets = fastjet.sorted_by_pt(sequence.inclusive_jets(min_pt))
        indices.append([[particle.user_index() for particle in jet.constituents()] for jet in jets])
    return ak.Array(indices)


def write_nanoaod(path, events):
    """Write PFNano with `Jet`. The flavours and scores are arbitrary."""
    source = make_delphes_branches(events, "source")
    names = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "pdgId": "PID", "charge": "Charge"}
    branches = {f"PFCands_{name}": source[f"source.{source_name}"] for name, source_name in names.items()}
    branches["PFCands_trkQuality"] = ak.local_index(branches["PFCands_pt"]) % 7
    constituents = find_jet_constituents(events)
    jet_index = ak.local_index(constituents, axis=1)
    candidate_index = ak.flatten(constituents, axis=2)
    constituent_pt = ak.unflatten(
        branches["PFCands_pt"][candidate_index], ak.ravel(ak.num(constituents, axis=2)), axis=1
    )
    branches |= {
        "JetPFCands_jetIdx": ak.flatten(jet_index + 0 * constituents, axis=2),
        "JetPFCands_pFCandsIdx": candidate_index,
        "Jet_pt": ak.sum(constituent_pt, axis=2),
        "Jet_hadronFlavour": 5 * (jet_index % 2 == 0),
        "Jet_btagDeepFlavB": 1 / (2 + jet_index),
        "Jet_jetId": 6 + 0 * jet_index,
        "PV_npvs": np.arange(len(events)) + 20,
    }
    write_tree(path, "Events", {name: ak.to_packed(values) for name, values in branches.items()})


def make_delphes_collections(events):
    """Return Delphes's `Particle`, `EFlow*` and `Jet`, as lists of records. Only an RNTuple can store them."""
    branches = make_delphes_branches(events, "Candidate")
    collections = {
        prefix: ak.zip({name.split(".")[1]: values for name, values in branches.items() if name.startswith(prefix)})
        for prefix in ("Particle", "Candidate")
    }
    candidates = collections.pop("Candidate")
    candidates["fUniqueID"] = FIRST_OBJECT_ID + ak.local_index(candidates)
    is_track = candidates.Charge != 0
    masks = (is_track, candidates.PID == 22, ~is_track & (candidates.PID != 22))
    collections |= {name: candidates[mask] for name, mask in zip(EFLOW_COLLECTIONS, masks, strict=True)}
    constituents = find_jet_constituents(events)
    jet_index = ak.local_index(constituents, axis=1)
    references = ak.zip({"refs": FIRST_OBJECT_ID + constituents}, depth_limit=2)
    jet_columns = {"Flavor": 5 * (jet_index % 2 == 0), "BTag": jet_index % 2, "Constituents": references}
    return collections | {"Jet": ak.zip(jet_columns, depth_limit=2)}


def write_delphes(path, collections):
    write_tree(path, "Delphes", {name: ak.to_packed(records) for name, records in collections.items()}, rntuple=True)
