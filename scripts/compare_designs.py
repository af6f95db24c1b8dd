"""Compare token designs at equal compute: `python scripts/compare_designs.py TRAIN VALIDATION WORK_DIRECTORY`.

Each design changes one setting, and trains `small` for the same processor time on one thread. Finished runs are reused.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import awkward as ak
import numpy as np
import tokenizers
import torch

import jettok
from jettok.cli.console import silence_transformers
from jettok.cut_flow import CutFlow
from jettok.evaluation.formatting import format_score, format_score_name
from jettok.evaluation.metrics import PerJetMetrics, compute_scores_with_baselines
from jettok.evaluation.tree_scorer import measure_predictions
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.jagged import Jagged
from jettok.jets.builder import recluster
from jettok.jets.definition import JetDefinition
from jettok.modeling.layers.head import FieldHead
from jettok.modeling.layers.inputs import FieldInputs, Memory
from jettok.storage.directory import open_shards
from jettok.storage.shards import write_shard
from jettok.training.run_directory import RESULTS_FILE
from jettok.training.settings import Budget, Recipe
from jettok.training.train import train
from jettok.trees.schema import RECO_DTYPES, TRUTH_DTYPES
from jettok.trees.traversal import get_leaf_mask, remap_links, sort_trees

TRAINING_MINUTES = 2.5
VALIDATION_JET_COUNT = 2500
SOFT_TARGET_WIDTH = 1.5  # bins
SOFT_TARGET_RADIUS = 4  # bins
FIRST_CODE_POINT = 0x4E00  # of a block of printable characters that is larger than the vocabulary
SCORE_NAMES = ("valid_trees", "particle_f1", "decay_f1", "tau_mode_accuracy", "truth_pt_resolution", "flavour_accuracy")

compute_hard_losses = FieldHead.compute_field_losses


def flatten_trees(jets: ak.Array) -> ak.Array:
    """Make every constituent a child of the root, in descending order of pT."""
    reco = Jagged.from_awkward(jets["reco"], RECO_DTYPES)
    is_kept = get_leaf_mask(reco) | (reco["parent"] < 0)
    flat, sorted_positions = sort_trees(reco.replace(parent=np.minimum(reco["parent"], 0)).filter(is_kept))
    new_positions = np.full(reco.size, -1)
    new_positions[is_kept] = sorted_positions
    truth = remap_links(Jagged.from_awkward(jets["truth"], TRUTH_DTYPES), reco, new_positions)
    return ak.with_field(ak.with_field(jets, flat.to_awkward(), "reco"), truth.to_awkward(), "truth")


def compute_soft_losses(
    head: FieldHead, field: int, hidden: torch.Tensor, indices: torch.Tensor, inputs: FieldInputs, memory: Memory
) -> torch.Tensor:
    """Replaces `FieldHead.compute_field_losses`: the target of a momentum bin is a Gaussian over its neighbours."""
    if field not in head.spec.momentum_fields or not head.training:
        return compute_hard_losses(head, field, hidden, indices, inputs, memory)
    offsets = torch.arange(-SOFT_TARGET_RADIUS, SOFT_TARGET_RADIUS + 1)
    targets = (-0.5 * (offsets / SOFT_TARGET_WIDTH) ** 2).softmax(0)
    bins = (indices[:, None] + offsets).clamp(0, head.spec.field_sizes[field] - 1)
    return -(head.score_tokens(field, hidden, inputs, memory).gather(1, bins) * targets).sum(1)


@dataclass(frozen=True)
class Design:
    recipe: Recipe = field(default_factory=Recipe)
    algorithm: str = "ca"
    transform: Callable[[ak.Array], ak.Array] | None = None
    uses_soft_targets: bool = False

    def prepare_jets(self, jets: ak.Array) -> ak.Array:
        if self.transform:
            return self.transform(jets)
        return recluster(jets, JetDefinition(algorithm=self.algorithm).exponent)


DESIGNS = {
    "default": Design(),
    "no tree": Design(transform=flatten_trees),
    "kT": Design(algorithm="kt"),
    "anti-kT": Design(algorithm="antikt"),
    "children by energy": Design(Recipe(order="energy")),
    "192 bins": Design(Recipe(bins=192)),
    "768 bins": Design(Recipe(bins=768)),
    "soft targets": Design(uses_soft_targets=True),
    "verbose": Design(Recipe(scheme="verbose")),
    "default, another seed": Design(Recipe(seed=1)),
}


def read_shards(directory: Path) -> ak.Array:
    return ak.concatenate([jets for shard in open_shards(directory) for jets in shard.read()])


def train_design(design: Design, jets: ak.Array, model_directory: Path) -> None:
    if (model_directory / RESULTS_FILE).exists():
        return
    shard_path = model_directory.with_suffix(".parquet")
    definition = JetDefinition(algorithm=design.algorithm)
    write_shard(shard_path, [(design.prepare_jets(jets), CutFlow())], {"jets": asdict(definition)})
    with ExitStack() as stack:
        stack.enter_context(patch("jettok.training.callbacks.time", SimpleNamespace(monotonic=time.process_time)))
        if design.uses_soft_targets:
            stack.enter_context(patch.object(FieldHead, "compute_field_losses", compute_soft_losses))
        train(shard_path, model_directory, design.recipe, Budget(TRAINING_MINUTES), log=lambda message: None)
    shard_path.unlink()


def format_scores(per_jet: PerJetMetrics) -> str:
    scores = compute_scores_with_baselines(per_jet.sample, per_jet)
    return " | ".join(format_score(scores.get(name)) for name in SCORE_NAMES)


def score_design(design: Design, jets: ak.Array, model_directory: Path) -> str:
    """Return the table's cells after the design's name."""
    model, _ = load_checkpoint(model_directory)
    predictor = Predictor(model, Decoding(samples=0))
    per_jet = measure_predictions(predictor(design.prepare_jets(jets)), predictor.scheme.species)
    jets_seen = json.loads((model_directory / RESULTS_FILE).read_text())["jets"]
    return f"{jets_seen:,} | {format_scores(per_jet)}"


def compare_constraints(model_directory: Path, jets: ak.Array) -> Iterator[str]:
    """Yield a table row for each search, with and without the constraints."""
    model, tokenizer = load_checkpoint(model_directory)
    batch = tokenizer(jets, text_target=jets, padding=True, return_tensors="pt")
    for search, do_sample in (("greedy", False), ("one sample", True)):
        for setting, constrain in (("on", True), ("off", False)):
            torch.manual_seed(0)
            ids = model.generate(batch["input_ids"], constrain=constrain, do_sample=do_sample, max_length=300)
            per_jet = jettok.JetMetrics(model).compute_per_jet_metrics(batch["input_ids"], ids, batch["labels"])
            yield f"| {search}, constraints {setting} | | {format_scores(per_jet)} |"


def measure_merge_savings(sequences: list[list[int]], merge_count: int) -> float:
    """Learn byte-pair merges on half of the sequences, and return the fraction of the others' tokens that they save."""
    texts = ["".join(chr(FIRST_CODE_POINT + token) for token in ids) for ids in sequences]
    alphabet = sorted(set("".join(texts)))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(alphabet) + merge_count, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts[::2], trainer)
    held_out = texts[1::2]
    return 1 - sum(map(len, tokenizer.encode_batch(held_out))) / sum(map(len, held_out))


def main(train_directory: Path, validation_directory: Path, work_directory: Path) -> None:
    silence_transformers()
    torch.set_num_threads(1)
    work_directory.mkdir(parents=True, exist_ok=True)
    train_jets = read_shards(train_directory)
    validation_jets = read_shards(validation_directory)
    validation_jets = validation_jets[:: max(len(validation_jets) // VALIDATION_JET_COUNT, 1)]
    print("| design | jets seen |", " | ".join(map(format_score_name, SCORE_NAMES)), "|")
    for index, (name, design) in enumerate(DESIGNS.items()):
        model_directory = work_directory / str(index)
        result_path = model_directory.with_suffix(".txt")
        if not result_path.exists():
            train_design(design, train_jets, model_directory)
            result_path.write_text(score_design(design, validation_jets, model_directory))
        print(f"| {name} | {result_path.read_text()} |", flush=True)
    for row in compare_constraints(work_directory / "0", validation_jets[::10]):
        print(row, flush=True)
    encoded = jettok.JetTokenizer()(train_jets[::5], text_target=train_jets[::5])
    for merge_count in (1000, 8000):
        source, target = (measure_merge_savings(encoded[side], merge_count) for side in ("input_ids", "labels"))
        print(f"{merge_count} merges save {source:.0%} of the source and {target:.0%} of the target")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
