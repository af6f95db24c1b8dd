"""Progress and the time left, on stderr: a bar in a terminal or notebook, and a line at intervals in a log file."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 30.0
BAR_FORMAT = "{desc} {bar:20} {percentage:.0f}%, {remaining} left{postfix}"
LOG_FORMAT = "{desc}: {percentage:.0f}%, {remaining} left{postfix}"


class _TerminalMeter(tqdm):
    monitor_interval = 0  # no background thread


# tqdm's default is a multiprocessing lock, which starts a tracker process and leaks a semaphore after a kill.
_TerminalMeter.set_lock(threading.RLock())


class _LogMeter(_TerminalMeter):
    """Appends a line for each update, where tqdm would overwrite the last one."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # tqdm passes an empty `msg` to erase the bar
            print(self, file=sys.stderr, flush=True)


class ProgressBar:
    def __init__(self, meter: tqdm) -> None:
        self._meter = meter
        self._has_started = False

    def set_fraction(self, fraction: float, statistics: str = "") -> None:
        """Show `fraction` of the work as done. A decrease starts a new stage."""
        meter = self._meter
        if meter.disable:
            return
        if not self._has_started or fraction < meter.n:
            # Work that was done before, as in a resumed run, must not count in the rate.
            self._has_started = True
            meter.start_t = meter.last_print_t = time.time()
            meter.initial = meter.n = meter.last_print_n = fraction
        meter.set_postfix_str(statistics, refresh=False)
        meter.update(max(min(fraction, 1) - meter.n, 0))

    def set_count(self, finished_count: int, total_count: int) -> None:
        self.set_fraction(finished_count / total_count)


@contextmanager
def show_progress(title: str, hidden: bool = False) -> Iterator[ProgressBar]:
    options = {"desc": title, "total": 1, "disable": hidden, "leave": False, "miniters": 0, "smoothing": 0}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        meter = _TerminalMeter(bar_format=BAR_FORMAT, **options)
    else:
        options["position"] = 1  # Other libraries' bars print cursor movements unless position 0 is free.
        meter = _LogMeter(
            bar_format=LOG_FORMAT, delay=LOG_INTERVAL_SECONDS, mininterval=LOG_INTERVAL_SECONDS, **options
        )
    with meter:
        yield ProgressBar(meter)


def map_with_progress[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str, hidden: bool = False
) -> list[Result]:
    results: list[Result] = []
    with show_progress(title, hidden or len(items) < 2) as bar:
        for item in items:
            bar.set_count(len(results), len(items))
            results.append(function(item))
    return results
