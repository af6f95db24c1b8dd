"""Shared fixtures. torch is imported only by those that need it, so that the other tests start quickly."""

import os
import sys
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ.pop("PYTHIA8DATA", None)  # it may name another version's data, and `checker` creates its own Pythia

import awkward as ak
import numpy as np
import pytest
from hypothesis import settings
from writers import generate_pythia_events, make_delphes_branches, write_tree

import jettok
from jettok.cli.main import main
from jettok.jets.definition import JetDefinition
from jettok.simulation.processes import Simulation
from jettok.storage.directory import open_shards
from jettok.storage.shard_builder import simulate_shards
from jettok.training.settings import Budget, Recipe

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="full sample sizes, slow tests and external programs")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow_items = [item for item in items if item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=slow_items)
        items[:] = [item for item in items if item not in slow_items]


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def real_files():
    """The directory of files written by other programs, which are not part of the project."""
    directory = Path(os.environ.get("JETTOK_REAL_FILES", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("set JETTOK_REAL_FILES to a directory of real input files")
    return directory


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jets") / "é [1]"  # not ASCII, and a glob pattern
    simulate_shards(directory, Simulation(600, seed=11), JetDefinition())
    return directory


def read_shards(directory):
    return ak.concatenate([batch for shard in open_shards(directory) for batch in shard.read()])


@pytest.fixture(scope="session")
def jets(shards):
    """The jets of `shards`, shuffled so that any slice has all flavours."""
    stored_jets = read_shards(shards)
    return ak.to_packed(stored_jets[np.random.default_rng(0).permutation(len(stored_jets))])


@pytest.fixture(scope="session")
def many_jets(full, jets, tmp_path_factory):
    if not full:
        return jets
    directory = tmp_path_factory.mktemp("many")
    simulate_shards(directory, Simulation(20_000, seed=12), JetDefinition())
    return read_shards(directory)


@pytest.fixture(scope="session", params=["compact", "verbose"])
def tokenizer(request):
    return jettok.JetTokenizer(request.param)


@pytest.fixture(scope="session")
def compact():
    return jettok.JetTokenizer()


def create_random_model(tokenizer, seed=0):
    import torch

    torch.manual_seed(seed)
    config = jettok.JetTreeConfig(hidden_size=32, intermediate_size=64, tokens=tokenizer.definition)
    return jettok.JetTreeForConditionalGeneration(config).eval()


@pytest.fixture
def model(tokenizer):
    return create_random_model(tokenizer)


@pytest.fixture(scope="session")
def checkpoint(shards, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    jettok.train(shards, directory, Recipe("tiny", batch_tokens=1024, learning_rate=0.01), Budget(steps=150))
    return directory


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in `tmp_path`. Returns its stdout, or with `fails` its error line."""

    def run_command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["jettok", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        exit_code = exit_info.value.code
        if not fails:
            assert not exit_code, exit_code
            return capsys.readouterr().out
        assert isinstance(exit_code, str), exit_code
        assert exit_code.startswith("error: ")
        assert "\n" not in exit_code
        return exit_code

    monkeypatch.chdir(tmp_path)
    return run_command


@pytest.fixture(scope="session")
def delphes_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("my données") / "bb.root"
    write_tree(path, "Delphes", make_delphes_branches(generate_pythia_events("bb", 10)))
    return path
