"""Euler–Maruyama steps under a control, with their exact weights.

A physical step is x′ = x + b dt + σ √dt η, with η standard normal. The controlled step draws η = σᵀλ √dt + s ε, and

    log w += −½|η|² + ½|ε|² + dimension × log s.

Towards a point, s² = τ′/τ with τ the time left: the Brownian bridge's own variance, without which the weights lose
0.3 nats a dimension. The last step lands on the point, and its weight is the physical density of doing so.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from openmm_bridge.arrays import Array
from openmm_bridge.learning.rollout import Step, simulate
from openmm_bridge.sde.control import Control, Steering
from openmm_bridge.sde.targets import RegionTarget

LAST_STEP_TRIES = 32
RUNAWAY = 1e30


@dataclass(frozen=True)
class Memo:
    """What the backward sweep needs of a step. The steering remains differentiable with respect to x."""

    x: Tensor
    steering: Steering
    jitter: Tensor  # s ε


@dataclass(frozen=True)
class ControlledProcess:
    """A path is lost, with weight zero, where b or σ is not finite or σ is singular, or if it misses the target."""

    control: Control
    times: Array
    record: bool = False

    @property
    def n_steps(self) -> int:
        return len(self.times) - 1

    def starts(self, n_paths: int) -> Array:
        return np.tile(self.control.bridge.start.numpy(), (n_paths, 1))

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step:
        bridge, now, then = self.control.bridge, float(self.times[index]), float(self.times[index + 1])
        dt, last = then - now, index == self.n_steps - 1
        x = torch.from_numpy(state).requires_grad_(self.record)
        with torch.set_grad_enabled(self.record):
            steering = self.control.steer(torch.full((len(x), 1), now, dtype=torch.float64), x)
        shrink = math.sqrt((bridge.horizon - then) / (bridge.horizon - now)) if bridge.pinned and not last else 1.0
        draws = rng.standard_normal(state.shape)
        with torch.no_grad(), np.errstate(all="ignore"):
            if not last:
                moved, log_weight = _shifted(x, steering, dt, draws, shrink)
            elif isinstance(bridge.target, RegionTarget):
                moved, log_weight = _entered(x, steering, dt, bridge.target, rng)
            else:
                moved, log_weight = _pinned(x, steering, dt, bridge.anchor)
            sound = ((np.abs(moved) < RUNAWAY) & np.isfinite(steering.pull.detach().numpy())).all(axis=1)
            alive = sound & np.isfinite(log_weight)
        memo = Memo(x, steering, torch.from_numpy(shrink * draws)) if self.record else None
        if alive.all():
            return Step(moved[None], log_weight, None, memo)
        moved = np.where(sound[:, None], moved, state)
        return Step(moved[None], np.where(alive, log_weight, -np.inf), np.flatnonzero(alive), memo)

    def run(self, n_paths: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """States shaped (path, time, dimension) and each step's log-weight. A lost path stays where it was lost."""
        current = self.starts(n_paths)
        x = np.empty((self.n_steps + 1, *current.shape))
        x[0], log_weights, done = current, np.full((self.n_steps, n_paths), -np.inf), 0
        for done, (origins, step) in enumerate(simulate(self, current.copy(), rng), 1):
            current[origins], log_weights[done - 1, origins] = step.frames[-1], step.log_weight
            x[done] = current
        x[done:] = current
        return x.swapaxes(0, 1), log_weights.T


def arrival_costs(log_weights: Array) -> Array:
    """The cost in nats of each path that arrives. A lost path has no finite one, so the others pay for it."""
    arrived = np.isfinite(log_weights)
    return -log_weights[arrived] - math.log(arrived.mean()) if arrived.any() else np.empty(0)


def _shifted(x: Tensor, steering: Steering, dt: float, draws: Array, shrink: float) -> tuple[Array, Array]:
    kicks = steering.push.detach().numpy() * math.sqrt(dt) + shrink * draws
    moved = x.add(steering.drift, alpha=dt).add(steering.noise.times(torch.from_numpy(kicks)), alpha=math.sqrt(dt))
    return moved.numpy(), 0.5 * (draws * draws - kicks * kicks).sum(-1) + x.shape[1] * math.log(shrink)


def _pinned(x: Tensor, steering: Steering, dt: float, end: Tensor) -> tuple[Array, Array]:
    kicks = steering.noise.solve(end - x - steering.drift * dt) / math.sqrt(dt)
    normalizer = steering.noise.log_determinant + 0.5 * x.shape[1] * math.log(2 * math.pi * dt)
    log_density = -0.5 * kicks.square().sum(-1) - normalizer
    return torch.where(log_density.isfinite()[:, None], end, x).numpy(), log_density.numpy()


def _entered(
    x: Tensor, steering: Steering, dt: float, region: RegionTarget, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Try the last step many times and keep one try by its weight. The tries' mean weight keeps this exact."""
    moved, log_weights = _shifted(x, steering, dt, rng.standard_normal((LAST_STEP_TRIES, *x.shape)), 1.0)
    log_weights = np.where(region.contains(torch.from_numpy(moved)).numpy(), log_weights, -np.inf)
    kept = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
    return moved[kept, np.arange(len(x))], np.logaddexp.reduce(log_weights) - math.log(LAST_STEP_TRIES)
