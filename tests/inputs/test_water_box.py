"""Boxes of water that are built, and structures that were solvated one by one."""

import numpy as np
import openmm
import pytest
from dynamics.cases import force_field, reference, structure
from hypothesis import given, settings, strategies as st
from openmm import app, unit
from scipy.spatial import KDTree

from openmm_bridge import InputError, load_job
from openmm_bridge.implicit import in_continuum
from openmm_bridge.inputs.job import parse_job
from openmm_bridge.inputs.locate import find_job, read_table
from openmm_bridge.molecule.packing import cavities

DRY = find_job("alanine-dipeptide-implicit")
FILES = ["amber14-all.xml", "amber14/tip3p.xml"]


def job_with(system, source=DRY, **tables):
    return parse_job(read_table(DRY) | {"system": system} | tables, source)


def closest_heavy_pair(transition, x):
    """Between molecules, in nm."""
    heavy = np.flatnonzero(np.array(transition.molecule.numbers) > 1)
    others = heavy[heavy >= transition.n_leading]
    tree = KDTree(x[heavy] % transition.box.diagonal(), boxsize=transition.box.diagonal())
    return tree.query(x[others] % transition.box.diagonal(), 2)[0][:, 1].min()


@pytest.fixture(scope="module")
def built():
    return job_with({"forcefield": FILES[:1], "solvent": "TIP3P", "box": "17 Å"})


def test_the_system_is_the_one_that_openmm_makes_for_the_same_atoms(built):
    transition = built.transition
    system = force_field(*FILES).createSystem(transition.topology, app.PME, 0.84, app.HBonds)
    np.testing.assert_allclose(*(reference(each, transition.structures)[1] for each in (transition.system, system)))
    assert transition.system.getNumConstraints() == system.getNumConstraints()
    assert min(closest_heavy_pair(transition, x) for x in transition.structures) > 0.22


def test_the_water_has_its_density_beside_the_solutes_measured_volume(built):
    # TIP3P has 0.985 g/ml at 300 K and 1 bar, and the dipeptide a partial molar volume of about 127 ml/mol.
    expected = 0.985 / 18.015 * 602.214 * (1.7**3 - 127 / 602.214)
    assert len(built.transition.solvent) == pytest.approx(expected, abs=1.5)


def test_a_saved_job_builds_the_same_box(built, tmp_path):
    assert load_job(built.save(tmp_path)).system.fingerprint() == built.system.fingerprint()
    assert load_job(tmp_path, solvent="none").system.box is None
    # A run folder holds only the dry job, so every release must build this very box.
    np.testing.assert_allclose(
        built.system.structures[:, -1], [[0.4217, 1.1651, 0.9617], [0.4217, 1.1651, 0.9617]], atol=1e-4
    )


def test_the_solute_alone_is_the_job_in_implicit_water(built):
    implicit, expected = in_continuum(built.transition), load_job(DRY, solvent="water").transition
    np.testing.assert_allclose(*(reference(each.system, expected.structures)[1] for each in (implicit, expected)))


def test_ions_cancel_the_charge(tmp_path):
    (tmp_path / "ion.pdb").write_text(
        "HETATM    1 CA    CA A   1       0.000   0.000   0.000  1.00  0.00          Ca\n"
    )
    system = {"forcefield": FILES[1:], "solvent": "tip3p", "box": "1.5 nm"}
    job = parse_job({"system": system, "states": {"ion": {"structure": "ion.pdb"}}}, tmp_path / "job.toml")
    assert [residue.name for residue in job.system.topology.residues() if residue.name != "HOH"] == ["CA", "CL", "CL"]


@pytest.mark.parametrize(
    ("system", "temperature", "message"),
    [
        ({"box": "1.2 nm"}, "300 K", "too narrow"),
        ({"box": "50 nm"}, "300 K", "over the limit"),
        ({"box": "2 nm", "solvent": "water"}, "300 K", "needs solvent"),
        ({}, "600 K", "not at 600 K"),
        ({"forcefield": [FILES[0], "implicit/obc2.xml"]}, "300 K", "solvent of its own"),
    ],
)
def test_a_box_that_cannot_be_built_says_why(system, temperature, message):
    with pytest.raises(InputError, match=message):
        job_with({"forcefield": FILES[:1], "solvent": "tip3p"} | system, dynamics={"temperature": temperature})


@pytest.mark.parametrize("side", [1.9, None], ids=["a larger box", "dry"])
def test_an_end_with_other_water_is_put_in_that_of_the_start(tmp_path, side):
    for name, length in (("ppii.pdb", 1.7), ("alpha_l.pdb", side)):
        pdb = app.PDBFile(str(DRY.with_name(name)))
        modeller = app.Modeller(pdb.topology, pdb.positions)
        if length:
            box = openmm.Vec3(length, length, length)
            modeller.addSolvent(force_field(*FILES), boxSize=box, ionicStrength=(length - 1.3) * unit.molar)
        with (tmp_path / name).open("w") as file:
            app.PDBFile.writeFile(modeller.topology, modeller.positions, file)
    job, dry = job_with({"forcefield": FILES}, tmp_path / "job.toml"), load_job(DRY).transition
    transition = job.transition
    np.testing.assert_allclose(transition.box, 1.7 * np.eye(3))
    np.testing.assert_allclose(
        transition.space.values(transition.structures), dry.space.values(dry.structures), atol=5e-3
    )
    start, end = (closest_heavy_pair(transition, x) for x in transition.structures)
    assert end > min(start - 1e-6, 0.22)  # Modeller leaves some waters close to others across the box's faces
    assert any("put in that of ppii.pdb" in line for line in job.describe())


@settings(max_examples=5)
@given(st.floats(1.2, 1.6), st.floats(0, 0.4))
def test_cavities_keep_their_distance_in_any_box(side, skew):
    box = side * np.array([[1, 0, 0], [skew, 1, 0], [0, -skew, 1]])
    x = structure("alanine")[1]
    places = cavities(round(30 * (side**3 - 0.4)), x, np.full(len(x), 0.16), box)
    images = (np.concatenate([places, x])[:, None] + (np.array(list(np.ndindex(5, 5, 5))) - 2) @ box).reshape(-1, 3)
    assert KDTree(images).query(places, 2)[0][:, 1].min() > 0.24
