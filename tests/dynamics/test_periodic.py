"""Boxes of solvent in the batched engine, against OpenMM."""

import copy

import numpy as np
import openmm
import pytest
from dynamics.cases import AMBER14, force_field, phase, reference, reference_context, solvated, thermal
from hypothesis import given, settings, strategies as st
from openmm import app, unit
from toys import mean_of

from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.batched.tables import read_model
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.dynamics.systems import COULOMB

BATH = Bath(300, 5, 0.002)


def nonbonded(system):
    return next(force for force in system.getForces() if isinstance(force, openmm.NonbondedForce))


def water(model="tip3p", sides=(1.6, 1.7, 1.8), method=app.PME, files=None, **options):
    """A relaxed box of salt water."""
    field = force_field(*(files or (*AMBER14, f"amber14/{model}.xml")))
    modeller = app.Modeller(app.Topology(), [])
    modeller.addSolvent(field, model=model, boxSize=openmm.Vec3(*sides), ionicStrength=0.5 * unit.molar)
    options = {"nonbondedCutoff": 0.7, "removeCMMotion": False} | options
    system = field.createSystem(modeller.topology, nonbondedMethod=method, **options)
    engine = make_engine(system, x := np.array(modeller.positions / unit.nanometer), BATH, confirm=False)
    x, rng = engine.constrained(x[None]), np.random.default_rng(0)
    return system, engine.advance(x, 0 * x, rng, 100, bath=Bath(300, 200, 0.0005)).x[0, 0]


def thermal_frames(system, positions, count=2):
    engine = make_engine(system, positions, BATH, engine="batched")
    return engine, thermal(engine, positions, count, steps=150)[0]


@pytest.mark.parametrize(
    "build",
    [
        water,
        lambda: water("tip4pew", switchDistance=0.6 * unit.nanometer),
        lambda: water(method=app.Ewald, ewaldErrorTolerance=1e-4),
        lambda: water(files=["charmm36.xml", "charmm36/water.xml"], switchDistance=0.6 * unit.nanometer),
        solvated,
    ],
    ids=["three sites", "four sites and a switch", "a fine sum", "charmm", "a solute"],
)
def test_forces_are_as_near_a_tight_ewald_sum_as_those_of_openmms_pme(build):
    system, positions = build()
    engine, x = thermal_frames(system, positions)
    pme, tight = copy.deepcopy(system), copy.deepcopy(system)
    nonbonded(pme).setNonbondedMethod(openmm.NonbondedForce.PME)
    nonbonded(tight).setNonbondedMethod(openmm.NonbondedForce.Ewald)
    nonbonded(tight).setEwaldErrorTolerance(1e-7)
    (forces, energies), massive = reference(tight, x), engine.masses > 0
    ours, theirs = (np.std((found - forces)[:, massive]) for found in (engine.forces(x), reference(pme, x)[0]))
    assert ours < theirs
    np.testing.assert_allclose(engine.energies(x), energies, rtol=5e-4)


@pytest.mark.parametrize(("cutoff", "fast_waters"), [(0.55, True), (0.75, False)])
def test_a_reaction_field_matches(cutoff, fast_waters):
    system, positions = water(method=app.CutoffPeriodic, nonbondedCutoff=cutoff)
    assert bool(len(read_model(system).periodic.waters)) == fast_waters
    engine, x = thermal_frames(system, positions)
    forces, energies = reference(system, x)
    np.testing.assert_allclose(engine.forces(x), forces, rtol=0, atol=1e-4 * np.abs(forces).max())
    np.testing.assert_allclose(engine.energies(x), energies, rtol=2e-5)


@settings(max_examples=10)
@given(st.integers(1, 3), st.integers(1, 3), st.floats(0.25, 0.4), st.integers(0, 1000))
def test_rock_salt_has_madelungs_energy_in_any_image(wide, deep, spacing, seed):
    cells, system, force = np.array([4, 2 + 2 * wide, 2 + 2 * deep]), openmm.System(), openmm.NonbondedForce()
    lattice = np.array(list(np.ndindex(*cells)))
    for site in lattice:
        system.addParticle(23)
        force.addParticle((-1) ** int(site.sum()), 0.2, 0)
    force.setNonbondedMethod(force.PME)
    force.setCutoffDistance(1.9 * spacing)
    force.setEwaldErrorTolerance(5e-5)
    system.addForce(force)
    system.setDefaultPeriodicBoxVectors(*np.diag(cells * spacing).tolist())
    x = spacing * (lattice + cells * np.random.default_rng(seed).integers(-2, 3, lattice.shape))
    energy = make_engine(system, x, BATH, engine="batched", confirm=False).energies(x[None])[0]
    assert energy == pytest.approx(-1.747565 * COULOMB / spacing * len(x) / 2, rel=5e-4)


def test_a_restraint_reaches_across_the_box():
    system, positions = water()
    restraint = openmm.CustomBondForce("500 * (r - 0.4)^2")
    restraint.addBond(0, 30, [])
    restraint.setUsesPeriodicBoundaryConditions(True)
    engine = make_engine(system, positions, BATH, engine="batched", confirm=False)
    system.addForce(restraint)
    x = positions[None].copy()
    x[0, 30:33] += [3.2, -1.7, 0]
    added = make_engine(system, positions, BATH, engine="batched").energies(x) - engine.energies(x)
    offset = (x[0, 30] - x[0, 0] + (half := np.array([0.8, 0.85, 0.9]))) % (2 * half) - half
    assert added[0] == pytest.approx(500 * (np.linalg.norm(offset) - 0.4) ** 2, abs=0.02)


def test_steps_with_virtual_sites_are_openmms_and_can_be_swept_backward():
    system, positions = water("tip4pew", method=app.CutoffPeriodic, nonbondedCutoff=0.55, switchDistance=0.45)
    nonbonded(system).setReactionFieldDielectric(1e9)  # a finite difference needs forces that do not jump
    engine, rng = make_engine(system, positions, Bath(0, 30, 0.002), confirm=False), np.random.default_rng(0)
    x, v = thermal(make_engine(system, positions, BATH, confirm=False), positions, 8, steps=50)
    context = reference_context(system, x[0], integrator := openmm.LangevinMiddleIntegrator(0, 30, 0.002))
    context.setVelocities(v[0].astype(float))
    integrator.step(4)
    segment = engine.advance(x, v, rng, 4, record=True)
    np.testing.assert_allclose(segment.x[0, 0], phase(context)[0], rtol=0, atol=1e-5)

    qv, dv = rng.standard_normal((2, *x.shape)) * (engine.masses > 0)[:, None]
    ahead, behind = (engine.advance(x, v + sign * 0.05 * dv, rng, 4).v[0] for sign in (1, -1))
    expected, found = (qv * (ahead - behind)).sum((1, 2)) / 0.1, engine.pull_back(segment.tape, 0 * qv, qv)[1]
    np.testing.assert_allclose((found * dv).sum((1, 2)), expected, rtol=0, atol=0.03 * expected.std())


def test_the_temperature_is_the_baths():
    system, positions = water()
    engine = make_engine(system, positions, Bath(300, 20, 0.002), engine="batched", confirm=False)
    x, v = thermal(engine, positions, 16, steps=2000)
    v = engine.advance(x, v, np.random.default_rng(1), 25, frames=20).v
    freedom = 3 * len(positions) - system.getNumConstraints()
    ratios = (engine.masses[:, None] * v**2).sum((2, 3)).mean(0) / (freedom * engine.bath.kt)
    # Stored velocities keep half of a step's noise along each constraint, as OpenMM's do.
    along_constraints = system.getNumConstraints() * (1 - engine.bath.damping**2) / 4
    assert mean_of(ratios).sigmas(1 + along_constraints / freedom, 0) < 3.5


def test_a_triclinic_box_goes_to_openmm_with_the_reason():
    system, positions = water()
    system.setDefaultPeriodicBoxVectors([1.6, 0, 0], [0.2, 1.7, 0], [0, 0, 1.8])
    engine = make_engine(system, positions, BATH)
    assert (engine.name, "triclinic" in engine.reason) == ("openmm", True)
