"""Exact answers for the shipped SDE problems, found without the package. They score results and never feed one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import openmm
from openmm import unit
from scipy import ndimage, special, stats

from openmm_bridge.arrays import Array

Field = Callable[[Array], Array]
MULLER_BROWN_TEMPERATURE = 4.5 * unit.kilojoule_per_mole / unit.MOLAR_GAS_CONSTANT_R
PATHS = 1000
WINDOW = 9  # standard deviations of a step that the grid's kernel reaches


@dataclass(frozen=True)
class TrueBridge:
    """The bridge in continuous time, whose total drift at the n-th time of the grid is `drift(n, x)`."""

    start: Array
    end: Array
    horizon: float
    steps: int
    sigma: Field
    drift: Callable[[int, Array], Array]

    @cached_property
    def paths(self) -> tuple[Array, Array]:
        """States before each step and the drift there, both shaped (step, path, dimension)."""
        dt, x, states, drifts = self.horizon / self.steps, np.tile(self.start, (PATHS, 1)), [], []
        rng = np.random.default_rng(0)
        for n in range(self.steps):
            states.append(x)
            drifts.append(self.drift(n, x))
            variance = dt * (1 - 1 / (self.steps - n))
            x = x + drifts[-1] * dt + self.sigma(x) * math.sqrt(variance) * rng.standard_normal(x.shape)
        return np.array(states), np.array(drifts)

    def divergence(self, drift: Callable[[float, Array], Array]) -> float:
        """The mean of ½ Σ |σ⁻¹(f* − f)|² dt along true paths. The last step counts as sampled: pinned to the end."""
        dt, total = self.horizon / self.steps, 0.0
        for n, (x, exact) in enumerate(zip(*self.paths, strict=True)):
            found = drift(n * dt, x) if n < self.steps - 1 else (self.end - x) / dt
            total += 0.5 * dt * np.square((exact - found) / self.sigma(x)).sum() / PATHS
        return total


def ornstein_uhlenbeck(start: Array, end: Array, horizon: float, steps: int, rate: float, sigma: float) -> TrueBridge:
    def drift(n: int, x: Array) -> Array:
        left = rate * horizon * (1 - n / steps)
        return rate * (end - x * math.cosh(left)) / math.sinh(left)

    return TrueBridge(start, end, horizon, steps, lambda x: np.array(sigma), drift)


def linear_euler_law(start: Array, matrix: Array, sigma: Array, horizon: float, steps: int) -> tuple[Array, Array]:
    """The mean and covariance after Euler steps of dX = matrix X dt + sigma dB."""
    dt, mean, covariance = horizon / steps, start, np.zeros_like(matrix)
    step = np.eye(len(start)) + matrix * dt
    for _ in range(steps):
        mean, covariance = step @ mean, step @ covariance @ step.T + sigma @ sigma.T * dt
    return mean, covariance


def cox_ingersoll_ross(start: Array, end: Array, horizon: float, steps: int) -> TrueBridge:
    """dX = (1 − X) dt + √X dB. Its density is ∝ exp(−u) I₁(2√(uv)) / √u, with u ∝ x and v ∝ end."""

    def drift(n: int, x: Array) -> Array:
        x, shrink = np.maximum(x, 1e-9), math.exp(-horizon * (1 - n / steps))
        u, v = 2 * x * shrink / (1 - shrink), 2 * end / (1 - shrink)
        z = 2 * np.sqrt(u * v)
        return 1 - x - u + 0.5 * z * special.ive(2, z) / special.ive(1, z)

    return TrueBridge(start, end, horizon, steps, lambda x: np.sqrt(np.maximum(x, 1e-9)), drift)


def euler_chain(drift: Field, sigma: Field, start: float, points: Array, horizon: float, steps: int) -> Callable:
    """The log-density after Euler steps in one dimension, by matrix products. Paths that leave `points` are lost."""
    dt = horizon / steps

    def kernel(x: Array, y: Array) -> Array:
        return stats.norm.pdf(y, x + drift(x) * dt, sigma(x) * math.sqrt(dt))

    spacing = np.gradient(points)
    matrix, mass = kernel(points[:, None], points) * spacing, kernel(np.array(start), points) * spacing
    for _ in range(steps - 2):
        mass = mass @ matrix
    return lambda end: np.log(mass @ kernel(points[:, None], np.atleast_1d(end)))


def double_well(barrier: float) -> Field:
    return lambda x: 4 * barrier * (x - x**3)


def muller_brown(x: Array) -> Array:
    force = np.zeros_like(x)
    for height, a, b, c, x0, y0 in (
        (-200, -1, 0, -10, 1, 0),
        (-100, -1, 0, -10, 0, 0.5),
        (-170, -6.5, 11, -6.5, -0.5, 1.5),
        (15, 0.7, 0.6, 0.7, -1, 1),
    ):
        u, v = x[..., 0] - x0, x[..., 1] - y0
        term = height * np.exp(a * u * u + b * u * v + c * v * v)
        force -= term[..., None] * np.stack([2 * a * u + b * v, b * u + 2 * c * v], axis=-1)
    return force


def cell(x: Array) -> Array:
    return x**4 / (2**-4 + x**4) + 2**-4 / (2**-4 + x[..., ::-1] ** 4) - x


def muller_brown_system() -> openmm.System:
    """At MULLER_BROWN_TEMPERATURE, a mass of 1 dalton and a friction of 1/ps give the drift −∇U and σ = 3."""
    system = openmm.System()
    system.addParticle(1.0)
    force = openmm.CustomExternalForce(
        "-200*exp(-(x-1)^2-10*y^2) - 100*exp(-x^2-10*(y-0.5)^2)"
        "- 170*exp(-6.5*(x+0.5)^2+11*(x+0.5)*(y-1.5)-6.5*(y-1.5)^2) + 15*exp(0.7*(x+1)^2+0.6*(x+1)*(y-1)+0.7*(y-1)^2)"
    )
    force.addParticle(0)
    system.addForce(force)
    return system


class Grid:
    """Backward solutions for log h on a grid, for a constant σ in one or two dimensions."""

    def __init__(self, drift: Field, sigma: float, bounds: list[tuple[float, float]], spacing: float) -> None:
        self.drift, self.sigma, self.spacing = drift, sigma, spacing
        self.lower = np.array([low for low, _ in bounds])
        self.x = np.stack(np.meshgrid(*[np.arange(*pair, spacing) for pair in bounds], indexing="ij"), axis=-1)

    def at(self, values: Array, x: Array) -> Array:
        return ndimage.map_coordinates(values, np.moveaxis((x - self.lower) / self.spacing, -1, 0), mode="nearest")

    def blurred(self, log_h: Array, dt: float) -> Array:
        """log E h(x + σ √dt ε), kept in logs because h spans thousands of nats."""
        spread = self.sigma * math.sqrt(dt) / self.spacing
        reach = math.ceil(WINDOW * spread)
        log_kernel = stats.norm.logpdf(np.arange(-reach, reach + 1), scale=spread)
        for _ in range(log_h.ndim):
            padded = np.pad(log_h, [(reach, reach)] + [(0, 0)] * (log_h.ndim - 1), constant_values=-np.inf)
            terms = [padded[k : k + len(log_h)] + weight for k, weight in enumerate(log_kernel)]
            top, total = reduce(np.maximum, terms), np.zeros(log_h.shape)
            for term in terms:
                total += np.exp(np.maximum(term - top, -40))
            log_h = np.ascontiguousarray((top + np.log(total)).T)
        return log_h

    def flow(self, x: Array, dt: float) -> Array:
        for _ in range(8):
            x = x + self.drift(x + self.drift(x) * dt / 16) * dt / 8
        return x

    def euler(self, end: Array, horizon: float, steps: int) -> list[Array]:
        """For Euler steps: at each time before the last two, log h of the next time, blurred by one step's noise."""
        dt = horizon / steps
        moved = self.x + self.drift(self.x) * dt
        found = [self.blurred(stats.norm.logpdf(end, moved, self.sigma * math.sqrt(dt)).sum(-1), dt)]
        for _ in range(steps - 2):
            found.append(self.blurred(self.at(found[-1], moved), dt))
        return found[::-1]

    def euler_log_density(self, start: Array, end: Array, horizon: float, steps: int) -> float:
        first = start + self.drift(start) * horizon / steps
        return float(self.at(self.euler(end, horizon, steps)[0], first[None])[0])

    def bridge(self, start: Array, end: Array, horizon: float, steps: int, substeps: int = 1) -> TrueBridge:
        """The continuous bridge, by Strang splitting of drift and noise: its error is of second order in the step."""
        dt = horizon / steps / substeps
        half, found = self.flow(self.x, dt / 2), []
        log_h = stats.norm.logpdf(self.flow(end, -dt / 2), half, self.sigma * math.sqrt(dt)).sum(-1)
        for done in range(1, steps * substeps + 1):
            if done % substeps == 0:
                found.append(log_h)
            log_h = self.at(self.blurred(self.at(log_h, half), dt), half)
        offsets = 0.01 * self.spacing * np.eye(len(start))

        def drift(n: int, x: Array) -> Array:
            above, below = self.at(found[steps - 1 - n], np.array([x[:, None] + offsets, x[:, None] - offsets]))
            return self.drift(x) + self.sigma**2 * (above - below) / (0.02 * self.spacing)

        return TrueBridge(start, end, horizon, steps, lambda x: np.array(self.sigma), drift)
