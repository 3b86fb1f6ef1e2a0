"""The batched engine: checks arguments, lays out results and shares blocks of replicas among threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.cores import spare_cores
from openmm_bridge.dynamics.batched import kernels
from openmm_bridge.dynamics.batched.bias_terms import bias_rows
from openmm_bridge.dynamics.batched.blocks import aligned_rows, padded
from openmm_bridge.dynamics.batched.lanes import WIDTH
from openmm_bridge.dynamics.batched.model import ForceTables
from openmm_bridge.dynamics.bias import BiasForce, BiasTables
from openmm_bridge.dynamics.langevin import RUNAWAY_SPEED, Bath, Engine, Segment

_WORTH_A_THREAD = 1.5e-4  # seconds of work: several times what waking a thread takes
_NO_VECTORS = np.zeros((0, 0, 3), np.float32)
_NO_NUMBERS = np.zeros(0, np.float32)
_UNBIASED = BiasTables(), 0.0, _NO_NUMBERS, _NO_NUMBERS


class Potential(NamedTuple):
    """What compiled code needs for energies."""

    model: ForceTables
    rows: int  # of workspace


class _Tape(NamedTuple):
    rows: Array  # (block, row, lane)
    bath: Bath
    replicas: int
    steps: int


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """The helper threads of a process. A forked child needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "openmm-bridge-engine")


def _blocks(replicas: int) -> int:
    return -(-replicas // WIDTH)


def _constants(bath: Bath) -> tuple[float, float, float]:
    return float(bath.timestep), bath.damping, bath.kick


def _seed(rng: np.random.Generator) -> int:
    return int(rng.random() * 2**53)


class BatchedEngine(Engine):
    """Runs sixteen float32 replicas at a time."""

    name = "batched"

    def __init__(self, model: ForceTables, masses: Array, bath: Bath, box: Array | None = None) -> None:
        self._model, self.masses, self.bath, self.reason = model, masses, bath, "it covers every force"
        self.box, self.isolated = box, box is None
        self._rows, self._tape_rows = kernels.workspace_rows(model), kernels.tape_rows(model)
        self._spaces: list[Array] = []  # idle workspaces
        pairs: float = (
            len(model.nonbonded.pairs) + 2 * len(model.solvent.spheres) ** 2 + 6 * len(model.custom.internals)
        )
        pairs += 0.9 * len(masses) ** 2 if model.periodic else 0
        self._block_seconds = 3.5e-9 * pairs + 6.5e-8 * len(self.masses)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_spaces": []}

    @property
    def step_seconds(self) -> float:
        return self._block_seconds / WIDTH

    @property
    def potential(self) -> Potential:
        return Potential(self._model, self._rows)

    def energies(self, x: Array) -> Array:
        energies = np.empty(WIDTH * _blocks(len(x)), np.float32)
        self._run(kernels.evaluate_blocks, len(x), 1, self._model, self._shape_only(x), _NO_VECTORS, energies)
        return energies[: len(x)].astype(np.float64)

    def forces(self, x: Array) -> Array:
        x = self._shape_only(x)
        forces = np.empty_like(x)
        self._run(kernels.evaluate_blocks, len(x), 1, self._model, x, forces, _NO_NUMBERS)
        return forces

    def constrained(self, x: Array) -> Array:
        x = self._checked(x).copy()
        if len(self._model.constraints) or len(self._model.sites):
            self._run(kernels.constrain_blocks, len(x), 1, self._model.constraints, self._model.sites, x)
            if not np.isfinite(x).all():
                raise self._unconstrainable()
        return x

    def advance(
        self,
        x: Array,
        v: Array,
        rng: np.random.Generator,
        steps: int,
        *,
        frames: int = 1,
        shift: Array | None = None,
        bath: Bath | None = None,
        record: bool = False,
    ) -> Segment:
        self._check_counts(steps, frames)
        bath, replicas, blocks, total = bath or self.bath, len(x), _blocks(len(x)), steps * frames
        x, v = self._checked(x), self._checked(v, replicas)
        start = x, v, _NO_VECTORS if shift is None else self._checked(shift, replicas)
        xs, vs = np.empty((frames, *x.shape), np.float32), np.empty((frames, *x.shape), np.float32)
        log_weight, rows = np.zeros(WIDTH * blocks), _NO_VECTORS
        if record:
            length = total * self._tape_rows + 3 * len(self.masses)
            rows = aligned_rows(blocks * length).reshape(blocks, length, WIDTH)
        arguments = self._model, _constants(bath), _seed(rng), int(steps), start, (xs, vs, log_weight, rows), _UNBIASED
        if not self._run(kernels.advance_blocks, replicas, total, *arguments):
            error, fastest = self.unstable(bath), np.abs(vs).max((0, 2, 3))
            error.replicas = np.flatnonzero(~(fastest < RUNAWAY_SPEED / x[0].size)).tolist()
            raise error
        return Segment(xs, vs, log_weight[:replicas], _Tape(rows, bath, replicas, total) if record else None)

    def advance_in_step(
        self,
        x: Array,
        v: Array,
        rng: np.random.Generator,
        steps: int,
        bath: Bath,
        bias: BiasForce | None,
        levels: Array,
    ) -> tuple[Array, Array]:
        if bias is not None and not bias.tables.compiled:
            return super().advance_in_step(x, v, rng, steps, bath, bias, levels)
        tables, scales = (BiasTables(), np.ones(1)) if bias is None else (bias.tables, bias.scales)
        start = self._checked(x), self._checked(v, len(x)), _NO_VECTORS
        xs, vs = np.empty((2, 1, *x.shape), np.float32)
        result = xs, vs, np.zeros(WIDTH * _blocks(len(x))), _NO_VECTORS
        biasing = tables, bath.kt, padded(levels), padded(scales[levels])
        arguments = self._model, _constants(bath), _seed(rng), int(steps), start, result, biasing
        self._run(kernels.advance_blocks, len(x), steps, *arguments, extra_rows=bias_rows(tables))
        return xs[0], vs[0]

    def pull_back(self, tape: _Tape, qx: Array, qv: Array) -> tuple[Array, Array]:
        qx, qv = self._checked(qx, tape.replicas).copy(), self._checked(qv, tape.replicas).copy()
        arguments = self._model, _constants(tape.bath), tape.rows, qx, qv
        self._run(kernels.pull_back_blocks, tape.replicas, 2 * tape.steps, *arguments)
        return qx, qv

    def noise(self, rng: np.random.Generator, steps: int, replicas: int) -> Array:
        """The ε that `advance` would draw from `rng`, shaped (step, replica, atom, 3)."""
        noise = np.empty((steps, replicas, len(self.masses), 3), np.float32)
        self._run(kernels.noise_blocks, replicas, 0, _seed(rng), noise)
        return noise

    def _checked(self, array: Array, replicas: int | None = None) -> Array:
        """The array in the one layout that the kernels are compiled for. They check no bounds themselves."""
        self._check_shape(array, replicas)
        array = np.ascontiguousarray(array, np.float32)
        return array if array.flags.writeable else array.copy()

    def _shape_only(self, x: Array) -> Array:
        """Positions for work that ignores where the molecule is. Centring comes before any rounding."""
        return self._checked(x if x.dtype == np.float32 or x.ndim != 3 else x - x.mean(axis=1, keepdims=True))

    def _run(
        self, kernel: Callable[..., bool], replicas: int, evaluations: int, *arguments: Any, extra_rows: int = 0
    ) -> bool:
        """Run a kernel on every block, and return whether it succeeded on all."""
        blocks = _blocks(replicas)
        queue, rows = np.array([blocks], np.int64), self._rows + extra_rows
        threads = min(blocks, int(blocks * evaluations * self._block_seconds / _WORTH_A_THREAD))
        if threads < 2:
            return self._drain(kernel, queue, rows, arguments)
        with spare_cores(threads - 1) as spare:
            helpers = [_threads(os.getpid()).submit(self._drain, kernel, queue, rows, arguments) for _ in range(spare)]
            succeeded = self._drain(kernel, queue, rows, arguments)
            # On a busy machine a helper may not have started yet, and there is then no need to wait for it.
            return all([succeeded, *(helper.cancel() or helper.result() for helper in helpers)])

    def _drain(self, kernel: Callable[..., bool], queue: Array, rows: int, arguments: tuple[Any, ...]) -> bool:
        try:
            space = self._spaces.pop()
        except IndexError:
            space = aligned_rows(rows)
        if len(space) < rows:
            space = aligned_rows(rows)
        succeeded = kernel(queue, space, *arguments)
        self._spaces.append(space)
        return succeeded
