"""PDB, PDBx/mmCIF and Amber files as structures."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from openmm import app

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.connectivity import find_bonds
from openmm_bridge.inputs.locate import read_text
from openmm_bridge.inputs.structure import Atom, Residue, Structure, standard_name
from openmm_bridge.units import nanometers

PDB_SUFFIXES = (".pdb", ".ent")
PDBX_SUFFIXES = (".cif", ".mmcif", ".pdbx")
AMBER_SUFFIXES = (".inpcrd", ".rst7", ".rst", ".restrt", ".crd", ".ncrst")
_LIQUID_DENSITIES = (40, 200)  # atoms per nm³; water has 100


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """OpenMM's parsers fail with exceptions of any type: turn them into a message about the file."""
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {kind} file: {error}") from error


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


def _number(residue: app.Residue, path: Path) -> int:
    try:
        return int(residue.id)
    except ValueError:
        raise InputError(
            f"In {path}, a residue {residue.name} has {residue.id!r} for its number. Atoms are matched and named by "
            "residue number: give each residue one (in mmCIF, as auth_seq_id)."
        ) from None


def _atoms(topology: app.Topology, path: Path) -> list[Atom]:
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


def _bonds(topology: app.Topology) -> list[tuple[int, int]]:
    return [(first.index, second.index) for first, second in topology.bonds()]


def _read_models(path: Path) -> Any:
    text = read_text(path)
    is_pdb = path.suffix.lower() in PDB_SUFFIXES
    # Some programs part their frames with a bare END, which OpenMM reads through.
    frames = sum(bool(re.search(r"(?m)^(ATOM|HETATM)", part)) for part in re.split(r"(?m)^END", text)) if is_pdb else 1
    if not frames:
        raise InputError(f"{path} holds no ATOM or HETATM lines.")
    with reading(path, "PDB" if is_pdb else "PDBx/mmCIF"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        file = (app.PDBFile if is_pdb else app.PDBxFile)(io.StringIO(text))
    if (frames := max(frames, file.getNumFrames())) > 1:
        raise InputError(f"{path} holds {frames} models: save the one you mean in a file of its own.")
    for message in (str(warning.message) for warning in caught):
        if "duplicate atom" in message:  # OpenMM would drop the atom and carry on
            line = " ".join(message.partition("(")[2].split()[:6])
            raise InputError(
                f"{path} uses one atom name twice in a residue ({line}). "
                "Atoms are matched by name: give each its own, the same in both structures."
            )
    return file


def read_structure(path: Path, prmtop: Structure | None = None) -> Structure:
    """Read a file that holds one structure. Amber coordinates take their atoms from `prmtop`."""
    suffix = path.suffix.lower()
    if suffix in AMBER_SUFFIXES:
        if prmtop is None:
            raise InputError(f"{path} holds coordinates without atom names: name its prmtop under [system].")
        with reading(path, "Amber coordinate"):
            file = app.AmberInpcrdFile(str(path))
        positions = nanometers(file.positions)
        if len(positions) != len(prmtop.atoms):
            raise InputError(f"{path} has {len(positions)} atoms, but {prmtop.path} has {len(prmtop.atoms)}.")
        box = prmtop.box if file.boxVectors is None else _box(file.boxVectors)
        return replace(prmtop, path=path, positions=positions, box=box)
    if suffix not in PDB_SUFFIXES + PDBX_SUFFIXES:
        known = ", ".join(PDB_SUFFIXES + PDBX_SUFFIXES + AMBER_SUFFIXES)
        raise InputError(f"{path} is not a kind of structure file that can be read: use one of {known}.")
    file = _read_models(path)
    atoms, positions = _atoms(file.topology, path), nanometers(file.positions)
    if not np.isfinite(positions).all():
        raise InputError(f"{path} holds coordinates that are not finite.")
    box = _box(file.topology.getPeriodicBoxVectors())
    # A molecule can be split across a box that is wider than its bonds; a placeholder cell of 1 Å is no such box.
    cell = box if box is not None and box.diagonal().min() > 1 else None
    return Structure(path, atoms, positions, find_bonds(atoms, positions, _bonds(file.topology), cell), box)


def read_prmtop(path: Path) -> tuple[app.AmberPrmtopFile, Structure]:
    """The file, and its atoms and bonds as a structure with no positions yet."""
    with reading(path, "Amber prmtop"):
        file = app.AmberPrmtopFile(str(path))
    atoms = [replace(atom, residue=replace(atom.residue, chain="")) for atom in _atoms(file.topology, path)]
    graph = nx.empty_graph(len(atoms))
    graph.add_edges_from(bond for bond in _bonds(file.topology) if all(atoms[i].element for i in bond))
    box = _box(file.topology.getPeriodicBoxVectors())
    return file, Structure(path, atoms, np.zeros((len(atoms), 3)), graph, box)
