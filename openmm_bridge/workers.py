"""Running independent, seeded batches: on this machine's cores, or on a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from openmm_bridge.errors import InputError
from openmm_bridge.store import Record, Store

T = TypeVar("T")
Progress = Callable[[str, int, int, str], None]  # task, done, total, remark
_BUDGET: ContextVar[int | None] = ContextVar("budget", default=None)


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed_cores() -> int:
    """The cores that an engine may keep busy for its caller."""
    return min(cores(), _BUDGET.get() or cores())


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Keep the engines that this thread calls within `threads` cores."""
    token = _BUDGET.set(threads)
    try:
        yield
    finally:
        _BUDGET.reset(token)


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """Keep torch to one thread: its sums then have one order, and the cores are free for batches."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _run_alone(threads: int, function: Callable[..., T], *arguments: Any) -> T:
    import torch

    torch.set_num_threads(1)
    with limited_to(threads):
        return function(*arguments)


def _run_on_worker(function: Callable[..., T], *arguments: Any) -> T:
    """Run within the threads that this Dask worker was given, which may be a small part of its machine."""
    from distributed import get_worker

    return _run_alone(get_worker().state.nthreads, function, *arguments)


@dataclass(frozen=True)
class Workplace:
    """Where work runs, where its pieces are kept and who hears of its progress. None of these changes a result."""

    store: Store = field(default_factory=dict[str, Record])
    threads: int = field(default_factory=cores)
    client: Any = None  # a dask.distributed.Client
    progress: Progress = lambda task, done, total, remark: None

    def map(self, function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], *, local: bool = False) -> Iterator[T]:
        """Yield function(*task) in order, with a bounded number of tasks under way."""
        with single_threaded_torch(), ThreadPoolExecutor(self.threads) as pool:
            if self.client is None or local:
                executor: Any = pool
                run: Callable[..., T] = partial(_run_alone, self.threads)
                width = self.threads
            else:
                executor, run = self.client.get_executor(pure=False), _run_on_worker
                width = max(8, sum(self.client.nthreads().values()))
            pending: deque[Any] = deque()
            try:
                for task in tasks:
                    pending.append(executor.submit(run, function, *task))
                    if len(pending) > 2 * width:
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                for future in pending:
                    future.cancel()

    def complete(
        self,
        label: str,
        function: Callable[..., Record],
        tasks: Mapping[str, Callable[[], tuple[Any, ...]]],
        remark: str = "",
    ) -> None:
        """Run and store each named batch that the store lacks. A batch's arguments are made only when it is due."""
        missing = [name for name in tasks if name not in self.store]
        results = self.map(function, (tasks[name]() for name in missing))
        for done, (record, name) in enumerate(zip(results, missing, strict=True), len(tasks) - len(missing) + 1):
            self.store[name] = record
            self.progress(label, done, len(tasks), remark)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('--scheduler needs Dask: install openmm-bridge with its "cluster" extra.') from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield client
