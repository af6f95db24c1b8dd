"""The examples of docs/analysis.md."""

import re
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from nanoaod_samples import make_pfnano_collections, write_pfnano
from sklearn.metrics import roc_auc_score
from test_examples import EXAMPLES, run_example  # noqa: F401

import jettok
from jettok.inference.status import STATUS_REASONS


def test_the_documented_status_bits_are_the_written_ones():
    page = (EXAMPLES.parent / "docs/analysis.md").read_text()
    assert sorted((int(bit), reason) for bit, reason in re.findall(r"\| (\d+) \| (.*?) (?=\|)", page)) == list(
        enumerate(STATUS_REASONS)
    )


def compute_linked_track_mass(jet, primary_index):
    """The mass of the tracks below a node of the predicted tree, from the reco tree; None for fewer than two."""
    descendants = {primary_index}
    for index, node in enumerate(jet["tree"]):
        if node["parent"] in descendants:
            descendants.add(index)
    constituents = [jet["reco"][link] for link in {jet["tree"][index]["constituent"] for index in descendants} - {-1}]
    momenta = np.array([[item["px"], item["py"], item["pz"]] for item in constituents if item["charge"]])
    if len(momenta) < 2:
        return None
    energy = np.sqrt((momenta**2).sum(axis=1) + 0.13957**2).sum()
    return np.sqrt(energy**2 - (momenta.sum(axis=0) ** 2).sum())


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.full)])
def test_track_masses_from_the_file_equal_those_of_the_linked_constituents(run_example, request, is_real):  # noqa: F811
    if is_real:
        path = request.getfixturevalue("real_files") / "delphes/skhep_issue513_eflow.root"
    else:
        path = request.getfixturevalue("delphes_file")
    variables, _ = run_example("b_hadron_track_mass.py", path, "mass.png")
    expected = [
        compute_linked_track_mass(jet, index)
        for jet in variables["rows"].tolist()
        for index, node in enumerate(jet["tree"])
        if node["parent"] == 0 and re.fullmatch(r"5\d\d\d?|\d\d?05\d\d", str(abs(node["pid"])))
    ]
    masses = variables["masses"]
    assert len(masses["predicted"]) >= 3
    assert masses["predicted"] == pytest.approx([mass for mass in expected if mass is not None], rel=1e-3)
    assert 0.8 < np.median(masses["true"]) < 4
    assert Path("mass.png").exists()


@pytest.mark.full
@pytest.mark.parametrize("is_real", [False, True])
def test_friend_tree_matches_jet_and_the_roc_has_deepjet(run_example, request, is_real):  # noqa: F811
    if is_real:
        path = request.getfixturevalue("real_files") / "nanoaod/pfnano.root"
    else:
        path = write_pfnano("nano.root", make_pfnano_collections())
    variables, _ = run_example("nanoaod_friend_tree.py", path, "out")
    with uproot.open({path: "Events"}) as events, uproot.open("out/friend.root:jettok") as friend:
        jets = events.arrays(filter_name="Jet_*")
        predicted = friend.arrays(filter_name="JettokJet_*")
    has_constituents = jets.Jet_nConstituents > 0
    assert (predicted.JettokJet_p_b >= 0).tolist() == has_constituents.tolist()
    delta_phi = np.angle(np.exp(1j * ak.flatten((predicted.JettokJet_phi - jets.Jet_phi)[has_constituents]).to_numpy()))
    assert np.abs(delta_phi).max() < 0.1

    is_scored = has_constituents & (jets.Jet_hadronFlavour != 5)
    flavour, score = (ak.flatten(jets[name][is_scored]) for name in ("Jet_hadronFlavour", "Jet_btagDeepFlavCvL"))
    auc = variables["metrics"]["taggers"]["c"]["compared"]["Jet_btagDeepFlavCvL"]["auc"]["light"]
    assert auc["value"] == pytest.approx(roc_auc_score(flavour == 4, score), abs=0.01)
    assert Path("out/report/plots/roc_c_vs_light.pdf").exists()


@pytest.mark.full
def test_coffea_processor_on_dask_gives_the_scores_of_the_file(tmp_path):
    path = write_pfnano(tmp_path / "nano.root", make_pfnano_collections())
    arguments = [path, "--out", "tags.png", "--workers", "1", "--chunk-size", "3"]
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "coffea_processor.py", *arguments], cwd=tmp_path, text=True
    )
    jettok.write_predictions(
        path, tmp_path / "rows.parquet", jet_collection="Jet", tags_only=True, cut="Jet_pt > 20", keep_branches="Jet_pt"
    )
    rows = ak.from_parquet(tmp_path / "rows.parquet")
    assert f"{len(rows)} of {len(rows)} selected jets have a score" in output
    assert float(re.search(r"mean p_b is ([\d.]+)", output)[1]) == pytest.approx(ak.mean(rows.p_b), abs=2e-4)
    assert (tmp_path / "tags.png").exists()
