"""What a molecule's control reads and pushes along: the user's variables, then the soft ones beside them.

A change is cheaper when its neighbours give way too.
"""

from collections.abc import Sequence

import networkx as nx

from openmm_bridge.molecule.rotors import Quartet
from openmm_bridge.transition import Transition
from openmm_bridge.variables.elastic import MAX_ATOMS, stiffness_of
from openmm_bridge.variables.kinds import Angle, Torsion, Twist, Variable
from openmm_bridge.variables.soft import RIGID, SoftDirections
from openmm_bridge.variables.space import Space

ADDED_TORSIONS = 6
ADDED_ANGLES = 4


def _named(kind: type[Angle | Torsion], atoms: Sequence[int]) -> Variable:
    return kind(f"{kind.__name__.lower()} " + "-".join(map(str, atoms)), atoms)


def _defining_bonds(transition: Transition) -> set[frozenset[int]]:
    terms = (term for column in transition.limited for term in transition.space.variables[column].terms)
    return {frozenset(term.atoms[1:3]) for term in terms if len(term.atoms) == 4}


def _moving_rings(transition: Transition) -> list[tuple[int, ...]]:
    """The rings that hold the bond of a torsion that defines a state."""
    bonds = _defining_bonds(transition)
    return [ring for ring in transition.molecule.rings if any(bond <= set(ring) for bond in bonds)]


def _neighbours(transition: Transition) -> list[Quartet]:
    """The nearest other torsions, about rotatable bonds and in the rings that move."""
    molecule, variables = transition.molecule, transition.space.variables
    in_rings = {atom for ring in _moving_rings(transition) for atom in ring}
    torsions = [rotor.atoms for rotor in molecule.rotors if not rotor.light]
    torsions += [
        t for bond, t in molecule.ring_torsions.items() if bond <= in_rings and t not in molecule.stiff_torsions
    ]
    named = {frozenset(v.atoms[1:3]) for v in variables if isinstance(v, Torsion | Twist)}
    centres = {atom for v in variables for atom in (v.atoms[1:3] if isinstance(v, Torsion | Twist) else v.atoms)}
    bonds_away = nx.multi_source_dijkstra_path_length(transition.graph, centres)
    others = [atoms for atoms in torsions if frozenset(atoms[1:3]) not in named]
    return sorted(others, key=lambda atoms: bonds_away[atoms[1]] + bonds_away[atoms[2]])[:ADDED_TORSIONS]


def _bends(transition: Transition) -> list[tuple[int, ...]]:
    """The angles within the user's torsions about rotatable bonds, those that define states first."""
    variables, rotors = transition.space.variables, transition.molecule.rotors
    ordered = [variables[c] for c in sorted(range(len(variables)), key=lambda c: c not in transition.limited)]
    torsions = [
        tuple(v.atoms[:4])
        for v in ordered
        if isinstance(v, Torsion | Twist) and any(r.hinge_of(v.atoms[:4]) for r in rotors)
    ]
    angles = dict.fromkeys(min(three, three[::-1]) for atoms in torsions for three in (atoms[:3], atoms[1:]))
    return list(angles)[:ADDED_ANGLES]


def _puckers(transition: Transition) -> list[Quartet]:
    """How far from flat the three-bonded atoms are, on each bond whose torsion defines a state."""
    centres = {atom for bond in _defining_bonds(transition) for atom in bond}
    return [improper for centre, improper in sorted(transition.molecule.trigonal.items()) if centre in centres]


def steering(
    transition: Transition, added: Sequence[Sequence[int]] | None = None, elastic: bool | None = None
) -> SoftDirections:
    """The soft directions of the user's variables and of the `added` angles and torsions, given by their atoms.

    With `elastic`, what no turn of a bond moves gives way elastically. Both are chosen for the molecule by default.
    """
    molecule, masses = transition.molecule, transition.engine.masses
    if added is None:
        added = [*_neighbours(transition), *_bends(transition), *_puckers(transition)]
    if elastic is None:
        inverting = any(len(site) == 1 for site in transition.parting_sites)
        elastic = (inverting or bool(_moving_rings(transition))) and len(molecule.atoms) <= MAX_ATOMS
    variables = [*transition.space.variables, *(_named(Angle if len(a) == 3 else Torsion, a) for a in added)]
    stiffness = stiffness_of(molecule) if elastic else RIGID
    space = Space(variables, transition.box)
    return SoftDirections.choose(space, molecule.rotors, molecule.atoms, masses, transition.structures, stiffness)
