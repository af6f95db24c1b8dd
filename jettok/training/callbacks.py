"""The Trainer callback of `jettok train`: the budget, the schedule, checkpoints, and the check for divergence."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from jettok.data.stream import PackedJets, Position
from jettok.errors import DivergedError
from jettok.training.checkpoints import BudgetUsage, finalize_checkpoint, list_checkpoints, read_usage
from jettok.training.settings import Budget

WARMUP_FRACTION = 0.02  # of the budget, in which the learning rate rises
DECAY_FRACTION = 0.6  # of the budget, in which it falls to zero
INITIAL_RATE_FACTOR = 0.02
LOSS_NAMES = {"loss": "loss", "eval_loss": "validation"}  # Trainer's log keys, and their names in the progress line

StepCallback = Callable[[float, str], None]  # receives the fraction of the budget used and a line of statistics


class BudgetCallback(TrainerCallback):
    """Ends training when the budget is used up, counting what `checkpoint` had used already.

    Ranks sum their clocks, counts and signals after each step, so that all stop, save and set their rates alike.

    Attributes:
        received_signal: Set by this rank's signal handler.
        is_interrupted: Whether any rank has received a signal.
    """

    def __init__(self, budget: Budget, stream: PackedJets, checkpoint: Path | None, progress: StepCallback) -> None:
        self.budget = budget
        self.stream = stream
        self.checkpoint = checkpoint
        self.progress = progress
        self.usage = read_usage(checkpoint) if checkpoint else BudgetUsage()
        self.received_signal = False
        self.is_interrupted = False
        self._first_step = self.usage.steps
        self._seconds_at_last_save = self.usage.seconds
        self._step_start_time = 0.0
        self._step_jet_count = 0
        self._losses: dict[str, float] = {}
        stream.start = Position(*self.usage.position)

    @property
    def used_fraction(self) -> float:
        time_fraction = self.usage.seconds / (60 * self.budget.minutes) if self.budget.minutes else 0
        step_fraction = self.usage.steps / self.budget.steps if self.budget.steps else 0
        return max(time_fraction, step_fraction)

    def get_rate_factor(self, step: int) -> float:
        """For LambdaLR. The schedule follows the budget, since the number of steps in a time limit is unknown."""
        warmup_factor = self.used_fraction / WARMUP_FRACTION + INITIAL_RATE_FACTOR
        decay_factor = (1 - self.used_fraction) / DECAY_FRACTION
        return max(min(warmup_factor, 1.0, decay_factor), 0.0)

    def count_jets(self, model: torch.nn.Module, args: Any, batch: dict[str, Any]) -> None:
        """A forward pre-hook."""
        if model.training:
            self._step_jet_count += batch["source_lengths"].numel()

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._step_start_time = self._step_start_time or time.monotonic()

    def on_pre_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        gradients = [weight.grad for weight in kwargs["model"].parameters() if weight.grad is not None]
        if torch.nn.utils.get_total_norm(gradients).isfinite():
            return
        status = f"the last good checkpoint is {self.checkpoint}" if self.checkpoint else "no checkpoint was saved yet"
        raise DivergedError(
            f"the loss is not finite at step {state.global_step + 1}: {status}. Try a lower --learning-rate"
        )

    def _update_usage(self, args: TrainingArguments, step: int) -> None:
        now = time.monotonic()
        sums = torch.tensor(
            [now - self._step_start_time, self._step_jet_count, self.received_signal], dtype=torch.float64
        )
        if args.world_size > 1:
            sums = sums.to(args.device)
            torch.distributed.all_reduce(sums)
        seconds, jet_count, signal_count = sums.tolist()
        self.usage = BudgetUsage(
            steps=step,
            jets=self.usage.jets + int(jet_count),
            seconds=self.usage.seconds + seconds / args.world_size,
            position=self.stream.get_position((step - self._first_step) * args.world_size),
        )
        self.is_interrupted = signal_count > 0
        self._step_start_time = now
        self._step_jet_count = 0

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._update_usage(args, state.global_step)
        is_save_due = self.usage.seconds - self._seconds_at_last_save >= 60 * self.budget.save_minutes
        control.should_training_stop = self.used_fraction >= 1 or self.is_interrupted
        control.should_save = control.should_training_stop or is_save_due
        control.should_evaluate = is_save_due and not control.should_training_stop and args.do_eval
        statistics = [f"{self.usage.jets:,} jets at {self.usage.jets / self.usage.seconds:,.0f}/s"]
        statistics += [f"{name} {loss:.3f}" for name, loss in self._losses.items()]
        self.progress(min(self.used_fraction, 1), ", ".join(statistics))

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        self._losses |= {name: float(logs[key]) for key, name in LOSS_NAMES.items() if key in logs}

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        checkpoint = Path(args.output_dir or "") / f"checkpoint-{state.global_step}"
        self._seconds_at_last_save = self.usage.seconds
        PartialState().wait_for_everyone()  # Each rank writes its own random state.
        if not state.is_world_process_zero:
            return
        if not torch.nn.utils.get_total_norm(list(kwargs["model"].parameters())).isfinite():
            shutil.rmtree(checkpoint)  # The next step reports the divergence.
            return
        finalize_checkpoint(checkpoint, self.usage)
        # The previous checkpoint stays as a fallback: this one may get damaged, or be about to diverge.
        for old_checkpoint in set(list_checkpoints(checkpoint.parent)) - {checkpoint, self.checkpoint}:
            shutil.rmtree(old_checkpoint)
        self.checkpoint = checkpoint
