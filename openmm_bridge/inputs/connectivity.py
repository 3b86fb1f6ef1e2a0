"""The bonds of a structure, whether or not its file lists them."""

from collections.abc import Iterable, Sequence

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from openmm_bridge.arrays import Array
from openmm_bridge.inputs.structure import Atom
from openmm_bridge.molecule.graph import nearest_image

# Covalent radii in nm. Other elements, metals above all, are bonded only where the file says so.
_RADII = {"H": 0.031, "D": 0.031, "B": 0.084, "C": 0.076, "N": 0.071, "O": 0.066, "F": 0.060, "Si": 0.111}
_RADII |= {"P": 0.107, "S": 0.105, "Cl": 0.102, "As": 0.119, "Se": 0.120, "Br": 0.120, "I": 0.139}
_OTHER_RADIUS = 0.15
_LISTED_STRETCH = 1.4  # a listed bond longer than this many times its radii is left over from another numbering
_FOUND_STRETCH = 1.2


def separations(positions: Array, pairs: Array, box: Array | None) -> Array:
    """The vector from the first atom of each pair to the nearest image of the second."""
    return nearest_image(positions[pairs[..., 1]] - positions[pairs[..., 0]], box)


def _periodic_pairs(positions: Array, box: Array, reach: float) -> Array:
    """Every pair whose nearest images lie within reach, and in a slanted box some more."""
    inverse = np.linalg.inv(box)
    sides = 1 / np.linalg.norm(inverse, axis=0)  # between opposite faces
    inside = (positions @ inverse % 1 % 1) * sides * (1 - 1e-12)
    return KDTree(inside, boxsize=sides).query_pairs(reach, p=np.inf, output_type="ndarray")


def find_bonds(
    atoms: Sequence[Atom], positions: Array, listed: Iterable[tuple[int, int]], box: Array | None
) -> nx.Graph:
    """The listed bonds that the geometry bears out, and those that it shows by itself."""
    symbols = [atom.element.symbol if atom.element else "" for atom in atoms]
    radii = np.array([_RADII.get(symbol, _OTHER_RADIUS) for symbol in symbols])
    graph = nx.empty_graph(len(atoms))

    def add(pairs: Array, limit: float, cell: Array | None) -> None:
        stretch = np.linalg.norm(separations(positions, pairs, cell), axis=1) / radii[pairs].sum(1)
        for pair in pairs[np.argsort(stretch)[: np.count_nonzero(stretch < limit)]].tolist():
            if not any(atoms[i].is_hydrogen and graph.degree[i] for i in pair):
                graph.add_edge(*pair)

    add(np.array([(i, j) for i, j in listed if symbols[i] and symbols[j]], int).reshape(-1, 2), _LISTED_STRETCH, box)
    covalent = np.flatnonzero([symbol in _RADII for symbol in symbols])
    if len(covalent):
        reach = 2 * _FOUND_STRETCH * radii[covalent].max()
        water = np.array([atom.residue.is_water for atom in atoms])

        def add_found(pairs: Array, cell: Array | None) -> None:
            same = np.array([atoms[i].residue == atoms[j].residue for i, j in pairs.tolist()], bool)
            add(pairs[~water[pairs].any(1) | same], _FOUND_STRETCH, cell)  # water only ever clashes with others

        add_found(covalent[KDTree(positions[covalent]).query_pairs(reach, output_type="ndarray")], None)
        if box is not None and not nx.is_connected(graph):
            # Only pieces are joined across the box. A stale one could press a whole molecule against its own image.
            piece = {atom: n for n, members in enumerate(nx.connected_components(graph)) for atom in members}
            pairs = covalent[_periodic_pairs(positions[covalent], box, reach)]
            add_found(pairs[np.array([piece[i] != piece[j] for i, j in pairs.tolist()], bool)], box)
    return graph
