"""The control of a bridge: the target's guide, corrected by a network."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.model import Noise
from openmm_bridge.sde.network import ControlNetwork


@dataclass(frozen=True)
class Steering:
    """The coefficients and the control at a batch of states. With λ ≈ ∇ log h, the total drift is b + σσᵀλ."""

    drift: Tensor  # b
    noise: Noise  # σ
    pull: Tensor  # σ⁻¹b
    learned: Tensor  # the network's share of `push`
    push: Tensor  # σᵀλ

    @property
    def total_drift(self) -> Tensor:
        return self.drift + self.noise.times(self.push)

    @property
    def costate(self) -> Tensor:
        """λ."""
        return self.noise.transposed.solve(self.push)


@dataclass(frozen=True)
class Control:
    """A control for one bridge, with the figures of its training."""

    bridge: Bridge
    network: ControlNetwork
    history: list[dict[str, float]] = field(default_factory=list, repr=False)
    reviews: list[dict[str, float]] = field(default_factory=list, repr=False)

    def steer(self, t: Tensor, x: Tensor) -> Steering:
        bridge = self.bridge
        drift, noise = bridge.sde.coefficients(t, x)
        pull, remaining = noise.solve(drift), bridge.horizon - t
        # A pinned path's drift tends to the guide alone, so there the control also cancels b.
        if self.network.gradient_form:  # coefficients frozen at the target make the guide's λ a gradient too
            frozen = bridge.end_noise
            guide = bridge.target.guide(remaining, x, frozen) - bridge.pinned * bridge.end_drift
            guided = noise.transposed.times(frozen.transposed.solve(frozen.solve(guide)))
        else:
            guided = noise.solve(bridge.target.guide(remaining, x, noise))
            guided = guided - pull if bridge.pinned else guided
        learned = self.network(t, x, pull, noise)
        return Steering(drift, noise, pull, learned, guided + learned)

    def drift(self, t: Any, x: Any) -> Array:
        """The total drift of the controlled process, at one time or one for each row of x (path, dimension)."""
        states = torch.tensor(np.asarray(x), dtype=torch.float64)
        times = torch.tensor(np.asarray(t), dtype=torch.float64).reshape(-1, 1)
        if states.ndim != 2 or states.shape[1] != self.bridge.sde.dimension or len(times) not in (1, len(states)):
            raise InputError(f"x must be shaped (path, {self.bridge.sde.dimension}), with one time or one a path.")
        if not ((times >= 0) & (times < self.bridge.horizon)).all():
            raise InputError(f"The control is defined from time 0 up to, but not at, {self.bridge.horizon:g}.")
        with torch.no_grad():
            total = self.steer(times.expand(len(states), 1), states).total_drift
        if not total.isfinite().all():
            raise InputError("The drift or the diffusion is not finite, or the diffusion is singular, at some of x.")
        return total.numpy()
