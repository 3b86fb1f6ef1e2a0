"""A model from any source of parameters."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import openmm
from openmm import app

from openmm_bridge.dynamics.continuum import is_continuum
from openmm_bridge.dynamics.systems import box_of, constraints_of, plain, prepared
from openmm_bridge.errors import InputError
from openmm_bridge.inputs import smirnoff
from openmm_bridge.inputs.connectivity import separations
from openmm_bridge.inputs.locate import reading, unpacked
from openmm_bridge.inputs.matching import ADD_HYDROGENS, refuse_loose_hydrogens
from openmm_bridge.inputs.model import Model, Recipe, in_fixed_order, made_whole
from openmm_bridge.inputs.readers import atoms_of, is_solvated, read_structure
from openmm_bridge.inputs.rehousing import shares_box
from openmm_bridge.inputs.schema import CONTINUUM
from openmm_bridge.inputs.settings import PERIODIC, hydrogen_mass_of, openmm_constant, system_arguments, with_defaults
from openmm_bridge.inputs.solvents import DIELECTRICS, TIP3P, add_continuum, refuse_second_solvent, solvent_name
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.inputs.templates import from_forcefield
from openmm_bridge.inputs.water_box import in_water
from openmm_bridge.inputs.xml_files import read_system

_STIFF_BOND = 5e4  # kJ/mol/nm²: chemical bonds are stiffer, and restraints softer


def _from_parameter_file(recipe: Recipe, path: Path, topology: app.Topology, create: Callable[..., Any]) -> Model:
    """`create` makes the System from the arguments of createSystem, once `topology` has its box."""
    reference = atoms_of(topology, path)
    structures = recipe.read(reference)
    start = structures[0] if structures[0].box is not None else replace(structures[0], box=reference.box)
    table = with_defaults(recipe.table, start, recipe.table.implicit_solvent is not None)
    arguments = system_arguments(table, start, recipe.temperature)
    if table.nonbonded in PERIODIC:
        arguments["box"] = np.array(start.box).tolist()
    try:
        system = create(**arguments)
    except Exception as error:  # OpenMM raises every type here
        raise InputError(f"OpenMM cannot build a System from {path}: {error}") from error
    if "box" in arguments:
        system.setDefaultPeriodicBoxVectors(*arguments["box"])
    return in_fixed_order(system, reference, structures, replace(recipe, table=table))


def _from_prmtop(recipe: Recipe) -> Model:
    path, table = recipe.folder / str(recipe.table.prmtop), recipe.table
    if not table.implicit_solvent and (keys := table.given(*CONTINUUM)):
        raise InputError(f'system.{keys[0]} needs an implicit solvent, such as implicit_solvent = "obc2".')
    with reading(path, "Amber prmtop"), unpacked(path) as plain_file:
        file = app.AmberPrmtopFile(str(plain_file))

    def create(box: Any = None, **arguments: Any) -> openmm.System:
        return file.createSystem(implicitSolvent=openmm_constant(table.implicit_solvent or "none"), **arguments)

    return _from_parameter_file(recipe, path, file.topology, create)


def _kept_as_xml(model: Model, origin: str) -> Model:
    table = model.table.model_copy(update={"origin": model.table.origin or origin})
    return replace(model, table=table, saved_system=openmm.XmlSerializer.serialize(model.system))


def _from_top(recipe: Recipe) -> Model:
    path = recipe.folder / str(recipe.table.top)
    with reading(path, "GROMACS topology"):
        file = app.GromacsTopFile(str(path))

    def create(box: Any = None, **arguments: Any) -> openmm.System:
        if box:
            file.topology.setPeriodicBoxVectors([openmm.Vec3(*side) for side in box])
        return file.createSystem(**arguments)

    return _kept_as_xml(_from_parameter_file(recipe, path, file.topology, create), path.name)


def _from_psf(recipe: Recipe) -> Model:
    path = recipe.folder / str(recipe.table.psf)
    files = [recipe.folder / name for name in recipe.table.parameters or ()]
    with reading(path, "CHARMM psf"), unpacked(path) as plain_file:
        file = app.CharmmPsfFile(str(plain_file))
    with reading(next((each for each in files if not each.is_file()), files[0]), "CHARMM parameter"):
        parameters = app.CharmmParameterSet(*map(str, files))
    with reading(path, "CHARMM psf"):
        file.loadParameters(parameters)  # they tell the elements
        topology = file.topology

    def create(box: Any = None, **arguments: Any) -> openmm.System:
        if box:
            file.boxVectors = [openmm.Vec3(*side) for side in box] * openmm.unit.nanometer
        return file.createSystem(parameters, **arguments)

    origin = ", ".join(each.name for each in (path, *files))
    return _kept_as_xml(_from_parameter_file(recipe, path, topology, create), origin)


def chemistry_of(structure: Structure) -> Any:
    """RDKit's molecule of a structure, with the bond orders that its file states or else those that fit its atoms."""
    from openmm_bridge.inputs import small_molecules  # RDKit is slow to import

    molecule = structure.molecule
    if not small_molecules.has_bond_orders(structure.path):
        refuse_loose_hydrogens(structure)
        numbers = [atom.element.atomic_number if atom.element else 0 for atom in structure.atoms]
        bare = small_molecules.skeleton(numbers, structure.graph, made_whole(structure).positions)
        small_molecules.check_one_molecule(bare, structure.path)
        if (molecule := small_molecules.with_bond_orders(bare)) is None:
            raise InputError(f"No bond orders fit {structure.path}. Give it as an SDF or a SMILES. Or: {ADD_HYDROGENS}")
    small_molecules.check_one_molecule(molecule, structure.path)
    return small_molecules.with_oxo_groups(molecule)


def _from_smirnoff(recipe: Recipe) -> Model:
    if (name := smirnoff.smirnoff_name(str(recipe.table.smirnoff))) is None:
        raise InputError(f'smirnoff = {recipe.table.smirnoff!r} must name a force field, such as "{smirnoff.DEFAULT}".')
    structures = recipe.read()
    start, constraints = structures[0], recipe.table.constraints or "hbonds"
    system, topology = smirnoff.parametrised(chemistry_of(start), name, start.path.name), start.topology()
    smirnoff.constrain(system, topology, constraints)
    table = recipe.table.model_copy(update={"constraints": constraints})
    if table.hydrogen_mass is not None:
        smirnoff.repartition(system, topology, hydrogen_mass_of(table))
    model = in_fixed_order(system, start, structures, replace(recipe, table=table))
    return _kept_as_xml(model, smirnoff.in_words(name))


def _held_lengths(system: openmm.System) -> dict[tuple[int, int], float]:
    """The distances that constraints and stiff bonds hold, in nm."""
    terms = constraints_of(system)
    for force in system.getForces():
        if isinstance(force, openmm.HarmonicBondForce):
            bonds = (plain(force.getBondParameters(index)) for index in range(force.getNumBonds()))
            terms += [(i, j, length) for i, j, length, stiffness in bonds if stiffness > _STIFF_BOND]
    return {(i, j): length for i, j, length in terms}


def _from_xml(recipe: Recipe) -> Model:
    path = recipe.folder / str(recipe.table.xml)
    system = read_system(path)
    listing = [read_structure(recipe.folder / recipe.table.atoms)] if recipe.table.atoms else []
    structures = recipe.read(*listing)
    box = box_of(system)
    # The solute of a later structure can be put in the first one's solvent.
    for each in (*listing, *structures[: 1 if box is not None and is_solvated(structures[0]) else None]):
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
    candidates = listing or [each for each in structures if shares_box(structures[0], each) or box is None]
    vectors = (separations(each.positions, pairs, each.cell if box is None else box) for each in candidates)
    strains = [abs(np.linalg.norm(each, axis=1) - lengths) for each in vectors]
    fitting = [each for each, strain in zip(candidates, strains, strict=True) if (strain <= 0.25 * lengths).all()]
    if not fitting:
        first, second = (candidates[0].atoms[index] for index in pairs[strains[0].argmax()])
        raise InputError(
            f"{candidates[0].path} does not list its atoms in the order of {path}, which would bond {first} to "
            f"{second}. A System has no atom names: use the file it was built from as one of the structures."
        )
    model = in_fixed_order(system, fitting[0], structures, recipe)

    # Bonds that no distance rule finds, such as those to metals or between beads, still hold molecules together.
    molecules, atoms = nx.utils.UnionFind(), list(model.topology.atoms())
    for bond in fitting[0].graph.edges:
        molecules.union(*bond)
    for i, j in sorted(held, key=held.__getitem__):
        if molecules[i] != molecules[j]:
            molecules.union(i, j)
            model.topology.addBond(atoms[i], atoms[j])
    return model


_BUILDERS = {
    "forcefield": from_forcefield,
    "smirnoff": _from_smirnoff,
    "prmtop": _from_prmtop,
    "top": _from_top,
    "psf": _from_psf,
    "xml": _from_xml,
}


def build_model(recipe: Recipe) -> Model:
    """Read the structures and make their System."""
    table = recipe.table
    if table.solvent is not None:
        table = table.model_copy(update={"solvent": solvent_name(table.solvent)})
    if table.box is not None and table.solvent != TIP3P:
        raise InputError(f'system.box is the side of a box that is built, so it needs solvent = "{TIP3P}".')
    model = _BUILDERS[table.source](replace(recipe, table=table))
    if table.solvent is not None:
        refuse_second_solvent(model.system, table.solvent)
    if table.solvent == TIP3P:
        model = in_water(model, recipe.temperature)
    elif table.solvent in DIELECTRICS:
        for system in filter(None, (model.system, model.former_system)):
            add_continuum(system, model.topology, table.solvent)
    forces = model.system.getForces()
    if table.xml is None and sum(map(is_continuum, forces)) > 1:
        raise InputError("[system] names two implicit solvents, whose energies would add up: keep one.")
    system, notes = prepared(model.system)
    if model.start.box is not None and (table.solvent == TIP3P or not system.usesPeriodicBoundaryConditions()):
        reason = "another is built" if table.solvent == TIP3P else "the system is not periodic"
        notes.append(f"The box (CRYST1) of {model.start.path.name} is ignored: {reason}.")
    if not system.usesPeriodicBoundaryConditions() and any(residue.is_water for residue in model.start.residues):
        notes.append("The water has no periodic box, so it is a droplet in vacuum.")
    former = None if model.former_system is None else prepared(model.former_system)[0]
    return replace(model, system=system, notes=[*model.mended, *notes], former_system=former)
