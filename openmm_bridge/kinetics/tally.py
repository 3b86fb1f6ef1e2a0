"""Adding up rounds of batches: the rates, and the paths of equal weight. A tally holds no frames."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.batch import Batch
from openmm_bridge.kinetics.estimators import Rate, Ratio, error_of_sum, grouped_mean, weight_cap
from openmm_bridge.kinetics.plan import Plan
from openmm_bridge.kinetics.streams import Rounds
from openmm_bridge.transition import END, START

MAX_GROUPS = 64
MIN_ROUNDS = 2  # the checks compare a run's halves
TRANSIENT = 2.0  # relaxation times that are dropped from the start of a run
SETTLED_DRIFT = 3.0  # standard errors. With more, the transient is taken to be longer


@dataclass(frozen=True)
class KeptPaths:
    """Of each path of equal weight."""

    groups: Array
    crossings: Array
    durations: Array


@dataclass(frozen=True)
class Tally(Rounds[Plan, Batch]):
    """What some rounds add up to."""

    def total(self, name: str) -> Array:
        """The sum of a field over all batches."""
        return np.asarray(sum(getattr(batch, name) for batch in self.batches))

    def _by_walker(self, name: str) -> Array:
        return self.joined(name).reshape(len(self), self.n_walkers, *getattr(self.rounds[0][0], name).shape[1:])

    @property
    def n_walkers(self) -> int:
        return sum(len(batch.visits) for batch in self.rounds[0])

    @property
    def n_groups(self) -> int:
        return min(MAX_GROUPS, self.n_walkers)

    def _group_of(self, walkers: Array) -> Array:
        return walkers * self.n_groups // self.n_walkers

    def _by_group(self, name: str) -> Array:
        sums = self._by_walker(name).sum(0)
        grouped = np.zeros((self.n_groups, *sums.shape[1:]))
        np.add.at(grouped, self._group_of(np.arange(self.n_walkers)), sums)
        return grouped

    @cached_property
    def flux(self) -> Array:
        """Shaped (group, state, state)."""
        return self._by_group("flux")

    @cached_property
    def visits(self) -> Array:
        """Shaped (group, state)."""
        return self._by_group("visits")

    def per_ps(self, source: int = START, target: int = END) -> Ratio:
        """k(i→j) = flux[i, j] / visits[i]."""
        return Ratio(self.flux[:, source, target], self.visits[:, source])

    def rate(self, source: int = START, target: int = END) -> Rate:
        ratio = self.per_ps(source, target)
        return Rate(1e12 * ratio.value, 1e12 * ratio.value * ratio.relative_error, self.n_groups)

    @property
    def equilibrium_constant(self) -> Ratio:
        return Ratio(self.visits[:, END], self.visits[:, START])

    @cached_property
    def halves(self) -> tuple[Ratio, Ratio]:
        """The rate over the first and the second half of the rounds."""
        return self[: len(self) // 2].per_ps(), self[len(self) // 2 :].per_ps()

    @property
    def drift(self) -> float:
        """The change of the rate between the halves, in standard errors."""
        first, second = self.halves
        return abs(math.log(second.value / first.value)) / error_of_sum(second.residuals - first.residuals)

    def transient(self) -> int:
        """How many rounds pass before the walkers have forgotten where they began: at most half of all."""
        most = min(len(self) // 2, len(self) - MIN_ROUNDS)
        dropped = min(round(TRANSIENT * self.memory.relaxation_rounds()), most)
        while dropped < most and self[dropped:].drift > SETTLED_DRIFT:
            dropped = min(max(2 * dropped, len(self) // 4, 1), most)
        return dropped

    @cached_property
    def cap(self) -> float:
        """Paths are kept in proportion to their weight, up to this. What it clips is far below their own noise."""
        weights, least = self.joined("weights"), self.plan.cap
        if not len(weights):
            return least
        tolerance = min(0.005, 0.15 / math.sqrt(weights.sum() / least))
        return max(least, weight_cap(weights, tolerance))

    @cached_property
    def kept(self) -> KeptPaths:
        chosen, per_stream = self.joined("keys") > self.cap, len(self.rounds[0][0].visits)
        walkers = [b.walkers + stream * per_stream for batches in self.rounds for stream, b in enumerate(batches)]
        groups = self._group_of(np.concatenate(walkers))
        return KeptPaths(groups[chosen], self.joined("crossings")[chosen], self.joined("durations")[chosen])

    @cached_property
    def independent_paths(self) -> float:
        """How many independent paths would fix the duration and the crossing point as well as the kept ones do."""
        kept = self.kept
        worth = [float(len(kept.durations))]
        phases = kept.crossings / self.plan.transition.lengths
        for observable in (kept.durations, *np.sin(phases).T, *np.cos(phases).T):
            if len(observable) > 1 and observable.var() > 0:
                error = grouped_mean(observable, kept.groups, self.n_groups).standard_error
                worth.append(float(observable.var()) / max(error**2, 1e-300))
        return min(worth)
