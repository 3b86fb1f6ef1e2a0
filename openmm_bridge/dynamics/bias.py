"""A bias as the engines see it: tables for the kernels, and a force for everything else.

The bias is a function of variables ξ and of a logit z(ξ). With (cos θ, sin θ) as the features of each variable,

    z = offset + linear · features + output · squareplus(weights · features + thresholds),
    bias / kT = −log Σ exp(splineₐ(positionₐ)) − Σ tiltₐ(positionₐ),

where each axis a reads one variable, or z. A replica stands on a level, which has its own splines and multiplies the
System's potential by its own scale. A scale below 1 acts as a higher temperature.
"""

from typing import NamedTuple, Protocol

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import INTERNAL, record

BINS = 48  # of an axis
HIDDEN = 30  # units of the logit's network: a multiple of three
LOGIT_UNIT = 4.0  # the logit's axis is even in asinh(z / this): fine on the barrier, and coarse far below it

# With u = (ξ − centre) × rate, θ is u for a periodic variable and atan u for another.
FEATURE = record("periodic", "centre rate cos sin")
# The position on an axis, in bins, is (value − low) × rate. The column after the last variable's is the logit.
AXIS = record("column periodic", "low rate")


class SpaceTables(NamedTuple):
    """The variables that kernels can measure."""

    internals: Array
    box: Array  # (3, 3), or empty
    wrapped: Array  # for each column, whether it is a sum of angles that is brought back between −π and π


class LogitTables(NamedTuple):
    """With no weights at all, the logit is its offset."""

    features: Array = np.zeros(0, FEATURE)  # with the linear term's coefficients
    weights: Array = np.zeros((0, 2, HIDDEN), np.float32)  # (variable, feature, unit)
    thresholds: Array = np.zeros(HIDDEN, np.float32)
    output: Array = np.zeros(HIDDEN, np.float32)
    offset: np.float32 = np.float32(0)


class BiasTables(NamedTuple):
    """With no axes, there is no bias."""

    internals: Array = np.zeros(0, INTERNAL)  # the variables that kernels can measure
    logit: LogitTables = LogitTables()
    axes: Array = np.zeros(0, AXIS)
    splines: Array = np.zeros((0, 0, BINS, 3), np.float32)  # (level, axis, bin, power of the way across the bin)
    tilts: Array = np.zeros((0, 0, BINS, 3), np.float32)  # like `splines`, for any number of leading axes
    box: Array = np.zeros((0, 3), np.float32)  # as SpaceTables has it

    @property
    def compiled(self) -> bool:
        """Whether kernels can measure every variable."""
        return len(set(self.internals["column"].tolist())) == len(self.logit.features)


class BiasForce(Protocol):
    """What an engine needs of a bias."""

    tables: BiasTables
    scales: Array  # (level,)

    def gradient(self, x: Array, levels: Array) -> Array:
        """∇bias in kT/nm, shaped like x."""
