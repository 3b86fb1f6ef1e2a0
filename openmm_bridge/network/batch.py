"""One batch of a network: walk under the mixture, shoot from the gaps, and follow each transition until it has settled.

As in kinetics/batch.py, a shot that joins two states adds w = 1 / (2Δ Σs) to the flux between them, in each direction.

Transitions come in bursts, and only a burst's outcome moves population for long. So both ends of a path go on until
they have stayed in one well for the dwell time. A burst of n transitions can be found from each of them, so it adds w/n
between the states where it begins and ends.
"""

from dataclasses import dataclass, fields

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.compiling import driver
from openmm_bridge.equilibrium.flattening import Stretch, Walk, walk
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.kinetics.batch import path_weights
from openmm_bridge.kinetics.mixing import THINNING
from openmm_bridge.kinetics.ongoing import Ongoing
from openmm_bridge.kinetics.shooting import Shots, shoot
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.network.partition import Partition
from openmm_bridge.network.plan import Plan
from openmm_bridge.store import Record, nest, part

PACE = Pace(frames=8, turns=6)
MAX_FRAMES = 10_000  # of one side of a shot
MOST_DWELLS = 20  # after which a burst is taken to be over
GROUPS = 16  # in a stream


@dataclass(frozen=True)
class Batch:
    """What a batch adds to the result."""

    states: Array  # labels of those that walkers visited
    visits: Array  # (group, state)
    examples: Array  # (state, atom, 3): a frame from the core of each, or NaN
    # Of each shot:
    gaps: Array  # that it was aimed at
    weights: Array
    lengths: Array  # in frames, with the time that it took to settle
    crossed: Array  # whether the gap's factor changed
    stalled: Array
    # Of each transition:
    groups: Array
    ends: Array  # (transition, 2) labels
    settled: Array  # the same for its burst
    path_weights: Array
    burst_weights: Array
    # As a Memory takes them:
    watched_means: Array
    watched_squares: Array

    def to_record(self) -> Record:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_record(cls, record: Record) -> "Batch":
        return cls(**part("batch", record))


@dataclass(frozen=True)
class Exploration:
    walk: Walk
    shots: Shots
    sources: Array  # the walker that each shot came from
    values: Array  # (frame, variable) of the plan's space
    frames: Array  # (frame, atom, 3), of a few cycles
    watched: Array  # (cycle, walker, motion), of a few cycles

    @property
    def joining(self) -> Array:
        """The shots that join two states."""
        return np.flatnonzero(~self.shots.stalled & (self.shots.ends[0] != self.shots.ends[1]))


def explore(plan: Plan, replicas: Replicas, rng: np.random.Generator, stride: int = 0) -> Exploration:
    """Walk for the plan's cycles, and shoot from some of the frames."""
    partition = plan.partition
    picked: list[Replicas] = []
    sources, values, frames, watched = [], [], [], []

    def pick(stretch: Stretch) -> None:
        x = stretch.frames.x
        values.append(plan.space.values(x))
        chances = plan.chances(values[-1], partition.labels(partition.cores(values[-1])))
        rows = np.flatnonzero(rng.random(len(chances)) < chances)
        sources.append(rows % len(replicas))
        picked.append(stretch.frames[rows])
        by_cycle = x.reshape(-1, *replicas.x.shape)
        cycles = stretch.first + 1 + np.arange(len(by_cycle))
        watched.append(plan.watched.values(by_cycle[cycles % THINNING == 0]))
        frames.extend(by_cycle[(plan.cycles - cycles) % THINNING**2 == 0])

    done = walk(plan.mixture, plan.moves, PACE, replicas, rng, plan.cycles, pick)
    origin = Replicas.joined(picked)
    shots = shoot(partition.system, origin.x, origin.v, plan.score, rng, MAX_FRAMES, stride)
    return Exploration(done, shots, *map(np.concatenate, (sources, values, frames, watched)))


@driver
def _note_changes(
    cores: Array, live: Array, moving: Array, needed: int, wells: Array, changes: Array, quiet: Array
) -> None:
    """Follow the replicas `live` through `cores`, shaped (frame, replica, factor), until `needed` frames are quiet."""
    for column, replica in enumerate(live):
        for frame in range(len(cores)):
            if quiet[replica] >= needed:
                break
            quiet[replica] += 1
            for factor in range(cores.shape[2]):
                entered = cores[frame, column, factor]
                if moving[replica, factor] and entered != OUTSIDE and entered != wells[replica, factor]:
                    wells[replica, factor], quiet[replica] = entered, 0
            changes[replica] += quiet[replica] == 0


def settle(
    partition: Partition, states: Array, wells: Array, moving: Array, dwell: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Go on from the engine's `states` until the factors marked `moving` have kept their `wells` for `dwell` ps.

    Returns the wells by then, how often they changed, and the frames that it took.
    """
    system, wells, needed = partition.system, wells.copy(), round(dwell / partition.system.frame_interval)
    runs = Ongoing(system, states[:, 0], states[:, 1], rng, MOST_DWELLS * needed)
    changes, quiet, lengths = np.zeros((3, len(states)), int)
    for segment in runs:
        live = runs.live
        _note_changes(partition.cores(partition.space.values(segment.x)), live, moving, needed, wells, changes, quiet)
        lengths[live] += len(segment.x)
        runs.stop(quiet[live] >= needed)
    return wells, changes, lengths


def _examples(plan: Plan, frames: Array, states: Array, rng: np.random.Generator) -> Array:
    """For each state one of the frames in its core, drawn by weight."""
    score = plan.score(frames)
    keys = np.log(plan.mixture.weights(plan.mixed(score.values))) + rng.gumbel(size=len(frames))
    examples = np.full((len(states), *frames.shape[1:]), np.nan, np.float32)
    rows = np.flatnonzero(np.isin(score.labels, states))
    rows = rows[np.argsort(keys[rows])]  # the highest key is assigned last
    examples[np.searchsorted(states, score.labels[rows])] = frames[rows]
    return examples


def _visits(plan: Plan, found: Exploration, group_of: Array) -> tuple[Array, Array]:
    """The labels of the states, and the weight of having last visited each, shaped (group, state).

    Low in a gap, that state is the basin's. Near a gap's top the shots say which it is, and each side counts ½ / s.
    """
    partition, shots, values = plan.partition, found.shots, found.values
    plain = ~plan.in_doubt(values, partition.labels(partition.cores(values)))
    telling = plan.in_doubt(shots.origin.values, shots.origin.labels)
    ends = np.where(shots.ends == OUTSIDE, partition.labels(partition.basins(shots.origin.values)), shots.ends)

    labels = np.concatenate([partition.labels(partition.basins(values[plain])), *ends[:, telling]])
    groups = np.concatenate([np.tile(group_of, plan.cycles)[plain], *[group_of[found.sources[telling]]] * 2])
    weights = np.concatenate(
        [plan.mixture.weights(plan.mixed(values[plain])), *[0.5 / shots.origin.density[telling]] * 2]
    )
    states, visited = np.unique(labels, return_inverse=True)
    visits = np.zeros((GROUPS, len(states)))
    np.add.at(visits, (groups, visited), weights)
    return states, visits


def run_batch(plan: Plan, replicas: Replicas, rng: np.random.Generator) -> Record:
    """Move a stream on. The record holds the `batch`, and the `stream` as it is left."""
    partition, found = plan.partition, explore(plan, replicas, rng)
    shots, joining = found.shots, found.joining
    group_of = np.arange(len(replicas)) * GROUPS // len(replicas)

    states, visits = _visits(plan, found, group_of)

    wells = partition.wells(shots.ends[:, joining])  # (half, transition, factor)
    moving = wells[0] != wells[1]
    halves = shots.final[:, joining].reshape(-1, *shots.final.shape[2:])
    settled, changes, settling = settle(
        partition, halves, np.vstack([*wells]), np.vstack([moving] * 2), plan.dwell, rng
    )
    burst_sizes = 1 + changes.reshape(2, len(joining)).sum(0)
    weights, lengths = path_weights(shots, partition.system.frame_interval), shots.lengths.sum(0)
    lengths[joining] += settling.reshape(2, len(joining)).sum(0)

    gaps = (plan.focus(shots.origin.values) * plan.gains).argmax(1) if len(shots) else np.zeros(0, int)
    factor_of_axis = np.repeat(np.arange(len(partition.factors)), [len(f.profiles) for f in partition.factors])
    factor_of_gap = factor_of_axis[[axis for axis, _ in plan.gaps]]
    crossed = np.zeros(len(shots), bool)
    crossed[joining] = moving[np.arange(len(joining)), factor_of_gap[gaps[joining]]]
    features = np.concatenate([np.cos(found.watched), np.sin(found.watched)], axis=2).astype(float)
    batch = Batch(
        states=states,
        visits=visits,
        examples=_examples(plan, found.frames, states, rng),
        gaps=gaps,
        weights=weights,
        lengths=lengths,
        crossed=crossed,
        stalled=shots.stalled,
        groups=group_of[found.sources[joining]],
        ends=shots.ends[:, joining].T,
        settled=partition.labels(settled).reshape(2, len(joining)).T,
        path_weights=weights[joining],
        burst_weights=weights[joining] / burst_sizes,
        watched_means=features.mean(0),
        watched_squares=np.square(features).mean((0, 1)),
    )
    return {**nest("batch", batch.to_record()), **nest("stream", found.walk.replicas.to_record())}
