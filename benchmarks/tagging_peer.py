"""Particle Transformer at its published size, with the shipped model's jets, optimiser and schedule.

    python -m benchmarks.tagging_peer train POOL OUTPUT_DIRECTORY --deadline UNIX_SECONDS --pace FILE
    python -m benchmarks.tagging_peer score WEIGHTS SHARDS [--detector cms]

`train` runs beside scripts/pretraining/train.py. That script rewrites FILE with the number of jets that it has seen and
the completed fraction of its run. The peer follows the first, and takes its learning rate from the second.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks.particle_transformer import ParticleTransformerPeer, PeerBatch, collate_constituents
from benchmarks.peer_features import FEATURE_COUNT, build_peer_inputs
from jettok.physics.pdg import FLAVOURS
from jettok.training.optimizer import MuonAdamW
from scripts.pretraining.batches import NAMED_DETECTOR_FRACTION, sample_indices
from scripts.pretraining.pool import DETECTORS, JetPool

BATCH_SIZE = 2048
LOADER_WORKER_COUNT = 2
WARMUP_FRACTION = 0.02
DECAY_FRACTION = 0.6
MIN_MUON_DIMENSION = 64  # narrower matrices take input features or give logits
SAVE_INTERVAL_SECONDS = 60
NAMED_DETECTORS = tuple(name for name in DETECTORS if name != "random")


class PeerOptimizer(MuonAdamW):
    """`MuonAdamW` for a model whose matrices have other names than jettok's."""

    def __init__(self, model: torch.nn.Module, learning_rate: float, weight_decay: float) -> None:
        matrices = {"params": [], "muon": True, "weight_decay": weight_decay}
        others = {"params": [], "muon": False, "weight_decay": 0.0}
        for weight in model.parameters():
            is_matrix = weight.ndim == 2 and min(weight.shape) >= MIN_MUON_DIMENSION
            (matrices if is_matrix else others)["params"].append(weight)  # type: ignore[attr-defined]
        torch.optim.AdamW.__init__(self, [matrices, others], learning_rate, betas=(0.9, 0.95), fused=True)


def create_peer() -> ParticleTransformerPeer:
    return ParticleTransformerPeer(FEATURE_COUNT + len(NAMED_DETECTORS) + 1, len(FLAVOURS))


def encode_conditions(detectors: np.ndarray, has_mpi: np.ndarray) -> np.ndarray:
    """Return what jettok's condition tokens say, of shape (jets, conditions), from an array of detector names."""
    return np.column_stack([*(detectors == name for name in NAMED_DETECTORS), has_mpi])


class PoolBatches(torch.utils.data.IterableDataset):
    """An endless stream of batches from a pool that may still be growing. Half the jets have no detector name."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __iter__(self) -> Iterator[PeerBatch]:
        rng = np.random.default_rng(torch.initial_seed())  # differs between loader workers
        while True:
            pool = JetPool(self.directory)
            indices = sample_indices(len(pool), BATCH_SIZE, rng)
            rows = pool.rows[indices]
            detectors = np.where(
                rng.random(len(rows)) < NAMED_DETECTOR_FRACTION, np.array(DETECTORS)[rows["detector"]], ""
            )
            conditions = encode_conditions(detectors, rows["has_mpi"])
            inputs = build_peer_inputs(pool.read_constituents(indices), rows["pt"], rows["eta"], conditions)
            yield collate_constituents(inputs, (rows["flavour"][:, None] == list(FLAVOURS)).argmax(1))


def read_pace(path: Path) -> tuple[float, float] | None:
    """Return the jet count and the completed fraction, or None while the file is missing or being rewritten."""
    fields = path.read_text().split() if path.exists() else []
    return (float(fields[0]), float(fields[1])) if len(fields) == 2 else None


def save_peer(model: torch.nn.Module, output_directory: Path, summary: dict[str, float]) -> None:
    # The batch norms' statistics stay in float32, since a variance can leave float16's range.
    tensors = dict(model.named_buffers()) | {name: weight.half() for name, weight in model.named_parameters()}
    partial_path = output_directory / "peer.partial"
    save_file({name: tensors[name].detach().cpu() for name in model.state_dict()}, partial_path)
    partial_path.replace(output_directory / "peer.safetensors")
    (output_directory / "peer.json").write_text(json.dumps(summary))
    print("peer:", json.dumps(summary), flush=True)


def run_training_step(model: torch.nn.Module, optimizer: PeerOptimizer, batch: PeerBatch) -> torch.Tensor:
    """Update the weights without waiting for the device, and return the loss."""
    labels = batch.tensors["labels"]
    with torch.autocast(labels.device.type, torch.bfloat16, enabled=labels.is_cuda):
        logits = model(batch)
    loss = torch.nn.functional.cross_entropy(logits, labels)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def train_peer(
    pool: Path, output_directory: Path, deadline: float, pace: Path, learning_rate: float, weight_decay: float
) -> None:
    """Train on `pool / "train"` until `deadline` (Unix time), or until the file `pace` reports a completed run."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a graph for each new shape
    output_directory.mkdir(parents=True, exist_ok=True)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = create_peer().to(device).train()
    optimizer = PeerOptimizer(model, learning_rate, weight_decay)
    while read_pace(pace) is None:
        if time.time() > deadline:
            raise SystemExit(f"the pace file {pace} was not written before the deadline")
        time.sleep(0.2)
    loader = torch.utils.data.DataLoader(
        PoolBatches(pool / "train"),
        batch_size=None,
        num_workers=LOADER_WORKER_COUNT,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
    )
    batches = iter(loader)
    summary = {"weight_count": sum(weight.numel() for weight in model.parameters()), "jets_seen": 0, "jets_due": 0.0}
    completed_fraction = 0.0
    mean_loss = torch.full((), np.log(len(FLAVOURS)), device=device)
    next_save_time = time.time() + SAVE_INTERVAL_SECONDS
    while time.time() < deadline and completed_fraction < 1:
        summary["jets_due"], completed_fraction = read_pace(pace) or (summary["jets_due"], completed_fraction)
        if summary["jets_seen"] >= summary["jets_due"]:
            time.sleep(0.02)
            continue
        rate_factor = min(completed_fraction / WARMUP_FRACTION, 1, (1 - completed_fraction) / DECAY_FRACTION)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * max(rate_factor, 0)
        mean_loss.lerp_(run_training_step(model, optimizer, next(batches).to(device)), 0.05)
        summary["jets_seen"] += BATCH_SIZE
        if time.time() > next_save_time:
            save_peer(model, output_directory, summary | {"loss": mean_loss.item()})
            next_save_time += SAVE_INTERVAL_SECONDS
    save_peer(model, output_directory, summary | {"loss": mean_loss.item()})


def score_peer(weights: Path, shards: Path, detector: str | None) -> None:
    """Print the tagging scores on shards of events with multiparton interactions."""
    from benchmarks.peer_scores import extract_peer_inputs, print_tagging_scores, read_shards  # not needed to train

    model = create_peer()
    model.load_state_dict(load_file(weights))
    jets = read_shards(shards)
    conditions = encode_conditions(np.full(len(jets), detector or ""), np.ones(len(jets), bool))
    probabilities = model.predict_probabilities(extract_peer_inputs(jets, conditions))
    print_tagging_scores(jets, probabilities[:, np.flatnonzero(list(FLAVOURS))])  # flavour 0 is unknown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    train = commands.add_parser("train")
    train.set_defaults(command=train_peer)
    train.add_argument("pool", type=Path)
    train.add_argument("output_directory", type=Path)
    train.add_argument("--deadline", type=float, required=True)
    train.add_argument("--pace", type=Path, required=True)
    train.add_argument("--learning-rate", type=float, default=0.003)
    train.add_argument("--weight-decay", type=float, default=0.1)
    score = commands.add_parser("score")
    score.set_defaults(command=score_peer)
    score.add_argument("weights", type=Path)
    score.add_argument("shards", type=Path)
    score.add_argument("--detector", choices=NAMED_DETECTORS)
    arguments = vars(parser.parse_args())
    arguments.pop("command")(**arguments)


if __name__ == "__main__":
    main()
