"""`jettok train`: from jets to a directory that `from_pretrained` loads."""

import copy
import hashlib
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import awkward as ak
from accelerate import PartialState
from transformers import set_seed

from jettok.arguments import require_type
from jettok.data.stream import Pack
from jettok.data.tasks import Classification, Task
from jettok.errors import DivergedError
from jettok.inference.checkpoint import get_model_class, load_checkpoint
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.vocabulary_transfer import adapt_to_tokenizer
from jettok.progress import show_progress
from jettok.readers.formats import Paths
from jettok.storage.jet_writer import write_jets
from jettok.storage.jobs import lock_directory
from jettok.tokenization.tokenizer import JetTokenizer
from jettok.training import run_directory
from jettok.training.callbacks import BudgetCallback, StepCallback
from jettok.training.card import format_model_card
from jettok.training.checkpoints import BudgetUsage, find_last_checkpoint
from jettok.training.data import TrainingData
from jettok.training.provenance import write_training_record
from jettok.training.settings import SET_BY_INIT, Budget, Recipe
from jettok.training.trainer import create_training_arguments, run_trainer
from jettok.training.validation import compute_validation_scores


class _InitialState(NamedTuple):
    """`digests` identify the files that `Recipe.init` and `Recipe.config` name, whose paths are not stored."""

    model: Any
    tokenizer: JetTokenizer
    learning_rate: float
    digests: dict[str, str]


def _set_task(config: JetTreeConfig, task_name: str, task: Task) -> None:
    config.task = str(task_name)
    config.label_column = config.label_values = config.problem_type = None
    if isinstance(task, Classification):
        class_names = task.get_class_names()
        config.id2label = dict(enumerate(class_names))
        config.label2id = {name: index for index, name in enumerate(class_names)}
        config.label_column = task.column
        config.label_values = list(task.values)


def _create_model(config: JetTreeConfig, recipe: Recipe, data: TrainingData) -> Any:
    _set_task(config, recipe.task, data.task)
    set_seed(recipe.seed)
    model = get_model_class(recipe.task)(config)
    write_training_record(model, data.definition, data.summary)
    return model


def _initialize_from_scratch(recipe: Recipe, data: TrainingData) -> _InitialState:
    tokenizer = data.extend_tokenizer(JetTokenizer(recipe.scheme, recipe.bins, recipe.order))
    model = _create_model(JetTreeConfig.named(recipe.config, tokenizer), recipe, data)
    config_file = Path(recipe.config)
    digests = {"config": hashlib.sha256(config_file.read_bytes()).hexdigest()} if config_file.is_file() else {}
    return _InitialState(model, tokenizer, recipe.get_learning_rate(None), digests)


def _initialize_from_checkpoint(name: str, recipe: Recipe, data: TrainingData) -> _InitialState:
    """Copy the checkpoint's backbone, and its head too if that fits the task."""
    base_model, base_tokenizer = load_checkpoint(name)
    digest = hashlib.sha256()
    for weight in base_model.parameters():
        digest.update(weight.detach().float().cpu().numpy().tobytes())
    tokenizer = data.extend_tokenizer(base_tokenizer)
    if tokenizer.definition != base_tokenizer.definition:
        base_model = adapt_to_tokenizer(base_model, tokenizer)
    model = _create_model(copy.deepcopy(base_model.config), recipe, data)
    if type(base_model) is type(model) and base_model.config.label_values == model.config.label_values:
        model.load_state_dict(base_model.state_dict())
    else:
        model.model.load_state_dict(base_model.model.state_dict())
    learning_rate = recipe.get_learning_rate(base_model.config.task)
    return _InitialState(model, tokenizer, learning_rate, {"init": digest.hexdigest()})


def _restore_checkpoint(checkpoint: Path, initial: _InitialState, data: TrainingData) -> _InitialState:
    """Take the checkpoint's architecture and tokens, which an earlier version may have made from the same recipe."""
    model, tokenizer = load_checkpoint(checkpoint)
    write_training_record(model, data.definition, data.summary)
    return initial._replace(model=model, tokenizer=tokenizer)


def _describe_run(recipe: Recipe, data: TrainingData, digests: dict[str, str], rank_count: int) -> dict[str, Any]:
    """Return what a resumed run must share with the earlier one."""
    data_digest = hashlib.sha256(json.dumps(data.summary.event_ranges).encode()).hexdigest()
    return asdict(recipe) | {
        "weights": data.weight_sums is not None,
        "data": {"made_by": data.get_distinct_settings(), "coverage": asdict(data.total_coverage)},
        "ranks": rank_count,
        run_directory.DIGESTS_KEY: digests | {"data": data_digest},
    }


def _compute_results(model: Any, usage: BudgetUsage, data: TrainingData, packs: list[Pack]) -> dict[str, Any]:
    results: dict[str, Any] = {
        "steps": usage.steps,
        "jets": usage.jets,
        "seconds": usage.seconds,
        "jets_per_second": usage.jets / usage.seconds,
    }
    if data.effective_count is not None:
        results["effective_jets"] = data.effective_count
    results |= compute_validation_scores(model.eval(), packs)
    has_finite_weights = all(weight.isfinite().all() for weight in model.parameters())
    if not (has_finite_weights and math.isfinite(results["validation_loss"] or 0)):
        raise DivergedError(f"the loss is not finite after step {usage.steps}. Try a lower --learning-rate")
    return results


def _format_card(initial: _InitialState, recipe: Recipe, data: TrainingData, results: dict[str, Any]) -> str:
    settings = asdict(recipe) | {"learning_rate": initial.learning_rate}
    if recipe.init:
        settings = {name: value for name, value in settings.items() if name not in SET_BY_INIT}
        settings["scheme"] = initial.tokenizer.definition["scheme"]
        settings["features"] = initial.tokenizer.feature_names or None
    data_description = {"made_by": data.get_distinct_settings(), "coverage": asdict(data.coverage)}
    return format_model_card(initial.model, data_description, settings, results)


def _ignore(*arguments: Any) -> None:
    """The `log` and `progress` of all ranks but the first."""


@contextmanager
def _provide_shards(paths: Paths | ak.Array) -> Iterator[Paths]:
    """Jets in memory become temporary shards. Those are the same in each call and rank, so that the run resumes."""
    if not isinstance(paths, ak.Array):
        yield paths
        return
    with tempfile.TemporaryDirectory(prefix="jettok-") as directory:
        write_jets(paths, directory)
        yield directory


def train(
    paths: Paths | ak.Array,
    out: str | Path,
    recipe: Recipe,
    budget: Budget,
    log: Callable[[str], None] = print,
    progress: StepCallback | None = None,
    report_to: Sequence[str] = (),
) -> dict[str, Any] | None:
    """Train on jets, or resume if `out` holds a checkpoint of the same run.

    Args:
        paths: A shard directory, a shard or a glob pattern, or a list of them; or jets, as for `write_jets`.
        out: The model's directory.
        recipe: The settings.
        budget: When training ends.
        log: Receives the messages about the data and about resuming.
        progress: Receives the fraction done and a line of statistics after each step, in place of a progress bar.
        report_to: The names of Trainer's loggers, such as `["tensorboard"]`.

    Returns:
        The content of train_results.json. All ranks but the first return None, and neither log nor write.
    """
    require_type("out", out, str, os.PathLike)
    require_type("recipe", recipe, Recipe)
    require_type("budget", budget, Budget)
    require_type("log", log, Callable)
    require_type("progress", progress, Callable, NoneType)
    require_type("report_to", report_to, list, tuple)
    with _provide_shards(paths) as shard_paths:
        return _run_training(
            TrainingData(shard_paths, recipe), Path(out).expanduser(), budget, log, progress, report_to
        )


def _run_training(
    data: TrainingData,
    directory: Path,
    budget: Budget,
    log: Callable[[str], None],
    progress: StepCallback | None,
    report_to: Sequence[str],
) -> dict[str, Any] | None:
    recipe = data.recipe
    checkpoints_directory = directory / run_directory.CHECKPOINTS_DIRECTORY
    if recipe.init:
        initial = _initialize_from_checkpoint(recipe.init, recipe, data)
    else:
        initial = _initialize_from_scratch(recipe, data)
    with data.identify_damaged_shard():
        stream, validation_packs = data.create_datasets(initial.tokenizer)
    arguments = create_training_arguments(checkpoints_directory, recipe.seed, bool(validation_packs), report_to)
    is_main_rank = arguments.process_index == 0
    if not is_main_rank:
        log = progress = _ignore
    for line in data.describe_jets():
        log(line)

    with (
        lock_directory(directory) if is_main_rank else nullcontext(),
        show_progress("training", hidden=progress is not None) as bar,
    ):
        if is_main_rank:
            run = _describe_run(recipe, data, initial.digests, arguments.world_size)
            run_directory.prepare_run_directory(directory, run, log)
        PartialState().wait_for_everyone()
        checkpoint = find_last_checkpoint(checkpoints_directory)
        if checkpoint:
            initial = _restore_checkpoint(checkpoint, initial, data)
            if initial.tokenizer.definition != stream.tokenizer.definition:
                stream, validation_packs = data.create_datasets(initial.tokenizer)
        model = initial.model
        callback = BudgetCallback(budget, stream, checkpoint, progress or bar.set_fraction)
        if checkpoint and callback.used_fraction >= 1:
            log(f"the budget was spent already, at step {callback.usage.steps:,}")
        else:
            if checkpoint and is_main_rank:
                log(f"resuming from step {callback.usage.steps:,}")
                run_directory.archive_model(directory, log)
            try:
                with data.identify_damaged_shard():
                    run_trainer(model, initial.tokenizer, arguments, validation_packs, callback, initial.learning_rate)
            finally:
                if is_main_rank:
                    run_directory.remove_unstarted_run(directory)
        if not is_main_rank:
            return None
        model.config.use_cache = True  # Trainer turns it off.
        results = _compute_results(model, callback.usage, data, validation_packs)
        text_by_file = {
            run_directory.CARD_FILE: _format_card(initial, recipe, data, results),
            run_directory.RESULTS_FILE: json.dumps(results, indent=1),
        }
        run_directory.publish_model(directory, model, initial.tokenizer, text_by_file)
        return results
