"""Working points, compared taggers, flavour labels and rescoring, on rows with synthetic probabilities."""

import json
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import jettok
from jettok.cuts import select_jets
from jettok.evaluation import outputs
from jettok.evaluation.evaluate import evaluate
from jettok.evaluation.formatting import format_summary
from jettok.evaluation.statistics import BootstrapSample, compute_wilson_interval
from jettok.evaluation.taggers import find_cuts, to_finite_discriminant

STORED = Path(__file__).parents[1] / "stored/0.2.0"
MARKUP_COLUMN = "<b>$\\bad{$"


def add_fields(rows, **columns):
    return ak.zip(dict(zip(rows.fields, ak.unzip(rows), strict=True)) | columns, depth_limit=1)


@pytest.fixture(scope="module")
def rows(jets):
    """Prediction rows without truth trees, with hadronFlavour's labels, weights, and another tagger's score."""
    rng = np.random.default_rng(0)
    flavours = ak.to_numpy(jets.flavour)
    labels = np.where(np.isin(flavours, (4, 5)), flavours, 0)
    weights = np.exp(rng.normal(1.5 * (flavours[:, None] == [5, 4, 15, 21, 1, 0])))
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    root = jets.reco[:, 0]
    return add_fields(
        jets,
        pt=np.hypot(root.px, root.py),
        eta=np.arcsinh(root.pz / np.hypot(root.px, root.py)),
        **dict(zip(("p_b", "p_c", "p_tau", "p_g", "p_uds", "p_unknown"), probabilities.T, strict=True)),
        truth=jets.truth[:, :0],
        flavour=0 * flavours,
        label=labels,
        weight=rng.integers(1, 4, len(jets)).astype(float),
        other=rng.normal(labels == 5),
        status=["ok"] * len(jets),
    )


@pytest.fixture
def score_rows(tmp_path, monkeypatch):
    """Evaluate without plots."""
    monkeypatch.setattr(outputs, "render_plots", lambda metrics: [])
    return lambda data, **options: evaluate(data, tmp_path / "out", **options)


def compute_fraction(rows, is_passing, is_selected):
    return np.average(is_passing[is_selected], weights=ak.to_numpy(rows.weight)[is_selected])


def assert_cuts_reproduce_working_points(rows, expression, results):
    labels = ak.to_numpy(rows.label)
    for point in results["working_points"]:
        is_tagged = select_jets(rows, f"{expression} > {point['cut']}")
        efficiency = compute_fraction(rows, is_tagged, labels == 5)
        mistag_rate = compute_fraction(rows, is_tagged, labels == 0)
        assert point["efficiency"]["value"] == pytest.approx(efficiency)
        assert point["mistag_rate"]["light"]["value"] == pytest.approx(mistag_rate)
        assert efficiency == pytest.approx(point["target"].get("efficiency", efficiency), abs=0.01)
        assert mistag_rate == pytest.approx(point["target"].get("mistag_rate", mistag_rate), abs=0.005)


def test_working_points_and_binned_rates_match_the_cuts_applied_to_the_rows(rows, score_rows):
    metrics = score_rows(rows, compare="other", efficiency=0.8)
    tagger = metrics["taggers"]["b"]
    targets = [point["target"].get("efficiency") for point in tagger["model"]["working_points"]]
    assert targets == [0.6, 0.7, 0.77, 0.8, 0.85, None, None]
    assert tagger["model"]["working_points"][1]["rejection"]["c"]["value"] == pytest.approx(
        metrics["scores"]["all"]["b_vs_c_rejection"]["value"]
    )
    labels = ak.to_numpy(rows.label)
    for expression, results in ((tagger["discriminant"], tagger["model"]), ("other", tagger["compared"]["other"])):
        assert_cuts_reproduce_working_points(rows, expression, results)
        is_tagged = select_jets(rows, f"{expression} > {results['fixed_cut']}")
        assert compute_fraction(rows, is_tagged, labels == 5) == pytest.approx(0.8, abs=0.01)
        for key, low, bin_cut in (("by_pt", 30, "30 <= pt < 45"), ("by_eta", 0.5, "0.5 <= abs(eta) < 1")):
            index = results[key]["edges"].index(low)
            for label, summary in ((5, results[key]["efficiency"]), (4, results[key]["mistag_rate"]["c"])):
                expected = compute_fraction(rows, is_tagged, select_jets(rows, bin_cut) & (labels == label))
                assert summary["value"][index] == pytest.approx(expected)
        assert results["by_pt"]["efficiency"]["value"][-1] is None


def test_each_discriminant_text_is_the_one_that_is_scored(rows, jets, score_rows):
    labelled_rows = add_fields(rows, label=np.where(jets.flavour == 0, -1, jets.flavour))
    taggers = score_rows(labelled_rows)["taggers"]
    for name, code in {"b": 5, "c": 4, "tau": 15, "g": 21}.items():
        point = taggers[name]["model"]["working_points"][0]
        is_tagged = select_jets(rows, f"{taggers[name]['discriminant']} > {point['cut']}")
        assert point["efficiency"]["value"] == pytest.approx(compute_fraction(rows, is_tagged, jets.flavour == code))


def test_compared_columns_match_scikit_learn_and_share_the_replicas(rows, score_rows):
    model_copy = rows.p_b / (0.2 * rows.p_c + 0.8 * (rows.p_g + rows.p_uds))
    metrics = score_rows(add_fields(rows, copy=model_copy), compare=["other", "copy", "c=p_c"])
    compared = metrics["taggers"]["b"]["compared"]
    assert [list(tagger["compared"]) for tagger in metrics["taggers"].values()] == [["other", "copy"], ["p_c"]]
    subset = rows[rows.label != 4]
    expected_auc = roc_auc_score(subset.label == 5, subset.other, sample_weight=subset.weight)
    assert compared["other"]["auc"]["light"]["value"] == pytest.approx(expected_auc, abs=0.002)
    curve = compared["other"]["roc"]["light"]
    model_rates = metrics["curves"]["all"]["model"]["roc"]["b_vs_light"]["mistag_rate"]["value"]
    assert curve["rejection_ratio"]["value"][-5] == pytest.approx(curve["mistag_rate"]["value"][-5] / model_rates[-5])
    assert compared["copy"]["auc_gain"]["light"] == {"value": 0, "error": 0}
    assert compared["copy"]["roc"]["c"]["rejection_ratio"]["error"][-5] == 0


@pytest.mark.parametrize("tagged_count", [6, 8])
def test_a_binary_flag_is_cut_between_its_values(tagged_count):
    sample = BootstrapSample.from_events(np.ones(10), np.arange(10))
    assert find_cuts(sample, (np.arange(10) < tagged_count).astype(float), [0.7]) == [0.5]


def test_missing_values_fail_every_cut_and_are_counted(rows, score_rows):
    assert np.argsort(to_finite_discriminant(np.array([np.inf, -5, np.nan, 3]))).tolist() == [2, 1, 3, 0]
    is_present = np.arange(len(rows)) % 2 == 0
    metrics = score_rows(add_fields(rows, other=ak.mask(rows.other, is_present)), compare="other")
    assert metrics["tally"]["jets: of them have no value of other and fail its cuts"] == np.sum(~is_present)
    loosest_point = metrics["taggers"]["b"]["compared"]["other"]["working_points"][3]
    assert loosest_point["efficiency"]["value"] == pytest.approx(compute_fraction(rows, is_present, rows.label == 5))


def test_wilson_intervals_match_scipy():
    intervals = compute_wilson_interval(np.array([0, 0.3, 1, np.nan]), np.array([10, 10, 10, 0]))
    for index, count in enumerate((0, 3, 10)):
        expected = binomtest(count, 10).proportion_ci(0.682689, "wilson")
        assert (intervals["low"][index], intervals["high"][index]) == pytest.approx(expected, abs=1e-5)
    assert intervals["low"][-1] is None


def test_light_labels_accept_gluons_and_quarks(rows, score_rows):
    labels = np.where(np.arange(len(rows)) < 3, -1, ak.to_numpy(rows.label))
    metrics = score_rows(add_fields(rows, label=labels), weights=False)
    probabilities = [ak.to_numpy(rows[f"p_{name}"]) for name in ("b", "c", "tau", "g", "uds")]
    is_correct = np.array([5, 4, 15, 0, 0])[np.argmax(probabilities, axis=0)] == labels
    assert metrics["scores"]["all"]["flavour_accuracy"]["value"] == pytest.approx(is_correct[3:].mean())
    assert metrics["tally"]["jets: not scored: no flavour label"] == 3
    assert metrics["jets"]["light"] == np.sum(labels == 0)
    assert list(metrics["curves"]["all"]["model"]["calibration"]) == ["b", "c", "light"]


def test_truth_trees_take_precedence_unless_labels_are_requested(rows, jets, score_rows):
    swapped_labels = np.where(rows.label == 0, 0, 9 - rows.label)
    rows_with_trees = add_fields(rows, truth=jets.truth, flavour=jets.flavour, label=swapped_labels)[:200]
    for use_labels, flavour in ((False, 5), (True, 4)):
        metrics = score_rows(rows_with_trees, use_labels=use_labels, cut="pt > 30")
        assert metrics["jets"]["b"] == ak.sum((rows_with_trees.flavour == flavour) & (rows_with_trees.pt > 30))
        assert metrics["tally"]["jets: not scored: they fail the cut"] == ak.sum(rows_with_trees.pt <= 30)


def to_classifier_rows(rows, **columns):
    return add_fields(rows[[name for name in rows.fields if not name.startswith("p_")]], **columns)


@pytest.mark.parametrize("names", [("5", "4", "0"), ("b", "c", "uds")], ids=["label", "flavour"])
def test_a_flavour_classifier_gets_the_tagging_scores_of_a_translator(rows, score_rows, names):
    probabilities = (rows.p_b, rows.p_c, rows.p_g + rows.p_uds)
    expected = score_rows(rows)["scores"]["all"]
    classifier_rows = to_classifier_rows(rows, **{f"p_{name}": p for name, p in zip(names, probabilities, strict=True)})
    metrics = score_rows(classifier_rows, compare="other")
    for name in ("b_vs_light_rejection", "c_vs_b_auc"):
        assert metrics["scores"]["all"][name] == expected[name]
    assert ("accuracy" in metrics["scores"]["all"]) == (names[0] == "5")
    tagger = metrics["taggers"]["b"]
    assert_cuts_reproduce_working_points(classifier_rows, tagger["discriminant"], tagger["model"])


def test_the_plots_replace_only_earlier_plots_and_show_names_as_text(rows, tmp_path):
    binary_rows = to_classifier_rows(
        rows, label=(rows.label == 5) * 1, p_0=1 - rows.p_b, p_1=rows.p_b, **{MARKUP_COLUMN: rows.other}
    )
    (tmp_path / "plots").mkdir()
    for name in ("mine.pdf", "stale.pdf"):
        (tmp_path / "plots" / name).touch()
    (tmp_path / "metrics.json").write_text(json.dumps({"plots": ["stale.pdf"]}))
    metrics = evaluate(binary_rows, tmp_path, compare=MARKUP_COLUMN)
    assert list(metrics["taggers"]["1"]["compared"]) == [MARKUP_COLUMN]
    assert "roc_1_vs_other.pdf" in metrics["plots"]
    assert {path.name for path in tmp_path.glob("plots/*")} == {"mine.pdf", *metrics["plots"]}
    assert "<b>" not in (tmp_path / "report.html").read_text()
    assert "signal 1: the model tags a jet if p_1 > cut" in format_summary(metrics)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({}, {"compare": "file"}, "compare='file': expected a field with a number"),
        ({}, {"compare": "tau=other"}, "signal 'tau'; expected one of b, c"),
        ({}, {"compare": "b="}, "COLUMN or SIGNAL=COLUMN"),
        ({}, {"compare": 3}, "compare must be a column name"),
        ({}, {"efficiency": 70}, "between 0 and 1, not 70"),
        ({}, {"model": "shipped"}, "model='shipped' has no effect"),
        ({}, {"jet_collection": "Jet"}, "jet_collection='Jet' has no effect"),
        ({}, {"cut": "pt < 0"}, "no jet is left to score"),
        ({"label": 7}, {}, "label=7 is not a flavour"),
        ({"label": 1}, {}, "no truth tree and no label of a b, c, tau or g jet"),
    ],
)
def test_bad_input_is_refused_without_output(rows, score_rows, tmp_path, fields, options, message):
    with pytest.raises(jettok.JettokError, match=message):
        score_rows(add_fields(rows[:50], **fields), **options)
    assert not (tmp_path / "out").exists()


def test_predictions_do_not_mix_with_jets_or_with_those_of_other_settings(score_rows):
    with pytest.raises(jettok.JettokError, match=r"jets\.parquet: not a predictions file"):
        score_rows([STORED / "predictions.parquet", STORED / "jets.parquet"])
    with pytest.raises(jettok.JettokError, match="it differs from"):
        score_rows([STORED / "predictions.parquet", STORED / "translator_tags.parquet"])


@pytest.mark.full
def test_the_command_rescores_beside_the_predictions_without_torch(tmp_path):
    path = tmp_path / "predictions.parquet"
    path.write_bytes((STORED / "evaluation/predictions.parquet").read_bytes())
    program = "import sys; sys.modules['torch'] = None; from jettok.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", program, "evaluate", path, "--out", tmp_path], check=True)
    scores, expected = (
        json.loads((directory / "metrics.json").read_text())["scores"]["all"]
        for directory in (tmp_path, STORED / "evaluation")
    )
    assert scores["decay_f1"] == expected["decay_f1"]
