"""From the rate of a refitted force field to that of the better potential.

With Δ the better potential minus the refitted one, in kT,

    k(better) = k(refitted) × ⟨exp(−Δ)⟩ on the barrier / ⟨exp(−Δ)⟩ in the state that is left.

That leaves only the recrossing of the barrier to the refitted field.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.checks import Check, at_least, at_most
from openmm_bridge.kinetics.estimators import Estimate, Rate, grouped_mean
from openmm_bridge.learning.weights import Weights

FEWEST_EFFECTIVE = 30.0  # frames
WIDEST_SPREAD = 2.2  # kT. Beyond this, the frames that would carry the mean are never drawn
MOST_FAILED = 0.02  # of the evaluations
LARGEST_FACTOR = math.exp(1.5)  # With a larger one, the two potentials may well differ in their barriers' places too


@dataclass(frozen=True)
class Gaps:
    """Δ at the frames of one ensemble, from a zero that all ensembles share. It is NaN where an evaluation failed."""

    values: Array
    groups: Array

    @property
    def _sound(self) -> Array:
        return self.values[np.isfinite(self.values)]

    @property
    def spread(self) -> float:
        return float(self._sound.std())

    @property
    def effective(self) -> float:
        return Weights(-self._sound).effective_sample_size

    @property
    def failed(self) -> float:
        return 1 - len(self._sound) / len(self.values)

    @property
    def mean_factor(self) -> Estimate:
        """⟨exp(−Δ)⟩. Its error is at least that for a normal Δ, since a sample may lack the rare large factors."""
        _, groups = np.unique(self.groups[np.isfinite(self.values)], return_inverse=True)
        mean = grouped_mean(np.exp(-self._sound.clip(-200, 200)), groups, max(groups.max() + 1, 2))
        if_normal = math.sqrt(math.expm1(min(self.spread, 10) ** 2) / len(groups))
        return Estimate(mean.value, mean.value * max(mean.relative_error, if_normal))


def factor(barrier: Gaps, state: Gaps) -> Estimate:
    top, bottom = barrier.mean_factor, state.mean_factor
    return top.times(Estimate(1.0, bottom.relative_error).times(1 / bottom.value))


def reweighted(rate: Rate, by: Estimate) -> Rate:
    product = Estimate(rate.per_second, rate.standard_error).times(by)
    return replace(rate, per_second=product.value, standard_error=product.standard_error)


def overlap_checks(barrier: Gaps, states: list[Gaps], growth: float = 1.0) -> list[Check]:
    """As they would be with `growth` times the frames."""
    ensembles, poor = [barrier, *states], "The refitted force field overlaps the better potential too little"
    largest = math.exp(max(abs(math.log(factor(barrier, state).value)) for state in states))
    return [
        at_most("Share of failed evaluations", max(g.failed for g in ensembles), MOST_FAILED, "Evaluations fail"),
        at_most("Spread of the energy gap in kT", max(gaps.spread for gaps in ensembles), WIDEST_SPREAD, poor),
        at_least("Effective frames", growth * min(gaps.effective for gaps in ensembles), FEWEST_EFFECTIVE, poor),
        at_most("Factor of the reweighting", largest, LARGEST_FACTOR, "The refitted force field misses the barrier"),
    ]
