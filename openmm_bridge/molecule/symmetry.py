"""A molecule's symmetry: the renamings of its atoms, with or without a reflection, that leave it the same molecule."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

import networkx as nx
import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.chemistry import Molecule, signed_volumes

MAX_ATOMS = 300  # a larger molecule's symmetry is that of its side groups, which turns of their bonds already mix
MAX_RENAMINGS = 512  # that are looked at


@dataclass(frozen=True)
class Symmetry:
    """Atom i takes the place of atom `order[i]`, and a `sign` of −1 then inverts the structure through the origin."""

    order: Array
    sign: int

    def apply(self, vectors: Array) -> Array:
        """Map positions or velocities, shaped (frame, atom, 3)."""
        return self.sign * vectors[:, self.order]

    @property
    def exchanged(self) -> list[int]:
        return [atom for atom, image in enumerate(self.order) if atom != image]

    def inverse(self) -> "Symmetry":
        return Symmetry(np.argsort(self.order), self.sign)


def _ends(graph: nx.Graph, kinds: Sequence[Hashable], atom: int) -> list[int]:
    """The neighbours that have no other bond, with like ones side by side."""
    return sorted((end for end in graph[atom] if graph.degree[end] == 1), key=lambda end: (repr(kinds[end]), end))


def renamings(graph: nx.Graph, kinds: Sequence[Hashable], atoms: Collection[int]) -> Iterator[Array]:
    """Orders of all atoms that permute the whole molecules `atoms` and keep bonds and kinds, the unchanged one first.

    Atoms with a single bond follow their neighbour, in the order that they have.
    """
    ends = {atom: _ends(graph, kinds, atom) for atom in sorted(atoms) if graph.degree[atom] > 1}
    inner = nx.Graph(graph.subgraph(ends))
    for atom in inner:
        inner.nodes[atom]["kind"] = kinds[atom], tuple(kinds[end] for end in ends[atom])
    unchanged = np.arange(len(kinds))
    yield unchanged
    for mapping in islice(nx.vf2pp_all_isomorphisms(inner, inner, "kind"), MAX_RENAMINGS):
        order = unchanged.copy()
        for atom, image in mapping.items():
            order[[atom, *ends[atom]]] = [image, *ends[image]]
        if (order != unchanged).any():
            yield order


def find_symmetries(molecule: Molecule, masses: Array) -> list[Symmetry]:
    """Every symmetry that keeps each stereocentre's handedness, apart from the identity and turns of end groups."""
    graph, centres, structure = molecule.graph, molecule.stereocentres, molecule.positions[None]
    if len(masses) > MAX_ATOMS or len(graph) != len(masses):  # solvent and virtual sites are not renamed
        return []
    kinds = list(zip(molecule.numbers, masses.tolist(), strict=True))
    hands = np.sign(signed_volumes(structure, centres))[0]

    def inverted(symmetry: Symmetry) -> Array:
        return centres[np.sign(signed_volumes(symmetry.apply(structure), centres))[0] != hands]

    found = []
    for order in renamings(graph, kinds, graph):
        for symmetry in (Symmetry(order.copy(), 1), Symmetry(order.copy(), -1)):
            # Two like ends of an inverted centre, such as the hydrogens of CH2, change places to set it right.
            for corners in inverted(symmetry).tolist():
                pairs = combinations((atom for atom in corners if graph.degree[atom] == 1), 2)
                if pair := next(([a, b] for a, b in pairs if kinds[a] == kinds[b]), None):
                    symmetry.order[pair] = symmetry.order[pair[::-1]]
            trivial = symmetry.sign == 1 and (order == np.arange(len(order))).all()
            if not trivial and not len(inverted(symmetry)):
                found.append(symmetry)
    return found
