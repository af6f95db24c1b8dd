import json
import os
from dataclasses import fields

import awkward as ak
import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from writers import generate_pythia_events, write_hepmc

import jettok
from jettok.cli.demo import run_demo
from jettok.cli.options import READ_PARAMETERS
from jettok.readers.base import ReadOptions
from jettok.storage.shards import SHARD_FORMAT


def test_every_read_option_is_a_command_option_with_the_same_default():
    defaults = {name: parameter.default for name, parameter in READ_PARAMETERS.items()}
    assert defaults.keys() == {field.name for field in fields(ReadOptions)}
    assert ReadOptions(**defaults) == ReadOptions()


@pytest.mark.parametrize("command", ["convert", "predict", "evaluate", "show"])
def test_help_lists_the_read_options(run, command):
    help_text = run(command, "--help")
    assert all(f"--{name.replace('_', '-')} " in help_text for name in READ_PARAMETERS)


def test_simulate_prints_a_new_seed_unless_one_is_given(run, monkeypatch):
    simulations = []
    monkeypatch.setattr(
        "jettok.storage.shard_builder.simulate_shards",
        lambda directory, simulation, *args, **kwargs: simulations.append(simulation),
    )
    outputs = [run("simulate", "--jets", 5, "--out", "jets", *options) for options in ([], [], ["--seed", 0])]
    seeds = [simulation.seed for simulation in simulations]
    assert len(set(seeds)) == 3
    assert seeds[2] == 0
    assert [output.splitlines()[0] for output in outputs] == [f"seed: {seed}" for seed in seeds]


def test_train_uses_event_weights_by_default(run, monkeypatch):
    recipes = []
    monkeypatch.setattr(
        "jettok.training.train.train", lambda paths, directory, recipe, *args, **kwargs: recipes.append(recipe)
    )
    run("train", "jets", "--out", "model")
    run("train", "jets", "--out", "model", "--no-weights")
    assert [recipe.weights for recipe in recipes] == [True, False]


def test_convert_predict_show_and_evaluate(run, delphes_file, checkpoint, tmp_path):
    jet_count = len(jettok.read_jets(delphes_file, quiet=True))
    assert f"jets: {jet_count} kept" in run("convert", delphes_file.parent / "*.root", "--out", "jets")
    assert len(ak.from_parquet("jets")) == jet_count
    assert len(datasets.load_dataset("parquet", data_files="jets/*.parquet", cache_dir="cache")["train"]) == jet_count
    footer = pq.read_metadata(next((tmp_path / "jets").glob("*.parquet"))).metadata
    assert json.loads(footer[b"jettok"])["format"] == SHARD_FORMAT

    run("predict", "jets", "--model", checkpoint, "--out", "out/p.parquet", "--beams", 2)
    rows = ak.from_parquet("out/p.parquet")
    assert len(rows.tree) == jet_count

    output = run("show", "out/p.parquet", "--jet", 1)
    for expected in ("Reconstructed", "True", "Predicted", "charged hadron", "gamma"):
        assert expected in output
    assert f"event {rows.event[1]}, jet {rows.jet[1]}." in output
    assert f"Flavour: b {rows.p_b[1]:.2f}" in output
    assert f"unknown {rows.p_unknown[1]:.2f}" in output
    assert "Predicted" in run("show", delphes_file, "--out", "pictures/jet.svg")
    assert "Constituents" in (tmp_path / "pictures/jet.svg").read_text()
    assert "must end in .svg" in run("show", delphes_file, "--out", "jet.root", fails=True)
    assert f"only {jet_count} jets" in run("show", "jets", "--jet", 999, fails=True)

    assert "particle F1" in run("evaluate", "jets", "--out", "scores", "--samples", 0, "--shifted-jets", 0)


def test_inputs_of_all_formats_mix(run, delphes_file, shards, checkpoint, tmp_path):
    write_hepmc(tmp_path / "truncated", generate_pythia_events("bb", 3))
    (tmp_path / "truncated").write_bytes((tmp_path / "truncated").read_bytes()[:-500])
    (tmp_path / "junk").write_text("junk")
    np.savez(tmp_path / "a.npz", a=np.zeros((2, 4, 3)), labels=[3, 4])
    inputs = ["junk", "truncated", delphes_file, "a.npz", "--columns", "pt,eta,phi", "--skip-bad"]
    assert run("convert", *inputs, "--out", "jets", "--workers", 1).count("skipped: ") == 2
    stored_jets = ak.from_parquet("jets")
    assert stored_jets.label.to_list() == [-1] * (len(stored_jets) - 2) + [3, 4]

    (tmp_path / "jets/notes.txt").write_text("a user's file")
    first_shard = min(shards.glob("*.parquet"))
    # The second output is inside an input directory, and the rerun must not read it.
    for arguments, output in ((inputs, "p.parquet"), (["jets"], "jets/p.parquet"), (["jets"], "jets/p.parquet")):
        run("predict", first_shard, *arguments, "--model", checkpoint, "--out", output, "--samples", 0)
        rows = ak.from_parquet(output)
        assert len(rows) == pq.read_metadata(first_shard).num_rows + len(stored_jets)
        assert rows[["tree", "status"]][-1].to_list() == {"tree": None, "status": "no constituents"}

    run("train", shards, "jets", "--out", "model", "--steps", 1, "--config", "tiny")
    assert (tmp_path / "model/model.safetensors").stat().st_mode == (tmp_path / "model/config.json").stat().st_mode


def test_file_name_that_is_not_utf8_is_printed(run, delphes_file, tmp_path):
    name = os.fsdecode(b"caf\xe9.root")
    (tmp_path / name).write_text("junk")
    assert "skipped: caf" in run("convert", delphes_file, name, "--out", "jets", "--skip-bad", "--workers", 1)


def test_quick_demo_shows_a_prediction_and_writes_the_report(run, tmp_path):
    assert "Predicted" in run("demo", "--quick", "--out", tmp_path)
    assert (tmp_path / "shipped/report.html").exists()
    assert (tmp_path / "jet.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_demo_model_learns_flavours(tmp_path):
    assert run_demo(tmp_path) >= 0.55


def test_a_repeated_process_option_keeps_every_process(run):
    run("simulate", "--out", "jets", "--jets", 6, "--workers", 1, "--process", "ee-qq,ee-cc", "--process", "ee-bb")
    assert {name.split(":")[1] for name in ak.from_parquet("jets").file.tolist()} == {"ee-qq", "ee-cc", "ee-bb"}


def test_a_repeated_collection_option_keeps_every_collection(run, delphes_file):
    error = run("convert", delphes_file, "--out", "jets", "--collection", "First", "--collection", "Second", fails=True)
    assert "First" in error
