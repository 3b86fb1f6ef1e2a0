"""Long-lived basins that neither state covers, found on the free-energy profiles of the states' torsions."""

import numpy as np
from scipy.signal import find_peaks

from openmm_bridge.arrays import generator
from openmm_bridge.equilibrium.ladders import RUNGS, climb
from openmm_bridge.equilibrium.walkers import settle
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

DEPTH = 4.5  # kT: a basin this deep holds a path for tens of picoseconds, while shallower ones are just passed through
CORE = 3.0  # kT above its bottom, up to which a basin's range reaches
WALKERS = 32  # from each structure, in each of two streams


def third_states(transition: Transition, seed: int) -> list[dict[str, list[str]]]:
    """Each such basin, as a range of one torsion in a job's words."""
    rng = generator(seed, "third states")
    streams = [np.concatenate([settle(transition, state, WALKERS, rng) for state in (0, 1)]) for _ in range(2)]
    ladders, _ = climb(transition, streams, rng, 20, Workplace())
    coordinates, found = ladders.coordinates, []
    for ladder, column in enumerate(coordinates.columns):
        if column not in transition.regions[0].bounds:
            continue
        heights = np.tile(ladders.profile(ladder), 3)
        edges = coordinates.lows[ladder] + coordinates.widths[ladder] * np.arange(-RUNGS, 2 * RUNGS + 1.0)
        for bottom in find_peaks(-heights, prominence=DEPTH)[0]:
            if not RUNGS <= bottom < 2 * RUNGS or heights[bottom] > ladders.barrier:
                continue
            walls = np.flatnonzero(heights > heights[bottom] + CORE)
            core = edges[walls[walls < bottom].max() + 1 : walls[walls > bottom].min() + 1]
            if not any(region.holds(column, edge) for region in transition.regions for edge in core):
                ends = (np.degrees(core[[0, -1]]) + 180) % 360 - 180
                found.append({transition.space.names[column]: [f"{end:.0f} deg" for end in ends]})
    return found
