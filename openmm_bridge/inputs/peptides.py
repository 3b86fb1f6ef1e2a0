"""Peptides that a file gives as one residue, or with their caps inside other residues, as force fields expect them."""

from dataclasses import replace
from functools import cache

import networkx as nx
from openmm import app

from openmm_bridge.inputs.structure import Residue, Structure

_NAMES = "ACE NME NH2 ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL"


@cache
def _templates() -> list[tuple[str, nx.Graph]]:
    """The heavy atoms of each residue, by OpenMM's names. An amino acid comes with and without its OXT."""
    app.Topology().createStandardBonds()  # loads them
    found = []
    for name in _NAMES.split():
        graph = nx.Graph(bond for bond in app.Topology._standardBonds[name])
        graph.remove_nodes_from([atom for atom in graph if atom[0] in "H-+"])
        nx.set_node_attributes(graph, {atom: atom[0] for atom in graph}, "element")
        found += [(name, nx.Graph(graph.subgraph(set(graph) - {"OXT"}))), (name, graph)]
    return found


def _peptide_bonds(heavy: nx.Graph) -> list[tuple[int, int]]:
    """Each as its carbon and its nitrogen. The amides of side chains are none."""

    def around(atom: int, element: str) -> list[int]:
        return [other for other in heavy[atom] if heavy.nodes[other]["element"] == element]

    carbonyls = [a for a, element in heavy.nodes("element") if element == "C" and around(a, "O") and around(a, "C")]
    return [
        (carbon, nitrogen)
        for carbon in carbonyls
        for nitrogen in around(carbon, "N")
        if any(heavy.degree[oxygen] == 1 for oxygen in around(carbon, "O"))
        and (heavy.degree[nitrogen] > 1 or around(around(carbon, "C")[0], "N"))
    ]


def _recognised(piece: nx.Graph) -> tuple[str, dict[int, str]] | None:
    for name, template in _templates():
        if len(template) == len(piece) and (names := nx.vf2pp_isomorphism(piece, template, "element")):
            return name, names
    return None


def in_residues(structure: Structure) -> Structure | None:
    """The structure with standard residues and names, if its solute is one peptide of the usual amino acids."""
    atoms = list(structure.atoms)
    heavy = nx.Graph(structure.graph.subgraph(index for index in structure.solute if atoms[index].is_heavy))
    if not heavy or not nx.is_connected(heavy):
        return None
    nx.set_node_attributes(heavy, {i: element.symbol for i in heavy if (element := atoms[i].element)}, "element")
    if not (bonds := _peptide_bonds(heavy)):
        return None
    heavy.remove_edges_from(bonds)
    heavy.remove_edges_from([bond for bond in heavy.edges if all(heavy.nodes[a]["element"] == "S" for a in bond)])
    piece_of = {atom: frozenset(piece) for piece in nx.connected_components(heavy) for atom in piece}
    chain = nx.DiGraph((piece_of[carbon], piece_of[nitrogen]) for carbon, nitrogen in bonds)
    first = min(chain, key=lambda piece: (chain.in_degree[piece], min(piece)))
    if len(pieces := list(nx.dfs_preorder_nodes(chain, first))) < len(set(piece_of.values())):
        return None
    for number, piece in enumerate(pieces, 1):
        if (found := _recognised(nx.Graph(heavy.subgraph(piece)))) is None:
            return None
        residue = Residue(atoms[min(first)].residue.chain, 0, number, "", found[0])
        for index, name in found[1].items():
            atoms[index] = replace(atoms[index], name=name, residue=residue)
            hydrogens = sorted(other for other in structure.graph[index] if atoms[other].is_hydrogen)
            stem = "HC" if name == "C" else f"H{name[1:]}"
            for count, other in enumerate(hydrogens, 1):
                own = f"{stem}{count}" if len(hydrogens) > 1 else stem
                atoms[other] = replace(atoms[other], name=own, residue=residue)
    return replace(structure, atoms=atoms)
