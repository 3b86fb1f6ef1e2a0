import mdtraj
import numpy as np
import pytest
from build import peptide, write_pdb
from hypothesis import given, settings, strategies as st
from inputs.samples import ALANINE, START, shuffled

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.job import load_job
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.molecule.peptides import peptide_torsions
from openmm_bridge.proposal.basins import Arc
from openmm_bridge.proposal.propose import propose_job

VACUUM = ["amber14-all.xml"]


def built(path, sequence, **torsions):
    write_pdb(path, *peptide(sequence, torsions, relax=False))
    return path


def test_alanine_is_split_by_phi_alone(tmp_path):
    job = propose_job(ALANINE / "c5.pdb", ALANINE / "c7ax.pdb", forcefield=VACUUM)
    transition = job.transition
    assert transition.space.names == ["phi2", "psi2"]
    assert [list(state.ranges) for state in transition.states] == [["phi2"], ["phi2"]]
    # The minima C5, C7eq and C7ax, and the barriers near 0 and 120.
    values = np.radians([[phi, 0] for phi in (-150, -75, -30, 0, 20, 60, 120)])
    assert transition.regions[0].contains(values).tolist() == [1, 1, 0, 0, 0, 0, 0]
    assert transition.regions[1].contains(values).tolist() == [0, 0, 0, 0, 0, 1, 0]
    assert "the states are set by phi2" in job.describe()[0]
    assert load_job(job.save(tmp_path)).transition.fingerprint() == transition.fingerprint()


def test_a_seed_repeats_whatever_the_order_of_atoms(tmp_path):
    (tmp_path / "c7eq.pdb").write_text(shuffled(START))
    first, second = (propose_job(folder / "c7eq.pdb", ALANINE / "c7ax.pdb", seed=3) for folder in (ALANINE, tmp_path))
    assert first.transition.fingerprint() == second.transition.fingerprint()
    assert "Force field: amber14-all.xml, implicit/obc2.xml" in first.describe()


def test_a_molecule_that_is_no_peptide():
    folder = find_job("furfural").parent
    files = [str(folder / "furfural.xml")]
    transition = propose_job(folder / "trans.pdb", folder / "cis.pdb", forcefield=files, temperature="350 K").transition
    assert (transition.space.names, transition.bath.temperature) == (["C2_C6"], 350)
    assert not any(region.contains(np.radians([[-90], [90]])).any() for region in transition.regions)


def test_two_minima_that_interconvert_are_one_basin():
    with pytest.raises(InputError, match=r"one basin.*plain dynamics"):
        propose_job(ALANINE / "c7eq.pdb", ALANINE / "c5.pdb", forcefield=VACUUM)


def test_a_flipped_phenyl_ring_is_the_same_conformer(tmp_path):
    start, end = (built(tmp_path / f"{chi}.pdb", ["PHE"], chi1_2=180, chi2_2=chi) for chi in (80, -100))
    with pytest.raises(InputError, match=r"one basin.*symmetric groups"):
        propose_job(start, end, forcefield=VACUUM)


@pytest.mark.parametrize(("phi", "end"), [(0, "c7ax.pdb"), (-25, "c7eq.pdb")])
def test_a_structure_that_falls_into_the_other_basin_is_not_metastable(tmp_path, phi, end):
    with pytest.raises(InputError, match=r"top\.pdb is not metastable.*phi2 leaves"):
        propose_job(built(tmp_path / "top.pdb", ["ALA"], phi2=phi, psi2=-60), ALANINE / end, forcefield=VACUUM)


def test_a_structure_on_the_slope_of_its_own_basin_is_relaxed(tmp_path):
    job = propose_job(
        built(tmp_path / "slope.pdb", ["ALA"], phi2=-25, psi2=-60), ALANINE / "c7ax.pdb", forcefield=VACUUM
    )
    assert any(line.startswith("Relaxed") and "phi2 leaves -25 deg" in line for line in job.describe())
    transition = load_job(job.save(tmp_path / "run")).transition
    assert np.degrees(transition.space.values(transition.structures)[0, 0]) < -60


def test_torsions_have_the_names_that_mdtraj_gives_them():
    topology, positions = peptide(["ILE", "LYS", "THR"], relax=False)
    frame = mdtraj.Trajectory(positions, mdtraj.Topology.from_openmm(topology))
    names = peptide_torsions(topology)
    for kind in ("phi", "psi", "chi1", "chi2", "chi3", "chi4"):
        quartets = getattr(mdtraj, f"compute_{kind}")(frame)[0].tolist()
        numbers = [frame.topology.atom(quartet[1]).residue.index + 1 for quartet in quartets]
        assert quartets
        assert [names[tuple(q)] for q in quartets] == [f"{kind}{'_' * (kind[0] == 'c')}{n}" for n in numbers]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(-180, 179), min_size=1, max_size=12), st.sampled_from([0.5, 1.0]), st.integers(-180, 180))
def test_an_arc_is_the_shortest_that_holds_its_share(angles, share, extra):
    angles, arc = np.array(angles), Arc.holding(np.array(angles), share)
    widths = [(b - a) % 360 for a in angles for b in angles if ((angles - a) % 360 <= (b - a) % 360).mean() >= share]
    assert arc.width == min(widths)
    assert (arc.distance(angles) == 0).mean() >= share
    assert not arc.rounded_around(extra).distance(np.array([arc.low, arc.low + arc.width, extra])).any()


def test_a_third_rotamer_is_left_to_the_network(tmp_path):
    files = [tmp_path / "a.pdb", tmp_path / "b.pdb"]
    for file, chi in zip(files, (180, -60), strict=True):
        write_pdb(file, *peptide(["VAL"], {"phi2": -80, "psi2": 80, "chi1_2": chi}))
    transition = load_job(propose_job(*files, forcefield=["amber14-all.xml"]).save(tmp_path / "run")).transition
    assert [transition.space.names[column] for column in transition.limited] == ["chi1_2"]
    assert not transition.avoided
