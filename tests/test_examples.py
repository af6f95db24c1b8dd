"""The examples, at a small size. Those that use the Hub are tested in modeling/test_hub.py."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from writers import write_tree

import jettok

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys, tmp_path):
    """Runs an example in this process, and returns its global variables and its output."""

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.syspath_prepend((EXAMPLES / name).parent)
        variables = runpy.run_path(str(EXAMPLES / name))
        return variables, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run_example


def test_b_fragmentation_predicts_hard_b_hadrons(run_example, delphes_file):
    variables, _ = run_example("b_fragmentation.py", delphes_file, "b.png")
    rows = variables["rows"]
    assert Path("b.png").exists()
    assert len(variables["true_fraction"]) >= 5
    assert np.isfinite(variables["compute_b_fraction"](rows.truth))[rows.flavour == 5].all()
    assert 0.6 < variables["predicted_fraction"].mean() < 1


def test_stock_model_trains_on_jetclass(run_example, jets, tmp_path):
    constituents = jettok.leaves(jets.reco[:40])
    labels = 7 * ak.to_numpy(jets.flavour[:40] == 5).astype(np.int32)
    branches = {f"part_{name}": constituents[name] for name in ("px", "py", "pz", "energy")}
    write_tree(tmp_path / "a.root", "tree", branches | {"jet_label": labels})
    _, output = run_example("stock_model_on_jetclass.py", "a.root", "--out", "llama", "--epochs", 1)
    model = AutoModelForSequenceClassification.from_pretrained("llama")
    tokenizer = AutoTokenizer.from_pretrained("llama")
    assert "eval_accuracy" in output
    assert model.config.id2label == {0: "0", 1: "7"}
    assert model(**tokenizer(jets[:3], padding=True, return_tensors="pt")).logits.shape == (3, 2)


def test_top_tagging_separates_wide_from_narrow_jets(run_example):
    labels = np.arange(64) % 2
    momenta = np.random.default_rng(0).normal([100, 0, 0], [5, 1, 1], (64, 5, 3))
    momenta[labels == 1] *= [1, 20, 20]
    np.save("x.npy", np.dstack([momenta, np.linalg.norm(momenta, axis=2)]))
    np.save("y.npy", labels)
    variables, _ = run_example("top_tagging.py", "x.npy", "y.npy", "work")
    assert variables["auc"] > 0.9


def test_generated_jets_compares_four_observables(run_example, shards):
    jettok.train(shards, "model", jettok.Recipe("tiny", batch_tokens=1024, task="pretrain"), jettok.Budget(steps=40))
    variables, output = run_example("generated_jets.py", "model", min(shards.glob("*.parquet")), "a.png", "--jets", 20)
    assert output.count("Kolmogorov") == 4
    # Two subjets at phi = ±0.1, each with two constituents 0.01 from its axis.
    constituents = np.array([[[10, 0, phi] for phi in (0.11, 0.09, -0.09, -0.11)]])
    observables = variables["compute_observables"](jettok.jets_from_arrays(constituents, columns="pt,eta,phi"))
    assert observables["tau21"] == pytest.approx([0.1], rel=1e-3)


@pytest.mark.full
def test_width_sweep_ignores_diverged_runs(run_example, shards):
    options = ["--widths", 16, 32, "--steps", 3, "--fp8-steps", 3, "--rates", 0.01, 1e30]
    _, output = run_example("scaling/widths.py", shards, "widths", *options)
    assert output.count("the best rate is 0.01") == 6
    assert "in FP8" in output


@pytest.mark.full
def test_scaling_law_predicts_the_held_out_run(run_example, shards):
    variables, _ = run_example("scaling/law.py", shards, "law", "--steps", 10, 20, 40, "--held-out", 96, 50)
    assert variables["expected_loss"] == pytest.approx(variables["measured_loss"], rel=0.2)


@pytest.mark.full
def test_tau_notebook_recovers_the_true_fractions(tmp_path):
    command = [sys.executable, "-m", "IPython", "--ipython-dir", tmp_path, EXAMPLES / "tau_modes.ipynb"]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"JETS": "60"}, text=True)
    measured, errors, expected = np.array(re.findall(r"(\S+) ± (\S+) +true (\S+)", output), float).T
    assert len(measured) >= 7
    assert measured.sum() == pytest.approx(1, abs=0.01)
    assert (np.abs(measured - expected) < 3 * errors + 0.05).all()
