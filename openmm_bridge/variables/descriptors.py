"""The internal coordinates that describe a whole molecule, for the committor to read and the checks to watch."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.chemistry import CARBON, HYDROGEN, Molecule
from openmm_bridge.molecule.graph import nearest_image
from openmm_bridge.variables.kinds import Coordination, Distance, Torsion, Variable

MAX_TORSIONS = 96  # the nearest to the user's variables
MAX_CONTACTS = 8
CONTACT = 0.3  # nm
CLOSING = 0.8  # a contact is closer on the way than this share of its usual distance in either structure
MAX_SHELLS = 4
SHELL = 1.3  # times the usual distance of an atom's nearest solvent molecule: where its first shell ends


def _torsion(kind: str, atoms: Sequence[int]) -> Torsion:
    return Torsion(f"{kind} " + "-".join(map(str, atoms)), atoms)


def molecular_torsions(molecule: Molecule, variables: Sequence[Variable]) -> list[Torsion]:
    """A torsion about every bond that has one, in rings too, and the out-of-plane bend of every three-bonded atom.

    Those among `variables` are left out, and so are the turns of groups like methyl, which lead nowhere new.
    """
    graph = molecule.graph
    torsions = [_torsion("torsion", rotor.atoms) for rotor in molecule.rotors if not rotor.symmetric]
    torsions += [_torsion("ring torsion", atoms) for atoms in molecule.ring_torsions.values()]
    torsions += [_torsion("bend", atoms) for atoms in molecule.trigonal.values()]
    known = {order for variable in variables for order in (tuple(variable.atoms), tuple(variable.atoms)[::-1])}
    bonds_away = nx.multi_source_dijkstra_path_length(graph, {a for v in variables for a in v.atoms if a in graph})
    torsions = [torsion for torsion in torsions if torsion.atoms not in known]
    return sorted(torsions, key=lambda torsion: min(bonds_away[atom] for atom in torsion.atoms[1:3]))[:MAX_TORSIONS]


def close_contacts(molecule: Molecule, structures: Array, frames: Array) -> list[Distance]:
    """The pairs of atoms that press on each other most often in `frames`, and do not in the two `structures`.

    The carbon of a methyl group stands for its hydrogens, which take turns.
    """
    graph, atoms = molecule.graph, np.array(sorted(molecule.graph))
    owners = np.arange(structures.shape[1])
    for rotor in (rotor for rotor in molecule.rotors if rotor.symmetric):
        for centre in rotor.bond:
            hydrogens = [atom for atom in graph[centre] if molecule.numbers[atom] == HYDROGEN]
            if len(hydrogens) == 3:
                owners[hydrogens] = centre
    counts: dict[tuple[int, int], int] = {}
    for frame in frames:
        pairs = atoms[KDTree(frame[atoms]).query_pairs(CONTACT, output_type="ndarray")]
        now = np.linalg.norm(frame[pairs[:, 0]] - frame[pairs[:, 1]], axis=1)
        usual = np.linalg.norm(structures[:, pairs[:, 0]] - structures[:, pairs[:, 1]], axis=2).min(0)
        for first, second in {tuple(sorted(pair)) for pair in owners[pairs[now < CLOSING * usual]].tolist()}:
            counts[first, second] = counts.get((first, second), 0) + 1
    ranked = sorted(counts, key=lambda pair: (-counts[pair], pair))
    apart = [(a, b) for a, b in ranked if b not in nx.single_source_shortest_path_length(graph, a, 3)]
    return [Distance(f"contact {a}-{b}", (a, b)) for a, b in apart[:MAX_CONTACTS]]


def solvent_shells(
    molecule: Molecule, variables: Sequence[Variable], solvent: Sequence[Sequence[int]], frames: Array, box: Array
) -> list[Coordination]:
    """How many solvent molecules surround each of the polar atoms and ions that are nearest to the `variables`."""
    graph, numbers = molecule.graph, np.array(molecule.numbers)
    centres = [max(atoms, key=numbers.__getitem__) for atoms in solvent if len(atoms) > 1]
    bonds_away = nx.multi_source_dijkstra_path_length(graph, {a for v in variables for a in v.atoms if a in graph})
    polar = sorted((atom for atom in graph if numbers[atom] not in (0, HYDROGEN, CARBON)), key=bonds_away.__getitem__)
    shells = []
    for atom in polar[: MAX_SHELLS if centres else 0]:
        distances = np.linalg.norm(nearest_image(frames[:, centres] - frames[:, [atom]], box), axis=2)
        reach = round(SHELL * float(np.median(distances.min(1))), 3)
        shells.append(Coordination(f"the solvent around atom {atom}", [atom, *centres], reach))
    return shells


def descriptor_data(variable: Variable) -> list[Any]:
    """The arguments of `descriptor_from`, as JSON data."""
    return [variable.name, variable.atoms, getattr(variable, "reach", 0)]


def descriptor_from(name: str, atoms: Sequence[int], reach: float = 0) -> Variable:
    return Coordination(name, atoms, reach) if reach else (Torsion if len(atoms) == 4 else Distance)(name, atoms)
