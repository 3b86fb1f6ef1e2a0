import math
import subprocess
import sys

import mdtraj
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from inputs.samples import (
    ALANINE,
    JOB,
    START,
    edited,
    energies,
    load,
    plain_system,
    shuffled,
    with_system,
    with_variable,
)
from openmm import unit

from openmm_bridge.errors import InputError
from openmm_bridge.inputs import quantities
from openmm_bridge.inputs.job import load_job
from openmm_bridge.inputs.locate import find_job

CLEAN = load_job("alanine-dipeptide")
PHI = '["-175 deg", "-50 deg"]'


def test_the_system_is_what_openmm_builds():
    system, expected = plain_system()
    assert energies(CLEAN) == pytest.approx(expected, abs=1e-6)
    assert CLEAN.transition.system.getNumConstraints() == system.getNumConstraints() == 12
    bath = CLEAN.transition.bath
    assert (bath.temperature, bath.friction, bath.timestep) == (300, 1, 0.002)


def test_loading_imports_no_torch_and_locating_no_openmm():
    script = (
        "import sys, openmm_bridge.inputs.locate; print('openmm' in sys.modules);"
        "from openmm_bridge.inputs.job import load_job; load_job('alanine-dipeptide'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]


def test_an_unknown_name_lists_the_shipped_systems():
    with pytest.raises(InputError, match=r"no job file or shipped system alanin\b.*alanine-dipeptide.*proline"):
        find_job("alanin")


def test_variables_agree_with_mdtraj(tmp_path):
    lines = """bend = { angle = ["2:N", "2:CA", "A:2:C"] }
    span = { distance = ["1:CH3", "3:CH3"] }
    size = { radius_of_gyration = "all" }
    fit = { rmsd = "heavy" }
    chain = { rmsd = "backbone", reference = "c7eq.pdb" }"""
    transition = load(tmp_path, with_variable(lines)).transition
    frames = mdtraj.load([str(ALANINE / "c7eq.pdb"), str(ALANINE / "c7ax.pdb")])
    expected = [
        mdtraj.compute_angles(frames, [[6, 8, 10]])[:, 0],
        mdtraj.compute_distances(frames, [[0, 18]])[:, 0],
        mdtraj.compute_rg(frames),
        mdtraj.rmsd(frames, frames, 1, frames.topology.select("not element H")),
        mdtraj.rmsd(frames, frames, 0, [4, 5, 6, 8, 10, 11, 16]),
        mdtraj.compute_phi(frames)[1][:, 0],
        mdtraj.compute_psi(frames)[1][:, 0],
    ]
    np.testing.assert_allclose(transition.space.values(transition.structures).T, expected, atol=3e-4)


def test_an_index_counts_lines_of_the_start_file(tmp_path):
    start = shuffled(START)
    labels = [f"{line[22:26].strip()}:{line[12:16].strip()}" for line in start.splitlines()]
    indices = [labels.index(label) for label in ("1:C", "2:N", "2:CA", "2:C")]
    job = load(tmp_path, edited(JOB, ('["1:C", "2:N", "2:CA", "2:C"]', str(indices))), start)
    assert job.transition.fingerprint() == CLEAN.transition.fingerprint()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + JOB,
        JOB.replace("\n", "\r\n"),
        edited(JOB, ("300 K", "300k"), ("1 /ps", "1.0 PS^-1"), ("2 fs", " 0.002  Picoseconds"), ("hbonds", "HBonds")),
        edited(JOB, ("1 /ps", "1/ps"), (PHI, '["−175°", "-50 Degrees"]')),
        edited(JOB, (PHI, f'["{math.radians(-175)} rad", "{math.radians(-50)} radians"]')),
        edited(JOB, (PHI, '["185 deg", "310 deg"]')),
        edited(JOB, ('constraints = "hbonds"', ""), ('temperature = "300 K"', ""), ('timestep = "2 fs"', "")),
    ],
)
def test_other_spellings_give_the_same_job(tmp_path, text):
    assert load(tmp_path, text).transition.fingerprint() == CLEAN.transition.fingerprint()


def test_a_range_through_180_can_be_written_either_way(tmp_path):
    forms = ['["150 deg", "-50 deg"]', '["150 deg", "310 deg"]', '["-210 deg", "-50 deg"]']
    transitions = [load(tmp_path, edited(JOB, (PHI, form))).transition for form in forms]
    assert len({transition.fingerprint() for transition in transitions}) == 1
    inside = transitions[0].regions[0].contains(np.radians([[phi, 0] for phi in (149, 151, 180, -179, -51, -49, 0)]))
    assert inside.tolist() == [False, True, True, True, True, False, False]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.floats(1e-6, 1e6),
    st.sampled_from([("fs", unit.femtosecond), ("nanoseconds", unit.nanosecond), ("ps", unit.picosecond)]),
    st.sampled_from([str.upper, str.lower, str.title]),
    st.sampled_from(["", " ", "  ", "\u00a0", " * "]),
)
def test_a_time_keeps_its_size_however_it_is_typed(value, named, case, space):
    parsed = quantities.TIME.parse(case(f"{value!r}{space}{named[0]}"), "horizon")
    assert parsed.value_in_unit(named[1]) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"c7ax.pdb"', '"gone.pdb"', r"Cannot read .*gone\.pdb"),
        ("amber14-all.xml", "amber41.xml", r"no force-field file amber41\.xml"),
        ("temperature", "temprature", r"\[dynamics\], unknown key temprature\. Did you mean temperature"),
        ("[dynamics]", "[dynamic]", "unknown key dynamic"),
        ('phi = ["40', 'chi = ["40', r"Unknown key states\.c7ax\.chi"),
        ('structure = "c7ax.pdb"', "", r"states\.c7ax\.structure is missing"),
        ('"3:N"', '"3:NX"', r"psi: there is no atom 3:NX.*NME 3 of chain A has N, H, C"),
        ('"3:N"', '"4:N"', "residue numbers are 1, 2, 3"),
        ('"3:N"', "22", "no atom 22.*0 to 21"),
        ('"3:N"', "true", r"variables\.psi\.torsion"),
        (', "3:N"', "", "psi needs 4 atoms, not 3"),
        ('"300 K"', "300", r"dynamics\.temperature = 300.* needs a unit"),
        ('"300 K"', "300 K", "not valid TOML.*line 8"),
        ('"300 K"', '"-3 K"', "above zero"),
        ('"300 K"', '"nan K"', "must be a number and its unit"),
        ('"1 /ps"', '"1 ps"', r"dynamics\.friction.*does not fit"),
        ('"2 fs"', '"2,5 fs"', r"dynamics\.timestep"),
        ('"40 deg"', "40", r"states\.c7ax\.phi = 40 needs a unit"),
        ('["40 deg", "90 deg"]', '"60 deg"', "a low and a high value"),
        ('"40 deg"', '"-60 deg"', "c7eq and c7ax overlap"),
        ('"40 deg"', '"70 deg"', "c7ax lies outside that state: phi is 61 deg"),
        ('to = "c7ax"', 'to = "c5"', "c5, which is not among the states"),
        ('to = "c7ax"', 'to = "c7eq"', "to itself"),
        ('"hbonds"', '"shake"', r"system\.constraints = 'shake'.*'hbonds'"),
        ('constraints = "hbonds"', 'xml = "system.xml"', "exactly one of forcefield, smirnoff, prmtop, top, psf, xml"),
        ('constraints = "hbonds"', 'salt = "0.1 M"', "salt needs an implicit solvent"),
        ('constraints = "hbonds"', 'cutoff = "1 nm"', "cutoff has no effect"),
        ('constraints = "hbonds"', 'nonbonded = "PME"', "needs a periodic box"),
        ('.xml"]', '.xml", "implicit/obc1.xml", "implicit/obc2.xml"]', "two implicit solvents"),
        ("[variables]", '[variables]\nr = { rmsd = "side" }', "not a selection"),
        ("[variables]", '[variables]\nr = { rmsd = "all", reference = "c5" }', "neither a structure file nor a state"),
    ],
)
def test_a_faulty_job_names_its_fault(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        load(tmp_path, edited(JOB, (old, new)))
    assert "\n" not in str(caught.value)


def test_the_time_step_follows_the_constraints(tmp_path):
    job = load(tmp_path, edited(JOB, ('"hbonds"', '"none"'), ('timestep = "2 fs"', "")))
    assert (job.transition.system.getNumConstraints(), job.transition.bath.timestep) == (0, 0.001)


def test_describe_gives_atoms_and_values():
    assert "Variable phi: torsion of 1:C 2:N 2:CA 2:C; -75 deg in c7eq, 61 deg in c7ax" in CLEAN.describe()


def test_a_saved_job_needs_nothing_outside_its_folder(tmp_path):
    home = tmp_path / "home"
    (home / "parts").mkdir(parents=True)
    (home / "mine.xml").write_text('<ForceField><Include file="parts/more.xml"/></ForceField>')
    (home / "parts/more.xml").write_text('<ForceField><Include file="amber14-all.xml"/></ForceField>')
    text = with_system('forcefield = ["mine.xml"]\nimplicit_solvent = "obc2"', with_variable('r = { rmsd = "heavy" }'))
    text = edited(text, ("[states.c7ax]", "[states.'<a \"b\">.=1']"), ('to = "c7ax"', "to = '<a \"b\">.=1'"))
    job = load(home, text + "[sampling]\npaths = 7\n")
    job.save(tmp_path / "run")
    home.rename(tmp_path / "elsewhere")
    again = load_job((tmp_path / "run").rename(tmp_path / "moved") / "job.toml")
    assert again.transition.fingerprint() == job.transition.fingerprint()
    assert (again.options, again.transition.end.name) == ({"sampling": {"paths": 7}}, '<a "b">.=1')
    assert 'solvent_dielectric = 78.5\nnonbonded = "nocutoff"' in again.source.read_text()
    before = {path: path.read_bytes() for path in again.source.parent.rglob("*.*")}
    assert again.save(again.source.parent) == again.source
    assert {path: path.read_bytes() for path in again.source.parent.rglob("*.*")} == before


def test_saving_leaves_the_users_files_alone(tmp_path):
    job = load(tmp_path)
    (tmp_path / "inputs").mkdir()
    (tmp_path / "inputs/c7eq.pdb").write_text("notes")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert load_job(job.save(tmp_path)).transition.fingerprint() == job.transition.fingerprint()
    with pytest.raises(InputError, match="another job"):
        CLEAN.save(tmp_path)
    assert {path: path.read_bytes() for path in before} == before
