"""The OpenMM engine: any System, on any platform."""

import time
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.cores import allowed_cores
from openmm_bridge.dynamics import platforms, systems
from openmm_bridge.dynamics.langevin import RUNAWAY_SPEED, Bath, Engine, Segment
from openmm_bridge.dynamics.processes import pool
from openmm_bridge.dynamics.runners import HOST_PLATFORMS, PACKED_GROUP, Recipe, run

_WORTH_SENDING = 2e-3  # seconds of work: several times the round trip to a worker
_WORTH_STARTING = 1.0  # seconds of work that workers could have shared: about what starting them takes


class _Tape(NamedTuple):
    """What it takes to replay a segment."""

    start: tuple[Array, Array, Array, Array]  # x, v, shift, seeds
    bath: Bath
    steps: int


class OpenMMEngine(Engine):
    """Runs a System through OpenMM itself, sharing large calls among worker processes.

    Results are float32 for float32 positions, and float64 otherwise. Positions are never wrapped into the box.
    """

    name = "openmm"

    def __init__(
        self, system: openmm.System, positions: Array, bath: Bath, platform: str | None = None, why: str = ""
    ) -> None:
        self.bath, self.masses, self.box = bath, systems.masses_of(system), systems.box_of(system)
        self.isolated = systems.isolated(system)
        self._positions = np.array(positions, float)[None]
        self._group = PACKED_GROUP if systems.independent_particles(system) else 1
        self._xml = openmm.XmlSerializer.serialize(system)
        self._self_contained = systems.self_contained(system, self._xml)
        self._wish = platforms.wish_for(system, platform)
        self.reason = f"{why or 'it runs any System'} ({self._choice})"
        self._unshared_seconds = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is true of this machine alone: a cluster's workers may have other platforms."""
        return {name: value for name, value in self.__dict__.items() if name not in ("_choice", "step_seconds")}

    @cached_property
    def _choice(self) -> platforms.Choice:
        return platforms.choose(self._xml, self._wish, self._positions)

    @property
    def _recipe(self) -> Recipe:
        return self._choice.recipe

    @property
    def platform(self) -> str:
        return self._recipe.platform

    @property
    def _shareable(self) -> bool:
        """A GPU is shared anyway, and a worker could not load a force that lives in the user's own code."""
        return self.platform in HOST_PLATFORMS and self._self_contained

    @cached_property
    def step_seconds(self) -> float:
        x = np.repeat(self._positions, self._group, axis=0)
        zeros, seeds, frozen = np.zeros(x.shape), np.zeros(len(x), int), Bath(0.0, 1.0, 1e-6)

        def seconds(steps: int) -> float:
            start = time.perf_counter()
            run(self._recipe, "advance", x, zeros, zeros, seeds, frozen, steps, 1, False)
            return (time.perf_counter() - start) / steps

        seconds(1)  # makes the Context
        steps = min(50, 1 + int(_WORTH_SENDING / seconds(1)))
        return min(seconds(steps), seconds(steps)) / len(x)

    def energies(self, x: Array) -> Array:
        return self._call("energies", 1, [self._checked(x)])[0]

    def forces(self, x: Array) -> Array:
        return _like(x, self._call("forces", 1, [self._checked(x)])[0])

    def constrained(self, x: Array) -> Array:
        if (
            not np.isfinite(x).all()
            or not np.isfinite(result := self._call("constrained", 0, [self._checked(x)])[0]).all()
        ):
            raise self._unconstrainable()
        return _like(x, result)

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
        bath, seeds = bath or self.bath, rng.integers(2**63, size=len(x))
        shift = np.zeros(x.shape) if shift is None else self._checked(shift, len(x))
        start = self._checked(x), self._checked(v, len(x)), shift, seeds
        replayable = record or steps * frames == 1  # noise for a single step costs less than a new seed
        xs, vs, log_weight = self._call("advance", steps * frames, start, bath, steps, frames, replayable)
        if not (np.isfinite(xs).all() and (np.abs(vs) < RUNAWAY_SPEED).all()):
            raise self.unstable(bath)
        tape = _Tape(start, bath, steps * frames) if record else None
        return Segment(_like(x, xs.swapaxes(0, 1)), _like(x, vs.swapaxes(0, 1)), log_weight, tape)

    def pull_back(self, tape: _Tape, qx: Array, qv: Array) -> tuple[Array, Array]:
        arrays = *(self._checked(q, len(tape.start[0])) for q in (qx, qv)), *tape.start
        back_x, back_v = self._call("pull_back", 3 * tape.steps, arrays, tape.bath, tape.steps)
        return _like(qx, back_x), _like(qv, back_v)

    def _checked(self, array: Array, replicas: int | None = None) -> Array:
        self._check_shape(array, replicas)
        return np.array(array, np.float64, order="C")

    def _call(self, method: str, evaluations: int, arrays: Any, *settings: Any) -> tuple[Array, ...]:
        """Call a runner's method, here or in workers. All `arrays` and results have replicas along their first axis."""
        replicas = len(arrays[0])
        cores = allowed_cores()
        shares = min(cores, -(-replicas // self._group)) if self._shareable and cores > 1 else 0
        if shares and evaluations * replicas > 2 * self._group:
            seconds = evaluations * replicas * self.step_seconds
            shares = min(shares, int(seconds / _WORTH_SENDING))
            self._unshared_seconds += seconds if shares else 0
            if shares and (pool().started or self._unshared_seconds > _WORTH_STARTING):
                groups = -(-replicas // self._group)
                ends = [self._group * (groups * share // shares) for share in range(shares + 1)]
                parts = [[array[first:last] for array in arrays] for first, last in pairwise(ends)]
                answers = pool().map([(self._recipe, method, *part, *settings) for part in parts])
                return tuple(np.concatenate(pieces) for pieces in zip(*answers, strict=True))
        return run(self._recipe, method, *arrays, *settings)


def _like(model: Array, array: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, np.float32 if model.dtype == np.float32 else np.float64)
