"""The axes along which a bias flattens the density: some of the user's variables, and last the committor's logit."""

from collections.abc import Sequence

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import table
from openmm_bridge.dynamics.bias import AXIS, BINS, LOGIT_UNIT
from openmm_bridge.transition import Transition
from openmm_bridge.variables.space import Space
from openmm_bridge.variables.spans import Span

MAX_VARIABLE_AXES = 6
LOGIT_REACH = 3.5  # of asinh(logit / LOGIT_UNIT), which is a logit of 66
BARRIER_LOGIT = 2.0  # frames within this of zero are on the barrier
BIN_LOGITS = LOGIT_UNIT * np.sinh(LOGIT_REACH * ((np.arange(BINS) + 0.5) / (BINS / 2) - 1))  # at the bins' centres


def axis_table(spans: Sequence[Span], space: Space) -> Array:
    """The kernels' rows for axes whose bins cover these spans."""
    rows = [(space.variables.index(s.variable), bool(s.variable.period), s.low, BINS / s.width) for s in spans]
    return np.array(rows, AXIS)


class Axes:
    """The bins of a transition's axes. Variables that define the states come first."""

    def __init__(self, transition: Transition) -> None:
        space, limited = transition.space, transition.limited
        self.columns = np.array([*limited, *(c for c in range(len(space)) if c not in limited)][:MAX_VARIABLE_AXES])
        middles = space.values(transition.structures).astype(float).mean(0)
        periodic, lengths = space.periods > 0, transition.lengths
        self.lows = np.where(periodic, -space.periods / 2, middles - 2 * lengths)[self.columns]
        self.widths = np.where(periodic, space.periods, 4 * lengths)[self.columns] / BINS
        self.periodic = np.append(periodic[self.columns], False)
        self.logit = len(self.columns)  # the logit's axis
        rates = np.append(1 / self.widths, BINS / (2 * LOGIT_REACH))
        self.table = table(AXIS, np.append(self.columns, 0), self.periodic, np.append(self.lows, -LOGIT_REACH), rates)

    def __len__(self) -> int:
        return len(self.periodic)

    def centres(self, axis: int) -> Array:
        """The values in the middle of a variable's bins."""
        return self.lows[axis] + self.widths[axis] * (np.arange(BINS) + 0.5)

    def arcs(self, axis: int, one: int, other: int) -> list[Array]:
        """The bins passed on each way from one bin to another."""
        first, last = sorted((one, other))
        around = [np.arange(last, first + BINS + 1) % BINS] if self.periodic[axis] else []
        return [np.arange(first, last + 1), *around]
