"""Controlled paths, and the exact answers that their weights give."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.errors import InputError, NotConvergedError
from openmm_bridge.sampling.weights import Weights
from openmm_bridge.sde.control import Control
from openmm_bridge.sde.process import ControlledProcess
from openmm_bridge.sde.resampling import Forecast, checkpoints, resampled_group
from openmm_bridge.store import Record
from openmm_bridge.workers import Workplace

BATCH = 512
FEWEST_GROUPS = 16
FEWEST_PATHS = 100  # effective paths that support an estimate
SMALLEST_SHARE = 0.02  # of all paths: below it, the few large weights say little about those not drawn
WELL_WEIGHTED = 0.1  # the share above which resampling has little to gain
ADVICE = "Train for more rounds or sample more paths; if the drift is stiff, raise steps."


@dataclass(frozen=True)
class Density:
    """The transition density at a point, or the probability of a region, under the Euler–Maruyama steps."""

    log_value: float
    relative_error: float  # the standard error over the value, and so that of `log_value`

    @property
    def value(self) -> float:
        return math.exp(min(self.log_value, 700.0))

    @property
    def standard_error(self) -> float:
        return self.value * self.relative_error


@dataclass(frozen=True)
class Paths:
    """Weighted paths. The mean of exp(log_weight) estimates the density; a lost path has a log-weight of −inf."""

    t: Array  # (time,)
    x: Array  # (path, time, dimension), float32
    log_weight: Array  # (path,)
    group: Array  # (path,): paths of different groups are independent
    costs_ahead: Array | None = None  # (path, checkpoint): −log of the weight yet to come; None once resampled

    @property
    def resampled(self) -> bool:
        return self.costs_ahead is None

    @property
    def weights(self) -> Weights:
        return Weights(self.log_weight)

    @property
    def hits(self) -> Array:
        return np.isfinite(self.log_weight)

    @property
    def effective_sample_size(self) -> float:
        """How many independent paths of the true bridge the groups are worth, at least."""
        if not self.hits.any():
            return 0.0
        return float(1 / np.square(np.bincount(self.group, self.weights.normalized)).sum())

    @property
    def problem(self) -> str | None:
        """Why the weights cannot support an answer, if they cannot."""
        groups, size = int(self.group.max()) + 1, self.effective_sample_size
        needed = groups / 2 if self.resampled else max(FEWEST_PATHS, SMALLEST_SHARE * groups)
        if size >= needed:
            return None
        counted = "resampled groups" if self.resampled else "paths"
        return f"The effective sample size is {size:.1f} of {groups} {counted}, and {needed:.0f} are needed. {ADVICE}"

    def density(self) -> Density:
        """Raises NotConvergedError if the effective sample size cannot support one."""
        shares = np.bincount(self.group, self._supported())
        return Density(self.weights.log_mean, float(shares.std(ddof=1) * math.sqrt(len(shares))))

    def average(self, values: Array) -> tuple[Array, Array]:
        """The true bridge's mean of a quantity shaped (path, ...), and its standard error."""
        shares, values = self._supported(), np.asarray(values, dtype=float)
        if values.shape[:1] != shares.shape or not np.isfinite(values[self.hits]).all():
            raise InputError(f"average needs finite values shaped ({len(shares)}, ...), a row for each path.")
        shares, values = shares[self.hits].reshape(-1, *[1] * (values.ndim - 1)), values[self.hits]
        mean = (shares * values).sum(axis=0)
        deviations = np.zeros((self.group.max() + 1, *mean.shape))
        np.add.at(deviations, self.group[self.hits], shares * (values - mean))
        return mean, deviations.std(axis=0, ddof=1) * math.sqrt(len(deviations))

    def draw(self, count: int, seed: int = 0) -> Array:
        """`count` paths of equal weight from the true bridge, in random order. A heavy path may be drawn repeatedly."""
        self._supported()
        rng = generator(seed, "draw")
        return self.x[rng.permutation(self.weights.resample(count, rng))]

    def _supported(self) -> Array:
        if self.problem:
            raise NotConvergedError(self.problem)
        return self.weights.normalized


def _batch(control: Control, seed: int, index: int) -> Record:
    x, log_weights = ControlledProcess(control, control.bridge.times).run(BATCH, generator(seed, "bridges", index))
    ahead = -np.cumsum(log_weights[:, ::-1], axis=1)[:, ::-1]
    return {"x": x.astype(np.float32), "log_weight": -ahead[:, 0], "ahead": ahead[:, checkpoints(control.bridge)]}


def _joined(records: list[Record]) -> Record:
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


def sample(control: Control, n_paths: int = 4096, *, seed: int = 0, workplace: Workplace | None = None) -> Paths:
    """Run independent paths under the control. More paths with the same seed extend the same sample."""
    if n_paths < 1:
        raise InputError(f"The number of paths must be positive, not {n_paths}.")
    workplace = workplace or Workplace()
    tasks = {f"bridges-{k}": partial(tuple, (control, seed, k)) for k in range(math.ceil(n_paths / BATCH))}
    workplace.complete("Sampling", _batch, dict(tasks))
    found = {name: values[:n_paths] for name, values in _joined([workplace.store[name] for name in tasks]).items()}
    return Paths(control.bridge.times, found["x"], found["log_weight"], np.arange(n_paths), found["ahead"])


def resample(control: Control, pilot: Paths, *, seed: int = 0, workplace: Workplace | None = None) -> Paths:
    """Run fresh groups of paths, resampling each along the way by what `pilot`, from `sample`, says lies ahead."""
    if pilot.costs_ahead is None:
        raise InputError("resample needs the independent paths that sample returns.")
    workplace, count = workplace or Workplace(), len(pilot.x)
    forecast = Forecast.fitted(control, pilot.x, pilot.costs_ahead)
    size = max(BATCH, count // FEWEST_GROUPS)
    tasks = {f"resampled-{count}-{k}": partial(tuple, (forecast, size, seed, k)) for k in range(FEWEST_GROUPS)}
    workplace.complete("Resampling", resampled_group, dict(tasks))
    found = _joined([workplace.store[name] for name in tasks])
    return Paths(pilot.t, found["x"], found["log_weight"], np.repeat(np.arange(FEWEST_GROUPS), size))


def ensemble(control: Control, paths: Paths, *, seed: int = 0, workplace: Workplace | None = None) -> Paths:
    """The weighted paths to take answers from: `paths` if their weights are even enough, otherwise resampled ones."""
    count = len(paths.x)
    if paths.effective_sample_size >= WELL_WEIGHTED * count or paths.hits.sum() < FEWEST_PATHS:
        return paths
    resampled = resample(control, paths, seed=seed, workplace=workplace)
    return paths if resampled.problem and not paths.problem else resampled
