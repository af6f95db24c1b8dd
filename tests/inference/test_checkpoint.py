"""Damaged and incomplete checkpoints, through the command line and the pipeline."""

import shutil
from pathlib import Path

import awkward as ak
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import pipeline

import jettok
from jettok.inference.checkpoint import load_checkpoint

STORED = Path(__file__).parents[1] / "stored/0.1.0"


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(STORED / "translator", tmp_path / "model")


@pytest.mark.parametrize("damage", ["nan", "missing", "resized"])
def test_damaged_weights_are_refused_by_name(run, model_directory, damage):
    weights_file = model_directory / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(weights_file).items()}
    name = min(name for name in weights if name.endswith("up_proj.weight"))
    tensor = weights.pop(name)
    weights |= {"nan": {name: tensor * torch.nan}, "missing": {}, "resized": {name: tensor.repeat(2, 1)}}[damage]
    save_file(weights, weights_file, {"format": "pt"})
    for command in ("predict", "evaluate"):
        assert name in run(command, STORED / "simulated", "--model", model_directory, "--out", "out", fails=True)
        assert not Path("out").exists()
    with pytest.raises(ValueError, match=name):
        pipeline("jet-to-tree", model=str(model_directory))


def test_the_generation_config_is_optional(run, model_directory):
    (model_directory / "generation_config.json").unlink()
    assert "Predicted" in run("show", STORED / "simulated", "--model", model_directory, "--beams", 1)
    rows = pipeline("jet-to-tree", model=str(model_directory))(STORED / "simulated", samples=0)
    assert ak.all(ak.num(rows.tree) > 0)


def test_pickled_weights_are_never_loaded(model_directory):
    weights_file = model_directory / "model.safetensors"
    torch.save(load_file(weights_file), model_directory / "pytorch_model.bin")
    weights_file.unlink()
    with pytest.raises(jettok.JettokError, match="cannot load the model"):
        load_checkpoint(model_directory)


def test_a_name_that_is_no_checkpoint_is_explained(tmp_path):
    for name, message in ((3, "not 3"), (tmp_path, "no config.json"), (tmp_path / "absent", "no such directory")):
        with pytest.raises(jettok.JettokError, match=message):
            load_checkpoint(name)
