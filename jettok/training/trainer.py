"""Configures and runs transformers' stock Trainer on packed jets."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from jettok.data.collator import PackingCollator
from jettok.data.stream import Pack
from jettok.errors import JettokError
from jettok.tokenization.tokenizer import JetTokenizer
from jettok.training.callbacks import BudgetCallback
from jettok.training.optimizer import MuonAdamW


@contextmanager
def _defer_interrupts(callback: BudgetCallback) -> Iterator[None]:
    """Let SIGINT or SIGTERM finish the step and save a checkpoint. A second SIGINT interrupts at once."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    original_handlers = {number: signal.getsignal(number) for number in signal_numbers}

    def restore_handlers() -> None:
        for number, handler in original_handlers.items():
            signal.signal(number, handler)

    def handle_signal(number: int, frame: Any) -> None:
        callback.received_signal = True
        if number == signal.SIGINT:  # SIGTERM may come twice: from the batch system, and forwarded by torchrun.
            restore_handlers()

    for number in signal_numbers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()
    if callback.is_interrupted or callback.received_signal:
        raise KeyboardInterrupt


def create_training_arguments(
    checkpoints_directory: Path, seed: int, has_validation: bool, report_to: Sequence[str]
) -> TrainingArguments:
    """Under torchrun or accelerate, this also initializes the process group."""
    available_loggers = get_available_reporting_integrations()
    for logger in report_to:
        if logger not in available_loggers:
            raise JettokError(f"cannot report to {logger!r}: it is not installed, or transformers does not know it")
    has_gpu = torch.cuda.is_available()
    arguments = TrainingArguments(
        output_dir=str(checkpoints_directory),
        # `BudgetCallback` decides when to stop, save and evaluate, and where the stream resumes.
        max_steps=2**31 - 1,
        save_strategy="no",
        ignore_data_skip=True,
        do_eval=has_validation,
        prediction_loss_only=True,
        logging_steps=20,
        report_to=list(report_to),
        disable_tqdm=True,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        accelerator_config={"dispatch_batches": False},
        ddp_find_unused_parameters=False,
        dataloader_pin_memory=has_gpu,
        bf16=has_gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        use_cpu=not has_gpu,
        seed=seed,
    )
    if arguments.n_gpu > 1:
        raise JettokError(
            f"for {arguments.n_gpu} GPUs, run `torchrun --nproc-per-node gpu -m jettok train ...`; "
            "or choose one with CUDA_VISIBLE_DEVICES"
        )
    return arguments


def run_trainer(
    model: Any,
    tokenizer: JetTokenizer,
    arguments: TrainingArguments,
    validation_packs: list[Pack],
    callback: BudgetCallback,
    learning_rate: float,
) -> None:
    """Train `model` in place on the callback's stream, resuming from the callback's checkpoint."""
    optimizer = MuonAdamW(model.to(arguments.device), learning_rate)
    trainer = Trainer(
        model,
        arguments,
        PackingCollator(tokenizer),
        callback.stream,
        validation_packs or None,
        processing_class=tokenizer,
        callbacks=[callback],
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, callback.get_rate_factor)),
    )
    trainer.remove_callback(PrinterCallback)
    with model.register_forward_pre_hook(callback.count_jets, with_kwargs=True), _defer_interrupts(callback):
        trainer.train(resume_from_checkpoint=str(callback.checkpoint) if callback.checkpoint else None)
