"""Reading an OpenMM System into the kernels' tables."""

import math
from collections import defaultdict

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.model import Bonded, ForceTables, Nonbonded, Solvent, UnsupportedError
from openmm_bridge.dynamics.batched.solvent_tables import read_solvent
from openmm_bridge.dynamics.systems import COULOMB, constraints_of, masses_of, plain

_MOST_ATOMS = 2000  # the tables, and a workspace for implicit solvent, grow as the square of this
_COVERED = (
    openmm.HarmonicBondForce
    | openmm.HarmonicAngleForce
    | openmm.PeriodicTorsionForce
    | openmm.CMAPTorsionForce
    | openmm.NonbondedForce
    | openmm.GBSAOBCForce
    | openmm.CustomGBForce
)


def _check_coverage(system: openmm.System, masses: Array) -> None:
    for force in system.getForces():
        name = type(force).__name__
        if not isinstance(force, _COVERED):
            raise UnsupportedError(f"the batched engine does not cover {name}")
        if force.usesPeriodicBoundaryConditions():
            raise UnsupportedError(f"{name} is periodic")
        if hasattr(force, "getNonbondedMethod") and force.getNonbondedMethod() != force.NoCutoff:
            raise UnsupportedError(f"{name} has a cutoff")
    if not (masses > 0).all():
        raise UnsupportedError("the System has virtual sites or massless particles")
    if len(masses) > _MOST_ATOMS:
        raise UnsupportedError(f"the System has more than {_MOST_ATOMS} atoms")


def read_model(system: openmm.System) -> ForceTables:
    """Return the tables of every term in `system`, or raise UnsupportedError."""
    masses = masses_of(system)
    _check_coverage(system, masses)
    bonded, pairs, solvent = _BondedTables(), np.zeros((3, len(masses), len(masses))), Solvent()
    for force in system.getForces():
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
        elif len(solvent.spheres):
            raise UnsupportedError("the System has two implicit solvent forces")
        else:
            solvent = read_solvent(force)
    i, j = np.nonzero(np.triu(pairs.any(axis=0), 1))
    starts = np.searchsorted(i, np.arange(len(masses) + 1)).astype(np.uint32)
    nonbonded = Nonbonded(starts, model.table(model.PAIR, j, *pairs[:, i, j]))
    return ForceTables(
        (1 / masses).astype(np.float32), bonded.finish(), nonbonded, solvent, _constraints(system, 1 / masses)
    )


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
        if periodicity < 0:
            periodicity, phase = -periodicity, -phase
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


def _pairs(force: openmm.NonbondedForce) -> Array:
    """The coulomb, repulsion and dispersion coefficients of all pairs, shaped (3, atom, atom)."""
    if force.getNumParticleParameterOffsets() or force.getNumExceptionParameterOffsets():
        raise UnsupportedError("NonbondedForce has parameter offsets")
    if not force.getIncludeDirectSpace():  # without a cutoff every term is in direct space, exceptions too
        return np.zeros((3, force.getNumParticles(), force.getNumParticles()))
    q, sigma, epsilon = np.array([plain(force.getParticleParameters(i)) for i in range(force.getNumParticles())]).T
    mixed = np.array([np.outer(q, q), np.add.outer(sigma, sigma) / 2, np.sqrt(np.outer(epsilon, epsilon))])
    for index in range(force.getNumExceptions()):
        i, j, *parameters = plain(force.getExceptionParameters(index))
        mixed[:, i, j] = mixed[:, j, i] = parameters
    charges, sigma, epsilon = mixed
    return np.array([COULOMB * charges, 48 * epsilon * sigma**12, 24 * epsilon * sigma**6])


def _constraints(system: openmm.System, inverse_masses: Array) -> Array:
    cluster_of: dict[int, tuple[tuple[int, int, float], ...]] = {}
    for constraint in constraints_of(system):
        touching = {*cluster_of.get(constraint[0], ()), *cluster_of.get(constraint[1], ())}
        if len(touching) > 2:
            raise UnsupportedError("more than three constraints are coupled to each other")
        merged = tuple(sorted({constraint, *touching}))
        cluster_of |= {atom: merged for member in merged for atom in member[:2]}
    triples: list[list[tuple[int, int, float]]] = []
    for cluster in sorted({*cluster_of.values()}, key=lambda cluster: (-len(cluster), cluster)):
        if roomy := [triple for triple in triples if len(triple) + len(cluster) <= 3]:
            roomy[0] += cluster
        else:
            triples.append([*cluster])
    table = np.zeros((len(triples), 3), model.CONSTRAINT)
    table["idle"] = 1
    for rows, triple in zip(table, triples, strict=True):
        for k, (tail, head, length) in enumerate(triple):
            a, b = inverse_masses[tail], inverse_masses[head]
            shared = [a * ((tail == i) - (tail == j)) + b * ((head == j) - (head == i)) for i, j, _ in triple]
            rows[k] = (tail, head, length**2, a, b, *[*shared, 0, 0][:3], 0)
    return table.ravel()
