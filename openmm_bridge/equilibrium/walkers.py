"""Equilibrium sampling, flattened or confined by a bias on the variables.

Two moves keep the biased equilibrium. A short run of plain dynamics is accepted by the Metropolis rule on the bias
alone, and reversed if refused. A turn about a rotatable bond is accepted by the energy and the bias; it jumps
barriers, so slow torsions come to equilibrium whether or not they are among the variables. Neither move needs the
bias as a force, so both work with any engine and any variable.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.errors import InputError
from openmm_bridge.molecule.rotors import Rotor, hinge_tables
from openmm_bridge.transition import Transition
from openmm_bridge.variables.geometry import turn
from openmm_bridge.variables.kinds import Torsion
from openmm_bridge.variables.space import Space

FRICTION = 4.0  # 1/ps: equilibrium does not depend on it, and this mixes both energy and positions quickly
TRIES = 8  # turns tried in a cycle
_NO_VELOCITIES = np.empty((0, 0, 0), np.float32)


def free_rotors(transition: Transition) -> list[Rotor]:
    """The bonds that walkers turn. A stiff bond keeps its isomer unless the two structures differ in it."""
    rotors = [rotor for rotor in transition.rotors if not rotor.symmetric]
    space = Space([Torsion("", rotor.atoms) for rotor in rotors], transition.box)
    changes = np.abs(space.difference(*space.values(transition.structures)))
    return [rotor for rotor, change in zip(rotors, changes, strict=True) if not rotor.stiff or change > np.pi / 2]


class Moves:
    """What walkers of one transition share."""

    def __init__(self, transition: Transition) -> None:
        self.engine = transition.engine
        self.bath = replace(transition.bath, friction=FRICTION)
        rotors = free_rotors(transition)
        self.bonds, self.sides = hinge_tables([rotor.twist for rotor in rotors], np.arange(len(self.engine.masses)))
        for row, rotor in enumerate(rotors):
            molecule = list(transition.molecule.component(rotor.atoms[0]))
            if 2 * len(rotor.side) > len(molecule):  # the smaller side disturbs the surroundings less
                self.sides[row, molecule] ^= True
        named = {frozenset(v.atoms[1:3]) for v in transition.space.variables if isinstance(v, Torsion)}
        odds = np.array([3.0 if frozenset(rotor.bond) in named else 1.0 for rotor in rotors])
        self.cumulative_odds = np.cumsum(odds) / max(odds.sum(), 1)


class Walkers:
    """Replicas that sample equilibrium × exp(−bias). `bias` maps values of `space` to kT, never under `least_bias`."""

    def __init__(
        self, moves: Moves, state: Array, space: Space, bias: Callable[[Array], Array], least_bias: float
    ) -> None:
        self.moves, self.space, self.bias, self.least_bias = moves, space, bias, least_bias
        self.x, self.v = np.array(state[:, 0], np.float32), np.array(state[:, 1], np.float32)
        self.values = space.values(self.x)
        self.biases = bias(self.values)

    def _accept(self, x: Array, log_odds: Array | float, rng: np.random.Generator) -> Array:
        """Apply the Metropolis rule to trial positions, and return which walkers pass."""
        allowed = log_odds + self.biases + rng.exponential(size=len(x))
        rows = np.flatnonzero(allowed > self.least_bias)  # the others fail whatever their bias, NaN among them
        if not len(rows):
            return rows
        values = self.space.values(x if len(rows) == len(x) else x[rows])
        biases = self.bias(values)
        passed = biases < allowed[rows]
        rows = rows[passed]
        self.values[rows], self.biases[rows] = values[passed], biases[passed]
        return rows

    def glide(self, rng: np.random.Generator, steps: int, bath: Bath | None = None) -> None:
        """Try `steps` steps of dynamics."""
        engine = self.moves.engine
        segment = engine.advance(self.x, self.v, rng, steps, bath=bath or self.moves.bath)
        x, v = segment.x[0].astype(np.float32, copy=False), segment.v[0].astype(np.float32, copy=False)
        refused = np.ones(len(x), bool)
        refused[self._accept(x, 0.0, rng)] = False
        if refused.any():
            x[refused] = self.x[refused]
            v[refused] = engine.reverse(self.x[refused], self.v[refused])
        self.x, self.v = x, v

    def jump(self, rng: np.random.Generator, tries: int) -> None:
        """Try `tries` times to turn one or two bonds."""
        moves, engine, count = self.moves, self.moves.engine, len(self.x)
        if not len(moves.bonds):
            return
        bonds = np.searchsorted(moves.cumulative_odds[:-1], rng.random((tries, count, 2)))
        angles = rng.uniform(-np.pi, np.pi, bonds.shape) * rng.choice([1, 1, 0.2], bonds.shape)
        angles[:, :, 1] *= rng.random((tries, count)) < 0.3
        before, energies, made = self.x.copy(), engine.energies(self.x), np.zeros((tries, count), bool)
        for attempt in range(tries):
            trial = self.x.copy()
            turn(trial, _NO_VELOCITIES, moves.bonds, moves.sides, bonds[attempt], angles[attempt])
            trial_energies = engine.energies(trial)
            rows = self._accept(trial, (energies - trial_energies) / engine.bath.kt, rng)
            self.x[rows], energies[rows], made[attempt, rows] = trial[rows], trial_energies[rows], True
        if len(rows := np.flatnonzero(made.any(0))):
            # Velocities lag by half a kick, which does not turn with the atoms: take it out, and put the new one in.
            half_kick = (0.5 * engine.bath.timestep * engine.inverse_masses).astype(np.float32)
            x = before[rows]
            v = (self.v[rows] + half_kick * engine.forces(x)).astype(np.float32, copy=False)
            turns = (np.concatenate(array[:, rows], axis=1) for array in (bonds, angles * made[:, :, None]))
            turn(x, v, moves.bonds, moves.sides, *turns)
            self.v[rows] = v - half_kick * engine.forces(x)

    def state(self) -> Array:
        """(x, v) shaped (walker, 2, atom, 3), without the drift that would cost float32 its digits."""
        return np.stack([self.x - self.x.mean(1, keepdims=True) if self.moves.engine.isolated else self.x, self.v], 1)


def _confined(transition: Transition, state: int, replicas: Array) -> Walkers:
    def wall(values: Array) -> Array:
        return np.where(transition.regions[state].contains(values), 0, 1e30)

    return Walkers(Moves(transition), replicas, transition.space, wall, 0.0)


def settle(transition: Transition, state: int, count: int, rng: np.random.Generator) -> Array:
    """Replicas eased from a state's structure until its strain is gone, as (x, v) shaped (replica, 2, atom, 3)."""
    engine, bath = transition.engine, transition.bath
    x = np.repeat(engine.constrained(transition.structures[state][None].astype(np.float32)), count, axis=0)
    walkers = _confined(transition, state, np.stack([x, 0 * x], 1))
    for share in (0.05, 0.25, 1.0):
        for _ in range(4):
            walkers.glide(rng, 10, Bath(bath.temperature, 0.1 / (share * bath.timestep), share * bath.timestep))
    if walkers.biases.any():
        raise InputError(f"The structure of state {transition.states[state].name} leaves that state as it relaxes.")
    return walkers.state()


def draw_starts(transition: Transition, count: int, rng: np.random.Generator, cycles: int) -> Array:
    """Independent equilibrium draws from the whole start state, as (x, v) shaped (draw, 2, atom, 3)."""
    walkers = _confined(transition, 0, settle(transition, 0, count, rng))
    for _ in range(cycles):
        walkers.jump(rng, TRIES)
        walkers.glide(rng, 4 * transition.frame_steps)
    return walkers.state()
