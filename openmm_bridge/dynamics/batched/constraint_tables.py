"""Grouping a System's constraints into triples."""

import networkx as nx
import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched import model
from openmm_bridge.dynamics.batched.model import UnsupportedError
from openmm_bridge.dynamics.systems import constraints_of

Constraint = tuple[int, int, float]


def _clusters(constraints: list[Constraint]) -> list[list[Constraint]]:
    """Those that are linked through shared atoms, the largest first."""
    graph = nx.Graph((row[0], row[1], {"row": row}) for row in constraints)
    clusters = []
    for atoms in nx.connected_components(graph):
        clusters.append(sorted(row for _, _, row in graph.edges(atoms, data="row")))
        if len(clusters[-1]) > 3 and any(nx.triangles(graph, atoms).values()):
            raise UnsupportedError("constrained angles are coupled to other constraints")
    return sorted(clusters, key=lambda cluster: (-len(cluster), cluster))


def read_constraints(system: openmm.System, inverse_masses: Array) -> Array:
    clusters, triples, roomy = _clusters(constraints_of(system)), list[list[Constraint]](), list[list[Constraint]]()
    for piece in (cluster[start : start + 3] for cluster in clusters for start in range(0, len(cluster), 3)):
        if fitting := [triple for triple in roomy if len(triple) + len(piece) <= 3]:
            fitting[0] += piece
        else:
            triples.append(piece)
            roomy.append(piece)
        roomy = [triple for triple in roomy if len(triple) < 3]
    table = np.zeros((len(triples), 3), model.CONSTRAINT)
    table["idle"] = 1
    for rows, triple in zip(table, triples, strict=True):
        for k, (tail, head, length) in enumerate(triple):
            a, b = inverse_masses[tail], inverse_masses[head]
            shared = [a * ((tail == i) - (tail == j)) + b * ((head == j) - (head == i)) for i, j, _ in triple]
            rows[k] = (tail, head, 0, length**2, a, b, *[*shared, 0, 0][:3], 0)
    table["coupled"] = any(len(cluster) > 3 for cluster in clusters)
    return table.ravel()
