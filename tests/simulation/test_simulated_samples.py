import json
import subprocess

import awkward as ak
import numpy as np
import pytest
from conftest import read_shards

from jettok.errors import JettokError
from jettok.jets.definition import JetDefinition
from jettok.simulation.processes import PROCESSES, Simulation
from jettok.simulation.pythia import create_pythia
from jettok.storage.manifest import Manifest
from jettok.storage.shard_builder import simulate_shards
from jettok.storage.simulation_sources import describe_simulation, plan_runs, resolve_seed

NO_MPI = ("PartonLevel:MPI = off",)


def simulate_jets(simulation):
    runs = plan_runs(simulation, JetDefinition())
    return ak.concatenate([jets for run in runs for jets, _ in run()])


def get_root_pt(jets):
    return np.hypot(jets.reco.px[:, 0], jets.reco.py[:, 0]).to_numpy()


def test_default_processes_contain_their_flavours(jets):
    for process, flavour in {"qq": 1, "cc": 4, "bb": 5, "gg": 21, "ztautau": 15}.items():
        sample = jets[jets.file == f"pythia:{process}:seed=11"]
        assert len(sample) == 120
        assert ak.mean(sample.flavour == flavour) > 0.5


def test_pythia_accepts_the_settings_of_every_process():
    pythia = create_pythia()
    rejected = [line for process in PROCESSES.values() for line in process.settings if not pythia.readString(line)]
    assert rejected == []


def test_z_pole_jets_have_at_most_the_beam_energy():
    jets = simulate_jets(Simulation(40, ("ee-bb",), detector="fcc-ee"))
    assert ak.mean(jets.flavour == 5) > 0.7
    assert 30 < np.median(jets.truth.energy[:, 0].to_numpy()) < 45.7


def test_hard_processes_reach_the_tev_range_with_unit_weights():
    jets = simulate_jets(Simulation(100, ("hard-qq",), pythia=NO_MPI))
    assert get_root_pt(jets).max() > 1000
    assert ak.all(jets.weight == 1)


def test_output_depends_on_the_seed_but_not_on_the_worker_count(tmp_path):
    contents = {}
    for name, seed, worker_count in (("serial", 3, 1), ("parallel", 3, 2), ("other", 4, 1)):
        simulate_shards(tmp_path / name, Simulation(20, ("bb", "gg"), seed), JetDefinition(), workers=worker_count)
        contents[name] = [path.read_bytes() for path in sorted((tmp_path / name).glob("*.parquet"))]
    assert contents["serial"] == contents["parallel"]
    assert len(contents["other"]) == 2
    assert read_shards(tmp_path / "serial").reco.px.tolist() != read_shards(tmp_path / "other").reco.px.tolist()


def test_samples_without_a_seed_are_independent_and_resume_with_their_seed(tmp_path):
    simulation = Simulation(4, ("ee-qq",), seed=None)
    first = resolve_seed(simulation, tmp_path / "first")
    assert first.seed != resolve_seed(simulation, tmp_path / "second").seed
    simulate_shards(tmp_path / "first", first, JetDefinition(), workers=1)
    assert set(read_shards(tmp_path / "first").file.tolist()) == {f"pythia:ee-qq:seed={first.seed}"}
    assert resolve_seed(simulation, tmp_path / "first") == first

    (tmp_path / "interrupted").mkdir()
    Manifest({"simulate": {"seed": 0}}).write(tmp_path / "interrupted")
    assert resolve_seed(simulation, tmp_path / "interrupted").seed == 0
    assert resolve_seed(Simulation(4, seed=7), tmp_path / "first").seed == 7


@pytest.mark.parametrize("detector", ["particle", pytest.param("delphes", marks=pytest.mark.full)])
def test_an_event_has_one_identifier_in_samples_of_any_size(detector):
    def get_identifiers_by_particle(jet_count, processes):
        # At this threshold few events have a jet, so a run needs several calls of Delphes.
        runs = plan_runs(Simulation(jet_count, processes, seed=5, detector=detector), JetDefinition(min_pt=36))
        jets = ak.concatenate([batch for run in runs for batch, _ in run()])
        identifiers = zip(jets.file.tolist(), jets.entry.tolist(), strict=True)
        return dict(zip(jets.truth.px[:, 1].tolist(), identifiers, strict=True))

    small = get_identifiers_by_particle(15, ("ee-qq",))
    large = get_identifiers_by_particle(60, ("ee-qq", "ee-cc"))
    shared_particles = small.keys() & large.keys()
    assert len(shared_particles) >= 8
    assert all(small[particle] == large[particle] for particle in shared_particles)


def test_boosted_jets_have_the_label_and_mass_of_their_resonance(tmp_path):
    simulation = Simulation(100, ("top", "w", "z", "hbb", "qcd"), seed=0)
    simulate_shards(tmp_path, simulation, JetDefinition(1.0, 400))
    jets = read_shards(tmp_path)
    root = jets.reco[:, 0]
    mass = np.sqrt(root.energy**2 - root.px**2 - root.py**2 - root.pz**2).to_numpy()
    for label, expected_mass in {6: 173, 24: 80, 23: 91, 25: 125}.items():
        assert np.median(mass[jets.label == label]) == pytest.approx(expected_mass, rel=0.25)
    assert ak.all(jets.label[jets.file == "pythia:qcd:seed=0"] == 0)


def test_stored_settings_contain_no_local_path(tmp_path):
    directory = tmp_path / "private"
    directory.mkdir()
    (directory / "events.lhe").write_text("<LesHouchesEvents>")
    (directory / "card.tcl").write_text("")
    (directory / "profile.json").write_text('{"magnetic_field": 2.5}')
    (directory / "tune.cmnd").write_text(f"SLHA:file = {directory}/spectrum.slha\nStringZ:aLund = 0.6 ! {directory}")
    pythia = (str(directory / "tune.cmnd"), f"PDF:pSet = LHAGrid1:{directory}/grid.dat")
    with_card = describe_simulation(
        Simulation(
            pythia=pythia, lhe=str(directory / "events.lhe"), detector="delphes", card=str(directory / "card.tcl")
        )
    )
    with_profile = describe_simulation(Simulation(5, detector=str(directory / "profile.json")))
    assert "private" not in json.dumps([with_card, with_profile])
    assert (with_card["lhe"], with_card["card"]) == ("events.lhe", "card.tcl")
    assert with_card["pythia"] == ["SLHA:file spectrum.slha", "StringZ:aLund 0.6", "PDF:pSet = LHAGrid1:grid.dat"]
    assert with_profile["detector"]["magnetic_field"] == 2.5


def test_settings_that_differ_only_in_a_directory_are_distinguished():
    first, second = (describe_simulation(Simulation(5, pythia=(f"SLHA:file = {name}/x.slha",))) for name in "ab")
    assert first != second


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "--jets is required"),
        ({"jets": 0}, "--jets must be positive, got 0"),
        ({"jets": 1, "seed": -1}, "--seed must not be negative, got -1"),
        ({"jets": 1, "detector": "lhcb"}, "detector must be one of cms, .* got 'lhcb'"),
        ({"jets": 1, "card": "card.tcl"}, "--card needs --detector delphes"),
    ],
)
def test_invalid_simulation_arguments_are_rejected(arguments, message):
    with pytest.raises(JettokError, match=message):
        Simulation(**arguments)


def test_pythia8data_of_another_installation_is_ignored(monkeypatch, tmp_path):
    expected = simulate_jets(Simulation(3, ("ee-bb",)))
    monkeypatch.setenv("PYTHIA8DATA", str(tmp_path))
    assert simulate_jets(Simulation(3, ("ee-bb",))).reco.px.tolist() == expected.reco.px.tolist()
    assert subprocess.check_output(["printenv", "PYTHIA8DATA"], text=True).strip() == str(tmp_path)
