"""Proposals for hindered axes, rings and like groups, and the files that give their parameters."""

import shutil

import numpy as np
import openmm
import pytest
from inputs.samples import mirrored
from toys import ROOT

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.job import load_job
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.proposal import propose
from openmm_bridge.proposal.sources import system_table

BENCHMARKS = ROOT / "benchmarks" / "molecules"
CYCLOHEXANE = find_job("cyclohexane").parent


def proposed(folder, start="a.pdb", end="b.pdb", **options):
    return propose.propose_job(folder / start, folder / end, forcefield=[str(folder / "gaff2.prmtop")], **options)


def degrees(state):
    return {name: [round(end.value_in_unit(openmm.unit.degree)) for end in ends] for name, ends in state.ranges.items()}


def assert_mirror_images(job):
    start, end = map(degrees, job.transition.states)
    assert end == {name: [-high, -low] for name, (low, high) in start.items()}
    assert any(line.startswith("The states are mirror images") for line in job.describe())


def test_an_atropisomer_and_its_mirror_image():
    job = proposed(BENCHMARKS / "bromocyanobiphenyl")
    assert job.transition.space.names == ["C6_C7"]
    assert_mirror_images(job)
    assert not any(region.contains(np.radians([[-30], [30], [150], [-150]])).any() for region in job.transition.regions)


def test_a_twist_boat_is_in_neither_chair():
    job = proposed(CYCLOHEXANE, "chair.pdb", "flipped.pdb", temperature="500 K")
    transition, rng = job.transition, np.random.default_rng(0)
    assert_mirror_images(job)
    assert not transition.avoided
    around = [transition.space.names.index(name) for name in ("C1_C2", "C2_C3", "C3_C4", "C4_C5", "C5_C6", "C1_C6")]
    twist_boats = np.zeros((6, 6))
    twist_boats[:, around] = [sign * np.roll([31, 31, -64] * 2, shift) for sign in (1, -1) for shift in range(3)]
    assert not any(region.contains(np.radians(twist_boats)).any() for region in transition.regions)
    x = np.repeat(transition.structures, 16, axis=0).astype(np.float32)
    frames = transition.engine.advance(x, np.zeros_like(x), rng, 50, frames=80).x[40:]
    assert sum(region.contains(transition.space.values(frames)).mean() for region in transition.regions) > 0.9


def test_a_saved_system_gives_the_same_job_as_its_prmtop(tmp_path):
    first = proposed(CYCLOHEXANE, "chair.pdb", "flipped.pdb").transition
    (tmp_path / "saved.xml").write_text(openmm.XmlSerializer.serialize(first.system))
    files = CYCLOHEXANE / "chair.pdb", CYCLOHEXANE / "flipped.pdb"
    job = propose.propose_job(*files, forcefield=[str(tmp_path / "saved.xml")])
    assert load_job(job.save(tmp_path / "run")).transition.fingerprint() == first.fingerprint()


def test_files_of_parameters_are_told_apart(tmp_path):
    (tmp_path / "system.xml").write_text("<System/>")
    (tmp_path / "broken.xml").write_text("no XML")
    start, system, broken = CYCLOHEXANE / "chair.pdb", str(tmp_path / "system.xml"), str(tmp_path / "broken.xml")
    assert system_table(["m.PARM7"], start)["prmtop"] == "m.PARM7"
    assert system_table(["implicit/gbn2.xml", "m.Prmtop"], start)["implicit_solvent"] == "gbn2"
    assert system_table(["amber14-all.xml", broken], start)["forcefield"] == ["amber14-all.xml", broken]
    for files in (["m.prmtop", "amber14-all.xml"], [system, "implicit/obc2.xml"], ["m.prmtop", system]):
        with pytest.raises(InputError, match="holds all parameters"):
            system_table(files, start)


def test_a_slow_exchange_of_like_groups_is_a_transition():
    job = proposed(BENCHMARKS / "dimethylacetamide")
    assert [list(state.ranges) for state in job.transition.states] == [["C2_N1"], ["C2_N1"]]
    assert not any(region.contains(np.radians([[-90], [90]])).any() for region in job.transition.regions)
    assert any("like atoms exchanged (C3, C4)" in line for line in job.describe())


def test_a_macrocycle_is_split_by_its_slowest_torsion_alone():
    job = propose.propose_job(BENCHMARKS / "cyclopentaglycine" / "a.pdb", BENCHMARKS / "cyclopentaglycine" / "b.pdb")
    assert list(job.transition.start.ranges) == ["phi5"]
    assert_mirror_images(job)
    assert any("macrocycle" in line and "psi4" in line for line in job.describe())


def test_the_saved_job_holds_a_raw_conformer_relaxed(tmp_path):
    job = proposed(BENCHMARKS / "dibenzoxepine")
    assert sum(line.startswith("Relaxed") for line in job.describe()) == 2
    transition = load_job(job.save(tmp_path)).transition
    assert transition.fingerprint() == job.transition.fingerprint()
    assert (tmp_path / "inputs" / "a-relaxed.pdb").exists()
    # At its minimum the seven-membered ring has a two-fold axis, which the raw conformer lacks by 130°.
    values = dict(
        zip(transition.space.names, np.degrees(transition.space.values(transition.structures).T), strict=True)
    )
    np.testing.assert_allclose(values["O1_C1"], values["O1_C14"], atol=3)


@pytest.mark.parametrize("name", ["cis-decalin", "methylcyclohexane"])
def test_the_mirror_image_of_an_achiral_compound_is_the_same_stereoisomer(tmp_path, name):
    shutil.copytree(BENCHMARKS / name, tmp_path, dirs_exist_ok=True)
    (tmp_path / "b.pdb").write_text(mirrored((tmp_path / "a.pdb").read_text()))
    if name == "cis-decalin":
        assert len(proposed(tmp_path).transition.start.ranges) == 11
    else:  # its chair is its own mirror image
        with pytest.raises(InputError, match="one basin"):
            proposed(tmp_path)
