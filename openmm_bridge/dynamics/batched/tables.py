"""Reading an OpenMM System into the kernels' tables."""

import math
from typing import Any

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.bonded_tables import BondedTables
from openmm_bridge.dynamics.batched.constraint_tables import read_constraints
from openmm_bridge.dynamics.batched.model import Custom, ForceTables, Nonbonded, Solvent, UnsupportedError
from openmm_bridge.dynamics.batched.periodic_tables import read_periodic
from openmm_bridge.dynamics.batched.solvent_tables import read_solvent
from openmm_bridge.dynamics.systems import COULOMB, box_of, masses_of, plain

MOST_ATOMS = 2000  # the tables, and a workspace for implicit solvent, grow as the square of this
MOST_PERIODIC_ATOMS = 8000  # the time grows as the square of this, and OpenMM's does not
_CUSTOM_BONDED = openmm.CustomBondForce | openmm.CustomAngleForce | openmm.CustomTorsionForce
_NONBONDED = openmm.NonbondedForce | openmm.CustomNonbondedForce
_SOLVENTS = openmm.GBSAOBCForce | openmm.CustomGBForce
_BONDED = (
    openmm.HarmonicBondForce
    | openmm.HarmonicAngleForce
    | openmm.PeriodicTorsionForce
    | openmm.RBTorsionForce
    | openmm.CMAPTorsionForce
)


def _check_coverage(force: openmm.Force, boxed: bool) -> None:
    """`boxed` says whether the System has a periodic nonbonded force."""
    name, periodic = type(force).__name__, force.usesPeriodicBoundaryConditions()
    if not isinstance(force, _BONDED | _CUSTOM_BONDED | _NONBONDED | _SOLVENTS):
        raise UnsupportedError(f"the batched engine does not cover {name}")
    if periodic and isinstance(force, _BONDED | _SOLVENTS):
        raise UnsupportedError(f"{name} is periodic")
    if boxed and not periodic and isinstance(force, _NONBONDED | _SOLVENTS):
        raise UnsupportedError(f"{name} is not periodic, and another force is")
    if not periodic and isinstance(force, openmm.NonbondedForce | _SOLVENTS) and force.getNonbondedMethod():
        raise UnsupportedError(f"{name} has a cutoff")
    if isinstance(force, openmm.NonbondedForce):
        if force.getNumParticleParameterOffsets() or force.getNumExceptionParameterOffsets():
            raise UnsupportedError("NonbondedForce has parameter offsets")
        if periodic and force.getExceptionsUsePeriodicBoundaryConditions():
            raise UnsupportedError("NonbondedForce has periodic exceptions")


class _PairTables:
    """Collects the pairs that interact at any distance, as (atom, atom) with a PAIR's three coefficients."""

    def __init__(self, count: int) -> None:
        self.count, self.atoms, self.coefficients = count, [np.zeros((0, 2), int)], [np.zeros((3, 0))]

    def add(self, atoms: Array, coefficients: Array) -> None:
        self.atoms.append(np.sort(atoms, axis=1))
        self.coefficients.append(coefficients)

    def _add_mixed(self, atoms: Array, charges: Array, sigma: Array, epsilon: Array) -> None:
        self.add(atoms, np.array([COULOMB * charges, 48 * epsilon * sigma**12, 24 * epsilon * sigma**6]))

    def add_force(self, force: openmm.NonbondedForce) -> None:
        """Its exceptions and, if it is not periodic, all other pairs."""
        if not force.getIncludeDirectSpace():  # without a cutoff every term is in direct space, exceptions too
            return
        exceptions = np.array([plain(force.getExceptionParameters(n)) for n in range(force.getNumExceptions())])
        excepted = exceptions.reshape(-1, 5)[:, :2].astype(int)
        self._add_mixed(excepted, *exceptions.reshape(-1, 5)[:, 2:].T)
        if not force.usesPeriodicBoundaryConditions():
            q, sigma, epsilon = np.array([plain(force.getParticleParameters(n)) for n in range(self.count)]).T
            usual = np.triu(np.ones((self.count, self.count), bool), 1)
            usual[*np.sort(excepted, axis=1).T] = False
            atoms = np.argwhere(usual)
            self._add_mixed(atoms, q[atoms].prod(1), sigma[atoms].mean(1), np.sqrt(epsilon[atoms].prod(1)))

    def finish(self) -> Nonbonded:
        keys, rows = np.unique(np.concatenate(self.atoms) @ [self.count, 1], return_inverse=True)
        sums = np.array([np.bincount(rows, each, len(keys)) for each in np.concatenate(self.coefficients, axis=1)])
        i, j = np.divmod(keys[sums.any(axis=0)], self.count)
        starts = np.searchsorted(i, np.arange(self.count + 1)).astype(np.uint32)
        return Nonbonded(starts, model.table(model.PAIR, j, *sums[:, sums.any(axis=0)]))


def _custom(forces: list[Any], pairs: _PairTables, box: Array | None) -> Custom:
    """The tables of custom forces. Those of Coulomb's and Lennard-Jones's form join the `pairs` instead."""
    if not forces:
        return Custom()
    from openmm_bridge.dynamics.batched import custom_tables  # SymPy is slow to import

    programmed = []
    for terms in filter(None, map(custom_tables.terms_of, forces)):
        if terms.periodic or (coefficients := terms.as_pairs()) is None:
            programmed.append(terms)
        else:
            pairs.add(terms.atoms, coefficients)
    return custom_tables.compiled(programmed, box)


def _sites(system: openmm.System, masses: Array) -> Array:
    rows = []
    for atom in np.flatnonzero(masses == 0).tolist():
        site = system.getVirtualSite(atom) if system.isVirtualSite(atom) else None
        if not isinstance(site, openmm.TwoParticleAverageSite | openmm.ThreeParticleAverageSite):
            raise UnsupportedError("the System has fixed atoms, or virtual sites that are not a mean of atoms")
        parents, weights = zip(
            *((site.getParticle(n), site.getWeight(n)) for n in range(site.getNumParticles())), strict=True
        )
        if not masses[list(parents)].all() or not math.isclose(sum(weights), 1, abs_tol=1e-5):
            raise UnsupportedError("the System has virtual sites that are not a mean of atoms")
        rows.append((atom, *(*parents, parents[0])[:3], *(*weights, 0)[:3]))
    return np.array(rows, model.SITE)


def read_model(system: openmm.System) -> ForceTables:
    """Return the tables of every term in `system`, or raise UnsupportedError."""
    masses, forces, box = masses_of(system), system.getForces(), box_of(system)
    boxed = [force for force in forces if isinstance(force, _NONBONDED) and force.usesPeriodicBoundaryConditions()]
    for force in forces:
        _check_coverage(force, bool(boxed))
    has_pairs = any(isinstance(force, _NONBONDED | _SOLVENTS) for force in forces)
    if len(masses) > (most := MOST_ATOMS if has_pairs and not boxed else MOST_PERIODIC_ATOMS):
        raise UnsupportedError(f"the System has more than {most} atoms")
    bonded, pairs, solvent, custom = BondedTables(), _PairTables(len(masses)), Solvent(), []
    for force in forces:
        if isinstance(force, _BONDED):
            bonded.add_force(force)
        elif isinstance(force, openmm.NonbondedForce):
            pairs.add_force(force)
        elif not isinstance(force, _SOLVENTS):
            custom += [] if force in boxed else [force]
        elif len(solvent.spheres):
            raise UnsupportedError("the System has two implicit solvent forces")
        else:
            solvent = read_solvent(force)
    inverse_masses = np.divide(1, masses, out=np.zeros(len(masses)), where=masses > 0)
    return ForceTables(
        inverse_masses=inverse_masses.astype(np.float32),
        bonded=bonded.finish(),
        custom=_custom(custom, pairs, box),
        nonbonded=pairs.finish(),
        solvent=solvent,
        constraints=read_constraints(system, inverse_masses),
        sites=_sites(system, masses),
        periodic=read_periodic(system, boxed, box) if boxed and box is not None else None,
    )
