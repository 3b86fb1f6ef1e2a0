"""Minima and saddles of a molecule's potential energy, by OpenMM in double precision."""

import copy
from dataclasses import dataclass

import numpy as np
import openmm
from openmm import unit
from scipy.linalg import null_space
from scipy.optimize import minimize

from openmm_bridge.dynamics.systems import constraints_of, masses_of

BOND = 3e5  # kJ/mol/nm², in place of each constraint. Such a stretch is the same at a saddle, and cancels in a rate
DIFFERENCE = 1e-5  # nm
CONVERGED = 1e-2  # kJ/mol/nm
LONGEST_STEP = 0.02  # nm, of all atoms together


def flexible(system: openmm.System) -> openmm.System:
    """A copy with stiff bonds in place of constraints."""
    system, bonds = copy.deepcopy(system), openmm.HarmonicBondForce()
    for index, (first, second, length) in reversed(list(enumerate(constraints_of(system)))):
        bonds.addBond(first, second, length, BOND)
        system.removeConstraint(index)
    system.addForce(bonds)
    return system


def internal_motions(x: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Orthonormal mass-weighted displacements, as columns, that neither move nor turn the molecule."""
    arms = x - np.average(x, axis=0, weights=masses)
    rigid = [motion for axis in np.eye(3) for motion in (np.broadcast_to(axis, x.shape), np.cross(axis, arms))]
    return null_space((np.sqrt(masses)[:, None] * np.array(rigid)).reshape(6, -1))


@dataclass(frozen=True)
class Point:
    """A minimum or a saddle."""

    x: np.ndarray
    energy: float  # kJ/mol
    log_volume: float  # ln of √(det of the inertia) / the product of the real frequencies in 1/ps

    def log_weight(self, kt: float) -> float:
        """The classical partition function, up to a constant. A saddle's over a minimum's is a rate in 1/ps."""
        return self.log_volume - self.energy / kt


class Surface:
    def __init__(self, system: openmm.System) -> None:
        self.masses = masses_of(system)
        platform = openmm.Platform.getPlatformByName("Reference")
        self.context = openmm.Context(system, openmm.VerletIntegrator(1e-3), platform)

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The energy and its flat gradient."""
        self.context.setPositions(x.reshape(-1, 3))
        state = self.context.getState(getEnergy=True, getForces=True)
        return state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole), -state.getForces(True)._value.ravel()

    def modes(self, x: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The curvatures of the internal motions in rising order, and their mass-weighted directions as columns."""
        steps, flat = DIFFERENCE * np.eye(x.size), x.ravel()
        hessian = np.array([self.evaluate(flat + s)[1] - self.evaluate(flat - s)[1] for s in steps]) / (2 * DIFFERENCE)
        basis = internal_motions(x, masses)
        scaled = basis / np.repeat(np.sqrt(masses), 3)[:, None]
        curvatures, vectors = np.linalg.eigh(scaled.T @ (hessian + hessian.T) @ scaled / 2)
        return curvatures, basis @ vectors

    def follow(self, x: np.ndarray, uphill: int) -> Point | None:
        """Eigenvector following: up the `uphill` softest modes and down all others. None if it finds no such point."""
        for _ in range(60):
            energy, gradient = self.evaluate(x)
            curvatures, directions = self.modes(x, np.ones(len(x)))
            if abs(gradient).max() < CONVERGED:
                return self._point(x, energy, uphill) if (curvatures < 0).sum() == uphill else None
            slopes = gradient @ directions
            steps = -2 * slopes / (abs(curvatures) + np.hypot(curvatures, 2 * slopes / LONGEST_STEP))
            steps[:uphill] *= -1
            steps *= min(1, LONGEST_STEP / np.linalg.norm(steps))
            x = x + (directions @ steps).reshape(-1, 3)
        return None

    def _point(self, x: np.ndarray, energy: float, uphill: int) -> Point:
        frequencies = np.sqrt(self.modes(x, self.masses)[0][uphill:]) / (2 * np.pi)
        arms = x - np.average(x, axis=0, weights=self.masses)
        moments = arms.T @ (self.masses[:, None] * arms)
        inertia = np.trace(moments) * np.eye(3) - moments
        return Point(x, energy, np.log(np.linalg.det(inertia)) / 2 - np.log(frequencies).sum())

    def minimum(self, x: np.ndarray) -> Point | None:
        scale = 1e-3  # nm: the first step has this length, and must not leap over a ridge

        def scaled(y: np.ndarray) -> tuple[float, np.ndarray]:
            energy, gradient = self.evaluate(scale * y)
            return energy, scale * gradient

        options = {"maxiter": 5000, "ftol": 0, "gtol": 1e-5}
        for _ in range(4):
            x = scale * minimize(scaled, x.ravel() / scale, jac=True, method="L-BFGS-B", options=options).x.reshape(
                -1, 3
            )
            if point := self.follow(x, uphill=0):
                return point
            # A descent that keeps a symmetry, as from a half-chair to a boat, can end on another saddle.
            x = x + LONGEST_STEP * self.modes(x, np.ones(len(x)))[1][:, 0].reshape(-1, 3)
        return None

    def minima_beside(self, saddle: Point) -> list[Point | None]:
        downhill = self.modes(saddle.x, np.ones(len(saddle.x)))[1][:, 0].reshape(-1, 3)
        return [self.minimum(saddle.x + step * downhill) for step in (-0.005, 0.005)]
