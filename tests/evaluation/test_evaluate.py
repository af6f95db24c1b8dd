"""`jettok evaluate`, the report and `JetMetrics`, as users call them."""

import base64
import copy
import json
import os
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from html import unescape

import awkward as ak
import numpy as np
import pytest
import uproot
from sklearn.metrics import roc_auc_score
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

import jettok
from jettok.cut_flow import CutFlow
from jettok.evaluation import outputs
from jettok.evaluation.evaluate import evaluate
from jettok.evaluation.formatting import format_summary
from jettok.evaluation.metrics import compute_scores_with_baselines
from jettok.evaluation.tree_scorer import measure_predictions
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.files import predict_files
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.physics.species import load_builtin_species
from jettok.readers.base import ReadOptions
from jettok.storage.directory import open_shards
from jettok.storage.shards import write_shard
from jettok.trees.taus import MODES

MARKUP_FILE_NAME = "<script>alert(1)</script> $\\bad{$ &.root"
WEIGHTS = np.tile([1.0, 3.0, -0.5], 40)
SCORED_COUNT = 118
GALLERY_SIZE = 10


@pytest.fixture(scope="module")
def shipped_model():
    return load_checkpoint("shipped")[0]


@pytest.fixture(scope="module")
def write_jets(shards):
    def write_jets(path, jets):
        write_shard(path, [(jets, CutFlow())], open_shards(shards)[0].settings)
        return path

    return write_jets


@pytest.fixture(scope="module")
def results_directory(shipped_model, jets, write_jets, tmp_path_factory):
    """The evaluation of 120 weighted jets, of which the last two have no truth."""
    directory = tmp_path_factory.mktemp("evaluation")
    inputs = jets[: len(WEIGHTS)]
    has_truth = ak.broadcast_arrays(np.arange(len(inputs)) < SCORED_COUNT, inputs.truth.pid)[0]
    for name, values in {"truth": inputs.truth[has_truth], "weight": WEIGHTS, "file": [MARKUP_FILE_NAME] * 120}.items():
        inputs = ak.with_field(inputs, values, name)
    evaluate(
        write_jets(directory / "jets.parquet", inputs), directory / "out", shipped_model, samples=4, shifted_jets=10
    )
    return directory / "out"


@pytest.fixture
def evaluate_quickly(shipped_model, tmp_path, monkeypatch):
    """Evaluate with greedy search, and without shifts or plots."""
    monkeypatch.setattr(outputs, "render_plots", lambda metrics: [])
    monkeypatch.setattr(outputs, "render_report", lambda metrics, rows, plots: "")

    def evaluate_quickly(paths, model=shipped_model, **options):
        return evaluate(paths, tmp_path / "out", model, **{"samples": 0, "shifted_jets": 0} | options)

    return evaluate_quickly


def test_the_metrics_describe_the_stored_predictions(results_directory):
    metrics = json.loads((results_directory / "metrics.json").read_text())
    rows = ak.from_parquet(results_directory / "predictions.parquet")[:SCORED_COUNT]
    assert metrics["tally"]["jets: not scored: no truth tree"] == 2
    assert sum(count for name, count in metrics["jets"].items() if name.endswith("GeV")) == SCORED_COUNT
    assert sum(metrics["jets"].values()) == 3 * SCORED_COUNT  # all, by flavour and by pT
    probabilities = [rows[f"p_{name}"].tolist() for name in ("b", "c", "tau", "g", "uds")]
    is_correct = np.array([5, 4, 15, 21, 1])[np.argmax(probabilities, axis=0)] == ak.to_numpy(rows.flavour)
    weights = WEIGHTS[:SCORED_COUNT]
    for split, mask in (("all", ak.to_numpy(rows.flavour != 0)), ("b", ak.to_numpy(rows.flavour == 5))):
        expected = np.average(is_correct[mask], weights=weights[mask])
        assert metrics["scores"][split]["flavour_accuracy"]["value"] == pytest.approx(expected)
    assert metrics["effective_jets"]["all"] == pytest.approx(weights.sum() ** 2 / np.sum(weights**2))
    scores = metrics["scores"]["all"]
    assert scores["valid_trees"]["value"] == 1
    assert scores["particle_f1"]["value"] > 0.6
    assert 0 < scores["decay_f1"]["baseline"]["error"] < 0.1
    assert len(metrics["shifts"]["changes"]) == 4
    curve_names = {"roc", "calibration", "tau_matrix", "by_leaves", "species", "distributions"}
    assert set(metrics["curves"]["all"]["model"]) - {"origin_matrix"} == curve_names
    assert ("track_origin_accuracy" in scores) == ("origins" in rows.fields)


def test_the_tree_tau_mode_ignores_the_tau_modes_column(shipped_model, jets):
    rows = Predictor(shipped_model, Decoding(samples=0))(jets[jets.flavour == 15][:20])
    true_modes = jettok.tau_mode(rows.truth)
    perfect_modes = ak.zip({mode: (true_modes == mode).astype(float) for mode in MODES})
    per_jet = measure_predictions(ak.with_field(rows, perfect_modes, "tau_modes"), load_builtin_species())
    scores = compute_scores_with_baselines(per_jet.sample, per_jet)
    expected = np.mean(jettok.tau_mode(rows.tree) == true_modes)
    assert scores["tree_tau_mode_accuracy"]["value"] == pytest.approx(expected)
    assert expected < scores["tau_mode_accuracy"]["value"] == 1


def test_the_report_embeds_every_plot_and_escapes_user_text(results_directory):
    page = (results_directory / "report.html").read_text()
    assert "<script" not in page
    plot_names = json.loads((results_directory / "metrics.json").read_text())["plots"]
    links = [target for target in re.findall(r'(?:src|href)="([^"]*)"', page) if not target.startswith(("#", "data:"))]
    assert sorted(links) == sorted(f"plots/{name}" for name in plot_names)
    assert {"roc_b_vs_light.pdf", "efficiency_b_by_pt.pdf", "tau_modes_all_model.pdf"} < set(plot_names)
    assert all((results_directory / link).read_bytes().startswith(b"%PDF") for link in links)
    pictures = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]*)"', page)]
    assert len(pictures) == len(plot_names) + GALLERY_SIZE
    assert not any(element.tag.endswith("script") for picture in pictures for element in ET.fromstring(picture).iter())
    assert MARKUP_FILE_NAME in unescape(pictures[-1])
    assert "The effective number of jets is 47 of 118" in page
    assert "<th>K+-</th>" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.full
def test_a_browser_shows_every_picture(results_directory, tmp_path):
    probe = (
        "<script>onload = () => document.title = [...document.images].filter(img => img.naturalWidth).length</script>"
    )
    (tmp_path / "page.html").write_text((results_directory / "report.html").read_text() + probe)
    offline_flags = ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={tmp_path}"]
    command = ["chromium", "--headless", *offline_flags, *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom"]
    picture_count = len(list(results_directory.glob("plots/*.pdf"))) + GALLERY_SIZE
    page = subprocess.check_output([*command, (tmp_path / "page.html").as_uri()], text=True)
    assert f"<title>{picture_count}</title>" in page


def test_jets_without_truth_and_nonempty_directories_are_refused(shipped_model, shards, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[[50, 0.5, 0]]]))
    with pytest.raises(jettok.JettokError, match="have no truth tree"):
        evaluate(tmp_path / "a.npy", tmp_path / "out", shipped_model, columns="pt,eta,phi")
    assert not (tmp_path / "out").exists()
    with pytest.raises(jettok.JettokError, match=r"a\.npy|not empty"):
        evaluate(shards, tmp_path, shipped_model)


def test_training_jets_are_excluded_and_counted(evaluate_quickly, shipped_model, shards, write_jets, tmp_path):
    first_shard, *_, last_shard = open_shards(shards)
    training_file = write_jets(tmp_path / "training.parquet", next(first_shard.read())[:9])
    test_file = write_jets(tmp_path / "test.parquet", next(last_shard.read())[:4])
    model = copy.deepcopy(shipped_model)
    jettok.record_training_jets(model, training_file)
    with pytest.raises(jettok.JettokError, match="trained on the events of 9 jets"):
        evaluate_quickly(training_file, model)
    assert not (tmp_path / "out").exists()
    metrics = evaluate_quickly([training_file, test_file], model)
    assert metrics["tally"]["jets: not scored: the model was trained on their events"] == 9
    assert metrics["jets"]["all"] == len(ak.from_parquet(tmp_path / "out/predictions.parquet")) == 4
    # Only the first of these sources has the events by which the range is recognized.
    many_jets = next(first_shard.read())[:40]
    jettok.record_training_jets(
        other_model := copy.deepcopy(shipped_model), write_jets(tmp_path / "40.parquet", many_jets)
    )
    parts = [write_jets(tmp_path / f"part{start}.parquet", many_jets[start : start + 10]) for start in range(0, 40, 10)]
    with pytest.raises(jettok.JettokError, match="trained on the events of 40 jets"):
        evaluate_quickly(parts, other_model)
    # The cut removes the first events, by which the training events are recognized.
    with pytest.raises(jettok.JettokError, match="trained on the events of 9 jets"):
        evaluate_quickly(training_file, model, cut=f"entry == {ak.from_parquet(training_file).entry[-1]}")

    predict_files(
        [training_file, test_file], tmp_path / "all.parquet", Predictor(model, Decoding(tags_only=True)), ReadOptions()
    )
    rescored = evaluate(tmp_path / "all.parquet", tmp_path / "rescored")
    assert rescored["tally"]["jets: not scored: the model was trained on their events"] == 9
    assert rescored["jets"] == metrics["jets"]


def test_stored_predictions_give_the_same_scores_without_a_model(evaluate_quickly, results_directory):
    expected = json.loads((results_directory / "metrics.json").read_text())
    metrics = json.loads(json.dumps(evaluate_quickly(results_directory / "predictions.parquet", None, samples=None)))
    assert metrics == {key: value for key, value in expected.items() if key != "shifts"} | {"plots": []}


@pytest.mark.parametrize("options", [{"samples": 0}, {"radius": 0.8}, {"adjust_masses": False}, {"max_events": 3}])
def test_options_without_effect_on_stored_predictions_are_refused(results_directory, tmp_path, options):
    with pytest.raises(jettok.JettokError, match=f"{min(options)}=.* has no effect"):
        evaluate(results_directory / "predictions.parquet", tmp_path, **options)


def test_show_refuses_options_without_effect(results_directory, run):
    path = results_directory / "predictions.parquet"
    assert "max_events=3 has no effect" in run("show", path, "--max-events", 3, fails=True)
    assert "only to a figure" in run("show", path, "--complete", fails=True)


def test_the_radius_reaches_the_jet_finder(evaluate_quickly, delphes_file, tmp_path):
    evaluate_quickly(delphes_file, radius=0.8, min_pt=30.0, tags_only=True)
    rows = ak.from_parquet(tmp_path / "out/predictions.parquet")
    assert (set(rows.radius.tolist()), set(rows.min_pt.tolist())) == ({0.8}, {30.0})


def test_tags_only_gives_the_same_tagging_scores(evaluate_quickly, results_directory):
    expected = json.loads((results_directory / "metrics.json").read_text())["scores"]["all"]
    metrics = evaluate_quickly(
        results_directory.with_name("jets.parquet"), tags_only=True, shifted_jets=20, compare="mass"
    )
    scores = metrics["scores"]["all"]
    assert "Trees" not in {score["section"] for score in scores.values()}
    for name in ("flavour_accuracy", "b_vs_light_auc", "truth_pt_resolution"):
        assert scores[name]["value"] == pytest.approx(expected[name]["value"], abs=1e-3)
    assert "flavour_accuracy" in metrics["shifts"]["changes"]["2% of tracks lost"]
    assert list(metrics["taggers"]["b"]["compared"]) == ["mass"]


def test_a_compared_branch_is_read_from_nanoaod(evaluate_quickly, real_files):
    path = real_files / "nanoaod/pfnano.root"
    metrics = evaluate_quickly(path, jet_collection="Jet", tags_only=True, compare="Jet_btagDeepFlavB")
    branches = uproot.open(path)["Events"].arrays(["Jet_hadronFlavour", "Jet_btagDeepFlavB"])
    labels, discriminants = (ak.to_numpy(ak.flatten(values)) for values in ak.unzip(branches))
    auc = metrics["taggers"]["c"]["compared"]["Jet_btagDeepFlavB"]["auc"]["light"]["value"]
    assert auc == pytest.approx(roc_auc_score(labels == 4, discriminants), abs=0.003)
    assert "There is no b jet" in format_summary(metrics)


def test_an_unknown_compared_column_fails_before_any_prediction(evaluate_quickly, shards, tmp_path):
    with pytest.raises(jettok.JettokError, match=r"compare='Jet_btag'.*--keep-branches"):
        evaluate_quickly(shards, compare="Jet_btag")
    assert not (tmp_path / "out").exists()


def test_unusable_weights_are_reported_and_leave_no_stale_scores(evaluate_quickly, jets, write_jets, tmp_path):
    def evaluate_weights(values, **options):
        path = write_jets(tmp_path / f"{values[0]}.parquet", ak.with_field(jets[:3], values, "weight"))
        return evaluate_quickly(path, **options)

    metrics = evaluate_weights([np.nan, 1, 1])
    assert metrics["tally"]["jets: not scored: the weight is not finite"] == 1
    assert metrics["jets"]["all"] == 2
    with pytest.raises(jettok.JettokError, match="weights add up to 0"):
        evaluate_weights([0.0, 1, -1])
    assert not (tmp_path / "out/metrics.json").exists()
    assert evaluate_weights([0.0, 1, np.nan], weights=False)["scores"] == evaluate_weights([2.0, 2, 2])["scores"]


def test_the_summary_says_when_a_few_weights_dominate(evaluate_quickly, jets, write_jets, tmp_path):
    path = write_jets(tmp_path / "jets.parquet", ak.with_field(jets[:12], [100.0, -1] + [1] * 10, "weight"))
    weighted_text = format_summary(evaluate_quickly(path))
    assert "effective number of jets is 1 of 12" in weighted_text
    assert "negative weight: 1." in weighted_text
    assert "half of the total is in 1 of the 12 jets" in weighted_text
    assert format_summary(evaluate_quickly(path, weights=False)).endswith("effective number of jets is 12 of 12.")


def test_compute_metrics_agrees_with_the_command(shipped_model, compact, jets, results_directory, tmp_path):
    arguments = Seq2SeqTrainingArguments(
        tmp_path,
        predict_with_generate=True,
        include_for_metrics=["inputs"],
        per_device_eval_batch_size=59,
        use_cpu=True,
    )
    model = shipped_model
    trainer = Seq2SeqTrainer(
        model,
        arguments,
        DataCollatorForSeq2Seq(compact, model),
        processing_class=compact,
        compute_metrics=jettok.JetMetrics(model, WEIGHTS[:SCORED_COUNT], split=True),
    )
    names_detector = Predictor(model, Decoding()).detector_ids
    detector = {"detector": "cms"} if names_detector else {}  # the command reads it from the shard
    scores = trainer.evaluate([compact(jet, text_target=jet, **detector) for jet in jets[:SCORED_COUNT]])
    expected = json.loads((results_directory / "metrics.json").read_text())["scores"]
    assert scores["eval_valid_trees"] == 1
    assert scores["eval_b/flavour_accuracy"] == pytest.approx(expected["b"]["flavour_accuracy"]["value"])
    assert scores["eval_particle_f1"] == pytest.approx(expected["all"]["particle_f1"]["value"], abs=0.08)
    assert scores["eval_particle_f1_error"] > 0
