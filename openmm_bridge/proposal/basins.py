"""Basins of one torsion, from short simulations. Angles are in degrees, and runs are shaped (frame, replica)."""

import math
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array

_HEART, _CORE = 0.6, 0.96  # the shares of a run's frames that mark where a basin lies, and that make its range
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

    def distance(self, angles: Array | float) -> Array:
        """How far outside the angles lie; zero inside."""
        offset = (np.asarray(angles, float) - self.low) % 360
        return np.maximum(np.minimum(offset - self.width, 360 - offset), 0)

    def gap(self, other: "Arc") -> float:
        """The narrower of the two spaces between the arcs; zero if they meet."""
        up, down = (other.low - self.low) % 360 - self.width, (self.low - other.low) % 360 - other.width
        return max(min(up, down), 0)

    def rounded_around(self, angle: float) -> "Arc":
        """The arc widened to round ends, with `angle` at least a degree inside."""
        middle = self.low + self.width / 2
        angle = middle + (angle - middle + 180) % 360 - 180
        low = _GRID * math.floor(min(self.low, angle - 1) / _GRID)
        high = _GRID * math.ceil(max(self.low + self.width, angle + 1) / _GRID)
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
    def of(cls, runs: Array) -> "Basins":
        """`runs` is shaped (structure, frame, replica)."""
        hearts = Arc.holding(runs[0], _HEART), Arc.holding(runs[1], _HEART)

        def core(run: Array, other: Arc) -> Arc:
            home = ~np.logical_or.accumulate(other.distance(run) == 0)
            return Arc.holding(run[home] if home.any() else run, _CORE)

        return cls(hearts, (core(runs[0], hearts[1]), core(runs[1], hearts[0])))

    def crossings(self, runs: Array) -> Array:
        """For each structure, the share of its replicas that reach the heart of the other's basin."""
        return np.array([(self.hearts[1 - n].distance(runs[n]) == 0).any(0).mean() for n in range(2)])
