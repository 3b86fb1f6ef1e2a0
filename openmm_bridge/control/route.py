"""Which way round each periodic variable should turn: never over the top of its free-energy profile."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.ladders import Ladders


@dataclass(frozen=True)
class Route:
    """The way to the end structure in the user's variables. A periodic variable never passes its `cut`."""

    target: Array
    cuts: Array
    periods: Array

    def remaining(self, values: Array) -> Array:
        """How far each variable still has to go, with its sign."""
        values, periods = values[..., : len(self.target)], np.where(self.periods > 0, self.periods, 1)
        around = (self.target - self.cuts) % periods - (values - self.cuts) % periods
        return np.where(self.periods > 0, around, self.target - values)

    @classmethod
    def over(cls, ladders: Ladders) -> "Route":
        """The route over the lower barrier of each variable that has a ladder. The others turn the short way."""
        coordinates = ladders.coordinates
        space = coordinates.transition.space
        target = space.values(coordinates.transition.structures[1]).astype(float)
        cuts = target + space.periods / 2
        for ladder, column in enumerate(coordinates.columns):
            if coordinates.periodic[ladder]:
                heights = ladders.profile(ladder)
                avoided = max(coordinates.arcs(ladder), key=lambda arc: (heights[arc].max(), len(arc)))
                top = avoided[gaussian_filter1d(heights, 1.5, mode="wrap")[avoided].argmax()]
                if np.ptp(heights) > 0:
                    cuts[column] = coordinates.lows[ladder] + (top + 0.5) * coordinates.widths[ladder]
        return cls(target, cuts, space.periods)
