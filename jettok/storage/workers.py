"""Calls functions in local processes or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from jettok.errors import JettokError

Call = Callable[[], object]
ProgressCallback = Callable[[int, int], None]  # receives the finished count and the total count
SCHEDULER_TIMEOUT_SECONDS = 15


def ignore_progress(finished_count: int, total_count: int) -> None:
    """The default `ProgressCallback`."""


def count_available_cores() -> int:
    """Count the cores that this process may use, which a batch system may have limited. macOS has no affinity."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _initialize_worker() -> None:
    """Leave SIGINT to the parent. A pool's workers would outlive a parent that gets SIGKILL, so each watches it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _run_on_cluster(calls: list[Call], scheduler: str) -> Generator[object, None, None]:
    """Dask reassigns the calls of a lost worker. All workers need the same files and the same jettok."""
    try:
        import distributed
    except ImportError:
        raise JettokError(f"scheduler={scheduler!r} needs Dask: run `pip install 'dask[distributed]'`") from None
    with distributed.Client(scheduler, timeout=SCHEDULER_TIMEOUT_SECONDS) as client:
        try:
            for future in distributed.as_completed([client.submit(call, pure=False) for call in calls]):
                yield future.result()
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"the cluster lost a task ({type(error).__name__}); the same command resumes") from error


def _run_in_processes(calls: list[Call], worker_count: int) -> Generator[object, None, None]:
    unrelated_children = set(multiprocessing.active_children())
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialize_worker) as pool:
        try:
            for future in as_completed([pool.submit(call) for call in calls]):
                yield future.result()
        except BaseException as error:
            # `pool.terminate_workers()` does this from Python 3.14 on.
            for process in set(multiprocessing.active_children()) - unrelated_children:
                process.terminate()
            if isinstance(error, BrokenProcessPool):
                raise OSError("a worker died, perhaps for lack of memory; the same command resumes") from error
            raise


def run_calls(calls: list[Call], workers: int | None, scheduler: str | None) -> Generator[object, None, None]:
    """Yield the results in order of completion. The first exception stops the remaining calls.

    Args:
        workers: The number of local processes; None uses all cores. With one, the calls run in this process.
        scheduler: The address of a Dask scheduler, in place of local processes.
    """
    if scheduler:
        return _run_on_cluster(calls, scheduler)
    worker_count = min(workers or count_available_cores(), len(calls))
    return _run_in_processes(calls, worker_count) if worker_count > 1 else (call() for call in calls)
