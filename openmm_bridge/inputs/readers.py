"""Structure files of every kind, each through its library's own reader."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.inputs import editing
from openmm_bridge.inputs.listing import Listing, guessed_element, listed_atoms, structure_of
from openmm_bridge.inputs.locate import kind_of, read_bytes, reading, unpacked
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.units import nanometers

PDB_SUFFIXES = (".pdb", ".ent")
PDBX_SUFFIXES = (".cif", ".mmcif", ".pdbx")
AMBER_SUFFIXES = (".inpcrd", ".rst7", ".rst", ".restrt", ".crd", ".ncrst")
MOLECULE_SUFFIXES = (".sdf", ".mol", ".mol2", ".xyz")  # of one small molecule, without residues
_LIQUID_DENSITIES = (40, 200)  # atoms per nm³; water has 100


def _box(vectors: Any) -> Array | None:
    box = None if vectors is None else np.array([nanometers(side) for side in vectors])
    return box if box is not None and np.linalg.det(box) > 0 else None


def is_solvated(structure: Structure) -> bool:
    """Whether the file's box is full of liquid. A crystal's cell or a placeholder around a molecule is not."""
    if structure.box is None:
        return False
    density = len(structure.atoms) / np.linalg.det(structure.box)
    crowded = len(structure.residues) > 20 and nx.number_connected_components(structure.graph) > 20
    return bool(crowded and _LIQUID_DENSITIES[0] < density < _LIQUID_DENSITIES[1])


def text_of(path: Path) -> str:
    """Remarks come in any encoding, and nothing is read from them."""
    return io.StringIO(read_bytes(path).decode("utf-8-sig", "replace"), newline=None).read()


def _one_model(path: Path, count: int) -> None:
    if count > 1:
        raise InputError(f"{path} holds {count} models: save the one you mean in a file of its own.")


def _of_file(path: Path, file: Any, notes: list[str]) -> Listing:
    _one_model(path, file.getNumFrames())
    topology = file.topology
    return Listing(topology, nanometers(file.positions), _box(topology.getPeriodicBoxVectors()), notes)


def _read_pdb(path: Path, mend: bool) -> Listing:
    text = text_of(path)
    # Some programs part their frames with a bare END, which OpenMM reads through.
    frames = sum(bool(re.search(r"(?m)^(ATOM|HETATM)", part)) for part in re.split(r"(?m)^END", text))
    if not frames:
        raise InputError(f"{path} holds no ATOM or HETATM lines.")
    _one_model(path, frames)
    with reading(path, "PDB"):
        text, notes = editing.plain_pdb(text) if mend else (text, [])
        return _of_file(path, app.PDBFile(io.StringIO(text)), notes)


def _read_pdbx(path: Path, mend: bool) -> Listing:
    text = text_of(path)
    with reading(path, "PDBx/mmCIF"):
        text, notes = editing.plain_pdbx(text) if mend else (text, [])
        return _of_file(path, app.PDBxFile(io.StringIO(text)), notes)


def _named(chains: list[str], numbers: list[int], residues: list[str], names: list[str]) -> app.Topology:
    """The topology of a file that has names and nothing more."""
    app.PDBFile._loadNameReplacementTables()
    topology, last = app.Topology(), None
    for segment, number, given, name in zip(chains, numbers, residues, names, strict=True):
        if last is None or segment != last[0]:
            chain = topology.addChain(segment or " ")
        if (segment, number, given) != last:
            last = segment, number, given
            residue = topology.addResidue(app.PDBFile._residueNameReplacements.get(given, given), chain, str(number))
        topology.addAtom(name, guessed_element(name), residue)
    return topology


def _read_gro(path: Path, mend: bool) -> Listing:
    with reading(path, "GROMACS coordinate"), unpacked(path) as plain:
        file = app.GromacsGroFile(str(plain))
    _one_model(path, file.getNumFrames())
    topology = _named([""] * len(file.atomNames), file.residueIds, file.residueNames, file.atomNames)
    return Listing(topology, nanometers(file.positions), _box(file.getPeriodicBoxVectors()))


def _read_charmm(path: Path, mend: bool) -> Listing:
    # OpenMM's reader looks for ever for the end of a title.
    if not re.search(r"(?m)^\s*\d", text_of(path)):
        raise InputError(f"{path} holds a title and no atoms.")
    with reading(path, "CHARMM coordinate"), unpacked(path) as plain:
        file = app.CharmmCrdFile(str(plain))
    return Listing(_named([""] * file.natom, file.resno, file.resname, file.attype), nanometers(file.positions))


def _read_molecule(path: Path, mend: bool) -> Listing:
    from openmm_bridge.inputs.small_molecules import listing_of, read_molecule  # RDKit is slow to import

    return listing_of(read_molecule(path, text_of(path)), path)


def _read_amber(path: Path, reference: Structure | None) -> Structure:
    if reference is None:
        raise InputError(f"{path} holds coordinates without atom names: name its prmtop under [system].")
    with reading(path, "Amber coordinate"), unpacked(path) as plain:
        file = app.AmberInpcrdFile(str(plain))
    positions = nanometers(file.positions)
    if len(positions) != len(reference.atoms):
        raise InputError(f"{path} has {len(positions)} atoms, but {reference.path} has {len(reference.atoms)}.")
    box = reference.box if file.boxVectors is None else _box(file.boxVectors)
    return replace(reference, path=path, positions=positions, box=box)


_READERS: dict[str, Callable[[Path, bool], Listing]] = {
    **dict.fromkeys(PDB_SUFFIXES, _read_pdb),
    **dict.fromkeys(PDBX_SUFFIXES, _read_pdbx),
    **dict.fromkeys(MOLECULE_SUFFIXES, _read_molecule),
    ".gro": _read_gro,
    ".crd": _read_charmm,
}


def read_structure(path: Path, reference: Structure | None = None, mend: bool = True) -> Structure:
    """Read a file that holds one structure. Amber coordinates take their atoms from `reference`.

    Without `mend`, alternate locations and water are read as in the run folders of format version 1.
    """
    suffix = kind_of(path)
    if suffix in AMBER_SUFFIXES and not (suffix == ".crd" and text_of(path).lstrip().startswith("*")):
        return _read_amber(path, reference)
    if suffix not in _READERS:
        known = ", ".join(dict.fromkeys([*_READERS, *AMBER_SUFFIXES]))
        raise InputError(f"{path} is not a kind of structure file that can be read: use one of {known}.")
    return structure_of(_READERS[suffix](path, mend), path, mend)


def atoms_of(topology: app.Topology, path: Path) -> Structure:
    """The atoms and bonds of a parameter file, as a structure with no positions yet."""
    atoms = [replace(atom, residue=replace(atom.residue, chain="")) for atom in listed_atoms(topology, path)]
    graph = nx.empty_graph(len(atoms))
    graph.add_edges_from((a.index, b.index) for a, b in topology.bonds() if a.element and b.element)
    return Structure(path, atoms, np.zeros((len(atoms), 3)), graph, _box(topology.getPeriodicBoxVectors()))
