import awkward as ak
import numpy as np
import pytest
import uproot
from root_helpers import EVENT_COUNT, get_root_pt, get_sample_events, read_single_batch
from writers import make_delphes_branches, write_tree

import jettok
from jettok.jets.builder import build_jets
from jettok.jets.definition import JetDefinition


@pytest.fixture
def pfnano_file(tmp_path):
    """One event in a ROOT directory, with a track, a pile-up track, a forward photon, a jet and a muon."""
    candidates = {
        "pt": [40.0, 3.0, 8.0],
        "eta": [0.0, 0.0, 4.0],
        "phi": [0.0, 0.0, 0.0],
        "mass": [0.0, 0.0, 0.0],
        "charge": [1, -1, 0],
        "pdgId": [211, -211, 2],
        "puppiWeight": [1.0, 0.0, 0.5],
        "d0": [0.02, 0.0, -1.0],
        "d0Err": [0.001, 0.001, -1.0],
        "dz": [0.03, 5.0, -1.0],
        "dzErr": [0.002, 0.002, -1.0],
    }
    branches = {f"PFCands_{name}": ak.Array([values]) for name, values in candidates.items()}
    for collection in ("Jet", "Muon"):
        branches |= {f"{collection}_{name}": ak.Array([[1.0]]) for name in ("pt", "eta", "phi")}
    branches |= {"Muon_pdgId": ak.Array([[13]]), "genWeight": np.array([-2.0])}
    write_tree(tmp_path / "pfnano.root", "ntuples/Events", branches)
    return tmp_path / "pfnano.root"


def test_cms_conventions_are_converted(pfnano_file):
    events = read_single_batch(pfnano_file)
    assert events.candidates["pid"].tolist() == [211, 22]
    assert events.candidates["px"].tolist() == [40, 4]
    impact = events.candidates.stack(["d0", "d0_err", "dz", "dz_err"])
    np.testing.assert_allclose(impact, [[-0.2, 0.01, 0.3, 0.02], [np.nan] * 4])
    assert events.cut_flow["candidates: dropped, pile-up"] == 1
    assert events.info["weight"].tolist() == [-2]


@pytest.mark.parametrize("collection", ["Jet", "Muon", "Missing"])
def test_other_objects_are_refused_as_candidates(pfnano_file, collection):
    with pytest.raises(jettok.JettokError, match=f"collection='{collection}' is not .* one of PFCands$"):
        jettok.read_jets(pfnano_file, collection=collection)


@pytest.mark.parametrize("rntuple", [False, True])
def test_version_15_without_charges_and_with_empty_events(tmp_path, rntuple):
    source = make_delphes_branches(get_sample_events(), "source")
    is_stored = (source["source.PT"] > 0) & (np.arange(EVENT_COUNT) % 2 == 0)
    source_names = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "pdgId": "PID"}
    branches = {
        f"PFCand_{name}": ak.to_packed(source[f"source.{source_name}"][is_stored])
        for name, source_name in source_names.items()
    }
    branches["run"] = np.full(EVENT_COUNT, 7, np.uint32)
    branches["luminosityBlock"] = np.full(EVENT_COUNT, 8, np.uint32)
    branches["event"] = np.arange(EVENT_COUNT, dtype=np.uint64) + 2**33
    write_tree(tmp_path / "nano.root", "Events", branches, rntuple)
    jets = jettok.read_jets(tmp_path / "nano.root")
    expected, _ = build_jets(get_sample_events(), JetDefinition())
    expected = expected[expected.entry % 2 == 0]
    assert jets.reco[["pid", "charge", "parent"]].tolist() == expected.reco[["pid", "charge", "parent"]].tolist()
    assert jets.event.tolist() == (expected.entry + 2**33).tolist()
    assert set(zip(jets.run.tolist(), jets.lumi.tolist(), strict=True)) == {(7, 8)}


def test_real_pfnano_gives_the_cms_jets_in_millimetres(real_files):
    path = real_files / "nanoaod/pfnano.root"
    jets = jettok.read_jets(path, min_pt=60)
    with uproot.open(path) as file:
        cms_jets = file["Events"].arrays(["Jet_pt", "Jet_rawFactor"])
    leading = jets[jets.jet == 0]
    expected_pt = ak.max(cms_jets.Jet_pt * (1 - cms_jets.Jet_rawFactor), axis=1, mask_identity=False)[leading.entry]
    assert np.median(get_root_pt(leading.reco) / expected_pt) == pytest.approx(1, abs=0.1)
    assert 0.01 < np.nanmedian(ak.flatten(jets.reco.d0_err)) < 0.2
    assert ak.all(ak.num(jets.truth) == 0)


def test_real_pfnano_lists_its_candidate_collections(real_files):
    with pytest.raises(jettok.JettokError, match=r"one of GenCands, PFCands$"):
        jettok.read_jets(real_files / "nanoaod/pfnano.root", collection="Jet")
