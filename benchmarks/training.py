"""Benchmarks of training with the stock Trainer and its default optimiser, data loading included."""

import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import torch
from transformers import DataCollatorForSeq2Seq, PrinterCallback, Trainer, TrainingArguments

import jettok
from benchmarks.harness import Result, Results, compute_batch_starts, create_t5gemma, ensure_shards, load_sample
from jettok.cut_flow import CutFlow
from jettok.storage.shards import write_shard

WARMUP_STEPS = 2
Example = dict[str, list[int]]


def create_small_model() -> Any:
    return jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig.named("small")).train()


def create_baseline(tokenizer: Any) -> Any:
    return create_t5gemma(tokenizer, jettok.JetTreeConfig.named("small")).train()


def measure_training_rate(
    model: Any, dataset: Any, collator: Any, step_count: int, batch_size: int, **training_options: Any
) -> float:
    """Return the jets per second over `step_count` steps after the warm-up."""
    start_times = []
    jet_counts = []

    def record_step(module: Any, args: Any, batch: dict[str, Any]) -> None:
        start_times.append(time.perf_counter())
        jet_counts.append(batch["source_lengths"].numel() if "source_lengths" in batch else len(batch["labels"]))

    model.register_forward_pre_hook(record_step, with_kwargs=True)
    with tempfile.TemporaryDirectory() as directory:
        arguments = TrainingArguments(
            directory,
            max_steps=WARMUP_STEPS + step_count + 1,  # the start of the last step ends the measurement
            per_device_train_batch_size=batch_size,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
            accelerator_config={"dispatch_batches": False},
            **training_options,
        )
        trainer = Trainer(model, arguments, collator, dataset)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return sum(jet_counts[WARMUP_STEPS:-1]) / (start_times[-1] - start_times[WARMUP_STEPS])


def tokenize_examples(tokenizer: Any, jets: ak.Array) -> list[Example]:
    encoded = tokenizer(jets, text_target=jets)
    return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]


def group_by_length(examples: list[Example], batch_size: int, step_count: int) -> list[Example]:
    """Cut batches from the whole sorted sample, from short to long. This pads less than Trainer's own grouping."""
    examples = sorted(examples, key=lambda example: len(example["input_ids"]) + len(example["labels"]))
    starts = compute_batch_starts(len(examples), batch_size, step_count)
    starts = np.concatenate([starts[:WARMUP_STEPS], starts, starts[:1]])
    return [example for start in starts for example in examples[start : start + batch_size]]


def benchmark_training() -> Results:
    tokenizer = jettok.JetTokenizer()
    for sample, batch_sizes in (("default", (16, 48)), ("large", (4, 12))):
        examples = tokenize_examples(tokenizer, load_sample(sample))
        source_length, target_length = (np.mean([len(row[key]) for row in examples]) for key in ("input_ids", "labels"))
        for batch_size, step_count in zip(batch_sizes, (30, 12), strict=True):
            jets = jettok.load_jets(ensure_shards(sample)) if sample == "default" else load_sample(sample)
            limits = jettok.PackLimits(round(batch_size * source_length), round(batch_size * target_length))
            packs = jettok.PackedJets(jets, tokenizer, limits)
            rate = measure_training_rate(create_small_model(), packs, jettok.PackingCollator(), step_count, 1)
            baseline_rate = measure_training_rate(
                create_baseline(tokenizer),
                group_by_length(examples, batch_size, step_count),
                DataCollatorForSeq2Seq(tokenizer),
                step_count,
                batch_size,
                train_sampling_strategy="sequential",
            )
            description = f"training, {sample} jets, {batch_size} a step, against T5Gemma on the same tokens"
            yield Result(description, "jets/s", [rate, baseline_rate], 2)
            if (sample, batch_size) == ("default", 16):
                description = f"training, {batch_size} a step, against T5Gemma on padded verbose tokens"
                yield Result(description, "jets/s", [rate, measure_verbose_rate(batch_size)], 70)


def measure_verbose_rate(batch_size: int) -> float:
    tokenizer = jettok.JetTokenizer("verbose")
    examples = tokenize_examples(tokenizer, load_sample("default")[:2000])
    return measure_training_rate(create_baseline(tokenizer), examples, DataCollatorForSeq2Seq(tokenizer), 4, batch_size)


def measure_peak_megabytes(run_forward: Callable[[], Any]) -> float:
    """Return the peak of torch's allocator over a forward and a backward pass, without the weights."""
    with torch.profiler.profile(profile_memory=True) as profile:
        run_forward().loss.backward()
    events = profile.profiler.kineto_results.events()
    allocations = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return float(np.cumsum([byte_count for _, byte_count in allocations]).max() / 1e6)


def benchmark_memory() -> Results:
    jets = load_sample("default")[:16]
    verbose_tokenizer = jettok.JetTokenizer("verbose")
    # Without a tokenizer the collator computes no features, so their memory counts towards the forward pass.
    packed = jettok.PackingCollator()(tokenize_examples(jettok.JetTokenizer(), jets))
    padded = verbose_tokenizer(jets, text_target=jets, padding="max_length", max_length=1600, return_tensors="pt")
    model = create_small_model()
    baseline = create_baseline(verbose_tokenizer)
    peaks = [
        measure_peak_megabytes(lambda: model(**packed, num_items_in_batch=1)),
        measure_peak_megabytes(lambda: baseline(**padded)),
    ]
    description = "peak training memory for 16 jets, against verbose tokens padded to 1,600"
    yield Result(description, "MB", peaks, 20, lower_is_better=True)


def benchmark_loading() -> Results:
    """With the small shards of a small sample, and with the 20,000 jets that a shard of a large sample has."""
    tokenizer = jettok.JetTokenizer()
    collator = jettok.PackingCollator()
    jets = load_sample("default")
    with tempfile.TemporaryDirectory() as directory:
        write_shard(Path(directory) / "jets.parquet", [(jets, CutFlow())], {"jets": {}})
        for path in (ensure_shards("default"), Path(directory)):
            packs = jettok.PackedJets(jettok.load_jets(path), tokenizer)
            next(iter(packs))  # loads the compiled functions
            start_time = time.perf_counter()
            jet_count = sum(collator([pack])["source_lengths"].numel() for pack in islice(packs, 4000))
            rate = jet_count / (time.perf_counter() - start_time)
            shard_size = len(jets) // packs.jets.num_shards
            yield Result(f"from shards of {shard_size:,} jets to packed tensors", "jets/s", [rate], 50_000)
