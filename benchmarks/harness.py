"""The samples, models, timer and result format that the benchmarks share."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import torch
from transformers import T5GemmaConfig, T5GemmaForConditionalGeneration, T5GemmaPreTrainedModel

import jettok
from jettok.jets.definition import JetDefinition
from jettok.simulation.processes import DEFAULT_PROCESSES, Simulation
from jettok.storage.shard_builder import simulate_shards

WORK_DIRECTORY = Path(".tools/benchmarks")
SAMPLES = {
    "default": (Simulation(20_000, DEFAULT_PROCESSES, seed=102), JetDefinition()),
    "large": (Simulation(2500, ("top", "w", "z", "hbb", "qcd"), seed=7), JetDefinition(1.0, 400)),
}
MIN_LARGE_CONSTITUENTS = 50
MAX_LARGE_CONSTITUENTS = 150


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Result:
    """A row of the table.

    Args:
        values: jettok's value, and then the baseline's if there is one.
        goal: For the ratio to the baseline, or for jettok's value if there is no baseline.
    """

    description: str
    unit: str
    values: Sequence[float] | np.ndarray
    goal: float | None
    lower_is_better: bool = False

    def __str__(self) -> str:
        value, *baselines = self.values
        if self.goal is None:
            meets_goal = True
            comparison = " | |"
        elif not baselines:
            meets_goal = value <= self.goal if self.lower_is_better else value >= self.goal
            comparison = f" | | {'under' if self.lower_is_better else 'over'} {format_number(self.goal)}"
        else:
            (baseline,) = baselines
            ratio = baseline / value if self.lower_is_better else value / baseline
            meets_goal = ratio >= self.goal
            comparison = f"{format_number(baseline)} | {format_number(ratio)}x | {self.goal:g}x"
        verdict = "" if meets_goal else ", **missed**"
        return f"| {self.description} | {self.unit} | {format_number(value)} | {comparison}{verdict} |"


Results = Iterator[Result]


def measure_seconds(*functions: Callable[[], Any], repeats: int = 5) -> np.ndarray:
    """Return each function's shortest time. The calls are interleaved, so that other load affects all alike."""
    seconds = np.zeros((repeats, len(functions)))
    for repeat, index in np.ndindex(seconds.shape):
        start_time = time.perf_counter()
        functions[index]()
        seconds[repeat, index] = time.perf_counter() - start_time
    return seconds.min(axis=0)


def ensure_shards(sample: str) -> Path:
    """Return the sample's shard directory, simulating it if necessary."""
    directory = WORK_DIRECTORY / sample
    if not any(directory.glob("*.parquet")):
        simulate_shards(directory, *SAMPLES[sample])
    return directory


@cache
def load_sample(sample: str) -> ak.Array:
    """Return the sample's jets in random order."""
    jets = ak.from_parquet(ensure_shards(sample))
    if sample == "large":
        constituent_counts = (ak.num(jets["reco"]) + 1) // 2
        jets = jets[(constituent_counts >= MIN_LARGE_CONSTITUENTS) & (constituent_counts <= MAX_LARGE_CONSTITUENTS)]
    return ak.to_packed(jets[np.random.default_rng(0).permutation(len(jets))])


def compute_batch_starts(row_count: int, batch_size: int, batch_count: int) -> np.ndarray:
    """Return the first indices of batches that are spread evenly over `row_count` rows."""
    return ((np.arange(batch_count) + 0.5) / batch_count * (row_count - batch_size)).astype(int)


@cache
def load_shipped_model() -> Any:
    return jettok.JetTreeForConditionalGeneration.from_pretrained(jettok.pretrained_path())


def create_t5gemma(tokenizer: Any, reference: Any) -> Any:
    """Return a T5Gemma sized like the config `reference`, with fused attention and no soft caps or windows."""
    stack_config = {
        "hidden_size": reference.hidden_size,
        "intermediate_size": reference.intermediate_size,
        "num_attention_heads": reference.num_attention_heads,
        "num_key_value_heads": reference.num_key_value_heads,
        "num_hidden_layers": reference.num_hidden_layers,
        "head_dim": reference.head_size,
        "query_pre_attn_scalar": reference.head_size,
        "layer_types": ["full_attention"] * reference.num_hidden_layers,
        "attn_logit_softcapping": None,
        "final_logit_softcapping": None,
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    T5GemmaPreTrainedModel._supports_sdpa = True  # only the soft caps, which are off here, prevent it
    torch.manual_seed(0)
    config = T5GemmaConfig(
        encoder=dict(stack_config), decoder=dict(stack_config), vocab_size=len(tokenizer), attn_implementation="sdpa"
    )  # type: ignore[call-arg]
    return T5GemmaForConditionalGeneration(config)
