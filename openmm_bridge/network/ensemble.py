"""The exact paths of a transition, with all that its wait depends on."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from openmm_bridge.arrays import generator
from openmm_bridge.kinetics.bursts import clustering
from openmm_bridge.kinetics.ensemble import PathEnsemble
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.kinetics.eyring import half_life
from openmm_bridge.network.result import Held, Network
from openmm_bridge.transition import END, START

ENTRIES = 2000  # paths whose ends are followed further, at most


@dataclass(frozen=True)
class Ensemble(PathEnsemble):
    """The exact paths of a transition, and its rates by any way.

    Where an intermediate lasts too long for a path to be followed through it, the paths and all that describes them are
    those of one `step`, which `transition` then is.
    """

    held: list[Held] = field(default_factory=list)
    network: Network | None = field(default=None, repr=False)  # if other motions or intermediates split the states
    step: tuple[str, str] | None = None
    _stretch: float = field(default=1.0, repr=False)  # of the half-life, by other states

    @property
    def half_life(self) -> Estimate:
        """Of the relaxation between the two states, in ns."""
        return half_life(self.rate.mean_wait, self.reverse_rate.mean_wait).times(self._stretch)


def with_bursts(paths: PathEnsemble, longest: float, precision: float, seed: int) -> PathEnsemble:
    """The ensemble with the clustering of its transitions, as far as that shows within `longest` ps."""
    transition, whole, firsts, lasts = paths.transition, paths.with_solvent(), [], []
    for batch in whole.batches():
        firsts.append((batch.x[batch.first_frames], batch.v[batch.first_frames]))
        lasts.append((batch.x[batch.last_frames], batch.v[batch.last_frames]))
        if sum(len(x) for x, _ in lasts) > ENTRIES:
            break
    (first_x, first_v), (last_x, last_v) = (map(np.concatenate, zip(*ends, strict=True)) for ends in (firsts, lasts))

    def clustered(rate: Rate, entries: Any, target: int) -> Rate:
        rng, per_ps = generator(seed, "bursts", target), Estimate(rate.per_second, rate.standard_error).times(1e-12)
        return replace(rate, clustering=clustering(transition, entries, target, per_ps, precision, longest, rng))

    groups = paths.groups[whole.rows[: len(first_x)]]
    into_start, into_end = (first_x, transition.engine.reverse(first_x, first_v), groups), (last_x, last_v, groups)
    forward, reverse = clustered(paths.rate, into_start, END), clustered(paths.reverse_rate, into_end, START)
    return replace(paths, rate=forward, reverse_rate=reverse)
