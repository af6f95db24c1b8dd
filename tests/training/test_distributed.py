"""Training on two ranks, over the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from jettok.training import train as training
from jettok.training.settings import Budget, Recipe

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
TORCHRUN += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
TRAINER_EXAMPLE = Path(__file__).parents[2] / "examples/train_with_trainer.py"


def load_weights(directory):
    return load_file(directory / "model.safetensors")


def make_train_command(shards, directory, *options):
    return "-m", "jettok", "train", shards, "--out", directory, "--config", "tiny", "--batch-tokens", 512, *options


def start_ranks(*arguments, launcher=TORCHRUN):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen([*map(str, [*launcher, *arguments])], env=environment, stdout=subprocess.PIPE, text=True)


def run_ranks(*arguments, launcher=TORCHRUN):
    process = start_ranks(*arguments, launcher=launcher)
    output, _ = process.communicate(timeout=280)
    assert process.returncode == 0
    return output


def test_two_ranks_make_the_update_of_one_process_with_two_packs(shards, tmp_path, monkeypatch):
    """So the ranks get different packs, although they share one shard."""
    shard = min(shards.glob("*.parquet"))
    create_training_arguments = training.create_training_arguments

    def create_arguments_with_two_packs(*parameters):
        arguments = create_training_arguments(*parameters)
        arguments.per_device_train_batch_size = 2
        return arguments

    output = run_ranks(*make_train_command(shard, tmp_path / "two", "--steps", 3))
    monkeypatch.setattr(training, "create_training_arguments", create_arguments_with_two_packs)
    results = training.train(shard, tmp_path / "one", Recipe("tiny", batch_tokens=512), Budget(steps=3))
    assert output.count(f"trained on {results['jets']} jets in 3 steps") == 1
    torch.testing.assert_close(load_weights(tmp_path / "two"), load_weights(tmp_path / "one"), atol=2e-4, rtol=1e-3)


@pytest.mark.full
def test_two_ranks_stop_together_at_the_time_limit(shards, tmp_path):
    options = ("--minutes", 0.05, "--save-minutes", 0.02, "--task", "classify")
    assert "the model is in" in run_ranks(*make_train_command(shards, tmp_path, *options))


@pytest.mark.full
def test_two_ranks_resume_after_a_kill_during_a_save(shards, tmp_path):
    options = ("--steps", 12, "--save-minutes", 0)
    run_ranks(*make_train_command(shards, tmp_path / "expected", *options))
    command = make_train_command(shards, tmp_path / "killed", *options)
    process = start_ranks(*command)
    checkpoint = tmp_path / "killed/checkpoints/checkpoint-6"
    while not checkpoint.exists():
        assert process.poll() is None
        time.sleep(0.001)
    for rank_pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
        os.kill(int(rank_pid), signal.SIGKILL)
    assert process.wait(60) != 0
    assert not (checkpoint / "spent.json").exists()
    assert "resuming from step 5" in run_ranks(*command)
    weights, expected = (load_weights(tmp_path / name) for name in ("killed", "expected"))
    torch.testing.assert_close(weights, expected, atol=1e-6, rtol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("launcher_name", ["torchrun", "accelerate"])
def test_the_command_and_the_trainer_example_run_under_each_launcher(shards, tmp_path, launcher_name):
    launcher = TORCHRUN
    if launcher_name == "accelerate":  # Without GPUs or MPI, only --multi_gpu makes it start several processes.
        with socket.create_server(("127.0.0.1", 0)) as server:
            _, free_port = server.getsockname()
        launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
        launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port]
    run_ranks(TRAINER_EXAMPLE, shards, tmp_path / "example", "--steps", 2, launcher=launcher)
    run_ranks(*make_train_command(shards, tmp_path / "run", "--steps", 2), launcher=launcher)
    assert load_weights(tmp_path / "example")
    assert json.loads((tmp_path / "run/checkpoints/run.json").read_text())["ranks"] == 2


@pytest.mark.full
def test_the_trainer_example_starts_when_the_first_rank_is_late(shards, tmp_path):
    """Trainer creates its output directory on that rank alone."""
    (tmp_path / "late.py").write_text(
        "import os, runpy, time, jettok\n"
        "collator = jettok.PackingCollator\n"
        "jettok.PackingCollator = lambda *args: time.sleep(5 * (os.environ['RANK'] == '0')) or collator(*args)\n"
        f"runpy.run_path({str(TRAINER_EXAMPLE)!r}, run_name='__main__')\n"
    )
    run_ranks(tmp_path / "late.py", shards, tmp_path / "out", "--steps", 1)
    assert load_weights(tmp_path / "out")


@pytest.mark.full
def test_sharded_weights_get_the_gradients_of_unsharded_ones(shards):
    assert "the gradients agree" in run_ranks(Path(__file__).with_name("sharded_step.py"), shards)
