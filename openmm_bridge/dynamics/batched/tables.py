"""Reading an OpenMM System into the kernels' tables."""

import math
from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.model import Bonded, Constraints, Model, Nonbonded, Solvent, UnsupportedError
from openmm_bridge.dynamics.batched.solvent_tables import read_solvent
from openmm_bridge.dynamics.systems import COULOMB, constraints_of, masses_of, plain

LARGEST_CLUSTER = 4  # of coupled constraints: enough for HBonds and rigid water


def read_model(system: openmm.System) -> Model:
    """Return the tables of every term in `system`, or raise UnsupportedError."""
    masses = masses_of(system)
    if not (masses > 0).all():
        raise UnsupportedError("the System has virtual sites or massless particles")
    bonded = _BondedTables()
    pairs: list[tuple[int, int, float, float, float]] = []
    solvent = Solvent()
    for force in system.getForces():
        name = type(force).__name__
        if force.usesPeriodicBoundaryConditions():
            raise UnsupportedError(f"{name} is periodic")
        if hasattr(force, "getNonbondedMethod") and force.getNonbondedMethod() != force.NoCutoff:
            raise UnsupportedError(f"{name} has a cutoff")
        if isinstance(force, openmm.HarmonicBondForce):
            for index in range(force.getNumBonds()):
                bonded.add_bond(*plain(force.getBondParameters(index)))
        elif isinstance(force, openmm.HarmonicAngleForce):
            for index in range(force.getNumAngles()):
                bonded.add_angle(*plain(force.getAngleParameters(index)))
        elif isinstance(force, openmm.PeriodicTorsionForce):
            for index in range(force.getNumTorsions()):
                bonded.add_torsion(*plain(force.getTorsionParameters(index)))
        elif isinstance(force, openmm.CMAPTorsionForce):
            bonded.add_maps(force)
        elif isinstance(force, openmm.NonbondedForce):
            pairs += _pairs(force)
        elif isinstance(force, openmm.GBSAOBCForce | openmm.CustomGBForce):
            if len(solvent.spheres):
                raise UnsupportedError("the System has two implicit solvent forces")
            solvent = read_solvent(force)
        else:
            raise UnsupportedError(f"the batched engine does not cover {name}")
    pairs.sort()
    starts = np.searchsorted([pair[0] for pair in pairs], np.arange(len(masses) + 1)).astype(np.int32)
    nonbonded = Nonbonded(starts, np.array([pair[1:] for pair in pairs], model.PAIR))
    return Model((1 / masses).astype(np.float32), bonded.finish(), nonbonded, solvent, _constraints(system, 1 / masses))


class _BondedTables:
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
        self.offset += height
        if periodicity == 0:
            self.offset += height * math.cos(phase)
        elif height != 0:
            dihedral, sign = self._dihedral(i, j, k, m)
            self.series[dihedral][periodicity] += height * sign**periodicity * complex(math.cos(phase), math.sin(phase))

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
        rest = sum(k * centre for k, centre in springs) / stiffness if stiffness else 0.0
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


def _pairs(force: openmm.NonbondedForce) -> list[tuple[int, int, float, float, float]]:
    if force.getNumParticleParameterOffsets() or force.getNumExceptionParameterOffsets():
        raise UnsupportedError("NonbondedForce has parameter offsets")
    atoms = [plain(force.getParticleParameters(index)) for index in range(force.getNumParticles())]
    terms: dict[tuple[int, int], Any] = {
        (i, j): (a[0] * b[0], (a[1] + b[1]) / 2, math.sqrt(a[2] * b[2]))
        for (i, a), (j, b) in combinations(enumerate(atoms), 2)
    }
    for index in range(force.getNumExceptions()):
        i, j, *parameters = plain(force.getExceptionParameters(index))
        terms[min(i, j), max(i, j)] = parameters
    return [
        (i, j, COULOMB * charges, 48 * epsilon * sigma**12, 24 * epsilon * sigma**6)
        for (i, j), (charges, sigma, epsilon) in terms.items()
        if charges or epsilon
    ]


def _constraints(system: openmm.System, inverse_masses: Array) -> Constraints:
    clusters: list[list[tuple[int, int, float]]] = []
    for constraint in constraints_of(system):
        touching = [cluster for cluster in clusters if any({*constraint[:2]} & {*other[:2]} for other in cluster)]
        clusters = [cluster for cluster in clusters if cluster not in touching]
        clusters.append([*(other for cluster in touching for other in cluster), constraint])
        if len(clusters[-1]) > LARGEST_CLUSTER:
            raise UnsupportedError(f"more than {LARGEST_CLUSTER} constraints are coupled to each other")
    table: list[tuple[float, ...]] = []
    couplings: list[float] = []
    for cluster in sorted(clusters, key=len):
        span = len(table), len(table) + len(cluster)
        for tail, head, length in cluster:
            weights = inverse_masses[tail], inverse_masses[head]
            table.append((tail, head, *span, len(couplings), length**2, *weights))
            for i, j, _ in cluster:
                couplings.append(weights[0] * ((tail == i) - (tail == j)) + weights[1] * ((head == j) - (head == i)))
    return Constraints(np.array(table, model.CONSTRAINT), np.array(couplings, np.float32))
