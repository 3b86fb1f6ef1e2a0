"""Worker processes for the OpenMM engine, and for other libraries that threads cannot share.

They are plain interpreters fed through pipes, so they never import the user's script and need no `__main__` guard.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from openmm_bridge.cores import allowed_cores
from openmm_bridge.dynamics.runners import run
from openmm_bridge.errors import BridgeError

Call = tuple[Any, ...] | Callable[[], Any]  # the arguments of `run`, or a function that can be pickled
# Ctrl-C is for the parent to handle.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:];"
    "from openmm_bridge.dynamics.processes import serve; serve(int(sys.argv[1]))"
)
_ONE_THREAD = dict.fromkeys(("OPENMM_CPU_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def serve(parent: int) -> None:
    """Answer each pickled call on standard input, until the parent closes it or dies."""

    def watch() -> None:
        import psutil

        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that a library prints may get among the answers
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            call = pickle.load(sys.stdin.buffer)
            try:
                answer = call() if callable(call) else run(*call)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    os._exit(0)


class _Worker:
    def __init__(self) -> None:
        command = [sys.executable, "-c", _PROGRAM, str(os.getpid()), *map(str, sys.path)]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | _ONE_THREAD
        )

    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, call: Call) -> None:
        pickle.dump(call, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()

    def receive(self) -> Any:
        return pickle.load(self._process.stdout)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()


class Pool:
    """Up to `size` workers, shared by all engines and threads, and started when first needed."""

    def __init__(self, size: int) -> None:
        self.started = False
        self._idle: list[_Worker] = []
        self._places = threading.Semaphore(size)
        atexit.register(self._stop)

    def _stop(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    def _hire(self) -> _Worker:
        self.started = True
        with suppress(IndexError):
            while not (worker := self._idle.pop()).alive():
                worker.stop()
            return worker
        return _Worker()

    def map(self, calls: Sequence[Call]) -> list[Any]:
        """Return the answer to each call, using as many workers at once as are free."""
        answers: list[Any] = []
        busy: list[_Worker] = []

        def collect() -> None:
            answers.append(busy[0].receive())
            self._idle.append(busy.pop(0))
            self._places.release()

        try:
            for call in calls:
                while not self._places.acquire(blocking=not busy):  # waiting with workers in hand could deadlock
                    collect()
                try:
                    busy.append(self._hire())
                except OSError:
                    self._places.release()
                    raise
                busy[-1].send(call)
            while busy:
                collect()
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise BridgeError("A worker process died or could not start. Is memory short?") from error
        finally:
            for worker in busy:
                worker.stop()
                self._places.release()
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers


@cache
def _pool(process: int, size: int) -> Pool:
    return Pool(size)


def pool() -> Pool:
    """This process's workers, one for each allowed core. A forked child gets its own."""
    return _pool(os.getpid(), allowed_cores())
