"""Shard directories. One is either complete or shows no shards: they are staged, and moved up together at the end."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from jettok.arguments import to_path_list
from jettok.cut_flow import SKIPPED, CutFlow
from jettok.errors import BadFileError, JettokError
from jettok.readers.formats import Paths
from jettok.storage import shards
from jettok.storage.inputs import find_input_files
from jettok.storage.jobs import Job, Task, lock_directory, require_empty_directory
from jettok.storage.manifest import MANIFEST_FILE, SHARD_PATTERN, STAGING_DIRECTORY, Manifest, find_changed_settings
from jettok.storage.shards import Shard, write_shard
from jettok.storage.sources import Source


def _write_source(source: Source, settings: dict[str, Any], path: Path) -> None:
    write_shard(path, source(), settings)


def _is_reusable_shard(path: Path, skip_bad: bool) -> bool:
    """A shard that skipped bad input serves only a run that may skip it too."""
    try:
        shard = Shard(path)
    except BadFileError:
        return False
    has_skipped = any(key.startswith(f"{SKIPPED}: ") for key in shard.cut_flow)
    return shard.settings["format"] == shards.SHARD_FORMAT and (skip_bad or not has_skipped)


def _read_compatible_manifest(directory: Path, plan: dict[str, Any]) -> Manifest | None:
    """Refuse a directory that holds other files, or the shards of another plan."""
    manifest = Manifest.read(directory)
    if manifest is None or manifest.failed:
        require_empty_directory(directory)
    elif changed := find_changed_settings(manifest.plan, plan):
        raise JettokError(f"{directory}: made with other settings ({', '.join(changed)}); choose a new directory")
    return manifest


def _discard_run(directory: Path, job: Job) -> None:
    job.remove_staging()
    (directory / MANIFEST_FILE).unlink()


def _stage_shards(directory: Path, job: Job, tasks: list[Task], plan: dict[str, Any]) -> tuple[list[Shard], CutFlow]:
    """Run the tasks. After a bad input, finished shards are kept for the rerun; without any, nothing is left."""
    try:
        staged_shards = [Shard(path) for path in job.run_tasks(tasks)]
    except JettokError:
        if any(job.staging_directory.glob("*.parquet")):
            Manifest(plan, failed=True).write(directory)
        else:
            _discard_run(directory, job)
        raise
    cut_flow = CutFlow()
    for shard in staged_shards:
        cut_flow.merge(shard.cut_flow)
    if not any(shard.num_jets for shard in staged_shards):
        _discard_run(directory, job)
    cut_flow.require_jets()
    return staged_shards, cut_flow


def write_shard_directory(
    directory: Path,
    source_by_key: Mapping[str, Source],
    settings: dict[str, Any],
    inputs: Any = None,
    input_digests: list[str] | None = None,
    skip_bad: bool = False,
    **job_options: Any,
) -> CutFlow:
    """Write a shard for each source, or only the missing ones if an earlier run left some.

    Args:
        source_by_key: The sources in order, each under text that differs whenever its jets would.
        settings: What every shard's footer records.
        inputs: The identities of the input files. With `settings`, they are the plan that a rerun must match.
        input_digests: For the manifest.
        skip_bad: Whether the sources skip bad input.
        job_options: `progress`, `workers` and `scheduler`, for `Job`.
    """
    plan = settings | {"inputs": inputs}
    job = Job(directory / STAGING_DIRECTORY, **job_options)
    is_reusable = partial(_is_reusable_shard, skip_bad=skip_bad)
    tasks = [
        Task(key, partial(_write_source, source, settings), is_reusable=is_reusable)
        for key, source in source_by_key.items()
    ]
    final_paths = [directory / SHARD_PATTERN.replace("*", f"{index:06d}") for index in range(len(tasks))]
    with lock_directory(directory):
        manifest = _read_compatible_manifest(directory, plan)
        if manifest and manifest.is_finished(directory) and not manifest.find_missing_shards(directory):
            return CutFlow(manifest.tally)
        Manifest(plan).write(directory)
        job.staging_directory.mkdir(exist_ok=True)
        for task, final_path in zip(tasks, final_paths, strict=True):
            if final_path.exists():  # A shard was deleted, or the last run was killed while it moved shards up.
                final_path.replace(job.get_output_path(task))
        staged_shards, cut_flow = _stage_shards(directory, job, tasks, plan)
        shard_names = []
        for shard, final_path in zip(staged_shards, final_paths, strict=True):
            if shard.num_jets:
                shard.path.replace(final_path)
                shard_names.append(final_path.name)
        Manifest(plan, cut_flow, shard_names, input_digests).write(directory)
        job.remove_staging()
        return cut_flow


def open_shards(paths: Paths) -> list[Shard]:
    """Open the shards in directories, files or glob patterns. In a directory, only Parquet files count."""
    path_list = to_path_list("paths", paths)
    named_paths = set(path_list)
    files = find_input_files(path_list)
    return [
        Shard(file) for file in [file for file in files if file.suffix == ".parquet" or file in named_paths] or files
    ]
