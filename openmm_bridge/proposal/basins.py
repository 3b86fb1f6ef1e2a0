"""Basins of one torsion, from short simulations. Angles are in degrees, and runs are shaped (frame, replica)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from openmm_bridge.arrays import Array

_HEART = 0.6  # the share of a run's frames that marks where a basin lies
_SMOOTHING = 8.0  # degrees
_GRID = 5  # ranges end on multiples of this


@dataclass(frozen=True)
class Arc:
    """The angles upward from `low` over `width`."""

    low: float
    width: float

    @classmethod
    def holding(cls, angles: Array, share: float) -> "Arc":
        """The shortest arc that holds a share of the angles."""
        ordered = np.sort(np.ravel(angles) % 360.0)
        ahead = math.ceil(share * len(ordered)) - 1
        widths = np.concatenate([ordered, ordered + 360])[ahead : ahead + len(ordered)] - ordered
        return cls(float(ordered[widths.argmin()]), float(widths.min()))

    @classmethod
    def densest(cls, angles: Array) -> float:
        """The angle around which they crowd most."""
        return cls.holding(angles, 0.3).middle

    def distance(self, angles: Array | float) -> Array:
        """How far outside the angles lie; zero inside."""
        offset = (np.asarray(angles, float) - self.low) % 360
        return np.maximum(np.minimum(offset - self.width, 360 - offset), 0)

    def gap(self, other: "Arc") -> float:
        """The narrower of the two spaces between the arcs; zero if they meet."""
        up, down = (other.low - self.low) % 360 - self.width, (self.low - other.low) % 360 - other.width
        return max(min(up, down), 0)

    @property
    def middle(self) -> float:
        return (self.low + self.width / 2 + 180) % 360 - 180

    def mirrored(self) -> "Arc":
        return Arc((180 - self.low - self.width) % 360 - 180, self.width)

    def rounded_around(self, *angles: float) -> "Arc":
        """The arc widened to round ends, with the angles at least a degree inside."""
        middle = self.low + self.width / 2
        nearest = [middle + (angle - middle + 180) % 360 - 180 for angle in angles]
        low = _GRID * math.floor(min(self.low, min(nearest) - 1) / _GRID)
        high = _GRID * math.ceil(max(self.low + self.width, max(nearest) + 1) / _GRID)
        return Arc((low + 180) % 360 - 180, min(high - low, 360))

    def ends(self) -> list[str]:
        high = self.low + self.width
        return [f"{self.low:g} deg", f"{high - 360 * (high > 180):g} deg"]


@dataclass(frozen=True)
class Basins:
    """Where one torsion stays in the runs from each of the two structures."""

    hearts: tuple[Arc, Arc]
    cores: tuple[Arc, Arc]  # of the frames before a replica first reaches the other heart

    @classmethod
    def of(cls, runs: Array, share: float) -> "Basins":
        """`runs` is shaped (structure, frame, replica), and a core holds `share` of its frames."""
        hearts = Arc.holding(runs[0], _HEART), Arc.holding(runs[1], _HEART)

        def core(run: Array, other: Arc) -> Arc:
            home = ~np.logical_or.accumulate(other.distance(run) == 0)
            return Arc.holding(run[home] if home.any() else run, share)

        return cls(hearts, (core(runs[0], hearts[1]), core(runs[1], hearts[0])))

    def arrived(self, runs: Array) -> Array:
        """Whether each frame lies in the heart of the other structure's basin, shaped like `runs`."""
        return np.array([self.hearts[1 - n].distance(runs[n]) == 0 for n in range(2)])

    def crossings(self, runs: Array) -> Array:
        """For each structure, the share of its replicas that reach the heart of the other's basin."""
        return self.arrived(runs).any(axis=1).mean(axis=1)


@dataclass(frozen=True)
class Halves:
    """A torsion's circle cut in two, at the emptiest angle on either way from one basin to the other."""

    first: Arc

    @classmethod
    def between(cls, first: float, second: float, runs: Array) -> "Halves":
        counts = np.bincount(np.floor(runs).astype(int).ravel() % 360, minlength=360)
        density = gaussian_filter1d(counts.astype(float), _SMOOTHING, mode="wrap")

        def emptiest(low: float, high: float) -> int:
            way = (round(low) + np.arange(round((high - low) % 360) + 1)) % 360
            lowest = way[density[way] == density[way].min()]
            return int(lowest[len(lowest) // 2])

        low, high = emptiest(second, first), emptiest(first, second)
        return cls(Arc(low, (high - low) % 360))

    def side(self, runs: Array) -> Array:
        """0 in the first half, 1 in the other."""
        return (self.first.distance(runs) > 0).astype(int)

    def passages(self, runs: Array) -> int:
        """How often a cut is crossed in runs shaped (structure, frame, replica)."""
        return int(np.count_nonzero(np.diff(self.side(runs), axis=1)))
