"""Showing a run's progress on standard error: as bars in a terminal, and as lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich import progress
from rich.console import Console

from openmm_bridge.workers import Progress

QUIET_SECONDS = 60.0  # after which any news of a task gets a line


class LogLines:
    """Writes a line for each tenth of a task, and more while a tenth takes long."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._written = clock()
        self._tenths: dict[str, int] = {}

    def __call__(self, task: str, done: int, total: int, remark: str) -> None:
        now, tenths = self._clock(), 10 * done // max(total, 1)
        if self._tenths.get(task) == tenths and now - self._written < QUIET_SECONDS:
            return
        self._tenths[task], self._written = tenths, now
        minutes, seconds = divmod(round(now - self._began), 60)
        line = f"[{minutes // 60}:{minutes % 60:02d}:{seconds:02d}] {task}: {done} of {total}"
        print(f"{line}; {remark}\n" if remark else f"{line}\n", end="", file=sys.stderr, flush=True)  # in one write


@contextmanager
def _bars(console: Console) -> Iterator[Progress]:
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(24),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
    ) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def update(task: str, done: int, total: int, remark: str) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, remark=remark)
            bars.update(tasks[task], completed=done, total=total, remark=remark)

        yield update


def shown_progress() -> AbstractContextManager[Progress]:
    console = Console(stderr=True)
    return _bars(console) if console.is_interactive else nullcontext(LogLines())
