"""Feature batches from a pool that may still be growing, computed in loader workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from jettok.jagged import Jagged
from jettok.modeling.features.sequences import TargetBatch
from jettok.modeling.features.tensors import compute_features
from jettok.physics.pdg import TAU
from jettok.tokenization.codec import prepend_conditions
from jettok.tokenization.scheme import Scheme
from scripts.pretraining.pool import DETECTORS, JetPool

NAMED_DETECTOR_FRACTION = 0.5  # of the jets; the model must also work when the detector is unknown
# Extra tau jets per jet of a batch. They are small, and only the tau mode head scores them, so no prior shifts.
EXTRA_TAU_FRACTION = 0.75
TAU_CANDIDATE_FACTOR = 10  # about a tenth of the pool's jets are taus
TRANSFER_DTYPES = {True: torch.float16, False: torch.int32}  # by whether a tensor is floating point


@dataclass(frozen=True)
class BatchLayout:
    """How to rebuild nested tensors from two flat buffers: the same nesting of meta tensors."""

    tensors: dict[str, Any]


def sample_indices(jet_count: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """Newer jets are likelier, which evens out how often each jet of a growing pool is drawn."""
    return (jet_count * rng.random(batch_size) ** (2 / 3)).astype(np.int64)


def read_conditioned_sequences(
    scheme: Scheme, pool: JetPool, indices: np.ndarray, names_detector: np.ndarray
) -> tuple[Jagged, Jagged]:
    """The sources, with condition tokens, and the targets at `indices`. `names_detector` has a flag for each."""
    rows = pool.rows[indices]
    sources, labels = pool.read_sequences(indices)
    detector_ids = np.array([scheme.condition_ids.get(name, 0) for name in DETECTORS])[rows["detector"]]
    conditions = np.column_stack([detector_ids * names_detector, scheme.condition_ids["no-mpi"] * ~rows["has_mpi"]])
    return prepend_conditions(sources, conditions), labels


def compute_pool_features(scheme: Scheme, pool: JetPool, indices: np.ndarray, names_detector: np.ndarray) -> dict:
    sources, labels = read_conditioned_sequences(scheme, pool, indices, names_detector)
    return dict(compute_features(scheme, sources, TargetBatch.from_labels(labels)))


def flatten_features(features: dict) -> tuple[torch.Tensor, torch.Tensor, BatchLayout]:
    """Two buffers in place of a hundred tensors, each of which would cost a shared-memory segment and a copy."""
    tensors = pytree.tree_leaves(features)
    buffers = []
    for is_float, dtype in TRANSFER_DTYPES.items():
        parts = [tensor.flatten() for tensor in tensors if tensor.is_floating_point() == is_float]
        sizes = [len(part) for part in parts]
        buffers.append(torch.empty(sum(sizes), dtype=dtype))
        torch._foreach_copy_(buffers[-1].split(sizes), parts)
    floats, integers = buffers
    return floats, integers, BatchLayout(pytree.tree_map(lambda tensor: tensor.to("meta"), features))


def restore_features(batch: Sequence[Any], device: torch.device) -> dict:
    """The inverse of `flatten_features`, on `device`."""
    floats, integers, layout = batch
    buffers = {True: floats.to(device, non_blocking=True).float(), False: integers.to(device, non_blocking=True).long()}
    offsets = {True: 0, False: 0}

    def take_next(template: torch.Tensor) -> torch.Tensor:
        is_float = template.is_floating_point()
        start = offsets[is_float]
        offsets[is_float] += template.numel()
        return buffers[is_float][start : offsets[is_float]].view(template.shape).to(template.dtype)

    return pytree.tree_map(take_next, layout.tensors)


class PoolBatches(torch.utils.data.IterableDataset):
    """An endless stream of what `flatten_features` gives."""

    def __init__(self, directory: Path, scheme: Scheme, batch_size: int) -> None:
        self.directory = directory
        self.scheme = scheme
        self.batch_size = batch_size

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, BatchLayout]]:
        rng = np.random.default_rng(torch.initial_seed())  # differs between loader workers
        while True:
            pool = JetPool(self.directory)
            indices = sample_indices(len(pool), self.batch_size, rng)
            names_detector = rng.random(len(indices)) < NAMED_DETECTOR_FRACTION
            features = compute_pool_features(self.scheme, pool, indices, names_detector)
            yield flatten_features(features | {"taus": self._sample_taus(pool, rng)})

    def _sample_taus(self, pool: JetPool, rng: np.random.Generator) -> dict:
        """The encoder's features and the decay modes of extra tau jets."""
        candidates = sample_indices(len(pool), TAU_CANDIDATE_FACTOR * self.batch_size, rng)
        indices = candidates[pool.rows["flavour"][candidates] == TAU][: int(EXTRA_TAU_FRACTION * self.batch_size)]
        features = compute_pool_features(self.scheme, pool, indices, rng.random(len(indices)) < NAMED_DETECTOR_FRACTION)
        return {name: features[name] for name in ("encoder", "source")} | {
            "modes": features["direct_labels"]["tau_modes"]
        }
