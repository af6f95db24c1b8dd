"""Training on a user's sample: arrays, cuts, balancing, reweighting and extra features."""

import awkward as ak
import numpy as np
import pytest
import torch
from conftest import read_shards
from feature_samples import FEATURE_NAMES, add_features
from scipy.stats import wasserstein_distance
from transformers import pipeline

import jettok
from jettok.data.packers import PackLimits
from jettok.inference.checkpoint import load_checkpoint
from jettok.storage.provenance import find_training_jets
from jettok.training.data import TrainingData
from jettok.training.settings import Budget, Recipe

IN_ORDER = {"split": "all", "repeat": False, "hide_rate": 0, "turn": False}


def create_jets(pt, eta=0.0, **fields):
    """Jets of one constituent each."""
    constituents = np.stack(np.broadcast_arrays(pt, eta, 0.0), axis=-1)[:, None]
    jets = jettok.jets_from_arrays(constituents, columns="pt,eta,phi")
    for name, values in fields.items():
        jets = ak.with_field(jets, values, name)
    return jets


def read_epoch(data, tokenizer):
    """The pT, class index and weight of the jets in one pass of the training stream, as the model gets them."""
    stream, _ = data.create_datasets(tokenizer)
    stream.split = "all"
    stream.repeat = False
    packs = list(stream)
    columns = {key: np.concatenate([pack[key] for pack in packs]) for key in packs[0]}
    trees = tokenizer.decode_trees(np.split(columns["input_ids"], np.cumsum(columns["source_lengths"])[:-1]))
    return trees[:, 0], columns["labels"], columns.get("jet_weights")


def test_cut_and_max_events_select_the_training_jets(compact, tmp_path):
    index = np.arange(200)
    # Two files with two jets in each event, whose entries have gaps.
    fields = {"file": np.where(index < 100, "a", "b").tolist(), "entry": index % 100 // 2 * 7, "label": index // 100}
    jets = create_jets(np.where(index % 4 == 0, 25.0, 50.0 + index), **fields)
    jettok.write_jets(jets, tmp_path)
    data = TrainingData(tmp_path, Recipe(task="classify", cut="pt > 30 && abs(eta) < 1", max_events=10))
    expected = jets[(index % 100 < 20) & (index % 4 != 0)]
    roots, labels, _ = read_epoch(data, compact)
    assert np.bincount(labels).tolist() == [15, 15]
    np.testing.assert_allclose(np.sort(roots.pt.to_numpy()), expected.pt.to_numpy(), rtol=0.06)
    assert list(data.describe_jets())[:3] == [
        "30 jets in 1 shards, 51 to 169 GeV",
        "160 jets are left out: they are beyond --max-events 10",
        "10 jets are left out: they fail the cut",
    ]
    is_training_jet = find_training_jets({"event_ranges": data.summary.event_ranges}, jets)
    assert is_training_jet.tolist() == (index % 100 < 20).tolist()


@pytest.mark.parametrize("balance", [False, True])
def test_reweighting_gives_the_classes_one_distribution(compact, tmp_path, balance):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [4500, 1500])
    pt = 20 + rng.exponential(np.where(labels == 1, 60, 30))
    eta = rng.normal(0, np.where(labels == 1, 0.6, 1.0))
    weights = np.where(labels == 1, 1.5, 1.0) * rng.choice([2.0, 1.0, -0.2], len(labels))
    jettok.write_jets(create_jets(pt, eta, label=labels, weight=weights), tmp_path)
    data = TrainingData(tmp_path, Recipe(task="classify", reweight="pt,eta", balance_classes=balance))
    roots, stream_labels, stream_weights = read_epoch(data, compact)
    is_signal = stream_labels == 1
    expected_fraction = 0.5 if balance else weights[labels == 1].sum() / weights.sum()
    assert stream_weights[is_signal].sum() / stream_weights.sum() == pytest.approx(expected_fraction, abs=1e-4)
    assert stream_weights.mean() == pytest.approx(1, abs=1e-4)
    assert data.effective_count == pytest.approx(stream_weights.sum() ** 2 / np.sum(stream_weights**2), rel=1e-3)
    for values in (np.log(roots.pt.to_numpy()), np.abs(roots.eta.to_numpy())):
        samples = (values[is_signal], values[~is_signal])
        magnitudes = np.abs(stream_weights)
        distance = wasserstein_distance(*samples, magnitudes[is_signal], magnitudes[~is_signal])
        assert distance < 0.25 * wasserstein_distance(*samples)


def test_jets_outside_the_overlap_of_the_classes_are_reported(tmp_path):
    jets = create_jets(np.repeat([30.0, 90.0, 30.0], [60, 30, 60]), label=np.repeat([0, 1], [90, 60]))
    jettok.write_jets(jets, tmp_path)
    messages = list(TrainingData(tmp_path, Recipe(task="classify", reweight=["pt"])).describe_jets())
    assert "30 jets do not count: some class has no positive weight in their bin" in messages
    assert "class 0 has 60.0% of the weight, and effectively 60 of its 90 jets" in messages


def test_balancing_a_translator_equalizes_its_flavours(jets, tmp_path):
    sample = jets[(jets.flavour == 5) | (jets.flavour == 21)]
    jettok.write_jets(sample, tmp_path)
    data = TrainingData(tmp_path, Recipe(cut="flavour == 5 or pt > 50", balance_classes=True, weights=False))
    (shard,) = data.shards
    selected = ak.concatenate(list(shard.read()))
    factors = data.class_weights.reweighting(selected)
    is_b = selected.flavour.to_numpy() == 5
    assert is_b.mean() > 0.55
    assert factors[is_b].sum() == pytest.approx(factors[~is_b].sum())


def test_training_on_arrays_learns_the_balanced_prior_and_resumes(tmp_path):
    jets = create_jets(np.full(100, 30.0), label=np.arange(100) % 5 == 0)
    recipe = Recipe("tiny", task="classify", balance_classes=True, cut="pt / 2 > 1", batch_tokens=1024)
    messages = []
    jettok.train(jets, tmp_path, recipe, Budget(steps=1))
    jettok.train(jets, tmp_path, recipe, Budget(steps=25), messages.append)
    assert "resuming from step 1" in messages
    assert "pt / 2 > 1" in (tmp_path / "README.md").read_text()
    rows = pipeline("jet-to-tree", model=str(tmp_path))(jets[:1])
    assert rows.p_1[0] == pytest.approx(0.5, abs=0.1)
    with pytest.raises(jettok.JettokError, match=r"other settings \(data\)"):
        jettok.train(ak.with_field(jets, ~jets.label, "label"), tmp_path, recipe, Budget(steps=30))


def test_the_stream_and_the_collator_encode_features_like_the_tokenizer(compact, jets):
    sample = add_features(jets[:12])
    tokenizer = compact.with_features(sample, FEATURE_NAMES)
    expected = tokenizer(sample).input_ids
    assert jettok.PackingCollator(tokenizer)(list(sample))["input_ids"][0].tolist() == ak.flatten(expected).tolist()

    def get_feature_ids(ids):
        return [token_id for token_id in ids if token_id >= len(compact)]

    options = IN_ORDER | {"hide_rate": 1, "turn": True, "cut": "area > 0.4"}
    stream = jettok.PackedJets(sample, tokenizer, PackLimits(jets=1), **options)
    actual = sorted(get_feature_ids(pack["input_ids"].tolist()) for pack in stream)
    assert actual == sorted(get_feature_ids(ids) for ids, area in zip(expected, sample.area, strict=True) if area > 0.4)
    assert all(actual)
    assert stream.skipped == 12 - len(actual) > 0


@pytest.mark.parametrize("level", [pytest.param("jet", marks=pytest.mark.full), "constituent"])
def test_fine_tuning_learns_from_a_new_feature(tmp_path, level):
    """The jets are identical but for the feature."""
    labels = np.arange(64) % 2
    jets = create_jets(np.full(64, 30.0), label=labels)
    values = labels + 0.3 * (np.arange(64) >= 32)
    jets = ak.with_field(jets, values, "timing" if level == "jet" else ("reco", "timing"))
    init = tmp_path / "init"
    tokenizer = jettok.JetTokenizer()
    tokenizer.save_pretrained(init)
    torch.manual_seed(0)
    jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig.named("tiny", tokenizer)).save_pretrained(init)
    recipe = Recipe(init=init, task="classify", features=["timing"], learning_rate=0.02, batch_tokens=1024)
    jettok.train(jets, tmp_path / "model", recipe, Budget(steps=20))
    assert list(load_checkpoint(tmp_path / "model")[1].feature_names) == ["timing"]
    rows = pipeline("jet-to-tree", model=str(tmp_path / "model"))(jets)
    assert (rows.p_1 > 0.5).tolist() == (labels == 1).tolist()
    with pytest.raises(jettok.JettokError, match="lack the feature 'timing'"):
        jettok.train(
            create_jets(np.full(64, 30.0)),
            tmp_path / "next",
            Recipe(init=tmp_path / "model", task="pretrain"),
            Budget(),
        )


@pytest.mark.full
@pytest.mark.parametrize("task", ["translate", "classify", "pretrain"])
def test_each_task_adds_features_to_a_pretrained_model(jets, run, task):
    sample = add_features(jets[:60])
    jettok.write_jets(sample, "jets")
    options = ["--task", task, "--features", "time_of_flight,area", "--batch-tokens", 512, "--cut", "pt > 25"]
    run("train", "jets", "--out", "model", "--init", "shipped", "--steps", 1, *options)
    assert "resuming from step 1" in run("train", "jets", "--out", "model", "--init", "shipped", "--steps", 2, *options)
    model, tokenizer = load_checkpoint("model")
    assert list(tokenizer.feature_names) == ["time_of_flight", "area"]
    assert "detectors" not in model.config.trained_on  # it was fine-tuned without their names
    other_sample = ak.with_field(sample[:3], 0.9 - sample.area[:3], "area")
    first, second = (jettok.compute_embeddings(model, jets).jet.to_numpy() for jets in (sample[:3], other_sample))
    assert np.abs(first - second).max() > 0
    if task == "pretrain":
        assert np.isfinite(jettok.JetGenerator(model).sample(sample[:1]).log_likelihood.tolist()).all()
    if task != "pretrain":
        run("predict", "jets", "--model", "model", "--out", "p.parquet", "--tags-only")
        assert ak.count(ak.from_parquet("p.parquet").p_b) == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": "pt >"}, "cannot be parsed"),
        ({"cut": "pT > 3"}, "no numeric variable 'pT'"),
        ({"cut": "pt > 1000"}, "all 100 jets fail the cut 'pt > 1000'"),
        ({"cut": "label == 1"}, "1 known values of `label`"),
        ({"max_events": 0}, "max_events must be positive"),
        ({"reweight": "rapidity"}, "reweight: the jets have no numeric variable 'rapidity'"),
        ({"reweight": "pt"}, "no bin has jets of all classes"),
        ({"reweight": True}, "reweight must be a list of names"),
        ({"balance_classes": True, "task": "pretrain"}, "pretrain has none"),
        ({"features": "dEdx"}, "lack the feature 'dEdx'"),
        ({"features": "label"}, "truth information"),
    ],
)
def test_invalid_options_leave_no_output(tmp_path, options, message):
    jets = create_jets(np.repeat([30.0, 90.0], [30, 70]), label=np.repeat([0, 1], [30, 70]))
    with pytest.raises(jettok.JettokError, match=message):
        jettok.train(jets, tmp_path / "model", Recipe("tiny", **{"task": "classify"} | options), Budget(steps=1))
    assert not (tmp_path / "model").exists()


@pytest.mark.full
@pytest.mark.parametrize("options", [["--config", "tiny"], ["--init", "shipped"]], ids=["scratch", "shipped"])
def test_a_translator_gets_tokens_for_the_resonances_in_its_shards(run, options):
    run("simulate", "--process", "top", "--resonances", "--radius", 0.8, "--jets", 6, "--workers", 1, "--out", "jets")
    assert "resonance nodes" in run("train", "jets", "--out", "model", "--steps", 1, *options)
    _, tokenizer = load_checkpoint("model")
    sample = read_shards("jets")
    batch = tokenizer(sample, text_target=sample)
    trees = tokenizer.decode_trees(batch.labels, batch.input_ids)
    assert ak.sum(abs(trees.pid) == 6) == ak.sum(abs(sample.truth.pid) == 6) > 0
