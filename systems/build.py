"""Build the structures of the shipped molecules from their force fields alone: python systems/build.py [NAME ...]

`peptide` builds a capped peptide of any sequence, and `embed` any molecule that a force field has templates for.
"""

import math
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import networkx as nx
import numpy as np
import openmm
from openmm import app, unit
from scipy.spatial.transform import Rotation

from openmm_bridge.arrays import Array
from openmm_bridge.inputs.structure import standard_name
from openmm_bridge.molecule.graph import bond_graph
from openmm_bridge.molecule.peptides import peptide_torsions
from openmm_bridge.molecule.rotors import Quartet

HERE = Path(__file__).resolve().parent

# Three neighbours of a centre, in the order that gives a positive triple product in L-amino acids as IUPAC names them.
RIGHT_HANDED: dict[str, list[tuple[str, ...]]] = {
    "CA": [("N", "C", "CB")],
    "CB": [("CA", "CG1", "CG2", "ILE"), ("CA", "OG1", "CG2"), ("CA", "CG2", "CG1", "VAL")],
    "CG": [("CB", "CD2", "CD1", "LEU")],
}
DEFAULT_TORSIONS = {"omega": 180.0, "phi": -75.0, "psi": 150.0}


def chain(templates: Sequence[str], forcefield: app.ForceField) -> app.Topology:
    """Residues made from the named templates, each joined to the next by a peptide bond."""
    topology, carbonyl = app.Topology(), None
    strand = topology.addChain("A")
    for name in templates:
        template, residue = forcefield._templates[name], topology.addResidue(name, strand)
        atoms = [topology.addAtom(standard_name(name, atom.name), atom.element, residue) for atom in template.atoms]
        for first, second in template.bonds:
            topology.addBond(atoms[first], atoms[second])
        named = {atom.name: atom for atom in atoms}
        if carbonyl is not None:
            topology.addBond(carbonyl, named["N"])
        carbonyl = named.get("C")
    return topology


def _right_handed(atom: app.Atom, neighbours: Sequence[app.Atom]) -> list[int]:
    """Three neighbours of a tetrahedral atom, ordered so that their triple product should be positive."""
    named = {neighbour.name: neighbour.index for neighbour in neighbours}
    for rule in RIGHT_HANDED.get(atom.name, []):
        if set(rule[:3]) <= set(named) and rule[3:] in ((), (atom.residue.name,)):
            return [named[name] for name in rule[:3]]
    return sorted(named.values())[:3]


def _dihedral(a: Array, b: Array, c: Array, d: Array) -> float:
    first, second = np.cross(b - a, c - b), np.cross(c - b, d - c)
    return math.atan2(np.linalg.norm(c - b) * (b - a) @ second, first @ second)


def _sketch(topology: app.Topology, torsions: Mapping[Quartet, float]) -> Array:
    """Grow the molecule bond by bond, with ideal angles, flat rings, and staggered bonds unless told otherwise."""
    graph, atoms = bond_graph(topology), list(topology.atoms())
    turns = {(ring * 2)[n : n + 4]: 0.0 for ring in map(tuple, nx.chordless_cycles(graph)) for n in range(len(ring))}
    turns |= torsions
    by_bond = {quartet[1:3]: (quartet, degrees) for q, degrees in turns.items() for quartet in (q, q[::-1])}
    root = next(atom for atom in graph if graph.degree[atom] == 1)
    x = {root: np.zeros(3), next(iter(graph[root])): np.array([0.11, 0, 0])}
    for parent, atom in nx.bfs_edges(graph, root):
        if not (children := sorted(set(graph[atom]) - {parent}, key=lambda i: (-graph.degree[i], i))):
            continue
        axis = (x[atom] - x[parent]) / np.linalg.norm(x[atom] - x[parent])
        behind = max(sorted(set(graph[parent]) - {atom}), key=graph.degree, default=None)
        away = np.array([0, 1.0, 0]) if behind is None else x[parent] - x[behind]
        away -= (away @ axis) * axis
        bend = math.radians(60 if len(children) == 2 else 70.5)
        first = math.cos(bend) * axis + math.sin(bend) * away / np.linalg.norm(away)
        spokes = Rotation.from_rotvec(np.outer(np.arange(len(children)) * 2 * math.pi / len(children), axis))
        arms = dict(zip(children, spokes.apply(first), strict=True))
        if len(children) == 3:
            three = _right_handed(atoms[atom], [atoms[i] for i in graph[atom]])
            if np.linalg.det([arms.get(i, -axis) for i in three]) < 0:
                arms[children[1]], arms[children[2]] = arms[children[2]], arms[children[1]]
        turn = math.pi / 2 if (graph.degree[parent], len(children)) == (4, 2) else 0.0
        if (parent, atom) in by_bond:
            (near, _, _, far), degrees = by_bond[parent, atom]
            turn = math.radians(degrees) - _dihedral(x[near], x[parent], x[atom], x[atom] + arms[far])
        for child, arm in arms.items():
            length = 0.105 if atoms[child].element is app.element.hydrogen else 0.143
            x.setdefault(child, x[atom] + length * Rotation.from_rotvec(turn * axis).apply(arm))
    return np.array([x[atom] for atom in graph])


def embed(
    topology: app.Topology, forcefield: app.ForceField, torsions: Mapping[Quartet, float], *, relax: bool = True
) -> Array:
    """Positions in nm with the given torsions in degrees; with `relax`, the energy minimum nearest to those."""
    system = forcefield.createSystem(topology)
    twist = openmm.CustomTorsionForce("hold * (1 - cos(theta - target))")
    twist.addPerTorsionParameter("target")
    twist.addGlobalParameter("hold", 2000)
    for atoms, degrees in torsions.items():
        twist.addTorsion(*atoms, [math.radians(degrees)])
    system.addForce(twist)
    for force in system.getForces():
        force.setForceGroup(int(isinstance(force, openmm.NonbondedForce | openmm.CustomGBForce)))
    integrator = openmm.VerletIntegrator(0.001)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(_sketch(topology, torsions))
    # Rings close under the bonded terms alone, before any clash in the sketch can tear at them.
    for groups, hold, tolerance in (({0}, 2000, 10), ({0, 1}, 2000, 10), ({0, 1}, 0 if relax else 2000, 0.5)):
        integrator.setIntegrationForceGroups(groups)
        context.setParameter("hold", hold)
        openmm.LocalEnergyMinimizer.minimize(context, tolerance, 2000)
    positions = context.getState(getPositions=True).getPositions(asNumpy=True).value_in_unit(unit.nanometer)
    return positions - positions.mean(0)


def peptide(
    sequence: Sequence[str],
    torsions: Mapping[str, float] | None = None,
    forcefield: Sequence[str] = ("amber14-all.xml",),
    *,
    relax: bool = True,
) -> tuple[app.Topology, Array]:
    """Ace-`sequence`-Nme, as in peptide(["VAL"], {"phi2": 60, "psi2": -40, "chi1_2": 180}).

    The cap is residue 1. omega2 is the bond from residue 1 to 2. The backbone is polyproline II wherever no torsion is
    given. Residues are named as in the force field, so histidine is HID, HIE or HIP.
    """
    field = app.ForceField(*forcefield)
    topology = chain(["ACE", *sequence, "NME"], field)
    quartets = {name: quartet for quartet, name in peptide_torsions(topology).items()}
    wanted = {name: DEFAULT_TORSIONS[kind] for name in quartets for kind in DEFAULT_TORSIONS if name.startswith(kind)}
    wanted |= torsions or {}
    if unknown := sorted(set(wanted) - set(quartets)):
        raise ValueError(f"There is no torsion {unknown[0]}; there are {', '.join(quartets)}.")
    return topology, embed(topology, field, {quartets[name]: v for name, v in wanted.items()}, relax=relax)


def write_pdb(path: Path, topology: app.Topology, positions: Array) -> None:
    """Write without OpenMM's dated header, so that building again changes nothing."""
    with path.open("w") as file:
        app.PDBFile.writeModel(topology, positions * unit.nanometer, file)
        app.PDBFile.writeFooter(topology, file)


# For each system: its sequence, and the torsions of each structure before it relaxes.
PEPTIDES: dict[str, tuple[list[str], dict[str, dict[str, float]]]] = {
    "alanine-dipeptide-implicit": (["ALA"], {"ppii": {}, "alpha_l": {"phi2": 55, "psi2": 35}}),
    "alanine-tripeptide": (["ALA"] * 2, {"ppii": {}, "alpha_l": {"phi2": 55, "psi2": 35}}),
    "nona-alanine": (["ALA"] * 9, {"ppii": {}, "alpha_l": {"phi6": 55, "psi6": 35}}),
    "proline": (["PRO"], {"trans": {"psi2": 60}, "cis": {"omega2": 0, "psi2": -10}}),
}
FURFURAL = {"trans": 180.0, "cis": 0.0}


def build(name: str, folder: Path) -> None:
    """Write the structures of a shipped system into `folder`, in the force field of its job."""
    files = tomllib.loads((HERE / name / "job.toml").read_text())["system"]["forcefield"]
    if name == "furfural":
        field = app.ForceField(*(str(HERE / name / file) for file in files))
        topology = chain(["FUR"], field)
        index = {atom.name: atom.index for atom in topology.atoms()}
        aldehyde = index["O1"], index["C2"], index["C6"], index["O7"]
        for state, degrees in FURFURAL.items():
            write_pdb(folder / f"{state}.pdb", topology, embed(topology, field, {aldehyde: degrees}))
        return
    sequence, states = PEPTIDES[name]
    for state, torsions in states.items():
        write_pdb(folder / f"{state}.pdb", *peptide(sequence, torsions, files))


if __name__ == "__main__":
    for system in sys.argv[1:] or [*PEPTIDES, "furfural"]:
        build(system, HERE / system)
