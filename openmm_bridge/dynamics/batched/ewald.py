"""Ewald's split of 1/r, with a polynomial in place of the error function.

Each charge is screened by a cloud of radius R, which holds the share Q(s) = Σₙ pₙ s²ⁿ⁺³ of it within r = sR. Since
Q(1) = 1, a screened charge has no field beyond R, and the sum over pairs is exact. The clouds are summed over waves up
to some k, and the missing waves give each force a mean squared error in proportion to 8 ∫ ρ̂² dk, with ρ̂ the cloud's
transform (after Kolafa and Perram, 1992). The pₙ minimise that, which takes a third of the waves that a Gaussian needs.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import SMOOTH_DEGREE, UnsupportedError

MOST_REACH = 24.0  # kR
_POWERS = 2 * np.arange(SMOOTH_DEGREE) + 3
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(160)


def _transforms(waves: Array) -> Array:
    """ρ̂ at kR = `waves`, for each pₙ = 1 alone."""
    s = (_NODES + 1) / 2
    return np.sinc(np.multiply.outer(waves, s) / np.pi) @ (
        _WEIGHTS[:, None] / 2 * _POWERS * s[:, None] ** (_POWERS - 1)
    )


@cache
def _best_cloud(reach: float) -> tuple[Array, float]:
    """The pₙ, and ∫ ρ̂² d(kR) from `reach` onward."""
    spacing = 0.25
    missing = _transforms(reach + np.arange(spacing / 2, 150, spacing)) * math.sqrt(spacing)
    rest = np.linalg.lstsq(missing[:, 1:] - missing[:, :1], -missing[:, 0], rcond=None)[0]
    cloud = np.append(1 - rest.sum(), rest)
    return cloud, float(np.square(missing @ cloud).sum())


@dataclass(frozen=True)
class Split:
    """Lengths are in nm."""

    radius: float
    cloud: Array
    largest_wave: float

    @classmethod
    def to(cls, tolerance: float, cutoff: float, radius: float) -> "Split":
        """With half the squared error of OpenMM's sum over pairs, for which 8 ∫ ρ̂² dk is 16 tolerance² / cutoff."""
        for reach in np.arange(4.0, MOST_REACH, 0.25).tolist():
            cloud, missing = _best_cloud(reach)
            if 8 * missing / radius <= 8 * tolerance**2 / cutoff:
                return cls(radius, cloud, reach / radius)
        raise UnsupportedError(f"its Ewald tolerance of {tolerance:g} is too fine for float32")

    @property
    def potential(self) -> Polynomial:
        """The cloud's, within its radius, as a polynomial in r²."""
        field = Polynomial(self.cloud / self.radius**_POWERS)  # over r
        return 1 / self.radius - field.integ(lbnd=self.radius**2) / 2

    def spectrum(self, waves: Array) -> Array:
        """The transform of that potential, 4πρ̂/k²."""
        return 4 * np.pi * (_transforms(waves * self.radius) @ self.cloud) / waves**2

    @property
    def background(self) -> float:
        """The integral of a screened charge's potential over space."""
        return 2 * np.pi / 3 * self.radius**2 * float(self.cloud @ (_POWERS / (_POWERS + 2)))
