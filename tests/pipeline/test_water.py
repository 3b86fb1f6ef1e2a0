"""Runs in a box. The toy chain in a small liquid is cheap enough for brute force."""

import csv

import mdtraj
import numpy as np
import openmm
import pytest
from openmm import app, unit
from toys import DEGREE, brute_force, chain_model, chain_positions, chain_terms, mean_of

import openmm_bridge as bridge
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.implicit import in_continuum
from openmm_bridge.inputs.job import parse_job
from openmm_bridge.inputs.locate import find_job, read_table
from openmm_bridge.molecule.packing import cavities
from openmm_bridge.variables.kinds import Coordination
from openmm_bridge.variables.space import Space

SIDE, MOLECULES = 1.3, 22
FEW = bridge.EnsembleSettings(n_paths=150, precision=0.07)


def chain_in_liquid(solute_first=True):
    """The chain among rigid diatomic molecules. The middle bead of a chain that is listed last is polar."""
    chain, _ = chain_model(chain_terms(barrier=10.0))
    solute, solvent = (range(5), range(5, 5 + 2 * MOLECULES))
    if not solute_first:
        solvent, solute = range(2 * MOLECULES), range(2 * MOLECULES, 2 * MOLECULES + 5)
    system, topology, pairs = openmm.System(), app.Topology(), openmm.NonbondedForce()
    groups = sorted([list(solute), *map(list, zip(solvent[::2], solvent[1::2], strict=True))])
    holder = topology.addChain("A")
    for group in groups:
        residue = topology.addResidue("TOY" if len(group) == 5 else "LIQ", holder)
        polar = [len(group) == 2 or (n == 2 and not solute_first) for n in range(len(group))]
        elements = [app.element.nitrogen if each else app.element.carbon for each in polar]
        atoms = [topology.addAtom(f"{e.symbol}{n + 1}", e, residue) for n, e in enumerate(elements)]
        for n, atom in enumerate(atoms):
            system.addParticle(14.0)
            pairs.addParticle(0, 0.3, 0.4)
            for earlier in atoms[:n]:
                pairs.addException(earlier.index, atom.index, 0, 1, 0)
            if n:
                topology.addBond(atoms[n - 1], atom)
        if len(group) == 2:
            system.addConstraint(*group, 0.11)
    for force, kind, size in zip(chain.getForces(), ("Bond", "Angle", "Torsion"), (2, 3, 4), strict=True):
        moved = type(force)()
        for term in map(getattr(force, f"get{kind}Parameters"), range(getattr(force, f"getNum{kind}s")())):
            getattr(moved, f"add{kind}")(*(solute[atom] for atom in term[:size]), *term[size:])
        system.addForce(moved)
    pairs.setNonbondedMethod(pairs.CutoffPeriodic)
    pairs.setCutoffDistance(0.64)
    system.addForce(pairs)
    system.setDefaultPeriodicBoxVectors(*(box := SIDE * np.eye(3)).tolist())
    topology.setPeriodicBoxVectors(box.tolist())
    states = []
    for name, torsion, ends in (("trans", np.pi, (150, -150)), ("cis", 0.0, (-30, 30))):
        x = np.empty((system.getNumParticles(), 3))
        x[solute] = chain_positions(torsion)
        centres = cavities(MOLECULES, x[solute], np.full(5, 0.16), box)
        x[solvent] = (centres[:, None] + [[0.055, 0, 0], [-0.055, 0, 0]]).reshape(-1, 3)
        states.append(bridge.State(name, x, {"a": [end * DEGREE for end in ends]}))
    return bridge.Transition(
        system, topology, [bridge.Torsion("a", solute[:4])], *states, timestep=2 * unit.femtosecond
    )


@pytest.fixture(scope="module")
def plain():
    return brute_force(chain_in_liquid(), lambda values: True, 64, 130)


def assert_agrees(ensemble, plain):
    assert plain.rate.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < 3.5
    assert plain.reverse_rate.sigmas(ensemble.reverse_rate.per_second, ensemble.reverse_rate.standard_error) < 3.5
    assert plain.duration.sigmas(ensemble.mean_duration.value, ensemble.mean_duration.standard_error) < 3.5


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder, transition = tmp_path_factory.mktemp("box"), chain_in_liquid()
    (folder / "system.xml").write_text(openmm.XmlSerializer.serialize(transition.system))
    for state in transition.states:
        with (folder / f"{state.name}.pdb").open("w") as file:
            app.PDBFile.writeFile(transition.topology, state.positions * unit.nanometer, file)
    (folder / "job.toml").write_text("""
system = { xml = "system.xml" }
dynamics = { timestep = "2 fs" }
variables = { a = { torsion = [0, 1, 2, 3] } }
states.trans = { structure = "trans.pdb", a = ["150 deg", "-150 deg"] }
states.cis = { structure = "cis.pdb", a = ["-30 deg", "30 deg"] }
transition = { from = "trans", to = "cis" }
training = { rounds = 30, equilibration = 40 }
ensemble = { n_paths = 150, precision = 0.07 }
""")
    return folder / "run", bridge.run(bridge.load_job(folder), folder / "run")


def test_a_run_that_learns_in_implicit_solvent_agrees_with_brute_force(finished, plain):
    _, results = finished
    assert not results.problems
    assert results.controlled.hit_fraction > 0.8
    assert_agrees(results.ensemble, plain)


def test_a_committor_that_is_learned_in_the_box_reads_the_solvent(plain):
    transition = chain_in_liquid(solute_first=False)
    assert in_continuum(transition) is None
    ensemble = bridge.exact_ensemble(transition, settings=FEW)
    assert any(isinstance(variable, Coordination) for variable in ensemble.bias.space.variables)
    assert_agrees(ensemble, plain)


def test_the_solute_is_saved_and_some_paths_keep_their_solvent(finished):
    folder, results = finished
    for stem in ("paths", "controlled"):
        solute, whole = mdtraj.load(folder / f"{stem}.h5"), mdtraj.load(folder / f"{stem}_solvated.h5")
        assert (solute.n_atoms, whole.n_atoms) == (5, 5 + 2 * MOLECULES)
        with (folder / f"{stem}.csv").open() as every, (folder / f"{stem}_solvated.csv").open() as some:
            rows, last = list(csv.DictReader(every)), list(csv.DictReader(some))[-1]
        first, count = int(rows[int(last["path"])]["first_frame"]), int(last["n_frames"])
        np.testing.assert_array_equal(whole.xyz[-count:, :5], solute.xyz[first : first + count])
    assert mdtraj.load(folder / "topology.pdb").n_atoms == results.ensemble.to_mdtraj()[0].n_atoms == 5
    assert mdtraj.load(folder / "transition_states_0.pdb").n_atoms == 5 + 2 * MOLECULES


@pytest.mark.parametrize(
    ("to", "solvated"), [("xtc", False), ("xtc", True), ("westpa", False), ("openpathsampling", False)]
)
def test_exports_have_whole_frames_where_they_need_them(finished, to, solvated):
    out = bridge.export(finished[0], to, limit=3, solvated=solvated)
    topology = mdtraj.load_topology(out / "topology.pdb")
    assert topology.n_atoms == (5 if (to, solvated) == ("xtc", False) else 5 + 2 * MOLECULES)
    if to == "westpa":
        states = [openmm.XmlSerializer.deserialize(file.read_text()) for file in out.glob("states/*.xml")]
        assert {len(state.getPositions()) for state in states} == {topology.n_atoms}
    else:
        assert (
            mdtraj.load(next(out.glob("path-*")), **{"top": topology} if to == "xtc" else {}).n_atoms
            == topology.n_atoms
        )


def test_everything_is_saved_on_request(finished, tmp_path, command):
    folder = finished[0]
    status, *_ = command(
        "sample", folder.parent, "--control", folder / "control.npz", "--keep-solvent", "--paths", 8, "--out", "all"
    )
    assert (status, mdtraj.load(tmp_path / "all" / "controlled.h5").n_atoms) == (0, 5 + 2 * MOLECULES)
    assert not list((tmp_path / "all").glob("*_solvated.*"))


def test_a_shell_counts_nearest_images_and_has_their_gradient():
    transition, rng = chain_in_liquid(), np.random.default_rng(0)
    x = transition.structures[:1] + SIDE * rng.integers(-1, 2, (1, 49, 3)) * (np.arange(49) > 4)[:, None]
    space = Space([Coordination("shell", [2, *range(5, 49, 2)], 0.45)], transition.box)
    offsets = (x[0, 5::2] - x[0, 2] + SIDE / 2) % SIDE - SIDE / 2
    gradients, step = np.zeros((1, 1, 49, 3), np.float32), 1e-3 * rng.standard_normal(x.shape)
    value = space.values(x, gradients)[0, 0]
    assert value == pytest.approx((1 / (1 + (np.linalg.norm(offsets, axis=1) / 0.45) ** 12)).sum(), rel=1e-4)
    change = space.values(x + step) - space.values(x - step)
    assert change[0, 0] == pytest.approx(2 * (gradients[0] * step).sum(), rel=0.02)


def test_real_water_settles_at_the_baths_temperature_under_lighter_walkers():
    table = read_table(source := find_job("alanine-dipeptide"))
    table["system"] |= {"solvent": "tip3p", "box": "1.5 nm"}
    transition = parse_job(table, source).transition
    engine, rng = transition.engine, np.random.default_rng(0)
    assert Moves(transition).engine.masses.sum() < 0.3 * engine.masses.sum()
    x, v = draw_starts(transition, 16, rng, 50).swapaxes(0, 1)
    v = engine.advance(x, v, rng, 50, frames=5).v
    freedom = x[0].size - transition.system.getNumConstraints()
    assert mean_of((engine.masses[:, None] * v**2).sum((2, 3)).mean(0) / (freedom * engine.bath.kt)).sigmas(1, 0) < 4
