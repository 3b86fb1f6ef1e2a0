"""Barriers of a System's own bonded terms, measured through OpenMM so that any kind of force counts."""

import copy
from collections.abc import Collection, Sequence

import numpy as np
import openmm
from openmm import unit
from scipy.spatial.transform import Rotation

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.rotors import Quartet

# Parts of the names of forces. Terms between pairs of distant atoms are left out: they clash in a rigid scan.
_TWISTING = ("Torsion", "CompoundBond", "CustomCV")
_BONDED = (*_TWISTING, "Angle", "HarmonicBond", "CustomBond")
_SCAN_POINTS = 12  # enough to tell a two-fold term from all others below ten-fold
_RESTRAINT = 2e4  # kJ/mol/rad²


def dihedral(positions: Array, atoms: Sequence[int]) -> float:
    """The torsion of four atoms of a whole molecule."""
    before, axis, after = np.diff(positions[list(atoms)], axis=0)
    first, second = np.cross(before, axis), np.cross(axis, after)
    return float(np.arctan2(np.linalg.norm(axis) * (before @ second), first @ second))


def _only(system: openmm.System, kinds: Sequence[str]) -> openmm.System:
    """A copy of `system` with the forces of the given kinds alone."""
    reduced = copy.deepcopy(system)
    for index in reversed(range(reduced.getNumForces())):
        if not any(kind in type(reduced.getForce(index)).__name__ for kind in kinds):
            reduced.removeForce(index)
    return reduced


def _context(system: openmm.System) -> openmm.Context:
    return openmm.Context(system, openmm.VerletIntegrator(1e-3), openmm.Platform.getPlatformByName("Reference"))


def _energy(context: openmm.Context) -> float:
    return float(context.getState(getEnergy=True).getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole))


def twofold_barriers(
    system: openmm.System, positions: Array, twists: Sequence[tuple[Quartet, Collection[int]]]
) -> list[float]:
    """For each torsion and the side that turns with it, the height in kJ/mol of the terms that keep it planar.

    The side turns rigidly, which leaves every improper as it is. The height is −2 × the scan's coefficient of cos 2φ.
    """
    if not twists:
        return []
    context = _context(_only(system, _TWISTING))
    turns = 2 * np.pi * np.arange(_SCAN_POINTS) / _SCAN_POINTS
    barriers = []
    for atoms, side in twists:
        pivot, moved = positions[atoms[2]], list(side)
        axis = pivot - positions[atoms[1]]
        energies = []
        for turn in turns:
            turned = positions.copy()
            turned[moved] = pivot + Rotation.from_rotvec(turn * axis / np.linalg.norm(axis)).apply(
                turned[moved] - pivot
            )
            context.setPositions(turned)
            energies.append(_energy(context))
        coefficient = 2 * np.mean(energies * np.cos(2 * (dihedral(positions, atoms) + turns)))
        barriers.append(float(-2 * coefficient))
    return barriers


def inversion_barrier(system: openmm.System, positions: Array, centre: int, neighbours: Sequence[int]) -> float:
    """The energy in kJ/mol that it takes to flatten a three-bonded atom, with all else relaxed."""
    reduced = _only(system, _BONDED)
    restraint = openmm.CustomTorsionForce("flattening * (1 + cos(theta))")
    restraint.addGlobalParameter("flattening", 0.0)
    restraint.addTorsion(neighbours[0], neighbours[1], centre, neighbours[2])
    reduced.addForce(restraint)
    context = _context(reduced)
    context.setPositions(positions)
    energies = []
    for strength in (0.0, _RESTRAINT):
        context.setParameter("flattening", strength)
        openmm.LocalEnergyMinimizer.minimize(context, 1.0, 500)
        context.setParameter("flattening", 0.0)
        energies.append(_energy(context))
    return energies[1] - energies[0]
