"""Reading bonds, angles, torsions and CMAP into tables."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import openmm
from numpy.polynomial.chebyshev import poly2cheb

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.model import Bonded, UnsupportedError
from openmm_bridge.dynamics.systems import plain


class BondedTables:
    """Collects bonded terms on shared edges, corners and dihedrals.

    An edge always points to its higher-numbered atom. Where a term wants it the other way round, the term's constants
    take up the difference, so the kernels handle no signs.
    """

    def __init__(self) -> None:
        self.edges: dict[tuple[int, ...], int] = {}
        self.corners: dict[tuple[int, ...], int] = {}
        self.dihedrals: dict[tuple[int, ...], int] = {}
        self.bonds: dict[int, list[tuple[float, float]]] = defaultdict(list)
        self.angles: dict[int, list[tuple[float, float]]] = defaultdict(list)
        self.series: dict[int, dict[int, complex]] = defaultdict(lambda: defaultdict(complex))
        self.maps: list[tuple[float, ...]] = []
        self.patches = np.zeros((0, 16), np.float32)
        self.offset = 0.0

    def _edge(self, tail: int, head: int) -> tuple[int, int]:
        """The edge's index, and the sign that makes it point from tail to head."""
        return self.edges.setdefault((min(tail, head), max(tail, head)), len(self.edges)), 1 if tail < head else -1

    def _corner(self, a: int, b: int) -> int:
        return self.corners.setdefault((min(a, b), max(a, b)), len(self.corners))

    def _dihedral(self, i: int, j: int, k: int, m: int) -> tuple[int, int]:
        """The dihedral's index, and −1 if it is half a turn from the torsion i-j-k-m, or else 1."""
        if j > k:
            i, j, k, m = m, k, j, i
        (before, sign_before), (axis, _), (after, sign_after) = self._edge(i, j), self._edge(j, k), self._edge(k, m)
        first, second = self._corner(before, axis), self._corner(axis, after)
        key = (axis, first, second, 2 * first + (axis > before), 2 * second + (axis > after))
        sign = sign_before * sign_after * (1 if before < axis else -1) * (1 if axis < after else -1)
        return self.dihedrals.setdefault(key, len(self.dihedrals)), sign

    def add_bond(self, i: int, j: int, length: float, stiffness: float) -> None:
        self.bonds[self._edge(i, j)[0]].append((stiffness, length))

    def add_angle(self, i: int, j: int, k: int, angle: float, stiffness: float) -> None:
        (a, sign_a), (b, sign_b) = self._edge(j, i), self._edge(j, k)
        self.angles[self._corner(a, b)].append((stiffness, angle if sign_a == sign_b else math.pi - angle))

    def add_torsion(self, i: int, j: int, k: int, m: int, periodicity: int, phase: float, height: float) -> None:
        if periodicity < 0:
            periodicity, phase = -periodicity, -phase
        self.offset += height
        if periodicity == 0:
            self.offset += height * math.cos(phase)
        elif height != 0:
            dihedral, sign = self._dihedral(i, j, k, m)
            self.series[dihedral][periodicity] += height * sign**periodicity * complex(math.cos(phase), math.sin(phase))

    def add_power_series(self, i: int, j: int, k: int, m: int, *coefficients: float) -> None:
        """Ryckaert and Bellemans's Σ cₙ cosⁿ(φ − π)."""
        for periodicity, height in enumerate(poly2cheb(coefficients).tolist()):
            self.add_torsion(i, j, k, m, periodicity, periodicity * math.pi, height)
            self.offset -= height

    def add_force(self, force: Any) -> None:
        if isinstance(force, openmm.HarmonicBondForce):
            for index in range(force.getNumBonds()):
                self.add_bond(*plain(force.getBondParameters(index)))
        elif isinstance(force, openmm.HarmonicAngleForce):
            for index in range(force.getNumAngles()):
                self.add_angle(*plain(force.getAngleParameters(index)))
        elif isinstance(force, openmm.CMAPTorsionForce):
            self.add_maps(force)
        else:
            add: Any = self.add_power_series if isinstance(force, openmm.RBTorsionForce) else self.add_torsion
            for index in range(force.getNumTorsions()):
                add(*plain(force.getTorsionParameters(index)))

    def add_maps(self, force: openmm.CMAPTorsionForce) -> None:
        placed: dict[int, tuple[int, int]] = {}
        for index in range(force.getNumTorsions()):
            which, *atoms = force.getTorsionParameters(index)
            if which not in placed:
                size, energies = plain(force.getMapParameters(which))
                placed[which] = size, len(self.patches)
                self.patches = np.concatenate([self.patches, _spline_patches(np.reshape(energies, (size, size)).T)])
            (phi, phi_sign), (psi, psi_sign) = self._dihedral(*atoms[:4]), self._dihedral(*atoms[4:])
            self.maps.append((phi, psi, *placed[which], phi_sign, psi_sign))

    def _merged(self, springs: list[tuple[float, float]]) -> tuple[float, float]:
        """The one spring that equals several on the same coordinate, up to a constant."""
        stiffness = sum(k for k, _ in springs)
        moment = sum(k * centre for k, centre in springs)
        if moment and not stiffness:
            raise UnsupportedError("harmonic terms on the same atoms add up to a constant force")
        rest = moment / stiffness if stiffness else 0.0
        self.offset += sum(k * (centre - rest) ** 2 for k, centre in springs) / 2
        return stiffness, rest

    def finish(self) -> Bonded:
        edges = [(*atoms, *self._merged(self.bonds[index])) for atoms, index in self.edges.items()]
        corners = [(*sides, *self._merged(self.angles[index])) for sides, index in self.corners.items()]
        dihedrals = []
        harmonics: list[tuple[float, ...]] = []
        for key, index in self.dihedrals.items():
            series, start = self.series[index], len(harmonics)
            for n in range(1, max(series, default=0) + 1):
                harmonics.append((series[n].real, series[n].imag, n * series[n].imag, -n * series[n].real))
            dihedrals.append((*key, start, len(harmonics)))
        return Bonded(
            np.array(edges, model.EDGE),
            np.array(corners, model.CORNER),
            np.array(dihedrals, model.DIHEDRAL),
            np.array(harmonics, model.HARMONIC),
            np.array(self.maps, model.MAP),
            self.patches,
            np.float32(self.offset),
        )


def _spline_patches(energies: Array) -> Array:
    """The periodic bicubic spline through energies[φ, ψ], which is how OpenMM interpolates a map."""
    size = len(energies)
    here = np.eye(size)
    ahead = np.roll(here, 1, axis=1)
    slope = np.linalg.solve(4 * here + ahead + ahead.T, 3 * (ahead - ahead.T))
    rise, next_slope = ahead - here, ahead @ slope
    cubic = np.array([slope + next_slope - 2 * rise, 3 * rise - 2 * slope - next_slope, slope, here])
    return np.einsum("pia,ab,qjb->ijpq", cubic, energies, cubic, optimize=True).reshape(-1, 16).astype(np.float32)
