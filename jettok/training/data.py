"""The training data. It is checked before training starts, from the shards' footers and their small columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import awkward as ak
import numpy as np

from jettok.cuts import read_variables
from jettok.data.loading import load_jets
from jettok.data.packers import PackLimits
from jettok.data.reweighting import ClassBinning
from jettok.data.stream import Pack, PackedJets
from jettok.data.tasks import Classification, Pretraining, Task, Translation
from jettok.data.weights import WeightNormalizer
from jettok.errors import BadFileError, JettokError
from jettok.physics.pdg import FLAVOURS
from jettok.readers.formats import Paths
from jettok.readers.padded import NO_LABEL
from jettok.storage.coverage import Coverage
from jettok.storage.directory import open_shards
from jettok.storage.parquet import verify_checksums
from jettok.storage.shards import Shard
from jettok.task_name import TaskName
from jettok.tokenization.feature_field import validate_feature_name
from jettok.tokenization.scheme import MAX_CONSTITUENTS
from jettok.tokenization.tokenizer import JetTokenizer
from jettok.training.balancing import FittedReweighting, fit_reweighting
from jettok.training.provenance import (
    count_usable_jets,
    get_shared_definition,
    select_usable_shards,
    summarize_shards,
)
from jettok.training.selection import select_shards
from jettok.training.settings import Recipe

MAX_VALIDATION_SHARDS = 16
MAX_VALIDATION_PACKS = 64
MAX_CLASSES = 1000
MAX_SAMPLE_SHARDS = 32
MAX_SAMPLE_JETS = 2**15


def _count_values(shard: Shard, column: str) -> Counter[int]:
    if column not in shard.schema.names:
        return Counter()
    return Counter(shard.read_columns(column)[column].to_numpy().tolist())


def _find_classes(column: str, value_counts: Counter[int], purpose: str) -> Classification:
    if column == "flavour":
        values = [code for code in FLAVOURS if code and code in value_counts]
    else:
        values = sorted(value_counts.keys() - {NO_LABEL})
    if not 2 <= len(values) <= MAX_CLASSES:
        raise JettokError(
            f"these jets have {len(values)} known values of `{column}`; {purpose} takes 2 to {MAX_CLASSES}"
        )
    return Classification(column, tuple(values))


def _sum_weights(shards: list[Shard]) -> WeightNormalizer:
    normalizer = WeightNormalizer()
    for shard in shards:
        normalizer.add_jets(shard.read_columns("file", "weight"))
    if not normalizer.total_weight > 0:
        raise JettokError(
            f"the jets' finite weights, scaled to a mean magnitude of 1, add up to {normalizer.total_weight:.3g}; "
            "the sum must be positive. Pass --no-weights to count every jet once"
        )
    return normalizer


def _sample_jets(shards: list[Shard]) -> Iterator[ak.Array]:
    """Yield batches of evenly spaced jets from random shards, since shards may alternate between processes."""
    shards = [shards[index] for index in np.sort(np.random.default_rng(0).permutation(len(shards))[:MAX_SAMPLE_SHARDS])]
    stride = -(-sum(shard.num_jets for shard in shards) // MAX_SAMPLE_JETS)
    return (ak.to_packed(jets[::stride]) for shard in shards for jets in shard.read())


class TrainingData:
    """The shards of a run.

    Attributes:
        all_shards: The shards of the input, with the jets that pass `selection`. `total_coverage` is their coverage.
        shards: Those with jets that the task can use. `definition`, `coverage` and `summary` describe them.
        weight_sums: The statistics of their event weights, or None if they are ignored or all 1.
        class_weights: The factors of `balance_classes` and `reweight`, or None.
    """

    def __init__(self, paths: Paths, recipe: Recipe) -> None:
        self.recipe = recipe
        selected = select_shards(open_shards(paths), recipe.cut, recipe.max_events)
        self.all_shards, self.selection, self._selection_messages = selected
        self.total_coverage = sum((shard.coverage for shard in self.all_shards), Coverage())
        self.shards = select_usable_shards(self.all_shards, recipe.task)
        self.unlabelled_count = 0
        self.task: Task = Translation() if recipe.task == TaskName.TRANSLATE else Pretraining()
        if recipe.task == TaskName.CLASSIFY:
            self._select_classes()
        self.definition = get_shared_definition(self.shards)
        self.summary = summarize_shards(self.shards)
        self.coverage = self.summary.coverage
        self.weight_sums = _sum_weights(self.shards) if recipe.weights and self.coverage.weighted else None
        self.class_weights = self._fit_class_weights() if recipe.balance_classes or recipe.reweight else None

    def _select_classes(self) -> None:
        """Set the task, and keep only the shards that have one of its classes."""
        column = self.recipe.classes or ("label" if any(shard.has_label for shard in self.shards) else "flavour")
        counts_by_shard = {shard: _count_values(shard, column) for shard in self.shards}
        value_counts = sum(counts_by_shard.values(), Counter[int]())
        task = _find_classes(column, value_counts, "classifying")
        labelled_count = sum(value_counts[value] for value in task.values)
        self.task = task
        self.unlabelled_count = sum(shard.num_jets for shard in self.shards) - labelled_count
        self.shards = [shard for shard, counts in counts_by_shard.items() if counts.keys() & task.values]

    def _fit_class_weights(self) -> FittedReweighting:
        column = self.task.column if isinstance(self.task, Classification) else "flavour"
        value_counts = sum((_count_values(shard, column) for shard in self.shards), Counter[int]())
        classes = _find_classes(column, value_counts, "balancing or reweighting")
        names = self.recipe.reweight or ()
        batches = [read_variables(jets, names, "reweight") for jets in _sample_jets(self.shards)] if names else []
        sample = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
        binning = ClassBinning.from_sample(classes, sample, min(value_counts[value] for value in classes.values))
        return fit_reweighting(self.shards, binning, self.recipe.balance_classes, self.weight_sums)

    @property
    def effective_count(self) -> float | None:
        """(sum w)^2 / sum w^2, or None if every jet counts once."""
        sums = self.class_weights or self.weight_sums
        return sums.effective_count if sums else None

    def _require_features(self, names: Sequence[str]) -> None:
        for name in names:
            validate_feature_name(name)
        for shard in self.shards if names else ():
            stored_names = [*shard.extra_fields.feature_names, *shard.extra_fields.jet_dtypes]
            if missing_names := set(names) - {*stored_names, *shard.stored_schema.names}:
                raise JettokError(
                    f"{shard.path}: the jets lack the feature {min(missing_names)!r}; convert or read them with it. "
                    f"Their extra fields are: {', '.join(stored_names) or 'none'}"
                )

    def extend_tokenizer(self, tokenizer: JetTokenizer) -> JetTokenizer:
        """Return `tokenizer` with the recipe's features, binned on these jets, and with their resonance tokens."""
        is_compact = tokenizer.definition["scheme"] == "compact"  # the verbose scheme omits resonance nodes
        if self.recipe.task == TaskName.TRANSLATE and self.summary.has_resonances and is_compact:
            tokenizer = tokenizer.with_resonances()
        names = [name for name in self.recipe.features or () if name not in tokenizer.feature_names]
        self._require_features([*tokenizer.feature_names, *names])
        if names:
            tokenizer = tokenizer.with_features(ak.concatenate(list(_sample_jets(self.shards))), names)
        return tokenizer

    def describe_jets(self) -> Iterator[str]:
        """Yield the lines that a user should read before training starts."""
        total = self.total_coverage
        usable_count = count_usable_jets(total, self.recipe.task)
        eligible_count = total.with_truth if self.recipe.task == TaskName.TRANSLATE else total.jets
        yield f"{usable_count:,} jets in {len(self.all_shards)} shards, {total.least_pt} to {total.most_pt} GeV"
        yield from self._selection_messages
        if total.jets > eligible_count:
            yield f"{total.jets - eligible_count:,} jets are left out: they have no truth tree"
        if eligible_count > usable_count:
            yield f"{eligible_count - usable_count:,} jets are left out: empty, or over {MAX_CONSTITUENTS} constituents"
        if isinstance(self.task, Classification):
            yield f"the classes are the values {', '.join(map(str, self.task.values))} of `{self.task.column}`"
            if self.unlabelled_count:
                yield f"{self.unlabelled_count:,} jets are left out: their {self.task.column} is unknown"
        if self.recipe.task == TaskName.TRANSLATE and self.summary.has_resonances:
            yield "the truth trees have resonance nodes, which a model with the compact scheme learns to predict"
        if self.coverage.weighted:
            yield from self._describe_weights()
        if self.class_weights:
            yield from self.class_weights.messages

    def _describe_weights(self) -> Iterator[str]:
        negative_count = self.coverage.negative_weights
        negative_note = f", also the {negative_count:,} negative ones" if negative_count else ""
        sums = self.weight_sums
        if sums is None:
            yield f"event weights are ignored{negative_note}: every jet counts once"
            return
        yield f"event weights count{negative_note}, scaled to a mean magnitude of 1 in each input file or process"
        yield f"the effective number of jets is {sums.effective_count:,.0f} of {sums.jet_count:,}"
        if sums.zero_count:
            yield f"{sums.zero_count:,} jets do not count: their weight is 0"
        if sums.non_finite_count:
            yield f"{sums.non_finite_count:,} jets are left out: their weight is not finite"

    def get_distinct_settings(self) -> list[dict[str, Any]]:
        """Return the settings that made the shards, without repeats."""
        distinct_settings: list[dict[str, Any]] = []
        for shard in self.all_shards:
            if shard.settings not in distinct_settings:
                distinct_settings.append(shard.settings)
        return distinct_settings

    @contextmanager
    def identify_damaged_shard(self) -> Iterator[None]:
        """`datasets` does not say which shard it could not read, so replace its error by one that does."""
        try:
            yield
        except BadFileError:
            for shard in self.shards:
                verify_checksums(shard.path)
            raise

    def create_datasets(self, tokenizer: JetTokenizer) -> tuple[PackedJets, list[Pack]]:
        """Return the infinite training stream, and a fixed list of validation packs."""
        recipe = self.recipe
        paths = [shard.path for shard in self.shards]
        validation_indices = np.random.default_rng(0).permutation(len(paths))[:MAX_VALIDATION_SHARDS]
        validation_jets = load_jets([paths[index] for index in validation_indices])
        create_stream = partial(
            PackedJets,
            tokenizer=tokenizer,
            task=self.task,
            weights=self.weight_sums is not None,
            cut=self.selection,
            reweight=self.class_weights.reweighting if self.class_weights else None,
        )
        limits = PackLimits(recipe.batch_tokens, recipe.batch_tokens)
        validation_stream = create_stream(validation_jets, limits=limits, split="validation", repeat=False)
        validation_packs = list(islice(validation_stream, MAX_VALIDATION_PACKS))
        if recipe.task != TaskName.CLASSIFY:
            # Both sides of a pack can be full only if their limits have the ratio that the data has.
            source_tokens = 1 + sum(len(pack["input_ids"]) for pack in validation_packs)
            target_tokens = 1 + sum(len(pack["labels"]) for pack in validation_packs)
            source_limit = max(round(recipe.batch_tokens * source_tokens / target_tokens), 1)
            limits = PackLimits(source_limit, recipe.batch_tokens)
        return create_stream(load_jets(paths), limits=limits, seed=recipe.seed, packer=recipe.packer), validation_packs
