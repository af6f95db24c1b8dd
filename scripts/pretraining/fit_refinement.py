"""Give a checkpoint refinement heads, fitted to its greedy trees on jets that it was not trained on.

python -m scripts.pretraining.fit_refinement CHECKPOINT POOL_DIRECTORY/validation
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.decoding import SequenceDecoder
from jettok.inference.refinement import correct_leaves
from jettok.inference.refinement_features import (
    compute_decay_features,
    compute_leaf_inputs,
    subtract_momenta,
    sum_token_scores,
)
from jettok.inference.tagging import compute_tags_in_batches, stack_flavour_probabilities
from jettok.jagged import Jagged
from jettok.modeling.layers.refinement_heads import FittedNetwork, RefinementHeads
from jettok.physics.kinematics import P4
from jettok.tokenization.codec import decode_trees
from jettok.trees.matching import is_decay, match_nodes, select_decays
from scripts.pretraining.batches import NAMED_DETECTOR_FRACTION, read_conditioned_sequences
from scripts.pretraining.checkpoints import save_half_precision
from scripts.pretraining.pool import JetPool

STEP_COUNT = 2500
ROWS_PER_STEP = 512
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.05
ERROR_SCALES = (0.1, 0.02, 0.02)  # of log pT, eta and phi; the loss is Cauchy's, since a wrong link is far off


def fit_network(network: FittedNetwork, compute_loss: Callable[..., torch.Tensor], *arrays: np.ndarray) -> None:
    """Minimize `compute_loss` of random rows of `arrays`."""
    tensors = [torch.from_numpy(array).float() for array in arrays]
    weights = [buffer.normal_(std=buffer.shape[-1] ** -0.5).requires_grad_() for buffer in network.buffers()]
    optimizer = torch.optim.AdamW(weights, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, STEP_COUNT)
    for rows in torch.randint(len(arrays[0]), (STEP_COUNT, ROWS_PER_STEP)):
        optimizer.zero_grad()
        compute_loss(*(tensor[rows] for tensor in tensors)).backward()
        optimizer.step()
        schedule.step()
    for weight in weights:
        weight.requires_grad_(False)


def find_true_momenta(truth: Jagged, reco: Jagged) -> np.ndarray:
    """For each reco node, the four-momentum of the hardest true leaf that links to it, or NaN."""
    leaves = np.flatnonzero(truth["constituent"] >= 0)
    leaves = leaves[np.argsort(truth["energy"][leaves])]
    p4 = np.full((reco.size, 4), np.nan)
    p4[reco.starts[truth.row[leaves]] + truth["constituent"][leaves]] = truth.stack(P4, leaves)
    return p4


def fit_heads(scheme: Any, sources: Jagged, sequences: Jagged, truth: Jagged) -> RefinementHeads:
    """`sequences` are the generated ones."""
    torch.manual_seed(0)
    heads = RefinementHeads()
    trees = decode_trees(scheme, sequences, sources)
    reco = decode_trees(scheme, sources, None)
    scores = sum_token_scores(scheme, sequences, trees)

    def compute_leaf_loss(features: torch.Tensor, residuals: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        errors = (heads.predict_corrections(features, residuals) - targets) / torch.tensor(ERROR_SCALES)
        return errors.square().log1p().mean()

    inputs = compute_leaf_inputs(trees, scores, reco)
    true_p4 = find_true_momenta(truth, reco)[inputs.constituents]
    rows = np.isfinite(true_p4[:, 0])
    targets = subtract_momenta(true_p4[rows], trees.stack(P4, inputs.leaves[rows]))
    fit_network(heads.leaves, compute_leaf_loss, inputs.features[rows], inputs.residuals[rows], targets)

    def compute_decay_loss(features: torch.Tensor, is_matched: torch.Tensor) -> torch.Tensor:
        return binary_cross_entropy_with_logits(heads.score_decays(features), is_matched)

    decays = select_decays(correct_leaves(heads, trees, inputs), min_pt=0.0)
    rows = np.searchsorted(np.flatnonzero(is_decay(trees)), decays["node"])
    is_matched = match_nodes(decays, select_decays(truth, min_pt=0.0))["is_matched"]
    features = compute_decay_features(trees, scores, scheme.species)
    fit_network(heads.decays, compute_decay_loss, features[rows], is_matched)
    return heads


def add_refinement_heads(checkpoint: Path, pool_directory: Path, jets: int) -> None:
    model, _ = load_checkpoint(checkpoint)
    scheme = model.config.token_scheme
    pool = JetPool(pool_directory)
    rng = np.random.default_rng(0)
    indices = rng.permutation(len(pool))[:jets]
    names_detector = rng.random(len(indices)) < NAMED_DETECTOR_FRACTION
    sources, targets = read_conditioned_sequences(scheme, pool, indices, names_detector)
    flavours = stack_flavour_probabilities(compute_tags_in_batches(model, sources)).argmax(1, keepdims=True)
    sequences = SequenceDecoder(model, seed=0).sample_sequences(sources, flavours, np.zeros(1), np.ones(1, bool))
    truth = decode_trees(scheme, targets, sources, strict=False)
    model.config.refinement_heads = True
    model.direct_heads.refinement = fit_heads(scheme, sources, sequences, truth)
    save_half_precision(model, checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("pool_directory", type=Path)
    parser.add_argument("--jets", type=int, default=16_000, help="the maximum number to use")
    add_refinement_heads(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
