"""The free-energy surface over the user's variables, from the walkers' weighted frames."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.equilibrium.axes import Axes
from openmm_bridge.transition import Transition

MIN_FRAMES = 10  # in a bin, for its free energy to be shown


def _pairs(axes: Axes) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(range(len(axes.columns)), 2))


def histograms(axes: Axes, bins: Array, weights: Array) -> Array:
    """Weight and number of frames in the bins of each pair of variables, shaped (pair, 2, bin × bin)."""
    cells = [bins[:, i] * BINS + bins[:, j] for i, j in _pairs(axes)]
    return np.array([[np.bincount(cell, w, BINS**2) for w in (weights, None)] for cell in cells])


@dataclass(frozen=True)
class Surface:
    """Free energies in kJ/mol above their minimum, and NaN where too few frames fell."""

    centres: dict[str, Array]  # of each variable's bins, in nm or radians
    profiles: dict[str, Array]
    planes: dict[tuple[str, str], Array]  # the first variable runs along the first axis

    @classmethod
    def from_histograms(cls, transition: Transition, sums: Array) -> "Surface":
        axes = Axes(transition)
        names = [transition.space.names[column] for column in axes.columns]
        centres = [axes.centres(axis) for axis in range(len(names))]
        # The outer bins of a variable without a period hold everything beyond them as well.
        inner = np.ones((len(names), BINS), bool)
        inner[~axes.periodic[: len(names)], :: BINS - 1] = False
        profiles, planes = {}, {}
        for (i, j), (mass, frames) in zip(_pairs(axes), sums.reshape(-1, 2, BINS, BINS), strict=True):
            mass = np.where((frames >= MIN_FRAMES) & inner[i][:, None] & inner[j], mass, np.nan)
            energies = -transition.bath.kt * np.log(mass / np.nan_to_num(mass).max())
            if i == j:
                profiles[names[i]] = energies.diagonal()
            else:
                planes[names[i], names[j]] = energies
        return cls(dict(zip(names, centres, strict=True)), profiles, planes)
