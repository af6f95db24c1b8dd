"""The output directory of a training run. It holds a model only while that model has the run's latest weights."""

import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jettok.errors import JettokError
from jettok.storage.atomic import flush_to_disk, write_json
from jettok.storage.jobs import require_empty_directory
from jettok.storage.manifest import find_changed_settings
from jettok.tokenization.tokenizer import JetTokenizer
from jettok.training.checkpoints import find_last_checkpoint, remove_unusable_checkpoints
from jettok.training.redaction import redact_paths

CHECKPOINTS_DIRECTORY = "checkpoints"
PREVIOUS_MODEL_DIRECTORY = "checkpoints/previous-model"
RUN_FILE = "run.json"
CONFIG_FILE = "config.json"  # marks a directory as a finished model
CARD_FILE = "README.md"
RESULTS_FILE = "train_results.json"
MODEL_PATTERNS = (CONFIG_FILE, "model*.safetensors*", CARD_FILE, RESULTS_FILE)
TOKENIZER_PATTERNS = ("generation_config.json", "jettok_*", "tokenizer_config.json", "vocabulary.json")
DIGESTS_KEY = "sha256"


def _require_same_run(directory: Path, run_file: Path, run: dict[str, Any]) -> None:
    try:
        stored_run = redact_paths(json.loads(run_file.read_bytes()))
    except ValueError as error:
        raise JettokError(f"{run_file}: damaged ({error}); choose a new directory, perhaps with --init") from error
    stored_digests = stored_run.pop(DIGESTS_KEY, run[DIGESTS_KEY])  # jettok 0.1.0 stored none
    changed = find_changed_settings(stored_run, run | {DIGESTS_KEY: None})
    changed += find_changed_settings(stored_digests, run[DIGESTS_KEY])
    if changed:
        raise JettokError(
            f"{directory}: trained with other settings ({', '.join(dict.fromkeys(changed))}); "
            "choose a new directory, perhaps with --init"
        )


def prepare_run_directory(directory: Path, run: dict[str, Any], log: Callable[[str], None]) -> None:
    """Refuse a directory that holds anything but an earlier start of `run`, and remove unusable checkpoints."""
    run = redact_paths(run)
    checkpoints_directory = directory / CHECKPOINTS_DIRECTORY
    run_file = checkpoints_directory / RUN_FILE
    if not run_file.exists():
        require_empty_directory(directory)
    has_model = (directory / CONFIG_FILE).exists() or (directory / PREVIOUS_MODEL_DIRECTORY).exists()
    has_checkpoint = find_last_checkpoint(checkpoints_directory) is not None
    if has_model or has_checkpoint:
        _require_same_run(directory, run_file, run)
    if has_model and not has_checkpoint:
        raise JettokError(
            f"{directory}: it holds a model but no checkpoint to resume; choose a new directory, perhaps with --init"
        )
    remove_unusable_checkpoints(checkpoints_directory, log)
    checkpoints_directory.mkdir(exist_ok=True)
    write_json(run_file, run)


def remove_unstarted_run(directory: Path) -> None:
    """Leave no output if the run ended before its first checkpoint."""
    checkpoints_directory = directory / CHECKPOINTS_DIRECTORY
    if [path.name for path in checkpoints_directory.iterdir()] == [RUN_FILE]:
        shutil.rmtree(checkpoints_directory)


def archive_model(directory: Path, log: Callable[[str], None]) -> None:
    """Move a finished model aside before its run continues, so that an interruption leaves no stale model in place."""
    archive = directory / PREVIOUS_MODEL_DIRECTORY
    if not (directory / CONFIG_FILE).exists():
        return
    archive.mkdir(exist_ok=True)
    for file in (file for pattern in TOKENIZER_PATTERNS for file in directory.glob(pattern) if file.is_file()):
        shutil.copy(file, archive)
    for file in [file for pattern in MODEL_PATTERNS for file in directory.glob(pattern)]:
        file.replace(archive / file.name)
    log(f"the earlier model is in {archive} until this run finishes")


def publish_model(directory: Path, model: Any, tokenizer: JetTokenizer, text_by_file: dict[str, str]) -> None:
    """Each file appears atomically, and config.json last."""
    with tempfile.TemporaryDirectory(prefix=".", dir=directory) as staging_name:
        staging = Path(staging_name)
        model.save_pretrained(staging)
        tokenizer.save_pretrained(staging)
        for weights_file in staging.glob("*.safetensors"):  # safetensors makes them readable by their owner alone.
            shutil.copymode(staging / CONFIG_FILE, weights_file)
        for name, text in text_by_file.items():
            (staging / name).write_text(text, "utf-8")
        for file in sorted(staging.iterdir(), key=lambda file: file.name == CONFIG_FILE):
            flush_to_disk(file)
            file.replace(directory / file.name)
    shutil.rmtree(directory / PREVIOUS_MODEL_DIRECTORY, ignore_errors=True)
