"""The consistency targets of a rollout.

The optimal control obeys λₙ = E[Jₙᵀ λₙ₊₁], with J the Jacobian of the physical step at fixed physical noise. Let rₙ
be the amount by which the current control misses that. The target is Fₙ = λₙ + Δₙ, where

    Δₙ = rₙ + ρₙ Mₙᵀ Δₙ₊₁.

M = J gives Fₙ = Jₙᵀ (ρₙ Fₙ₊₁ + (1−ρₙ) λₙ₊₁), the "jacobian" recursion. Any auxiliary drift may be added to b in M
without moving the fixed point r = 0: −b makes M the identity ("auxiliary"), and the control's own drift makes M the
Jacobian of the controlled step ("feedback"), so that a round is a Newton step.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from openmm_bridge.arrays import Array
from openmm_bridge.learning.rollout import Step, sweep
from openmm_bridge.sde.control import Control, Steering
from openmm_bridge.sde.model import Noise
from openmm_bridge.sde.process import Memo
from openmm_bridge.sde.settings import Settings

PROBE = 1 / 32  # of the bridge's time step
ROWS_AT_ONCE = 4096  # small enough for the network's activations to stay in cache


@dataclass(frozen=True)
class Targets:
    """One row for each step of each path."""

    t: Tensor
    x: Tensor
    pull: Tensor
    sigma: Tensor
    learned: Tensor  # the network's present output
    change: Tensor  # σᵀΔ, what consistency asks to be added to it


def consistency_targets(
    control: Control, times: Array, steps: list[Step], settings: Settings, rng: np.random.Generator
) -> Targets:
    """Sweep a recorded rollout backward. Rows at which a path was lost are not finite."""
    memos: list[Memo] = [step.memo for step in steps]
    counts, intervals = [len(memo.x) for memo in memos], np.diff(times)
    t, dt = (torch.from_numpy(np.repeat(each[: len(steps)], counts))[:, None] for each in (times, intervals))
    with torch.no_grad():
        x, jitter = torch.cat([memo.x for memo in memos]), torch.cat([memo.jitter for memo in memos])
    if settings.stick_the_landing:
        jitter = torch.from_numpy(rng.choice([-1.0, 1.0], size=x.shape))
    chunks = zip(*(rows.split(ROWS_AT_ONCE) for rows in (t, dt, x, jitter)), strict=True)
    found = [_residuals(control, settings.stick_the_landing, *chunk) for chunk in chunks]
    residual, pull, sigma, learned = (torch.cat(column) for column in zip(*found, strict=True))
    residuals = residual.nan_to_num(0.0, 0.0, 0.0).split(counts)

    def pull_back(n: int, ahead: Tensor) -> Tensor:
        if n == len(steps) - 1:
            return residuals[n]
        if (survivors := steps[n].survivors) is not None:
            ahead = torch.zeros_like(residuals[n]).index_copy(0, torch.from_numpy(survivors), ahead)
        return residuals[n] + _carried(memos[n], float(intervals[n]), ahead, settings.recursion)

    def rho(n: int) -> float:
        left = times[-1] - times[n : n + 2]
        share = {"step": 0.0, "average": left[1] / left[0], "end": 1.0}[settings.rho]
        return float(share * math.exp(-settings.decay * intervals[n] / times[-1]))

    nothing = torch.zeros(())  # the sweep runs on Δ = F − λ, in which the control itself is zero
    changes = [change for _, change in sweep(nothing, len(steps), pull_back, lambda n: nothing, rho)]
    change = torch.where(residual.isfinite(), torch.cat(changes[::-1]), torch.nan)
    return Targets(t, x, pull, sigma, learned, Noise(sigma).transposed.times(change))


def _residuals(
    control: Control, stick: bool, t: Tensor, dt: Tensor, x: Tensor, jitter: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """r for a step of length dt from each row, with the σ⁻¹b, σ and network output found there.

    Sticking the landing subtracts ∇λ·σ dW + ∇(σ dW)ᵀλ, here by averaging over dW and −dW. The path's own dW is then
    not needed, so r is measured on a short probe with draws of ±1. That removes the noise in dW² as well, and the
    error of the time step: the control converges to that of the continuous bridge.
    """
    bridge = control.bridge
    remaining = bridge.horizon - t
    final = remaining < 1.5 * dt
    span = torch.full_like(dt, PROBE * bridge.timestep) if stick else torch.where(final, dt / 2, dt)
    kicks = [sign * span.sqrt() * jitter for sign in ((1, -1) if stick else (1,))]
    with torch.no_grad():
        here = control.steer(t, x)
        mean = x + here.total_drift * span
        ahead = [control.steer(t + span, mean + here.noise.times(kick)).costate for kick in kicks]
    leaf = x.detach().requires_grad_()
    drift, noise = bridge.sde.coefficients(t, leaf)
    moves = [drift * span + noise.times(here.push * span + kick) for kick in kicks]
    carried = torch.stack(ahead).sum(0) + _gradient(torch.stack(moves), leaf, torch.stack(ahead))
    residual = (carried / len(kicks) - here.costate) * (dt / span)
    # The pull of a point fixes the solution by itself, but only a probe comes close enough to feel it.
    if not (stick and bridge.pinned):
        residual = torch.where(final, _landing(control, dt, x, here) - here.costate, residual)
    sigma = here.noise.sigma
    return residual, here.pull, sigma.expand(len(x), *sigma.shape[1:]), here.learned


def _landing(control: Control, dt: Tensor, x: Tensor, here: Steering) -> Tensor:
    """The λ that takes a single step to the target."""
    guide = control.bridge.target.guide(dt, x + here.drift * dt, here.noise)
    return here.noise.transposed.solve(here.noise.solve(guide))


def _carried(memo: Memo, dt: float, ahead: Tensor, recursion: str) -> Tensor:
    """Mᵀ `ahead`, without forming M."""
    if recursion == "auxiliary":
        return ahead
    steering = memo.steering
    push = steering.push if recursion == "feedback" else steering.push.detach()
    move = steering.drift + steering.noise.times(push.add(memo.jitter, alpha=dt**-0.5))
    return ahead.add(_gradient(move, memo.x, ahead).nan_to_num(0.0, 0.0, 0.0), alpha=dt)


def _gradient(output: Tensor, x: Tensor, vector: Tensor) -> Tensor:
    if not output.requires_grad:  # the coefficients do not depend on x
        return torch.zeros_like(x)
    return torch.autograd.grad(output, x, vector, materialize_grads=True)[0]
