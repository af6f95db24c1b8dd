"""Train the shipped models on a pool of jets that simulator processes fill meanwhile. The same command resumes.

python -m scripts.pretraining.train WORK_DIRECTORY --minutes 20 --sizes small base

All sizes train on the same batches, and end as checkpoints in WORK_DIRECTORY/SIZE. The defaults suit the device.
A further stage takes a new WORK_DIRECTORY and `--init` with the checkpoints of the stage before.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from jettok.modeling.configuration_jet_tree import SIZES, JetTreeConfig
from jettok.modeling.features.tensors import to_tensors
from jettok.modeling.layers.blocks import FeedForward, SelfAttention
from jettok.modeling.modeling_jet_tree import JetTreeForConditionalGeneration
from jettok.training.optimizer import MuonAdamW
from scripts.pretraining.batches import PoolBatches, compute_pool_features, restore_features
from scripts.pretraining.checkpoints import save_checkpoint
from scripts.pretraining.pool import JetPool, count_jets

LEARNING_RATES = {"tiny": 0.005, "small": 0.004, "base": 0.003, "large": 0.002, "xl": 0.0015}
WEIGHT_DECAY = 0.1
TAG_WEIGHT = 10.0
EXTRA_TAU_WEIGHT = 3.0
WARMUP_FRACTION = 0.02
DECAY_FRACTION = 0.6
MIN_POOL_BATCHES = 10
SAVE_INTERVAL_SECONDS = {"cuda": 90, "cpu": 900}  # each save includes a validation pass
VALIDATION_SIMULATION_SECONDS = 60
MAX_VALIDATION_JETS = 4096


@contextmanager
def run_simulators(pool_directory: Path, process_count: int, seconds: float) -> Iterator[None]:
    """Fill the pool at the lowest priority, so that the simulators take only the cores that training leaves idle."""
    durations = [("train", seconds)] * process_count
    if process_count and not count_jets(pool_directory / "validation"):
        durations.append(("validation", VALIDATION_SIMULATION_SECONDS))
    with ExitStack() as stack:
        for split, duration in durations:
            command = [sys.executable, "-m", "scripts.pretraining.simulate", str(pool_directory), "--split", split]
            command += ["--seed", str(secrets.randbits(63)), "--seconds", str(duration)]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(process.terminate)
            os.setpriority(os.PRIO_PROCESS, process.pid, 19)
        yield


def create_model(size: str, init: Path | None, device: torch.device, compiles: bool) -> JetTreeForConditionalGeneration:
    """`init` is a checkpoint of the same size. If it has no direct heads, they start from random weights."""
    torch.manual_seed(0)
    model: Any = JetTreeForConditionalGeneration(JetTreeConfig.named(size, tag_weight=TAG_WEIGHT))
    if init:
        weights = {name: weight for name, weight in model.state_dict().items() if name.startswith("direct_heads.")}
        weights |= JetTreeForConditionalGeneration.from_pretrained(init).state_dict()
        model.load_state_dict({name: weight for name, weight in weights.items() if ".refinement." not in name})
    for module in model.to(device).modules() if compiles else ():  # these hold most of the memory traffic
        if isinstance(module, FeedForward):
            module.compile(dynamic=True)
        elif isinstance(module, SelfAttention):
            module.project_heads = torch.compile(module.project_heads, dynamic=True)  # type: ignore[method-assign]
    return model.to(device).train()


def compute_loss(model: Any, features: dict) -> torch.Tensor:
    token_count = len(features["labels"]["positions"])
    with torch.autocast(model.device.type, torch.bfloat16, enabled=model.device.type == "cuda"):
        loss = model(features=features, num_items_in_batch=token_count).loss
        if taus := features.get("taus"):
            mode_logits, _ = model.direct_heads.score_jets(model.model.encode_features(taus))
            loss = loss + EXTRA_TAU_WEIGHT * cross_entropy(mode_logits, taus["modes"], reduction="sum") / token_count
    return loss


class TrainingRun:
    """The models, their optimisers, and the progress so far."""

    def __init__(self, directory: Path, models: dict[str, Any], learning_rate_factor: float) -> None:
        sizes = list(models)
        device = models[sizes[0]].device
        self.directory = directory
        self.device = device
        self.models = models
        self.optimizers = {
            size: MuonAdamW(models[size], learning_rate_factor * LEARNING_RATES[size], WEIGHT_DECAY) for size in sizes
        }
        self.losses = {size: torch.zeros((), device=device) for size in sizes}  # moving averages
        self.progress = {"steps": 0, "jets": 0, "seconds": 0.0, "loader_wait_seconds": 0.0, "skipped_updates": 0}
        if (directory / "state.pt").exists():
            state = torch.load(directory / "state.pt", map_location=device, weights_only=True)
            self.progress = state["progress"]
            for size in sizes:
                self.models[size].load_state_dict(state["models"][size])
                self.optimizers[size].load_state_dict(state["optimizers"][size])

    def run_step(self, features: dict, completed_fraction: float) -> None:
        rate_factor = min(completed_fraction / WARMUP_FRACTION + 0.02, 1, (1 - completed_fraction) / DECAY_FRACTION)
        gradient_norms = {}
        for size, model in self.models.items():
            loss = compute_loss(model, features)
            loss.backward()
            self.losses[size].lerp_(loss.detach().nan_to_num(), 0.02)
            gradient_norms[size] = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for size, optimizer in self.optimizers.items():
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * rate_factor
            if gradient_norms[size].isfinite():
                optimizer.step()
            else:
                self.progress["skipped_updates"] += 1
            optimizer.zero_grad()
        self.progress["steps"] += 1
        self.progress["jets"] += len(features["source"]["nodes"]["mask"])

    @torch.no_grad()
    @torch.compiler.set_stance("force_eager")
    def compute_validation_losses(self) -> dict[str, float]:
        """The plain cross-entropy per token, without detector names."""
        pool = JetPool(self.directory / "pool" / "validation")
        indices = np.arange(len(pool))[:: len(pool) // MAX_VALIDATION_JETS + 1]
        losses = dict.fromkeys(self.models, 0.0)
        for batch in np.array_split(indices, len(indices) // 512 + 1) if len(indices) else ():
            scheme = next(iter(self.models.values())).config.token_scheme
            features = to_tensors(compute_pool_features(scheme, pool, batch, np.zeros(len(batch), bool)), self.device)
            fraction = pool.rows["target_length"][batch].sum() / pool.rows["target_length"][indices].sum()
            for size, model in self.models.items():
                losses[size] += float(compute_loss(model.eval(), features).item() * fraction)
                model.train()
        return losses if len(indices) else {}

    def save_state(self) -> None:
        state = {
            "progress": self.progress,
            "models": {size: model.state_dict() for size, model in self.models.items()},
            "optimizers": {size: optimizer.state_dict() for size, optimizer in self.optimizers.items()},
        }
        torch.save(state, self.directory / "state.partial")
        (self.directory / "state.partial").replace(self.directory / "state.pt")
        pool = JetPool(self.directory / "pool" / "train")
        validation_losses = self.compute_validation_losses()
        for size, model in self.models.items():
            results = self.progress | {"pool_jets": len(pool), "training_loss": self.losses[size].item()}
            results["validation_loss"] = validation_losses.get(size)
            print(size, json.dumps(results), flush=True)
            save_checkpoint(model, self.directory / size, pool, results)


def train_models(run: TrainingRun, seconds: float, batch_size: int, loader_count: int) -> None:
    """Train until `run` has used `seconds` in all. `pace.txt` lets benchmarks/tagging_peer.py keep step."""
    pool_directory = run.directory / "pool" / "train"
    while count_jets(pool_directory) < MIN_POOL_BATCHES * batch_size:
        time.sleep(0.5)
    dataset = PoolBatches(pool_directory, next(iter(run.models.values())).config.token_scheme, batch_size)
    # This compiles the kernels once, before the loader's workers fork and the clock starts.
    batch = next(iter(dataset))
    run.run_step(restore_features(batch, run.device), min(run.progress["seconds"] / seconds, 1))
    torch.manual_seed(run.progress["steps"])
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=None,
        num_workers=loader_count,
        pin_memory=run.device.type == "cuda",
        multiprocessing_context="fork" if loader_count else None,
    )
    batches = iter(loader)
    start_time = time.monotonic() - run.progress["seconds"]
    next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS[run.device.type]
    while (step_start_time := time.monotonic()) < start_time + seconds:
        batch = next(batches)
        run.progress["loader_wait_seconds"] += time.monotonic() - step_start_time
        completed_fraction = (step_start_time - start_time) / seconds
        run.run_step(restore_features(batch, run.device), completed_fraction)
        run.progress["seconds"] = time.monotonic() - start_time
        (run.directory / "pace.txt").write_text(f"{run.progress['jets']} {completed_fraction}")
        if step_start_time > next_save_time:
            run.save_state()
            next_save_time += SAVE_INTERVAL_SECONDS[run.device.type]
    (run.directory / "pace.txt").write_text(f"{run.progress['jets']} 1")
    run.save_state()


def main() -> None:
    has_gpu = torch.cuda.is_available()
    core_count = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="WORK_DIRECTORY")
    parser.add_argument("--minutes", type=float, required=True, help="of training, over all starts")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["small"])
    parser.add_argument("--init", nargs="+", type=Path, default=[], help="starting checkpoints for the first sizes")
    parser.add_argument("--learning-rate-factor", type=float, default=1.0, help="multiplies each size's rate")
    parser.add_argument("--batch-size", type=int, default=2048 if has_gpu else 128, help="jets")
    parser.add_argument("--simulators", type=int, default=max(core_count - 2, 1), help="processes that fill the pool")
    parser.add_argument("--loaders", type=int, default=core_count // 3 if has_gpu else 0)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=has_gpu)
    arguments = parser.parse_args()

    torch.set_num_threads(1 if has_gpu else max(core_count - arguments.simulators, 1))
    arguments.directory.mkdir(parents=True, exist_ok=True)
    seconds = 60 * arguments.minutes
    with run_simulators(arguments.directory / "pool", arguments.simulators, seconds + 600):
        device = torch.device("cuda" if has_gpu else "cpu")
        models = {
            size: create_model(size, init, device, arguments.compile)
            for size, init in zip_longest(arguments.sizes, arguments.init)
        }
        run = TrainingRun(arguments.directory, models, arguments.learning_rate_factor)
        train_models(run, seconds, arguments.batch_size, arguments.loaders)


if __name__ == "__main__":
    main()
