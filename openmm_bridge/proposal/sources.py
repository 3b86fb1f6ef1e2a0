"""The [system] table that the files given as a force field stand for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.readers import read_structure
from openmm_bridge.inputs.schema import SystemTable

_PRMTOP_SUFFIXES = (".prmtop", ".parm7")
_IMPLICIT_SOLVENTS = {f"implicit/{model}.xml": model for model in ("hct", "obc1", "obc2", "gbn", "gbn2")}


def _holds_a_system(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, events=["start"]))
    except (OSError, LookupError, ValueError, ElementTree.ParseError):
        return False  # it is then read as a force field: one of OpenMM's own, or a file whose fault gets named
    return bool(root.tag == "System")


def _key_of(name: str) -> str:
    if Path(name).suffix.lower() in _PRMTOP_SUFFIXES:
        return "prmtop"
    return "xml" if _holds_a_system(Path(name)) else "forcefield"


def system_table(files: Sequence[str], start: Path) -> SystemTable:
    """Force-field files, a prmtop or System XML. With none: ff14SB in OBC2, or in TIP3P if `start` holds water."""
    names = [str(file) for file in files]
    if not names:
        wet = any(residue.is_water for residue in read_structure(start).residues)
        return SystemTable(forcefield=["amber14-all.xml", "amber14/tip3p.xml" if wet else "implicit/obc2.xml"])
    whole = next((name for name in names if _key_of(name) != "forcefield"), None)
    if whole is None:
        return SystemTable(forcefield=names)
    table: dict[str, Any] = {_key_of(whole): whole}
    names.remove(whole)
    if "prmtop" in table and len(names) == 1 and names[0] in _IMPLICIT_SOLVENTS:
        table["implicit_solvent"] = _IMPLICIT_SOLVENTS[names.pop()]
    if names:
        alone = "alone, or with an implicit solvent such as implicit/obc2.xml" if "prmtop" in table else "alone"
        raise InputError(f"{whole} holds all parameters, so {names[0]} cannot be added to it: give it {alone}.")
    return SystemTable(**table)
