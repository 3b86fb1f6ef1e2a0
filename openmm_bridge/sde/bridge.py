"""The question asked of an SDE: from this start, at this target after this time."""

import math
import sys
from typing import Any

import numpy as np
import torch

from openmm_bridge.errors import InputError
from openmm_bridge.sde.model import Sde
from openmm_bridge.sde.targets import Point, Target, as_point, spelled
from openmm_bridge.store import digest

MAX_STEPS = 10_000_000
PROBES = 32


class Bridge:
    """`sde` from `start`, conditioned on `target` at time `horizon`, in `steps` Euler–Maruyama steps.

    `target` is a Point, a Ball or a Box; plain coordinates mean a Point.
    """

    def __init__(self, sde: Sde, start: Any, target: Any, horizon: float, steps: int = 500) -> None:
        self.sde, self.start = sde, as_point(start, "start")
        self.target = target if isinstance(target, Target) else Point(target)
        if not 0 < horizon <= sys.float_info.max:
            raise InputError(f"horizon must be a positive time, not {horizon}.")
        if not isinstance(steps, int) or steps < 2:
            raise InputError(f"steps must be an integer of at least 2, not {steps!r}.")
        if steps > MAX_STEPS:
            raise InputError(f"steps must be at most {MAX_STEPS:,}: every step of every path is kept in memory.")
        for name, size in (("start", len(self.start)), ("target", self.target.dimension)):
            if size != sde.dimension:
                raise InputError(f"The {name} has {size} coordinates, but the SDE has {sde.dimension}.")
        self.horizon, self.steps = float(horizon), steps
        self.times = np.linspace(0, horizon, steps + 1)
        self.pinned = isinstance(self.target, Point)
        self.anchor = self.target.anchor(self.start)
        sde.check(0.0, self.start, f"the start {spelled(self.start)}")
        sde.check(self.horizon, self.anchor, f"the target {spelled(self.anchor)}")
        with torch.no_grad():
            end = torch.full((1, 1), self.horizon, dtype=torch.float64)
            self.end_drift, self.end_noise = sde.coefficients(end, self.anchor[None])
        self._check_step()

    def _check_step(self) -> None:
        """Euler steps longer than 2 over the drift's fastest rate diverge, and say nothing about the SDE."""
        t, x = torch.tensor([[0.0], [self.horizon]], dtype=torch.float64), torch.stack([self.start, self.anchor])
        uneven = torch.linspace(1, 2, self.sde.dimension)  # a shift of everything alike may feel no force
        nudges = 1e-2 * math.sqrt(self.horizon) * self.end_noise.spreads * uneven / uneven.norm()
        rate = float(self.sde.stiffness(t, x, nudges.expand_as(x)).max())
        if rate * self.timestep > 2:
            raise InputError(
                f"The drift is too stiff for {self.steps} steps: it relaxes at a rate of {rate:.3g} at the start or "
                f"the target. Raise steps to about {4 * rate * self.horizon:.0f}, or shorten the horizon."
            )

    def work_key(self) -> str:
        """A digest of the question. The coefficients are any functions, so they are probed around the straight way."""
        shares = torch.linspace(0, 1, PROBES, dtype=torch.float64)[:, None]
        wobble = torch.arange(PROBES * self.sde.dimension, dtype=torch.float64).square().sin().reshape(PROBES, -1)
        x = torch.lerp(self.start, self.anchor, shares) + wobble * math.sqrt(self.horizon) * self.end_noise.spreads
        with torch.no_grad():
            drift, noise = self.sde.coefficients(shares * self.horizon, x)
        target = {name: np.asarray(value) for name, value in vars(self.target).items()}
        numbers = {
            "start": self.start.numpy(),
            "times": self.times,
            "drift": drift.numpy(),
            "noise": noise.sigma.numpy(),
        }
        return digest(type(self.target).__name__, target, numbers)

    @property
    def timestep(self) -> float:
        return self.horizon / self.steps
