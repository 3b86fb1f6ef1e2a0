"""Which way round each periodic variable should turn: never over the top of its free-energy profile."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias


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
    def over(cls, survey: Bias) -> "Route":
        """The route over the lower barrier of each variable that was surveyed. The others turn the short way."""
        axes, transition = survey.axes, survey.transition
        space = transition.space
        target = space.values(transition.structures[1]).astype(float)
        cuts = target + space.periods / 2
        for axis, column in enumerate(axes.columns):
            heights = survey.heights[0, axis]
            if axes.periodic[axis] and np.ptp(heights) > 0:
                avoided = max(survey.arcs(axis), key=lambda arc: (heights[arc].max(), len(arc)))
                top = avoided[gaussian_filter1d(heights, 1.5, mode="wrap")[avoided].argmax()]
                cuts[column] = axes.centres(axis)[top]
        return cls(target, cuts, space.periods)
