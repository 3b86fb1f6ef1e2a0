"""A model from force-field files, whose templates must fit the structure's residues."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.systems import box_of
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.impropers import readable_by_openmm, with_torsions_of
from openmm_bridge.inputs.matching import ADD_HYDROGENS, refuse_loose_hydrogens
from openmm_bridge.inputs.model import Model, Recipe, aligned
from openmm_bridge.inputs.peptides import in_residues
from openmm_bridge.inputs.schema import CONTINUUM, SystemTable
from openmm_bridge.inputs.settings import PERIODIC, system_arguments, with_defaults
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.inputs.xml_files import find_forcefield_files, load_forcefield
from openmm_bridge.units import nanometers


class _NoFit(InputError):
    """OpenMM found no template for a residue, or several."""


def _template_fault(forcefield: app.ForceField, topology: app.Topology, start: Structure, detail: str) -> _NoFit:
    refuse_loose_hydrogens(start)
    if "non-identical" in detail or not (unmatched := forcefield.getUnmatchedResidues(topology)):
        return _NoFit(f"OpenMM cannot build a System for {start.path}: {detail}")
    residue, members = list(start.residues.items())[unmatched[0].index]
    if any(start.atoms[i].is_heavy for i in members[1:]) and not any(start.atoms[i].is_hydrogen for i in members):
        return _NoFit(f"In {start.path}, {residue} has no hydrogens. {ADD_HYDROGENS}")
    if residue.is_water and len(members) < 3:
        fix = f"Remove the water. Or: {ADD_HYDROGENS}"
    elif residue.is_water or len(members) == 1:
        fix = 'Add a file for water and ions to forcefield, such as "amber14/tip3p.xml".'
    elif residue.name in (*app.PDBFile._standardResidues, "ACE", "NME"):
        fix = f"Check that the force field covers it, and that the residue and its chain are complete. {ADD_HYDROGENS}"
    else:
        fix = "Add a force-field file with its parameters, or name a SMIRNOFF force field such as openff-2.2.1."
    # OpenMM counts residues by position, which would contradict the file's number; the rest is its diagnosis.
    diagnosis = detail.partition(").")[2].partition("For more information")[0].split()
    return _NoFit(" ".join([f"The force field has no template for {residue} in {start.path}.", *diagnosis, fix]))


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


def _fitted(forcefield: app.ForceField, structures: Sequence[Structure], table: SystemTable, recipe: Recipe) -> Model:
    start = structures[0]
    periodic, arguments = table.nonbonded in PERIODIC, system_arguments(table, start, recipe.temperature)

    # Extra particles are the force field's to place, so a file may hold them or not.
    real = [[i for i in each.canonical_order if each.atoms[i].element] for each in structures]
    structures = [each.reordered(own) for each, own in zip(structures, real, strict=True)]
    positions, _, notes = aligned(structures[0], structures, periodic, recipe.mend)
    topology = replace(structures[0], box=start.box if periodic else None).topology()
    try:
        system, topology, positions = _parameterized(forcefield, topology, positions, arguments)
    except Exception as error:  # OpenMM raises every type here
        if "was never used" in str(error) and (keys := table.given(*CONTINUUM[1:])):
            raise InputError(f'system.{keys[0]} needs an implicit solvent, such as "implicit/obc2.xml".') from error
        raise _template_fault(forcefield, topology, structures[0], str(error)) from error
    particles = dict(zip(real[0], (atom.index for atom in topology.atoms() if atom.element), strict=True))
    listed = _as_listed(system, topology, start, forcefield, arguments)
    former = None if listed is system else system
    return Model(listed, topology, positions, start, particles, table, mended=notes, former_system=former)


def from_forcefield(recipe: Recipe) -> Model:
    """A peptide that fits no templates as its file has it is tried again in standard residues and caps."""
    solvent = [f"implicit/{recipe.table.implicit_solvent}.xml"] if recipe.table.implicit_solvent else []
    files = find_forcefield_files([*(recipe.table.forcefield or ()), *solvent], recipe.folder)
    start, *others = recipe.read()
    table = with_defaults(recipe.table, start, any(file.name.startswith("implicit/") for file in files))
    try:
        model = _fitted(load_forcefield(*files), [start, *others], table, recipe)
    except _NoFit as fault:
        if (peptide := in_residues(start)) is None:
            raise
        try:
            model = _fitted(load_forcefield(*files, caps=True), [peptide, *others], table, recipe)
        except _NoFit:
            raise fault from None
    return replace(model, start=start, forcefield=files)
