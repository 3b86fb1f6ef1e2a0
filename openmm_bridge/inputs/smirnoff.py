"""Parameters for a small molecule, from the OpenFF toolkit."""

import re
import warnings
from typing import Any

import openmm
from openmm import app, unit

from openmm_bridge.cores import single_threaded_torch
from openmm_bridge.dynamics.systems import plain
from openmm_bridge.errors import InputError

DEFAULT = "openff-2.2.1"
CHARGE_MODEL = "openff-gnn-am1bcc-1.0.0.pt"
_NAME = re.compile(r"(?:openff|sage)(?:[_-]unconstrained)?-(\d[\w.-]*?)(?:\.offxml)?", re.IGNORECASE)
_NO_OPENFF = (
    "needs the OpenFF toolkit for its parameters, and only conda-forge has that. In a clone of openmm-bridge, run "
    "`make openff`, and then use .openff/bin/openmm-bridge. Or give parameters of your own with --forcefield."
)


def smirnoff_name(name: str) -> str | None:
    """The usual form of a name such as openff-2.2.1, or None if it is no such name."""
    return f"openff-{found[1].lower()}" if (found := _NAME.fullmatch(name.strip())) else None


def in_words(name: str) -> str:
    return f"OpenFF {'Sage ' * name.startswith('openff-2')}{name.removeprefix('openff-')} with NAGL charges"


def toolkit(source: object) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            import openff.toolkit
    except ImportError:
        raise InputError(f"{source} {_NO_OPENFF}") from None
    return openff.toolkit


def parametrised(molecule: Any, name: str, source: object) -> openmm.System:
    """The System of an RDKit molecule in vacuum, with its atoms in their order and no constraints."""
    openff, file = toolkit(source), name.replace("openff-", "openff_unconstrained-") + ".offxml"
    if file not in openff.get_available_force_fields():
        raise InputError(f"OpenFF has no force field {name}. The default is {DEFAULT}.")
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(0)
    try:
        with warnings.catch_warnings(action="ignore"), single_threaded_torch():
            own = openff.Molecule.from_rdkit(molecule, allow_undefined_stereo=True, hydrogens_are_explicit=True)
            openff.utils.nagl_wrapper.NAGLToolkitWrapper().assign_partial_charges(own, CHARGE_MODEL)
            return openff.ForceField(file).create_openmm_system(own.to_topology(), charge_from_molecules=[own])
    except Exception as error:  # the toolkit raises every type here
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{in_words(name)} does not cover {source}: {reason}") from error


def constrain(system: openmm.System, topology: app.Topology, constraints: str) -> None:
    """Hold the bonds to hydrogen at their lengths, or all bonds."""
    if constraints == "hangles":
        raise InputError('With a SMIRNOFF force field, constraints are "none", "hbonds" or "allbonds".')
    light = [atom.element is app.element.hydrogen for atom in topology.atoms()]
    index, bonds = next((n, f) for n, f in enumerate(system.getForces()) if isinstance(f, openmm.HarmonicBondForce))
    flexible = openmm.HarmonicBondForce()
    for i, j, length, stiffness in (plain(bonds.getBondParameters(n)) for n in range(bonds.getNumBonds())):
        if constraints == "allbonds" or (constraints == "hbonds" and (light[i] or light[j])):
            system.addConstraint(i, j, length)
        else:
            flexible.addBond(i, j, length, stiffness)
    system.removeForce(index)
    system.addForce(flexible)


def repartition(system: openmm.System, topology: app.Topology, hydrogen_mass: unit.Quantity) -> None:
    """Give each hydrogen this mass, at the cost of the atom that carries it."""
    for bond in topology.bonds():
        hydrogen, heavy = sorted(bond, key=lambda atom: atom.element.atomic_number)
        if hydrogen.element.atomic_number == 1 < heavy.element.atomic_number:
            gain = hydrogen_mass - system.getParticleMass(hydrogen.index)
            system.setParticleMass(hydrogen.index, hydrogen_mass)
            system.setParticleMass(heavy.index, system.getParticleMass(heavy.index) - gain)
