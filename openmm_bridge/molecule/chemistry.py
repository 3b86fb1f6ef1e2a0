"""A molecule's chemistry, perceived once from its bonds, its System and one structure."""

from collections.abc import Iterable
from functools import cached_property

import networkx as nx
import numpy as np
import openmm
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.barriers import dihedral, inversion_barrier, twofold_barriers
from openmm_bridge.molecule.graph import beyond, find_rings, particle_graph
from openmm_bridge.molecule.rotors import Quartet, Rotor

HYDROGEN, CARBON, NITROGEN, OXYGEN, PHOSPHORUS, SULFUR = 1, 6, 7, 8, 15, 16
STIFF_BARRIER = 35.0  # kJ/mol in a bond's own torsion terms: amides, esters and double bonds have more
STABLE_CENTRE = 80.0  # kJ/mol to flatten: such a centre lasts for seconds at room temperature, and an amine's does not
STRAIGHT = np.radians(160)  # a wider angle leaves a torsion through it undefined
DOUBLE_BOND = 0.138  # nm: double bonds between carbon and nitrogen atoms are shorter, and conjugated single ones longer
TETRAHEDRAL = 1.0  # six times the volume between the tips of four unit bonds: 3.1 if regular, 0 if square planar
PYRAMIDAL = 0.35  # the volume that the unit vectors of three bonds span: 0.77 at tetrahedral angles, 0 if flat
LARGEST_SMALL_RING = 8  # atoms: up to here, a ring changes its shape as a whole
FLAT = np.radians(20)  # no torsion of an aromatic ring is wider, even in a crowded molecule


def signed_volumes(x: Array, centres: Array) -> Array:
    """The handedness of each row of `centres`, shaped (frame, row), for whole molecules x shaped (frame, atom, 3).

    A row is four neighbours of an atom, or its three neighbours and then the atom itself.
    """
    first, second, third = (x[:, centres[:, corner]] - x[:, centres[:, 3]] for corner in range(3))
    return (np.cross(first, second) * third).sum(2)


class Molecule:
    """The solute of a System: every molecule that holds one of the atoms `touched`, or all of them by default.

    `positions` is a structure in which molecules are whole.
    """

    def __init__(
        self, topology: app.Topology, system: openmm.System, positions: Array, touched: Iterable[int] | None = None
    ) -> None:
        self.system, self.positions = system, positions
        self.numbers = [atom.element.atomic_number if atom.element else 0 for atom in topology.atoms()]
        self._with_sites = particle_graph(topology, system)
        solute: set[int] = set()
        for atom in self._with_sites if touched is None else touched:
            if atom not in solute:
                solute |= self.component(atom)
        self.atoms = np.array(sorted(solute))
        real = [atom for atom in sorted(solute) if not system.isVirtualSite(atom)]
        self.graph = nx.Graph(self._with_sites.subgraph(real))

    def component(self, atom: int) -> set[int]:
        """The particles of the molecule that holds `atom`, with its virtual sites."""
        return nx.node_connected_component(self._with_sites, atom)

    @cached_property
    def rings(self) -> list[tuple[int, ...]]:
        """The smallest rings, each with its atoms in order."""
        return find_rings(self.graph)

    @cached_property
    def ring_torsions(self) -> dict[frozenset[int], Quartet]:
        """For each bond in a ring of four or more atoms, the torsion about it along its smallest ring."""
        torsions: dict[frozenset[int], Quartet] = {}
        for ring in self.rings:
            bent = [atom for atom in ring if atom not in self.straight]
            for index in range(len(bent) if len(bent) > 3 else 0):
                i, j, k, m = (bent[index - offset] for offset in (3, 2, 1, 0))
                torsions.setdefault(frozenset((j, k)), (i, j, k, m))
        return torsions

    @cached_property
    def straight(self) -> frozenset[int]:
        """The atoms whose two bonds lie in line, as in a nitrile, an alkyne or an azide."""
        pairs = (atom for atom in self.graph if self.graph.degree[atom] == 2)
        return frozenset(atom for atom in pairs if np.dot(*self._unit_bonds(atom)) < np.cos(STRAIGHT))

    def _unit_bonds(self, atom: int) -> Array:
        bonds = self.positions[sorted(self.graph[atom])] - self.positions[atom]
        return bonds / np.linalg.norm(bonds, axis=1, keepdims=True)

    def is_amide(self, j: int, k: int) -> bool:
        """Whether a bond joins a nitrogen to a carbonyl or thiocarbonyl group."""
        carbon, nitrogen = sorted((j, k), key=self.numbers.__getitem__)
        ends = (self.numbers[atom] for atom in self.graph[carbon] if self.graph.degree[atom] == 1)
        return (self.numbers[carbon], self.numbers[nitrogen]) == (CARBON, NITROGEN) and bool({OXYGEN, SULFUR} & {*ends})

    def is_double(self, j: int, k: int) -> bool:
        """Whether a bond is short, and joins two atoms that have a valence to spare."""
        spare = all((self.numbers[atom], self.graph.degree[atom]) in ((CARBON, 3), (NITROGEN, 2)) for atom in (j, k))
        return spare and bool(np.linalg.norm(self.positions[j] - self.positions[k]) < DOUBLE_BOND)

    def _past_straight(self, near: int, far: int) -> tuple[int, int]:
        """Follow a bond on through straight atoms, and return the last bond of the run."""
        while far in self.straight:
            near, far = far, next(atom for atom in self.graph[far] if atom != near)
        return near, far

    def _heaviest_branch(self, centre: int, branches: set[int]) -> int:
        weights = {atom: sum(self.numbers[other] for other in beyond(self.graph, centre, atom)) for atom in branches}
        return max(branches, key=lambda atom: (weights[atom], self.numbers[atom], -atom))

    @cached_property
    def rotors(self) -> list[Rotor]:
        """Every rotatable bond, in the order of its atoms."""
        graph, numbers = self.graph, self.numbers
        found: dict[tuple[int, int], tuple[Quartet, frozenset[int], list[list[int]]]] = {}
        for one, other in sorted(map(sorted, nx.bridges(graph))):
            ends = sorted([self._past_straight(other, one), self._past_straight(one, other)], key=lambda bond: bond[1])
            (inside_j, j), (inside_k, k) = ends
            branches = set(graph[j]) - {inside_j}, set(graph[k]) - {inside_k}
            if all(branches):
                atoms = self._heaviest_branch(j, branches[0]), j, k, self._heaviest_branch(k, branches[1])
                tips = [[numbers[a] for a in group] for group in branches if all(graph.degree[a] == 1 for a in group)]
                found[j, k] = atoms, frozenset(beyond(self._with_sites, inside_k, k)), tips
        stiff = {bond for bond in found if self.is_amide(*bond) or self.is_double(*bond)}
        # A bond to a tetrahedral atom has no plane to keep.
        doubtful = [bond for bond in found if bond not in stiff and max(graph.degree[atom] for atom in bond) < 4]
        barriers = twofold_barriers(self.system, self.positions, [found[bond][:2] for bond in doubtful])
        stiff |= {bond for bond, barrier in zip(doubtful, barriers, strict=True) if barrier > STIFF_BARRIER}
        return [
            Rotor(
                atoms=atoms,
                side=side,
                stiff=bond in stiff,
                light=any(max(tip) <= HYDROGEN for tip in tips),
                symmetric=any(len(tip) == 3 and len(set(tip)) == 1 for tip in tips),
            )
            for bond, (atoms, side, tips) in sorted(found.items())
        ]

    @cached_property
    def stiff_torsions(self) -> list[Quartet]:
        """A torsion about each bond that has cis and trans isomers: amides, double bonds and the like, in rings too."""
        in_rings = [
            atoms for bond, atoms in self.ring_torsions.items() if self.is_amide(*bond) or self.is_double(*bond)
        ]
        return [*(rotor.atoms for rotor in self.rotors if rotor.stiff), *in_rings]

    @cached_property
    def fixed_torsions(self) -> list[Quartet]:
        """Those of `stiff_torsions` whose other isomer is another compound: double bonds, and bonds of small rings."""
        small = [set(ring) for ring in self.rings if len(ring) <= LARGEST_SMALL_RING]
        return [
            atoms
            for atoms in self.stiff_torsions
            if self.is_double(*atoms[1:3]) or any(set(atoms[1:3]) <= ring for ring in small)
        ]

    def is_flat(self, ring: tuple[int, ...], structures: Array) -> bool:
        torsions = [atoms for atoms in self.ring_torsions.values() if set(atoms) <= set(ring)]
        return all(abs(dihedral(x, atoms)) < FLAT for atoms in torsions for x in structures)

    def is_pyramidal(self, centre: int) -> bool:
        """Whether an atom with three bonds lies well out of the plane of its neighbours."""
        return bool(abs(np.linalg.det(self._unit_bonds(centre))) > PYRAMIDAL)

    @cached_property
    def trigonal(self) -> dict[int, Quartet]:
        """For each atom with three bonds, an improper torsion that is 180° where it is flat."""
        centres = {atom: sorted(self.graph[atom]) for atom in self.graph if self.graph.degree[atom] == 3}
        return {centre: (a, b, centre, c) for centre, (a, b, c) in centres.items()}

    @cached_property
    def stereocentres(self) -> Array:
        """The atoms that no dynamics turns inside out, as rows for `signed_volumes`."""
        corners = {atom: self._unit_bonds(atom) for atom in self.graph if self.graph.degree[atom] == 4}
        volumes = {atom: abs(np.linalg.det(bonds[:3] - bonds[3])) for atom, bonds in corners.items()}
        rows = [sorted(self.graph[atom]) for atom, volume in volumes.items() if volume > TETRAHEDRAL]
        for centre in self.trigonal:
            around = sorted(self.graph[centre])
            if self.is_pyramidal(centre) and (
                self.numbers[centre] >= PHOSPHORUS
                or inversion_barrier(self.system, self.positions, centre, around) > STABLE_CENTRE
            ):
                rows.append([*around, centre])
        return np.array(rows, int).reshape(-1, 4)
