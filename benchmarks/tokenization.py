"""Benchmarks of tokenizing, decoding and packing."""

from functools import partial
from typing import Any

import numpy as np
import tokenizers

import jettok
from benchmarks.harness import Result, Results, load_sample, measure_seconds
from jettok.data.packers import PACKERS, PackLimits
from jettok.data.stream import make_packs
from jettok.jagged import Jagged
from jettok.tokenization.codec import encode_jets

# The size and the pack limits of a large training set.
PLANNED_JET_COUNT = 6_441_499
PLANNED_LIMITS = PackLimits(16_384, 16_384, 256)


def tokenize_texts(tokenizer: tokenizers.Tokenizer, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    encodings = tokenizer.encode_batch_fast(texts)
    return np.array([row.ids for row in encodings]), np.array([row.attention_mask for row in encodings])


def benchmark_tokenizer() -> Results:
    tokenizer = jettok.JetTokenizer()
    baseline = tokenizers.Tokenizer(tokenizers.models.WordLevel(tokenizer.get_vocab(), "<unk>"))
    baseline.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    baseline.enable_padding(pad_id=tokenizer.pad_token_id)

    for sample, batch_size in (("default", 64), ("default", 4096), ("large", 16), ("large", 1024)):
        jets = load_sample(sample)[:batch_size]
        batch = tokenizer(jets, text_target=jets, padding=True, return_tensors="np")
        unpadded = tokenizer(jets, text_target=jets)
        for name, function, side in (
            ("tokenizer", partial(tokenizer, jets, padding=True, return_tensors="np"), "input_ids"),
            ("decode_trees of reco", partial(tokenizer.decode_trees, batch["input_ids"]), "input_ids"),
            ("decode_trees of truth", partial(tokenizer.decode_trees, batch["labels"], batch["input_ids"]), "labels"),
        ):
            texts = tokenizer.batch_decode(unpadded[side])
            token_count = sum(map(len, unpadded[side]))
            repeats = 5 if batch_size > 100 else 50
            seconds = measure_seconds(function, partial(tokenize_texts, baseline, texts), repeats=repeats)
            description = f"{name}, {len(jets)} {sample} jets, against WordLevel on strings"
            yield Result(description, "M tokens/s", token_count / 1e6 / seconds, 10)


def pack_with_jettok(sources: Jagged, targets: Jagged, limits: PackLimits) -> list[Any]:
    return list(make_packs(sources, targets, limits, "streaming", np.random.default_rng(0)))


def pack_with_grain(examples: list[dict[str, np.ndarray]], limits: PackLimits) -> list[Any]:
    import grain

    dataset = grain.MapDataset.source(examples).to_iter_dataset(grain.ReadOptions(0, 0))
    lengths = {"input_ids": limits.source_tokens, "labels": limits.target_tokens}
    return list(grain.experimental.BestFitPackIterDataset(dataset, length_struct=lengths, num_packing_bins=16))


def resample_lengths(sources: Jagged, targets: Jagged, jet_count: int) -> tuple[np.ndarray, np.ndarray]:
    indices = np.random.default_rng(0).integers(len(sources), size=jet_count)
    return sources.counts[indices], targets.counts[indices]


def benchmark_packing() -> Results:
    scheme = jettok.JetTokenizer().token_scheme
    for sample, target_tokens in (("default", 4096), ("large", 16_384)):
        sources, targets = (encode_jets(scheme, load_sample(sample), side) for side in ("reco", "truth"))
        examples = [
            {"input_ids": np.array(source), "labels": np.array(target)}
            for source, target in zip(sources.to_lists("id"), targets.to_lists("id"), strict=True)
        ]
        limits = PackLimits(round(target_tokens * sources.size / targets.size), target_tokens)
        seconds = measure_seconds(
            partial(pack_with_jettok, sources, targets, limits), partial(pack_with_grain, examples, limits), repeats=3
        )
        yield Result(f"packing {sample} jets, against grain's best fit", "jets/s", len(examples) / seconds, 10)

        source_lengths, target_lengths = resample_lengths(sources, targets, 50_000)
        min_pack_count = min(source_lengths.sum() / limits.source_tokens, target_lengths.sum() / limits.target_tokens)
        for packer in PACKERS:
            occupancy = min_pack_count / len(jettok.plan_packs(source_lengths, target_lengths, limits, packer))
            goal = 99 if packer == "streaming" else None
            yield Result(f"{packer} packs of {sample} jets, the emptier side", "% full", [100 * occupancy], goal)

        if sample == "default":
            lengths = resample_lengths(sources, targets, PLANNED_JET_COUNT)
            for packer in PACKERS:
                seconds = measure_seconds(partial(jettok.plan_packs, *lengths, PLANNED_LIMITS, packer), repeats=1)
                description = f"planning {packer} packs for {PLANNED_JET_COUNT:,} jets"
                yield Result(description, "s", seconds, 10, lower_is_better=True)
