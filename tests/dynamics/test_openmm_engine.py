"""What only the OpenMM engine does: water, virtual sites, custom forces, packed particles and worker processes."""

import os
import subprocess
import sys

import numpy as np
import openmm
import psutil
import pytest
from dynamics.cases import (
    BATH,
    alanine_engine,
    assert_mean,
    force_field,
    molecule,
    particles,
    phase,
    reference,
    reference_context,
    solvated,
    structure,
    thermal,
)
from openmm import app

from openmm_bridge.cores import cores, limited_to
from openmm_bridge.dynamics import openmm_engine, processes
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.dynamics.runners import Recipe
from openmm_bridge.errors import BridgeError, UnstableDynamicsError
from openmm_bridge.workers import Workplace

several_cores = pytest.mark.skipif(cores() < 2, reason="one core starts no workers")


def assert_matches(engine, system, x, tolerance):
    forces, energies = reference(system, x)
    forces[:, [system.isVirtualSite(index) for index in range(x.shape[1])]] = 0
    np.testing.assert_allclose(engine.forces(x), forces, rtol=0, atol=tolerance * np.abs(forces).max())
    np.testing.assert_allclose(engine.energies(x), energies, rtol=tolerance, atol=tolerance)


def test_water_with_virtual_sites_runs_unwrapped():
    system, positions = solvated("tip4pew")
    positions += np.array([5.2, 0, -2.6])  # whole boxes away
    engine = make_engine(system, positions, Bath(300, 5, 0.002), engine="openmm")
    assert not engine.isolated
    np.testing.assert_allclose(engine.box, 1.3 * np.eye(3))
    x, v = thermal(engine, positions, 2, steps=10)
    assert np.abs(x - positions).max() < 0.2
    assert_matches(engine, system, x, 1e-4)

    lost = x.copy()
    lost[:, engine.masses == 0] = 0
    np.testing.assert_allclose(engine.constrained(lost), x, atol=1e-5)
    tape = engine.advance(x, v, np.random.default_rng(0), 2, record=True).tape
    assert np.isfinite(engine.pull_back(tape, v, v)).all()


@pytest.mark.parametrize("kind", ["batched", "openmm"])
def test_charmm_keeps_every_term(kind):
    (capped, positions), topology = structure("alanine"), app.Topology()
    residue = topology.addResidue("ALAD", topology.addChain())  # CHARMM has the dipeptide as one residue
    atoms = [topology.addAtom(f"{atom.name}{atom.index}", atom.element, residue) for atom in capped.atoms()]
    for a, b in capped.bonds():
        topology.addBond(atoms[a.index], atoms[b.index])
    field = force_field("charmm36.xml")
    system = field.createSystem(topology, constraints=app.HBonds, residueTemplates={residue: "ALAD"})
    engine = make_engine(system, positions, BATH, engine=kind)
    assert engine.isolated
    assert_matches(engine, system, thermal(engine, positions, 2, steps=10)[0], 1e-4)


@pytest.mark.parametrize("replicas", [1, 37, 3000])
def test_packed_particles_match_single_ones(replicas):
    system, positions = particles("depth*(x^2-1)^2 + x2*y^2 + 1e-1*exp(z) ; x2 = 2.5e1*x1;", (1, 3, 0), depth=5, x1=2)
    other = openmm.CustomExternalForce("k*(x - y)^2 + step(z)")
    other.addPerParticleParameter("k")
    other.addParticle(1, [3.0])
    other.addParticle(1, [4.0])
    system.addForce(other)
    engine, x = make_engine(system, positions, BATH), np.random.default_rng(0).normal(size=(replicas, 3, 3))
    assert_matches(engine, system, x, 1e-12)
    end = engine.advance(x, x, np.random.default_rng(0), 3, shift=np.ones(x.shape) * [[0], [0], [1]])
    np.testing.assert_array_equal(end.x[0, :, 2], x[:, 2])
    assert not end.log_weight.any()


def test_packed_particles_follow_langevin_middle_and_reach_equilibrium():
    system, positions = particles("200*(x^2 + y^2 + z^2)", masses=(1, 4))
    engine, rng = make_engine(system, positions, Bath(400, 30, 0.004)), np.random.default_rng(0)
    x, v = thermal(engine, positions, 2000, steps=200)
    for atom in range(2):
        assert_mean(400 * x[:, atom].ravel() ** 2, engine.bath.kt)
    assert_mean((x[:256] * x[256:512]).ravel(), 0)

    integrator = openmm.LangevinMiddleIntegrator(0, 30, 0.004)
    context = reference_context(system, x[0], integrator)
    context.setVelocities(v[0])
    integrator.step(10)
    cold = engine.advance(x, v, rng, 10, bath=Bath(0, 30, 0.004))
    np.testing.assert_allclose((cold.x[0, 0], cold.v[0, 0]), phase(context), atol=1e-12)


@pytest.mark.parametrize("platform", ["Reference", "CPU"])
def test_a_packed_particle_that_blows_up_is_reported(platform):
    system, positions = particles("x^4")
    engine, x = make_engine(system, positions, BATH, platform=platform), np.ones((3, 1, 3))
    x[1] = 1e4
    with pytest.raises(UnstableDynamicsError):
        engine.advance(x, x, np.random.default_rng(0), 50)
    x[1] = np.nan
    np.testing.assert_array_equal(engine.energies(x), [1, np.nan, 1])


def test_making_an_engine_leaves_the_noise_of_a_users_simulation_alone():
    system, positions = molecule("furfural")
    ends = []
    for interrupted in (False, True):
        integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.001)
        integrator.setRandomNumberSeed(5)
        context = reference_context(system, positions, integrator)
        if interrupted:
            make_engine(system, positions, BATH)
        integrator.step(6)
        ends.append(phase(context))
    np.testing.assert_array_equal(*ends)


@several_cores
@pytest.mark.parametrize("packed", [False, True])
def test_workers_give_the_results_of_one_process(packed, monkeypatch):
    engine, positions = alanine_engine("openmm", app.HBonds)
    if packed:
        system, positions = particles("50*(x^2-1)^2 + y^2 + z^2")
        engine = make_engine(system, positions, BATH)
    x, v = thermal(engine, positions, 700 if packed else 5, steps=5)
    results = []
    for threshold in (1e9, 1e-12):
        monkeypatch.setattr(openmm_engine, "_WORTH_SENDING", threshold)
        monkeypatch.setattr(openmm_engine, "_WORTH_STARTING", threshold)
        segment = engine.advance(x, v, np.random.default_rng(0), 3, frames=2, shift=0.1 * v, record=True)
        results.append([segment.x, segment.v, segment.log_weight, *engine.pull_back(segment.tape, x, v)])
    assert processes.pool().started
    for alone, shared in zip(*results, strict=True):
        np.testing.assert_array_equal(alone, shared)


def test_a_workers_error_comes_back_and_its_death_is_survived():
    pool = processes.Pool(2)
    system, positions = particles("x^2")
    call = (Recipe(openmm.XmlSerializer.serialize(system), "Reference"), "forces", positions[None] + 1)

    class Fatal:
        def __reduce__(self):
            return os._exit, (1,)

    with pytest.raises(AttributeError):
        pool.map([(call[0], "no such method")])
    with pytest.raises(BridgeError, match="worker process died"):
        pool.map([(Fatal(),)])
    np.testing.assert_array_equal(pool.map([call])[0][0], [[[-2, 0, 0]]])


UNGUARDED_SCRIPT = """
import threading, time
import psutil
from dynamics.cases import alanine_engine, thermal

def report():
    while len(workers := psutil.Process().children()) < 2 or min(w.cpu_times().user for w in workers) < 0.6:
        time.sleep(0.05)
    print(*(worker.pid for worker in workers), flush=True)

threading.Thread(target=report, daemon=True).start()
engine, positions = alanine_engine("openmm")
thermal(engine, positions, 2, steps=10**7)
"""


@several_cores
def test_workers_start_from_an_unguarded_script_and_die_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, env=environment) as parent:
        try:
            workers = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
            mapped = [area.path for w in workers if hasattr(w, "memory_maps") for area in w.memory_maps()]
        finally:
            parent.kill()
    assert len(workers) == 2
    assert not any("libtorch" in path for path in mapped)
    survivors = [w for w in psutil.wait_procs(workers, timeout=10)[1] if w.status() != psutil.STATUS_ZOMBIE]
    for worker in survivors:
        worker.kill()
    assert not survivors


@pytest.mark.parametrize("threads", [1, 2])
def test_a_workplace_limits_the_worker_processes(threads, monkeypatch):
    engine, positions = alanine_engine("openmm")
    sent = []

    def run_here(pool, calls):
        sent.append(len(calls))
        return [processes.run(*call) for call in calls]

    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    monkeypatch.setattr(processes.Pool, "map", run_here)
    monkeypatch.setattr(openmm_engine, "_WORTH_SENDING", 1e-12)
    monkeypatch.setattr(openmm_engine, "_WORTH_STARTING", 0)
    list(Workplace(threads=threads).map(engine.forces, [(np.repeat(positions[None], 8, axis=0),)]))
    assert sent == ([] if threads == 1 else [threads])


@pytest.mark.parametrize("platform", ["Reference", "CPU"])
@pytest.mark.parametrize("push", [0.0, 0.05])
def test_openmm_takes_a_frames_steps_at_once_and_repeats_them_from_a_seed(platform, push, monkeypatch):
    system, positions = molecule(constraints=app.HBonds)
    engine, calls = make_engine(system, positions, BATH, platform=platform), []
    x = engine.constrained(np.repeat(positions[None], 2, axis=0))
    step = openmm.CompoundIntegrator.step
    monkeypatch.setattr(openmm.CompoundIntegrator, "step", lambda self, count: calls.append(count) or step(self, count))
    with limited_to(1):
        first, other, again = (
            engine.advance(x, 0 * x, np.random.default_rng(seed), 7, frames=2, shift=push + 0 * x).x[-1]
            for seed in (0, 1, 0)
        )
    assert calls == [7] * 12
    np.testing.assert_allclose(first, again, atol=1e-6)
    assert min(np.abs(first - other).max(), np.abs(first[0] - first[1]).max()) > 1e-3
