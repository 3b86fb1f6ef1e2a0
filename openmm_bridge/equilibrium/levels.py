"""Levels of temperature, for walkers that do not mix at the physical one.

The levels form a chain: from the basins at the physical temperature up to a hot level, where walkers cross the barrier
freely, and down again on the barrier's top. The weight of the top against the basins is carried along that chain, and
never has to pass the barrier's cold slopes, where a learned coordinate is least sure.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from openmm_bridge.arrays import Array
from openmm_bridge.transition import Transition

HOT_BARRIER = 8.0  # kT, to which the hot level brings the barrier
LEAST_HEAT, MOST_HEAT = 2.5, 4.0  # by which the hot level multiplies the temperature
OVERLAP = 1.1  # standard deviations of the energy between neighbouring levels
MAX_STEPS = 24  # from the physical temperature to the hottest
END_WEIGHT, HOT_WEIGHT = 2.0, 4.0  # the time spent on the physical levels and on the hot one, against any other


@dataclass(frozen=True)
class Levels:
    """Level j multiplies the potential above `reference_energy` by `scales[j]`, and its density by exp(offsets[j])."""

    scales: Array
    offsets: Array
    reference_energy: float = 0.0  # kJ/mol

    def __len__(self) -> int:
        return len(self.scales)

    @classmethod
    def single(cls, scale: float = 1.0) -> "Levels":
        return cls(np.array([scale]), np.zeros(1))

    @classmethod
    def chain(cls, transition: Transition, heat: float, barrier: float, mean_energy: float) -> "Levels":
        """The chain up to `heat` times the temperature, with offsets from harmonic theory.

        `barrier` is in kT, and `mean_energy` is a basin's, in kJ/mol.
        """
        capacity, span = _heat_capacity(transition), math.log(heat)
        warming = np.exp(-np.linspace(0, span, _steps(capacity, span) + 1))
        scales = np.concatenate([warming, warming[-2::-1]])
        on_top = np.arange(len(scales)) >= len(warming)
        offsets = capacity * np.log(scales) + on_top * scales * barrier
        return cls(scales, offsets, mean_energy - capacity * transition.bath.kt)

    @property
    def hottest(self) -> int:
        return len(self) // 2

    @property
    def physical(self) -> Array:
        """Whether each level has the temperature of the first."""
        return self.scales == self.scales[0]

    @property
    def shares(self) -> Array:
        """Of all walkers' time."""
        weights = np.where(self.physical, END_WEIGHT, 1.0)
        weights[self.hottest] = HOT_WEIGHT
        return weights / weights.sum()


def heating(barrier: float) -> float:
    """The hot level's temperature over the physical one, for a barrier of this height in kT."""
    return float(np.clip(barrier / HOT_BARRIER, LEAST_HEAT, MOST_HEAT))


def _heat_capacity(transition: Transition) -> float:
    """Of the potential energy, in units of k, as for a harmonic molecule."""
    freedom = 3 * np.count_nonzero(transition.engine.masses) - transition.system.getNumConstraints() - 6
    return max(int(freedom), 1) / 2


def _steps(capacity: float, span: float) -> int:
    return max(2, math.ceil(span * math.sqrt(capacity) / OVERLAP))


def can_temper(transition: Transition) -> bool:
    """Whether a System is one molecule or a few, and small enough for a chain of levels."""
    return transition.engine.isolated and _steps(_heat_capacity(transition), math.log(MOST_HEAT)) <= MAX_STEPS


def mbar_log_weights(reduced: Array, counts: Array) -> Array:
    """MBAR's log-weight of each frame: Σ exp(log-weight − u) is then the partition function of any reduced potential u.

    `reduced` is (frame, level), and `counts` says how many frames each level gave. The free energies f of the levels
    minimise Σ_frames log Σ_levels count exp(f − reduced) − Σ_levels count f.
    """
    reduced, counts = reduced[:, counts > 0], counts[counts > 0]

    def objective(free_energies: Array) -> tuple[float, Array]:
        exponents = np.log(counts) + free_energies - reduced
        largest = exponents.max(1, keepdims=True)
        odds = np.exp(exponents - largest)
        totals = odds.sum(1, keepdims=True)
        value = (largest + np.log(totals)).sum() - counts @ free_energies
        return value / len(reduced), ((odds / totals).sum(0) - counts) / len(reduced)

    best = minimize(objective, np.zeros(len(counts)), jac=True, method="BFGS", options={"gtol": 1e-5})
    return -logsumexp(np.log(counts) + best.x - reduced, axis=1)
