"""Collections, generator records and links of Delphes files."""

import awkward as ak
import numpy as np
import pytest
import uproot
from root_helpers import EVENT_COUNT, check_truth_and_tracks, get_root_pt, get_sample_events, read_single_batch
from writers import make_delphes_branches, write_tree

import jettok
from jettok.jagged import Jagged
from jettok.jets.builder import build_jets
from jettok.jets.definition import JetDefinition
from jettok.readers.delphes_links import link_particles
from jettok.readers.record import INVALID_RECORD
from jettok.readers.root import Branches


@pytest.mark.parametrize(("name", "jet_count"), [("reference_bb", 71), ("reference_ztautau", 64)])
def test_jets_match_the_jet_branch(real_files, name, jet_count):
    path = real_files / f"delphes/{name}.root"
    jets = jettok.read_jets(path)
    with uproot.open(path) as file:
        expected = file["Delphes"].arrays(["Jet.PT", "Jet.Eta"])
    assert len(jets) == jet_count
    expected_pt = ak.flatten(expected["Jet.PT"][abs(expected["Jet.Eta"]) < 2.5])
    np.testing.assert_allclose(get_root_pt(jets.reco), expected_pt, rtol=1e-5)


@pytest.mark.parametrize("name", ["reference_bb", "skhep_issue513_eflow", "jetclass2_higgs2p_pfcand_pileup"])
def test_real_files_give_physical_trees_and_true_links(real_files, name):
    jets = jettok.read_jets(real_files / f"delphes/{name}.root")
    check_truth_and_tracks(jets)
    assert not [key for key in jets.attrs["tally"] if key.startswith("tracks") or INVALID_RECORD in key]


def test_candidates_without_pt_are_counted(real_files):
    jets = jettok.read_jets(real_files / "delphes/jetclass2_higgs2p_pfcand_pileup.root", radius=0.8)
    assert jets.attrs["tally"]["candidates: dropped, pT = 0"] == 182


def test_collection_option_and_puppi_weights(tmp_path):
    expected, _ = build_jets(get_sample_events(), JetDefinition())
    branches = make_delphes_branches(get_sample_events(), "Puppi")
    branches["Puppi.PuppiW"] = ak.full_like(branches["Puppi.PT"], 0.5)
    write_tree(tmp_path / "plain.root", "Delphes", branches)
    path = (tmp_path / "plain.root").rename(tmp_path / "a: b [1].root")
    with pytest.raises(jettok.JettokError, match=r"expected ParticleFlowCandidate or EFlowTrack.*collection: Puppi$"):
        jettok.read_jets(path)
    jets = jettok.read_jets(path, min_pt=10, collection="Puppi")
    np.testing.assert_allclose(get_root_pt(jets.reco), get_root_pt(expected.reco) / 2, rtol=1e-5)
    assert jets.truth.pid.tolist() == expected.truth.pid.tolist()


@pytest.fixture
def eflow_file(tmp_path):
    """One event with two tracks, the second from pile-up, a photon, a neutral hadron and a jet."""
    collections = {
        "EFlowTrack": {"PT": [30.0, 9.0], "PID": [-321, 211], "Charge": [-1, 1], "IsRecoPU": [0, 1]},
        "EFlowPhoton": {"ET": [5.0]},
        "EFlowNeutralHadron": {"ET": [7.0]},
        "Jet": {"PT": [42.0], "BTag": [0]},
        "Particle": {"PT": [30.0]},
    }
    branches = {}
    for name, columns in collections.items():
        zeros = [0.0] * len(next(iter(columns.values())))
        columns |= {"Eta": zeros, "Phi": zeros}
        branches |= {f"{name}.{branch}": ak.Array([values]) for branch, values in columns.items()}
    write_tree(tmp_path / "eflow.root", "Delphes", branches)
    return tmp_path / "eflow.root"


def test_eflow_collections_are_joined_without_pile_up_or_true_species(eflow_file):
    events = read_single_batch(eflow_file)
    assert events.candidates["pid"].tolist() == [-211, 22, 130]
    assert events.candidates["px"].tolist() == [30, 5, 7]
    assert events.cut_flow["candidates: dropped, pile-up"] == 1


@pytest.mark.parametrize(("collection", "reason"), [("Jet", "Jet holds jets"), ("Particle", "generator's record")])
def test_other_objects_are_refused_as_candidates(eflow_file, collection, reason):
    with pytest.raises(jettok.JettokError, match=f"{reason}.*: EFlowNeutralHadron, EFlowPhoton, EFlowTrack$"):
        jettok.read_jets(eflow_file, collection=collection)


def test_file_without_particles_has_no_truth(tmp_path):
    branches = make_delphes_branches(get_sample_events())
    branches = {name: values for name, values in branches.items() if not name.startswith("Particle.")}
    write_tree(tmp_path / "a.root", "Delphes", branches)
    jets = jettok.read_jets(tmp_path / "a.root")
    assert len(jets) > 10
    assert ak.all((ak.num(jets.truth) == 0) & (jets.flavour == 0))


@pytest.mark.parametrize("particle_filter", ["stable", "statuses 1 and 2", "no photons"])
def test_filtered_particle_branch_gives_no_truth_and_is_counted(tmp_path, particle_filter):
    branches = make_delphes_branches(get_sample_events())
    status = branches["Particle.Status"]
    masks = {"stable": status == 1, "statuses 1 and 2": status <= 2, "no photons": branches["Particle.PID"] != 22}
    for name in branches:
        if name.startswith("Particle."):
            branches[name] = ak.to_packed(branches[name][masks[particle_filter]])
    write_tree(tmp_path / "a.root", "Delphes", branches)
    jets = jettok.read_jets(tmp_path / "a.root")
    assert len(jets) > 10
    assert ak.all((ak.num(jets.truth) == 0) & (jets.flavour == 0))
    assert jets.attrs["tally"][f"events: {INVALID_RECORD}"] == EVENT_COUNT


class InMemoryBranches(Branches):
    def __getitem__(self, name):
        return self.by_name[name]


def test_references_link_a_particle_to_its_track_or_its_most_energetic_tower():
    process_bits = 3 << 24
    branches = InMemoryBranches(
        {
            "Track.Particle": ak.Array([[{"ref": 12}, {"ref": 10}]]),
            "Tower.Particles": ak.Array([[{"refs": [12, 20, 99]}, {"refs": [20, 11, 0]}]]),
        }
    )
    particles = Jagged.from_counts(np.array([4]), {"uid": np.array([10, 11, 12, 20], np.uint32) | process_bits})
    # The second track was removed as pile-up.
    columns = {"source_index": np.array([0, 2, 3]), "charge": np.array([1, 0, 0]), "energy": np.array([1.0, 9, 5])}
    candidates = Jagged.from_counts(np.array([3]), columns)
    assert link_particles(branches, {"Track": 2, "Tower": 2}, particles, candidates).tolist() == [-1, 2, 0, 1]
