"""Pairing the atoms of two structures by their bonds, whatever their names and residues."""

import networkx as nx
import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.molecule.symmetry import renamings

_REFINEMENTS = 4  # of each atom's label by its neighbours', which leaves the search few choices


def _symbols(structure: Structure) -> list[str]:
    return [atom.element.symbol if atom.element else "" for atom in structure.atoms]


def _molecules(structure: Structure) -> dict[str, list[nx.Graph]]:
    """Its molecules by their kind, each kind in the order of the file. Only atoms with several bonds are nodes."""
    graph, symbols = structure.graph, _symbols(structure)
    found: dict[str, list[nx.Graph]] = {}
    for members in sorted(nx.connected_components(graph), key=min):
        inner = nx.Graph(graph.subgraph([atom for atom in members if graph.degree[atom] > 1 or len(members) < 3]))
        for atom in inner:
            ends = sorted((end for end in graph[atom] if end not in inner), key=lambda end: (symbols[end], end))
            inner.nodes[atom].update(ends=ends, label=" ".join(symbols[each] for each in (atom, *ends)))
        hashes = nx.weisfeiler_lehman_subgraph_hashes(inner, node_attr="label", iterations=_REFINEMENTS)
        labels = {atom: inner.nodes[atom]["label"] + own[-1] for atom, own in hashes.items()}
        nx.set_node_attributes(inner, labels, "label")
        found.setdefault(" ".join(sorted(labels.values())), []).append(inner)
    return found


def _misfit(first: Array, second: Array) -> float:
    """The summed squares that are left after the best rigid fit."""
    first, second = first - first.mean(0), second - second.mean(0)
    left, sizes, right = np.linalg.svd(first.T @ second)
    sizes[2] *= np.sign(np.linalg.det(left @ right))
    return float(np.square(first).sum() + np.square(second).sum() - 2 * sizes.sum())


def match_by_bonds(reference: Structure, other: Structure) -> list[int] | None:
    """For each atom of `reference`, its index in `other`. None if they hold different molecules.

    Where symmetry leaves a choice, it is the order of the files if that fits, and else the one under which the largest
    molecule changes least.
    """
    if _symbols(reference) == _symbols(other) and nx.utils.edges_equal(reference.graph.edges, other.graph.edges):
        return list(range(len(other.atoms)))
    ours, theirs = _molecules(reference), _molecules(other)
    if {kind: len(each) for kind, each in ours.items()} != {kind: len(each) for kind, each in theirs.items()}:
        return None
    order = np.zeros(len(reference.atoms), int)
    for kind, molecules in ours.items():
        for own, twin in zip(molecules, theirs[kind], strict=True):
            if (mapping := nx.vf2pp_isomorphism(own, twin, "label")) is None:
                return None
            for atom, image in mapping.items():
                order[[atom, *own.nodes[atom]["ends"]]] = [image, *twin.nodes[image]["ends"]]
    if not reference.positions.any():  # that of a parameter file
        return order.tolist()
    largest = max(nx.connected_components(reference.graph), key=len)
    inner = [atom for atom in largest if reference.graph.degree[atom] > 1] or list(largest)
    choices = (order[renaming] for renaming in renamings(reference.graph, _symbols(reference), largest))
    return min(choices, key=lambda choice: _misfit(reference.positions[inner], other.positions[choice[inner]])).tolist()
