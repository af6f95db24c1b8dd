import shutil
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from conftest import read_shards
from writers import generate_pythia_events, write_hepmc

import jettok
from jettok.jets.definition import JetDefinition
from jettok.jets.truth import build_truth_trees
from jettok.physics.kinematics import P4, to_pt_eta_phi
from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader
from jettok.simulation.delphes import Delphes
from jettok.simulation.detector import apply_detector
from jettok.simulation.processes import BEAMS, PROCESSES, Simulation
from jettok.simulation.pythia import add_seed_settings
from jettok.storage.shard_builder import simulate_shards

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def cards():
    return Path(shutil.which("DelphesPythia8")).resolve().parents[1] / "cards"


def summarize_candidates(batches):
    """The number and the total pT of central photons, neutral hadrons and charged hadrons."""
    pt, eta, _ = to_pt_eta_phi(np.concatenate([events.candidates.stack(P4) for events in batches]))
    code = np.abs(np.concatenate([events.candidates["pid"] for events in batches]))
    masks = [(code == class_code) & (np.abs(eta) < 2.5) for class_code in (22, 130, 211)]
    return [[mask.sum(), pt[mask].sum()] for mask in masks]


def test_cms_profile_agrees_with_the_reference_card(tmp_path):
    script = Path(__file__).parents[2] / "scripts/compare_detectors.py"
    subprocess.run([sys.executable, script, tmp_path, "--jets", "10000"], check=True)


@pytest.mark.parametrize(("profile", "card", "process"), [("atlas", "ATLAS", "bb"), ("fcc-ee", "IDEA", "ee-bb")])
def test_profile_agrees_with_its_stock_card(cards, tmp_path, profile, card, process):
    rng = np.random.default_rng(0)
    settings = add_seed_settings([*BEAMS, *PROCESSES[process].settings], rng)
    path = Delphes(str(cards / f"delphes_card_{card}.tcl")).run(settings, 300, 1, tmp_path)
    reader = open_reader(path, ReadOptions())
    batches = [events for entries in reader.get_entry_ranges() for events in reader.read(entries)]
    actual = summarize_candidates([apply_detector(events, profile, rng) for events in batches])
    expected = summarize_candidates(batches)
    np.testing.assert_allclose(actual[::2], expected[::2], rtol=0.02)
    np.testing.assert_allclose(actual[1], expected[1], rtol=0.1)


def test_user_card_is_applied_reproducibly(cards, tmp_path):
    card = str(shutil.copy(cards / "delphes_card_ATLAS.tcl", tmp_path / "my card.tcl"))
    for name, smear_tracks in (("smeared", True), ("unsmeared", False)):
        simulation = Simulation(30, ("bb",), detector="delphes", card=card, smear_tracks=smear_tracks)
        simulate_shards(tmp_path / name, simulation, JetDefinition())
    smeared = read_shards(tmp_path / "smeared")
    unsmeared = read_shards(tmp_path / "unsmeared")
    assert smeared.reco.px.tolist() == unsmeared.reco.px.tolist()
    assert np.isnan(ak.flatten(unsmeared.reco.d0).to_numpy()).all()  # that card gives no impact-parameter errors
    assert np.isfinite(ak.flatten(smeared.reco.d0).to_numpy()).any()
    assert ak.mean(smeared.flavour == 5) > 0.5


def test_settings_file_can_include_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tunes").mkdir()
    Path("tunes/energy.cmnd").write_text("Beams:eCM = 500\n")
    Path("main.cmnd").write_text("include = tunes/energy.cmnd\n/*\nBeams:eCM = 50")
    simulation = Simulation(10, ("ee-qq",), pythia=("main.cmnd",), detector="delphes")
    simulate_shards(tmp_path / "out", simulation, JetDefinition())
    assert ak.max(read_shards(tmp_path / "out").truth.energy) > 150


def test_hepmc_and_delphes_give_the_same_truth_trees(cards, tmp_path):
    write_hepmc(tmp_path / "events.hepmc", generate_pythia_events("bb", 30))
    command = ["DelphesHepMC3", cards / "delphes_card_CMS.tcl", "events.root", "events.hepmc"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    jets = jettok.read_jets(tmp_path / "events.root")
    reader = open_reader(tmp_path / "events.hepmc", ReadOptions())
    (events,) = reader.read(*reader.get_entry_ranges())
    axes = np.stack([jets.reco[name][:, 0].to_numpy() for name in P4], axis=1, dtype=float)
    trees = build_truth_trees(events.particles, jets.entry.to_numpy(), axes, 0.4).to_awkward()
    assert len(jets) > 30
    for name in ("parent", "pid", "charge"):
        assert trees[name].tolist() == jets.truth[name].tolist()
    for name in ("px", "flight"):
        np.testing.assert_allclose(ak.flatten(trees[name]), ak.flatten(jets.truth[name]), rtol=1e-4, atol=1e-3)
