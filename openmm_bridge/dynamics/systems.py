"""Plain facts about an OpenMM System, and the copy of it that the engines run."""

import copy
import hashlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError

COULOMB = 138.93545764438198  # kJ/mol nm/e²

# Parts of the names of forces that change the dynamics instead of the energy, each with what to do instead.
_REFUSED = {
    "Barostat": "paths are sampled at constant volume. Equilibrate the box first, then remove the barostat",
    "Thermostat": "the Langevin bath already sets the temperature. Remove the thermostat",
    "Drude": "Drude particles need an integrator of their own. Use a force field without them",
    "RPMD": "ring polymers need an integrator of their own. Remove it",
}
# Forces that depend on internal coordinates alone, unless they are periodic.
_INTERNAL = (
    "HarmonicBondForce HarmonicAngleForce PeriodicTorsionForce RBTorsionForce CMAPTorsionForce NonbondedForce "
    "GBSAOBCForce CustomBondForce CustomAngleForce CustomTorsionForce CustomNonbondedForce "
    "CustomHbondForce LCPOForce RMSDForce RGForce"
)


def plain(values: Iterable[Any]) -> list[Any]:
    """The values without their units, in nm, ps, kJ/mol and radians. OpenMM's getters use just those units."""
    return [value._value if unit.is_quantity(value) else value for value in values]


def masses_of(system: openmm.System) -> Array:
    return np.array(plain(system.getParticleMass(index) for index in range(system.getNumParticles())), float)


def constraints_of(system: openmm.System) -> list[tuple[int, int, float]]:
    """Each constraint's two atoms and length."""
    return [tuple(plain(system.getConstraintParameters(index))) for index in range(system.getNumConstraints())]


def box_of(system: openmm.System) -> Array | None:
    return np.array(plain(system.getDefaultPeriodicBoxVectors())) if system.usesPeriodicBoundaryConditions() else None


def default_timestep(system: openmm.System, topology: app.Topology) -> unit.Quantity:
    """2 fs if constraints hold every bond to hydrogen, else 1 fs."""
    held = {frozenset(constraint[:2]) for constraint in constraints_of(system)}
    to_hydrogen = [
        frozenset(atom.index for atom in bond)
        for bond in topology.bonds()
        if any(atom.element and atom.element.atomic_number == 1 for atom in bond)
    ]
    return (2 if held and held.issuperset(to_hydrogen) else 1) * unit.femtosecond


def refuse_other_dynamics(system: openmm.System) -> None:
    """Refuse a System with a force that makes its dynamics other than Langevin's at constant volume."""
    for force in system.getForces():
        name = type(force).__name__
        for part, remedy in _REFUSED.items():
            if part in name:
                raise InputError(f"The System's {name} is not supported: {remedy}.")


def prepared(system: openmm.System) -> tuple[openmm.System, list[str]]:
    """Return a copy of `system` fit for plain Langevin dynamics, and a note on each change. Refuse one that is not."""
    refuse_other_dynamics(system)
    try:
        system = copy.deepcopy(system)
    except openmm.OpenMMException as error:
        raise InputError(
            f"The System cannot be copied: {error} A PythonForce needs a function that is defined at the top level of "
            "a module, or a functools.partial of one."
        ) from error
    notes = []
    for index in reversed(range(system.getNumForces())):
        if isinstance(system.getForce(index), openmm.CMMotionRemover):
            system.removeForce(index)
            notes.append("CMMotionRemover is left out: it only removes overall drift.")
    return system, notes


def system_digest(system: openmm.System, positions: Array) -> str:
    """A digest of a System's masses, constraints and energy near `positions`.

    Unlike its XML, these stay the same from one version of OpenMM to the next, and in any order of the forces.
    """
    numbers = [*masses_of(system), *np.ravel(sorted((min(i, j), max(i, j), d) for i, j, d in constraints_of(system)))]
    if system.getNumParticles() == len(positions):
        context = openmm.Context(system, openmm.VerletIntegrator(1e-3), openmm.Platform.getPlatformByName("Reference"))
        context.setPositions(positions + 0.005 * np.sin(np.arange(positions.size) ** 2).reshape(-1, 3))  # no symmetry
        context.computeVirtualSites()
        numbers += plain([context.getState(getEnergy=True).getPotentialEnergy()])
    return hashlib.sha256(" ".join(f"{number:.7g}" for number in numbers).encode()).hexdigest()


def isolated(system: openmm.System) -> bool:
    """Whether moving or turning the whole System is known to leave its energy unchanged."""
    fixed = any(mass == 0 and not system.isVirtualSite(index) for index, mass in enumerate(masses_of(system)))
    return not fixed and not system.usesPeriodicBoundaryConditions() and all(map(_internal, system.getForces()))


def _internal(force: openmm.Force) -> bool:
    if isinstance(force, openmm.CustomCVForce):
        return all(_internal(force.getCollectiveVariable(i)) for i in range(force.getNumCollectiveVariables()))
    if isinstance(force, openmm.CustomCompoundBondForce | openmm.CustomCentroidBondForce):
        return not re.search(r"\b[xyz]\d+\b", force.getEnergyFunction())
    if isinstance(force, openmm.CustomGBForce):
        expressions = [force.getComputedValueParameters(i)[1] for i in range(force.getNumComputedValues())]
        expressions += [force.getEnergyTermParameters(i)[0] for i in range(force.getNumEnergyTerms())]
        return not re.search(r"\b[xyz]\b", ";".join(expressions))
    return type(force).__name__ in _INTERNAL.split() or type(force).__name__.startswith("Amoeba")


def independent_particles(system: openmm.System) -> bool:
    """Whether the System is only particles in external potentials, as a model potential is."""
    return (
        all(isinstance(force, openmm.CustomExternalForce) for force in system.getForces())
        and not system.usesPeriodicBoundaryConditions()
        and not system.getNumConstraints()
        and not any(system.isVirtualSite(index) for index in range(system.getNumParticles()))
    )


def self_contained(system: openmm.System, xml: str) -> bool:
    """Whether a process that imports only OpenMM can load the System from its XML."""
    plugged_in = any(type(force) is openmm.Force for force in system.getForces())  # OpenMM knows no class for these
    return not plugged_in and "PythonForce" not in xml
