"""What follows from the populations π of some states and the equilibrium fluxes F between them.

The rate from i to j is Fᵢⱼ/πᵢ. Rates of one molecule can differ by twenty powers of ten, so linear systems are solved
by eliminating one state at a time, which never subtracts. A path that enters an eliminated state e goes on to j with
the chance Fₑⱼ/ΣFₑ. The result is what paths would give if e were no state, and they passed through it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.estimators import Estimate

_TINY = 1e-300


def jackknife(samples: Array) -> Estimate:
    """From a value over all groups, followed by its values with each group left out."""
    left_out = samples[1:]
    if not len(left_out):
        return Estimate(float(samples[0]), 0.0)
    with np.errstate(over="ignore"):  # without the one group that joins two states, their time is endless
        return Estimate(float(samples[0]), float(math.sqrt(len(left_out) - 1) * left_out.std()))


def eliminate(flux: Array, loads: Array, state: int) -> tuple[Array, Array]:
    """Pass a state's flux and its loads on, in place. They are shaped (sample, state, state) and (sample, state, any).

    Returns the chance of each next state, and the state's loads over its total flux.
    """
    leaving = flux[:, state].copy()
    total = leaving.sum(1, keepdims=True)
    total = np.where(total > 0, total, 1)
    chances, own = leaving / total, loads[:, state].copy()
    flux += leaving[:, :, None] * chances[:, None, :]
    loads += chances[:, :, None] * own[:, None, :]
    flux[:, state] = flux[:, :, state] = loads[:, state] = 0
    flux[:, np.arange(flux.shape[1]), np.arange(flux.shape[1])] = 0
    return chances, own / total


def solve(flux: Array, loads: Array, fixed: Array, boundary: Array) -> Array:
    """The u, shaped (sample, state), with Σⱼ Fᵢⱼ (uᵢ − uⱼ) = loadᵢ, and u = `boundary` in the states marked `fixed`."""
    flux, carried = flux.copy(), loads[:, :, None].copy()
    steps = [(state, *eliminate(flux, carried, state)) for state in np.flatnonzero(~fixed).tolist()]
    u = 0 * loads + boundary
    for state, chances, own in reversed(steps):
        u[:, state] = own[:, 0] + (chances * u).sum(1)
    return u


@dataclass(frozen=True)
class Kinetics:
    """The first sample is from all groups of walkers, and each other leaves one out. Sets of states are masks."""

    flux: Array  # (sample, state, state) per ps: symmetric, with a zero diagonal
    populations: Array  # (sample, state)

    def __len__(self) -> int:
        return self.populations.shape[1]

    @property
    def n_groups(self) -> int:
        return len(self.populations) - 1

    @property
    def shares(self) -> Array:
        return self.populations / self.populations.sum(1, keepdims=True)

    @property
    def rates(self) -> Array:
        """Per ps, shaped like `flux`."""
        return self.flux / np.maximum(self.populations, _TINY)[:, :, None]

    def within(self, states: Array) -> "Kinetics":
        """With a wall around some states."""
        return Kinetics(self.flux[:, states][:, :, states], self.populations[:, states])

    def without(self, states: Sequence[int]) -> "Kinetics":
        """With some states passed through. Each leaves its population to the states that it was entered from."""
        flux, populations = self.flux.copy(), self.populations[:, :, None].copy()
        for state in states:
            eliminate(flux, populations, state)
        return Kinetics(flux, populations[:, :, 0]).within(~np.isin(np.arange(len(self)), states))

    def merged(self, sets: Sequence[Array]) -> "Kinetics":
        """With each set as one state, and the other states after them."""
        members = np.vstack([*sets, np.eye(len(self))[~np.any(sets, axis=0)]])
        flux = members @ self.flux @ members.T
        return Kinetics(flux * ~np.eye(len(members), dtype=bool), self.populations @ members.T)

    def among(self, sets: Sequence[Array]) -> "Kinetics":
        """The sets as the only states, joined by any way through the others."""
        merged = self.merged(sets)
        return merged.without(range(len(sets), len(merged)))

    def passage_times(self, target: Array) -> Array:
        """The mean time in ps from each state to the first visit to `target`."""
        return solve(self.flux, self.populations, target, np.zeros(len(self)))

    def wait(self, source: Array, target: Array) -> Array:
        """The same from equilibrium in `source`, for each sample."""
        weights = self.populations * source
        return (weights * self.passage_times(target)).sum(1) / np.maximum(weights.sum(1), _TINY)

    def committors(self, source: Array, target: Array) -> Array:
        return solve(self.flux, 0 * self.populations, source | target, target.astype(float))

    def half_life(self, source: Array, target: Array) -> float:
        """The ps in which half of a small excess of one set over the other decays, by the first sample."""
        whole = Kinetics(self.flux[:1], self.populations[:1])
        (times,), modes = whole.relaxations()
        weights = np.square(modes @ (whole.populations[0] * whole.committors(source, target)[0]))

        def excess_over_half(log_time: float) -> float:
            return float(weights @ np.exp(-math.exp(log_time) / times) / weights.sum() - 0.5)

        return math.exp(brentq(excess_over_half, math.log(times.min() / 2), math.log(times.max())))

    def relaxations(self) -> tuple[Array, Array]:
        """The relaxation times in ps, slowest first, and the first sample's modes, shaped (mode, state).

        The symmetrised rate matrix is −BᵀB, where B has a row √Fᵢⱼ (δᵢ/√πᵢ − δⱼ/√πⱼ) for each pair. The singular values
        of B span half as many powers of ten as the rates.
        """
        first, second = np.nonzero(np.triu(self.flux[0]))
        roots = np.sqrt(np.maximum(self.populations, _TINY))
        differences = np.eye(len(self))[first] - np.eye(len(self))[second]
        factor = np.sqrt(self.flux[:, first, second])[:, :, None] * differences / roots[:, None]
        _, singular, vectors = np.linalg.svd(factor, full_matrices=False)
        moving = slice(len(self) - 1)  # the last value is that of equilibrium itself
        times = 1 / np.maximum(singular[:, moving], math.sqrt(_TINY)) ** 2
        return times[:, ::-1], (vectors[0, moving] / roots[0])[::-1]
