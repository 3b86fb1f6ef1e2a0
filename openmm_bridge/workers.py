"""Running independent, seeded batches: on this machine's cores, or on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from openmm_bridge.cores import Budget, cores, single_threaded_torch
from openmm_bridge.errors import InputError
from openmm_bridge.store import Record, Store

T = TypeVar("T")
Progress = Callable[[str, int, int, str], None]  # task, done, total, remark


def _run_on_worker(function: Callable[..., T], *arguments: Any) -> T:
    """Run on one of the threads that this Dask worker was given, which may be a small part of its machine."""
    from distributed import get_worker

    return Budget(get_worker().state.nthreads, threading.Semaphore(1)).run(function, *arguments)


@dataclass(frozen=True)
class Workplace:
    """Where work runs, where its pieces are kept and who hears of its progress. None of these changes a result."""

    store: Store = field(default_factory=dict[str, Record])
    threads: int = field(default_factory=cores)
    client: Any = None  # a dask.distributed.Client
    progress: Progress = lambda task, done, total, remark: None

    def within(self, setting: str) -> "Workplace":
        """The same, with these words after the name of each task."""
        return replace(self, progress=lambda task, *state: self.progress(f"{task} {setting}", *state))

    def map(self, function: Callable[..., T], tasks: Iterable[tuple[Any, ...]], *, local: bool = False) -> Iterator[T]:
        """Yield function(*task) in order, with a bounded number of tasks under way."""
        budget, pool, pending = Budget.of(self.threads), ThreadPoolExecutor(self.threads), deque[Any]()
        executor: Any = pool
        run: Callable[..., T] = budget.run
        width = self.threads
        if self.client is not None and not local:
            executor, run = self.client.get_executor(pure=False), _run_on_worker
            width = max(8, sum(self.client.nthreads().values()))

        def oldest() -> T:
            if budget.cancelled.is_set():
                raise CancelledError
            with budget.waiting():
                return pending.popleft().result()

        with single_threaded_torch():
            try:
                for task in tasks:
                    pending.append(executor.submit(run, function, *task))
                    if len(pending) > 2 * width:
                        yield oldest()
                while pending:
                    yield oldest()
            finally:
                for future in pending:
                    future.cancel()
                with budget.waiting():
                    pool.shutdown()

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
