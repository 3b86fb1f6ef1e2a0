"""Structures that were solvated one by one, brought into the box and the solvent of the first."""

from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np

from openmm_bridge.inputs.matching import match_atoms
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.molecule.graph import make_whole
from openmm_bridge.molecule.packing import making_room, radii_of, superposed

FEWEST_MOLECULES = 20  # of one kind, that make a solvent


def _solvent(structure: Structure, with_ions: bool) -> list[list[int]]:
    """The atoms of each residue that is bonded to no other, and is of a common kind or else a lone ion."""
    counts = Counter(residue.name for residue in structure.residues)
    return [
        atoms
        for residue, atoms in structure.residues.items()
        if (counts[residue.name] >= FEWEST_MOLECULES or (with_ions and len(atoms) == 1))
        and not nx.node_boundary(structure.graph, atoms)
    ]


def _others(structure: Structure, solvent: list[list[int]]) -> list[int]:
    return sorted(set(range(len(structure.atoms))).difference(*solvent))


def shares_box(start: Structure, other: Structure) -> bool:
    """Whether both have as many atoms, and their boxes agree as far as they have one."""
    same_box = start.box is None or other.box is None or np.allclose(start.box, other.box, atol=1e-3)
    return same_box and len(start.atoms) == len(other.atoms)


def rehoused(start: Structure, other: Structure) -> Structure:
    """`start`, with its solute as `other` has it. Lone ions count as solvent, unless there is no other solute."""
    assert start.box is not None
    with_ions = bool(_others(start, _solvent(start, True)))
    solvent = _solvent(start, with_ions)
    own, theirs = _others(start, solvent), other.reordered(_others(other, _solvent(other, with_ions)))
    solute = start.reordered(own)
    conformer = make_whole(theirs.positions, theirs.graph, theirs.cell)[match_atoms(solute, theirs)]
    x = make_whole(start.positions, start.graph, start.box)
    if other.cell is not None:  # the molecules of a complex may lie in different images
        for atoms in map(sorted, nx.connected_components(solute.graph)):
            offset = conformer[atoms].mean(0) - conformer[0]
            conformer[atoms] -= np.round(offset @ np.linalg.inv(other.cell)) @ other.cell * (0 not in atoms)
    x[own] = superposed(conformer, x[own])
    radii = radii_of([atom.element.atomic_number if atom.element else 0 for atom in start.atoms])
    note = f"{other.path.name} has another box or amount of solvent, so its solute is put in that of {start.path.name}."
    return replace(
        start, path=other.path, positions=making_room(x, radii, solvent, start.box), notes=[*other.notes, note]
    )
