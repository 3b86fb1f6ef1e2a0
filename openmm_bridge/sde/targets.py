"""Where a bridge must be at the horizon, and the drift that takes Brownian motion there."""

import math
import sys
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from openmm_bridge.errors import InputError
from openmm_bridge.sde.model import Noise


def as_point(value: Any, name: str, *, finite: bool = True) -> Tensor:
    """A number or a list of numbers, as a float64 vector."""
    try:
        point = torch.atleast_1d(torch.as_tensor(value, dtype=torch.float64)).detach().clone()
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a list of numbers, not {value!r}.") from error
    if point.ndim != 1 or not len(point) or point.isnan().any() or (finite and point.isinf().any()):
        raise InputError(f"{name} must be a list of {'finite ' * finite}numbers, not {value!r}.")
    return point


def spelled(point: Tensor) -> str:
    shown = [f"{value:g}" for value in point[:6].tolist()] + ["…"] * (len(point) > 6)
    return f"({', '.join(shown)})"


class Target(ABC):
    """A condition on the state at the horizon."""

    dimension: int

    @abstractmethod
    def anchor(self, start: Tensor) -> Tensor:
        """A point of the target, on the side that faces `start`."""

    @abstractmethod
    def guide(self, remaining: Tensor, x: Tensor, noise: Noise) -> Tensor:
        """The drift of Brownian motion with this σ, conditioned on the target after the `remaining` time."""


class Point(Target):
    """An exact end point."""

    def __init__(self, position: Any) -> None:
        self.position = as_point(position, "The end point")
        self.dimension = len(self.position)

    def __str__(self) -> str:
        return f"the point {spelled(self.position)}"

    def anchor(self, start: Tensor) -> Tensor:
        return self.position

    def guide(self, remaining: Tensor, x: Tensor, noise: Noise) -> Tensor:
        return (self.position - x) / remaining


class RegionTarget(Target):
    """A set with a volume."""

    @abstractmethod
    def contains(self, x: Tensor) -> Tensor: ...


class Box(RegionTarget):
    """Every coordinate between its two bounds, which may be infinite."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower, self.upper = as_point(lower, "lower", finite=False), as_point(upper, "upper", finite=False)
        self.dimension = len(self.lower)
        if self.lower.shape != self.upper.shape or not (self.lower < self.upper).all():
            raise InputError("A box needs as many lower as upper bounds, each lower one below its upper one.")

    def __str__(self) -> str:
        return f"the box from {spelled(self.lower)} to {spelled(self.upper)}"

    def anchor(self, start: Tensor) -> Tensor:
        return start.clamp(self.lower, self.upper)

    def contains(self, x: Tensor) -> Tensor:
        return ((self.lower <= x) & (x <= self.upper)).all(-1)

    def guide(self, remaining: Tensor, x: Tensor, noise: Noise) -> Tensor:
        below, above = (self.lower - x).clamp(min=-1e100), (self.upper - x).clamp(max=1e100)
        spreads = noise.spreads * remaining.sqrt()
        return noise.times(noise.transposed.times(_mean_between(below, above, spreads) / spreads**2))


class Ball(RegionTarget):
    """Every point within `radius` of `center`."""

    def __init__(self, center: Any, radius: float) -> None:
        self.center, self.radius = as_point(center, "center"), radius
        self.dimension = len(self.center)
        if not 0 < radius <= sys.float_info.max:
            raise InputError(f"A ball needs a positive radius, not {radius}.")

    def __str__(self) -> str:
        return f"the ball of radius {self.radius:g} around {spelled(self.center)}"

    def anchor(self, start: Tensor) -> Tensor:
        offset = start - self.center
        return self.center + offset * (self.radius / offset.norm().clamp(min=self.radius))

    def contains(self, x: Tensor) -> Tensor:
        return (x - self.center).norm(dim=-1) <= self.radius

    def guide(self, remaining: Tensor, x: Tensor, noise: Noise) -> Tensor:
        # The ball is taken for the slab that faces x, which is right both from afar and close to its surface.
        offset = x - self.center + 1e-12 * self.radius
        distance = offset.norm(dim=-1, keepdim=True)
        normal = offset / distance
        across = noise.transposed.times(normal)
        spread = across.norm(dim=-1, keepdim=True) * remaining.sqrt()
        return noise.times(across) * _mean_between(-self.radius - distance, self.radius - distance, spread) / spread**2


def _mean_between(lower: Tensor, upper: Tensor, spread: Tensor) -> Tensor:
    """The mean of a centred normal variable that is known to lie between two bounds, accurate far into the tails."""
    flipped = lower + upper > 0
    near, far = torch.where(flipped, -lower, upper) / spread, torch.where(flipped, -upper, lower) / spread
    near = near.clamp(max=30.0)
    far = far.maximum(near.clamp(max=0.0) - 30.0)  # any further bound cuts off nothing
    log_near, log_far = torch.special.log_ndtr(near), torch.special.log_ndtr(far)
    log_mass = log_near + torch.log(-torch.expm1(log_far - log_near)) + 0.5 * math.log(2 * math.pi)
    mean = torch.exp(-0.5 * far**2 - log_mass) - torch.exp(-0.5 * near**2 - log_mass)
    return spread * torch.where(flipped, -mean, mean)
