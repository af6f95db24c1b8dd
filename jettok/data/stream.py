"""`PackedJets`: a shuffled stream of full packs, in an order that depends only on the seed.

`datasets` shuffles rows at about 5,000 jets/s. So whole Arrow batches are read from many shards at once, and each
window of them is tokenized, shuffled and packed in numpy. Memory holds one window, however large the data.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from numbers import Integral, Real
from types import NoneType
from typing import Any, NamedTuple

import awkward as ak
import datasets
import numpy as np
import pyarrow as pa
import torch

from jettok.arguments import require_choice, require_type
from jettok.cuts import select_jets
from jettok.data.augmentation import RandomRotation, mask_inputs
from jettok.data.packers import PACKERS, PackLimits, plan_packs
from jettok.data.tasks import Classification, Pretraining, Task, Translation
from jettok.data.weights import WeightNormalizer, read_weights
from jettok.errors import BadFileError, JettokError
from jettok.jagged import Jagged
from jettok.readers.base import get_first_line
from jettok.storage.parquet import ROW_GROUP_SIZE, to_table
from jettok.tokenization.inputs import attach_features, validate_trees
from jettok.tokenization.tokenizer import JetTokenizer
from jettok.trees.schema import RECO_DTYPES

MIN_GROUP_SHARDS = 32  # Shards are read in groups of at least this many. A group depends on no other.
WINDOW_TOKENS = 8_000_000
VALIDATION_FRACTION = 0.02
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / golden ratio, whose multiples spread evenly
SPLITS = ("train", "validation", "all")

Pack = dict[str, np.ndarray]
JetFunction = Callable[[ak.Array], np.ndarray]  # returns a value for each jet


def is_validation(entries: np.ndarray) -> np.ndarray:
    """Split by the event's index in its file alone: an event's jets stay together, whatever the seed, path or order."""
    hashes = (entries.astype(np.uint64) + np.uint64(1)) * HASH_MULTIPLIER
    return hashes < np.uint64(VALIDATION_FRACTION * 2**64)


class Position(NamedTuple):
    """A position in a stream: the epoch, the group of shards in it, and the number of that group's packs yielded."""

    epoch: int = 0
    group_index: int = 0
    pack_count: int = 0


class _EncodedJets(NamedTuple):
    source: Jagged
    target: Jagged
    weights: np.ndarray
    file_ids: np.ndarray
    factors: np.ndarray


def group_shards(origins: Sequence[Any], group_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the shard indices of each group in random order, stratified by the shards' `origins`.

    A shard often holds one class. Purely random groups would differ in their classes, and a model would end with the
    priors of its last group.
    """
    shuffled_indices = rng.permutation(len(origins))
    rank_by_origin = np.argsort(np.argsort(origins, kind="stable"))
    rounds = rng.permuted(np.tile(np.arange(group_count), (len(origins) // group_count + 1, 1)), axis=1)
    group_indices = rounds.ravel()[rank_by_origin][shuffled_indices]
    return [shuffled_indices[group_indices == group_index] for group_index in range(group_count)]


def make_packs(
    source: Jagged,
    target: Jagged,
    limits: PackLimits,
    packer: str,
    rng: np.random.Generator,
    jet_weights: np.ndarray | None = None,
) -> Iterator[Pack]:
    """Shuffle tokenized jets and pack them. The arrays are copies, so that a kept pack does not keep its window."""
    shuffled_indices = rng.permutation(len(source))
    plan = plan_packs(source.counts[shuffled_indices], target.counts[shuffled_indices], limits, packer)
    jet_indices = shuffled_indices[plan["jet"]]
    source = source.take(jet_indices)
    target = target.take(jet_indices)
    for pack_index in rng.permutation(len(plan)):
        start, stop = plan.offsets[pack_index : pack_index + 2]
        pack = {
            "input_ids": source["id"][source.offsets[start] : source.offsets[stop]].copy(),
            "labels": target["id"][target.offsets[start] : target.offsets[stop]].copy(),
            "source_lengths": source.counts[start:stop].copy(),
            "target_lengths": target.counts[start:stop].copy(),
        }
        if jet_weights is not None:
            pack["jet_weights"] = jet_weights[jet_indices[start:stop]]
        yield pack


@dataclass(eq=False)
class PackedJets(torch.utils.data.IterableDataset[Pack]):
    """A dataset for Trainer, with `PackingCollator` and a batch size of 1. Under DDP, each rank keeps its part.

    Args:
        jets: What `load_jets` or `read_jets` returns.
        tokenizer: The model's `JetTokenizer`.
        limits: The maximum size of a pack.
        split: "train", "validation" (2% of the events) or "all".
        seed: Determines the order and the augmentation.
        repeat: Never end, and reshuffle in each epoch. A finite stream can leave DDP ranks waiting for each other.
        packer: "streaming", "shortest-first" or "longest-first".
        hide_rate: The fraction of jets that lose some information, so that the model learns to work without it.
        turn: Rotate and mirror the jets anew in each epoch.
        task: `Translation()`, `Pretraining()` or a `Classification`.
        start: Where to resume, as `get_position` returned it.
        weights: Put the event weights in each pack as `jet_weights`, shape (jets,). They are scaled for each value of
            `file`, to a mean of about 1. If False, every jet counts once.
        cut: An expression such as "pt > 30 and abs(eta) < 2.4", or a function from a batch of jets to their mask.
        reweight: A function from a batch of jets to factors on their `jet_weights`, with a mean of about 1.

    Attributes:
        skipped: The number of jets left out so far: those that fail the cut, that the task cannot use, or whose weight
            is not finite.
    """

    jets: datasets.IterableDataset | datasets.Dataset | ak.Array
    tokenizer: JetTokenizer
    limits: PackLimits = field(default_factory=PackLimits)
    split: str = "train"
    seed: int = 0
    repeat: bool = True
    packer: str = "streaming"
    hide_rate: float = 0.1
    turn: bool = True
    task: Task = field(default_factory=Translation)
    start: Position = field(default_factory=Position)
    weights: bool = True
    cut: str | JetFunction | None = None
    reweight: JetFunction | None = None
    skipped: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._validate_arguments()
        if isinstance(self.jets, ak.Array):
            self.jets = datasets.Dataset(to_table(self.jets))
        if isinstance(self.jets, datasets.Dataset):
            self.jets = self.jets.to_iterable_dataset(max(len(self.jets) // ROW_GROUP_SIZE, 1))
        self._origins = self._read_shard_origins()
        # For each recent group, the number of packs yielded before it and its position.
        self._group_starts: deque[tuple[int, Position]] = deque(maxlen=1024)

    def _validate_arguments(self) -> None:
        require_type("jets", self.jets, datasets.IterableDataset, datasets.Dataset, ak.Array)
        require_type("tokenizer", self.tokenizer, JetTokenizer)
        require_type("limits", self.limits, PackLimits)
        require_type("seed", self.seed, Integral)
        require_type("hide_rate", self.hide_rate, Real)
        require_type("task", self.task, Translation, Pretraining, Classification)
        require_type("start", self.start, Position)
        require_type("cut", self.cut, str, Callable, NoneType)
        require_type("reweight", self.reweight, Callable, NoneType)
        for name in ("repeat", "turn", "weights"):
            require_type(name, getattr(self, name), bool)
        require_choice("split", self.split, SPLITS)
        require_choice("packer", self.packer, PACKERS)
        if self.seed < 0:
            raise JettokError(f"seed must not be negative, not {self.seed}")
        if not 0 <= self.hide_rate <= 1:
            raise JettokError(f"hide_rate must be from 0 to 1, not {self.hide_rate}")
        columns = self.jets.fields if isinstance(self.jets, ak.Array) else self.jets.column_names
        required_columns = {"reco"} if self.split == "all" else {"reco", "entry"}
        if columns is not None and (missing_columns := required_columns - set(columns)):
            raise JettokError(f"jets must have the column {min(missing_columns)!r}, but has {columns}")

    def _read_shard_origins(self) -> list[str]:
        """Return the input file or simulated process of each shard's first jet, if there are several groups."""
        origins = [""] * self.jets.num_shards
        if len(origins) >= 2 * MIN_GROUP_SHARDS:
            for shard_index in range(len(origins)):
                first_row = next(self._read_tables(np.array([shard_index]), 1), None)
                if first_row and "file" in first_row.column_names:
                    origins[shard_index] = first_row["file"][0].as_py()
        return origins

    def get_position(self, pack_count: int) -> Position:
        """Return the position after `pack_count` packs. This process may have yielded more, to a prefetching loader."""
        earlier_starts = (start for start in reversed(self._group_starts) if start[0] <= pack_count)
        packs_before, position = next(earlier_starts, (0, self.start))
        return position._replace(pack_count=position.pack_count + pack_count - packs_before)

    def _read_tables(self, shard_indices: np.ndarray, batch_size: int = ROW_GROUP_SIZE) -> Iterator[pa.Table]:
        """Yield a batch from each shard in turn."""
        dataset = self.jets.with_format("arrow")
        readers = [dataset.shard(dataset.num_shards, int(index)).iter(batch_size) for index in shard_indices]
        try:
            yield from (table for tables in zip_longest(*readers) for table in tables if table is not None)
        except (pa.ArrowException, OSError) as error:
            raise BadFileError(f"a shard is damaged ({get_first_line(error)})") from error

    def _find_jets_in_split(self, table: pa.Table) -> np.ndarray:
        if self.split == "all":
            return np.ones(len(table), bool)
        return is_validation(table["entry"].to_numpy()) == (self.split == "validation")

    def _apply_cut(self, table: pa.Table) -> pa.Table:
        if self.cut is None:
            return table
        jets = ak.from_arrow(table)
        mask = select_jets(jets, self.cut) if isinstance(self.cut, str) else np.asarray(self.cut(jets), bool)
        self.skipped += int(np.sum(self._find_jets_in_split(table) & ~mask))
        return table.filter(mask)

    def _augment_trees(
        self, reco: Jagged, truth: Jagged | None, rng: np.random.Generator
    ) -> tuple[Jagged, Jagged | None]:
        if self.hide_rate and self.task.masks_inputs:
            reco = mask_inputs(reco, self.hide_rate, rng)
        if not self.turn:
            return reco, truth
        rotate = RandomRotation(len(reco), rng)
        return rotate(reco), None if truth is None else rotate(truth)

    def _encode_table(
        self, table: pa.Table, normalizer: WeightNormalizer, rng: np.random.Generator
    ) -> _EncodedJets | None:
        """Return None if no jet is usable."""
        table = self._apply_cut(table)
        if not len(table):
            return None
        reco = Jagged.from_arrow(table["reco"], RECO_DTYPES)
        file_ids = normalizer.add_jets(table)
        weights = read_weights(table)
        is_in_split = self._find_jets_in_split(table)
        is_encoded = self.task.find_usable_jets(table, reco)
        if self.weights:
            is_encoded &= np.isfinite(weights)
        self.skipped += int(np.sum(is_in_split & ~is_encoded))
        is_kept = is_encoded & is_in_split
        if self.split == "validation":  # In the other splits, it is faster to encode all jets and drop a few.
            is_encoded = is_kept
        if not is_encoded.any():
            return None
        if not is_encoded.all():
            table = table.filter(is_encoded)
            reco = reco.take(is_encoded)
        scheme = self.tokenizer.token_scheme
        reco = attach_features(scheme, validate_trees(reco, "reco"), table)
        truth = self.task.read_truth(table)
        if self.split != "validation":
            reco, truth = self._augment_trees(reco, truth, rng)
        source, target = self.task.encode_jets(scheme, table, reco, truth, rng)
        factors = np.asarray(self.reweight(ak.from_arrow(table)) if self.reweight else np.ones(len(table)), np.float32)
        kept_rows = is_kept[is_encoded]
        return _EncodedJets(
            source.take(kept_rows), target.take(kept_rows), weights[is_kept], file_ids[is_kept], factors[kept_rows]
        )

    def _pack_window(
        self, window: list[_EncodedJets], normalizer: WeightNormalizer, rng: np.random.Generator
    ) -> Iterator[Pack]:
        sources, targets, weights, file_ids, factors = map(list, zip(*window, strict=True))
        jet_weights = np.concatenate(factors)
        if self.weights:  # The factors are not normalized: that would undo them in a window of one class.
            jet_weights *= normalizer.normalize_weights(np.concatenate(weights), np.concatenate(file_ids))
        is_weighted = self.weights or self.reweight is not None
        source = Jagged.concatenate(sources)
        target = Jagged.concatenate(targets)
        for pack in make_packs(source, target, self.limits, self.packer, rng, jet_weights if is_weighted else None):
            if isinstance(self.task, Classification):
                del pack["target_lengths"]
            yield pack

    def _pack_group(self, shard_indices: np.ndarray, rng: np.random.Generator) -> Iterator[Pack]:
        normalizer = WeightNormalizer()
        window = []
        token_count = 0
        for table in self._read_tables(shard_indices):
            if encoded := self._encode_table(table, normalizer, rng):
                window.append(encoded)
                token_count += encoded.source.size + encoded.target.size
            if token_count >= WINDOW_TOKENS:
                yield from self._pack_window(window, normalizer, rng)
                window = []
                token_count = 0
        if window:
            yield from self._pack_window(window, normalizer, rng)

    def __iter__(self) -> Iterator[Pack]:
        worker = torch.utils.data.get_worker_info()
        worker_index = worker.id if worker else 0
        worker_count = worker.num_workers if worker else 1
        group_count = max(len(self._origins) // (MIN_GROUP_SHARDS * worker_count), 1)
        position = self.start
        yielded_count = 0
        self._group_starts.clear()
        while self.repeat or position.epoch == self.start.epoch:
            groups = group_shards(self._origins, group_count, np.random.default_rng([self.seed, position.epoch]))
            is_empty = position == Position(position.epoch)  # The rest of a resumed epoch may well have no packs.
            for group_index in range(position.group_index, group_count):
                self._group_starts.append((yielded_count, position))
                rng = np.random.default_rng([self.seed, position.epoch, worker_index + 1, group_index])
                packs = self._pack_group(groups[group_index][worker_index::worker_count], rng)
                for pack in islice(packs, position.pack_count, None):
                    yielded_count += 1
                    is_empty = False
                    yield pack
                position = Position(position.epoch, group_index + 1)
            if is_empty and self.repeat and worker is None:
                raise JettokError(f"split={self.split!r} has no jet that {self.task} can use")
            if is_empty:
                return
            position = Position(position.epoch + 1)
