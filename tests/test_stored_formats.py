"""What a release stored must open in every later release.

Never regenerate a directory in stored/. For a new format, add one with `python tests/test_stored_formats.py DIRECTORY`.
Each holds:

    jets.parquet, model, verbose    a shard, an untrained model and both tokenizers, with ids and logits in expected.npz
    simulated, converted            shard directories with their manifests
    translator, classifier          checkpoints from `jettok train`
    *.parquet, *evaluation          predictions and metrics.json
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import jettok
from jettok.cli.main import main
from jettok.evaluation.class_scorer import ClassScorer
from jettok.evaluation.formatting import format_summary
from jettok.evaluation.report import render_report
from jettok.evaluation.scoring import METRICS_FORMAT
from jettok.evaluation.tree_scorer import TreeScorer
from jettok.inference.checkpoint import load_checkpoint
from jettok.modeling.configuration_jet_tree import MODEL_FORMAT
from jettok.physics.species import load_builtin_species
from jettok.storage.predictions import PREDICTIONS_FORMAT, read_predictions
from jettok.storage.shards import SHARD_FORMAT
from jettok.tokenization.scheme import TOKEN_FORMAT

RELEASES = sorted((Path(__file__).parent / "stored").glob("*"))
FORMATS = {
    "shards": SHARD_FORMAT,
    "tokens": TOKEN_FORMAT,
    "model": MODEL_FORMAT,
    "predictions": PREDICTIONS_FORMAT,
    "metrics": METRICS_FORMAT,
}
FLAVOUR_COLUMNS = ["p_b", "p_c", "p_tau", "p_g", "p_uds", "p_unknown"]
TINY_CONFIG = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
COMMANDS = [
    "simulate --out simulated --jets 6 --process bb,ztautau --seed 7 --workers 1",
    "simulate --out work/test --jets 4 --process bb --seed 8 --workers 1",
    "convert work/0.npy --out converted --columns pt,eta,phi --labels work/labels.npy --workers 1",
    "train simulated --out translator --config work/config.json --steps 2",
    "train converted --out classifier --config work/config.json --steps 2 --task classify",
    "evaluate simulated --out evaluation --samples 6 --shifted-jets 2",
    "evaluate work/1.npy --columns pt,eta,phi --labels work/labels.npy --out classifier_evaluation --model classifier",
    "predict work/test --out predictions.parquet",
    "predict simulated --out alternatives.parquet --samples 2 --beams 2",
    "predict simulated --out translator_tags.parquet --tags-only --model translator",
]


@pytest.fixture(params=RELEASES, ids=lambda directory: directory.name)
def release(request):
    return request.param


def read_rows(path):
    return ak.concatenate(list(read_predictions(path)))


def compute_ids_and_logits(directory):
    jets = list(jettok.load_jets(directory / "jets.parquet"))
    arrays = {}
    for name in ("verbose", "model"):
        tokenizer = AutoTokenizer.from_pretrained(directory / name)
        batch = tokenizer(jets, text_target=jets, padding=True, return_tensors="pt")
        arrays |= {f"{name}_{key}": batch[key].numpy() for key in ("input_ids", "labels")}
    with torch.no_grad():
        logits = AutoModelForSeq2SeqLM.from_pretrained(directory / "model")(**batch).logits
    label_logits = logits.gather(2, batch["labels"].clamp(min=0)[..., None])
    return arrays | {"logits": torch.cat([label_logits, logits[..., ::200]], 2).numpy()}


def assert_contains(actual, expected, path=""):
    """Compare nested results. `actual` may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}/{key}")
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item, path)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-9), path
    else:
        assert actual == expected, path


def test_tokenizers_and_models_give_the_same_ids_and_logits(release):
    expected = np.load(release / "expected.npz")
    arrays = compute_ids_and_logits(release)
    assert arrays.keys() == expected.keys()
    for name, values in arrays.items():
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(("name", "jet_count"), [("simulated", 6), ("converted", 4)])
def test_shard_directories_load_every_stored_value(release, name, jet_count):
    stored = ak.concatenate([ak.from_parquet(path) for path in sorted((release / name).glob("*.parquet"))])
    loaded = [{field: jet[field] for field in stored.fields} for jet in jettok.load_jets(release / name)]
    assert len(loaded) == jet_count
    if "candidate" not in stored["reco"].fields:
        assert {node.pop("candidate") for jet in loaded for node in jet["reco"]} == {-1}
    np.testing.assert_equal(loaded, stored.tolist())


def test_a_trained_translator_gives_its_stored_tags(release):
    expected = read_rows(release / "translator_tags.parquet")
    rows = pipeline("jet-to-tree", model=str(release / "translator"))(release / "simulated", tags_only=True)
    for column in (*FLAVOUR_COLUMNS, "truth_pt", "truth_pt_err"):
        assert rows[column].tolist() == pytest.approx(expected[column].tolist(), rel=1e-3)


def test_a_trained_classifier_gives_its_stored_probabilities(release):
    expected = read_rows(release / "classifier_evaluation/predictions.parquet")
    rows = pipeline("jet-to-tree", model=str(release / "classifier"))(expected)
    assert rows.p_7.tolist() == pytest.approx(expected.p_7.tolist(), rel=1e-4)


@pytest.mark.parametrize("name", ["predictions", "alternatives", "translator_tags", "evaluation/predictions"])
def test_predictions_open_with_every_column(release, run, name):
    path = release / f"{name}.parquet"
    stored = ak.from_parquet(path)
    rows = read_rows(path)
    unchanged_columns = [column for column in stored.fields if column not in FLAVOUR_COLUMNS]
    np.testing.assert_equal(rows[unchanged_columns].tolist(), stored[unchanged_columns].tolist())
    assert sum(rows[column] for column in FLAVOUR_COLUMNS).tolist() == pytest.approx([1] * len(rows))
    assert "Truth pT" in run("show", path, "--jet", 3)


@pytest.mark.parametrize("name", ["evaluation", "classifier_evaluation"])
def test_stored_predictions_reproduce_the_stored_metrics(release, name):
    stored_metrics = json.loads((release / name / "metrics.json").read_text())
    rows = read_rows(release / name / "predictions.parquet")
    if name == "evaluation":
        scorer = TreeScorer(load_builtin_species())
    else:
        scorer = ClassScorer(load_checkpoint(release / "classifier")[0].config)
    results = scorer.compute_results([scorer.measure_batch(rows)])
    assert_contains(results, {key: stored_metrics[key] for key in ("jets", "scores", "curves")})
    assert f"on {len(rows)} jets" in format_summary(stored_metrics)


def test_stored_metrics_render_as_a_report(release):
    directory = release / "classifier_evaluation"
    metrics = json.loads((directory / "metrics.json").read_text())
    assert "AUC of 7" in render_report(metrics, read_rows(directory / "predictions.parquet"))


def test_the_present_formats_are_among_them():
    assert FORMATS in [json.loads((release / "formats.json").read_text()) for release in RELEASES]


def write_release():
    """Fill the working directory. All paths are relative, so that no file records a local one."""
    work_directory = Path("work")
    work_directory.mkdir()
    layer_counts = {"num_encoder_layers": 1, "num_hidden_layers": 1}
    (work_directory / "config.json").write_text(json.dumps(TINY_CONFIG | layer_counts))
    np.save(work_directory / "labels.npy", [3, 7, 3, 7])
    for seed in (0, 1):
        np.save(work_directory / f"{seed}.npy", np.random.default_rng(seed).normal([10, 0, 0], 0.05, (4, 3, 3)))
    for command in COMMANDS:
        sys.argv = ["jettok", *command.split()]
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert not exit_info.value.code, exit_info.value.code
    shutil.copy(next(work_directory.glob("test/*.parquet")), "jets.parquet")
    for directory in (work_directory, *Path().glob("*/checkpoints"), *Path().glob("*/plots")):
        shutil.rmtree(directory)  # resumable checkpoints hold pickles, and plots are not a format
    for report in Path().glob("*/report.html"):
        report.unlink()

    torch.manual_seed(0)
    jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig(**TINY_CONFIG)).save_pretrained("model")
    jettok.JetTokenizer().save_pretrained("model")
    jettok.JetTokenizer("verbose").save_pretrained("verbose")
    np.savez_compressed("expected.npz", **compute_ids_and_logits(Path()))
    Path("formats.json").write_text(json.dumps(FORMATS))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True)
    with contextlib.chdir(output_directory):
        write_release()
