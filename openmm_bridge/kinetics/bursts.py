"""The mean wait for a transition whose crossings come in bursts.

Let T be the time from entering a state to next entering the other. The rate is k = 1/E[T], and the wait from
equilibrium is E[T²] / 2E[T]. Their product is 1 only if T is exponential, but a molecule that has just crossed is hot.

Exact paths end with true entries, so going on from their ends draws T, up to a time c. By then the molecule has
forgotten its crossing, and the rest is exponential with the mean τ that makes E[T] right. With S = P(T > c),

    1/k = E[min(T, c)] + S τ,        E[T²] = E[min(T, c)²] + 2 S τ (c + τ).
"""

import math
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.estimators import Estimate, grouped_mean
from openmm_bridge.kinetics.following import follow
from openmm_bridge.transition import Transition

COOLING = 4.0  # times 1/friction: the first c
SHORTEST, LONGEST = 1.0, 400.0  # ps, of c
MOST_OF_WAIT = 0.25  # of 1/k, that c may take up
STILL_BURSTING = 0.02  # of the survivors: if so many more than k predicts return in the second half of c, it doubles
FEWEST_RUNS, MOST_RUNS = 256, 4096
SOLVENT_RUNS = 64  # in a box, where each is costly
SOLVENT_COOLING, SOLVENT_LONGEST = 2.0, 32.0  # ps, of c there: a liquid takes up the heat at once


@dataclass(frozen=True)
class Returns:
    """Draws of T in ps, which are infinite beyond `followed`."""

    times: Array
    followed: float
    groups: Array  # of the paths that the draws go on from. At low friction an entry nearly settles its return

    def clustering(self, rate: Estimate) -> Estimate:
        """The wait times the `rate`, which is per ps. Its error is what the wait has beyond the rate's own."""
        survived, censored = np.isinf(self.times), np.minimum(self.times, self.followed)
        tail = max(1 / rate.value - censored.mean(), 0) / survived.mean()
        mean_square = np.square(censored).mean() + 2 * survived.mean() * tail * (self.followed + tail)
        by_mean = 2 * self.followed + 4 * tail  # ∂E[T²]/∂E[T]
        influences = np.square(censored) - by_mean * censored - 2 * tail**2 * survived  # of each draw on E[T²]
        of_draws = grouped_mean(influences, self.groups, self.groups.max() + 1).standard_error / mean_square
        elasticity = by_mean / (rate.value * mean_square) - 1  # ∂ln wait/∂ln E[T]
        of_rate = math.sqrt(max(elasticity**2 - 1, 0)) * rate.relative_error
        value = float(rate.value**2 * mean_square / 2)
        return Estimate(value, value * math.hypot(of_draws, of_rate))

    def still_bursting(self, per_ps: float) -> bool:
        late = self.times[self.times > self.followed / 2]
        return bool(np.isfinite(late).mean() - per_ps * self.followed / 2 > STILL_BURSTING)


def clustering(
    transition: Transition,
    entries: tuple[Array, Array, Array],
    target: int,
    rate: Estimate,
    precision: float,
    longest: float,
    rng: np.random.Generator,
) -> Estimate:
    """The mean wait for the state `target` times its `rate` per ps, from `entries` into the other.

    Those are the engine's x and v, and each one's independent group. Returns are followed for at most `longest` ps.
    """
    longest = min(longest, MOST_OF_WAIT / rate.value)

    def draw(count: int, followed: float) -> Returns:
        x, v, groups = (array[np.linspace(0, len(array), count, endpoint=False).astype(int)] for array in entries)
        ends = follow(transition, x, v, 1 - target, round(followed / transition.frame_interval), rng)
        # One that enters a state to avoid never returns.
        times = np.where(ends.labels == target, ends.lengths * transition.frame_interval, np.inf)
        return Returns(times, followed, groups)

    fewest, most, first = FEWEST_RUNS, MOST_RUNS, max(COOLING / transition.bath.friction, SHORTEST)
    if transition.in_solvent:
        fewest = most = SOLVENT_RUNS
        first, longest = SOLVENT_COOLING, min(longest, SOLVENT_LONGEST)
    returns = draw(fewest, min(first, longest))
    while np.isinf(returns.times).any() and 2 * returns.followed <= longest and returns.still_bursting(rate.value):
        returns = draw(fewest, 2 * returns.followed)
    returned = np.isfinite(returns.times).mean()
    wanted = min(returned / max(1 - returned, 1e-3) / (precision / 2) ** 2, most)
    if wanted > fewest:
        returns = draw(round(wanted), returns.followed)
    return returns.clustering(rate)
