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
class Hinge:
    """A rigid motion of one side of a bond: about the bond (i, j, −1), or in the plane of the angle (i, j, k)."""

    atoms: tuple[int, int, int]
    side: frozenset[int]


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

    @property
    def twist(self) -> "Hinge":
        return Hinge((*self.bond, -1), self.side)

    def hinge_of(self, atoms: Sequence[int]) -> "Hinge | None":
        """How this bond's sides move to change the torsion of four atoms or the angle of three, if they can."""
        if (atoms[0] in self.side) == (atoms[-1] in self.side):
            return None
        if len(atoms) == 4 and set(atoms[1:3]) == set(self.bond):
            return self.twist
        if len(atoms) == 3 and set(self.bond) in ({*atoms[:2]}, {*atoms[1:]}):
            return Hinge((atoms[0], atoms[1], atoms[2]), self.side)
        return None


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


def hinge_tables(hinges: Sequence[Hinge], atoms: Array) -> tuple[Array, Array]:
    """The hinges' atoms and sides in the form that the kernels take, numbered within the sorted `atoms`."""
    rows = np.array([hinge.atoms for hinge in hinges], np.int64).reshape(-1, 3)
    sides = np.array([np.isin(atoms, list(hinge.side)) for hinge in hinges], bool).reshape(len(hinges), len(atoms))
    return np.where(rows < 0, -1, np.searchsorted(atoms, rows)), sides
