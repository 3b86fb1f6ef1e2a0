"""PDB and mmCIF text made plain enough for OpenMM, which takes the first location and drops repeated names."""

import io
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import count, groupby
from typing import Any, NamedTuple

from openmm.app.internal.pdbx.reader.PdbxReader import PdbxReader
from openmm.app.internal.pdbx.writer.PdbxWriter import PdbxWriter

LISTED = 4  # residues in a note


class Site(NamedTuple):
    """An atom's line, as far as it bears on alternate locations."""

    residue: Hashable
    label: str  # of the residue, for the user
    location: str  # empty if there is only one
    occupancy: str


def _most_occupied(sites: Sequence[Site]) -> tuple[list[bool], list[str]]:
    """Whether each line is kept, and a note if some are not."""
    occupancies: dict[Hashable, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for site in (site for site in sites if site.location):
        occupancies[site.residue][site.location].append(float(site.occupancy.rstrip(".?") or 0))
    means = {
        residue: {location: sum(values) / len(values) for location, values in own.items()}
        for residue, own in occupancies.items()
    }
    best = {residue: max(own, key=own.__getitem__) for residue, own in means.items()}
    labels = {site.residue: site.label for site in sites}
    taken = [f"{best[r]} ({own[best[r]]:.2f}) in {labels[r]}" for r, own in means.items() if len(own) > 1]
    listed = ", ".join(taken[:LISTED]) + (" and more" if taken[LISTED:] else "")
    notes = [f"has alternate locations, and the most occupied are taken: {listed}"] if taken else []
    return [site.location in ("", best.get(site.residue)) for site in sites], notes


def distinct(names: Sequence[str]) -> list[str]:
    """The names of a residue's atoms, with each that is repeated numbered."""
    counts, taken, result = Counter(names), set(names), []
    numbers: dict[str, count[int]] = defaultdict(lambda: count(1))
    for name in names:
        stem, repeated = name[:2].rstrip("0123456789"), counts[name] > 1
        while repeated and name in taken:
            name = f"{stem}{next(numbers[stem])}"
        taken.add(name)
        result.append(name)
    return result


def plain_pdb(text: str) -> tuple[str, list[str]]:
    """The text with one location and a name of its own for each atom, and notes for the user."""
    lines = text.splitlines(keepends=True)
    rows = [index for index, line in enumerate(lines) if line.startswith(("ATOM", "HETATM"))]
    sites = [
        Site(line[21:27], f"{line[17:21].strip()} {line[22:27].strip()}", line[16:17].strip(), line[54:60].strip())
        for line in (lines[row] for row in rows)
    ]
    kept, notes = _most_occupied(sites)
    for row, keep in zip(rows, kept, strict=True):
        lines[row] = f"{lines[row][:16]} {lines[row][17:]}" if keep else ""

    def residue_of(row: int) -> str:
        """A chain's end parts two residues of one number."""
        return lines[row][17:27] if lines[row].startswith(("ATOM", "HETATM")) else ""

    listed = (row for row, line in enumerate(lines) if line.startswith(("ATOM", "HETATM", "TER")))
    for _, members in groupby(listed, residue_of):
        own = list(members)
        names = [lines[row][12:16].strip() for row in own]
        for row, old, new in zip(own, names, distinct(names), strict=True):
            if new != old and residue_of(row):
                lines[row] = f"{lines[row][:12]}{new if len(new) > 3 else ' ' + new:<4}{lines[row][16:]}"
    return "".join(lines), notes


def plain_pdbx(text: str) -> tuple[str, list[str]]:
    """The text with one location for each atom and the columns that OpenMM needs, and notes for the user."""
    blocks: list[Any] = []
    PdbxReader(io.StringIO(text)).read(blocks)
    table = blocks[0].getObj("atom_site")
    columns = table.getAttributeList()
    missing = {name: value for name, value in (("label_asym_id", "A"), ("label_alt_id", ".")) if name not in columns}
    for name in missing:
        table.appendAttribute(name)
    rows = [[*row, *missing.values()] for row in table.getRowList()]
    sites = []
    for row in (dict(zip(table.getAttributeList(), row, strict=True)) for row in rows):
        number = row.get("auth_seq_id", row.get("label_seq_id"))
        residue = row["label_asym_id"], number, row.get("pdbx_PDB_ins_code")
        label = f"{row.get('label_comp_id', '')} {number}"
        sites.append(Site(residue, label, row["label_alt_id"].strip(".?"), row.get("occupancy", "")))
    kept, notes = _most_occupied(sites)
    if not (missing or notes):
        return text, []
    table.setRowList([row for row, keep in zip(rows, kept, strict=True) if keep])
    PdbxWriter(written := io.StringIO()).write(blocks)
    return written.getvalue(), notes
