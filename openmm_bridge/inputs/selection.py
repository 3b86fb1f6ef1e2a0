"""Atoms as a job names them."""

from collections.abc import Callable, Sequence

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.structure import Atom, Structure, standard_name

_GROUPS: dict[str, Callable[[Atom], bool]] = {
    "all": lambda atom: True,
    "heavy": lambda atom: atom.is_heavy,
    "backbone": lambda atom: atom.name in ("N", "CA", "C", "O") and (atom.residue.name, atom.name) != ("NME", "C"),
    "alpha": lambda atom: atom.name == "CA",
}


def _listed(words: Sequence[str]) -> str:
    return ", ".join(words if len(words) <= 30 else [*words[:5], "...", *words[-3:]])


def _find(structure: Structure, label: int | str) -> int:
    if isinstance(label, int):
        if not 0 <= label < len(structure.atoms):
            raise InputError(f"there is no atom {label} in {structure.path}: use 0 to {len(structure.atoms) - 1}.")
        return label
    parts = [part.strip() for part in label.split(":")]
    if len(parts) not in (2, 3):
        raise InputError(f'{label!r} is no atom: write "2:CA", "A:2:CA" with a chain, or an index without quotes.')
    *chain, number, name = parts
    unknown = f"there is no atom {label} in {structure.path}"
    in_chain = [residue for residue in structure.residues if chain in ([], [residue.chain])]
    if not in_chain:
        raise InputError(f"{unknown}: its chains are {_listed(sorted({repr(r.chain) for r in structure.residues}))}.")
    residues = [residue for residue in in_chain if residue.id == number]
    if not residues:
        raise InputError(f"{unknown}: its residue numbers are {_listed([residue.id for residue in in_chain])}.")
    candidates = [(index, structure.atoms[index]) for residue in residues for index in structure.residues[residue]]
    found = [i for i, atom in candidates if atom.name == standard_name(atom.residue.name, name)]
    found = found or [
        i for i, atom in candidates if atom.name.upper() == standard_name(atom.residue.name, name.upper())
    ]
    found = [i for i in found if not structure.atoms[i].residue.is_water] or found
    if not found:
        names = [structure.atoms[index].name for index in structure.residues[residues[0]]]
        raise InputError(f"{unknown}: {residues[0]} has {', '.join(names)}.")
    if len(found) > 1:
        first, second = (structure.atoms[index] for index in found[:2])
        raise InputError(f'{label} could be {first} or {second}: add the chain, as in "A:2:CA", or use an index.')
    return found[0]


def select(structure: Structure, atoms: str | Sequence[int | str], variable: str) -> list[int]:
    """Indices in the structure's file, for a list of atoms or the name of a group."""
    try:
        if not isinstance(atoms, str):
            return [_find(structure, label) for label in atoms]
        if (belongs := _GROUPS.get(atoms.strip().lower())) is None:
            raise InputError(f"{atoms!r} is not a selection: use {', '.join(_GROUPS)}, or a list of atoms.")
        if not (chosen := [index for index in structure.solute if belongs(structure.atoms[index])]):
            raise InputError(f"{structure.path} has no {atoms} atoms.")
        return chosen
    except InputError as error:
        raise InputError(f"Variable {variable}: {error}") from error


def label_of(structure: Structure, index: int) -> int | str:
    """The shortest way for a job to name an atom."""
    atom = structure.atoms[index]
    for label in (f"{atom.residue.id}:{atom.name}", f"{atom.residue.chain}:{atom.residue.id}:{atom.name}"):
        try:
            if _find(structure, label) == index:
                return label
        except InputError:
            continue
    return index
