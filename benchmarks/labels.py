"""Accuracy against the number of labelled jets: `python -m benchmarks.labels TASK TRAIN TEST WORK_DIRECTORY BACKBONE`.

jettok trains from scratch, from the shipped translator, and from BACKBONE, a checkpoint of `--task pretrain`. Particle
Transformer then gets the same jets, jettok's validation jets included, and the processor time of the slowest run.
WORK_DIRECTORY/labels.png shows every task measured so far. Stored results are not measured again.
"""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import awkward as ak
import numpy as np
import torch
from matplotlib.figure import Figure

import jettok
from benchmarks.particle_transformer import ParticleTransformerPeer, collate_constituents
from benchmarks.peer_features import FEATURE_COUNT
from benchmarks.peer_scores import extract_peer_inputs, read_shards
from jettok.cli.console import load_predictor, silence_transformers
from jettok.cut_flow import CutFlow
from jettok.evaluation.columns import stack_float_columns
from jettok.storage.directory import open_shards
from jettok.storage.shards import write_shard
from jettok.tokenization.codec import encode_jets

# The column that each task reads, and the class index of each value in it.
TASKS = {
    "flavour": ("flavour", {5: 0, 4: 1, 15: 2, 21: 3, 1: 4}),
    "tau": ("flavour", {5: 0, 4: 0, 15: 1, 21: 0, 1: 0}),
    "boosted": ("label", {0: 0, 6: 1, 24: 2, 25: 3}),
}
EPOCHS_BY_JET_COUNT = {1000: 3.0, 7500: 1.5, 30_000: 1.0}
TEST_JET_COUNT = 4000
JETS_PER_STEP = 32
# 0.3M weights suit a budget of minutes better than the published 2M.
PEER_SIZES = {
    "embed_dims": (64, 256, 64),
    "pair_embed_dims": (32, 32),
    "num_heads": 4,
    "num_layers": 4,
    "num_cls_layers": 1,
}
PEER_LEARNING_RATE = 2e-3
MAX_PEER_BATCH_SIZE = 128


def draw_labelled_jets(directory: Path, task: str, jet_count: int) -> ak.Array:
    """Return a random subset with the task's class index as `label`."""
    column, class_by_value = TASKS[task]
    jets = read_shards(directory)
    labels = np.array([class_by_value.get(value, -1) for value in jets[column].tolist()])
    indices = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:jet_count]
    if len(indices) < jet_count:
        sys.exit(f"{directory} has {len(indices):,} jets for the task {task!r}, expected at least {jet_count:,}")
    return ak.to_packed(ak.with_field(jets[indices], labels[indices], "label"))


def iterate_batches(jet_count: int) -> Iterator[np.ndarray]:
    """Yield shuffled indices without end. A small sample gets small batches, so that a short run has enough steps."""
    rng = np.random.default_rng(0)
    batch_size = min(MAX_PEER_BATCH_SIZE, round(jet_count**0.5))
    while True:
        yield from np.array_split(rng.permutation(jet_count), jet_count // batch_size)


def train_peer(jets: ak.Array, class_count: int, cpu_seconds: float) -> tuple[ParticleTransformerPeer, int]:
    """Return the trained peer, and the number of jets that it has seen."""
    torch.manual_seed(0)
    model = ParticleTransformerPeer(FEATURE_COUNT, class_count, **PEER_SIZES).train()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
    start_time = time.process_time()
    inputs = extract_peer_inputs(jets)
    labels = ak.to_numpy(jets["label"])
    batches = iterate_batches(len(jets))
    jets_seen = 0
    while (fraction := (time.process_time() - start_time) / cpu_seconds) < 1:
        optimizer.param_groups[0]["lr"] = PEER_LEARNING_RATE * min(fraction / 0.05, 1, (1 - fraction) / 0.6)
        indices = next(batches)
        batch = collate_constituents(inputs.take(indices), labels[indices])
        torch.nn.functional.cross_entropy(model(batch), batch.tensors["labels"]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        jets_seen += len(indices)
    return model, jets_seen


def measure_task(task: str, train_directory: Path, test_directory: Path, work_directory: Path, backbone: Path) -> None:
    train_jets = draw_labelled_jets(train_directory, task, max(EPOCHS_BY_JET_COUNT))
    test_jets = draw_labelled_jets(test_directory, task, TEST_JET_COUNT)
    test_labels = ak.to_numpy(test_jets["label"])
    class_count = int(test_labels.max()) + 1
    shard_settings = {"jets": open_shards(train_directory)[0].settings["jets"]}
    mean_length = int(encode_jets(jettok.JetTokenizer().token_scheme, train_jets, "reco").counts.mean())
    checkpoints = {"from scratch": None, "from the translator": jettok.pretrained_path(), "pre-trained": str(backbone)}
    for jet_count, epoch_count in EPOCHS_BY_JET_COUNT.items():
        result_path = work_directory / f"{task}-{jet_count}.json"
        if result_path.exists():
            continue
        run_directory = result_path.with_suffix("")
        shutil.rmtree(run_directory, ignore_errors=True)  # a resumed run would invalidate the timing
        run_directory.mkdir(parents=True)
        shard_path = run_directory / "jets.parquet"
        write_shard(shard_path, [(train_jets[:jet_count], CutFlow())], shard_settings)
        budget = jettok.Budget(steps=round(jet_count * epoch_count / JETS_PER_STEP))
        probabilities = {}
        cpu_seconds = 0.0
        for name, checkpoint in checkpoints.items():
            recipe = jettok.Recipe(init=checkpoint, batch_tokens=JETS_PER_STEP * mean_length, task="classify")
            start_time = time.process_time()
            jettok.train(shard_path, run_directory / name, recipe, budget, log=lambda message: None)
            cpu_seconds = max(cpu_seconds, time.process_time() - start_time)
            rows = load_predictor(run_directory / name)(test_jets)
            probabilities[name] = stack_float_columns(rows, [f"p_{index}" for index in range(class_count)])
        peer, jets_seen = train_peer(train_jets[:jet_count], class_count, cpu_seconds)
        probabilities["Particle Transformer"] = peer.predict_probabilities(extract_peer_inputs(test_jets))
        accuracies = {name: float(np.mean(values.argmax(1) == test_labels)) for name, values in probabilities.items()}
        print(f"{task}, {jet_count:,} jets, {cpu_seconds:.0f} s, {jets_seen:,} seen by the peer: {accuracies}")
        result_path.write_text(json.dumps(accuracies))


def plot_results(work_directory: Path) -> None:
    figure = Figure(figsize=(11, 3.7), layout="constrained")
    for task, axes in zip(TASKS, figure.subplots(1, len(TASKS)), strict=True):
        paths = {jet_count: work_directory / f"{task}-{jet_count}.json" for jet_count in EPOCHS_BY_JET_COUNT}
        results = {jet_count: json.loads(path.read_text()) for jet_count, path in paths.items() if path.exists()}
        for name in next(iter(results.values()), ()):
            accuracy = np.array([accuracies[name] for accuracies in results.values()])
            error = np.sqrt(accuracy * (1 - accuracy) / TEST_JET_COUNT)
            axes.errorbar(list(results), accuracy, error, marker="o", markersize=4, capsize=2, label=name)
        axes.set(title=task, xlabel="labelled jets", xscale="log")
        axes.set_xticks(list(paths), [f"{jet_count:,}" for jet_count in paths])
        axes.minorticks_off()
    figure.axes[0].set_ylabel("accuracy")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(work_directory / "labels.png", dpi=100)


if __name__ == "__main__":
    if len(sys.argv) != 6 or sys.argv[1] not in TASKS:
        sys.exit(f"{__doc__}TASK is one of {', '.join(TASKS)}.")
    torch.set_num_threads(1)
    silence_transformers()
    train_directory, test_directory, work_directory, backbone = map(Path, sys.argv[2:])
    measure_task(sys.argv[1], train_directory, test_directory, work_directory, backbone)
    plot_results(work_directory)
