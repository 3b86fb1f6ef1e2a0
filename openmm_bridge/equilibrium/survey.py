"""The survey: rough free-energy profiles of the user's variables, which tell the way and the size of the barrier."""

import numpy as np

from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.flattening import Walk, flattened, walk
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import settle
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.transition import END, START, Transition
from openmm_bridge.workers import Workplace

STREAMS = 2  # fixed, so that results do not depend on the cores
MIN_ROUNDS = 10  # from no bias
STEADY_ROUNDS = 4
STEADY = 1.5  # kT that the barrier may vary over those rounds


def climb(
    bias: Bias, moves: Moves, streams: list[Replicas], rng: np.random.Generator, rounds: range, workplace: Workplace
) -> tuple[Bias, list[Replicas]]:
    """Flatten a bias until the barrier's height stops changing, in a number of rounds that lies within `rounds`."""
    barriers = []
    for index in range(rounds.stop):
        cycles, children = min(6 + 2 * index, 24), rng.spawn(len(streams))
        tasks = [(bias, moves, Pace(), stream, child, cycles) for stream, child in zip(streams, children, strict=True)]
        walks = list(workplace.map(walk, tasks))
        streams = [done.freed for done in walks]
        bias = flattened(bias, Walk.joined(walks))
        barriers.append(bias.barrier)
        if len(barriers) >= rounds.start and np.ptp(barriers[-STEADY_ROUNDS:]) < STEADY:
            break
    return bias, streams


def survey(
    transition: Transition, walkers: int, max_rounds: int, rng: np.random.Generator, workplace: Workplace
) -> tuple[Bias, list[Replicas]]:
    """Climb the barrier from both states, with `walkers` in each stream."""
    moves = Moves(transition)
    streams = [
        Replicas.joined([settle(transition, moves, state, walkers // 2, rng) for state in (START, END)])
        for _ in range(STREAMS)
    ]
    return climb(Bias.flat(transition), moves, streams, rng, range(MIN_ROUNDS, max_rounds), workplace)
