"""Rotatable bonds, from the bond graph."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array

STIFF_BARRIER = 35.0  # kJ/mol in a bond's own torsion terms: amides, esters and double bonds have more


@dataclass(frozen=True)
class Rotor:
    """A bond outside any ring, with further atoms on both ends."""

    atoms: tuple[int, int, int, int]  # a torsion about it, through the heaviest branches
    side: frozenset[int]  # the atoms that turn with atoms[2] and atoms[3]
    stiff: bool  # it stays in its isomer far longer than single bonds stay in theirs
    light: bool  # one side is only hydrogens
    symmetric: bool  # one side is three like atoms, so turning it leads nowhere new

    @property
    def bond(self) -> tuple[int, int]:
        return self.atoms[1], self.atoms[2]

    def turns(self, torsion: Sequence[int]) -> bool:
        """Whether a torsion's four atoms measure the turn of this bond."""
        return set(torsion[1:3]) == set(self.bond) and (torsion[0] in self.side) != (torsion[3] in self.side)


def bond_graph(topology: app.Topology) -> nx.Graph:
    graph = nx.Graph()
    graph.add_nodes_from(range(topology.getNumAtoms()))
    graph.add_edges_from((first.index, second.index) for first, second in topology.bonds())
    return graph


def _torsion_barriers(system: openmm.System) -> dict[frozenset[int], float]:
    """The height of each bond's two-fold terms, which are what keeps a bond planar."""
    barriers: dict[frozenset[int], float] = defaultdict(float)
    for force in system.getForces():
        if isinstance(force, openmm.PeriodicTorsionForce):
            for index in range(force.getNumTorsions()):
                _, j, k, _, periodicity, phase, height = force.getTorsionParameters(index)
                if periodicity == 2:
                    height = height.value_in_unit(unit.kilojoule_per_mole)
                    barriers[frozenset((j, k))] -= 2 * height * np.cos(phase.value_in_unit(unit.radian))
    return barriers


def beyond(graph: nx.Graph, near: int, far: int) -> set[int]:
    """The atoms on the far side of a bond."""
    return nx.node_connected_component(nx.restricted_view(graph, [], [(near, far)]), far)


def find_rotors(topology: app.Topology, system: openmm.System) -> list[Rotor]:
    """Every rotatable bond, in the order of its atoms."""
    graph, barriers = bond_graph(topology), _torsion_barriers(system)
    numbers = [atom.element.atomic_number if atom.element else 0 for atom in topology.atoms()]

    def bulk(centre: int, branch: int) -> tuple[int, int]:
        return sum(numbers[atom] for atom in beyond(graph, centre, branch)), -branch

    def is_amide(carbon: int, nitrogen: int) -> bool:
        carbonyl = any(numbers[atom] == 8 and graph.degree[atom] == 1 for atom in graph[carbon])
        return carbonyl and (numbers[carbon], numbers[nitrogen]) == (6, 7)

    rotors = []
    inner = graph.subgraph(atom for atom in graph if graph.degree[atom] > 1)
    for j, k in sorted(sorted(bond) for bond in nx.bridges(nx.Graph(inner))):
        branches = [set(graph[j]) - {k}, set(graph[k]) - {j}]
        tips = [[numbers[atom] for atom in group] for group in branches if all(graph.degree[a] == 1 for a in group)]
        first, last = max(branches[0], key=lambda a: bulk(j, a)), max(branches[1], key=lambda a: bulk(k, a))
        rotors.append(
            Rotor(
                atoms=(first, j, k, last),
                side=frozenset(beyond(graph, j, k)),
                stiff=barriers[frozenset((j, k))] > STIFF_BARRIER or is_amide(j, k) or is_amide(k, j),
                light=any(max(tip) <= 1 for tip in tips),
                symmetric=any(len(tip) == 3 and len(set(tip)) == 1 for tip in tips),
            )
        )
    return rotors


def rotor_tables(rotors: Sequence[Rotor], atoms: Array) -> tuple[Array, Array]:
    """The bonds and turning sides in the form that the kernels take, numbered within the sorted `atoms`."""
    bonds = np.searchsorted(atoms, np.array([rotor.bond for rotor in rotors], np.int64).reshape(-1, 2))
    sides = np.array([np.isin(atoms, list(rotor.side)) for rotor in rotors], bool).reshape(len(rotors), len(atoms))
    return bonds, sides
