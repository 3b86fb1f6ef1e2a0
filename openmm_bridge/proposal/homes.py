"""The frames that belong to each state."""

from collections.abc import Sequence

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.proposal.runs import Runs, Trace
from openmm_bridge.proposal.torsions import Kind

Homes = dict[Trace, tuple[Array, Array]]  # for each slow torsion, its angles in the start state and in the end state


def _until_leaving(trace: Trace, slow: Sequence[Trace], n: int) -> Array:
    """The angles of the replicas of structure `n` until they leave its basin, as a ring does by any of its torsions."""
    mates = [other for other in slow if other is trace or other.torsion.rings & trace.torsion.rings]
    arrived = np.any([mate.basins.arrived(mate.runs)[n] for mate in mates], axis=0)
    home = ~np.logical_or.accumulate(arrived)
    return trace.runs[n][home] if home.any() else trace.runs[n].ravel()


def home_angles(slow: Sequence[Trace], runs: Runs) -> Homes:
    homes = {}
    for trace in slow:
        if trace.torsion.kind is Kind.MACROCYCLE:
            # Its state holds every conformer on that side, whichever structure led there.
            angles = runs.long_runs[trace]
            sides = runs.halves(trace).side(angles)
            homes[trace] = angles[sides == 0], angles[sides == 1]
        else:
            homes[trace] = _until_leaving(trace, slow, 0), _until_leaving(trace, slow, 1)
    return homes
