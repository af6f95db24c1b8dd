import json
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import awkward as ak
import numpy as np
import pytest
from conftest import read_shards

import jettok

JETTOK = [sys.executable, "-m", "jettok"]
DASK = [sys.executable, "-m", "dask"]
TIMEOUT = 180  # seconds


@pytest.fixture(scope="module")
def convert_arguments(tmp_path_factory):
    """A command that converts eight files, each of which takes long enough to be interrupted."""
    directory = tmp_path_factory.mktemp("arrays")
    for seed in range(8):
        np.save(directory / f"{seed}.npy", np.random.default_rng(seed).normal([9, 0, 0], [1, 0.1, 0.1], (4000, 30, 3)))
    return ["convert", directory, "--columns", "pt,eta,phi"]


def read_shard_bytes(directory):
    return {file.name: file.read_bytes() for file in directory.glob("*.parquet")}


def get_modification_times(directory):
    return {file.stat().st_mtime_ns for file in directory.glob("*.parquet")}


def get_saved_steps(run_directory):
    return [json.loads(file.read_text())["steps"] for file in run_directory.glob("checkpoints/*/spent.json")]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def start_process(*command, **options):
    """The process is killed at the end of the block."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_convert_resumes_after_a_kill_and_a_full_disk(run, convert_arguments, tmp_path):
    run(*convert_arguments, "--out", "expected", "--workers", 1)
    output_directory = tmp_path / "interrupted"
    staging_directory = output_directory / ".unfinished"
    with start_process(*JETTOK, *convert_arguments, "--out", output_directory, "--workers", 2):
        wait_until(lambda: len(list(staging_directory.glob("*.parquet"))) >= 2)
    staged_times = get_modification_times(staging_directory)
    assert not read_shard_bytes(output_directory)
    assert "not finished" in run("train", output_directory, "--out", "model", fails=True)

    full_disk_run = subprocess.run(
        [*JETTOK, *convert_arguments, "--out", output_directory, "--workers", "1"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
    )
    assert full_disk_run.returncode == 1
    assert len(full_disk_run.stderr.splitlines()) == 1, full_disk_run.stderr

    run(*convert_arguments, "--out", output_directory)
    assert read_shard_bytes(output_directory) == read_shard_bytes(tmp_path / "expected")
    assert staged_times <= get_modification_times(output_directory)
    assert len(read_shards(output_directory)) == 32_000


def test_dask_cluster_that_loses_a_worker_gives_the_same_shards(
    run, convert_arguments, delphes_file, checkpoint, tmp_path
):
    run(*convert_arguments, "--out", "local", "--workers", 1)
    scheduler_file = tmp_path / "scheduler.json"
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    options += ["--scheduler-file", scheduler_file]
    worker_command = [*DASK, "worker", *options, "--no-nanny", "--nthreads", 1]
    with (
        start_process(*DASK, "scheduler", *options, "--port", 0),
        start_process(*worker_command, cwd="/") as first_worker,
    ):
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        with start_process(*JETTOK, *convert_arguments, "--out", "cluster", "--scheduler", address) as client:
            wait_until(lambda: list((tmp_path / "cluster/.unfinished").glob("*.parquet")))
            first_worker.kill()
            with start_process(*worker_command, cwd="/"):
                assert client.wait(TIMEOUT) == 0
                run("predict", delphes_file, "--model", checkpoint, "--out", "p.parquet", "--scheduler", address)
    assert len(ak.from_parquet("p.parquet")) == len(jettok.read_jets(delphes_file))
    assert read_shard_bytes(tmp_path / "cluster") == read_shard_bytes(tmp_path / "local")


def test_sigint_saves_a_checkpoint(shards, tmp_path):
    command = [*JETTOK, "train", shards, "--out", tmp_path, "--config", "tiny", "--save-minutes", 0.01]
    with start_process(*command) as process:
        wait_until(lambda: get_saved_steps(tmp_path))
        first_step = max(get_saved_steps(tmp_path))
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert max(get_saved_steps(tmp_path)) > first_step
