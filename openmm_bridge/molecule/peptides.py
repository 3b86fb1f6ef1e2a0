"""The torsions of peptides, under their usual names."""

from openmm import app

from openmm_bridge.molecule.graph import bond_graph
from openmm_bridge.molecule.rotors import Quartet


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
