"""The torsions that can tell two conformers apart, under the names that people use."""

import itertools
from dataclasses import dataclass

import networkx as nx
from openmm import app

from openmm_bridge.dynamics.systems import box_of
from openmm_bridge.inputs.matching import exchange
from openmm_bridge.inputs.model import Model
from openmm_bridge.molecule.chemistry import Molecule
from openmm_bridge.molecule.graph import bond_graph, make_whole
from openmm_bridge.molecule.rotors import Quartet, Rotor


@dataclass(frozen=True)
class Candidate:
    name: str
    atoms: Quartet
    rotor: Rotor


def peptide_torsions(topology: app.Topology) -> dict[Quartet, str]:
    """phi2, psi2, omega2, chi1_2 and so on, by residue number. omega2 is the amide bond that leads into residue 2."""
    graph, atoms = bond_graph(topology), list(topology.atoms())

    def step(index: int | None, *names: str, within: bool = True) -> int | None:
        """The first neighbour with one of the names, in the same residue or else in another."""
        if index is None:
            return None
        near = [i for i in graph[index] if (atoms[i].residue is atoms[index].residue) == within]
        return next((i for name in names for i in near if atoms[i].name == name), None)

    found = {}
    for nitrogen in (atom for atom in atoms if atom.name == "N"):
        n, number = nitrogen.index, f"{nitrogen.residue.id}{nitrogen.residue.insertionCode.strip()}"
        before, alpha = step(n, "C", within=False), step(n, "CA")
        carbonyl = step(alpha, "C")
        paths = {
            f"omega{number}": [step(before, "CA", "CH3"), before, n, step(n, "CA", "C")],
            f"phi{number}": [before, n, alpha, carbonyl],
            f"psi{number}": [n, alpha, carbonyl, step(carbonyl, "N", within=False)],
        }
        side = [n, alpha]
        for count, letter in enumerate("BGDEZ"):
            side.append(step(side[-1], *(f"{element}{letter}{branch}" for branch in ("", "1") for element in "SONC")))
            if count:
                paths[f"chi{count}_{number}"] = side[-4:]
        for name, (i, j, k, m) in paths.items():
            if i is not None and j is not None and k is not None and m is not None:
                found[i, j, k, m] = name
    return found


def _turns_into_itself(graph: nx.Graph, elements: list[app.Element | None], near: int, centre: int) -> bool:
    """Whether all branches of `centre` that lead away from `near` are alike, as in phenyl, carboxylate or methyl."""
    branches = sorted(set(graph[centre]) - {near})
    return len(branches) > 1 and all(exchange(graph, elements, centre, *pair) for pair in itertools.pairwise(branches))


def candidate_torsions(model: Model) -> list[Candidate]:
    """One torsion for each rotatable bond whose turning leads to another conformer."""
    graph, atoms = bond_graph(model.topology), list(model.topology.atoms())
    elements = [atom.element for atom in atoms]
    known = {frozenset(quartet[1:3]): (name, quartet) for quartet, name in peptide_torsions(model.topology).items()}
    candidates: dict[str, Candidate] = {}
    whole = make_whole(model.positions[0], graph, box_of(model.system))
    for rotor in Molecule(model.topology, model.system, whole).rotors:
        j, k = rotor.bond
        if _turns_into_itself(graph, elements, j, k) or _turns_into_itself(graph, elements, k, j):
            continue
        name, quartet = known.get(frozenset(rotor.bond), (f"{atoms[j].name}_{atoms[k].name}", rotor.atoms))
        if name in candidates:
            name = f"{name}_{j}"
        candidates[name] = Candidate(name, quartet, rotor)
    return list(candidates.values())
