"""Files as common programs write them. Each folder of data/files holds alanine dipeptide or furfural twice."""

import gzip
import json
import shutil
from pathlib import Path

import mdtraj
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from inputs.samples import ALANINE, END, JOB, START, atom_lines, each_atom, energies, energy, load
from openmm import app, unit

from openmm_bridge import InputError, load_job
from openmm_bridge.inputs.building import build_model
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.inputs.model import Recipe
from openmm_bridge.inputs.schema import SystemTable
from openmm_bridge.proposal.runs import Pair
from openmm_bridge.proposal.sources import system_table

FILES = Path(__file__).parent / "data" / "files"
FURFURAL = str(find_job("furfural").with_name("furfural.xml"))
PEPTIDES = [
    "format-charmm-crd",
    "format-gro",
    "format-gz",
    "latin1-remark",
    "openbabel-cif",
    "peptide-one-residue-charmm",
    "peptide-one-residue-unl",
    "rdkit-hydrogens",
    "repeated-names-hydrogens",
    "residue-order-cap-last",
    "split-accepted",
    "split-blowup",
]


def model_of(case, *forcefield):
    paths = sorted((FILES / case).iterdir())
    return build_model(Recipe(SystemTable(**system_table(forcefield, paths[0])), Path(), paths, 300.0))


def angles(model, *names):
    pair = Pair(model)
    (column,) = (index for index, torsion in enumerate(pair.torsions) if torsion.name in names)
    return pair.angles(pair.structures)[:, column]


def job_in(case, folder, text=JOB):
    shutil.copytree(FILES / case, folder, dirs_exist_ok=True)
    (folder / "job.toml").write_text(text.replace("c7eq.pdb", "a.pdb").replace("c7ax.pdb", "b.pdb"))
    return folder / "job.toml"


@pytest.mark.parametrize("case", PEPTIDES)
def test_a_peptide_has_the_torsions_and_the_bonds_of_the_clean_file(case):
    model = model_of(case)
    assert (model.system.getNumParticles(), model.topology.getNumBonds(), model.topology.getNumResidues()) == (
        22,
        21,
        3,
    )
    np.testing.assert_allclose(angles(model, "phi2"), [-75, 61], atol=1)
    assert np.ptp(model.positions, axis=1).max() < 1


@pytest.mark.parametrize("case", ["format-mol2", "format-sdf", "rdkit-renumbered", "repeated-names-ligand"])
def test_a_ligand_has_the_energies_of_the_clean_files(case):
    model = model_of(case, FURFURAL)
    np.testing.assert_allclose(np.abs(angles(model, "C2_C6", "C1_C5")), [180, 0], atol=1)
    assert [energy(model.system, x) for x in model.positions] == pytest.approx(energies(load_job("furfural")), abs=0.05)


def test_caps_under_charmm36_have_the_energy_of_its_own_dipeptide():
    forcefield = app.ForceField("charmm36.xml")
    pdb = app.PDBFile(str(FILES / "charmm36-patched-caps" / "a.pdb"))
    topology, clean = app.Topology(), app.PDBFile(str(FILES / "charmm36-dipeptide" / "a.pdb")).topology
    residue = topology.addResidue("ALAD", topology.addChain())
    atoms = [topology.addAtom(atom.name, atom.element, residue) for atom in clean.atoms()]
    for first, second in clean.bonds():
        topology.addBond(atoms[first.index], atoms[second.index])
    system = forcefield.createSystem(topology, constraints=app.HBonds, residueTemplates={residue: "ALAD"})
    for case in ("charmm36-dipeptide", "charmm36-patched-caps", "element-cl-carbon"):
        model = model_of(case, "charmm36.xml")
        np.testing.assert_allclose(angles(model, "phi2"), [-75, 61], atol=1)
        assert energy(model.system, model.positions[0]) == pytest.approx(energy(system, pdb.positions), abs=1e-3)
    assert model_of("charmm36-tripeptide", "charmm36.xml").system.getNumParticles() == 32


def test_the_most_occupied_location_is_taken_and_named(tmp_path):
    np.testing.assert_allclose(angles(model_of("altloc-minor"), "phi2"), [65, 61], atol=1)
    with pytest.raises(InputError, match=r"phi is 65 deg.*alternate locations.*B \(0.80\) in ALA 2"):
        load_job(job_in("altloc-minor", tmp_path))


def test_a_folder_of_the_first_release_is_read_as_it_was_then(tmp_path):
    job = job_in("altloc-minor", tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1}))
    transition = load_job(job).transition
    assert np.degrees(transition.space.values(transition.structures)[0, 0]) == pytest.approx(-75, abs=1)


def test_a_split_molecule_is_made_whole_and_that_is_said(tmp_path):
    job = load_job(job_in("split-accepted", tmp_path))
    assert energies(job) == pytest.approx(energies(load_job("alanine-dipeptide")), abs=0.01)
    assert "Note: a.pdb is split across its cell, and is made whole." in job.describe()


def test_water_of_any_name_is_rigid():
    model = model_of("water-t3p-flexible")
    assert model.system.getNumConstraints() == 12 + 3 * 76


def test_a_loose_hydrogen_is_blamed_on_its_own_file():
    with pytest.raises(InputError, match=r"HA of ALA 2 of chain A in \S*a.pdb is bonded to nothing"):
        model_of("wrong-file-blamed")


@settings(max_examples=10)
@given(st.permutations(range(22)))
def test_atoms_without_names_are_paired_by_their_bonds(tmp_path_factory, order):
    nameless = each_atom(END, lambda line: f"HETATM{line[6:12]} {line[77]}   UNL     1{line[26:]}")
    job = load(tmp_path_factory.mktemp("bonds"), JOB, START, "".join(atom_lines(nameless)[index] for index in order))
    assert energies(job) == pytest.approx(energies(load_job("alanine-dipeptide")))


def test_two_files_in_other_orders_than_their_prmtop_differ_by_no_exchange_of_like_groups(tmp_path):
    folder = find_job("dimethylbiphenyl").parent
    x = mdtraj.load(folder / "a.pdb")
    paths = [tmp_path / f"{seed}.xyz" for seed in range(4)]
    for seed, path in enumerate(paths):
        shifted = 10 * x.xyz[0] + np.random.default_rng(0).normal(0, 0.02, x.xyz[0].shape)  # breaks its symmetry
        lines = [f"{atom.element.symbol} {a} {b} {c}" for atom, (a, b, c) in zip(x.top.atoms, shifted, strict=True)]
        path.write_text("\n".join(["28", "", *np.random.default_rng(seed).permutation(lines)]))
    model = build_model(Recipe(SystemTable(prmtop="gaff2.prmtop"), folder, paths, 300.0))
    carbons = [atom.index for atom in model.topology.atoms() if atom.element.symbol == "C"]
    assert np.ptp(np.array(model.positions)[:, carbons], axis=0).max() < 1e-9


def test_a_packed_file_keeps_its_kind_in_a_run_folder(tmp_path):
    for name, text in (("x", START), ("y", END)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.pdb.GZ").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "job.toml").write_text(JOB.replace("c7eq.pdb", "x/a.pdb.GZ").replace("c7ax.pdb", "y/a.pdb.GZ"))
    saved = load_job(load_job(tmp_path / "job.toml").save(tmp_path / "run"))
    assert saved.transition.fingerprint() == load_job("alanine-dipeptide").transition.fingerprint()
    (tmp_path / "x" / "a.pdb.GZ").write_text(START)
    with pytest.raises(InputError, match=r"Cannot read .*a\.pdb\.GZ: Not a gzipped file"):
        load_job(tmp_path / "job.toml")


@pytest.mark.parametrize(("name", "dielectric"), [("Water", 78.5), ("CDCl3", 4.81)])
def test_a_solvent_by_name_is_openmms_obc2(name, dielectric):
    pdb, job = app.PDBFile(str(ALANINE / "c7eq.pdb")), load_job("alanine-dipeptide", solvent=name)
    surface = {} if dielectric > 70 else {"sasaMethod": None}
    forcefield = app.ForceField("amber14-all.xml", "implicit/obc2.xml")
    system = forcefield.createSystem(pdb.topology, constraints=app.HBonds, solventDielectric=dielectric, **surface)
    assert energies(job)[0] == pytest.approx(energy(system, pdb.positions))
    assert job.transition.engine.name == "batched"


def test_a_solvent_replaces_the_jobs_own_and_a_temperature_may_be_in_celsius():
    job = load_job("alanine-dipeptide-implicit", solvent="none", temperature="25 °C")
    assert (job.transition.bath.temperature, job.about.solvent) == (298.15, "vacuum")
    assert len(job.transition.system.getForces()) == 4
    with pytest.raises(InputError, match=r"no solvent 'cloroform'\. Did you mean chloroform"):
        load_job("alanine-dipeptide", solvent="cloroform")


METHANOL = {
    "C": (0.000, 0.000, 0.000),
    "O": (0.142, 0.000, 0.000),
    "HO": (0.172, 0.091, 0.000),
    "H1": (-0.037, -0.103, 0.000),
    "H2": (-0.037, 0.051, 0.089),
    "H3": (-0.037, 0.051, -0.089),
}


@pytest.mark.parametrize("source", ["top", "psf"])
@pytest.mark.parametrize("step", [1, -1])
def test_gromacs_and_charmm_systems_are_openmms_own_and_a_run_folder_keeps_them(tmp_path, source, step):
    data = Path(shutil.copytree(Path(__file__).parent / "data" / "methanol", tmp_path / "data"))
    atoms = enumerate(list(METHANOL.items())[::step], 1)
    lines = [f"    1MOH  {name:>5}{n:5d}{x:8.3f}{y:8.3f}{z:8.3f}" for n, (name, (x, y, z)) in atoms]
    (data / "a.gro").write_text("\n".join(["methanol", "6", *lines, "3 3 3", ""]))
    if source == "top":
        keys = 'top = "methanol.top"'
        system = app.GromacsTopFile(str(data / "methanol.top")).createSystem(constraints=app.HBonds)
    else:
        keys, parameters = 'psf = "methanol.psf"\nparameters = "methanol.prm"', str(data / "methanol.prm")
        psf = app.CharmmPsfFile(str(data / "methanol.psf"))
        system = psf.createSystem(app.CharmmParameterSet(parameters), constraints=app.HBonds)
    (data / "job.toml").write_text(f'[system]\n{keys}\n[states.a]\nstructure = "a.gro"')
    job, positions = load_job(data), np.array(list(METHANOL.values()))
    assert energy(job.system.system, job.system.structures[0]) == pytest.approx(
        energy(system, positions * unit.nanometer)
    )
    assert (job.system.system.getNumConstraints(), job.about.smiles()) == (4, "CO")
    assert mdtraj.Topology.from_openmm(job.system.topology).n_bonds == 5
    saved = job.save(tmp_path / "run")
    shutil.rmtree(data)
    assert load_job(saved).system.fingerprint() == job.system.fingerprint()
    assert load_job(saved).about.force_field.startswith(f"methanol.{source}")
