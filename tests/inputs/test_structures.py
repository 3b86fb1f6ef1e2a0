import io

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from inputs.samples import (
    ALANINE,
    END,
    JOB,
    START,
    atom_lines,
    each_atom,
    edited,
    energies,
    load,
    mirrored,
    peptide_text,
    renamed,
    renumbered,
    shuffled,
)
from openmm import app

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.job import load_job
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.inputs.matching import match_atoms
from openmm_bridge.inputs.readers import read_structure
from openmm_bridge.inputs.xml_files import BUNDLED

CLEAN = load_job("alanine-dipeptide")
CRYST1 = "CRYST1{0:9.3f}{0:9.3f}{0:9.3f}  90.00  90.00  90.00 P 1           1\n"
CAPS = [(cap, n) for cap in ("ACE", "NME") for n in "123"]
REWRITES = {
    "shuffled": shuffled,
    "reversed": lambda pdb: "".join(atom_lines(pdb)[::-1]),
    "amber names": lambda pdb: renamed(pdb, {f"{cap} H{n}": f"HH3{n}" for cap, n in CAPS} | {"NME C": "CH3"}),
    "digit first": lambda pdb: renamed(pdb, {f"{cap} H{n}": f"{n}H" for cap, n in CAPS} | {"ALA HB1": "1HB"}),
    "H for H1": lambda pdb: renamed(pdb, {"ACE H1": "H"}),
    "H1 for H": lambda pdb: renamed(pdb, {"ALA H": "H1"}),
    "1H for H": lambda pdb: renamed(pdb, {"ALA H": "1H", "NME H": "HN"}),
    "crlf and mark": lambda pdb: "\ufeff" + pdb.replace("\n", "\r\n"),
    "stale cell": lambda pdb: CRYST1.format(20) + pdb,
    "placeholder cell": lambda pdb: CRYST1.format(1) + pdb,
    "empty cell": lambda pdb: CRYST1.format(0) + pdb,
    "atoms only": lambda pdb: "".join(atom_lines(pdb)),
    "one model": lambda pdb: "MODEL        1\n" + "".join(atom_lines(pdb)) + "ENDMDL\n",
    "no elements": lambda pdb: shuffled(each_atom(pdb, lambda line: line[:54] + "\n")),
    "no chain": lambda pdb: each_atom(pdb, lambda line: line[:21] + " " + line[22:]),
    "stale cell, smaller than the molecule": lambda pdb: CRYST1.format(10.1) + pdb,
    "stale conect": lambda pdb: pdb.replace("END\n", "CONECT    1   19\nCONECT    2    3\nEND\n"),
}


@pytest.mark.parametrize("names", [{"ALA CB": "CX"}, {"ALA HB2": "HB1"}, {"ALA CB": "C", "ALA CA": "C"}])
def test_other_names_in_the_end_structure_change_no_energy(tmp_path, names):
    assert energies(load(tmp_path, JOB, START, renamed(END, names))) == pytest.approx(energies(CLEAN))


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_a_rewritten_file_gives_the_clean_result(tmp_path, rewrite):
    for start, end in ((rewrite(START), END), (START, rewrite(END))):
        assert load(tmp_path, JOB, start, end).transition.fingerprint() == CLEAN.transition.fingerprint()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.permutations(range(22)), st.integers(-50, 9000))
def test_atoms_are_matched_whatever_their_order_and_numbers(tmp_path_factory, order, offset):
    path = tmp_path_factory.mktemp("order") / "other.pdb"
    path.write_text(renumbered("".join(atom_lines(END)[i] for i in order), offset))
    matched = match_atoms(read_structure(ALANINE / "c7eq.pdb"), read_structure(path))
    assert [order[i] for i in matched] == list(range(22))


def test_a_job_uses_the_residue_numbers_of_its_start_file(tmp_path):
    text = edited(JOB, ('"1:', '"41:'), ('"2:', '"42:'), ('"3:', '"43:'))
    job = load(tmp_path, text, renumbered(START, 40), renumbered(END, 6))
    assert job.transition.fingerprint() == CLEAN.transition.fingerprint()


def test_a_stale_cell_is_mentioned(tmp_path):
    job = load(tmp_path, JOB, CRYST1.format(20) + START)
    assert job.transition.box is None
    assert any("CRYST1" in line for line in job.describe())


def test_mmcif_gives_the_clean_result(tmp_path):
    pdb = app.PDBFile(io.StringIO(START))
    with (tmp_path / "c7eq.cif").open("w") as file:
        app.PDBxFile.writeFile(pdb.topology, pdb.positions, file)
    job = load(tmp_path, edited(JOB, ("c7eq.pdb", "c7eq.cif")))
    assert job.transition.fingerprint() == CLEAN.transition.fingerprint()


def test_bonds_are_found_without_conect_lines(tmp_path):
    source = find_job("furfural").parent / "trans.pdb"
    (tmp_path / "bare.pdb").write_text("".join(atom_lines(source.read_text())))
    listed = {frozenset(atom.index for atom in bond) for bond in app.PDBFile(str(source)).topology.bonds()}
    assert len(listed) == 11
    assert set(map(frozenset, read_structure(tmp_path / "bare.pdb").graph.edges)) == listed


def test_a_protein_gets_the_bonds_of_its_residues(tmp_path):
    lines = [
        line for line in atom_lines((BUNDLED / "test.pdb").read_text()) if line[17:20].strip() not in ("HOH", "Cl")
    ]
    (tmp_path / "named.pdb").write_text("".join(lines))
    (tmp_path / "unknown.pdb").write_text("".join(f"{line[:17]}UNK{line[20:]}" for line in lines))
    expected = {frozenset(a.index for a in bond) for bond in app.PDBFile(str(tmp_path / "named.pdb")).topology.bonds()}
    assert len(expected) > 500
    assert set(map(frozenset, read_structure(tmp_path / "unknown.pdb").graph.edges)) == expected


def test_swapped_names_of_like_groups_are_no_mirror_image(tmp_path):
    start = peptide_text(tmp_path, ["LEU"], {"phi2": -80, "psi2": 70})
    end = peptide_text(tmp_path, ["LEU"], {"phi2": 60, "psi2": -40})
    pairs = [("HB2", "HB3"), ("CD1", "CD2"), ("HD11", "HD22"), ("HD12", "HD21"), ("HD13", "HD23")]
    swaps = {f"LEU {a}": b for pair in pairs for a, b in (pair, pair[::-1])}
    clean, swapped = (
        load(tmp_path, JOB, start, end),
        load(tmp_path, JOB, start, renamed("".join(atom_lines(end)), swaps)),
    )
    fixed = [atom.index for atom in clean.transition.topology.atoms() if not atom.name.startswith("HD")]
    np.testing.assert_array_equal(swapped.transition.structures[:, fixed], clean.transition.structures[:, fixed])
    assert energies(swapped) == pytest.approx(energies(clean))


def without(pdb, unwanted):
    return "".join(line for line in atom_lines(pdb) if not unwanted(line))


MODELS = "".join(f"MODEL     {n:4d}\n{''.join(atom_lines(END))}ENDMDL\n" for n in (1, 2))


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (MODELS, "c7ax.pdb holds 2 models"),
        (END + END, "c7ax.pdb holds 2 models"),
        (mirrored(END), "mirror image.*CA of ALA 2"),
        (without(END, lambda line: "NME" in line), r"different molecules: 3 residues \(ACE ALA NME\) against 2"),
        (without(END, lambda line: "HB2" in line), "c7ax.pdb, ALA 2 of chain A lacks a hydrogen on CB.*addHydrogens"),
        ("", "no ATOM or HETATM lines"),
        (END.replace("-0.136", "-0,136"), "not a readable PDB file"),
        (END.replace("  -0.136", "     nan"), "not finite"),
    ],
    ids=lambda value: value if len(value) < 90 else "",
)
def test_an_unusable_end_structure_names_the_cause(tmp_path, end, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, JOB, START, end)


def test_another_residue_is_a_different_molecule(tmp_path):
    with pytest.raises(InputError, match=r"different molecules: the first has ALA 2.*second has SER 2"):
        load(tmp_path, JOB, START, peptide_text(tmp_path, ["SER"], {"phi2": 60}))


@pytest.mark.parametrize(
    ("unwanted", "message"),
    [
        (lambda line: line[77] == "H", "ACE 1 of chain A has no hydrogens.*addHydrogens"),
        (lambda line: " HA " in line, "no template for ALA 2 of chain A.*addHydrogens"),
    ],
)
def test_missing_hydrogens_name_the_residue_and_the_fix(tmp_path, unwanted, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, JOB, without(START, unwanted), without(END, unwanted))


def test_a_missing_template_names_the_residue_and_the_fix(tmp_path):
    ligand = (find_job("furfural").parent / "trans.pdb").read_text()
    with pytest.raises(InputError, match=r"no template for FUR 1.*Add a force-field file"):
        load(tmp_path, JOB, ligand, ligand)
