import io
import shutil

import numpy as np
import openmm
import pytest
from inputs.samples import (
    END,
    JOB,
    PRMTOP,
    START,
    atom_lines,
    edited,
    energies,
    energy,
    load,
    plain_system,
    shuffled,
    with_system,
)
from openmm import app, unit

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.job import find_job, load_job

XML_JOB = with_system('xml = "system.xml"')
PRMTOP_KEY = f"prmtop = '{PRMTOP}'"


def write_system(folder, system):
    (folder / "system.xml").write_text(openmm.XmlSerializer.serialize(system))


def test_system_xml_takes_its_order_from_either_structure(tmp_path):
    system, expected = plain_system()
    write_system(tmp_path, system)
    jobs = [load(tmp_path, XML_JOB, *pair) for pair in ((START, END), (START, shuffled(END)), (shuffled(START), END))]
    assert len({job.transition.fingerprint() for job in jobs}) == 1
    assert energies(jobs[2]) == pytest.approx(expected)
    assert jobs[2].transition.topology.getNumBonds() == 21
    assert not any(isinstance(force, openmm.CMMotionRemover) for force in jobs[0].transition.system.getForces())
    assert any(line.startswith("Note: CMMotionRemover") for line in jobs[0].describe())
    assert load_job(jobs[2].save(tmp_path / "run")).transition.fingerprint() == jobs[0].transition.fingerprint()
    with pytest.raises(InputError, match="does not list its atoms in the order of"):
        load(tmp_path, XML_JOB, shuffled(START), shuffled(END))


def test_bonds_that_only_the_system_knows_reach_the_topology(tmp_path):
    system, bonds = openmm.System(), openmm.HarmonicBondForce()
    for bead in range(3):
        system.addParticle(50)
        if bead:
            bonds.addBond(bead - 1, bead, 0.38, 1e5)
    system.addForce(bonds)
    write_system(tmp_path, system)
    line = "HETATM{0:5d}  C{0}  BED A   1    {1:8.3f}{2:8.3f}   0.000  1.00  0.00           C\n"
    start, end = (line.format(1, 0, 0) + line.format(2, 3.8, 0) + line.format(3, *xy) for xy in ((3.8, 3.8), (7.5, 1)))
    text = XML_JOB[: XML_JOB.index("[variables]")] + "[variables]\nphi = { angle = [0, 1, 2] }\n"
    text += edited(JOB[JOB.index("[states") :], ("-175", "80"), ("-50", "100"), ('"40', '"150'), ('"90', '"180'))
    assert sorted(load(tmp_path, text, start, end).transition.graph.edges) == [(0, 1), (1, 2)]


def test_a_barostat_is_refused(tmp_path):
    system, _ = plain_system()
    system.addForce(openmm.MonteCarloBarostat(1, 300))
    write_system(tmp_path, system)
    with pytest.raises(InputError, match="Barostat"):
        load(tmp_path, XML_JOB)


@pytest.mark.parametrize("wrapper", ["{}", '<Force type="CustomCVForce">{}</Force>'])
def test_a_pickled_force_is_refused(tmp_path, wrapper):
    text = openmm.XmlSerializer.serialize(plain_system()[0])
    force = wrapper.format('<Force type="PythonForce" function="00" version="1"/>')
    (tmp_path / "system.xml").write_text(edited(text, ("<Forces>", f"<Forces>{force}")))
    with pytest.raises(InputError, match=r"PythonForce.*would run code"):
        load(tmp_path, XML_JOB)


@pytest.mark.parametrize("named", ["code.xml", "outer.xml"])
@pytest.mark.parametrize(
    "part",
    [
        "<Script>{}</Script>",
        "<InitializationScript>{}</InitializationScript>",
        '<NonbondedForce coulomb14scale="0.8333333333333334" lj14scale="0.5" useDispersionCorrection="{}"/>',
    ],
)
def test_code_in_a_force_field_is_refused_unrun(tmp_path, capsys, part, named):
    (tmp_path / "code.xml").write_text(f"<ForceField>{part.format('print(1)')}</ForceField>")
    (tmp_path / "outer.xml").write_text('<ForceField><Include file="code.xml"/></ForceField>')
    with pytest.raises(InputError, match=r"code\.xml holds.*would run code"):
        load(tmp_path, with_system(f'forcefield = ["amber14-all.xml", "{named}"]'))
    assert capsys.readouterr().out == ""


def test_prmtop_takes_amber_coordinates_or_any_listing(tmp_path):
    _, expected = plain_system()
    assert energies(load(tmp_path, with_system(PRMTOP_KEY), shuffled(START), END)) == pytest.approx(expected, abs=0.01)
    numbers = [f"{float(line[at : at + 8]):12.7f}" for line in atom_lines(START) for at in (30, 38, 46)]
    rows = ["".join(numbers[at : at + 6]) for at in range(0, 66, 6)]
    (tmp_path / "c7eq.rst7").write_text("\n".join(["alanine", "    22", *rows, ""]))
    job = load(tmp_path, edited(with_system(PRMTOP_KEY), ("c7eq.pdb", "c7eq.rst7")), START, shuffled(END))
    assert energies(job) == pytest.approx(expected, abs=0.01)
    assert load_job(job.save(tmp_path / "run")).transition.fingerprint() == job.transition.fingerprint()


@pytest.mark.parametrize("source", [PRMTOP_KEY, 'forcefield = "amber14-all.xml"'])
def test_salt_and_dielectrics_mean_what_they_do_in_amber(tmp_path, source):
    keys = 'implicit_solvent = "OBC2"\nsalt = "150 mM"\nsolute_dielectric = 2\nsolvent_dielectric = 10'
    system = app.AmberPrmtopFile(str(PRMTOP)).createSystem(
        constraints=app.HBonds,
        implicitSolvent=app.OBC2,
        implicitSolventSaltConc=0.15 * unit.molar,
        temperature=300 * unit.kelvin,
        soluteDielectric=2,
        solventDielectric=10,
    )
    expected = [energy(system, app.PDBFile(io.StringIO(text)).positions) for text in (START, END)]
    assert energies(load(tmp_path, with_system(f"{source}\n{keys}"))) == pytest.approx(expected, abs=0.01)


def test_hydrogen_mass_is_taken_from_heavy_atoms(tmp_path):
    system = load(tmp_path, with_system('forcefield = "amber14-all.xml"\nhydrogen_mass = "3 amu"')).transition.system
    masses = np.array([system.getParticleMass(i).value_in_unit(unit.dalton) for i in range(22)])
    assert (np.count_nonzero(masses == 3), masses.sum()) == (12, pytest.approx(144.17, abs=0.01))


@pytest.fixture(scope="module")
def wet():
    """Both structures in a 1.8 nm box of the same water, as PDB text."""
    pdb, texts = app.PDBFile(io.StringIO(START)), []
    modeller = app.Modeller(pdb.topology, pdb.positions)
    modeller.addSolvent(app.ForceField("amber14-all.xml", "amber14/tip3p.xml"), boxSize=openmm.Vec3(1.8, 1.8, 1.8))
    positions = np.array(modeller.positions.value_in_unit(unit.angstrom))
    for solute in (START, END):
        positions[:22] = app.PDBFile(io.StringIO(solute)).positions.value_in_unit(unit.angstrom)
        app.PDBFile.writeFile(modeller.topology, positions * unit.angstrom, text := io.StringIO())
        texts.append(text.getvalue())
    return texts


@pytest.mark.parametrize("water", ["amber14/tip3p.xml", "amber14/tip4pew.xml"])
def test_a_box_of_water_gets_pme_and_its_virtual_sites(tmp_path, wet, water):
    job = load(tmp_path, with_system(f'forcefield = ["amber14-all.xml", "{water}"]'), *wet)
    pdb, forcefield = app.PDBFile(io.StringIO(wet[0])), app.ForceField("amber14-all.xml", water)
    modeller = app.Modeller(pdb.topology, pdb.positions)
    modeller.addExtraParticles(forcefield)
    system = forcefield.createSystem(modeller.topology, app.PME, 0.89 * unit.nanometer, app.HBonds)
    assert job.transition.system.getNumParticles() == system.getNumParticles()
    assert energy(job.transition.system, job.transition.structures[0]) == pytest.approx(
        energy(system, modeller.positions)
    )
    app.PDBFile.writeFile(modeller.topology, modeller.positions, text := io.StringIO())
    again = load(tmp_path, job.source.read_text(), text.getvalue(), wet[1])
    assert again.transition.fingerprint() == job.transition.fingerprint()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('forcefield = ["amber14-all.xml"]', "no template for HOH.*tip3p"),
        ('forcefield = ["amber14-all.xml", "implicit/obc2.xml"]', "remove either"),
        ('forcefield = ["amber14-all.xml", "amber14/tip3p.xml"]\ncutoff = "10 Å"', "more than half the box"),
    ],
)
def test_faults_of_a_solvated_job_are_named(tmp_path, wet, keys, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, with_system(keys), *wet)


@pytest.mark.parametrize("field", ["amber99sbildn.xml", "amber14-all.xml"])
@pytest.mark.parametrize("backwards", [False, True])
def test_impropers_are_those_that_openmm_builds_from_the_start_file(tmp_path, field, backwards):
    shutil.copytree(find_job("proline").parent, tmp_path, dirs_exist_ok=True)
    source, start = tmp_path / "job.toml", tmp_path / "trans.pdb"
    source.write_text(edited(source.read_text(), ("amber14-all.xml", field)))
    if backwards:  # within each residue
        lines = atom_lines(start.read_text())[::-1]
        start.write_text("".join(sorted(lines, key=lambda line: line[22:26])))
    pdb, job = app.PDBFile(str(start)), load_job(source)
    system = app.ForceField(field).createSystem(pdb.topology, constraints=app.HBonds)
    positions = pdb.getPositions(asNumpy=True).value_in_unit(unit.nanometer)
    own = job.transition.structures[0]
    order = np.linalg.norm(own[:, None] - positions, axis=2).argmin(axis=1)
    for bent in positions + np.random.default_rng(0).normal(0, 0.01, (3, *positions.shape)):
        assert energy(job.transition.system, bent[order]) == pytest.approx(energy(system, bent), abs=1e-6)
    assert load_job(job.save(tmp_path / "run")).transition.fingerprint() == job.transition.fingerprint()
