"""The channels that a control must take, from a few hundred physical paths.

The survey's walkers are flat along the user's variables, so shots from their frames find transition paths without a
committor. No channel is known where those variables hide the barrier, or where paths rest in an intermediate.
"""

from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.control.gates import Gates
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.kinetics.batch import path_weights
from openmm_bridge.kinetics.channels import find_channels
from openmm_bridge.kinetics.estimators import weight_cap
from openmm_bridge.kinetics.plan import Aim, Plan, explore
from openmm_bridge.learning.weights import Weights
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

CYCLES, SHOT_SHARE = 48, 0.2  # of a walker in a round, and of its frames
LONGEST_SIDE = 300  # frames
CLIPPED = 0.1  # of the weight
FEWEST_PATHS = 40  # that say anything of channels
PATHS_PER_WALKER = 3  # are enough
STALLING = 1.0  # shots that stall for each that crosses. With more, paths rest on the way and have no one gate
SECONDS = 5.0  # of one core, that the dynamics may take by the engine's estimate
MOST_CHANNELS, LEAST_SHARE = 4, 0.05
QUARTILE = 0.6745  # of a standard normal
REACH = 2.5  # widths, within which a path passes a gate
NARROWEST = 0.2  # of a variable's natural unit


class _Found(NamedTuple):
    """Of each transition path."""

    weights: Array
    crossings: Array  # its values where the survey's free energy is highest
    travels: Array


def _shoot(plan: Plan, replicas: Replicas, rng: np.random.Generator) -> tuple[Replicas, int, _Found]:
    """The walkers after a round, how many shots stalled, and the paths."""
    found, space = explore(plan, replicas, rng), plan.transition.space
    shots, crossed = found.shots, np.flatnonzero(found.shots.reactive)
    weights = path_weights(shots, plan.transition.frame_interval)[crossed]
    crossings = travels = np.empty((0, len(space)))
    if len(crossed):
        paths = shots.paths(crossed, plan.transition)
        values = space.values(paths.x)
        highest_first = np.lexsort((plan.bias.place(values).weights, np.repeat(crossed, paths.n_frames)))
        unwound = np.cumsum(space.difference(values, np.roll(values, 1, axis=0)), axis=0, dtype=float)
        crossings = values[highest_first[paths.first_frames]]
        travels = unwound[paths.last_frames] - unwound[paths.first_frames]
    return found.walk.freed, int(shots.stalled.sum()), _Found(weights, crossings, travels)


def _gates(transition: Transition, crossings: Array, travels: Array) -> Gates:
    """Of paths of equal weight. Gates are taken in turn from the busiest channel of the paths that pass none yet.

    A shoulder on a channel then gets its own gate, also where the paths are too few to show it as a peak.
    """
    space, left, rows = transition.space, np.arange(len(crossings)), list[tuple[Array, ...]]()
    while len(rows) < MOST_CHANNELS and len(left) >= LEAST_SHARE * len(crossings):
        (busiest, *_), channel_of = find_channels(transition, crossings[left], 0 * left, left, len(crossings))
        members, heart = left[channel_of == 0], np.array(list(busiest.centre.values()))
        if rows and len(members) < LEAST_SHARE * len(crossings):
            break
        offsets = space.difference(crossings[members], heart)
        centre = heart + np.median(offsets, axis=0)
        spread = np.median(np.abs(offsets + heart - centre), axis=0) / QUARTILE
        widths = np.maximum(spread, NARROWEST * transition.lengths)
        distances = np.abs(space.difference(crossings, centre) / widths).max(1)
        rows.append((distances, centre, widths, np.median(travels[members], axis=0)))
        left = left[distances[left] > REACH]
    distances, centres, widths, travels = map(np.array, zip(*rows, strict=True))
    nearest = distances.argmin(0)
    shares, astray = (np.bincount(each, minlength=len(rows)) / len(crossings) for each in (nearest, nearest[left]))
    return Gates(shares, centres, widths, travels, astray)


def scout(
    survey: Bias, streams: list[Replicas], most_rounds: int, rng: np.random.Generator, workplace: Workplace
) -> Gates | None:
    """Shoot from the survey's walkers until the channels show. None if they do not."""
    transition, walkers = survey.transition, sum(map(len, streams))
    if not transition.engine.is_quick:
        return None
    aim = Aim(gain=1.0, limit=1e-100, floor=SHOT_SHARE / 2)  # midway between the states, at any height
    plan = Plan(survey, Moves(transition), Pace(), CYCLES, aim, LONGEST_SIDE, stride=2)
    steps = walkers * CYCLES * (Pace().frames + SHOT_SHARE * LONGEST_SIDE / 3) * transition.frame_steps
    rounds = int(np.clip(SECONDS / (steps * transition.engine.step_seconds), 1, max(most_rounds, 1)))
    found: list[_Found] = []
    for done in range(1, rounds + 1):
        tasks = [(plan, *task) for task in zip(streams, rng.spawn(len(streams)), strict=True)]
        moved, stalled, new = zip(*workplace.map(_shoot, tasks), strict=True)
        streams, found = list(moved), [*found, *new]
        weights, crossings, travels = map(np.concatenate, zip(*found, strict=True))
        if sum(stalled) > STALLING * len(weights) / done or len(weights) * rounds / done < FEWEST_PATHS:
            return None
        if (worth := Weights(np.log(weights)).effective_sample_size) > PATHS_PER_WALKER * walkers:
            break
    if worth < FEWEST_PATHS:
        return None
    kept = rng.random(len(weights)) < weights / weight_cap(weights, CLIPPED)
    return _gates(transition, crossings[kept], travels[kept])
