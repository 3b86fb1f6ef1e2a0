"""The bond graph, and what follows from it alone."""

import networkx as nx
import numpy as np
import openmm
from openmm import app

from openmm_bridge.arrays import Array


def bond_graph(topology: app.Topology) -> nx.Graph:
    graph = nx.Graph()
    graph.add_nodes_from(range(topology.getNumAtoms()))
    graph.add_edges_from((first.index, second.index) for first, second in topology.bonds())
    return graph


def particle_graph(topology: app.Topology, system: openmm.System) -> nx.Graph:
    """The bonds, with each virtual site tied to the first atom that places it."""
    graph = bond_graph(topology)
    sites = filter(system.isVirtualSite, range(system.getNumParticles()))
    graph.add_edges_from((site, system.getVirtualSite(site).getParticle(0)) for site in sites)
    return graph


def beyond(graph: nx.Graph, near: int, far: int) -> set[int]:
    """The atoms on the far side of a bond."""
    return nx.node_connected_component(nx.restricted_view(graph, [], [(near, far)]), far)


def find_rings(graph: nx.Graph) -> list[tuple[int, ...]]:
    """The smallest ring through each bond that lies in one. A ring lists its atoms in order, from the lowest."""
    cyclic = nx.Graph(nx.k_core(graph, 2))
    cyclic.remove_edges_from(list(nx.bridges(cyclic)))
    rings = set()
    for first, last in sorted(map(sorted, cyclic.edges)):
        ring = nx.shortest_path(nx.restricted_view(cyclic, [], [(first, last)]), first, last)
        lowest = ring.index(min(ring))
        ring = ring[lowest:] + ring[:lowest]
        rings.add(tuple(min(ring, [ring[0], *ring[:0:-1]])))
    return sorted(rings, key=lambda ring: (len(ring), ring))


def nearest_image(vectors: Array, box: Array | None) -> Array:
    """Short vectors, shaped (..., 3), without the whole box vectors that they hold."""
    return vectors if box is None else vectors - np.round(vectors @ np.linalg.inv(box)) @ box


def make_whole(positions: Array, graph: nx.Graph, box: Array | None) -> Array:
    """Bring every atom to the periodic image next to its bonded neighbours."""
    whole = positions.copy()
    if box is not None:
        bonds = np.array(list(nx.dfs_edges(graph)), int).reshape(-1, 2)
        vectors = nearest_image(positions[bonds[:, 1]] - positions[bonds[:, 0]], box)
        for (placed, atom), vector in zip(bonds, vectors, strict=True):
            whole[atom] = whole[placed] + vector
    return whole
