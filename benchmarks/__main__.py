"""Usage: python -m benchmarks [PART...]. Prints a Markdown table. Everything is timed on one thread."""

import os
import sys
import warnings

os.environ |= {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}

import pyarrow
import torch

from benchmarks import export, generation, harness, prediction, preparation, tokenization, training
from jettok.cli.console import silence_transformers

BENCHMARKS = {
    "training": training.benchmark_training,
    "memory": training.benchmark_memory,
    "loading": training.benchmark_loading,
    "generation": generation.benchmark_generation,
    "constraints": generation.benchmark_constraints,
    "tagging": generation.benchmark_tagging,
    "prediction": prediction.benchmark_prediction,
    "analysis": prediction.benchmark_analysis,
    "readers": prediction.benchmark_readers,
    "onnx": export.benchmark_onnx,
    "tokenizing": tokenization.benchmark_tokenizer,
    "packing": tokenization.benchmark_packing,
    "clustering": preparation.benchmark_clustering,
    "converting": preparation.benchmark_conversion,
    "simulating": preparation.benchmark_simulation,
    "commands": preparation.benchmark_commands,
    "startup": preparation.benchmark_startup,
}

if __name__ == "__main__":
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown_names := [name for name in names if name not in BENCHMARKS]:
        sys.exit(f"unknown part {unknown_names[0]!r}; expected any of {', '.join(BENCHMARKS)}")
    warnings.simplefilter("ignore")
    silence_transformers()
    for sample in harness.SAMPLES:
        harness.load_sample(sample)  # simulated once, on all cores
    torch.set_num_threads(1)
    pyarrow.set_cpu_count(1)
    print("| work | unit | jettok | baseline | ratio | goal |\n|---|---|---|---|---|---|")
    for name in names:
        for result in BENCHMARKS[name]():
            print(result, flush=True)
