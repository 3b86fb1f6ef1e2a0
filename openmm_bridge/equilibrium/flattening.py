"""Learning the free energies that make a bias flat, from where its walkers went."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.levels import mbar_log_weights
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.walkers import Pace, Replicas, Target, Walkers
from openmm_bridge.variables.reaction import ReactionCoordinate

FORESIGHT = 30.0  # how many times its own length a walk is extrapolated
RAISE = 1.5  # kT a round, for a bin that should have been visited and was not
STUCK = 0.8  # the share of its cycles in which a walker's dynamics is undone
MBAR_FRAMES = 16_000
STRETCH_BYTES = 1_000_000  # of the positions that are looked at together
MAX_LEAD = 8.0  # kT by which such a bin may rise above its visited neighbours


@dataclass(frozen=True)
class Walk:
    """What walkers did. Frames are taken after each cycle."""

    values: Array  # (cycle, walker, variable)
    levels: Array  # (cycle, walker)
    energies: Array  # (cycle, walker) in kT, above the levels' reference
    replicas: Replicas  # at the end
    jumps: int  # large turns that were accepted
    refusals: Array  # (walker,) cycles whose dynamics was undone

    @classmethod
    def joined(cls, walks: list["Walk"]) -> "Walk":
        """The walks of several streams as one."""
        values = np.concatenate([walk.values for walk in walks], axis=1)
        levels = np.concatenate([walk.levels for walk in walks], axis=1)
        energies = np.concatenate([walk.energies for walk in walks], axis=1)
        replicas, refusals = Replicas.joined([w.replicas for w in walks]), np.concatenate([w.refusals for w in walks])
        return cls(values, levels, energies, replicas, sum(walk.jumps for walk in walks), refusals)

    @property
    def freed(self) -> Replicas:
        """The replicas, with a copy of another in place of each that is stuck. For a pilot only.

        A strained start beside a wall is thrown over it by every stretch of dynamics, and so never relaxes.
        """
        rows, stuck = np.arange(len(self.refusals)), self.refusals > STUCK * len(self.values)
        if not stuck.all():
            rows[stuck] = np.resize(rows[~stuck], stuck.sum())
        return self.replicas[rows]

    @property
    def frames(self) -> Array:
        """The values shaped (frame, variable)."""
        return self.values.reshape(-1, self.values.shape[2])


@dataclass(frozen=True)
class Stretch:
    """Some cycles of a walk, from the one numbered `first`. Its frames are those of each cycle in turn."""

    first: int
    frames: Replicas
    values: Array  # (frame, variable)


def walk(
    bias: Target,
    moves: Moves,
    pace: Pace,
    replicas: Replicas,
    rng: np.random.Generator,
    cycles: int,
    visit: Callable[[Stretch], None] | None = None,
) -> Walk:
    """Move walkers under the bias, and show every frame to `visit`."""
    walkers = Walkers(moves, replicas, bias)
    crowd = walkers.crowd
    values = np.empty((cycles, *crowd.values.shape), np.float32)
    levels = np.empty((cycles, len(replicas)), int)
    energies = np.empty(levels.shape)
    length = max(1, STRETCH_BYTES // crowd.x.nbytes)
    for first in range(0, cycles, length):
        span = slice(first, min(first + length, cycles))
        x, v = np.empty((2, span.stop - first if visit else 0, *crowd.x.shape), np.float32)
        for cycle in range(span.start, span.stop):
            walkers.cycle(rng, pace)
            values[cycle], levels[cycle], energies[cycle] = crowd.values, crowd.levels, crowd.energies
            if visit:
                x[cycle - first], v[cycle - first] = crowd.x, crowd.v
        if visit:
            frames = Replicas(x.reshape(-1, *x.shape[2:]), v.reshape(-1, *x.shape[2:]), levels[span].ravel())
            visit(Stretch(first, frames, values[span].reshape(len(frames), -1)))
    return Walk(values, levels, energies, walkers.replicas(), walkers.jumps, crowd.refusals)


def settling(cells: Array) -> Array:
    """For each frame of `cells`, shaped (cycle, walker), by what factor its cell's share will yet grow.

    The moves between cells make a Markov chain, whose balance shows long before the walkers reach it. The chain is run
    for FORESIGHT times the walk's length on average, which keeps cells that it never joined as they are.
    """
    _, visited, counts = np.unique(cells, return_inverse=True, return_counts=True)
    visited, size = visited.reshape(cells.shape), len(counts)
    seen = np.bincount((visited[:-1] * size + visited[1:]).ravel(), minlength=size**2).reshape(size, size)
    moves = seen + 0.1 * (seen + seen.T > 0) + 1e-3 * np.eye(size)  # a move seen one way can be made the other way
    going_on = 1 - 1 / (FORESIGHT * len(cells))
    chain = going_on * moves / moves.sum(1, keepdims=True)
    settled = np.linalg.solve(np.eye(size) - chain.T, (1 - going_on) * counts)
    return (settled / counts)[visited].ravel()


def free_energies(masses: Array, earlier: Array, expected_visits: Array, periodic: bool) -> Array:
    """One axis's free energies, with a guess for each bin that has no mass. Those that were meant to be seen rise."""
    bins, seen = np.arange(BINS), masses > 0
    missed = expected_visits > 1
    if not seen.any():
        return earlier
    found = -np.log(np.where(seen, masses / masses.sum(), 1))
    between = np.interp(bins, bins[seen], found[seen], period=BINS if periodic else None)
    raised = np.maximum(earlier, np.minimum(np.maximum(earlier, between) + RAISE, between + MAX_LEAD))
    return np.where(seen, found, np.where(missed, raised, between))


def _heights(bias: Bias, done: Walk, new_bins: Array) -> Array:
    """The free energies of each flat level, from its own frames, which fall in `new_bins`."""
    levels, old = done.levels.ravel(), bias.place(done.frames)
    heights = bias.heights.copy()
    for axis, periodic in enumerate(bias.axes.periodic):
        growth = settling((levels * BINS + old.bins[:, axis]).reshape(done.levels.shape))
        for level, log_occupancy in enumerate(bias.log_occupancy):
            own = levels == level
            weights = np.exp(old.biases[own, level] - bias.least_biases[level]) * growth[own]
            masses = np.bincount(new_bins[own, axis], weights, BINS)
            expected_visits = own.sum() * np.exp(log_occupancy[axis])
            heights[level, axis] = free_energies(masses, heights[level, axis], expected_visits, periodic)
    return heights


def _rebalanced(new: Bias, old: Bias, done: Walk) -> Bias:
    """`new`, with the offsets that give each level its share of the time, by MBAR on a walk under `old`."""
    cycles = slice(None, None, 1 + done.levels.size // MBAR_FRAMES)
    frames, levels = done.values[cycles].reshape(-1, len(old.space)), done.levels[cycles].ravel()
    potentials = done.energies[cycles].reshape(-1, 1) * old.scales
    log_weights = mbar_log_weights(
        potentials + old.place(frames).biases, np.bincount(levels, minlength=len(old.levels))
    )
    log_masses = logsumexp(log_weights[:, None] - potentials - new.place(frames).biases, axis=0)
    offsets = new.levels.offsets + np.log(new.levels.shares) - log_masses
    return Bias(new.transition, new.coordinate, new.heights, replace(new.levels, offsets=offsets - offsets[0]))


def flattened(bias: Bias, done: Walk, coordinate: ReactionCoordinate | None = None) -> Bias:
    """A flatter bias, from a walk under `bias`. Given another `coordinate` of the same space, it stands on that."""
    transition, coordinate = bias.transition, coordinate or bias.coordinate
    heights = _heights(bias, done, Bias(transition, coordinate).place(done.frames).bins)
    new = Bias(transition, coordinate, heights, bias.levels)
    return new if len(bias.levels) == 1 else _rebalanced(new, bias, done)
