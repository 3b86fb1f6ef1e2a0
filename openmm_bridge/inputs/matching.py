"""Pairing the atoms of two structures, and checking that they are one molecule."""

import itertools
from collections import Counter
from collections.abc import Sequence

import networkx as nx
import numpy as np
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.connectivity import separations
from openmm_bridge.inputs.isomorphism import match_by_bonds
from openmm_bridge.inputs.structure import Structure, formula_of
from openmm_bridge.molecule.symmetry import renamings

ADD_HYDROGENS = "Add hydrogens to both structures alike, for example with PDBFixer or OpenMM's Modeller.addHydrogens."
_SWAP_PASSES = 4  # exchanging two branches can turn the centres inside them


def _roles(structure: Structure, members: list[int]) -> list[str]:
    """What each atom is in its residue. Programs disagree on hydrogens' names, so theirs come from their parents."""

    def role(index: int) -> str:
        atom, parent = structure.atoms[index], structure.parent(index)
        if atom.element is None:
            return "an extra particle"
        if parent != index:
            return f"a hydrogen on {structure.atoms[parent].name}"
        return f"atom {atom.name} ({atom.element.name})"

    return [role(index) for index in members]


def _sequence(structure: Structure) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(r.name for r in structure.residues)]
    words = [name if count == 1 else f"{count}×{name}" for name, count in runs]
    return " ".join(words if len(words) <= 12 else [*words[:6], "...", *words[-5:]])


def refuse_loose_hydrogens(structure: Structure) -> None:
    for index, atom in enumerate(structure.atoms):
        if atom.is_hydrogen and not structure.graph.degree[index]:
            raise InputError(f"{atom} in {structure.path} is bonded to nothing: it lies too far from every atom.")


def match_atoms(reference: Structure, other: Structure) -> list[int]:
    """For each atom of `reference`, the index of the same atom in `other`: by name where that fits, else by bonds."""
    try:
        return _match_by_name(reference, other)
    except InputError:
        if (order := match_by_bonds(reference, other)) is not None:
            return order
        refuse_loose_hydrogens(reference)
        refuse_loose_hydrogens(other)
        counts = [Counter(atom.element for atom in structure.atoms) for structure in (reference, other)]
        names = [{atom.name for atom in structure.atoms if atom.is_heavy} for structure in (reference, other)]
        if counts[0] != counts[1] and names[0] != names[1] and min(len(reference.residues), len(other.residues)) == 1:
            formulas = " against ".join(map(formula_of, (reference.atoms, other.atoms)))
            raise InputError(f"{reference.path} and {other.path} hold different molecules: {formulas}.") from None
        raise


def _match_by_name(reference: Structure, other: Structure) -> list[int]:
    differ = f"{reference.path} and {other.path} hold different molecules"
    if len(reference.residues) != len(other.residues):
        raise InputError(
            f"{differ}: {len(reference.residues)} residues ({_sequence(reference)}) "
            f"against {len(other.residues)} ({_sequence(other)})."
        )
    for (residue, ours), (twin, theirs) in zip(reference.residues.items(), other.residues.items(), strict=True):
        wanted, found = Counter(_roles(reference, ours)), Counter(_roles(other, theirs))
        if wanted == found:
            continue
        if residue.name != twin.name:
            raise InputError(f"{differ}: the first has {residue} where the second has {twin}.")
        lacking = [(role, twin, other, reference) for role in wanted - found]
        lacking += [(role, residue, reference, other) for role in found - wanted]
        role, where, short, full = min(lacking, key=lambda entry: "hydrogen" in entry[0])
        if "hydrogen" in role:
            raise InputError(f"In {short.path}, {where} lacks {role} that {full.path} has. {ADD_HYDROGENS}")
        raise InputError(f"{differ}: in {short.path}, {where} lacks {role}.")
    order = np.array(other.canonical_order)[np.argsort(reference.canonical_order)].tolist()
    for bond in nx.symmetric_difference(reference.graph, other.reordered(order).graph).edges:
        first, second = (reference.atoms[index] for index in bond)
        holder = reference if reference.graph.has_edge(*bond) else other
        raise InputError(f"{differ}, or one is distorted: only in {holder.path} is {first} bonded to {second}.")
    return order


def _handedness(positions: Array, centre: int, neighbours: list[int], box: Array | None) -> bool:
    corners = separations(positions, np.array([(centre, atom) for atom in (*neighbours, centre)[:4]]), box)
    return bool(np.linalg.det(corners[:3] - corners[3]) > 0)


def exchange(graph: nx.Graph, elements: Sequence[app.Element | None], centre: int, a: int, b: int) -> dict[int, int]:
    """A renaming that swaps the branches `a` and `b` of a centre and changes no chemistry; empty if they are unlike."""
    if (elements[a], graph.degree[a]) != (elements[b], graph.degree[b]):
        return {}
    if graph.degree[a] == 1:
        return {a: b, b: a}
    rest = nx.restricted_view(graph, [centre], [])
    depths = [nx.single_source_shortest_path_length(rest, root) for root in (a, b)]
    before, after = (nx.Graph(graph.subgraph(sorted(depths[0] | depths[1]))) for _ in range(2))
    # Depths in the labels send a to b, and spare the search from trying every order of every methyl's hydrogens.
    for copy, (first, second) in ((before, depths), (after, depths[::-1])):
        for i in copy:
            fixed = i if i in graph[centre] and i not in (a, b) else None
            copy.nodes[i]["label"] = elements[i], first.get(i), second.get(i), fixed
    return dict(nx.vf2pp_isomorphism(before, after, "label") or {})


class Handedness:
    """The tetrahedral and pyramidal centres of a reference structure, to compare other positions with."""

    def __init__(
        self, graph: nx.Graph, elements: Sequence[app.Element | None], positions: Array, box: Array | None
    ) -> None:
        self.graph, self.elements, self.box = graph, elements, box
        pyramidal = [i for i, element in enumerate(elements) if element in (app.element.phosphorus, app.element.sulfur)]
        self.centres = {i: sorted(graph[i]) for i in range(len(elements)) if graph.degree[i] == 4}
        self.centres |= {i: sorted(graph[i]) for i in pyramidal if graph.degree[i] == 3}
        self._hands = {i: _handedness(positions, i, around, box) for i, around in self.centres.items()}

    def is_inverted(self, positions: Array, centre: int) -> bool:
        return _handedness(positions, centre, self.centres[centre], self.box) != self._hands[centre]

    def inverted(self, positions: Array) -> list[int]:
        return [centre for centre in self.centres if self.is_inverted(positions, centre)]

    def _like_branches(self, centre: int) -> dict[int, int]:
        pairs = itertools.combinations(sorted(self.centres[centre], key=self.graph.degree), 2)
        return next(filter(None, (exchange(self.graph, self.elements, centre, *pair) for pair in pairs)), {})

    def restored(self, positions: Array) -> Array:
        """The positions with two like branches exchanged at each inverted centre that has them."""
        positions = positions.copy()
        for _ in range(_SWAP_PASSES):
            swaps = {centre: self._like_branches(centre) for centre in self.inverted(positions)}
            for centre, renaming in sorted(swaps.items(), key=lambda item: -len(item[1])):
                if self.is_inverted(positions, centre):
                    positions[list(renaming)] = positions[list(renaming.values())]
        return positions


def match_handedness(reference: Structure, other: Structure, box: Array | None) -> Array:
    """The positions of `other`, whose atoms are in the order of `reference`, with like branches named as there.

    No dynamics turns a tetrahedral centre inside out. Where two of its branches are alike, as in a CH2 group or in
    valine, the files only name them differently. So do they if the two halves of a meso compound are exchanged.
    Anywhere else they hold different stereoisomers. An axis or a ring has no say here: dynamics can invert those.
    """
    graph, atoms = reference.graph, reference.atoms
    elements = [atom.element for atom in atoms]
    handedness = Handedness(graph, elements, reference.positions, box)
    positions = handedness.restored(other.positions)
    if not (wrong := handedness.inverted(positions)):
        return positions
    molecules = {atom for centre in wrong for atom in nx.node_connected_component(graph, centre)}
    for order in renamings(graph, elements, molecules):
        if not any(handedness.is_inverted(positions[order], centre) for centre in wrong):
            renamed = handedness.restored(positions[order])
            if not handedness.inverted(renamed):
                return renamed
    raise InputError(
        f"{other.path} is a mirror image or another stereoisomer of {reference.path}: the handedness differs at "
        f"{', '.join(str(atoms[i]) for i in wrong[:4])}{' and more' if wrong[4:] else ''}. "
        "No path joins them without breaking a bond."
    )
