"""The wells on a motion's free-energy profile, and rough times for leaving them."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.network.markov import Kinetics
from openmm_bridge.network.motions import Motion
from openmm_bridge.variables.spans import Span

SHORTEST_LIFE = 5.0  # ps. A well that is left sooner is part of its neighbour
CORE = 2.5  # kT above its bottom, up to which a well's core reaches
NEGLIGIBLE = 1e-3  # the population below which a state matters only if paths pass through it
UNCLIMBED = 300.0  # kT: stands for the height of a bin that walkers did not reach


@dataclass(frozen=True)
class Well:
    bottom: float
    core: Span  # a path that enters it has arrived
    basin: Span  # from crest to crest
    population: float


@dataclass(frozen=True)
class Gap:
    """The bins between the cores of two neighbouring wells."""

    wells: tuple[int, int]
    bins: Array
    height: float  # kT


@dataclass(frozen=True, eq=False)
class Profile:
    """exp(−heights) is the chance of each bin. At a crest, `attempts` times that is roughly the flux, per ps."""

    motion: Motion
    heights: Array
    attempts: float

    def _flux(self, crest: int) -> float:
        beyond_the_ends = not self.motion.periodic and not 0 <= crest < BINS
        return 0.0 if beyond_the_ends else self.attempts * math.exp(-self.heights[crest % BINS])

    def _basins(self, crests: list[int]) -> list[tuple[int, int]]:
        """The crests on both sides of each basin. On a circle, bins are counted on past the last."""
        bounds = [*crests, crests[0] + BINS] if self.motion.periodic else [-1, *crests, BINS]
        return list(pairwise(bounds))

    def _mass(self, left: int, right: int) -> float:
        return float(np.exp(-self.heights[np.arange(left + 1, right) % BINS]).sum())

    @cached_property
    def _bounds(self) -> list[tuple[int, int]]:
        """The basins that are left once each short-lived one has joined its neighbour across its lower crest."""
        heights, periodic = self.heights, self.motion.periodic
        peaks = np.flatnonzero((heights > np.roll(heights, 1)) & (heights >= np.roll(heights, -1))).tolist()
        crests = [peak for peak in peaks if periodic or 0 < peak < BINS - 1] or [0] * periodic
        while len(basins := self._basins(crests)) > 1:
            lives = [self._mass(left, right) / (self._flux(left) + self._flux(right)) for left, right in basins]
            if min(lives) > SHORTEST_LIFE:
                break
            crests.remove(max(basins[np.argmin(lives)], key=self._flux) % BINS)
        return basins

    @cached_property
    def _cores(self) -> list[tuple[int, int, int]]:
        """The first bin, the lowest and the last."""
        cores = []
        for left, right in self._bounds:
            bins = np.arange(left + 1, right)
            heights = self.heights[bins % BINS]
            depth = math.log(self.attempts / max(self._flux(left), self._flux(right), 1e-200)) - heights.min()
            low = bins[heights <= heights.min() + np.clip(depth / 2, 0, CORE)]
            cores.append((int(low[0]), int(bins[heights.argmin()]), int(low[-1])))
        return cores

    def _span(self, first: float, last: float) -> Span:
        """Between two places, counted in bins."""
        motion = self.motion
        low = motion.bins.low + first * motion.bin_width
        if motion.periodic and low >= np.pi:
            low -= 2 * np.pi
        return Span(motion.variable, low, (last - first) * motion.bin_width)

    @cached_property
    def wells(self) -> list[Well]:
        return [
            Well(
                bottom=float(self.motion.centres[lowest % BINS]),
                core=self._span(first, last + 1),
                basin=self._span(left + 0.5, right + 0.5),
                population=self._mass(left, right),
            )
            for (left, right), (first, lowest, last) in zip(self._bounds, self._cores, strict=True)
        ]

    @cached_property
    def gaps(self) -> list[Gap]:
        count, gaps = len(self.wells), []
        for left in range(count if self.motion.periodic and count > 1 else count - 1):
            right = (left + 1) % count
            bins = np.arange(self._cores[left][2] + 1, self._cores[right][0] + BINS * (right == 0)) % BINS
            gaps.append(Gap((left, right), bins, float(self.heights[bins].max())))
        return gaps

    @cached_property
    def _well_of_bin(self) -> Array:
        wells = np.zeros(BINS, int)
        for well, (left, right) in enumerate(self._bounds):
            wells[np.arange(left + 1, min(right + 1, left + 1 + BINS)) % BINS] = well
        if not self.motion.periodic:
            wells[0] = 0
        return wells

    def well_at(self, values: Array) -> Array:
        """The well in whose basin each value lies."""
        return self._well_of_bin[self.motion.bin_of(values)]

    @cached_property
    def kinetics(self) -> Kinetics:
        """Among the wells, by transition-state theory."""
        flux = np.zeros((len(self.wells), len(self.wells)))
        for gap in self.gaps:
            flux[gap.wells] += self.attempts * math.exp(-gap.height)
        return Kinetics((flux + flux.T)[None], self.populations[None])

    @property
    def populations(self) -> Array:
        return np.array([well.population for well in self.wells])

    def lifetime(self, well: int) -> float:
        """The mean time in ps to reach another well."""
        return float(1 / self.kinetics.rates[0, well].sum()) if self.gaps else math.inf

    def relaxation_time(self, wells: Array) -> float:
        """The slowest, in ps, among the wells that are marked."""
        if wells.sum() < 2:
            return 0.0
        return float(self.kinetics.without(np.flatnonzero(~wells).tolist()).relaxations()[0][0, 0])

    def joining(self, wells: Array) -> list[Gap]:
        """The gaps on the lowest ways between the wells that are marked."""
        marked = np.flatnonzero(wells).tolist()
        if len(marked) < 2:
            return []
        ends = [*marked, marked[0] + len(wells)] if self.motion.periodic else marked
        ways = [[self.gaps[k % len(wells)] for k in range(a, b)] for a, b in pairwise(ends)]
        if self.motion.periodic:
            ways.pop(int(np.argmax([max(gap.height for gap in way) for way in ways])))
        return [gap for way in ways for gap in way]
