"""Walkers: replicas that sample equilibrium under a bias.

On level j, with u the potential in kT, a walker's density is exp(−scaleⱼ u − biasⱼ). Four moves keep it:

- Langevin dynamics with the bias as a force. A stretch that ends in forbidden ground is undone and reversed.
- A turn about a rotatable bond, which jumps barriers whether or not the bond is among the variables.
- A symmetry operation, which joins copies and mirror images of a conformer at once.
- A change of level.
"""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.regions import Walls
from openmm_bridge.dynamics.batched.variable_kernels import bias_on_levels, bias_values
from openmm_bridge.dynamics.bias import BiasForce, BiasTables
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.equilibrium.jumps import Crowd, Rules, compiled_jump, jump, shut_out
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.store import Record
from openmm_bridge.variables.space import Space

NO_MOVES = -1
PAIRINGS = 16  # of walkers that may trade levels, in a cycle


@dataclass(frozen=True)
class Replicas:
    """Walkers at rest. `x` and `v` are (walker, atom, 3), with v in step with x."""

    x: Array
    v: Array
    levels: Array

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array | slice) -> "Replicas":
        return Replicas(self.x[rows], self.v[rows], self.levels[rows])

    @classmethod
    def at(cls, x: Array, v: Array) -> "Replicas":
        """Replicas on level 0, which is the physical temperature."""
        return cls(x, v, np.zeros(len(x), int))

    @classmethod
    def joined(cls, parts: list["Replicas"]) -> "Replicas":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in ("x", "v", "levels")))

    def split(self, count: int) -> list["Replicas"]:
        return [self[rows] for rows in np.array_split(np.arange(len(self)), count)]

    def to_record(self) -> Record:
        return {"x": self.x, "v": self.v, "levels": self.levels}


class Target(Protocol):
    """What walkers sample."""

    space: Space
    scales: Array  # (level,) of the potential
    least_biases: Array  # (level,) in kT
    reference_energy: float  # kJ/mol: the zero of the potential, which the levels' biases are counted from
    walls: Walls  # in `space`

    @property
    def force(self) -> BiasForce | None: ...


@dataclass(frozen=True)
class Pace:
    """What one cycle of a walker holds."""

    frames: int = 4  # of dynamics
    turns: int = 8  # that are tried
    swaps: bool = False  # whether walkers trade levels, which keeps every level filled but ties them together


def _drawn(reduced: Array, rng: np.random.Generator) -> Array:
    """A level for each walker, with odds exp(−reduced), which is shaped (walker, level)."""
    return (rng.gumbel(size=reduced.shape) - reduced).argmax(1)


def _swapped(levels: Array, reduced: Array, rng: np.random.Generator) -> Array:
    """The levels after random pairs of walkers have traded theirs by the Metropolis rule."""
    levels, pairs = levels.copy(), len(levels) // 2
    for _ in range(PAIRINGS):
        a, b = rng.permutation(len(levels))[: 2 * pairs].reshape(2, pairs)
        cost = reduced[a, levels[b]] + reduced[b, levels[a]] - reduced[a, levels[a]] - reduced[b, levels[b]]
        passed = cost < rng.exponential(size=pairs)
        a, b = a[passed], b[passed]
        levels[a], levels[b] = levels[b], levels[a]
    return levels


class Walkers:
    """Replicas on the move. The `crowd`'s values and biases always belong to their present positions."""

    def __init__(self, moves: Moves, replicas: Replicas, target: Target) -> None:
        self.moves, self.target = moves, target
        self._rules = Rules(
            kt=moves.bath.kt,
            reference_energy=float(target.reference_energy),
            scales=np.array(target.scales, float),
            least_biases=np.array(target.least_biases, float),
            bias=target.force.tables if target.force else BiasTables(),
            walls=target.walls,
            identity=moves.identity.walls,
            turns=moves.turns,
            images=moves.images,
        )
        x, v = (np.array(array, np.float32, order="C") for array in (replicas.x, replicas.v))
        levels, values = np.array(replicas.levels, np.int64), target.space.values(x)
        biases = bias_on_levels(self._rules.bias, values, levels).biases
        shut_out(target.walls, values, biases)
        self.crowd = Crowd(x, v, levels, values, biases, np.zeros(len(x)), np.zeros(len(x), np.int64))
        self.jumps = 0  # the large turns that were accepted
        engine, space, isomers = moves.engine, target.space, moves.identity.space
        self._jump = partial(jump, engine, space, isomers)
        if space.compiled and engine.potential is not engine:
            self._jump = partial(compiled_jump, engine.potential, space.tables, isomers.tables)

    def cycle(self, rng: np.random.Generator, pace: Pace) -> None:
        """Make every kind of move once."""
        tries = NO_MOVES if self.moves.in_solvent else pace.turns
        self.run_dynamics(rng, pace.frames * self.moves.frame_steps, self.moves.bath, tries)
        crowd, scales = self.crowd, self._rules.scales
        if len(scales) > 1:
            biases = bias_values(self._rules.bias, crowd.values, len(scales)).biases
            reduced = crowd.energies[:, None] * scales + biases
            crowd.levels[:] = _swapped(crowd.levels, reduced, rng) if pace.swaps else _drawn(reduced, rng)
            crowd.biases[:] = biases[np.arange(len(biases)), crowd.levels]

    def run_dynamics(self, rng: np.random.Generator, steps: int, bath: Bath, tries: int = NO_MOVES) -> None:
        """Take steps, and then try so many turns and a symmetry operation."""
        engine, crowd = self.moves.engine, self.crowd
        ends = engine.advance_in_step(crowd.x, crowd.v, rng, steps, bath, self.target.force, crowd.levels)
        x, v = (np.require(array, np.float32, ("C", "W")) for array in ends)
        blown, jumps = self._jump(self._rules, crowd, x, v, tries, rng)
        if blown > len(x) / 2:
            raise engine.unstable(bath)
        self.jumps += jumps

    def replicas(self) -> Replicas:
        """The walkers as they stand, without the drift that would cost float32 its digits."""
        x = self.crowd.x - self.crowd.x.mean(1, keepdims=True) * self.moves.engine.isolated
        return Replicas(x, self.crowd.v.copy(), self.crowd.levels.copy())
