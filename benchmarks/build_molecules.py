"""Build the molecules in benchmarks/molecules: python benchmarks/build_molecules.py [NAME ...]

Needs RDKit and AmberTools, both from conda-forge, and not this package. Each molecule gets GAFF2 parameters with
AM1-BCC charges, and two MMFF94 conformers as a chemist would make them: they are not minima of GAFF2.
"""

import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem, rdMolTransforms

FOLDER = Path(__file__).parent / "molecules"
CONFORMERS = 60
TOLERANCE = 45.0  # degrees between a conformer's torsion and the one asked for

Torsions = dict[tuple[int, int, int, int], float]  # degrees, for heavy atoms counted from 0 along the SMILES


@dataclass(frozen=True)
class Recipe:
    smiles: str
    a: Torsions
    b: Torsions | None = None  # the mirror image of a, if left out


def chair(ring: list[int], first: float) -> Torsions:
    return {tuple(np.roll(ring, -n)[:4].tolist()): first * (-1) ** n for n in range(6)}


RECIPES = {
    "bromocyanobiphenyl": Recipe("Brc1ccccc1-c1ccccc1C#N", {(1, 6, 7, 12): 90}),
    "tolylpyridone": Recipe("Cc1ccccc1-n1ccccc1=O", {(1, 6, 7, 12): 90}),
    "tolylnaphthalene": Recipe("Cc1ccccc1-c1cccc2ccccc12", {(1, 6, 7, 16): 90}),
    "dibenzoxepine": Recipe("O1Cc2ccccc2-c2ccccc2C1", {(2, 7, 8, 13): 45}),
    "methylcyclohexane": Recipe(
        "CC1CCCCC1",
        chair([1, 2, 3, 4, 5, 6], 55) | {(0, 1, 2, 3): 70},
        chair([1, 2, 3, 4, 5, 6], -55) | {(0, 1, 2, 3): 180},
    ),
    "cis-decalin": Recipe(
        "C1CC[C@H]2CCCC[C@H]2C1",
        chair([3, 8, 9, 0, 1, 2], 55) | chair([3, 8, 7, 6, 5, 4], 55),
        chair([3, 8, 9, 0, 1, 2], -55) | chair([3, 8, 7, 6, 5, 4], -55),
    ),
    "cyclotetraglycine": Recipe(
        "C1C(=O)NCC(=O)NCC(=O)NCC(=O)N1",
        dict.fromkeys([(0, 1, 3, 4), (4, 5, 7, 8), (8, 9, 11, 12), (12, 13, 15, 0)], 180),
    ),
}


def lowest_conformer(molecule: Chem.Mol, torsions: Torsions) -> np.ndarray:
    """The positions of the lowest conformer that has the torsions, in Å."""
    molecule = Chem.Mol(molecule)
    AllChem.EmbedMultipleConfs(molecule, CONFORMERS, randomSeed=1)
    energies = [energy for _, energy in AllChem.MMFFOptimizeMoleculeConfs(molecule, maxIters=2000)]
    for index in np.argsort(energies):
        conformer = molecule.GetConformer(int(index))
        offsets = [rdMolTransforms.GetDihedralDeg(conformer, *atoms) - value for atoms, value in torsions.items()]
        if all(abs((offset + 180) % 360 - 180) < TOLERANCE for offset in offsets):
            return conformer.GetPositions()
    raise SystemExit(f"No conformer of {Chem.MolToSmiles(molecule)} has the torsions {torsions}.")


def placed(molecule: Chem.Mol, positions: np.ndarray) -> Chem.Mol:
    molecule, conformer = Chem.Mol(molecule), Chem.Conformer(len(positions))
    conformer.SetPositions(positions)
    molecule.AddConformer(conformer)
    return molecule


def named(molecule: Chem.Mol) -> Chem.Mol:
    """The molecule with the atom names that antechamber gives: C1, C2, ..., Br1, H1, ..."""
    counts: Counter[str] = Counter()
    for atom in molecule.GetAtoms():
        symbol = atom.GetSymbol()
        counts[symbol] += 1
        name = f"{symbol:>2}{counts[symbol]:<2}"
        atom.SetMonomerInfo(Chem.AtomPDBResidueInfo(name, residueName="UNL", residueNumber=1, isHeteroAtom=True))
    return molecule


def write_prmtop(molecule: Chem.Mol, target: Path) -> None:
    leap = "source leaprc.gaff2\nloadamberparams m.frcmod\nm = loadmol2 m.mol2\nsaveamberparm m m.prmtop m.crd\nquit\n"
    commands = [
        "antechamber -i m.sdf -fi sdf -o m.mol2 -fo mol2 -at gaff2 -c bcc -nc 0 -rn UNL",
        "parmchk2 -i m.mol2 -f mol2 -o m.frcmod -s gaff2",
        "tleap -f leap.in",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        Chem.MolToMolFile(molecule, str(Path(scratch, "m.sdf")))
        Path(scratch, "leap.in").write_text(leap)
        for command in commands:
            subprocess.run(command.split(), cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        shutil.copy(Path(scratch, "m.prmtop"), target)


def build(name: str) -> None:
    recipe, folder = RECIPES[name], FOLDER / name
    molecule = named(Chem.AddHs(Chem.MolFromSmiles(recipe.smiles)))
    a = lowest_conformer(molecule, recipe.a)
    b = a * [1, 1, -1] if recipe.b is None else lowest_conformer(molecule, recipe.b)
    folder.mkdir(parents=True, exist_ok=True)
    for stem, positions in (("a", a), ("b", b)):
        Chem.MolToPDBFile(placed(molecule, positions), str(folder / f"{stem}.pdb"))
    write_prmtop(placed(molecule, a), folder / "gaff2.prmtop")


if __name__ == "__main__":
    for each in sys.argv[1:] or RECIPES:
        build(each)
