"""Walkers: replicas that sample equilibrium under a bias.

On level j, with u the potential in kT, a walker's density is exp(−scaleⱼ u − biasⱼ). Four moves keep it:

- Langevin dynamics with the bias as a force. A stretch that ends in forbidden ground is undone and reversed.
- A turn about a rotatable bond, which jumps barriers whether or not the bond is among the variables.
- A symmetry operation, which joins copies and mirror images of a conformer at once.
- A change of level.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BiasForce
from openmm_bridge.dynamics.langevin import RUNAWAY_SPEED, Bath
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.store import Record
from openmm_bridge.variables.space import Space

JUMP = 1.0  # radians: a smaller turn crosses no barrier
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

    @property
    def force(self) -> BiasForce | None: ...

    def biases(self, values: Array) -> Array:
        """Map values of `space` to kT, shaped (frame, level). Forbidden ground is infinite."""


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
    """Replicas on the move. `values` and `biases` always belong to their present positions."""

    def __init__(self, moves: Moves, replicas: Replicas, target: Target) -> None:
        self.moves, self.target = moves, target
        self.x, self.v = np.array(replicas.x, np.float32), np.array(replicas.v, np.float32)
        self.levels = replicas.levels.copy()
        self.values = target.space.values(self.x)
        self.biases = target.biases(self.values)
        self.energies = np.zeros(len(replicas))  # u after the last cycle
        self.jumps = 0  # the turns by more than JUMP that were accepted
        self.refusals = np.zeros(len(replicas), int)  # stretches of dynamics that were undone
        self._rows = np.arange(len(replicas))

    def cycle(self, rng: np.random.Generator, pace: Pace) -> None:
        """Make every kind of move once."""
        self.run_dynamics(rng, pace.frames * self.moves.frame_steps)
        self.energies = self._energies(self.x)
        if self.moves.can_turn and pace.turns:
            self._try_turns(rng, pace.turns)
        if self.moves.symmetries:
            self._try_symmetry(rng)
        if len(self.target.scales) > 1:
            reduced = self.energies[:, None] * self.target.scales + self.biases
            self.levels = _swapped(self.levels, reduced, rng) if pace.swaps else _drawn(reduced, rng)

    def run_dynamics(self, rng: np.random.Generator, steps: int, bath: Bath | None = None) -> None:
        engine, bath = self.moves.engine, bath or self.moves.bath
        x, v = engine.advance_in_step(self.x, self.v, rng, steps, bath, self.target.force, self.levels)
        blown = ~(np.abs(v).max((1, 2)) < RUNAWAY_SPEED)
        if blown.mean() > 0.5:
            raise engine.unstable(bath)
        x[blown] = self.x[blown]
        values = self.target.space.values(x)
        biases = self.target.biases(values)
        refused = blown | np.isinf(biases[:, 0]) | ~self.moves.identity.kept(x)
        self.refusals += refused
        if refused.any():
            x[refused], v[refused] = self.x[refused], -self.v[refused]
            values[refused], biases[refused] = self.values[refused], self.biases[refused]
        self.x, self.v, self.values, self.biases = x, v, values, biases

    def _energies(self, x: Array) -> Array:
        return (self.moves.engine.energies(x) - self.target.reference_energy) / self.moves.bath.kt

    def _metropolis(self, rng: np.random.Generator, trial: Array, allowed: Array | bool) -> Array:
        """Move the walkers that pass to their `trial` positions, and return their rows."""
        levels, trial_energies = self.levels, self._energies(trial)
        gain = self.target.scales[levels] * (self.energies - trial_energies)
        ceiling = self.biases[self._rows, levels] + gain + rng.exponential(size=len(trial))
        rows = np.flatnonzero(allowed & (ceiling > self.target.least_biases[levels]))  # no bias could save the others
        if len(rows):
            values = self.target.space.values(trial[rows])
            biases = self.target.biases(values)
            passed = biases[np.arange(len(rows)), levels[rows]] < ceiling[rows]
            rows = rows[passed]
            self.x[rows], self.energies[rows] = trial[rows], trial_energies[rows]
            self.values[rows], self.biases[rows] = values[passed], biases[passed]
        return rows

    def _try_turns(self, rng: np.random.Generator, tries: int) -> None:
        before = self.x.copy()
        bonds, angles = self.moves.propose_turns(rng, tries, len(before))
        made = np.zeros_like(angles)
        for attempt in range(tries):
            trial = self.x.copy()
            self.moves.turn(trial, bonds[attempt], angles[attempt])
            rows = self._metropolis(rng, trial, True)
            made[attempt, rows] = angles[attempt, rows]
        self.moves.turn(before, np.concatenate(bonds, axis=1), np.concatenate(made, axis=1), self.v)
        self.jumps += int((np.abs(made) > JUMP).sum())

    def _try_symmetry(self, rng: np.random.Generator) -> None:
        x, v = self.moves.propose_images(rng, self.x, self.v)
        rows = self._metropolis(rng, x, self.moves.identity.kept(x))
        self.v[rows] = v[rows]

    def replicas(self) -> Replicas:
        """The walkers as they stand, without the drift that would cost float32 its digits."""
        x = self.x - self.x.mean(1, keepdims=True) if self.moves.engine.isolated else self.x
        return Replicas(x.copy(), self.v.copy(), self.levels.copy())
