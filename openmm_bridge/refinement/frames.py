"""The frames at which a better potential is evaluated: in the two states, on the barrier, and on the way."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.regions import NO_WALLS
from openmm_bridge.equilibrium.bias import Bias, bias_gradient, spline, umbrella
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import Unbiased, confined, eased
from openmm_bridge.equilibrium.walkers import NO_MOVES, Pace
from openmm_bridge.errors import UnstableDynamicsError
from openmm_bridge.kinetics.ensemble import PathEnsemble
from openmm_bridge.transition import END, START, Transition

WALKERS, SETTLING, SPACING = 128, 200, 4  # in a state; and their cycles before the first frame, and between frames
COMMITTORS = (0.5, 0.3, 0.7, 0.15, 0.85)  # at which a path gives a frame, in the order in which those are used
ON_BARRIER = 25  # cycles in which frames settle on a refitted barrier
HOT_WALKERS, HOT_CYCLES, HEAT = 64, 40, 3.0
DEEPEST = 5.0  # kT an atom below the usual energy. A walker that sinks further has found a false well
FALLING = (0.03, 0.3)  # ps, for which frames on the way have fallen from the barrier


@dataclass(frozen=True)
class Draw:
    """Frames of one ensemble, of which any first ones are a fair sample. Those of different groups are independent."""

    x: Array
    groups: Array


def in_state(transition: Transition, state: int, count: int, rng: np.random.Generator) -> Draw:
    """Equilibrium frames."""
    walkers, frames = confined(transition, state, transition.structures[[state] * WALKERS], rng), []
    for cycles in [SETTLING] + [SPACING] * ((count - 1) // WALKERS):
        for _ in range(cycles):
            walkers.cycle(rng, Pace())
        frames.append(walkers.replicas().x)
    return Draw(np.concatenate(frames)[:count], np.arange(count) % WALKERS)


def on_barrier(ensemble: PathEnsemble, count: int, rng: np.random.Generator) -> Draw:
    """Frames of exact paths at the COMMITTORS. Each path gives its first before any gives a second.

    To first order, a small change of the potential scales the flux by its Boltzmann factor averaged over these.
    """
    frames, paths, ranks, path = [], [], [], 0
    for batch in ensemble.batches():
        committors = expit(ensemble.bias.place(ensemble.bias.space.values(batch.x)).logit) if len(batch) else []
        for first, length in zip(batch.first_frames, batch.n_frames, strict=True):
            nearest = np.abs(np.subtract.outer(COMMITTORS, committors[first : first + length])).argmin(1)
            for rank, frame in enumerate(dict.fromkeys(nearest.tolist())):
                frames.append(batch.x[first + frame].copy())
                paths.append(path)
                ranks.append(rank)
            path += 1
    order = np.lexsort([rng.random(len(ranks)), np.array(ranks)])[:count]
    return Draw(np.array(frames)[order], ensemble.groups[np.array(paths)[order]])


class _Top:
    """An umbrella on the top of the barrier, along the committor of a bias."""

    reference_energy, walls = 0.0, NO_WALLS

    def __init__(self, bias: Bias) -> None:
        axes = bias.tables.axes
        self.tables = bias.tables._replace(splines=spline(umbrella(len(axes))[None], axes["periodic"] > 0))
        self.space, self.scales, self.least_biases, self.force = bias.space, np.ones(1), np.zeros(1), self

    def gradient(self, x: Array, levels: Array) -> Array:
        return bias_gradient(self.tables, self.space, x, levels)


def for_a_fit(
    transition: Transition, ensemble: PathEnsemble, conformers: Array, count: int, rng: np.random.Generator
) -> Array:
    """Frames on the System of `transition`, which need not be that of the ensemble.

    A third lie in the states and a third on the barrier. The rest are on the way down, or among other `conformers`.
    """
    sixth, moves = count // 6, Moves(transition)
    frames = [in_state(transition, state, sixth, rng).x for state in (START, END)]
    starts = on_barrier(ensemble, 3 * sixth, rng).x
    walkers = eased(moves, starts[np.arange(3 * sixth) % len(starts)], _Top(ensemble.bias), rng)
    for _ in range(ON_BARRIER):
        walkers.cycle(rng, Pace(turns=NO_MOVES))
    top, falling = walkers.replicas()[: 2 * sixth], walkers.replicas()[2 * sixth :]
    first, last = (round(time / transition.frame_interval) + 1 for time in FALLING)
    fallen = transition.engine.advance(falling.x, falling.v, rng, transition.frame_steps, frames=last).x
    frames += [top.x, fallen[rng.integers(first, last, sixth), np.arange(sixth)]]
    others = eased(moves, conformers[rng.integers(len(conformers), size=sixth)], Unbiased(transition), rng)
    return np.concatenate([*frames, others.replicas().x])


def survives_heat(transition: Transition, x: Array, rng: np.random.Generator) -> bool:
    """Whether nearly all walkers from these frames stay whole at the heat that a pilot gives them."""
    moves, x = Moves(transition), x[:: -(-len(x) // HOT_WALKERS)]
    hot = replace(moves.bath, temperature=HEAT * moves.bath.temperature, timestep=moves.bath.timestep / 2)
    try:
        walkers = eased(moves, x, Unbiased(transition), rng)
        for _ in range(HOT_CYCLES):
            walkers.run_dynamics(rng, 100, hot)
        cooled = eased(moves, walkers.replicas().x, Unbiased(transition), rng)
        for _ in range(HOT_CYCLES // 4):
            cooled.run_dynamics(rng, 100, moves.bath)
    except UnstableDynamicsError:
        return False
    energies, usual = transition.engine.energies(cooled.replicas().x), np.median(transition.engine.energies(x))
    sunk = ~(energies > usual - DEEPEST * x.shape[1] * moves.bath.kt) | (cooled.crowd.refusals > HOT_CYCLES // 8)
    return bool(sunk.mean() < 0.02)
