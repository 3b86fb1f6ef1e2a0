"""A System with its structures, and how the two are brought into one order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import openmm
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.systems import box_of
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.matching import match_atoms, match_handedness
from openmm_bridge.inputs.readers import is_solvated, read_structure
from openmm_bridge.inputs.rehousing import rehoused, shares_box
from openmm_bridge.inputs.schema import SystemTable
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.inputs.xml_files import ForceFieldFile
from openmm_bridge.molecule.graph import make_whole


@dataclass(frozen=True)
class Recipe:
    """What a model is built from. The table's files are relative to `folder`, and the first path is the start."""

    table: SystemTable
    folder: Path
    paths: Sequence[Path]
    temperature: float
    mend: bool = True  # False reads files as the run folders of format version 1 have them

    def read(self, reference: Structure | None = None) -> list[Structure]:
        return [read_structure(path, reference, self.mend) for path in self.paths]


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
    mended: Sequence[str] = ()  # notes on how the files were read
    notes: list[str] = field(default_factory=list)  # those and all others
    former_system: openmm.System | None = None  # with the impropers of the sorted atoms, if those differ
    saved_system: str | None = (
        None  # as XML, without a named solvent, if a run folder cannot hold what it was built from
    )


def made_whole(structure: Structure) -> Structure:
    """The structure with no molecule split across its cell."""
    whole = make_whole(structure.positions, structure.graph, structure.cell)
    if np.allclose(whole, structure.positions, atol=0.1):
        return structure
    note = f"{structure.path.name} is split across its cell, and is made whole."
    return replace(structure, positions=whole, notes=[*structure.notes, note])


def aligned(
    reference: Structure, structures: Sequence[Structure], periodic: bool, mend: bool
) -> tuple[list[Array], list[int], list[str]]:
    """Each structure's positions in the order of `reference`, that order as indices in the first, and notes."""
    if mend and not periodic:
        reference, *structures = map(made_whole, (reference, *structures))
    if periodic and is_solvated(first := structures[0]):
        structures = [each if shares_box(first, each) else rehoused(first, each) for each in structures]
    order = match_atoms(reference, structures[0])
    start = structures[0].reordered(order)
    others = [other.reordered(match_atoms(start, other)) for other in structures[1:]]
    box = start.box if periodic else None
    for other in others:
        if periodic and not shares_box(start, other):
            raise InputError(
                f"{start.path} and {other.path} have different periodic boxes. "
                "Paths run at constant volume: equilibrate both structures in one box."
            )
    positions = [start.positions, *(match_handedness(start, other, box) for other in others)]
    return positions, order, [note for structure in structures for note in structure.notes]


def in_fixed_order(
    system: openmm.System, reference: Structure, structures: Sequence[Structure], recipe: Recipe
) -> Model:
    """The model of a System whose particles are the atoms of `reference`, in that order."""
    box = box_of(system)
    positions, listed, notes = aligned(reference, structures, box is not None, recipe.mend)
    topology = replace(structures[0].reordered(listed), box=box).topology()
    particles = {old: new for new, old in enumerate(listed)}
    return Model(system, topology, positions, structures[0], particles, recipe.table, mended=notes)
