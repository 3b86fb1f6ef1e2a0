"""From atoms as a file lists them to a structure: their elements, residues, bonds and names."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from openmm import app
from scipy.spatial import KDTree

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.connectivity import find_bonds
from openmm_bridge.inputs.editing import distinct
from openmm_bridge.inputs.structure import Atom, Residue, Structure, standard_name

_IONS = {"SOD": "Na", "POT": "K", "CLA": "Cl", "CAL": "Ca", "CES": "Cs", "LIT": "Li"}  # as CHARMM names them
_IONS |= {symbol.upper(): symbol for symbol in ("Na", "K", "Cl", "Mg", "Ca", "Zn", "Li", "Br")}
_ORGANIC_BOND, _CARBONYL_BOND = 0.156, 0.135  # nm: chlorine and metals lie further from any atom, and from an oxygen
_BORON_BOND = 0.175  # nm: bromine lies further from anything but hydrogen


@dataclass(frozen=True)
class Listing:
    """What a library read. `notes` go on from the file's name, and `molecule` is RDKit's."""

    topology: app.Topology
    positions: Array
    box: Array | None = None
    notes: list[str] = field(default_factory=list)
    molecule: Any = None


def guessed_element(name: str) -> app.Element | None:
    """By an atom's name alone. Extra particles have none."""
    letters = re.sub(r"^\d+", "", name).upper()
    symbol = "Cl" if letters.startswith("CL") else letters[:1]
    return app.element.Element._elements_by_symbol.get(symbol.upper())


def _number(residue: app.Residue, path: Path) -> int:
    try:
        return int(residue.id)
    except ValueError:
        raise InputError(
            f"In {path}, a residue {residue.name} has {residue.id!r} for its number. Atoms are named by residue "
            "number: give each residue one (in mmCIF, as auth_seq_id)."
        ) from None


def listed_atoms(topology: app.Topology, path: Path) -> list[Atom]:
    """The atoms, with the pieces of a residue that the file scatters joined again."""
    seen: dict[tuple[str, int, str], list[tuple[Residue, set[str]]]] = defaultdict(list)
    atoms = []
    for piece in topology.residues():
        chain, number, insertion = piece.chain.id.strip(), _number(piece, path), piece.insertionCode.strip()
        earlier = seen[chain, number, insertion]
        names = {atom.name for atom in piece.atoms() if atom.element is not app.element.hydrogen}
        if not earlier or earlier[-1][0].name != piece.name or earlier[-1][1] & names:
            earlier.append((Residue(chain, len(earlier), number, insertion, piece.name), set()))
        residue, held = earlier[-1]
        held |= names
        for atom in piece.atoms():
            # Without an element column, OpenMM takes a CA that stands alone for calcium.
            alpha = atom.element is app.element.calcium and piece.name in app.PDBFile._standardResidues
            atoms.append(
                Atom(standard_name(piece.name, atom.name), app.element.carbon if alpha else atom.element, residue)
            )
    return atoms


def _members(atoms: list[Atom]) -> dict[Residue, list[int]]:
    members = defaultdict(list)
    for index, atom in enumerate(atoms):
        members[atom.residue].append(index)
    return members


def _mend_elements(atoms: list[Atom], positions: Array) -> None:
    """Elements are often guessed from names, in which CL can be a carbon and BR is no boron. The geometry tells."""
    tree, members = KDTree(positions), _members(atoms)
    for index, atom in enumerate(atoms):
        symbol, name = atom.element.symbol if atom.element else "", atom.name.upper()
        if len(members[atom.residue]) == 1 and (ion := _IONS.get(atom.residue.name.upper().strip("+-2"))):
            symbol = ion
        elif len(atoms) > 1 and (symbol in ("Cl", "Ca", "Na") or (symbol == "B" and name.startswith("BR"))):
            (_, distance), (_, nearest) = tree.query(positions[index], 2)
            if symbol == "B":
                symbol = "Br" if distance > _BORON_BOND else symbol
            elif distance < (_CARBONYL_BOND if atoms[nearest].element is app.element.oxygen else _ORGANIC_BOND):
                symbol = symbol[0]
        if symbol != (atom.element.symbol if atom.element else ""):
            atoms[index] = replace(atom, element=app.element.get_by_symbol(symbol))


def _name_water(atoms: list[Atom]) -> bool:
    """Call every residue of an oxygen and two hydrogens HOH, by which OpenMM knows it. Returns whether any was not."""
    renamed = False
    for residue, members in _members(atoms).items():
        numbers = Counter(element.atomic_number for index in members if (element := atoms[index].element))
        if numbers == {1: 2, 8: 1} and not residue.is_water:
            renamed = True
            for index in members:
                atoms[index] = replace(atoms[index], residue=replace(residue, name="HOH"))
    return renamed


def _join_hydrogens(atoms: list[Atom], graph: nx.Graph) -> None:
    """Hydrogens in a residue of their own, as RDKit adds them, join those of the atoms that carry them."""
    for members in _members(atoms).values():
        if all(atoms[index].is_hydrogen for index in members):
            for hydrogen, parent in graph.edges(members):
                atoms[hydrogen] = replace(atoms[hydrogen], residue=atoms[parent].residue)


def _name_apart(atoms: list[Atom]) -> None:
    for members in _members(atoms).values():
        names = [atoms[index].name for index in members]
        if len(set(names)) < len(names):
            for index, name in zip(members, distinct(names), strict=True):
                atoms[index] = replace(atoms[index], name=name)


def structure_of(listing: Listing, path: Path, mend: bool) -> Structure:
    atoms, positions = listed_atoms(listing.topology, path), listing.positions
    if not np.isfinite(positions).all():
        raise InputError(f"{path} holds coordinates that are not finite.")
    notes = [f"{path.name} {note}." for note in listing.notes]
    if listing.molecule is None:
        _mend_elements(atoms, positions)
    if mend and _name_water(atoms):
        notes.append(f"{path.name} holds water under another name, which is read as HOH.")
    listed = [(first.index, second.index) for first, second in listing.topology.bonds()]
    bare = Structure(path, atoms, positions, nx.empty_graph(len(atoms)), listing.box, notes, listing.molecule)
    if listing.molecule is not None and listed:
        bare.graph.add_edges_from(listed)
    else:
        bare.graph.update(find_bonds(atoms, positions, listed, bare.cell))
    _join_hydrogens(atoms, bare.graph)
    _name_apart(atoms)
    return bare
