"""A table of molecules: a .smi file, a CSV file or an SDF of several."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from rdkit import Chem

from openmm_bridge.errors import InputError
from openmm_bridge.inputs import small_molecules
from openmm_bridge.inputs.locate import kind_of, read_text
from openmm_bridge.inputs.readers import text_of

MAX_MOLECULES = 100_000
_NAME_COLUMNS = ("name", "title", "id")


@dataclass(frozen=True)
class Entry:
    """A molecule as its table has it, which may be faulty. It has a SMILES, or else a record of an SDF."""

    name: str
    smiles: str = ""
    record: str = ""

    def molecule(self) -> Chem.Mol:
        if self.record:
            return small_molecules.from_sdf_record(self.record, "The record")
        molecule = small_molecules.from_smiles(self.smiles)
        molecule.SetProp("_Name", self.name)
        return molecule


def _of_smi(path: Path) -> list[Entry]:
    lines = [line.split(maxsplit=1) for line in read_text(path).splitlines() if line.strip() and line[0] != "#"]
    return [Entry("".join(name).strip(), smiles) for smiles, *name in lines if smiles.lower() != "smiles"]


def _of_csv(path: Path) -> list[Entry]:
    try:
        header, *rows = [row for row in csv.reader(io.StringIO(read_text(path))) if "".join(row).strip()] or [[]]
    except csv.Error as error:
        raise InputError(f"{path} is not a readable CSV file: {error}") from error
    columns = [title.strip().lower() for title in header]
    if "smiles" not in columns:
        raise InputError(
            f"{path} needs a column named smiles, with commas between columns. It has: {', '.join(header)}."
        )
    cells = (dict(zip(columns, map(str.strip, row), strict=False)) for row in rows)
    return [Entry(next((row[key] for key in _NAME_COLUMNS if key in row), ""), row.get("smiles", "")) for row in cells]


def _of_sdf(path: Path) -> list[Entry]:
    records = small_molecules.sdf_records(text_of(path))
    return [Entry(record.partition("\n")[0].strip(), record=record) for record in records]


def read_entries(path: Path) -> list[Entry]:
    readers = {".smi": _of_smi, ".smiles": _of_smi, ".csv": _of_csv, ".sdf": _of_sdf}
    if kind_of(path) not in readers:
        raise InputError(f"{path} is not a table of molecules: use one of {', '.join(readers)}.")
    entries = readers[kind_of(path)](path)
    if not 0 < len(entries) <= MAX_MOLECULES:
        raise InputError(f"{path} holds {len(entries)} molecules; a table needs between 1 and {MAX_MOLECULES}.")
    return entries
