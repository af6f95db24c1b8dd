import shutil
import subprocess
import sys

import numpy as np
import pytest


def measure_peak_gigabytes(*arguments):
    """Run a command and read its VmHWM on Linux. A child's ru_maxrss would start at its parent's."""
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    command = [sys.executable, "-c", f"{report}; from jettok.cli.main import main; main()", *map(str, arguments)]
    return int(subprocess.check_output(command, text=True).split("VmHWM:")[1].split()[0]) / 1e6


def measure_commands(directory, scale, shards, checkpoint):
    """The peak memory of each command, on inputs whose size is proportional to `scale`."""
    shard_directory = directory / "jets"
    shard_directory.mkdir(parents=True)
    for name, shape in (("large", (20_000 * scale, 30, 3)), ("small", (2100 * scale, 3, 3))):
        np.savez(directory / f"{name}.npz", a=np.random.default_rng(0).normal([9, 0, 0], [1, 0.1, 0.1], shape))
    for copy_index in range(100 * scale):
        for shard in shards.glob("*.parquet"):
            (shard_directory / f"{copy_index}-{shard.name}").hardlink_to(shard)
    test_shards = sorted(shard_directory.iterdir())[: 15 * scale]
    columns = ["--columns", "pt,eta,phi"]
    arguments_by_command = {
        "convert": [directory / "large.npz", *columns, "--workers", 1],
        "train": [shard_directory, "--config", "tiny", "--steps", 30],
        "predict": [directory / "small.npz", *columns, "--model", checkpoint, "--samples", 2],
        "evaluate": [*test_shards, "--model", checkpoint, "--samples", 0, "--shifted-jets", 0],
    }
    return {
        command: measure_peak_gigabytes(command, *arguments, "--out", directory / command)
        for command, arguments in arguments_by_command.items()
    }


@pytest.mark.full
def test_peak_memory_is_constant_when_the_input_grows_tenfold(shards, checkpoint, tmp_path):
    from transformers import AutoConfig, GenerationConfig

    checkpoint = shutil.copytree(checkpoint, tmp_path / "model")
    GenerationConfig.from_pretrained(checkpoint, max_length=60).save_pretrained(checkpoint)  # this model tends to loop
    config = AutoConfig.from_pretrained(checkpoint)
    del config.trained_on["event_ranges"]  # or evaluate would refuse the shards, which are the training jets
    config.save_pretrained(checkpoint)
    small_peaks = measure_commands(tmp_path / "small", 1, shards, checkpoint)
    large_peaks = measure_commands(tmp_path / "large", 10, shards, checkpoint)
    print("peak GB:", small_peaks, large_peaks)
    for command, peak in large_peaks.items():
        assert peak < min(1.3 * small_peaks[command], 2), command
