"""A file's own jets, their labels, kept branches and features, and the index of each leaf's candidate."""

import awkward as ak
import numpy as np
import pytest
import uproot
from jet_collection_samples import EFLOW_COLLECTIONS, make_delphes_collections, write_delphes
from root_helpers import get_sample_events
from writers import write_tree

import jettok
from jettok.jets.builder import recluster


def make_nanoaod_branches():
    """Three events. The first has a pile-up candidate in a jet and a jet without constituents; the second no jet."""
    pt = ak.Array([[3.0, 40.0, 10.0, 7.0], [5.0], [30.0, 2.0]])
    return {
        "PFCands_pt": pt,
        "PFCands_eta": ak.Array([[0.0, 0.0, 0.1, 4.0], [1.0], [1.0, 1.1]]),
        "PFCands_phi": 0 * pt,
        "PFCands_pdgId": ak.Array([[211, 211, 22, 22], [22], [13, 22]]),
        "PFCands_puppiWeight": ak.Array([[0.0, 1.0, 0.5, 1.0], [1.0], [1.0, 1.0]]),
        "PFCands_trkQuality": ak.Array([[10, 11, 12, 13], [14], [15, 16]]),
        "JetPFCands_jetIdx": ak.Array([[2, 0, 0, 0], [], [0, 0]]),
        "JetPFCands_pFCandsIdx": ak.Array([[3, 2, 0, 1], [], [1, 0]]),
        "Jet_pt": ak.Array([[90.0, 16.0, 14.0], [], [64.0]]),
        "Jet_rawFactor": ak.Array([[0.5, 0.5, 0.5], [], [0.5]]),
        "Jet_hadronFlavour": ak.Array([[5, 0, 4], [], [5]]),
        "Jet_btagA": ak.Array([[0.9, 0.1, 0.2], [], [0.8]]),
        "Jet_btagB": ak.Array([[True, False, False], [], [True]]),
        "Muon_pt": ak.Array([[], [], [30.0]]),
        "PV_npvs": np.array([20, 21, 22], np.uint8),
        "event": np.array([7, 8, 9]),
        "weight": np.ones(3),
    }


@pytest.fixture
def read_nanoaod(tmp_path):
    def read_nanoaod(changes=None, rntuple=False, **options):
        branches = make_nanoaod_branches() | {name: ak.Array(values) for name, values in (changes or {}).items()}
        write_tree(tmp_path / "nano.root", "Events", branches, rntuple)
        return jettok.read_jets(tmp_path / "nano.root", **{"jet_collection": "Jet"} | options)

    return read_nanoaod


def get_candidates(jets):
    return ak.sort(jettok.leaves(jets.reco).candidate).tolist()


def assert_leaves_match_candidates(jets, pt, phi):
    """`pt` and `phi` are the file's branches, with a list for each entry."""
    leaves = jettok.leaves(jets.reco)
    assert ak.sum(jets.reco.candidate >= 0) == ak.count(leaves.candidate) > 0
    expected_px = (pt * np.cos(phi))[jets.entry][leaves.candidate]
    np.testing.assert_allclose(ak.flatten(leaves.px), ak.flatten(expected_px), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rntuple", [False, True])
def test_nanoaod_keeps_every_jet_with_its_branches(read_nanoaod, rntuple):
    jets = read_nanoaod(rntuple=rntuple, keep_branches=["Jet_btag*", "PV_npvs", "event"], features="PFCands_trkQuality")
    assert (jets.entry.tolist(), jets.jet.tolist()) == ([0, 0, 0, 2], [0, 1, 2, 0])
    assert get_candidates(jets) == [[1, 2], [], [3], [0, 1]]
    assert jets.pt.tolist() == pytest.approx([45, 0, 7, 32])
    assert jets.label.tolist() == [5, 0, 4, 5]
    assert jets.Jet_btagA.tolist() == [0.9, 0.1, 0.2, 0.8]
    assert jets.Jet_btagB.tolist() == [True, False, False, True]
    assert (jets.PV_npvs.tolist(), jets.event.tolist()) == ([20, 20, 20, 22], [7, 7, 7, 9])
    np.testing.assert_equal(jets.reco.PFCands_trkQuality.tolist(), [[np.nan, 11, 12], [], [13], [np.nan, 15, 16]])
    assert np.isnan(jets.radius).tolist() == [True] * 4
    assert jets.attrs["tally"]["events: of them have no jet in Jet"] == 1


def test_jets_without_puppi_weights_keep_all_constituents(read_nanoaod):
    jets = read_nanoaod({"Jet_pt": [[106.0, 16.0, 14.0], [], [64.0]]})
    assert get_candidates(jets)[0] == [0, 1, 2]
    assert jets.pt[0] == pytest.approx(53)


def test_nanoaod_version_15_table(tmp_path):
    branches = {
        name.replace("PFCands", "PFCand").replace("pFCandsIdx", "pfCandIdx").replace("Jet", "FatJet"): values
        for name, values in make_nanoaod_branches().items()
        if name != "PFCands_puppiWeight"
    }
    write_tree(tmp_path / "nano.root", "Events", branches)
    jets = jettok.read_jets(tmp_path / "nano.root", jet_collection="FatJet")
    assert get_candidates(jets) == [[0, 1, 2], [], [3], [0, 1]]


def test_constituents_that_are_not_in_the_file_are_counted(read_nanoaod):
    jets = read_nanoaod({"JetPFCands_pFCandsIdx": [[3, 2, 0, 1], [], [-1, 0]]})
    assert get_candidates(jets)[-1] == [0]
    assert jets.attrs["tally"]["jets: of them lack constituents that are not in the file"] == 1


def test_label_branch_can_be_a_jet_or_an_event_branch(read_nanoaod):
    assert read_nanoaod(label_branch="Jet_btagB").label.tolist() == [1, 0, 0, 1]
    assert read_nanoaod(label_branch="PV_npvs", jet_collection=None).label.tolist() == [20, 22]


def test_clustered_jets_have_candidates_and_features_that_survive_reclustering(read_nanoaod):
    jets = recluster(read_nanoaod(jet_collection=None, features=["PFCands_trkQuality", "PV_npvs"]), -1.0)
    assert get_candidates(jets) == [[1, 2], [0, 1]]
    leaves = jettok.leaves(jets.reco)
    assert (leaves.PFCands_trkQuality - leaves.candidate).tolist() == [[10, 10], [15, 15]]
    assert jets.PV_npvs.tolist() == [20, 22]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jet_collection": "FatJet"}, "'FatJet' is not a collection of jets .* --jet-collection: Jet$"),
        ({"keep_branches": "Jet_btagC"}, "no branch 'Jet_btagC' .did you mean Jet_btag"),
        ({"keep_branches": "HLT_*"}, r"no branch 'HLT_\*'"),
        ({"keep_branches": "Muon_pt"}, "Muon_pt is neither an event branch nor one of Jet_"),
        ({"keep_branches": "PFCands_*"}, "index it with the field reco.candidate"),
        ({"keep_branches": "weight"}, "weight is the name of one of jettok's own fields"),
        ({"keep_branches": "Jet_pt", "jet_collection": None}, "needs --jet-collection"),
        ({"label_branch": "Jet_btagA"}, "Jet_btagA must hold integers, got 0.9"),
        ({"features": "Jet_hadronFlavour", "label_branch": "PV_npvs"}, "Jet_hadronFlavour is a label or generator"),
        ({"features": "PV_npvs", "label_branch": "PV_npvs"}, "PV_npvs is a label"),
        ({"features": "GenMET_pt", "changes": {"GenMET_pt": [1.0, 2.0, 3.0]}}, "GenMET_pt is a label or generator"),
        ({"features": "PFCands_time"}, "features: there is no branch 'PFCands_time'"),
        ({"cut": "Jet_btagA > 0.5"}, "name it in --keep-branches"),
        ({"changes": {"JetPFCands_jetIdx": [[3, 0, 0, 0], [], [0, 0]]}}, "jetIdx points past the end of Jet"),
        ({"changes": {"Jet_hadronFlavour": [[5, 0], [4], [5]]}}, "does not have one value for each jet"),
    ],
)
def test_unsuitable_branches_are_refused(read_nanoaod, options, message):
    with pytest.raises(jettok.JettokError, match=message):
        read_nanoaod(**options)


def test_formats_without_jets_refuse_a_jet_collection(tmp_path):
    np.save(tmp_path / "jets.npy", np.ones((2, 3, 3)))
    with pytest.raises(jettok.JettokError, match="jet_collection='Jet' is not supported"):
        jettok.read_jets(tmp_path / "jets.npy", columns="pt,eta,phi", jet_collection="Jet")


@pytest.fixture(scope="module")
def delphes_collections():
    return make_delphes_collections(get_sample_events())


def test_delphes_jets_equal_the_clustered_jets_and_index_the_concatenated_collections(delphes_collections, tmp_path):
    path = tmp_path / "delphes.root"
    write_delphes(path, delphes_collections)
    jets = jettok.read_jets(path, jet_collection="Jet", keep_branches="Jet.*", features="EFlowPhoton.Phi")
    assert jets.label.tolist() == ak.flatten(delphes_collections["Jet"].Flavor).tolist()
    with pytest.raises(jettok.JettokError, match=r"Jet\.BTag is a label or generator"):
        jettok.read_jets(path, jet_collection="Jet", features="Jet.BTag")
    assert jets["Jet.BTag"].tolist() == ak.flatten(delphes_collections["Jet"].BTag).tolist()

    candidates = ak.concatenate([delphes_collections[name] for name in EFLOW_COLLECTIONS], axis=1)
    assert_leaves_match_candidates(jets, candidates.PT, candidates.Phi)
    leaves = ak.flatten(jettok.leaves(jets.reco))
    np.testing.assert_allclose(leaves["EFlowPhoton.Phi"], np.where(leaves.pid == 22, leaves.phi, np.nan), atol=1e-5)

    clustered_jets = jettok.read_jets(path)
    central_jets = jets[abs(jets.eta) < 2.5]
    assert len(jets) > len(central_jets)
    assert central_jets.reco.candidate.tolist() == clustered_jets.reco.candidate.tolist()
    assert central_jets.truth[["pid", "constituent"]].tolist() == clustered_jets.truth[["pid", "constituent"]].tolist()
    assert ak.sum(central_jets.flavour == 5) > 0


def test_delphes_error_names_the_collections_of_the_constituents(delphes_collections, tmp_path):
    towers = ak.concatenate([delphes_collections[name] for name in EFLOW_COLLECTIONS], axis=1)
    write_delphes(tmp_path / "delphes.root", delphes_collections | {"Tower": towers})
    with pytest.raises(jettok.JettokError, match=r"not in EFlowNeutralHadron\. Pass --collection Tower$"):
        jettok.read_jets(tmp_path / "delphes.root", jet_collection="Jet", collection="EFlowNeutralHadron")


@pytest.mark.parametrize("collection", ["Jet", pytest.param("FatJet", marks=pytest.mark.full)])
def test_real_nanoaod_jets_have_the_uncorrected_pt(real_files, collection):
    path = real_files / "nanoaod/pfnano.root"
    jets = jettok.read_jets(path, jet_collection=collection)
    with uproot.open(path) as file:
        branches = file["Events"].arrays(filter_name=[f"{collection}_{name}" for name in ("pt", "rawFactor")])
        candidates = file["Events"].arrays(["PFCands_pt", "PFCands_phi", "PFCands_puppiWeight"])
    expected_pt = branches[f"{collection}_pt"] * (1 - branches[f"{collection}_rawFactor"])
    np.testing.assert_allclose(jets.pt, ak.flatten(expected_pt), rtol=5e-3)  # NanoAOD stores 10 bits
    assert jets.jet.tolist() == ak.flatten(ak.local_index(expected_pt)).tolist()
    weight = candidates.PFCands_puppiWeight if collection == "FatJet" else 1
    assert_leaves_match_candidates(jets, candidates.PFCands_pt * weight, candidates.PFCands_phi)


def test_real_delphes_constituents_sum_to_the_jet(real_files):
    jets = jettok.read_jets(real_files / "delphes/reference_bb.root", jet_collection="Jet", keep_branches="Jet.*")
    for name, values in {"PT": jets.pt, "Eta": jets.eta, "Phi": jets.phi}.items():
        np.testing.assert_allclose(values, jets[f"Jet.{name}"], rtol=1e-3, atol=1e-4)
    assert "no JetFlavorAssociation" in str(list(jets.attrs["tally"]))


def test_real_delphes_charged_leaves_index_eflow_tracks(real_files):
    path = real_files / "delphes/skhep_issue513_eflow.root"
    jets = jettok.read_jets(path, jet_collection="Jet", keep_branches=["Jet.Eta", "Jet.NCharged"])
    np.testing.assert_allclose(jets.eta, jets["Jet.Eta"], atol=1e-4)  # the card scales the jets' pT
    leaves = jettok.leaves(jets.reco)
    tracks = leaves[leaves.charge != 0]
    with uproot.open(path) as file:
        track_pt = file["Delphes"]["EFlowTrack/EFlowTrack.PT"].array()
    np.testing.assert_allclose(ak.flatten(tracks.pt), ak.flatten(track_pt[jets.entry][tracks.candidate]), rtol=1e-5)
    assert ak.num(tracks).tolist() == jets["Jet.NCharged"].tolist()
    with pytest.raises(jettok.JettokError, match=r"most constituents of GenJet .* generator particles"):
        jettok.read_jets(path, jet_collection="GenJet")


def test_real_edm4hep_constituents_sum_to_the_jet(real_files):
    path = real_files / "edm4hep/p8_ee_WW_ecm240.root"
    jets = jettok.read_jets(path, jet_collection="Jet", keep_branches="Jet.momentum.*")
    for axis in "xyz":
        np.testing.assert_allclose(getattr(jets, f"p{axis}"), jets[f"Jet.momentum.{axis}"], atol=1e-3)
    assert ak.all(ak.num(jets.truth) > 0)
    assert "label" not in jets.fields


@pytest.mark.parametrize("suffix", ["root", "parquet"])
def test_real_jetclass_has_features_and_stops_at_max_events(real_files, suffix):
    path = real_files / f"jetclass/JetClassII_example.{suffix}"
    jets = jettok.read_jets(path, keep_branches="jet_nparticles", features="part_px", max_events=7)
    leaves = jettok.leaves(jets.reco)
    assert jets.entry.tolist() == list(range(7))
    assert ak.num(leaves).tolist() == jets.jet_nparticles.tolist()
    assert leaves.part_px.tolist() == leaves.px.tolist()
