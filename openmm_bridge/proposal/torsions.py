"""The torsions that can tell two conformers apart, under the names that people use."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import networkx as nx
import numpy as np
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.inputs.matching import exchange
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.chemistry import LARGEST_SMALL_RING, Molecule
from openmm_bridge.molecule.peptides import peptide_torsions
from openmm_bridge.molecule.rotors import Quartet

_PYRAMIDAL = np.radians(140)  # an improper torsion is 180° at a flat atom, and 120° at an amine


class Kind(Enum):
    ROTOR = auto()  # about a rotatable bond
    SMALL_RING = auto()
    MACROCYCLE = auto()
    SYMMETRIC = auto()  # about a rotatable bond to a group with like sides, such as methyl, phenyl or NMe₂
    INVERSION = auto()  # the improper torsion of a pyramidal atom


@dataclass(frozen=True)
class Candidate:
    name: str
    atoms: Quartet
    kind: Kind
    stiff: bool = False  # it has cis and trans isomers
    light: bool = False  # it moves only hydrogens
    rings: frozenset[tuple[int, ...]] = frozenset()  # that hold its bond

    @property
    def bond(self) -> tuple[int, int]:
        return min(self.atoms[1:3]), max(self.atoms[1:3])

    @property
    def shapes(self) -> bool:
        """Whether a change in it always leads to another conformer."""
        return self.kind not in (Kind.SYMMETRIC, Kind.INVERSION)

    @property
    def in_side_chain(self) -> bool:
        return self.name.startswith("chi")


def _turns_into_itself(graph: nx.Graph, elements: list[app.Element | None], near: int, centre: int) -> bool:
    """Whether all branches of `centre` that lead away from `near` are alike, as in phenyl, carboxylate or methyl."""
    branches = sorted(set(graph[centre]) - {near})
    return len(branches) > 1 and all(exchange(graph, elements, centre, *pair) for pair in itertools.pairwise(branches))


def _of_rotors(molecule: Molecule, atoms: list[app.Atom]) -> Iterator[Candidate]:
    elements = [atom.element for atom in atoms]
    for rotor in molecule.rotors:
        j, k = rotor.bond
        # The ends of an alkyne are no neighbours, so each looks back along the bond that leads to the other.
        way = nx.shortest_path(molecule.graph, j, k)
        symmetric = any(_turns_into_itself(molecule.graph, elements, *end) for end in ((way[1], j), (way[-2], k)))
        kind = Kind.SYMMETRIC if symmetric else Kind.ROTOR
        yield Candidate(f"{atoms[j].name}_{atoms[k].name}", rotor.atoms, kind, rotor.stiff, rotor.light)


def _of_rings(molecule: Molecule, atoms: list[app.Atom], structures: Array) -> Iterator[Candidate]:
    """One torsion for each ring bond that lies in no flat ring."""
    puckered = [ring for ring in molecule.rings if not molecule.is_flat(ring, structures)]
    for bond, quartet in molecule.ring_torsions.items():
        holders = [ring for ring in puckered if bond <= set(ring)]
        if any(set(quartet) <= set(ring) for ring in holders):
            j, k = sorted(bond)
            kind = Kind.SMALL_RING if len(holders[0]) <= LARGEST_SMALL_RING else Kind.MACROCYCLE
            stiff = quartet in molecule.stiff_torsions
            rings = frozenset(
                ring for ring in holders if (len(ring) <= LARGEST_SMALL_RING) == (kind is Kind.SMALL_RING)
            )
            yield Candidate(f"{atoms[j].name}_{atoms[k].name}", quartet, kind, stiff, rings=rings)


def _of_inversions(molecule: Molecule, atoms: list[app.Atom], structures: Array) -> Iterator[Candidate]:
    """The improper torsion of each three-bonded atom that points one way in one structure, and back in the other."""
    for centre, quartet in molecule.trigonal.items():
        first, second = (dihedral(x, quartet) for x in structures)
        if first * second < 0 and max(abs(first), abs(second)) < _PYRAMIDAL:
            light = sum(atoms[i].element is app.element.hydrogen for i in quartet) > 1
            yield Candidate(f"inversion_{atoms[centre].name}", quartet, Kind.INVERSION, light=light)


def candidate_torsions(molecule: Molecule, topology: app.Topology, structures: Array) -> list[Candidate]:
    """Every torsion in which two structures of whole molecules may differ, each with a name of its own."""
    atoms = list(topology.atoms())
    known = {frozenset(quartet[1:3]): (name, quartet) for quartet, name in peptide_torsions(topology).items()}
    found = [
        *_of_rotors(molecule, atoms),
        *_of_rings(molecule, atoms, structures),
        *_of_inversions(molecule, atoms, structures),
    ]
    candidates: dict[str, Candidate] = {}
    for candidate in sorted(found, key=lambda each: each.kind is not Kind.ROTOR):
        name, quartet = candidate.name, candidate.atoms
        if candidate.kind not in (Kind.SMALL_RING, Kind.INVERSION):
            name, quartet = known.get(frozenset(candidate.bond), (name, quartet))
        while name in candidates:
            name = f"{name}_{candidate.bond[0]}"
        candidates[name] = replace(candidate, name=name, atoms=quartet)
    return list(candidates.values())
