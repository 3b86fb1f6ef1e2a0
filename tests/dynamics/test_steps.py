"""The steps of both engines and of the integrator against the LangevinMiddle equations, and their weights."""

import copy

import numpy as np
import openmm
import pytest
from dynamics.cases import (
    AMBER14,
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
from openmm import app, unit
from scipy import optimize, stats

from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.integrator import ShiftedLangevinIntegrator
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.dynamics.systems import constraints_of, masses_of
from openmm_bridge.errors import InputError, UnstableDynamicsError

both_engines = pytest.mark.parametrize("kind", ["batched", "openmm"])
with_and_without_constraints = pytest.mark.parametrize("constraints", [None, app.HBonds])


def langevin_middle(system, bath, x, v, noise):
    """One step of the equations, with dense linear algebra and a general root finder."""
    dt, weights, constraints = bath.timestep, np.repeat(1 / masses_of(system), 3), constraints_of(system)
    jacobian = np.zeros((len(constraints), *x.shape))
    for k, (i, j, _) in enumerate(constraints):
        jacobian[k, i], jacobian[k, j] = x[i] - x[j], x[j] - x[i]
    jacobian = jacobian.reshape(len(constraints), x.size)
    pushes = (jacobian * weights).T

    v = v.ravel() + dt * weights * reference(system, x[None])[0].ravel()
    v -= pushes @ np.linalg.solve(jacobian @ pushes, jacobian @ v)
    free = x.ravel() + dt / 2 * v
    a = np.exp(-bath.friction * dt)
    v = a * v + np.sqrt((1 - a * a) * 0.008314462618 * bath.temperature * weights) * noise.ravel()
    free += dt / 2 * v

    def errors(multipliers):
        y = (free + pushes @ multipliers).reshape(-1, 3)
        return [np.linalg.norm(y[i] - y[j]) - length for i, j, length in constraints]

    correction = pushes @ optimize.root(errors, np.zeros(len(constraints)), tol=1e-13).x if constraints else 0
    return (free + correction).reshape(-1, 3), (v + correction / dt).reshape(-1, 3)


def with_two_waters():
    topology, positions = structure("alanine")
    chain = topology.addChain()
    for _ in range(2):
        residue = topology.addResidue("HOH", chain)
        for name in ("O", "H1", "H2"):
            topology.addAtom(name, app.Element.getBySymbol(name[0]), residue)
    topology.createStandardBonds()
    water = positions.mean(axis=0) + np.array([[0, 0, 0], [0.096, 0, 0], [-0.024, 0.093, 0]])
    system = force_field(*AMBER14, "amber14/tip3p.xml").createSystem(topology, rigidWater=True, removeCMMotion=False)
    return system, np.concatenate([positions, water + 0.5, water - 0.5])


STEP_CASES = {
    "free": (molecule, 0.001),
    "hbonds": (lambda: molecule(constraints=app.HBonds), 0.002),
    "ring": (lambda: molecule("proline", constraints=app.HBonds), 0.002),
    "all bonds": (lambda: molecule("proline", constraints=app.AllBonds), 0.002),
    "idle slots": (lambda: molecule("furfural", constraints=app.HBonds), 0.002),
    "heavy hydrogens": (lambda: molecule(constraints=app.HBonds, hydrogenMass=4 * unit.amu), 0.004),
    "rigid water": (with_two_waters, 0.001),
}


@pytest.mark.parametrize("case", STEP_CASES)
def test_batched_step_integrator_and_equations_agree_on_the_same_noise(case):
    (system, positions), bath, steps = STEP_CASES[case][0](), Bath(350, 20, STEP_CASES[case][1]), 6
    engine, rng = make_engine(system, positions, bath, engine="batched"), np.random.default_rng(1)
    x, v = thermal(engine, positions, 18)
    shift, noise = rng.normal(0, 0.3, x.shape), engine.noise(copy.deepcopy(rng), steps, len(x))[:, -1]
    segment = engine.advance(x, v, rng, steps // 2, frames=2, shift=shift)

    integrator = ShiftedLangevinIntegrator(bath, draw_noise=False)
    x, v, shift = x[-1].astype(float), v[-1].astype(float), shift[-1]
    context = reference_context(system, x, integrator)
    context.setVelocities(v)
    integrator.set_shift(shift)
    for step in range(steps):
        x, v = langevin_middle(system, bath, x, v, noise[step] + shift)
        integrator.set_noise(noise[step])
        integrator.step(1)
        np.testing.assert_allclose(integrator.state()[0], x, rtol=0, atol=1e-7)
        np.testing.assert_allclose(integrator.state()[1], v, rtol=0, atol=5e-5)
        if step % 3 == 2:
            np.testing.assert_allclose(segment.x[step // 3, -1], x, rtol=0, atol=2e-6)
            np.testing.assert_allclose(segment.v[step // 3, -1], v, rtol=0, atol=5e-4)
    log_weight = (stats.norm.logpdf(noise + shift) - stats.norm.logpdf(noise.astype(float))).sum()
    assert integrator.log_weight == pytest.approx(log_weight, abs=1e-9)
    assert segment.log_weight[-1] == pytest.approx(log_weight, abs=1e-4)


@with_and_without_constraints
def test_integrator_without_a_shift_is_langevin_middle(constraints):
    system, positions = molecule(constraints=constraints)
    built_in = openmm.LangevinMiddleIntegrator(0, 30, 0.002)  # at 0 K its noise need not be known
    ends = []
    for integrator in (built_in, ShiftedLangevinIntegrator(Bath(0, 30, 0.002))):
        context = reference_context(system, positions, integrator)
        context.setVelocities(np.random.default_rng(0).normal(0, 0.5, positions.shape))
        integrator.step(20)
        ends.append(phase(context))
    np.testing.assert_allclose(*ends, rtol=0, atol=1e-8)


def test_integrator_draws_its_noise_and_reads_its_state_inside_a_simulation():
    (system, positions), integrator = molecule(), ShiftedLangevinIntegrator(BATH)
    with pytest.raises(InputError, match="no Context"):
        integrator.state()
    integrator.setRandomNumberSeed(1)
    simulation = app.Simulation(structure("alanine")[0], system, integrator, openmm.Platform.getPlatform(0))
    simulation.context.setPositions(positions)
    np.testing.assert_array_equal(integrator.state(), [positions, 0 * positions])
    assert (simulation.currentStep, simulation.context.getTime()._value) == (0, 0)

    shift = np.full(positions.shape, 0.1)
    integrator.set_shift(shift)
    simulation.step(3)
    before, integrator.log_weight = integrator.state(), 0
    simulation.step(1)
    expected = langevin_middle(system, BATH, *before, integrator.noise + shift)
    np.testing.assert_allclose(integrator.state(), expected, rtol=0, atol=1e-8)
    assert integrator.log_weight == pytest.approx(-(shift * integrator.noise + shift**2 / 2).sum())
    assert 0.7 < integrator.noise.std() < 1.3


def test_batched_noise_is_normal_and_independent():
    engine, rng = alanine_engine("batched")[0], np.random.default_rng(0)
    noise = np.array([engine.noise(rng, 100, 64) for _ in range(4)], float).reshape(4, 100, 64, -1)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    for samples, expected in ((noise**2, 1), (noise**4, 3), (np.abs(noise) > 4, 2 * stats.norm.sf(4))):
        assert_mean(samples.ravel(), expected)
    for axis, lag in ((0, 1), (1, 1), (2, 1), (2, 16), (3, 1), (3, 2)):
        for values in (noise, noise**2 - 1):
            assert_mean((values * np.roll(values, lag, axis)).ravel(), 0)


@pytest.mark.parametrize(
    ("constraints", "mass", "timestep"), [(None, None, 0.001), (app.HBonds, None, 0.002), (app.HBonds, 4, 0.004)]
)
def test_batched_equilibrium_is_that_of_openmm(constraints, mass, timestep):
    system, positions = molecule("furfural", constraints=constraints, hydrogenMass=mass and mass * unit.amu)
    engine = make_engine(system, positions, Bath(300, 20, timestep), engine="batched")
    ours = engine.energies(thermal(engine, positions, 2048, steps=1000)[0])
    integrator = openmm.LangevinMiddleIntegrator(300, 20, timestep)
    integrator.setRandomNumberSeed(1)
    context, theirs = reference_context(system, positions, integrator), []
    integrator.setConstraintTolerance(1e-6)
    for _ in range(410):
        integrator.step(round(0.15 / timestep))
        theirs.append(context.getState(getEnergy=True).getPotentialEnergy()._value)
    assert abs(stats.ttest_ind(ours, theirs[10:], equal_var=False).statistic) < 4


def check_weights(engine, x, v, steps, replicas, size=0.7):
    """From one state, push one atom along x. The weights must undo a change of at least five standard errors."""
    rng, atom = np.random.default_rng(3), int(np.argmax(engine.masses))
    x, v = np.repeat(x, replicas, axis=0), np.repeat(v, replicas, axis=0)
    shift = np.zeros(x.shape)
    shift[:, atom, 0] = size / np.sqrt(steps)
    free, pushed = engine.advance(x, v, rng, steps), engine.advance(x, v, rng, steps, shift=shift)
    plain, biased = (segment.v[0, :, atom, 0] - free.v[0, :, atom, 0].mean() for segment in (free, pushed))
    weights = np.exp(pushed.log_weight)
    assert not free.log_weight.any()
    assert stats.ttest_ind(biased, plain).statistic > 5
    assert_mean(weights, 1)
    assert_mean(weights * biased - plain, 0)
    assert_mean(-pushed.log_weight, size**2 / 2)


@both_engines
@with_and_without_constraints
def test_weights_undo_a_mild_shift(kind, constraints):
    engine, positions = alanine_engine(kind, constraints)
    check_weights(engine, *thermal(engine, positions, 1), 6, 20_000 if kind == "batched" else 1000)


def test_weights_undo_a_mild_shift_of_packed_particles():
    system, positions = particles("50*(x^2-1)^2 + 100*(y^2+z^2)")
    engine = make_engine(system, positions, BATH)
    check_weights(engine, *thermal(engine, positions, 1), 20, 10_000)


@both_engines
def test_weights_undo_a_mild_shift_in_water(kind):
    system, positions = solvated()
    engine = make_engine(system, positions, Bath(300, 5, 0.002), engine=kind)
    check_weights(engine, *thermal(engine, positions, 1, steps=10), 2, 4000 if kind == "batched" else 200, size=0.8)


@both_engines
@with_and_without_constraints
def test_reverse_retraces_a_path(kind, constraints):
    system, positions = molecule(constraints=constraints)
    x, v = thermal(make_engine(system, positions, BATH), positions, 3)
    engine, rng = make_engine(system, positions, Bath(300, 0, 0.001), engine=kind), np.random.default_rng(0)
    there = engine.advance(x, v, rng, 30)
    back = engine.advance(there.x[0], engine.reverse(there.x[0], there.v[0]), rng, 30)
    assert np.abs(there.x[0] - x).max() > 0.01
    np.testing.assert_allclose(back.x[0], x, rtol=0, atol=1e-5)
    if not constraints:  # they discard part of v, which then affects nothing
        np.testing.assert_allclose(engine.reverse(back.x[0], back.v[0]), v, rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    "case", ["batched", "batched hbonds", "batched allbonds", "batched gbn2", "openmm", "openmm hbonds", "packed"]
)
def test_backward_sweep_matches_a_finite_difference(case):
    system, positions = molecule(
        files=(*AMBER14, "implicit/gbn2.xml") if "gbn2" in case else AMBER14,
        constraints={"hbonds": app.HBonds, "allbonds": app.AllBonds}.get(case.split()[-1]),
    )
    if case == "packed":
        system, positions = particles("5000*(x^2-0.01)^2 + 3000*(y-x)^2 + 1000*z^2", masses=(1, 4))
    engine = make_engine(system, positions, BATH, engine="batched" if "batched" in case else "openmm")
    x, v = (array.astype(float) for array in thermal(engine, positions, 19, steps=100))
    qx, qv, dx, dv, shift = np.random.default_rng(0).standard_normal((5, *x.shape))
    qx *= 100  # so that both parts count alike, as do dx and dv below
    qx[3] = qv[3] = 0
    sizes = np.geomspace(1e-8, 1e8, len(x))[:, None, None]

    def run(x, v):
        hot = Bath(600, 40, 0.0015)
        return engine.advance(x, v, np.random.default_rng(1), 6, frames=2, shift=0.1 * shift, bath=hot, record=True)

    back_x, back_v = engine.pull_back(run(x, v).tape, qx * sizes, qv * sizes)
    assert not back_x[3].any()
    for step_x, step_v in ((1e-4 * dx, 0), (0, 1e-2 * dv)):
        ahead, behind = run(x + step_x, v + step_v), run(x - step_x, v - step_v)
        expected = (qx * (ahead.x[-1] - behind.x[-1]) + qv * (ahead.v[-1] - behind.v[-1])).sum(axis=(1, 2)) / 2
        found = ((back_x * step_x + back_v * step_v) / sizes).sum(axis=(1, 2))
        np.testing.assert_allclose(found, expected, rtol=0, atol=5e-3 * expected.std())


@both_engines
def test_constrained_meets_the_constraints_and_keeps_the_centre_of_mass(kind):
    system, positions = molecule(constraints=app.HBonds)
    engine = make_engine(system, positions, BATH, engine=kind)
    x = positions + np.random.default_rng(0).normal(0, 0.008, (5, *positions.shape))
    moved = engine.constrained(x)
    for i, j, length in constraints_of(system):
        np.testing.assert_allclose(np.linalg.norm(moved[:, i] - moved[:, j], axis=1), length, rtol=1e-5)
    np.testing.assert_allclose(engine.masses @ (moved - x), 0, atol=1e-4)
    x[2, 0] = np.nan
    with pytest.raises(UnstableDynamicsError, match="constraints cannot be met"):
        engine.constrained(x)


def test_a_long_flight_keeps_its_constraints_and_its_place():
    system, positions = molecule(constraints=app.HBonds, hydrogenMass=4 * unit.amu)
    engine = make_engine(system, positions, Bath(300, 0, 0.002), engine="batched")
    x, v = thermal(engine, positions, 4)
    v += 2
    end = engine.advance(x, v, np.random.default_rng(0), 20_000)
    share = engine.masses / engine.masses.sum()
    np.testing.assert_allclose(share @ (end.x[0] - x), 40 * share @ v, rtol=1e-3)
    for i, j, length in constraints_of(system):
        np.testing.assert_allclose(np.linalg.norm(end.x[0, :, i] - end.x[0, :, j], axis=1), length, atol=2e-5)


@both_engines
@with_and_without_constraints
@pytest.mark.parametrize("cause", ["time step", "clash", "nan"])
def test_a_blow_up_names_its_likely_causes(kind, constraints, cause):
    engine, positions = alanine_engine(kind, constraints)
    x, v = thermal(engine, positions, 18, steps=5)
    if cause != "time step":
        x[-1, 0] = x[-1, -1] + (1e-3 if cause == "clash" else np.nan)
    bath = Bath(300, 1, 0.02) if cause == "time step" else None
    with pytest.raises(UnstableDynamicsError, match=r"time step.*clash"):
        engine.advance(x, v, np.random.default_rng(0), 40, bath=bath)
    thermal(engine, positions, 2, steps=5)  # the engine is still usable
