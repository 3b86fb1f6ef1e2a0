"""A structure as its file lists it, and the one order of its atoms that does not depend on that listing."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx
from openmm import Vec3, app, unit

from openmm_bridge.arrays import Array

_BACKBONE_ORDER = ("N", "CH3", "CA", "C", "O")
_GREEK = "ABGDEZH"  # side-chain atoms are named outward from CA


@dataclass(frozen=True, order=True)
class Residue:
    chain: str
    repeat: int  # how many earlier residues of the chain had this number
    number: int
    insertion: str
    name: str

    @property
    def id(self) -> str:
        return f"{self.number}{self.insertion}"

    @property
    def is_water(self) -> bool:
        return self.name == "HOH"

    def __str__(self) -> str:
        return f"{self.name} {self.id}" + (f" of chain {self.chain}" if self.chain else "")


@dataclass(frozen=True)
class Atom:
    name: str
    element: app.Element | None  # None for an extra particle, such as a virtual site
    residue: Residue

    @property
    def is_hydrogen(self) -> bool:
        return self.element is not None and self.element.atomic_number == 1

    @property
    def is_heavy(self) -> bool:
        return self.element is not None and not self.is_hydrogen

    def __str__(self) -> str:
        return f"{self.name} of {self.residue}"


def formula_of(atoms: Sequence[Atom]) -> str:
    """In Hill's order."""
    counts = Counter(atom.element.symbol for atom in atoms if atom.element)
    symbols = sorted(counts, key=lambda symbol: (symbol != "C", symbol != "H", symbol))
    return "".join(f"{symbol}{counts[symbol] if counts[symbol] > 1 else ''}" for symbol in symbols)


def standard_name(residue: str, name: str) -> str:
    """The name that OpenMM gives an atom when it reads a PDB file, with a leading digit moved to the end."""
    app.PDBFile._loadNameReplacementTables()
    replacements = app.PDBFile._atomNameReplacements.get(residue, {})
    name = re.sub(r"^(\d)(H.*)", r"\2\1", replacements.get(name, name))
    return replacements.get(name, name)


def _name_order(name: str) -> tuple[int, list[str]]:
    natural = [part.zfill(6) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
    if name in _BACKBONE_ORDER:
        return _BACKBONE_ORDER.index(name), natural
    return len(_BACKBONE_ORDER) + (_GREEK.index(name[1]) if name[1:] and name[1] in _GREEK else len(_GREEK)), natural


@dataclass(frozen=True, eq=False)
class Structure:
    """Atoms in the order of their file. `positions` and `box` are in nm."""

    path: Path
    atoms: Sequence[Atom]
    positions: Array
    graph: nx.Graph
    box: Array | None
    notes: Sequence[str] = ()  # on how the file was read
    molecule: Any = None  # as RDKit read it, if it did

    @property
    def cell(self) -> Array | None:
        """The box, if a molecule can be split across it. A placeholder of 1 Å is narrower than its bonds."""
        return self.box if self.box is not None and self.box.diagonal().min() > 1 else None

    def parent(self, index: int) -> int:
        """The heavy atom that carries a hydrogen; any other atom is its own parent."""
        atom = self.atoms[index]
        bonded = (i for i in self.graph[index] if self.atoms[i].is_heavy and self.atoms[i].residue == atom.residue)
        return next(bonded, index) if atom.is_hydrogen else index

    @cached_property
    def residues(self) -> dict[Residue, list[int]]:
        """Residues by chain and number. In each, heavy atoms go by name, each followed by its hydrogens."""

        def place(index: int) -> tuple[object, ...]:
            atom, parent = self.atoms[index], self.parent(index)
            return atom.element is None, _name_order(self.atoms[parent].name), parent != index, _name_order(atom.name)

        members = defaultdict(list)
        for index, atom in enumerate(self.atoms):
            members[atom.residue].append(index)
        return {residue: sorted(members[residue], key=place) for residue in sorted(members)}

    @cached_property
    def canonical_order(self) -> list[int]:
        return [index for members in self.residues.values() for index in members]

    @cached_property
    def solute(self) -> list[int]:
        """The atoms that are neither water, lone ions nor extra particles."""
        return [i for i, atom in enumerate(self.atoms) if self.graph.degree[i] and not atom.residue.is_water]

    def reordered(self, order: Sequence[int]) -> "Structure":
        """The structure made of the given atoms, in that order."""
        graph = nx.relabel_nodes(self.graph.subgraph(order), {old: new for new, old in enumerate(order)})
        return Structure(
            self.path, [self.atoms[i] for i in order], self.positions[list(order)], graph, self.box, self.notes
        )

    def topology(self) -> app.Topology:
        """The same atoms for OpenMM, which needs each residue's atoms to be listed together."""
        topology, made, last = app.Topology(), [], None
        for atom in self.atoms:
            if last is None or (atom.residue.chain, atom.residue.repeat) != (last.chain, last.repeat):
                chain = topology.addChain(atom.residue.chain or None)
            if atom.residue != last:
                last = atom.residue
                residue = topology.addResidue(last.name, chain, str(last.number), last.insertion)
            made.append(topology.addAtom(atom.name, atom.element, residue))
        for first, second in sorted(map(sorted, self.graph.edges)):
            topology.addBond(made[first], made[second])
        if self.box is not None:
            topology.setPeriodicBoxVectors([Vec3(*side) for side in self.box.tolist()] * unit.nanometer)
        return topology
