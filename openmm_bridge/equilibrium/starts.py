"""Equilibrium within one state."""

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.regions import NO_WALLS, Walls
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.walkers import Pace, Replicas, Target, Walkers
from openmm_bridge.errors import InputError
from openmm_bridge.implicit import in_box, in_continuum
from openmm_bridge.transition import START, Transition

MELTING = (30.0, 0.4), (8.0, 0.6)  # frictions in 1/ps that take up the heat of settling solvent, each for so many ps
IMPLICIT_CYCLES = 160


class Unbiased:
    """Plain equilibrium, with a wall around a state if one is given."""

    force = None
    reference_energy = 0.0

    def __init__(self, transition: Transition, state: int | None = None) -> None:
        self.space = transition.space
        self.walls = NO_WALLS if state is None else Walls(transition.regions[state].table, True)
        self.scales, self.least_biases = np.ones(1), np.zeros(1)


def eased(moves: Moves, structures: Array, target: Target, rng: np.random.Generator) -> Walkers:
    """A walker from each structure, after short and damped steps have taken out its strain."""
    x, bath = moves.engine.constrained(structures.astype(np.float32)), moves.bath
    walkers = Walkers(moves, Replicas.at(x, 0 * x), target)
    for share in (0.05, 0.25, 1.0):
        timestep = share * bath.timestep
        for _ in range(4):
            walkers.run_dynamics(rng, 10, Bath(bath.temperature, 0.1 / timestep, timestep))
    for friction, time in MELTING if moves.in_solvent else ():
        for _ in range(round(time / bath.timestep / 20)):
            walkers.run_dynamics(rng, 20, Bath(bath.temperature, friction, bath.timestep))
    return walkers


def confined(
    transition: Transition, state: int, x: Array, rng: np.random.Generator, moves: Moves | None = None
) -> Walkers:
    """Walkers that are eased from the frames x, and stay in a state."""
    walkers = eased(moves or Moves(transition), x, Unbiased(transition, state), rng)
    if walkers.crowd.biases.any():
        raise InputError(f"The structure of state {transition.states[state].name} leaves that state as it relaxes.")
    return walkers


def settle(transition: Transition, moves: Moves, state: int, count: int, rng: np.random.Generator) -> Replicas:
    """Replicas eased from a state's structure until its strain is gone."""
    return confined(transition, state, transition.structures[[state] * count], rng, moves).replicas()


def draw_starts(transition: Transition, count: int, rng: np.random.Generator, cycles: int) -> Array:
    """Independent equilibrium draws from the whole start state, as the engine's (x, v) shaped (draw, 2, atom, 3).

    In a box, conformers would take nanoseconds to mix. They are drawn in implicit solvent, and then relax in the box.
    """
    x = transition.structures[[START] * count]
    if implicit := in_continuum(transition):
        x = in_box(transition, draw_starts(implicit, count, rng, IMPLICIT_CYCLES)[:, 0])
    walkers = confined(transition, START, x, rng)
    for _ in range(cycles):
        walkers.cycle(rng, Pace())
    drawn = walkers.replicas()
    return np.stack(
        [drawn.x, walkers.moves.physical_velocities(drawn.v, rng) - transition.engine.half_kick(drawn.x)], 1
    )
