"""Controlled paths against the physical ones: their channels, their own rate, and a control that is known."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import openmm
import pytest
from openmm import app, unit
from toys import ROOT, brute_force, chain_terms, path_values, write_chain_job

import openmm_bridge as bridge
from openmm_bridge.control.molecular import Control, features_of
from openmm_bridge.control.problem import ROUNDING, MolecularProblem
from openmm_bridge.control.route import Route
from openmm_bridge.control.steering import steering
from openmm_bridge.control.training import SCHEDULE
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.files.export_deeptime import GirsanovInputs
from openmm_bridge.learning.network import ValueNetwork
from openmm_bridge.learning.trainer import fit


def turns_negative(path):
    return np.sin(path[-15:, 0]).mean() < 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damped")


@pytest.fixture(scope="module")
def results(folder):
    tables = 'horizon = "2 ps"\n[training]\nrounds = 70\n[sampling]\nequilibration = 20\n'
    job = write_chain_job(folder, tables, chain_terms(17.0, 1.2))
    job.write_text(job.read_text().replace('"5 /ps"', '"20 /ps"').replace("b = { torsion = [1, 2, 3, 4] }", ""))
    return bridge.run(bridge.load_job(job), folder / "run", bridge.Request("sample"))


@pytest.fixture(scope="module")
def damped(results):
    return results.control.transition


@pytest.fixture(scope="module")
def truth(damped):
    return brute_force(damped, turns_negative, 1024, 600)


@pytest.fixture(scope="module")
def control(damped, folder):
    return Control.load(folder / "run" / "control.npz", damped)


@pytest.fixture(scope="module")
def paths(results):
    return results.controlled


def test_controlled_paths_take_each_channel_in_its_share(paths, truth):
    negative = [turns_negative(path) for path, hit in zip(path_values(paths), paths.reactive, strict=True) if hit]
    assert 0.6 < truth.share.value < 0.85
    assert abs(np.mean(negative) - truth.share.value) < 0.15


def test_the_integrator_sends_each_path_through_the_channel_that_it_drew(damped, control):
    integrator = bridge.ControlledLangevinIntegrator(control)
    integrator.setRandomNumberSeed(7)
    simulation, drawn, taken = app.Simulation(damped.topology, damped.system, integrator), [], []
    for x, v in draw_starts(damped, 40, np.random.default_rng(0), 20).astype(float):
        simulation.context.setPositions(x)
        simulation.context.setVelocities(v)
        integrator.reset()
        frames = []
        while integrator.arrival_time is None and len(frames) < 300:
            simulation.step(damped.frame_steps)
            frames.append(integrator.state()[0])
        drawn.append(control.gates.centres[integrator.channel, 0] < 0)
        taken.append(turns_negative(damped.space.values(np.array(frames))))
    assert 4 <= sum(drawn) <= 36
    assert np.mean(np.equal(drawn, taken)) > 0.8


def test_the_controls_own_rate_is_that_of_brute_force(results, truth):
    rate = SimpleNamespace(**results.summary["controlled"]["rate"])
    assert truth.rate.error < 0.06 * truth.rate.value
    assert rate.standard_error < 0.12 * rate.per_second
    assert truth.rate.sigmas(rate.per_second, rate.standard_error) < 3.5


def test_deeptime_gets_the_same_rate_from_the_export(results, folder):
    inputs = GirsanovInputs.load(bridge.export(folder / "run", "deeptime"))
    assert inputs.g.mean() == pytest.approx(1)
    wait, _ = runpy.run_path(ROOT / "examples" / "deeptime_timescale.py")["first_passage"](inputs)
    assert 1e12 / wait == pytest.approx(results.summary["controlled"]["rate"]["per_second"], rel=0.15)


def test_no_own_rate_comes_from_uneven_weights_or_unknown_channels(control, paths):
    with pytest.raises(bridge.NotConvergedError, match="too uneven"):
        bridge.controlled_rate(control, replace(paths, log_weights=10 * paths.log_weights))
    with pytest.raises(bridge.NotConvergedError, match="miss 40% of the flux"):
        bridge.controlled_rate(replace(control, gates=replace(control.gates, astray=0.4 * control.shares)), paths)
    with pytest.raises(bridge.NotConvergedError, match="channels are not known"):
        bridge.controlled_rate(replace(control, gates=None), paths)


def test_training_finds_the_optimal_control_of_a_damped_spring():
    """Under a terminal value c·r, V is linear, and ∂V/∂ṙ = c exp(−γτ/2) sin(ωτ)/ω with τ the time left."""
    system, topology, spring = openmm.System(), app.Topology(), openmm.HarmonicBondForce()
    residue = topology.addResidue("TOY", topology.addChain())
    topology.addBond(*(topology.addAtom(name, app.element.carbon, residue) for name in ("C1", "C2")))
    reduced_mass, stiffness, friction = 50.0, 2000.0, 3.0
    for _ in range(2):
        system.addParticle(2 * reduced_mass)
    spring.addBond(0, 1, 3.0, stiffness)
    system.addForce(spring)
    states = [
        bridge.State(name, [[0, 0, 0], [r, 0, 0]], {"r": [r - 1, r + 1] * unit.nanometer})
        for name, r in (("at rest", 3.0), ("out of reach", 9.0))
    ]
    bath = {"friction": friction / unit.picosecond, "timestep": 5 * unit.femtosecond}
    transition = bridge.Transition(system, topology, [bridge.Distance("r", [0, 1])], *states, **bath)
    directions, rng, (length,) = steering(transition), np.random.default_rng(0), transition.lengths
    network = ValueNetwork(features_of(transition, directions.space), 1.0, 32, rng)
    network.penalty.fill_(150)
    network.scale.fill_(10)
    control = Control(transition, directions, network, 1.0)

    class FixedPenalty(MolecularProblem):
        def adapt(self, network, hit_fraction, progress):
            pass

    starts = draw_starts(transition, 64, rng, 40)
    problem = FixedPenalty(control, Route.over(Bias.flat(transition)), starts, 32)
    training = fit(problem, network, replace(SCHEDULE, rounds=100), 0, bridge.Workplace(), "training")
    trained, left = replace(control, network=training.network), np.arange(0.04, 0.84, 0.04)
    found = [trained.push(time, starts[:, 0], starts[:, 1]).by_momenta.mean() for time in left]

    slope = 150 / length * 6 / np.hypot(6, ROUNDING * length)
    frequency = np.sqrt(stiffness / reduced_mass - friction**2 / 4)
    by_speed = slope * np.exp(-friction * left / 2) * np.sin(frequency * left) / frequency
    expected = by_speed * np.sqrt(transition.bath.kt / reduced_mass)
    np.testing.assert_allclose(found, expected, atol=0.1 * expected.max())
