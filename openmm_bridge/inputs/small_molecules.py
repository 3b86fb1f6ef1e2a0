"""Small molecules through RDKit: SMILES, SDF, MOL2 and XYZ, and the bond orders of a bare structure."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from openmm import app
from rdkit import Chem, rdBase
from rdkit.Chem import rdDetermineBonds, rdDistGeom, rdEnumerateStereoisomers, rdForceFieldHelpers

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.listing import Listing
from openmm_bridge.inputs.locate import kind_of

MAX_ATOMS = 300  # with hydrogens
CONFORMERS = 24  # that are built, of which the lowest is taken
CHARGES = (0, 1, -1, 2, -2, 3, -3)  # that are tried for a file that states none
MAX_ITERATIONS = 20_000  # of the search for bond orders
MAX_ISOMERS = 64  # that are tried, to see whether an unstated centre leaves a choice
_SEED = 1
_CARBON = 6


def atom_names(molecule: Chem.Mol) -> list[str]:
    """C1, C2, N1 and so on: each element is counted in the order of the atoms."""
    counts: Counter[str] = Counter()
    names = []
    for atom in molecule.GetAtoms():
        counts[atom.GetSymbol()] += 1
        names.append(f"{atom.GetSymbol()}{counts[atom.GetSymbol()]}")
    return names


def _sanitized(molecule: Chem.Mol, source: object) -> Chem.Mol:
    if not molecule.GetNumAtoms():
        raise InputError(f"{source} holds no atoms.")
    if molecule.GetNumAtoms() > MAX_ATOMS:
        raise InputError(f"{source} has {molecule.GetNumAtoms()} atoms; the limit for a small molecule is {MAX_ATOMS}.")
    with rdBase.BlockLogs():
        if problems := Chem.DetectChemistryProblems(molecule):
            raise InputError(f"{source} is no valid molecule: {problems[0].Message().strip()}.")
    Chem.SanitizeMol(molecule)
    return molecule


def from_smiles(smiles: str) -> Chem.Mol:
    """The molecule with its atoms in the order of the SMILES. Text after a space is its name."""
    options: Any = Chem.SmilesParserParams()
    options.sanitize = options.removeHs = False
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles.strip(), options)
    if molecule is None:
        raise InputError(f"{smiles!r} cannot be read as a SMILES. Check its brackets and ring numbers.")
    Chem.AssignStereochemistry(_sanitized(molecule, repr(smiles)), cleanIt=True, force=True)
    return molecule


def sdf_records(text: str) -> list[str]:
    return [record for record in re.split(r"(?m)^\$\$\$\$.*\n?", text) if record.strip()]


def from_sdf_record(record: str, source: object) -> Chem.Mol:
    with rdBase.BlockLogs():
        if (raw := Chem.MolFromMolBlock(record, sanitize=False, removeHs=False)) is None:
            raise InputError(f"{source} is not a readable SDF or MOL file.")
        _sanitized(raw, source)
        return Chem.MolFromMolBlock(record, removeHs=False)  # only this reads the stereochemistry too


def read_molecule(path: Path, text: str) -> Chem.Mol:
    """The one molecule of a file. From MOL2 come only atoms and bonds, and from XYZ only atoms."""
    kind = kind_of(path)
    records = {
        ".mol2": lambda: text.count("@<TRIPOS>MOLECULE"),
        ".xyz": lambda: len(re.findall(r"(?m)^\s*\d+\s*\n.*\n\s*\S+(?:[ \t]+\S+){3}", text)),
    }
    if (count := records.get(kind, lambda: len(sdf_records(text)))()) > 1:
        batch = "" if kind in records else ", or run them all with `openmm-bridge batch`"
        raise InputError(f"{path} holds {count} molecules: save the one you mean in a file of its own{batch}.")
    if kind not in records:
        return from_sdf_record(text, path)
    with rdBase.BlockLogs():
        if kind == ".mol2":
            molecule = Chem.MolFromMol2Block(text, sanitize=False, removeHs=False, cleanupSubstructures=False)
        else:  # further columns, as in extended XYZ, are left out
            lines = text.strip().splitlines()
            atoms = [" ".join(line.capitalize().split()[:4]) for line in map(str.strip, lines[2:])]
            molecule = Chem.MolFromXYZBlock("\n".join([*lines[:2], *atoms, ""]))
    if molecule is None or not molecule.GetNumAtoms():
        raise InputError(f"{path} is not a readable {kind[1:].upper()} file.")
    return molecule


def has_bond_orders(path: Path) -> bool:
    return kind_of(path) in (".sdf", ".mol")


def _is_drawn(molecule: Chem.Mol) -> bool:
    """Whether it has no positions, or flat ones that its file does not call 3D."""
    return not molecule.GetNumConformers() or not molecule.GetConformer().Is3D()


def is_complete(molecule: Chem.Mol) -> bool:
    """Whether it has positions in space, and every hydrogen among its atoms."""
    return not _is_drawn(molecule) and not any(atom.GetTotalNumHs() for atom in molecule.GetAtoms())


def listing_of(molecule: Chem.Mol, path: Path) -> Listing:
    if has_bond_orders(path) and not is_complete(molecule):
        raise InputError(f"{path} is a drawing, or lacks hydrogens. Give it as --start, which builds the structure.")
    topology, names = app.Topology(), atom_names(molecule)
    residue = topology.addResidue("MOL", topology.addChain(" "), "1")
    atoms = []
    for atom, name in zip(molecule.GetAtoms(), names, strict=True):
        if not atom.GetAtomicNum():
            raise InputError(f"In {path}, atom {atom.GetIdx() + 1} is no element.")
        own = atom.GetPropsAsDict().get("_TriposAtomName", name)
        atoms.append(topology.addAtom(str(own), app.Element.getByAtomicNumber(atom.GetAtomicNum()), residue))
    for bond in molecule.GetBonds():
        topology.addBond(atoms[bond.GetBeginAtomIdx()], atoms[bond.GetEndAtomIdx()])
    return Listing(topology, 0.1 * molecule.GetConformer().GetPositions(), molecule=molecule)


def _undefined(molecule: Chem.Mol) -> Iterator[str]:
    names = atom_names(molecule)
    for element in Chem.FindPotentialStereo(molecule):
        if element.specified == Chem.StereoSpecified.Specified:
            continue
        if element.type == Chem.StereoType.Bond_Double:
            bond = molecule.GetBondWithIdx(element.centeredOn)
            yield f"the double bond {names[bond.GetBeginAtomIdx()]}={names[bond.GetEndAtomIdx()]}"
        else:
            yield f"the stereocentre {names[element.centeredOn]} (atom {element.centeredOn + 1})"


def _refuse_undefined_stereochemistry(molecule: Chem.Mol, source: object) -> None:
    """A centre that a cage leaves no choice, such as a bridgehead, may go unstated."""
    molecule = Chem.RemoveHs(molecule)
    if undefined := list(_undefined(molecule)):
        options: Any = rdEnumerateStereoisomers.StereoEnumerationOptions()
        options.tryEmbedding, options.maxIsomers, options.randomSeed = True, MAX_ISOMERS, _SEED
        enumerator = rdEnumerateStereoisomers.StereoisomerEnumerator(molecule, options)
        if len(isomers := list(islice(iter(enumerator.next, None), 2))) > 1:
            raise InputError(
                f"{source} leaves {' and '.join(undefined)} undefined, so it is not one compound. "
                f"Give one isomer, such as {Chem.MolToSmiles(isomers[0])}"
            )


def check_one_molecule(molecule: Chem.Mol, source: object) -> None:
    if (count := len(Chem.GetMolFrags(molecule))) > 1:
        raise InputError(
            f"{source} holds {count} separate molecules or ions, as a salt does. Give only the one to time."
        )
    if any(atom.GetNumRadicalElectrons() for atom in molecule.GetAtoms()):
        raise InputError(f"{source} is a radical, or lacks a hydrogen. Only closed shells have parameters.")


def completed(molecule: Chem.Mol, source: object) -> Chem.Mol:
    """With its hydrogens, which follow its own atoms, and with a conformer of low energy if it had no positions."""
    check_one_molecule(molecule, source)
    if not _is_drawn(molecule):
        return _sanitized(Chem.AddHs(molecule, addCoords=True), source)
    with rdBase.BlockLogs():
        whole = _sanitized(Chem.AddHs(molecule), source)
        _refuse_undefined_stereochemistry(molecule, source)
        options: Any = rdDistGeom.ETKDGv3()
        options.randomSeed = _SEED
        for at_random in (False, True):
            options.useRandomCoords = at_random
            if built := list(rdDistGeom.EmbedMultipleConfs(whole, CONFORMERS, options)):
                break
        else:
            raise InputError(f"No structure can be built for {source}. Check its stereochemistry, or give a 3D file.")
        energies = [0.0] * len(built)
        if rdForceFieldHelpers.MMFFHasAllMoleculeParams(whole):
            copy = Chem.Mol(whole)  # MMFF has its own idea of what is aromatic
            energies = [energy for _, energy in rdForceFieldHelpers.MMFFOptimizeMoleculeConfs(copy, maxIters=1000)]
            for index in built:
                whole.GetConformer(index).SetPositions(copy.GetConformer(index).GetPositions())
    return Chem.Mol(whole, confId=built[int(np.argmin(energies))])


def title_of(molecule: Chem.Mol) -> str:
    return molecule.GetProp("_Name").strip() if molecule.HasProp("_Name") else ""


def write_sdf(molecule: Chem.Mol, path: Path) -> Path:
    plain = Chem.Mol(molecule)
    plain.SetProp("_Name", " ".join(title_of(molecule).split()))
    path.write_text(Chem.MolToMolBlock(plain) + "$$$$\n", encoding="utf-8")
    return path


def skeleton(numbers: Sequence[int], graph: nx.Graph, positions: Array) -> Chem.Mol:
    """Atoms joined by single bonds, with no hydrogens but those among them. `positions` are in nm."""
    molecule = Chem.RWMol()
    for number in numbers:
        atom = Chem.Atom(number)
        atom.SetNoImplicit(True)
        molecule.AddAtom(atom)
    for first, second in sorted(map(sorted, graph.edges)):
        molecule.AddBond(first, second, Chem.BondType.SINGLE)
    conformer = Chem.Conformer(len(numbers))
    conformer.SetPositions(10 * np.array(positions, float))
    molecule.AddConformer(conformer)
    return molecule.GetMol()


def with_oxo_groups(molecule: Chem.Mol) -> Chem.Mol:
    """With S=O and P=O for S⁺–O⁻ and P⁺–O⁻, which are one thing but would get other parameters."""
    molecule, separated = Chem.Mol(molecule), Chem.MolFromSmarts("[#15+,#16+,#16+2]-[#8-]")
    while pair := molecule.GetSubstructMatch(separated):
        molecule.GetBondBetweenAtoms(*pair).SetBondType(Chem.BondType.DOUBLE)
        for atom, change in zip(map(molecule.GetAtomWithIdx, pair), (-1, 1), strict=True):
            atom.SetFormalCharge(atom.GetFormalCharge() + change)
    Chem.SanitizeMol(molecule)
    return molecule


def with_bond_orders(bare: Chem.Mol, charges: Sequence[int] = CHARGES) -> Chem.Mol | None:
    """The closed-shell molecule with the fewest charged atoms, none of them carbon, if a skeleton allows one."""
    atoms = list(bare.GetAtoms())
    no_hydrogens = all(atom.GetAtomicNum() > 1 for atom in atoms)
    if len(atoms) > MAX_ATOMS or (
        no_hydrogens and any(a.GetAtomicNum() == _CARBON and a.GetDegree() < 3 for a in atoms)
    ):
        return None
    found = []
    for charge in charges:
        if (sum(atom.GetAtomicNum() for atom in atoms) - charge) % 2:
            continue
        trial = Chem.Mol(bare)
        try:
            with rdBase.BlockLogs():
                rdDetermineBonds.DetermineBondOrders(trial, charge=charge, maxIterations=MAX_ITERATIONS)
                trial = with_oxo_groups(trial)
        except (ValueError, RuntimeError):
            continue
        charged = [atom.GetAtomicNum() for atom in trial.GetAtoms() if atom.GetFormalCharge()]
        if _CARBON not in charged and not any(atom.GetNumRadicalElectrons() for atom in trial.GetAtoms()):
            found.append((len(charged), trial))
            if len(charged) <= abs(charge):
                break
    return min(found, key=lambda each: each[0])[1] if found else None
