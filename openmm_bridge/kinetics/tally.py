"""Adding up the ensemble's batches: rates with errors from independent groups, and the checks they must pass."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from openmm import unit
from scipy import stats

from openmm_bridge.arrays import Array
from openmm_bridge.learning.weights import Weights
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.store import Record
from openmm_bridge.transition import Transition, shown

FLUX, START, END = range(3)  # columns of a batch's sums
MAX_STALLED = 0.02  # of the flux, or of the rarer state's weight
MIN_PASSAGES = 2.0  # for each walker, between the barrier and each state
MIN_EFFECTIVE_PATHS = 100.0
MAX_ERROR = 0.25  # beyond this, a relative standard error no longer describes the error


@dataclass(frozen=True)
class Rate:
    """A rate constant: transitions for each second spent having last visited the state that they leave."""

    per_second: float
    standard_error: float
    groups: int

    @property
    def mfpt(self) -> Any:
        """The mean first-passage time."""
        return 1e9 / self.per_second * unit.nanosecond

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval, per second."""
        factor = math.exp(stats.t.ppf(0.975, self.groups - 1) * self.standard_error / self.per_second)
        return self.per_second / factor, self.per_second * factor


@dataclass(frozen=True)
class Estimate:
    """A value and its standard error."""

    value: float
    standard_error: float


@dataclass(frozen=True)
class Check:
    """A diagnostic. `advice` says what a failure means and what to change."""

    name: str
    value: float
    limit: float
    passed: bool
    advice: str


def _error(residuals: Array) -> float:
    """The standard error of a sum over independent groups, from their residuals."""
    return math.sqrt(np.square(residuals).sum() * len(residuals) / (len(residuals) - 1))


def grouped_mean(values: Array, groups: Array, n_groups: int) -> Estimate:
    """The mean over paths, with an error that allows paths of one group to be alike."""
    mean = float(values.mean())
    return Estimate(mean, _error(np.bincount(groups, values - mean, n_groups)) / len(values))


def _residuals(sums: Array, top: int, bottom: int) -> Array:
    """Each group's pull on the logarithm of the ratio of two columns' totals."""
    return sums[:, top] / sums[:, top].sum() - sums[:, bottom] / sums[:, bottom].sum()


def weight_cap(weights: Array, tolerance: float) -> float:
    """The least cap that clips no more than `tolerance` of the total weight."""
    ordered = np.sort(weights)[::-1]
    clipped = np.cumsum(ordered) - ordered * np.arange(1, len(ordered) + 1)
    return float(ordered[np.searchsorted(clipped, tolerance * ordered.sum(), side="right") - 1])


def stall_message(transition: Transition, places: Array, max_frames: int) -> str:
    space, places = transition.space, places[:256, : len(transition.space)]
    apart = np.square(space.difference(places[:, None], places) / transition.lengths).sum(2)
    typical = places[(apart < 0.25).sum(1).argmax()]
    where = ", ".join(f"{v.name} = {shown(v, value)}" for v, value in zip(space.variables, typical, strict=True))
    return (
        f"Shots stall for over {max_frames * transition.frame_interval:g} ps in a third state, near {where}. "
        "Widen a state to take it in, give its ranges as avoid in [transition] to count direct transitions alone, "
        "or raise max_frames in [ensemble]."
    )


class Tally:
    """What the batches so far add up to. It holds a few numbers for each path, and no frames."""

    def __init__(self, transition: Transition, settings: EnsembleSettings, least_cap: float) -> None:
        self.transition, self.settings, self.least_cap = transition, settings, least_cap
        self.rounds: list[Array] = []  # each shaped (group, column)
        self.totals: dict[str, Any] = dict.fromkeys(("passages", "n_shots", "stalled", "surface"), 0)
        self._lists: dict[str, list[Array]] = {
            name: [] for name in ("weights", "keys", "path_groups", "crossings", "durations", "stalled_at")
        }

    def add(self, batches: list[Record]) -> None:
        """Take in one batch of each stream."""
        self.rounds.append(np.zeros((self.settings.groups, 3)))
        for batch in batches:
            np.add.at(self.rounds[-1], batch["groups"], batch["sums"])
            for name in self.totals:
                self.totals[name] = self.totals[name] + batch[name]
            for name, parts in self._lists.items():
                parts.append(batch[name])

    def _all(self, name: str) -> Array:
        return np.concatenate(self._lists[name])

    def cap(self) -> float:
        """Paths are kept in proportion to their weight, up to this. What it clips is far below their own noise."""
        weights = self._all("weights")
        if not len(weights):
            return self.least_cap
        tolerance = min(0.005, 0.15 / math.sqrt(weights.sum() / self.least_cap))
        return max(self.least_cap, weight_cap(weights, tolerance))

    def kept(self) -> Record:
        """Group, crossing point and duration of each equal-weight path."""
        chosen = self._all("keys") > self.cap()
        return {name: self._all(name)[chosen] for name in ("path_groups", "crossings", "durations")}

    def independent_paths(self) -> float:
        """How many independent paths would fix the duration and the crossing point as well as the kept ones do."""
        kept = self.kept()
        count, phases = len(kept["durations"]), kept["crossings"] / self.transition.lengths
        if count < 2:
            return float(count)
        observables = [row for row in (kept["durations"], *np.sin(phases).T, *np.cos(phases).T) if row.var() > 0]
        errors = [grouped_mean(row, kept["path_groups"], self.settings.groups).standard_error for row in observables]
        return float(
            min([count, *(row.var() / max(error**2, 1e-300) for row, error in zip(observables, errors, strict=True))])
        )

    def ratio(self, top: int, bottom: int, rounds: int | None = None) -> Estimate:
        """The ratio of two columns over the first `rounds`, with its relative error. NaN if either is still zero."""
        sums = np.sum(self.rounds[:rounds], axis=0)
        if not (sums[:, [top, bottom]].sum(0) > 0).all():
            return Estimate(math.nan, math.nan)
        return Estimate(float(sums[:, top].sum() / sums[:, bottom].sum()), _error(_residuals(sums, top, bottom)))

    def rate(self, source: int = START, rounds: int | None = None) -> Rate:
        per_ps = self.ratio(FLUX, source, rounds)
        return Rate(1e12 * per_ps.value, 1e12 * per_ps.value * per_ps.standard_error, self.settings.groups)

    def _halves(self) -> tuple[float, float]:
        """Between the run's halves: the change of the rate in standard errors, and the groups' correlation."""
        half = len(self.rounds) // 2
        sums = [np.sum(rounds, axis=0) for rounds in (self.rounds[:half], self.rounds[half:])]
        if not half or not all((part.sum(0) > 0).all() for part in sums):
            return math.nan, math.nan
        first, second = (_residuals(part, FLUX, START) for part in sums)
        rates = [part[:, FLUX].sum() / part[:, START].sum() for part in sums]
        return abs(math.log(rates[1] / rates[0])) / _error(second - first), float(np.corrcoef(first, second)[0, 1])

    def stall_check(self) -> Check:
        count, flux, mass = self.totals["stalled"]
        sums = np.sum(self.rounds, axis=(0, 1)).clip(1e-300)
        share = float(max(flux / sums[FLUX], mass / sums[START:].min()))
        advice = stall_message(self.transition, self._all("stalled_at"), self.settings.max_frames) if count else ""
        return Check("Weight of stalled shots", share, MAX_STALLED, share <= MAX_STALLED, advice)

    def checks(self) -> list[Check]:
        """Every check that the rates and the paths rest on."""
        more = "Raise max_batches in [ensemble], or add variables for any slow motion that the present ones miss."
        passages = float(self.totals["passages"].min()) / (self.settings.streams * self.settings.walkers)
        effective = Weights(np.log(self._all("weights"))).effective_sample_size
        drift, persistence = self._halves()
        alike = max(0.5, 3 / math.sqrt(self.settings.groups))
        error = float(np.max([self.ratio(FLUX, source).standard_error for source in (START, END)]))

        def check(name: str, value: float, limit: float, passed: bool, meaning: str) -> Check:
            return Check(
                name, value, limit, passed, f"{meaning} ({name.lower()}: {value:.2g}, limit {limit:g}). {more}"
            )

        return [
            self.stall_check(),
            check(
                "Effective paths in the rate",
                effective,
                MIN_EFFECTIVE_PATHS,
                effective >= MIN_EFFECTIVE_PATHS,
                "A few paths carry the weight",
            ),
            check(
                "Passages of each walker",
                passages,
                MIN_PASSAGES,
                passages >= MIN_PASSAGES,
                "Walkers do not pass freely between the barrier and the states",
            ),
            check(
                "Correlation of groups between halves",
                persistence,
                alike,
                persistence <= alike,
                "Groups disagree, and keep doing so",
            ),
            check("Drift in standard errors", drift, 3.5, drift <= 3.5, "The rate is still drifting"),
            check("Relative error of either rate", error, MAX_ERROR, error <= MAX_ERROR, "Groups disagree"),
        ]
