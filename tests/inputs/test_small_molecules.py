"""SMILES, SDF, MOL2 and XYZ, as far as they need no OpenFF."""

import sys

import numpy as np
import pytest
from rdkit import Chem

from openmm_bridge import InputError, propose_job, smiles_job
from openmm_bridge.inputs.building import chemistry_of
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.inputs.molecule_table import Entry, read_entries
from openmm_bridge.inputs.readers import read_structure
from openmm_bridge.inputs.small_molecules import completed, from_smiles, write_sdf

FURFURAL = [str(find_job("furfural").with_name("furfural.xml"))]
KINDS = [
    "C[C@H](N)C(=O)O",
    "C/C=C\\Cl",
    "C[N+](C)(C)CC(=O)[O-]",
    "CC(=O)[O-]",
    "C[NH3+]",
    "O=[N+]([O-])c1ccc(Br)cc1",
    "C[S@](=O)c1ccccn1",
    "NS(=O)(=O)c1ccc(C#N)cc1",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
]


def built(smiles):
    return completed(from_smiles(smiles), smiles)


def canonical(molecule):
    return Chem.MolToSmiles(Chem.RemoveHs(molecule))


@pytest.mark.parametrize("smiles", KINDS)
@pytest.mark.parametrize("kind", ["sdf", "xyz", "pdb"])
def test_charge_stereochemistry_and_order_survive_every_format(tmp_path, smiles, kind):
    molecule, path = built(smiles), tmp_path / f"m.{kind.upper()}"
    writers = {"sdf": Chem.MolToMolBlock, "xyz": Chem.MolToXYZBlock, "pdb": Chem.MolToPDBBlock}
    path.write_text(writers[kind](molecule), newline="\r\n")
    found = chemistry_of(read_structure(path))
    Chem.AssignStereochemistryFrom3D(found)
    assert canonical(found) == Chem.CanonSmiles(smiles)
    heavy = [atom.GetSymbol() for atom in Chem.MolFromSmiles(smiles).GetAtoms()]
    assert [atom.GetSymbol() for atom in found.GetAtoms()][: len(heavy)] == heavy


@pytest.mark.parametrize(
    ("smiles", "message"),
    [
        ("CC(N)C(=O)O", r"the stereocentre C2 \(atom 2\) undefined"),
        ("CC=CC", "the double bond C2=C3 undefined"),
        ("CC1CCC(C)CC1", "the stereocentre C2"),
        ("CC(=O)[O-].[Na+]", "2 separate molecules"),
        ("[CH3]", "radical"),
        ("C1CC", "cannot be read as a SMILES"),
        ("C(C)(C)(C)(C)C", "no valid molecule.*valence"),
        ("", "no atoms"),
        ("C" * 200, "the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_smiles_that_is_not_one_compound_is_refused(smiles, message):
    with pytest.raises(InputError, match=message):
        smiles_job(smiles)


@pytest.mark.parametrize("smiles", ["C1CC2CCC1C2", "NC12CC3CC(CC(C3)C1)C2", "CN(C)C(=N)NC(N)=N", "CCN(C)CCC"])
def test_centres_that_leave_no_choice_need_not_be_stated(smiles):
    assert canonical(built(smiles)).count("C") == smiles.count("C")


def test_without_openff_a_smiles_gets_the_command_to_run(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "openff", None)
    status, _, message = command("run", "--smiles", "CC(=O)N(C)C")
    assert (status, "`make openff`" in message) == (2, True)


def test_a_drawing_gets_hydrogens_and_a_structure_and_keeps_its_title(tmp_path):
    drawn = Chem.MolFromSmiles("O=Cc1ccco1 furfural <1>")
    (tmp_path / "drawn.mol").write_text(Chem.MolToMolBlock(drawn))
    job = propose_job(tmp_path / "drawn.mol", forcefield=FURFURAL)
    assert job.describe()[:2] == ["Molecule: furfural <1>, O=Cc1ccco1", "System: 11 atoms, 1 residues, 4 constraints"]
    bonds = np.array(job.system.graph.edges)
    lengths = np.linalg.norm(np.diff(job.system.structures[0][bonds], axis=1), axis=2)
    assert 0.105 < lengths.min() < lengths.max() < 0.15


def test_several_molecules_in_a_start_file_and_a_bare_skeleton_are_refused(tmp_path):
    text = write_sdf(built("CCO"), tmp_path / "two.sdf").read_text()
    (tmp_path / "two.sdf").write_text(text + text)
    with pytest.raises(InputError, match=r"holds 2 molecules.*batch"):
        propose_job(tmp_path / "two.sdf")
    (tmp_path / "bare.xyz").write_text(Chem.MolToXYZBlock(Chem.RemoveHs(built("CCCO"))))
    with pytest.raises(InputError, match=r"No bond orders fit.*Add hydrogens"):
        propose_job(tmp_path / "bare.xyz")


def test_tables_of_each_kind(tmp_path):
    (tmp_path / "t.smi").write_text("SMILES Name\r\n# none\r\n\r\nCCO\tethyl alcohol \r\nCC\r\n")
    (tmp_path / "t.CSV").write_text('\ufeffID, Smiles \nethyl alcohol,"CCO"\n\n,CC\n')
    assert (
        read_entries(tmp_path / "t.smi")
        == read_entries(tmp_path / "t.CSV")
        == [Entry("ethyl alcohol", "CCO"), Entry("", "CC")]
    )
    (tmp_path / "t.sdf").write_text("".join(Chem.MolToMolBlock(from_smiles(s)) + "$$$$\n" for s in ("CCO one", "CC")))
    found = [(entry.name, canonical(entry.molecule())) for entry in read_entries(tmp_path / "t.sdf")]
    assert found == [("one", "CCO"), ("", "CC")]
    (tmp_path / "t.CSV").write_text("name;smiles\na;CC\n")
    with pytest.raises(InputError, match="needs a column named smiles, with commas"):
        read_entries(tmp_path / "t.CSV")
