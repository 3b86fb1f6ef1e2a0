"""An OpenMM System and its structures, from force-field files, a prmtop or System XML."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.systems import box_of, constraints_of, plain, prepared
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.connectivity import separations
from openmm_bridge.inputs.impropers import readable_by_openmm, with_torsions_of
from openmm_bridge.inputs.matching import ADD_HYDROGENS, match_atoms, match_handedness
from openmm_bridge.inputs.readers import read_prmtop, read_structure
from openmm_bridge.inputs.schema import SystemTable
from openmm_bridge.inputs.settings import PERIODIC, openmm_constant, system_arguments, with_defaults
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.inputs.xml_files import ForceFieldFile, find_forcefield_files, load_forcefield, read_system
from openmm_bridge.units import nanometers

_STIFF_BOND = 5e4  # kJ/mol/nm²: chemical bonds are stiffer, and restraints softer
_SOLVENT_KEYS = ("salt", "solute_dielectric", "solvent_dielectric")


@dataclass(frozen=True)
class Model:
    """A System with the structures it was asked for, the first of which is the start."""

    system: openmm.System
    topology: app.Topology
    positions: list[Array]  # of each structure, in the System's order
    start: Structure  # as its file lists it, which is how a job names atoms
    particles: dict[int, int]  # from an index in the start file to the System's
    table: SystemTable  # with its defaults
    forcefield: Sequence[ForceFieldFile] = ()
    notes: list[str] = field(default_factory=list)
    former_system: openmm.System | None = None  # with the impropers of the sorted atoms, if those differ


def _aligned(reference: Structure, structures: Sequence[Structure], periodic: bool) -> tuple[list[Array], list[int]]:
    """Each structure's positions in the order of `reference`, and that order as indices in the first structure."""
    orders = [match_atoms(reference, structure) for structure in structures]
    start, *others = (structure.reordered(order) for structure, order in zip(structures, orders, strict=True))
    box = start.box if periodic else None
    for other in others:
        if box is not None and other.box is not None and not np.allclose(box, other.box, atol=1e-3):
            raise InputError(
                f"{start.path} and {other.path} have different periodic boxes. "
                "Paths run at constant volume: equilibrate both structures in one box."
            )
    return [start.positions, *(match_handedness(start, other, box) for other in others)], orders[0]


def _template_fault(forcefield: app.ForceField, topology: app.Topology, start: Structure, detail: str) -> InputError:
    if "non-identical" in detail or not (unmatched := forcefield.getUnmatchedResidues(topology)):
        return InputError(f"OpenMM cannot build a System for {start.path}: {detail}")
    residue, members = list(start.residues.items())[unmatched[0].index]
    if any(start.atoms[i].is_heavy for i in members[1:]) and not any(start.atoms[i].is_hydrogen for i in members):
        return InputError(f"In {start.path}, {residue} has no hydrogens. {ADD_HYDROGENS}")
    if residue.is_water and len(members) < 3:
        fix = f"Remove the water. Or: {ADD_HYDROGENS}"
    elif residue.is_water or len(members) == 1:
        fix = 'Add a file for water and ions to forcefield, such as "amber14/tip3p.xml".'
    elif residue.name in (*app.PDBFile._standardResidues, "ACE", "NME"):
        fix = f"Check that the force field covers it, and that the residue and its chain are complete. {ADD_HYDROGENS}"
    else:
        fix = "Add a force-field file with its parameters, or give the system as a prmtop or as System XML."
    # OpenMM counts residues by position, which would contradict the file's number; the rest is its diagnosis.
    diagnosis = detail.partition(").")[2].partition("For more information")[0].split()
    return InputError(" ".join([f"The force field has no template for {residue} in {start.path}.", *diagnosis, fix]))


def _parameterized(
    forcefield: app.ForceField, topology: app.Topology, positions: list[Array], arguments: dict[str, Any]
) -> tuple[openmm.System, app.Topology, list[Array]]:
    """The System, after adding any virtual sites that the templates ask for at the end of their residues."""
    try:
        return forcefield.createSystem(topology, **arguments), topology, positions
    except ValueError as error:
        if "No template found" not in str(error):
            raise
    modellers = [app.Modeller(topology, [openmm.Vec3(*r) for r in x.tolist()] * unit.nanometer) for x in positions]
    for modeller in modellers:
        modeller.addExtraParticles(forcefield)
    topology = modellers[0].topology
    return forcefield.createSystem(topology, **arguments), topology, [nanometers(each.positions) for each in modellers]


def _as_listed(
    system: openmm.System,
    topology: app.Topology,
    start: Structure,
    forcefield: app.ForceField,
    arguments: dict[str, Any],
) -> openmm.System:
    """`system`, which holds the atoms of `start` in their canonical order, with the torsions of the file's order."""
    order = [index for index, atom in enumerate(start.atoms) if atom.element]
    canonical = [index for index in start.canonical_order if start.atoms[index].element]
    if order == canonical or not readable_by_openmm(start):
        return system
    listing = replace(start.reordered(order), box=box_of(system))
    listed, listed_topology, _ = _parameterized(forcefield, listing.topology(), [listing.positions], arguments)
    real = dict(zip(canonical, (atom.index for atom in topology.atoms() if atom.element), strict=True))
    place_of = dict(
        zip((atom for atom in listed_topology.atoms() if atom.element), (real[i] for i in order), strict=True)
    )
    atoms = list(topology.atoms())
    places = []
    for residue in listed_topology.residues():
        members = list(residue.atoms())
        own = atoms[place_of[members[0]]].residue
        extra = {atom.name: atom.index for atom in own.atoms() if not atom.element}
        places += [place_of[atom] if atom.element else extra[atom.name] for atom in members]
    return with_torsions_of(system, listed, places)


def _from_forcefield(table: SystemTable, folder: Path, paths: Sequence[Path], temperature: float) -> Model:
    solvent = [f"implicit/{table.implicit_solvent}.xml"] if table.implicit_solvent else []
    files = find_forcefield_files([*(table.forcefield or ()), *solvent], folder)
    structures = [read_structure(path) for path in paths]
    start = structures[0]
    table = with_defaults(table, start, any(file.name.startswith("implicit/") for file in files))
    periodic, arguments = table.nonbonded in PERIODIC, system_arguments(table, start, temperature)

    # Extra particles are the force field's to place, so a file may hold them or not.
    real = [[i for i in each.canonical_order if each.atoms[i].element] for each in structures]
    structures = [each.reordered(order) for each, order in zip(structures, real, strict=True)]
    positions, _ = _aligned(structures[0], structures, periodic)
    topology = replace(structures[0], box=start.box if periodic else None).topology()
    forcefield = load_forcefield(*files)
    try:
        system, topology, positions = _parameterized(forcefield, topology, positions, arguments)
    except Exception as error:  # OpenMM raises every type here
        if "was never used" in str(error) and (keys := table.given(*_SOLVENT_KEYS)):
            raise InputError(f'system.{keys[0]} needs an implicit solvent, such as "implicit/obc2.xml".') from error
        raise _template_fault(forcefield, topology, structures[0], str(error)) from error
    particles = dict(zip(real[0], (atom.index for atom in topology.atoms() if atom.element), strict=True))
    listed = _as_listed(system, topology, start, forcefield, arguments)
    former = None if listed is system else system
    return Model(listed, topology, positions, start, particles, table, files, former_system=former)


def _in_fixed_order(
    system: openmm.System, reference: Structure, structures: Sequence[Structure], table: SystemTable
) -> Model:
    """The model of a System whose particles are the atoms of `reference`, in that order."""
    box = box_of(system)
    positions, order = _aligned(reference, structures, box is not None)
    topology = replace(structures[0].reordered(order), box=box).topology()
    return Model(system, topology, positions, structures[0], {old: new for new, old in enumerate(order)}, table)


def _from_prmtop(table: SystemTable, path: Path, paths: Sequence[Path], temperature: float) -> Model:
    file, reference = read_prmtop(path)
    structures = [read_structure(each, reference) for each in paths]
    start = structures[0] if structures[0].box is not None else replace(structures[0], box=reference.box)
    if not table.implicit_solvent and (keys := table.given(*_SOLVENT_KEYS)):
        raise InputError(f'system.{keys[0]} needs an implicit solvent, such as implicit_solvent = "obc2".')
    table = with_defaults(table, start, table.implicit_solvent is not None)
    arguments = system_arguments(table, start, temperature)
    try:
        system = file.createSystem(implicitSolvent=openmm_constant(table.implicit_solvent or "none"), **arguments)
    except Exception as error:  # OpenMM raises every type here
        raise InputError(f"OpenMM cannot build a System from {path}: {error}") from error
    if table.nonbonded in PERIODIC:
        system.setDefaultPeriodicBoxVectors(*np.array(start.box).tolist())
    return _in_fixed_order(system, reference, structures, table)


def _held_lengths(system: openmm.System) -> dict[tuple[int, int], float]:
    """The distances that constraints and stiff bonds hold, in nm."""
    terms = constraints_of(system)
    for force in system.getForces():
        if isinstance(force, openmm.HarmonicBondForce):
            bonds = (plain(force.getBondParameters(index)) for index in range(force.getNumBonds()))
            terms += [(i, j, length) for i, j, length, stiffness in bonds if stiffness > _STIFF_BOND]
    return {(i, j): length for i, j, length in terms}


def _from_xml(table: SystemTable, path: Path, paths: Sequence[Path]) -> Model:
    system, structures = read_system(path), [read_structure(each) for each in paths]
    box = box_of(system)
    for each in structures:
        if len(each.atoms) != system.getNumParticles():
            raise InputError(f"{each.path} has {len(each.atoms)} atoms, but {path} has {system.getNumParticles()}.")
        if box is not None and each.box is not None and not np.allclose(each.box, box, atol=1e-3):
            raise InputError(
                f"{each.path} and {path} have different periodic boxes: "
                "call setDefaultPeriodicBoxVectors with the structures' box before saving the System."
            )

    # A System has no atom names. They come from a structure whose listing agrees with the System's bond lengths.
    held = _held_lengths(system)
    pairs, lengths = np.array(list(held), int).reshape(-1, 2), np.array(list(held.values()))
    strains = [abs(np.linalg.norm(separations(each.positions, pairs, box), axis=1) - lengths) for each in structures]
    fitting = [each for each, strain in zip(structures, strains, strict=True) if (strain <= 0.25 * lengths).all()]
    if not fitting:
        first, second = (structures[0].atoms[index] for index in pairs[strains[0].argmax()])
        raise InputError(
            f"{structures[0].path} does not list its atoms in the order of {path}, which would bond {first} to "
            f"{second}. A System has no atom names: use the file it was built from as one of the structures."
        )
    model = _in_fixed_order(system, fitting[0], structures, table)

    # Bonds that no distance rule finds, such as those to metals or between beads, still hold molecules together.
    molecules, atoms = nx.utils.UnionFind(), list(model.topology.atoms())
    for bond in fitting[0].graph.edges:
        molecules.union(*bond)
    for i, j in sorted(held, key=held.__getitem__):
        if molecules[i] != molecules[j]:
            molecules.union(i, j)
            model.topology.addBond(atoms[i], atoms[j])
    return model


def build_model(table: SystemTable, folder: Path, paths: Sequence[Path], temperature: float) -> Model:
    """Read the structures at `paths` and make their System. The table's own files are relative to `folder`."""
    if table.xml is not None:
        model = _from_xml(table, folder / table.xml, paths)
    elif table.prmtop is not None:
        model = _from_prmtop(table, folder / table.prmtop, paths, temperature)
    else:
        model = _from_forcefield(table, folder, paths, temperature)
    forces = model.system.getForces()
    if table.xml is None and sum(isinstance(f, openmm.GBSAOBCForce | openmm.CustomGBForce) for f in forces) > 1:
        raise InputError("[system] names two implicit solvents, whose energies would add up: keep one.")
    system, notes = prepared(model.system)
    if model.start.box is not None and not system.usesPeriodicBoundaryConditions():
        notes.append(f"The box (CRYST1) of {model.start.path.name} is ignored: the system is not periodic.")
    if not system.usesPeriodicBoundaryConditions() and any(residue.is_water for residue in model.start.residues):
        notes.append("The water has no periodic box, so it is a droplet in vacuum.")
    former = None if model.former_system is None else prepared(model.former_system)[0]
    return replace(model, system=system, notes=notes, former_system=former)
