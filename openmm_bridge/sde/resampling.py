"""Resampling a bridge's paths along the way, for controls whose weights spread too far."""

from dataclasses import dataclass

import numpy as np
import torch

from openmm_bridge.arrays import Array, generator
from openmm_bridge.cores import single_threaded_torch
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.learning.forecast import fit_forecasts, resampled
from openmm_bridge.learning.rollout import Step, simulate
from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.control import Control
from openmm_bridge.sde.process import ControlledProcess
from openmm_bridge.store import Record

CHECKPOINTS = 40
FITTED_PATHS = 4096


def checkpoints(bridge: Bridge) -> Array:
    """The indices of the times at which paths may be resampled."""
    return np.unique(np.linspace(0, bridge.steps, CHECKPOINTS + 2)[1:-1].astype(int).clip(1, bridge.steps - 1))


def _features(control: Control, index: int, state: Array) -> Array:
    network, x = control.network, torch.tensor(state, dtype=torch.float64)
    with torch.no_grad():
        hidden = network.features(network.inputs(torch.full_like(x[:, :1], control.bridge.times[index]), x))
        scaled = (x - network.anchor) / network.length
    return torch.cat([hidden.double(), scaled, scaled**2, torch.ones_like(x[:, :1])], dim=1).numpy()


@dataclass(frozen=True)
class Forecast:
    """−log of the weight that a path can expect to gain after each checkpoint, linear in the network's last layer."""

    control: Control
    fits: dict[int, Array]  # coefficients, by the index of the time

    @classmethod
    def fitted(cls, control: Control, x: Array, costs_ahead: Array) -> "Forecast":
        arrived = np.flatnonzero(np.isfinite(costs_ahead).all(axis=1))[:FITTED_PATHS]
        if not len(arrived):
            raise NotConvergedError("No path reached the target, so nothing shows which paths to resample.")
        indices = checkpoints(control.bridge).tolist()
        with single_threaded_torch():
            fits = fit_forecasts(
                indices, lambda index: _features(control, index, x[arrived, index]), costs_ahead[arrived]
            )
        return cls(control, fits)

    def cost(self, index: int, state: Array) -> Array:
        """Up to a constant."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(_features(self.control, index, state) @ self.fits[index], nan=0, posinf=0, neginf=0)


class _ResampledProcess:
    """Keeps the group at full size: a lost path is replaced at once by resampling the others."""

    def __init__(self, forecast: Forecast, size: int) -> None:
        self.forecast, self.log_weight = forecast, np.zeros(size)
        self.process = ControlledProcess(forecast.control, forecast.control.bridge.times)
        self.n_steps = self.process.n_steps

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step:
        step = self.process.step(index, state, rng)
        self.log_weight = self.log_weight + step.log_weight
        alive = np.isfinite(self.log_weight)
        if index == self.n_steps - 1 or not alive.any():
            return Step(step.frames, step.log_weight, None if alive.any() else step.survivors)
        parents = None
        if index + 1 in self.forecast.fits:
            parents, self.log_weight = resampled(self.log_weight, self.forecast.cost(index + 1, step.frames[-1]), rng)
        if parents is None and not alive.all():  # split survivors into the free places, sharing their weights
            parents = np.where(alive, np.arange(len(state)), rng.choice(np.flatnonzero(alive), len(state)))
            self.log_weight = self.log_weight[parents] - np.log(np.bincount(parents)[parents])
        return Step(step.frames, step.log_weight, parents)


def resampled_group(forecast: Forecast, size: int, seed: int, index: int) -> Record:
    """One independent group: its paths, each traced back through its ancestors, and their weights."""
    process = _ResampledProcess(forecast, size)
    starts = process.process.starts(size)
    origins, steps = zip(*simulate(process, starts, generator(seed, "resampling", index)), strict=True)
    x = np.empty((size, process.n_steps + 1, starts.shape[1]), dtype=np.float32)
    x[:, 0], x[:, len(steps) :], rows = starts, steps[-1].frames[-1][:, None], np.arange(size)
    for n in reversed(range(len(steps) - 1)):
        if (parents := steps[n].survivors) is not None:
            rows = parents[rows]
        x[:, n + 1] = steps[n].frames[-1][rows]
    return {"x": x, "log_weight": process.log_weight, "family": index * size + origins[-1]}
