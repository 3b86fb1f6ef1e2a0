"""Long-lived basins that neither state covers, found on the free-energy profiles of the states' torsions."""

import numpy as np
from scipy.signal import find_peaks

from openmm_bridge.arrays import generator
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.equilibrium.survey import survey
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

DEPTH = 4.5  # kT: a basin this deep holds a path for tens of picoseconds, while shallower ones are just passed through
CORE = 3.0  # kT above its bottom, up to which a basin's range reaches
WALKERS = 64  # in each stream
MAX_ROUNDS = 20


def third_states(transition: Transition, seed: int) -> list[dict[str, list[str]]]:
    """Each such basin, as a range of one torsion in a job's words."""
    bias = survey(transition, WALKERS, MAX_ROUNDS, generator(seed, "third states"), Workplace())
    axes, found = bias.axes, []
    for axis, column in enumerate(axes.columns):
        if column not in transition.regions[0].bounds:
            continue
        heights = np.tile(bias.heights[0, axis], 3)
        edges = axes.lows[axis] + axes.widths[axis] * np.arange(-BINS, 2 * BINS + 1.0)
        for bottom in find_peaks(-heights, prominence=DEPTH)[0]:
            if not BINS <= bottom < 2 * BINS or heights[bottom] > bias.barrier:
                continue
            walls = np.flatnonzero(heights > heights[bottom] + CORE)
            core = edges[walls[walls < bottom].max() + 1 : walls[walls > bottom].min() + 1]
            if not any(region.holds(column, edge) for region in transition.regions for edge in core):
                ends = (np.degrees(core[[0, -1]]) + 180) % 360 - 180
                found.append({transition.space.names[column]: [f"{end:.0f} deg" for end in ends]})
    return found
