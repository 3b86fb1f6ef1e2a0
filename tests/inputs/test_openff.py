"""Small molecules with Sage. `make openff` makes an environment in which these run."""

import json
import math
import sys

import numpy as np
import pytest
from inputs.samples import energy
from rdkit import Chem

from openmm_bridge import InputError, load_job, propose_job, smiles_job
from openmm_bridge.dynamics.systems import masses_of
from openmm_bridge.inputs.small_molecules import completed, from_smiles, write_sdf
from openmm_bridge.inputs.smirnoff import CHARGE_MODEL

openff = pytest.importorskip("openff.toolkit")
DRUG = "CC(=O)N[C@@H](C)c1ccc(Cl)cc1"


def mol2_text(molecule):
    x = molecule.GetConformer().GetPositions()
    atoms = [
        f"{n + 1} {atom.GetSymbol()} {x[n, 0]:.4f} {x[n, 1]:.4f} {x[n, 2]:.4f} {atom.GetSymbol()} 1 UNL 0.0"
        for n, atom in enumerate(molecule.GetAtoms())
    ]
    bonds = [f"{n + 1} {b.GetBeginAtomIdx() + 1} {b.GetEndAtomIdx() + 1} 1" for n, b in enumerate(molecule.GetBonds())]
    head = ["@<TRIPOS>MOLECULE", "drug", f"{len(atoms)} {len(bonds)}", "SMALL", "NO_CHARGES", "", "@<TRIPOS>ATOM"]
    return "\n".join([*head, *atoms, "@<TRIPOS>BOND", *bonds, ""])


WRITERS = {"sdf": Chem.MolToMolBlock, "mol2": mol2_text, "xyz": Chem.MolToXYZBlock, "pdb": Chem.MolToPDBBlock}


@pytest.fixture(scope="module")
def drug():
    return smiles_job(DRUG)


def test_the_system_is_the_toolkits_own_with_its_constraints(drug):
    own = openff.Molecule.from_rdkit(completed(from_smiles(DRUG), DRUG))
    own.assign_partial_charges(CHARGE_MODEL)
    forcefield = openff.ForceField("openff-2.2.1.offxml")
    system = forcefield.create_openmm_system(own.to_topology(), charge_from_molecules=[own])
    x = drug.system.structures[0]
    assert energy(drug.system.system, x) == pytest.approx(energy(system, x), abs=1e-3)
    assert drug.system.system.getNumConstraints() == system.getNumConstraints()
    assert (drug.system.engine.name, drug.system.bath.timestep) == ("batched", 0.002)


def test_constraints_and_heavy_hydrogens_follow_the_job(tmp_path):
    write_sdf(completed(from_smiles("CCO"), ""), tmp_path / "m.sdf")
    keys = 'smirnoff = "Sage-2.2.1"\nconstraints = "allbonds"\nhydrogen_mass = "3 amu"'
    (tmp_path / "job.toml").write_text(f'[system]\n{keys}\n[states.m]\nstructure = "m.sdf"')
    system = load_job(tmp_path).system.system
    masses = masses_of(system)
    assert (system.getNumConstraints(), (masses == 3).sum(), masses.sum()) == (8, 6, pytest.approx(46.07, abs=0.01))


@pytest.mark.parametrize("kind", WRITERS)
def test_any_format_in_any_order_gives_the_same_energy(tmp_path, drug, kind):
    molecule = completed(from_smiles(DRUG), DRUG)
    order = np.random.default_rng(0).permutation(molecule.GetNumAtoms()).tolist()
    (tmp_path / f"m.{kind}").write_text(WRITERS[kind](Chem.RenumberAtoms(molecule, order)))
    job, x = propose_job(tmp_path / f"m.{kind}"), drug.system.structures[0]
    np.testing.assert_allclose(job.system.structures[0], x[order], atol=1e-4)
    assert energy(job.system.system, x[order]) == pytest.approx(energy(drug.system.system, x), abs=1e-3)
    assert job.about.smiles() == Chem.CanonSmiles(DRUG)


def test_an_ion_keeps_its_charge_gets_water_and_reruns_without_openff(tmp_path, monkeypatch):
    job = smiles_job("CCC[NH3+]")
    nonbonded = next(force for force in job.system.system.getForces() if hasattr(force, "getNumExceptions"))
    assert sum(nonbonded.getParticleParameters(n)[0]._value for n in range(14)) == pytest.approx(1)
    assert job.about.solvent.startswith("implicit water")
    saved = job.save(tmp_path)
    monkeypatch.setitem(sys.modules, "openff", None)
    monkeypatch.setitem(sys.modules, "openff.toolkit", None)
    assert load_job(saved).system.fingerprint() == job.system.fingerprint()
    assert load_job(saved).about.force_field == "OpenFF Sage 2.2.1 with NAGL charges"
    assert load_job(saved, solvent="none").about.solvent == "vacuum"


@pytest.mark.parametrize(
    ("smiles", "forcefield", "message"),
    [("C[Sn](C)(C)C", None, "does not cover"), ("CC", ["openff-9.9"], "no force field")],
)
def test_what_has_no_parameters_is_refused(smiles, forcefield, message):
    with pytest.raises(InputError, match=message):
        smiles_job(smiles, forcefield=forcefield)


def test_a_smiles_alone_gives_a_barrier_and_a_report(command, tmp_path):
    status, printed, _ = command("run", "--smiles", "CC(=O)N(C)C =<b>'")
    (folder,) = (tmp_path / "runs").iterdir()
    rate = json.loads((folder / "summary.json").read_text())["rate"]
    assert (status, "rotation about the amide bond C2–N1" in printed, "Half-life of exchange" in printed) == (
        0,
        True,
        True,
    )
    assert rate["half_life_s"] == pytest.approx(math.log(2) / 2 / rate["per_second"], rel=0.25)
    assert "<b>'" not in (folder / "report.html").read_text()
