"""Resuming `jettok train` after a crash, a signal, damage, or with a larger budget."""

import json
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import jettok
from jettok.training.checkpoints import find_damage
from jettok.training.settings import Budget, Recipe
from jettok.training.train import train

RECIPE = Recipe("tiny", batch_tokens=512)
BUDGET = Budget(steps=8, save_minutes=0)


def assert_same_weights(directory, expected_directory):
    weights, expected = (load_file(path / "model.safetensors") for path in (directory, expected_directory))
    torch.testing.assert_close(weights, expected, atol=1e-6, rtol=1e-5)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture(scope="module")
def finished_run(shards, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    train(shards, directory, RECIPE, BUDGET)
    return directory


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")


def test_a_resumed_run_equals_an_uninterrupted_one(shards, finished_run, tmp_path):
    def crash(fraction, statistics):
        if fraction > 0.6:
            raise MemoryError

    with pytest.raises(MemoryError):
        train(shards, tmp_path, RECIPE, BUDGET, progress=crash)
    (tmp_path / "checkpoints/checkpoint-7").mkdir()  # as a kill during a save leaves it
    with pytest.raises(jettok.JettokError, match=r"other settings \(seed\)"):
        train(shards, tmp_path, replace(RECIPE, seed=1), BUDGET)
    messages = []
    results = train(shards, tmp_path, RECIPE, BUDGET, messages.append)
    assert results["jets"] == json.loads((finished_run / "train_results.json").read_text())["jets"]
    assert "resuming from step 4" in messages
    assert_same_weights(tmp_path, finished_run)


def test_a_damaged_checkpoint_falls_back_to_the_previous_one(shards, finished_run, run_copy):
    (run_copy / "checkpoints/checkpoint-8/optimizer.pt").write_bytes(b"")
    messages = []
    train(shards, run_copy, RECIPE, BUDGET, messages.append)
    assert any(message.endswith("optimizer.pt is damaged; falling back to checkpoint-7") for message in messages)
    assert "resuming from step 7" in messages
    assert_same_weights(run_copy, finished_run)


@pytest.mark.parametrize("name", ["optimizer.pt", "scheduler.pt", "model.safetensors", "trainer_state.json"])
@pytest.mark.parametrize("damage", ["missing", "empty", "flipped bit", "truncated without checksums"])
def test_damage_to_a_checkpoint_is_found(run_copy, name, damage):
    checkpoint = run_copy / "checkpoints/checkpoint-8"
    file = checkpoint / name
    if damage == "truncated without checksums":
        (checkpoint / "checksums.json").unlink()
    assert find_damage(checkpoint) is None
    if damage == "missing":
        file.unlink()
    elif damage == "flipped bit":
        flip_a_bit(file)
    else:
        file.write_bytes(b"" if damage == "empty" else file.read_bytes()[:-100])
    assert file.suffix in find_damage(checkpoint)


def test_a_run_without_an_intact_checkpoint_is_refused_and_kept(shards, run_copy):
    for step in (7, 8):
        flip_a_bit(run_copy / f"checkpoints/checkpoint-{step}/optimizer.pt")
    files = sorted(run_copy.rglob("*"))
    with pytest.raises(jettok.JettokError, match=r"checkpoint-8: optimizer\.pt is damaged, and no earlier"):
        train(shards, run_copy, RECIPE, Budget(steps=9))
    assert sorted(run_copy.rglob("*")) == files


def test_an_extended_run_never_leaves_the_earlier_model_in_place(shards, finished_run, run_copy):
    def send_sigterm(fraction, statistics):
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        train(shards, run_copy, RECIPE, Budget(steps=50), progress=send_sigterm)
    assert not {"config.json", "model.safetensors", "train_results.json"} & {path.name for path in run_copy.iterdir()}
    assert_same_weights(run_copy / "checkpoints/previous-model", finished_run)
    assert jettok.JetTokenizer.from_pretrained(run_copy / "checkpoints/previous-model").definition
    assert train(shards, run_copy, RECIPE, Budget(steps=10))["steps"] == 10
    assert_same_weights(run_copy, run_copy / "checkpoints/checkpoint-10")
    assert not (run_copy / "checkpoints/previous-model").exists()


def test_a_resumed_run_keeps_its_architecture_when_the_defaults_change(shards, run_copy, monkeypatch):
    expected_width = json.loads((run_copy / "config.json").read_text())["hidden_size"]
    create_config = jettok.JetTreeConfig.named
    monkeypatch.setattr(jettok.JetTreeConfig, "named", lambda name, tokenizer: create_config("small", tokenizer))
    assert train(shards, run_copy, RECIPE, Budget(steps=9))["steps"] == 9
    assert json.loads((run_copy / "config.json").read_text())["hidden_size"] == expected_width


def test_a_run_from_another_init_with_the_same_name_is_refused(shards, checkpoint, finished_run, tmp_path):
    first = shutil.copytree(checkpoint, tmp_path / "first/model")
    second = shutil.copytree(finished_run, tmp_path / "second/model")
    train(shards, tmp_path / "tuned", Recipe(init=first, batch_tokens=512), Budget(steps=1))
    with pytest.raises(jettok.JettokError, match=r"other settings \(init\)"):
        train(shards, tmp_path / "tuned", Recipe(init=second, batch_tokens=512), Budget(steps=2))


def test_a_users_models_and_copies_are_not_removed(shards, run_copy):
    checkpoints = run_copy / "checkpoints"
    shutil.copytree(checkpoints / "checkpoint-8", checkpoints / "checkpoint-8-keep")
    train(shards, run_copy, RECIPE, Budget(steps=11, save_minutes=0))
    weights = (run_copy / "model.safetensors").read_bytes()
    for step in (10, 11):
        shutil.rmtree(checkpoints / f"checkpoint-{step}")
    for recipe, reason in ((RECIPE, "no checkpoint to resume"), (Recipe("small"), "other settings")):
        with pytest.raises(jettok.JettokError, match=reason):
            train(shards, run_copy, recipe, Budget(steps=1))
    assert (run_copy / "model.safetensors").read_bytes() == weights
    assert {path.name for path in checkpoints.iterdir()} == {"checkpoint-8-keep", "run.json"}


def test_a_repeated_sigterm_lets_the_run_save(shards, tmp_path):
    def send_sigterm_twice(fraction, statistics):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        train(shards, tmp_path, RECIPE, Budget(steps=50), progress=send_sigterm_twice)
    assert [file.parent.name for file in tmp_path.glob("checkpoints/*/spent.json")] == ["checkpoint-2"]
