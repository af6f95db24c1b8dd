"""What a checkpoint records of its training jets: their definition, their ranges and their events.

`predict` finds jets by that definition and marks those outside the ranges. `evaluate` excludes the events.
"""

import reprlib
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from jettok.errors import JettokError
from jettok.readers.formats import Paths
from jettok.storage.coverage import Coverage, Histograms
from jettok.storage.directory import open_shards
from jettok.storage.provenance import EVENT_RANGES_KEY
from jettok.storage.shards import Shard
from jettok.task_name import TaskName
from jettok.tokenization.scheme import MAX_CONSTITUENTS

EXTRA_TARGET_TOKENS = 64  # beyond those of the largest training tree


def count_usable_jets(coverage: Coverage, task_name: str) -> int:
    return coverage.trainable if task_name == TaskName.TRANSLATE else coverage.fitting


def select_usable_shards(shards: list[Shard], task_name: str) -> list[Shard]:
    """Return the shards that have jets for the task. Raises a `JettokError` if none has."""
    needs_truth = task_name == TaskName.TRANSLATE
    if needs_truth and not any(shard.coverage.with_truth for shard in shards):
        raise JettokError(
            f"the jets in {shards[0].path.parent} have no truth trees to train on: their files hold no decay history. "
            "Try --task pretrain, or --task classify if they have labels"
        )
    usable_shards = [shard for shard in shards if count_usable_jets(shard.coverage, task_name)]
    if not usable_shards:
        truth_requirement = "both a truth tree and " if needs_truth else ""
        raise JettokError(f"no jet has {truth_requirement}1 to {MAX_CONSTITUENTS} constituents")
    return usable_shards


def _require_equal_setting(shards: list[Shard], name: str) -> None:
    for shard in shards:
        value, first_value = (getattr(compared.definition, name) for compared in (shard, shards[0]))
        if value != first_value:
            raise JettokError(
                f"{shard.path} and {shards[0].path} differ in {name} ({value} and {first_value}); a model learns one"
            )


def get_shared_definition(shards: list[Shard]) -> dict[str, Any]:
    """Return the shards' jet definition. Of ready-made jets, such as JetClass's, only the `algorithm` is known."""
    _require_equal_setting(shards, "algorithm")
    _require_equal_setting([shard for shard in shards if not shard.is_ready_made], "radius")
    if any(shard.is_ready_made for shard in shards):
        return {"algorithm": shards[0].definition.algorithm}
    return asdict(shards[0].definition) | {"min_pt": min(shard.definition.min_pt for shard in shards)}


class TrainingSummary(NamedTuple):
    """`coverage` has quantiles in place of the extremes of pT, eta and size."""

    coverage: Coverage
    event_ranges: list[str]
    pull_width: float | None
    has_resonances: bool = False


def summarize_shards(shards: list[Shard]) -> TrainingSummary:
    coverage = sum((shard.coverage for shard in shards), Coverage())
    histograms = Histograms()
    event_ranges = []
    for shard in shards:
        shard_histograms, shard_event_ranges = shard.read_summary()
        histograms += shard_histograms
        event_ranges += shard_event_ranges
    ranges: dict[str, Any] = histograms.get_ranges()
    # A bin edge can lie beyond the pT cut.
    ranges["least_pt"] = max(ranges["least_pt"], coverage.least_pt)
    ranges["most_pt"] = min(ranges["most_pt"], coverage.most_pt)
    pull_width = histograms.estimate_pull_width()
    return TrainingSummary(replace(coverage, **ranges), event_ranges, pull_width, bool(histograms.resonances))


def write_training_record(model: Any, definition: dict[str, Any], summary: TrainingSummary) -> None:
    """Set the model's record. The events that it was trained on before stay in it."""
    earlier_ranges = (model.config.trained_on or {}).get(EVENT_RANGES_KEY, [])
    model.config.jet_definition = definition
    model.config.trained_on = asdict(summary.coverage) | {
        "pull_width": summary.pull_width,
        EVENT_RANGES_KEY: list(dict.fromkeys(earlier_ranges + summary.event_ranges)),
    }
    if model.config.task == TaskName.TRANSLATE:
        # Enough for any tree like those in training, while a sequence that loops ends soon.
        max_node_tokens = int(model.config.token_scheme.target.form_sizes.max())
        model.generation_config.max_length = EXTRA_TARGET_TOKENS + max_node_tokens * summary.coverage.most_truth_nodes


def record_training_jets(model: Any, paths: Paths) -> None:
    """Record training jets in a model's config, as `jettok train` does.

    `predict` then finds jets as these were found and marks unlike ones, and `evaluate` excludes these events.

    Args:
        model: A jettok model.
        paths: A shard directory, a shard or a glob pattern, or a list of them.
    """
    if not hasattr(getattr(model, "config", None), "trained_on"):
        raise JettokError(f"model must be a jettok model, not {reprlib.repr(model)}")
    shards = select_usable_shards(open_shards(paths), model.config.task)
    write_training_record(model, get_shared_definition(shards), summarize_shards(shards))
