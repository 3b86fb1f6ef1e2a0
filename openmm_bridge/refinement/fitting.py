"""Fitting the corrections to a better potential's energies and forces, by ridge regression.

What matters is the spread of the energy that is left over. A left-over force F along a mode of thermal width δ adds
about (δF)² to its square, so forces are counted in that unit. Those along constraints do no work, and are left out.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.systems import constraints_of
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.refinement.corrections import Corrections
from openmm_bridge.variables.kinds import Distance
from openmm_bridge.variables.space import Space

WIDTH = 0.005  # nm
ENERGY_WEIGHT = 2.0  # soft modes show in the energies alone
FADING = 0.4  # the weight of a round against the next, whose frames lie nearer to the better potential's own
OUTLYING = 3.0  # times the usual misfit, beyond which a frame counts for less
CHUNK = 32  # frames


@dataclass(frozen=True)
class Evaluated:
    """Frames, with the better potential's energies and forces."""

    x: Array
    energies: Array
    forces: Array

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array | slice) -> "Evaluated":
        return Evaluated(self.x[rows], self.energies[rows], self.forces[rows])

    @property
    def sound(self) -> Array:
        return np.isfinite(self.energies) & np.isfinite(self.forces).all((1, 2))


class Fit:
    """The normal equations of all frames so far. The last parameter is the energy's zero."""

    def __init__(self, system: MolecularSystem, corrections: Corrections) -> None:
        self.system, self.corrections = system, corrections
        self._constrained = Space([Distance("", pair[:2]) for pair in constraints_of(system.system)])
        size = len(corrections) + 1
        self._moments, self._overlaps, self._weight = np.zeros((size, size)), np.zeros(size), 0.0
        self._zero: float | None = None  # a rough one, which keeps the sums' digits

    def _free(self, frame: Array, forces: Array) -> Array:
        """Forces shaped (..., 3 × atom), without their parts along the constraints."""
        if not len(self._constrained):
            return forces
        gradients = np.zeros((1, len(self._constrained), *frame.shape), np.float32)
        self._constrained.values(frame[None], gradients)
        normals = np.linalg.qr(gradients.reshape(len(self._constrained), -1).T.astype(float))[0]
        return forces - forces @ normals @ normals.T

    def _rows(self, frame: Array, energy: float, forces: Array) -> Array:
        """A frame's equations in kT, with their targets as the last column."""
        by_energy, by_forces = self.corrections.derivatives(frame)
        of_forces = self._free(frame, np.vstack([by_forces, np.zeros(forces.size), forces.ravel()])).T
        return np.vstack([ENERGY_WEIGHT * np.append(by_energy, [1, energy]), WIDTH * of_forces]) / self.system.bath.kt

    def _weights(self, frames: Evaluated, sampled: MolecularSystem) -> Array:
        """Low for a frame that is far from fitted, such as one in a false well, so that it does not spoil the rest."""
        misfits = np.abs((gaps := frames.energies - sampled.engine.energies(frames.x)) - np.median(gaps))
        usual = max(float(np.median(misfits)), self.system.bath.kt)
        return 1 / np.maximum(misfits / (OUTLYING * usual), 1) ** 2

    def add(self, frames: Evaluated, sampled: MolecularSystem) -> None:
        """Take in a round of frames, which were drawn on the System of `sampled`."""
        frames, engine = frames[frames.sound], self.system.engine
        energies, forces = frames.energies - engine.energies(frames.x), frames.forces - engine.forces(frames.x)
        self._zero = float(np.median(energies)) if self._zero is None else self._zero
        weights = self._weights(frames, sampled)
        self._moments *= FADING
        self._overlaps *= FADING
        self._weight = FADING * self._weight + weights.sum()
        for chunk in np.array_split(np.arange(len(frames)), -(-len(frames) // CHUNK)):
            parts = (np.sqrt(weights[n]) * self._rows(frames.x[n], energies[n] - self._zero, forces[n]) for n in chunk)
            products = (rows := np.vstack(list(parts))).T @ rows
            self._moments += products[:-1, :-1]
            self._overlaps += products[:-1, -1]

    def parameters(self, ridge: float) -> Array:
        """A parameter of 1 costs `ridge` kT² a frame. Those that pass a bound are held there, and the rest refitted."""
        least, most = np.vstack([self.corrections.bounds, [-np.inf, np.inf]]).T
        matrix = self._moments + np.diag(np.append(np.full(len(least) - 1, ridge * self._weight), 0))
        found, free = np.zeros(len(least)), np.ones(len(least), bool)
        while True:
            wanted = self._overlaps[free] - matrix[np.ix_(free, ~free)] @ found[~free]
            found[free] = cho_solve(cho_factor(matrix[np.ix_(free, free)]), wanted)
            if not (beyond := (found < least) | (found > most)).any():
                return found[:-1]
            found, free = found.clip(least, most), free & ~beyond
