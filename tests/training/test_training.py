"""`jettok train`: learning, event weights, and what a model records."""

import json
import math
import re
from dataclasses import replace
from functools import wraps

import awkward as ak
import numpy as np
import pytest
from conftest import create_random_model, read_shards
from transformers import AutoModelForSeq2SeqLM

import jettok
from jettok.cut_flow import CutFlow
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.storage.provenance import find_training_jets
from jettok.storage.shard_builder import convert_files
from jettok.storage.shards import write_shard
from jettok.training.redaction import redact_paths
from jettok.training.settings import Budget, Recipe
from jettok.training.train import train
from jettok.training.validation import compute_validation_scores

RECIPE = Recipe("tiny", batch_tokens=512)


def read_json(path):
    return json.loads(path.read_text())


def store_jets(jets, path, **settings):
    write_shard(path, [(jets, CutFlow())], {"jets": {}, **settings})
    return path


def test_training_learns_and_describes_itself(checkpoint, compact):
    results = read_json(checkpoint / "train_results.json")
    card = (checkpoint / "README.md").read_text()
    assert results["validation_loss"] < 0.4 * math.log(len(compact))
    assert results["jets_per_second"] == pytest.approx(results["jets"] / results["seconds"])
    assert all(word in card for word in ("ztautau", "learning_rate", "validation_accuracy"))
    config = AutoModelForSeq2SeqLM.from_pretrained(checkpoint).config
    assert config.jet_definition == {"radius": 0.4, "min_pt": 20.0, "algorithm": "ca"}


def test_training_lowers_the_loss_in_the_verbose_scheme(shards, tmp_path):
    recipe = Recipe("tiny", "verbose", batch_tokens=1024)
    untrained = train(shards, tmp_path / "untrained", replace(recipe, learning_rate=1e-12), Budget(steps=1))
    trained = train(shards, tmp_path / "trained", replace(recipe, learning_rate=0.01), Budget(steps=15))
    assert trained["validation_loss"] < 0.8 * untrained["validation_loss"]


def test_a_time_budget_ends_training_at_the_first_step_beyond_it(shards, tmp_path):
    fractions = []
    results = train(shards, tmp_path, RECIPE, Budget(0.005), progress=lambda fraction, _: fractions.append(fraction))
    assert results["seconds"] >= 0.3
    assert fractions.index(1) == results["steps"] - 1


def test_a_non_finite_loss_stops_training_and_keeps_a_good_checkpoint(shards, tmp_path, monkeypatch):
    forward = jettok.JetTreeForConditionalGeneration.forward
    finished_steps = []

    @wraps(forward)
    def diverge_at_step_4(self, *args, **kwargs):
        output = forward(self, *args, **kwargs)
        if self.training and len(finished_steps) >= 3:
            output["loss"] = output["loss"] * math.nan
        return output

    monkeypatch.setattr(jettok.JetTreeForConditionalGeneration, "forward", diverge_at_step_4)
    budget = Budget(steps=9, save_minutes=0)
    with pytest.raises(jettok.DivergedError, match=r"not finite at step 4: the last good checkpoint is .*checkpoint-3"):
        train(shards, tmp_path, RECIPE, budget, progress=lambda fraction, _: finished_steps.append(fraction))
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "checkpoints/checkpoint-3")
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert not (tmp_path / "config.json").exists()


def test_jets_without_truth_are_refused_or_reported(shards, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).uniform(1, 2, (9, 5, 3)))
    convert_files(tmp_path / "a.npy", tmp_path / "bare", JetDefinition(), ReadOptions(columns="pt,eta,phi"))
    with pytest.raises(jettok.JettokError, match="no truth trees"):
        train(tmp_path / "bare", tmp_path / "model", RECIPE, Budget(steps=1))
    assert not (tmp_path / "model").exists()
    messages = []
    train([shards, tmp_path / "bare"], tmp_path / "model", RECIPE, Budget(steps=1), messages.append)
    assert "9 jets are left out: they have no truth tree" in messages
    config = read_json(tmp_path / "model/config.json")
    assert config["trained_on"]["least_pt"] == 20
    assert config["jet_definition"]["radius"] == 0.4


def test_init_continues_from_the_weights_and_keeps_the_training_events(shards, checkpoint, tmp_path):
    results = train(shards, tmp_path / "same", Recipe(init=checkpoint, learning_rate=1e-6), Budget(steps=1))
    initial_loss = read_json(checkpoint / "train_results.json")["validation_loss"]
    assert results["validation_loss"] == pytest.approx(initial_loss, rel=1e-3)
    assert '"config"' not in (tmp_path / "same/README.md").read_text()

    new_jets = jettok.jets_from_arrays(np.random.default_rng(0).uniform(1, 2, (9, 5, 3)), columns="pt,eta,phi")
    new_shard = store_jets(new_jets, tmp_path / "new.parquet")
    train(new_shard, tmp_path / "tuned", Recipe(init=checkpoint, task="pretrain", batch_tokens=256), Budget(steps=1))
    record = read_json(tmp_path / "tuned/config.json")["trained_on"]
    assert find_training_jets(record, [read_shards(shards), new_jets]).all()
    assert not find_training_jets(read_json(checkpoint / "config.json")["trained_on"], new_jets).any()


def test_record_training_jets_adds_to_the_record(compact, shards):
    model = create_random_model(compact)
    first, second, *_ = sorted(shards.glob("*.parquet"))
    jettok.record_training_jets(model, first)
    jettok.record_training_jets(model, second)
    assert find_training_jets(model.config.trained_on, read_shards(shards)).tolist() == [True] * 240 + [False] * 360


def test_no_saved_file_holds_a_local_path(jets, checkpoint, tmp_path):
    private = tmp_path / "private"
    settings = {"lhe": f"{private}/events.lhe", "card": f"{private}/card.tcl", "pythia": [f"SLHA:file = {private}/a"]}
    shard = store_jets(jets[:20], tmp_path / "a.parquet", simulate=settings, convert={"labels": f"{private}/y.npy"})
    train(shard, private / "model", Recipe(init=checkpoint, batch_tokens=512), Budget(steps=1))
    assert "events.lhe" in (private / "model/README.md").read_text()
    for file in filter(lambda path: path.is_file(), private.rglob("*")):
        assert bytes(tmp_path.parent) not in file.read_bytes(), file


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("lhe", r"C:\Users\me\my events.lhe", "my events.lhe"),
        ("init", "/home/me/model/", "model"),
        ("collection", "jets/constituents", "jets/constituents"),
        ("pythia", "PDF:pSet = LHAPDF6:/home/my files/set", "PDF:pSet = set"),
        ("pythia", "SLHA:file /home/me/a.slha", "SLHA:file a.slha"),
        ("pythia", "/home/me/a.cmnd", "a.cmnd"),
        ("pythia", "HardQCD:all = on ! see /home/me/notes", "HardQCD:all = on"),
        ("pythia", "443:name = J/psi", "443:name = J/psi"),
    ],
)
def test_redaction_keeps_all_but_directories(key, text, expected):
    assert redact_paths({key: text, "jets": 5}) == {key: expected, "jets": 5}


@pytest.mark.parametrize(("use_weights", "expected_probability"), [(True, 0.8), (False, 0.5)])
def test_event_weights_set_the_learned_prior(tmp_path, use_weights, expected_probability):
    """The jets are identical. Class 1 has the weight 4, and class 0 has 3 and -1, so 1 on average."""
    constituents = np.tile([[[30.0, 0, 0]]], (100, 1, 1))
    weights = 1e-9 * np.tile([4, 4, 3, -1], 25)
    jets = jettok.jets_from_arrays(constituents, columns="pt,eta,phi", label=np.tile([1, 1, 0, 0], 25), weight=weights)
    recipe = Recipe("tiny", task="classify", weights=use_weights)
    messages = []
    results = train(store_jets(jets, tmp_path / "a"), tmp_path / "model", recipe, Budget(steps=25), messages.append)
    model = jettok.JetTreeForSequenceClassification.from_pretrained(tmp_path / "model")
    logits = model(**jettok.JetTokenizer()(jets[:1], return_tensors="pt")).logits
    assert logits.softmax(1)[0, 1].item() == pytest.approx(expected_probability, abs=0.08)
    assert ("the effective number of jets is 60 of 100" in messages) == use_weights
    assert results.get("effective_jets") == (pytest.approx(250**2 / 1050) if use_weights else None)


def test_the_validation_loss_is_weighted(jets, compact):
    def score(jets, weights):
        packs = jettok.PackedJets(
            ak.with_field(jets, weights, "weight"), compact, split="all", repeat=False, hide_rate=0, turn=False
        )
        return compute_validation_scores(create_random_model(compact), list(packs))

    jets = ak.with_field(jets[:3], ["a.root"] * 3, "file")
    weighted = score(jets, np.array([3.0, 1.0, 0.0]))
    repeated = score(jets[[0, 0, 0, 1]], np.ones(4))
    assert weighted["validation_loss"] == pytest.approx(repeated["validation_loss"], rel=1e-5)
    assert weighted["validation_accuracy"] == pytest.approx(repeated["validation_accuracy"])


def test_the_validation_accuracy_excludes_jets_of_unknown_flavour(jets, compact):
    def score(jets):
        packs = jettok.PackedJets(jets, compact, split="all", repeat=False, hide_rate=0, turn=False)
        return compute_validation_scores(create_random_model(compact), list(packs))

    jets = jets[jets.flavour != 0][:20]
    has_flavour = np.arange(20) % 4 != 0
    pid = ak.where(
        (ak.local_index(jets.truth.pid) > 0) | has_flavour, jets.truth.pid, 0
    )  # the root's id is the flavour
    mixed = score(ak.with_field(jets, ak.values_astype(pid, np.int32), ["truth", "pid"]))
    assert mixed["validation_jets"] == 20
    assert mixed["validation_accuracy"] == pytest.approx(score(jets[has_flavour])["validation_accuracy"])


@pytest.mark.parametrize("weight", [0, -1, np.nan])
def test_weights_without_a_positive_sum_are_refused(jets, tmp_path, weight):
    shard = store_jets(ak.with_field(jets[:5], np.full(5, weight, float), "weight"), tmp_path / "a.parquet")
    with pytest.raises(jettok.JettokError, match=r"must be positive\. Pass --no-weights"):
        train(shard, tmp_path / "model", RECIPE, Budget(steps=1))


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (Recipe, "config", 5),
        (Recipe, "learning_rate", "0.01"),
        (Recipe, "learning_rate", -1.5),
        (Recipe, "batch_tokens", 0),
        (Recipe, "seed", None),
        (Recipe, "task", ["classify"]),
        (Recipe, "weights", "no"),
        (Budget, "minutes", "5"),
        (Budget, "steps", 2.5),
        (Budget, "steps", True),
        (Budget, "save_minutes", None),
        (jettok.PackLimits, "jets", "8"),
        (train, "paths", 5),
        (train, "out", None),
        (train, "recipe", "tiny"),
        (train, "budget", 10),
        (train, "log", None),
        (train, "report_to", "tensorboard"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(function, name, value):
    defaults = {"paths": "jets", "out": "model", "recipe": RECIPE, "budget": Budget()} if function is train else {}
    with pytest.raises(jettok.JettokError, match=f"^{name} must .*not {re.escape(repr(value))}$"):
        function(**defaults | {name: value})


def test_numpy_settings_become_json_types():
    assert json.dumps([Recipe(seed=np.int64(3)).seed, Budget(np.float32(2)).minutes]) == "[3, 2.0]"


@pytest.mark.parametrize(
    ("init_task", "task", "expected_rate"),
    [
        (None, "classify", 6e-3),
        ("pretrain", "classify", 3e-3),
        ("pretrain", "pretrain", 1e-3),
        ("translate", "classify", 1e-3),
    ],
)
def test_the_default_learning_rate_depends_on_the_initial_task(init_task, task, expected_rate):
    assert Recipe(task=task).get_learning_rate(init_task) == expected_rate
    assert Recipe(task=task, learning_rate=0.5).get_learning_rate(init_task) == 0.5


def test_losses_reach_tensorboard(shards, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(shards, tmp_path, RECIPE, Budget(steps=20), report_to=["tensorboard"])
    (file,) = tmp_path.rglob("events.out.*")
    (logged,) = EventAccumulator(str(file)).Reload().Scalars("train/loss")
    assert logged.step == 20
    assert 1 < logged.value < 20
