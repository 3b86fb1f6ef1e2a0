"""Choosing an engine, and the contract that both keep."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openmm
import pytest
from dynamics.cases import AMBER14, BATH, alanine_engine, force_field, molecule, reference, structure, thermal
from hypothesis import given, settings, strategies as st
from openmm import app

from openmm_bridge.dynamics import adapter
from openmm_bridge.dynamics.adapter import make_engine, prepared
from openmm_bridge.dynamics.batched import tables
from openmm_bridge.errors import InputError

both_engines = pytest.mark.parametrize("kind", ["batched", "openmm"])


def first(system, kind):
    return next(force for force in system.getForces() if isinstance(force, kind))


def add_restraint(system):
    force = openmm.CustomExternalForce("100*x^2")
    force.addParticle(0, [])
    system.addForce(force)


def add_offset(system):
    first(system, openmm.NonbondedForce).addGlobalParameter("scale", 0.5)
    first(system, openmm.NonbondedForce).addParticleParameterOffset("scale", 0, 1, 0, 0)


def add_solvent_term(system):
    first(system, openmm.CustomGBForce).addEnergyTerm("1e-3*B", openmm.CustomGBForce.SingleParticle)


@pytest.mark.parametrize(
    ("options", "change", "reason", "isolated"),
    [
        ({}, add_restraint, "CustomExternalForce", False),
        ({}, add_offset, "parameter offsets", True),
        ({}, lambda system: system.setParticleMass(1, 0), "fixed atoms", False),
        ({"nonbondedMethod": app.CutoffNonPeriodic}, None, "cutoff", True),
        ({"constraints": app.HAngles}, None, "constrained angles", True),
        ({"files": (*AMBER14, "implicit/obc2.xml")}, add_solvent_term, "CustomGBForce", True),
    ],
)
def test_what_the_batched_engine_lacks_goes_to_openmm_whole(options, change, reason, isolated):
    system, positions = molecule(**options)
    if change:
        change(system)
    engine = make_engine(system, positions, BATH)
    assert (engine.name, engine.isolated, engine.box) == ("openmm", isolated, None)
    assert reason in engine.reason
    x, _ = thermal(engine, positions, 2, steps=10)
    forces, energies = reference(system, x)
    np.testing.assert_allclose(engine.forces(x), forces, atol=0.02)
    np.testing.assert_allclose(engine.energies(x), energies, atol=2e-3)
    with pytest.raises(InputError, match=reason):
        make_engine(system, positions, BATH, engine="batched")


@pytest.mark.parametrize("quantity", ["forces", "energies"])
def test_the_check_catches_tables_that_differ_from_openmm(quantity, monkeypatch):
    system, positions = molecule()
    model = adapter.read_model(system)
    if quantity == "forces":
        model.nonbonded.pairs["coulomb"] *= 1.01
    else:
        model = model._replace(bonded=model.bonded._replace(offset=model.bonded.offset + np.float32(0.1)))
    monkeypatch.setattr(adapter, "read_model", lambda system: model)
    engine = make_engine(system, positions, BATH)
    assert engine.name == "openmm"
    assert f"{quantity} differ" in engine.reason


@pytest.mark.parametrize(
    "force",
    [
        openmm.MonteCarloBarostat(1, 300),
        openmm.MonteCarloAnisotropicBarostat(openmm.Vec3(1, 1, 1), 300),
        openmm.AndersenThermostat(300, 1),
        openmm.DrudeForce(),
    ],
    ids=lambda force: type(force).__name__,
)
def test_what_would_change_the_dynamics_is_refused(force):
    system, positions = molecule()
    system.addForce(force)
    with pytest.raises(InputError, match=type(force).__name__):
        make_engine(system, positions, BATH)


def test_the_motion_remover_is_stripped_from_a_copy():
    topology, positions = structure("alanine")
    system = force_field(*AMBER14).createSystem(topology)
    before = openmm.XmlSerializer.serialize(system)
    copy, notes = prepared(system)
    assert make_engine(system, positions, BATH).name == "batched"
    assert openmm.XmlSerializer.serialize(system) == before
    assert copy.getNumForces() == system.getNumForces() - 1
    assert "CMMotionRemover" in notes[0]


def test_a_platform_selects_the_openmm_engine_and_bad_arguments_are_named():
    system, positions = molecule()
    assert "platform CPU" in make_engine(system, positions, BATH, platform="cpu").reason
    for arguments, message in [
        ({"platform": "Abacus"}, "no platform.*Reference"),
        ({"engine": "fast"}, "fast"),
        ({"engine": "batched", "platform": "CPU"}, "no OpenMM platform"),
    ]:
        with pytest.raises(InputError, match=message):
            make_engine(system, positions, BATH, **arguments)
    for bad, message in [(positions[1:], "22 atoms"), (positions * np.nan, "NaN")]:
        with pytest.raises(InputError, match=message):
            make_engine(system, bad, BATH)


def everything(engine, x, v, steps):
    """Every kind of result, from one seed."""
    segment = engine.advance(x, v, np.random.default_rng(7), steps, frames=2, shift=0.01 * v, record=True)
    swept = engine.pull_back(segment.tape, v, x)
    return [segment.x, segment.v, segment.log_weight, *swept, engine.forces(x), engine.energies(x)]


@both_engines
def test_results_depend_on_no_thread_and_survive_pickling(kind):
    engine, positions = alanine_engine(kind, app.HBonds)
    x, v = thermal(engine, positions, 500 if kind == "batched" else 9, steps=20)
    x.flags.writeable = v.flags.writeable = False
    expected = everything(engine, x, v, 20)
    with ThreadPoolExecutor(3) as threads:
        engines = [engine, engine, pickle.loads(pickle.dumps(engine))]
        for results in threads.map(lambda engine: everything(engine, x, v, 20), engines):
            for found, wanted in zip(results, expected, strict=True):
                np.testing.assert_array_equal(found, wanted)
    assert engine.step_seconds > 0


@both_engines
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 33), st.sampled_from([np.float32, np.float64]), st.booleans())
def test_any_count_type_and_layout_of_replicas_works(kind, replicas, dtype, strided):
    engine, positions = alanine_engine(kind)
    x, v = (array[:replicas].astype(dtype) for array in thermal(engine, positions, 33, steps=2))
    originals = x.copy(), v.copy()
    results = everything(engine, *((np.asfortranarray(x), np.asfortranarray(v)) if strided else (x, v)), 2)
    np.testing.assert_array_equal((x, v), originals)
    shapes = [(2, *x.shape)] * 2 + [(replicas,)] + [x.shape] * 3 + [(replicas,)]
    assert [result.shape for result in results] == shapes
    assert all(result.flags.c_contiguous for result in results)
    assert results[0].dtype == (np.float32 if kind == "batched" else dtype)
    for found, wanted in zip(results, everything(engine, x, v, 2), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@both_engines
def test_arrays_of_the_wrong_shape_are_refused(kind):
    engine, positions = alanine_engine(kind)
    x, rng = np.repeat(positions[None], 3, axis=0), np.random.default_rng(0)
    tape = engine.advance(x, 0 * x, rng, 1, record=True).tape
    for call in (
        lambda: engine.forces(positions),
        lambda: engine.energies(x[:, 1:]),
        lambda: engine.advance(x, x[1:], rng, 1),
        lambda: engine.advance(x, x, rng, 1, shift=x[:1]),
        lambda: engine.pull_back(tape, x[1:], x[1:]),
    ):
        with pytest.raises(ValueError, match="replica, atom, 3"):
            call()
    with pytest.raises(ValueError, match="steps"):
        engine.advance(x, x, rng, -1, record=True)


def test_kernels_run_without_wide_registers_and_need_no_torch(tmp_path):
    script = f"""
import sys, numpy as np
from dynamics.cases import BATH, molecule
from openmm_bridge.dynamics.adapter import read_model
from openmm_bridge.dynamics.batched.engine import BatchedEngine
engine = BatchedEngine(read_model(molecule()[0]), np.ones(22), BATH)
np.save({str(tmp_path / "noise.npy")!r}, engine.noise(np.random.default_rng(0), 3, 19))
assert "torch" not in sys.modules
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    noise = alanine_engine("batched")[0].noise(np.random.default_rng(0), 3, 19)
    np.testing.assert_allclose(np.load(tmp_path / "noise.npy"), noise, rtol=0, atol=1e-5)


def test_the_check_catches_a_soft_term_that_a_large_one_would_hide(monkeypatch):
    system, positions = molecule()
    add_torsion = tables.BondedTables.add_torsion

    def slightly_high(self, *term):
        add_torsion(self, *term[:-1], 1.0003 * term[-1])

    monkeypatch.setattr(tables.BondedTables, "add_torsion", slightly_high)
    for length in (0.1, 1.9):  # a strain that no motion relaxes
        first(system, openmm.HarmonicBondForce).addBond(0, 21, length, 1e3)
    engine = make_engine(system, positions, BATH)
    assert (engine.name, "in PeriodicTorsionForce" in engine.reason) == ("openmm", True)


@pytest.mark.skipif(not hasattr(openmm, "PythonForce"), reason="this OpenMM has no PythonForce")
def test_a_python_force_on_a_local_function_gets_a_remedy():
    system, positions = molecule()
    system.addForce(openmm.PythonForce(lambda state: (0.0, np.zeros((22, 3)))))
    with pytest.raises(InputError, match="top level of a module"):
        make_engine(system, positions, BATH)


def test_the_check_passes_a_stiff_bond_in_a_frame_where_it_is_at_rest():
    system, bond = openmm.System(), openmm.HarmonicBondForce()
    bond.addBond(system.addParticle(12), system.addParticle(12), 0.11, 1e6)
    system.addForce(bond)
    x = np.zeros((41, 2, 3))
    x[:, 1] = np.linspace(0.107, 0.113, len(x))[:, None] * [0.48, 0.6, 0.64]
    adapter.confirm_on(make_engine(system, x[0], BATH, engine="batched"), system, x)
