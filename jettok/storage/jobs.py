"""The resumable job runner: a lock, a staging directory, and tasks that each write one file atomically.

A staged file is named for a digest of everything that determines its content. So a rerun reuses exactly the files
that are still right, after a kill, and also after a bad input was repaired or removed.
"""

import hashlib
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from jettok.errors import JettokError
from jettok.storage.workers import ProgressCallback, ignore_progress, run_calls

LOCK_FILE = ".lock"


@contextmanager
def lock_output(output: Path, lock_file: Path) -> Iterator[None]:
    """Exclude other writers of `output`. The directory of `lock_file` is created, and removed if it stays empty."""
    directory_existed = lock_file.parent.exists()
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise JettokError(f"{output}: another jettok command is writing to it") from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
            if not directory_existed:
                lock_file.parent.rmdir()
        lock.release()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    if directory.exists() and not directory.is_dir():
        raise JettokError(f"{directory}: the output must be a directory, but this is a file")
    with lock_output(directory, directory / LOCK_FILE):
        yield


def list_visible_entries(directory: Path) -> list[Path]:
    return [entry for entry in directory.iterdir() if not entry.name.startswith(".")]


def require_empty_directory(directory: Path, allowed_names: Collection[str] = ()) -> None:
    if names := {entry.name for entry in list_visible_entries(directory)} - set(allowed_names):
        raise JettokError(f"{directory}: the directory is not empty, it holds {min(names)!r}; choose a new one")


@contextmanager
def claim_directory(directory: Path, allowed_names: Collection[str]) -> Iterator[None]:
    """Lock an output directory, and refuse it if it holds other files than `allowed_names`."""
    with lock_directory(directory):
        require_empty_directory(directory, allowed_names)
        yield


@dataclass(frozen=True)
class Task:
    """One unit of work.

    Args:
        key: Text that differs whenever the output would.
        write: Writes the output atomically to the path that it receives. It must be picklable to run in a worker.
        is_reusable: Whether the output that an earlier run left at a path can be kept.
    """

    key: str
    write: Callable[[Path], object]
    suffix: str = ".parquet"
    is_reusable: Callable[[Path], bool] = Path.is_file


@dataclass(frozen=True)
class Job:
    """Runs tasks into `staging_directory`. Its owner holds the output's lock, and calls `remove_staging` when done.

    Args:
        workers: The number of local processes; None uses all cores.
        scheduler: The address of a Dask scheduler, in place of local processes.
    """

    staging_directory: Path
    progress: ProgressCallback = ignore_progress
    workers: int | None = None
    scheduler: str | None = None

    def get_output_path(self, task: Task) -> Path:
        """The path is absolute, since a cluster's workers have other working directories."""
        digest = hashlib.sha256(task.key.encode(errors="backslashreplace")).hexdigest()
        return self.staging_directory.resolve() / f"{digest[:32]}{task.suffix}"

    def run_tasks(self, tasks: Sequence[Task]) -> list[Path]:
        """Run the tasks that have no reusable output yet, and return the output paths of all."""
        self.staging_directory.mkdir(exist_ok=True)
        paths = [self.get_output_path(task) for task in tasks]
        pending = [(task, path) for task, path in zip(tasks, paths, strict=True) if not task.is_reusable(path)]
        finished_count = len(tasks) - len(pending)
        self.progress(finished_count, len(tasks))
        with closing(
            run_calls([partial(task.write, path) for task, path in pending], self.workers, self.scheduler)
        ) as results:
            for _ in results:
                finished_count += 1
                self.progress(finished_count, len(tasks))
        return paths

    def remove_staging(self) -> None:
        shutil.rmtree(self.staging_directory, ignore_errors=True)
