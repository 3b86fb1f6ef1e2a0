"""Estimates with standard errors from independent groups."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from openmm import unit
from scipy.special import stdtrit

from openmm_bridge.arrays import Array


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error."""

    value: float
    standard_error: float

    @property
    def relative_error(self) -> float:
        return self.standard_error / self.value

    def times(self, other: "Estimate | float") -> "Estimate":
        """The product with a number, or with an independent estimate."""
        other = other if isinstance(other, Estimate) else Estimate(other, 0.0)
        product = self.value * other.value
        return Estimate(product, product * math.hypot(self.relative_error, other.relative_error))

    def interval(self, groups: int) -> tuple[float, float]:
        """The 95% confidence interval of a positive value, whose error comes from this many groups."""
        factor = math.exp(stdtrit(groups - 1, 0.975) * self.relative_error)
        return self.value / factor, self.value * factor


@dataclass(frozen=True)
class Rate:
    """A rate constant: transitions for each second spent having last visited the state that they leave."""

    per_second: float
    standard_error: float
    groups: int
    clustering: Estimate = Estimate(1.0, 0.0)  # the mean wait times the rate: above 1 where transitions come in bursts

    @property
    def mean_wait(self) -> Estimate:
        """The mean first-passage time from equilibrium in the state that is left, in ns."""
        wait = 1e9 * self.clustering.value / self.per_second
        return Estimate(wait, wait * math.hypot(self.standard_error / self.per_second, self.clustering.relative_error))

    @property
    def mfpt(self) -> Any:
        """The mean wait, with its unit."""
        return self.mean_wait.value * unit.nanosecond

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval, per second."""
        return Estimate(self.per_second, self.standard_error).interval(self.groups)


def free_energy(constant: "Estimate | Ratio", kt: float) -> Estimate:
    """−kT ln K, of an equilibrium constant K."""
    return Estimate(-kt * math.log(constant.value), kt * constant.relative_error)


def error_of_sum(residuals: Array) -> float:
    """The standard error of a sum over independent groups, from their residuals."""
    return math.sqrt(np.square(residuals).sum() * len(residuals) / (len(residuals) - 1))


def grouped_mean(values: Array, groups: Array, n_groups: int) -> Estimate:
    """The mean over paths, with an error that allows paths of one group to be alike."""
    mean = float(values.mean())
    return Estimate(mean, error_of_sum(np.bincount(groups, values - mean, n_groups)) / len(values))


@dataclass(frozen=True)
class Ratio:
    """Σ top / Σ bottom over independent groups. All is NaN while either sum is still zero."""

    top: Array
    bottom: Array

    @property
    def defined(self) -> bool:
        return bool(self.top.sum() > 0 and self.bottom.sum() > 0)

    @property
    def value(self) -> float:
        return float(self.top.sum() / self.bottom.sum()) if self.defined else math.nan

    @property
    def residuals(self) -> Array:
        """Each group's influence on the ratio's logarithm, by the delta method."""
        if not self.defined:
            return np.full(len(self.top), math.nan)
        return self.top / self.top.sum() - self.bottom / self.bottom.sum()

    @property
    def relative_error(self) -> float:
        return error_of_sum(self.residuals)


def weight_cap(weights: Array, tolerance: float) -> float:
    """The least cap that clips no more than `tolerance` of the total weight."""
    ordered = np.sort(weights)[::-1]
    clipped = np.cumsum(ordered) - ordered * np.arange(1, len(ordered) + 1)
    return float(ordered[np.searchsorted(clipped, tolerance * ordered.sum(), side="right") - 1])
