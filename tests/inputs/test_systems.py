import mdtraj
import numpy as np
import pytest
from build import build, peptide
from openmm import app, unit

from openmm_bridge.inputs.job import load_job
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.inputs.xml_files import BUNDLED

ATOMS = {"alanine-dipeptide-implicit": 22, "alanine-tripeptide": 32, "furfural": 11, "proline": 26, "nona-alanine": 102}


@pytest.mark.parametrize("name", ATOMS)
def test_shipped_states_hold_their_structures_at_room_temperature(name):
    transition, rng = load_job(name).transition, np.random.default_rng(0)
    engine, x = transition.engine, np.repeat(transition.structures, 8, axis=0).astype(np.float32)
    assert x.shape[1] == ATOMS[name]
    values = transition.space.values(engine.advance(x, engine.thermal_velocities(x, rng), rng, 50, frames=40).x)
    for region, own in zip(transition.regions, np.split(values, 2, axis=1), strict=True):
        assert region.contains(own).mean() > 0.9


@pytest.mark.parametrize("name", ["furfural", "proline"])
def test_the_builder_gives_the_shipped_structures(tmp_path, name):
    build(name, tmp_path)
    paths = sorted(tmp_path.iterdir())
    assert len(paths) == 2
    for path in paths:
        assert mdtraj.rmsd(mdtraj.load(path), mdtraj.load(find_job(name).parent / path.name))[0] < 0.005


def handedness(topology, positions):
    """The sign at every centre with three heavy neighbours or more, by residue and atom name."""
    graph = mdtraj.Topology.from_openmm(topology).to_bondgraph()
    signs = {}
    for atom in (atom for atom in graph if graph.degree[atom] == 4):
        heavy = sorted((other.name, other.index) for other in graph[atom] if other.element.symbol != "H")
        if len(heavy) == 3:
            arms = positions[[index for _, index in heavy]] - positions[atom.index]
            signs[atom.residue.name, atom.name] = np.linalg.det(arms) > 0
    return signs


def test_built_peptides_have_their_torsions_and_the_handedness_of_a_real_protein():
    topology, positions = peptide(["THR", "VAL", "LEU", "PRO", "TRP"], {"phi3": 60, "chi1_2": -60}, relax=False)
    frame = mdtraj.Trajectory(positions, mdtraj.Topology.from_openmm(topology))
    np.testing.assert_allclose(np.degrees(mdtraj.compute_phi(frame)[1][0]), [-75, 60, -75, -75, -75], atol=3)
    assert np.degrees(mdtraj.compute_chi1(frame)[1][0, 0]) == pytest.approx(-60, abs=3)
    villin = app.PDBFile(str(BUNDLED / "test.pdb"))
    real = handedness(villin.topology, villin.getPositions(asNumpy=True).value_in_unit(unit.nanometer))
    ours = handedness(topology, positions)
    assert len(ours) == 8
    assert ours == {key: real[key] for key in ours}
