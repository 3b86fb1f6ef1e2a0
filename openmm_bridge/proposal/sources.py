"""The [system] table that the files given as a force field stand for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx
from openmm import app

from openmm_bridge.errors import InputError
from openmm_bridge.inputs import smirnoff
from openmm_bridge.inputs.building import chemistry_of
from openmm_bridge.inputs.job import under_conditions
from openmm_bridge.inputs.locate import kind_of
from openmm_bridge.inputs.peptides import in_residues
from openmm_bridge.inputs.readers import MOLECULE_SUFFIXES, read_structure
from openmm_bridge.inputs.solvents import WATER
from openmm_bridge.inputs.structure import Structure
from openmm_bridge.inputs.xml_files import find_forcefield_files, load_forcefield

AMBER = "amber14-all.xml"
_KEYS = {".prmtop": "prmtop", ".parm7": "prmtop", ".top": "top", ".psf": "psf"}
_KEYS |= dict.fromkeys((".prm", ".par", ".rtf", ".str", ".inp"), "parameters")
_IMPLICIT_SOLVENTS = {f"implicit/{model}.xml": model for model in ("hct", "obc1", "obc2", "gbn", "gbn2")}


def _holds_a_system(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, events=["start"]))
    except (OSError, LookupError, ValueError, ElementTree.ParseError):
        return False  # it is then read as a force field: one of OpenMM's own, or a file whose fault gets named
    return bool(root.tag == "System")


def _key_of(name: str) -> str:
    if smirnoff.smirnoff_name(name):
        return "smirnoff"
    return _KEYS.get(kind_of(Path(name))) or ("xml" if _holds_a_system(Path(name)) else "forcefield")


def _is_a_ligand(start: Structure) -> bool:
    """Whether it is one molecule that Amber's files for biopolymers know nothing of."""
    if kind_of(start.path) in MOLECULE_SUFFIXES:
        return True
    known = (*app.PDBFile._standardResidues, "ACE", "NME")
    if (
        any(residue.name in known for residue in start.residues)
        or not nx.is_connected(start.graph)
        or in_residues(start)
    ):
        return False
    amber = load_forcefield(*find_forcefield_files([AMBER], Path()))
    return bool(amber.getUnmatchedResidues(start.reordered(start.canonical_order).topology()))


def _by_default(start: Structure) -> dict[str, Any]:
    if _is_a_ligand(start):
        return {"smirnoff": smirnoff.DEFAULT}
    wet = any(residue.is_water for residue in start.residues)
    return {"forcefield": [AMBER, "amber14/tip3p.xml" if wet else "implicit/obc2.xml"]}


def _given(names: list[str]) -> dict[str, Any]:
    keys = {name: _key_of(name) for name in names}
    if psf := next((name for name, key in keys.items() if key == "psf"), None):
        if not (others := [name for name in names if name != psf]):
            raise InputError(f"{psf} holds no parameters: give its .rtf, .prm or .str files with --forcefield too.")
        return {"psf": psf, "parameters": others}
    whole = next((name for name, key in keys.items() if key != "forcefield"), None)
    if whole is None:
        return {"forcefield": names}
    if keys[whole] == "parameters":
        raise InputError(f"{whole} holds CHARMM parameters: give the .psf with --forcefield too.")
    table, others = {keys[whole]: whole}, [name for name in names if name != whole]
    if "prmtop" in table and len(others) == 1 and others[0] in _IMPLICIT_SOLVENTS:
        table["implicit_solvent"] = _IMPLICIT_SOLVENTS[others.pop()]
    if others:
        alone = "alone, or with an implicit solvent such as implicit/obc2.xml" if "prmtop" in table else "alone"
        raise InputError(f"{whole} holds all parameters, so {others[0]} cannot be added to it: give it {alone}.")
    return table


def _is_ionic(start: Structure) -> bool:
    """Whether an atom is charged, other than beside an opposite charge as in a nitro group."""
    return any(
        atom.GetFormalCharge()
        and all(other.GetFormalCharge() * atom.GetFormalCharge() >= 0 for other in atom.GetNeighbors())
        for atom in chemistry_of(start).GetAtoms()
    )


def system_table(files: Sequence[str], start: Path, solvent: str | None = None) -> dict[str, Any]:
    """The table for files that stand for a force field, or for the structure alone.

    A small molecule gets Sage, in vacuum unless it is ionic. A biopolymer gets ff14SB in OBC2, or in its own water.
    """
    names = [str(file) for file in files]
    table = _given(names) if names else _by_default(read_structure(start))
    if "smirnoff" in table:
        structure = read_structure(start)
        solvent = solvent or (WATER if _is_ionic(structure) else None)
    return under_conditions({"system": table}, None, solvent)["system"]
