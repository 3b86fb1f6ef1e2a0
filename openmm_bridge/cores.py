"""One budget of cores, which batches, the engine's helpers and stages that run side by side all draw on."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Budget:
    """A thread computes only while it holds one of `size` cores. The thread that makes a budget holds the first."""

    size: int
    free: threading.Semaphore
    cancelled: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of(cls, size: int) -> "Budget":
        """The budget that this thread works under if it has that size, and otherwise a new one."""
        present = _BUDGET.get()
        return present if present and present.size == size else cls(size, threading.Semaphore(size - 1))

    @contextmanager
    def ruling(self) -> Iterator[None]:
        token = _BUDGET.set(self)
        try:
            yield
        finally:
            _BUDGET.reset(token)

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """On a thread that holds no core yet, wait for one and call the function."""
        import torch

        torch.set_num_threads(1)
        with self.free, self.ruling():
            if self.cancelled.is_set():
                raise CancelledError
            return function(*arguments)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Give this thread's core to others for a while."""
        self.free.release()
        try:
            yield
        finally:
            self.free.acquire()


_BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Keep all that this thread starts within `threads` cores."""
    with Budget.of(threads).ruling():
        yield


def allowed_cores() -> int:
    """The size of a pool of processes that all threads share."""
    budget = _BUDGET.get()
    return min(cores(), budget.size) if budget else cores()


@contextmanager
def spare_cores(wanted: int) -> Iterator[int]:
    """Take up to so many cores that are idle just now. Without a budget, only the main thread gets any."""
    budget, wanted = _BUDGET.get(), min(wanted, allowed_cores() - 1)
    if budget is None:
        yield wanted if threading.current_thread() is threading.main_thread() else 0
        return
    taken = 0
    while taken < wanted and budget.free.acquire(blocking=False):
        taken += 1
    try:
        yield taken
    finally:
        if taken:
            budget.free.release(taken)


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


def single_threaded_blas() -> Any:
    """The same for NumPy's and SciPy's linear algebra."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def both(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """Call two brief functions that share nothing, at once if a core is idle. This thread keeps its own."""
    budget = _BUDGET.get()
    if budget is None or not budget.free.acquire(blocking=False):
        return first(), second()

    def helping() -> U:
        try:
            with single_threaded_torch():
                return second()
        finally:
            budget.free.release()

    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(helping)
        return first(), future.result()


@contextmanager
def beside(threads: int, function: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start a function beside this thread's own work, and yield what waits for its result.

    If the block is left before that, the function stops at its next batch. On one core, it runs when waited for.
    """
    if threads == 1:
        yield function
        return
    budget = Budget.of(threads)
    own, thread = replace(budget, cancelled=threading.Event()), ThreadPoolExecutor(1)

    def result() -> T:
        with budget.waiting():
            return future.result()

    with budget.ruling(), single_threaded_torch():
        future = thread.submit(own.run, function)
        try:
            yield result
        finally:
            own.cancelled.set()
            with budget.waiting():
                thread.shutdown()
