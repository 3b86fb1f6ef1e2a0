"""Torsion terms as OpenMM builds them from the user's own file.

Many force fields order an improper's atoms by their indices, so sorting a file's atoms would change its energy.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import openmm

from openmm_bridge.dynamics.systems import plain
from openmm_bridge.inputs.structure import Structure

_TorsionForce = openmm.PeriodicTorsionForce | openmm.RBTorsionForce | openmm.CustomTorsionForce
Term = tuple[Any, ...]  # four atoms, then parameters


def readable_by_openmm(structure: Structure) -> bool:
    """Whether each residue's atoms are listed together, and a chain from its N terminus on."""
    runs = [residue for residue, _ in groupby(atom.residue for atom in structure.atoms)]
    if len(runs) != len(structure.residues):
        return False
    place = {residue: index for index, residue in enumerate(runs)}
    for first, second in structure.graph.edges:
        ends = {atom.name: place[atom.residue] for atom in (structure.atoms[first], structure.atoms[second])}
        if ends.keys() == {"C", "N"} and ends["C"] == ends["N"] + 1:
            return False
    return True


def _terms(force: Any, places: Sequence[int]) -> list[Term]:
    rows = (plain(force.getTorsionParameters(index)) for index in range(force.getNumTorsions()))
    return [(*(places[atom] for atom in row[:4]), *row[4:]) for row in rows]


def _counted(terms: list[Term]) -> Counter[Term]:
    """A torsion is the same read from either end."""
    return Counter((*min(term[:4], term[3::-1]), *term[4:]) for term in terms)


def with_torsions_of(system: openmm.System, listed: openmm.System, places: Sequence[int]) -> openmm.System:
    """`system` with the torsions of `listed`, whose particle i is its particle places[i].

    This is `system` itself if they agree, and otherwise a copy.
    """
    result = system
    for index, (own, other) in enumerate(zip(system.getForces(), listed.getForces(), strict=True)):
        if not isinstance(own, _TorsionForce):
            continue
        wanted = _terms(other, places)
        if _counted(wanted) == _counted(_terms(own, range(len(places)))):
            continue
        if result is system:
            result = copy.deepcopy(system)
        for number, term in enumerate(wanted):
            result.getForce(index).setTorsionParameters(number, *term)
    return result
