"""A bias that lets walkers climb from either state to every part of the barrier.

With F the free energy of a bin in kT, walkers sample

    equilibrium × Σ_axes share(bin) exp(F(bin)),

a mixture of flat histograms, smoothed by splines. A barrier that one axis hides is then still climbed on another, and
the cost grows only with the number of axes. Any F gives exact averages after reweighting; a good one makes them cheap.

In a chain of levels, only the hottest is flat all the way. Those before it flatten the basins and their rims, and those
after it hold walkers on the barrier's top with a harmonic umbrella on the logit.
"""

from dataclasses import asdict, dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logsumexp

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.regions import Walls
from openmm_bridge.dynamics.batched.variable_kernels import bias_slopes, bias_values
from openmm_bridge.dynamics.bias import BINS, BiasTables
from openmm_bridge.equilibrium.axes import BARRIER_LOGIT, BIN_LOGITS, Axes, axis_table
from openmm_bridge.equilibrium.levels import Levels
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.store import Record, nest, part
from openmm_bridge.transition import Transition
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.variables.space import Space, range_table

HEADROOM = 4.0  # kT above the barrier, beyond which bins are no longer helped
MAX_HEIGHT = 150.0  # kT
TOP = np.abs(BIN_LOGITS) < 1.5 * BARRIER_LOGIT  # the logit's bins on and beside the barrier
RIM = 6.0  # kT above the higher basin, up to which a level of the basins is flat
UMBRELLA_WIDTH = 0.8  # of the logit
UMBRELLA_SLOPE = 8.0  # kT for a unit of the logit, at most: steeper than any barrier's slope
STIRRED_SHARE = 0.2  # of walkers' time on the first level, for all motions that are stirred
NEGLIGIBLE = 1000.0  # kT
# A variable that moves by more than RESOLVED of a bin in a time step would feel the bins' noise as random kicks, which
# heat the walkers. Its bias is smoothed over SMOOTHING such steps.
RESOLVED, SMOOTHING = 0.4, 2.0


@dataclass(frozen=True)
class Place:
    """Where frames stand."""

    labels: Array  # the state that each is in, or OUTSIDE
    logit: Array
    bins: Array  # (frame, axis)
    biases: Array  # (frame, level), in kT
    weights: Array  # the factor that turns the density of walkers at the physical temperature into equilibrium
    depths: Array  # kT by which the logit's bin lies in a well between the two basins

    @property
    def on_barrier(self) -> Array:
        return (self.labels == OUTSIDE) & (np.abs(self.logit) < BARRIER_LOGIT)


def spline(points: Array, periodic: Array) -> Array:
    """The quadratic B-splines over control points shaped (level, axis, bin), as each bin's polynomial."""
    margins = ((0, 0), (0, 0), (1, 1))
    padded = np.where(periodic[:, None], np.pad(points, margins, "wrap"), np.pad(points, margins, "edge"))
    before, here, after = padded[..., :-2], padded[..., 1:-1], padded[..., 2:]
    return np.stack([(before + here) / 2, here - before, (before + after) / 2 - here], -1).astype(np.float32)


def _basin_bottoms(heights: Array) -> tuple[int, int]:
    """The logit's lowest bin on each side of zero."""
    return int(heights[: BINS // 2].argmin()), BINS // 2 + int(heights[BINS // 2 :].argmin())


def _well_depths(heights: Array) -> Array:
    """How far each of the logit's bins lies below the lower of the crests between it and the two basins."""
    left, right = _basin_bottoms(heights)
    between, depths = heights[left : right + 1], np.zeros(BINS)
    crests_before, crests_after = np.maximum.accumulate(between), np.maximum.accumulate(between[::-1])[::-1]
    depths[left : right + 1] = np.minimum(crests_before, crests_after) - between
    return depths


def umbrella(axes: int) -> Array:
    """The log-boosts of a level on the barrier's top, shaped (axis, bin)."""
    steep = UMBRELLA_SLOPE * UMBRELLA_WIDTH**2
    harmonic = np.minimum(np.abs(BIN_LOGITS), steep)
    wall = harmonic**2 / (2 * UMBRELLA_WIDTH**2) + UMBRELLA_SLOPE * (np.abs(BIN_LOGITS) - harmonic)
    return -np.vstack([np.full((axes - 1, BINS), NEGLIGIBLE), wall])


def bias_gradient(tables: BiasTables, space: Space, x: Array, levels: Array) -> Array:
    """∇bias in kT/nm, shaped like x."""
    gradients = np.zeros((len(x), len(space), *x.shape[1:]), np.float32)
    slopes = bias_slopes(tables, space.values(x, gradients), levels)
    return (slopes[:, None] @ gradients.reshape(*slopes.shape, -1)).reshape(x.shape)


def flattening(heights: Array, lift: Array, share: float) -> Array:
    """The log-boosts of an axis that raise its bins by `lift`, and give it a share of the walkers' time."""
    return np.log(share) + lift - logsumexp(lift - heights) + logsumexp(-heights)


class Bias:
    """The bias from the free energies `heights`, in kT and shaped (level, axis, bin). By default it is zero."""

    def __init__(
        self,
        transition: Transition,
        coordinate: ReactionCoordinate,
        heights: Array | None = None,
        levels: Levels | None = None,
    ) -> None:
        self.transition, self.coordinate, self.space = transition, coordinate, coordinate.space
        self.axes, self.levels = Axes(transition), levels or Levels.single()
        # Walkers stay out of third states: no counted path enters one, and a rate is a ratio that needs none.
        self.walls = Walls(range_table(transition.avoided), False)
        self.scales, self.reference_energy = self.levels.scales, self.levels.reference_energy
        heights = np.zeros((len(self.levels), len(self.axes), BINS)) if heights is None else heights
        self.heights = heights + logsumexp(-heights, axis=2, keepdims=True)  # exp(−height) is the chance of a bin
        stirred = [each for each in transition.stirred if each.bins.variable in self.space.variables]
        axes = np.concatenate([axis_table([each.bins for each in stirred], self.space), self.axes.table])
        self.tables = BiasTables(self.space.internals, coordinate.tables, axes, box=self.space.tables.box)
        self._own = slice(len(stirred), None)
        positions = bias_values(self.tables, self.space.values(transition.structures), 0).positions
        self.ends = positions[:, self._own].astype(int)  # (structure, axis): the bins of the two structures

        flat = range(self.levels.hottest + 1)
        self.log_occupancy = np.array([self._log_occupancy(level) for level in flat])
        umbrellas = np.repeat(umbrella(len(self.axes))[None], len(self.levels) - len(flat), axis=0)
        log_boosts = np.concatenate([self.log_occupancy + self.heights[flat], umbrellas])
        for axis, stride in enumerate(transition.strides[self.axes.columns] / self.axes.widths):
            if stride > RESOLVED:
                mode = "wrap" if self.axes.periodic[axis] else "nearest"
                log_boosts[:, axis] = gaussian_filter1d(log_boosts[:, axis], SMOOTHING * stride, mode=mode)
        stirring = np.full((len(self.levels), len(stirred), BINS), -NEGLIGIBLE)
        for axis, each in enumerate(stirred):
            scale = self.scales[0]
            stirring[0, axis] = flattening(scale * each.heights, scale * each.lift, STIRRED_SHARE / len(stirred))
        log_boosts = np.concatenate([stirring, log_boosts], axis=1) + self.levels.offsets[:, None, None]
        self.tables = self.tables._replace(splines=spline(log_boosts, axes["periodic"] > 0))
        self._depths = _well_depths(self.heights[0, self.axes.logit]) * (len(self.levels) == 1)
        self.least_biases = -logsumexp(log_boosts.max(2), axis=1)

    @classmethod
    def flat(cls, transition: Transition) -> "Bias":
        """No bias yet, on a reaction coordinate guessed from the variables that define the states."""
        return cls(transition, ReactionCoordinate.guess(transition.space, transition.structures, transition.limited))

    @property
    def force(self) -> "Bias":
        """What the engine applies. Other targets of walkers have none."""
        return self

    @property
    def barrier(self) -> float:
        """The height of the barrier in kT, at the temperature of the first level."""
        if len(self.levels) > 1:
            return float(self.levels.offsets[-1] - self.levels.offsets[0])
        return self._crest(self.heights[0])

    def arcs(self, axis: int) -> list[Array]:
        """The bins passed on each way from the start structure to the end structure."""
        return self.axes.arcs(axis, *self.ends[:, axis])

    def _crest(self, heights: Array) -> float:
        """The highest bin on the lowest way between the two structures, on the axis that shows the most of it."""
        crests = [min(heights[axis, arc].max() for arc in self.arcs(axis)) for axis in range(len(self.axes))]
        if self.coordinate.learned:
            crests[self.axes.logit] = heights[self.axes.logit, TOP].max()
        return min(max(crests), MAX_HEIGHT)

    def _shares(self, level: int) -> Array:
        """The share of a level's time that each axis gets."""
        of_variables = 0.3 if self.coordinate.learned else 0.7
        if self.scales[level] < 1:
            of_variables = 0.5  # a way over the barrier that the committor has not met is found along these
        if 0 < level < self.levels.hottest:
            of_variables = 1e-9  # these levels have too few walkers to learn more than the logit's profile
        return np.append(np.full(self.axes.logit, of_variables / self.axes.logit), 1 - of_variables)

    def _log_occupancy(self, level: int) -> Array:
        """The log of the share of a flat level's time that each bin is meant to get."""
        heights, logit = self.heights[level], self.axes.logit
        left, right = _basin_bottoms(heights[logit])
        ceiling = self._crest(heights) + HEADROOM
        if level < self.levels.hottest:
            ceiling = min(ceiling, heights[logit, [left, right]].max() + RIM)
        lifted = np.minimum(heights, ceiling)
        # Past the bottom of a basin, the logit leads away from the barrier.
        lifted[logit, :left], lifted[logit, right:] = lifted[logit, left], lifted[logit, right]
        occupancy = lifted - heights
        return occupancy - logsumexp(occupancy, axis=1, keepdims=True) + np.log(self._shares(level))[:, None]

    def place(self, values: Array) -> Place:
        """Map values of `space`, shaped (frame, variable)."""
        logit, positions, biases = bias_values(self.tables, values, len(self.levels))
        boosts = np.exp(-biases[:, self.levels.physical].astype(float))
        bins = positions[:, self._own].astype(np.intp)
        depths = self._depths[bins[:, self.axes.logit]]
        return Place(self.transition.labels(values), logit, bins, biases, 1 / boosts.sum(1), depths)

    def gradient(self, x: Array, levels: Array) -> Array:
        return bias_gradient(self.tables, self.space, x, levels)

    def to_record(self) -> Record:
        return {
            "heights": self.heights,
            **nest("levels", asdict(self.levels)),
            **nest("logit", self.coordinate.to_record()),
        }

    @classmethod
    def from_record(cls, record: Record, transition: Transition, space: Space) -> "Bias":
        coordinate, levels = ReactionCoordinate.from_record(part("logit", record), space), part("levels", record)
        chain = Levels(levels["scales"], levels["offsets"], float(levels["reference_energy"]))
        return cls(transition, coordinate, record["heights"], chain)
