"""A bias that lets walkers cross the barriers of many motions, one at a time.

Walkers sample equilibrium × Π_motions exp(tilt) × Σ_motions share exp(lift). A lift flattens a motion's profile, and
the sum lifts one motion while the others rest in their wells. The tilts draw walkers into the rarer of those wells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import table
from openmm_bridge.dynamics.batched.regions import NO_WALLS
from openmm_bridge.dynamics.batched.variable_kernels import bias_values
from openmm_bridge.dynamics.bias import AXIS, BINS, FEATURE, HIDDEN, BiasTables, LogitTables
from openmm_bridge.equilibrium.axes import axis_table
from openmm_bridge.equilibrium.bias import NEGLIGIBLE, bias_gradient, flattening, spline
from openmm_bridge.equilibrium.flattening import Walk, free_energies, settling
from openmm_bridge.network.motions import Motion
from openmm_bridge.variables.space import Space

EASY, HARD = 2.0, 20.0  # kT: within these, a motion's share of the time follows its lift


def lift_of(motion: Motion, heights: Array, flat: Array, ceiling: float) -> Array:
    """What raises the bins marked `flat` to one level, up to a ceiling, and leaves the slopes of the others."""
    bins, lifted = np.arange(BINS), np.minimum(heights, ceiling)
    if not flat.any():
        return np.zeros(BINS)
    return np.minimum(np.interp(bins, bins[flat], lifted[flat], period=BINS if motion.periodic else None), lifted)


@dataclass(frozen=True, eq=False)
class Axis:
    """A motion in the mixture. `heights` are its free energies under all tilts. All arrays run over its bins."""

    motion: Motion
    heights: Array
    flat: Array
    ceiling: float
    tilt: Array
    priority: float = 1.0

    @cached_property
    def lift(self) -> Array:
        return lift_of(self.motion, self.heights, self.flat, self.ceiling)

    @property
    def occupancy(self) -> Array:
        """The share of this axis's time that each bin is meant to get."""
        return np.exp(self.lift - self.heights - logsumexp(self.lift - self.heights))


class Mixture:
    """The bias, as walkers and engines take it."""

    reference_energy = 0.0
    walls = NO_WALLS

    def __init__(self, axes: Sequence[Axis], box: Array | None) -> None:
        self.axes, self.scales = list(axes), np.ones(1)
        self.space = Space([axis.motion.variable for axis in axes], box)
        odds = np.array([axis.priority * np.clip(np.ptp(axis.lift), EASY, HARD) for axis in axes])
        self.shares = odds / odds.sum()
        boosts = [flattening(axis.heights, axis.lift, share) for axis, share in zip(axes, self.shares, strict=True)]
        self._tilts = np.array([axis.tilt for axis in axes])
        self.least_biases = np.array([-logsumexp(np.max(boosts, axis=1)) - self._tilts.max(1).sum()])

        # The kernels end every bias with the axis of a logit. This one has none, so that axis gets no weight.
        periodic = np.array([axis.motion.periodic for axis in axes])
        logit = LogitTables(table(FEATURE, periodic, 0, 1, 0, 0), np.zeros((0, 2, HIDDEN), np.float32))
        rows = np.append(axis_table([axis.motion.bins for axis in axes], self.space), np.zeros(1, AXIS))
        splines = spline(np.array([[*boosts, np.full(BINS, -NEGLIGIBLE)]]), np.append(periodic, False))
        self.tables = BiasTables(self.space.internals, logit, rows, splines, spline(self._tilts[None], periodic))

    @property
    def force(self) -> "Mixture":
        return self

    def biases(self, values: Array) -> Array:
        return bias_values(self.tables, values, 1).biases

    def gradient(self, x: Array, levels: Array) -> Array:
        return bias_gradient(self.tables, self.space, x, levels)

    def bins(self, values: Array) -> Array:
        """Map values shaped (frame, axis) to their bins."""
        rows = self.tables.axes[:-1]
        return ((values - rows["low"]) * rows["rate"]).clip(0, BINS - 1).astype(np.intp)

    def weights(self, values: Array) -> Array:
        """The factors that turn the walkers' density into equilibrium."""
        return np.exp(self.biases(values)[:, 0].astype(float))

    def learn(self, done: Walk) -> tuple[list[Array], list[Array]]:
        """Each axis's free energies by a walk under this bias, and the visits that each of its bins had."""
        bins, heights, visits = self.bins(done.frames), [], []
        weights = self.weights(done.frames) * np.exp(self._tilts[np.arange(len(self.axes)), bins].sum(1))
        for axis, share, column in zip(self.axes, self.shares, bins.T, strict=True):
            masses = np.bincount(column, weights * settling(column.reshape(done.levels.shape)), BINS)
            expected_visits = len(column) * share * axis.occupancy
            heights.append(free_energies(masses, axis.heights, expected_visits, axis.motion.periodic))
            visits.append(np.bincount(column, minlength=BINS))
        return heights, visits
