"""Controlled paths, and the exact answers that their weights give."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.errors import InputError, NotConvergedError
from openmm_bridge.learning.trainer import weights_of
from openmm_bridge.learning.weights import Weights
from openmm_bridge.sde.control import Control
from openmm_bridge.sde.process import ControlledProcess, arrival_costs
from openmm_bridge.sde.resampling import Forecast, checkpoints, resampled_group
from openmm_bridge.store import Record, digest
from openmm_bridge.workers import Workplace

BATCH = 512
GROUPS = 16
FEWEST_PATHS = 100  # effective paths that support an estimate
SMALLEST_SHARE = 0.02  # of all paths: below it, the few large weights say little about those not drawn
HEAVIEST_TAIL = 0.7  # Pareto shape of the largest weights; beyond it a mean converges too slowly to have an error
LARGEST_SURPLUS = 4.0  # nats over a perfect control: one so poor skips parts of the bridge, and no weight shows it
WELL_WEIGHTED = 0.1  # the share above which resampling has little to gain
LARGEST_LOG = 700.0  # beyond it, a float cannot hold the density itself
ADVICE = "Train for more rounds or sample more paths; if the drift is stiff, raise steps."


@dataclass(frozen=True)
class Density:
    """The transition density at a point, or the probability of a region, under the Euler–Maruyama steps."""

    log_value: float
    relative_error: float  # the standard error over the value, and so that of `log_value`

    @property
    def value(self) -> float:
        return math.exp(self.log_value) if self.log_value < LARGEST_LOG else math.inf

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
    family: Array  # (path,): the starting path that each descends from
    mean_cost: float | None  # of the control in nats, at least −log(density); None if no path arrived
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
        """Kish's count, in which the descendants of one starting path are one path."""
        return self._families.effective_sample_size

    @property
    def problem(self) -> str | None:
        """Why the weights cannot support an answer, if they cannot."""
        count, size = len(self.log_weight), self.effective_sample_size
        if size < (needed := max(FEWEST_PATHS, SMALLEST_SHARE * count)):
            return f"The effective sample size is {size:.1f} of {count} paths, and {needed:.0f} are needed. {ADVICE}"
        if self.mean_cost is not None and (surplus := self.mean_cost + self.weights.log_mean) > LARGEST_SURPLUS:
            return f"The control costs {surplus:.1f} nats more than a perfect one, and may miss some routes. {ADVICE}"
        logs = np.sort(self._families.log)
        tail = logs[-int(min(3 * math.sqrt(len(logs)), len(logs) / 5)) :]
        if (shape := (tail[1:] - tail[0]).mean()) > HEAVIEST_TAIL:  # Hill's estimate
            return f"A few paths carry too much of the weight (Pareto shape {shape:.2f}). {ADVICE}"
        return None

    @property
    def _families(self) -> Weights:
        logs = np.full(len(self.family), -np.inf)
        np.logaddexp.at(logs, self.family, self.log_weight)
        return Weights(logs[np.isfinite(logs)])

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


def _name(control: Control, seed: int) -> str:
    """Tells the batches of one control and seed from any others in the same store."""
    return digest(control.bridge.work_key(), weights_of(control.network), seed)


def _joined(records: list[Record]) -> Record:
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


def sample(control: Control, n_paths: int = 4096, *, seed: int = 0, workplace: Workplace | None = None) -> Paths:
    """Run independent paths under the control. More paths with the same seed extend the same sample."""
    if n_paths < 1:
        raise InputError(f"The number of paths must be positive, not {n_paths}.")
    workplace, name = workplace or Workplace(), _name(control, seed)
    tasks = {f"bridges-{name}-{k}": partial(tuple, (control, seed, k)) for k in range(math.ceil(n_paths / BATCH))}
    workplace.complete("Sampling", _batch, dict(tasks))
    found = {key: values[:n_paths] for key, values in _joined([workplace.store[task] for task in tasks]).items()}
    own, costs = np.arange(n_paths), arrival_costs(found["log_weight"])
    mean_cost = float(costs.mean()) if len(costs) else None
    return Paths(control.bridge.times, found["x"], found["log_weight"], own, own, mean_cost, found["ahead"])


def resample(control: Control, pilot: Paths, *, seed: int = 0, workplace: Workplace | None = None) -> Paths:
    """Run fresh groups of paths, resampling each along the way by what `pilot`, from `sample`, says lies ahead."""
    if pilot.costs_ahead is None:
        raise InputError("resample needs the independent paths that sample returns.")
    workplace, count = workplace or Workplace(), len(pilot.x)
    forecast = Forecast.fitted(control, pilot.x, pilot.costs_ahead)
    size, name = max(BATCH, count // GROUPS), _name(control, seed)
    forecast_name = digest({"costs": pilot.costs_ahead})
    tasks = {f"resampled-{name}-{forecast_name}-{k}": partial(tuple, (forecast, size, seed, k)) for k in range(GROUPS)}
    workplace.complete("Resampling", resampled_group, dict(tasks))
    found = _joined([workplace.store[task] for task in tasks])
    groups = np.repeat(np.arange(GROUPS), size)
    return Paths(pilot.t, found["x"], found["log_weight"], groups, found["family"], pilot.mean_cost)


def ensemble(control: Control, paths: Paths, *, seed: int = 0, workplace: Workplace | None = None) -> Paths:
    """The weighted paths to take answers from: `paths` if their weights are even enough, otherwise resampled ones."""
    even = not paths.problem and paths.effective_sample_size >= WELL_WEIGHTED * len(paths.x)
    if even or paths.hits.sum() < FEWEST_PATHS:
        return paths
    resampled = resample(control, paths, seed=seed, workplace=workplace)
    return paths if resampled.problem and not paths.problem else resampled
