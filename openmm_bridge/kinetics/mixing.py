"""How well walkers mix: their passages between the states and the barrier, and their memory of every coordinate."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias, Place
from openmm_bridge.equilibrium.flattening import Walk
from openmm_bridge.transition import END, START

NOWHERE, IN_STATE, ON_BARRIER = 0, 1, 2  # where a walker last was, of a state and the barrier
THINNING = 4  # cycles between the frames that are watched


def count_passages(place: Place, physical: Array, last_seen: Array) -> tuple[Array, Array]:
    """How often walkers went between each of the two states and the barrier, both at the physical temperature.

    `physical` marks the frames at that temperature, shaped (cycle, walker). `last_seen` is (state, walker), and comes
    back brought up to date.
    """
    counts, latest = [], []
    for state in (START, END):
        where = (IN_STATE * (place.labels == state) + ON_BARRIER * place.on_barrier).reshape(physical.shape)
        seen = np.concatenate([last_seen[state][None], where * physical])
        last_cycle = np.maximum.accumulate(np.arange(len(seen))[:, None] * (seen != NOWHERE), axis=0)
        remembered = np.take_along_axis(seen, last_cycle, axis=0)
        counts.append(((remembered[1:] != remembered[:-1]) & (remembered[:-1] != NOWHERE)).sum())
        latest.append(remembered[-1])
    return np.array(counts), np.array(latest)


def watched_names(bias: Bias) -> list[str]:
    """What each of the quantities in `watch` follows."""
    names = bias.space.names
    pairs = [f"{names[a]} with {names[b]}" for a, b in combinations(bias.axes.columns, 2)]
    return [*np.repeat(names, 2).tolist(), *pairs, "temperature"]


def watch(bias: Bias, done: Walk) -> tuple[Array, Array]:
    """Each walker's mean of each watched quantity, and the mean square of each over all walkers.

    They are the features of every coordinate, the walker's level, and products of the variables' sines. The products
    tell families of conformers apart where symmetry moves give each family the same mean sines.
    """
    values, levels = done.values[::THINNING], done.levels[::THINNING]
    features = bias.coordinate.features(values.reshape(levels.size, -1))
    products = [features[:, a, 1] * features[:, b, 1] for a, b in combinations(bias.axes.columns, 2)]
    watched = np.column_stack([features.reshape(levels.size, -1), *products, levels.ravel()]).astype(float)
    return watched.reshape(*levels.shape, -1).mean(0), np.square(watched).mean(0)


@dataclass(frozen=True)
class Memory:
    """What walkers remember over some rounds. `means` is (round, walker, quantity), and `squares` (round, quantity)."""

    means: Array
    squares: Array

    @property
    def _variances(self) -> Array:
        """Over all frames. The floor stands in for a quantity that never changes."""
        return np.maximum(self.squares.mean(0) - np.square(self.means.mean((0, 1))), 1e-9)

    def frozen_shares(self) -> Array:
        """For each quantity, the covariance of walkers' means over the first and second half, over its variance.

        It is 1 for a quantity that no walker changes, and (τ/h)² for one that relaxes in τ, over halves h ≫ τ.
        """
        half = len(self.means) // 2
        first, second = self.means[:half].mean(0), self.means[half:].mean(0)
        return ((first - first.mean(0)) * (second - second.mean(0))).mean(0) / self._variances

    def relaxation_rounds(self) -> float:
        """The longest τ of any quantity. The variance of a mean over T ≫ τ is 2τ/T of the variance of a frame."""
        return float((self.means.mean(0).var(0) / self._variances).max() * len(self.means) / 2)
