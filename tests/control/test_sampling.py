import copy
import io
from dataclasses import replace

import numpy as np
import openmm
import pytest
from openmm import app, unit
from toys import chain, chain_positions, chain_terms, mean_of, path_values

import openmm_bridge as bridge
from openmm_bridge.control.molecular import Retries
from openmm_bridge.control.problem import MolecularProblem
from openmm_bridge.dynamics.batched.engine import BatchedEngine
from openmm_bridge.equilibrium.starts import draw_starts

QUICK = bridge.SamplingSettings(equilibration=20)


def scaled(control, factor):
    network = copy.deepcopy(control.network)
    network.scale *= factor
    return replace(control, network=network)


def test_training_turns_rare_hits_into_sure_ones(chain_control):
    plain, steered = (bridge.sample(chain(), scaled(chain_control, f), 512, QUICK) for f in (0, 1))
    assert plain.hit_fraction < 0.06
    assert steered.hit_fraction > 0.95
    assert steered.mean_cost > -np.log(0.06)
    start, end = chain().regions
    for values, reactive in zip(path_values(steered), steered.reactive, strict=True):
        assert start.contains(values[:1]).all()
        assert end.contains(values).any() == reactive
        assert not end.contains(values[:-2]).any()


@pytest.mark.parametrize(("engine", "count"), [("batched", 8192), ("openmm", 1024)])
def test_weights_undo_a_mild_control(chain_control, engine, count):
    def swing(paths):
        return np.array([np.cos(values[-1, 0]) for values in path_values(paths)])

    control = replace(scaled(chain_control, 0.1), horizon=0.3, retries=None)
    control = scaled(control, bridge.sample(chain(), control, 1024, QUICK).mean_cost ** -0.5)  # to cost about one nat
    steered = bridge.sample(chain(engine=engine), control, count, bridge.SamplingSettings(equilibration=6), seed=1)
    plain = mean_of(swing(bridge.sample(chain(), scaled(control, 0), 16384, bridge.SamplingSettings(equilibration=6))))
    weights, swings = np.exp(steered.log_weights), swing(steered)
    assert mean_of(swings).sigmas(plain.value, plain.error) > 5
    assert mean_of(weights).sigmas(1, 0) < 3.5
    assert mean_of(weights * (swings - plain.value)).sigmas(0, plain.error) < 3.5


def test_a_larger_request_begins_with_the_smaller_one(chain_control):
    small, large = (bridge.sample(chain(), chain_control, count, QUICK, seed=3) for count in (10, 300))
    np.testing.assert_array_equal(small.paths().x, large.paths().x[: len(small.paths().x)])
    assert [len(trajectory) for trajectory in small.to_mdtraj()] == large.paths().n_frames[:10].tolist()


def test_a_saved_control_is_plain_arrays_and_knows_its_system(chain_control, tmp_path):
    chain_control.save(path := tmp_path / "control.npz")
    with np.load(path, allow_pickle=False) as file:
        assert dict(file)["format_version"] == 2
    again = bridge.Control.load(path, chain())
    first, second = (bridge.sample(chain(), control, 8, QUICK).log_weights for control in (chain_control, again))
    np.testing.assert_array_equal(first, second)
    with pytest.raises(bridge.InputError, match="different system"):
        bridge.Control.load(path, chain(chain_terms(barrier=15)))
    with pytest.raises(bridge.InputError, match="different set of variables"):
        bridge.Control.load(path, chain(variables=[bridge.Torsion("a", [0, 1, 2, 3]), bridge.Distance("d", [0, 4])]))
    np.savez(path, format_version=1, about=np.array([print], object))
    with pytest.raises(bridge.InputError, match="not a readable"):
        bridge.Control.load(path, chain())


def test_a_control_is_refused_for_another_end_state_but_not_for_another_start(chain_control, tmp_path):
    chain_control.save(path := tmp_path / "control.npz")
    with pytest.raises(bridge.InputError, match="trained to leave trans"):
        bridge.Control.load(path, chain(back=True))
    plain = chain()
    gauche = bridge.State("gauche", chain_positions(np.pi / 2), {"a": [60, 120] * unit.degree})

    def between(start, end):
        return bridge.Transition(plain.system, plain.topology, plain.space.variables, start, end)

    with pytest.raises(bridge.InputError, match="another state than gauche"):
        bridge.sample(between(plain.start, gauche), chain_control, 1)
    assert bridge.Control.load(path, between(gauche, plain.end)).horizon == chain_control.horizon


def test_an_engine_that_is_wrong_only_on_the_barrier_gives_no_paths(chain_control, monkeypatch):
    transition, energies = chain(), BatchedEngine.energies

    def with_a_bump(engine, x):
        return energies(engine, x) + 0.1 * (np.abs(np.cos(transition.space.values(x)[:, 0])) < 0.5)

    monkeypatch.setattr(BatchedEngine, "energies", with_a_bump)
    assert transition.engine.name == "batched"
    with pytest.raises(bridge.InputError, match="Along the paths, the batched energies differ"):
        bridge.sample(transition, chain_control, 16, bridge.SamplingSettings(equilibration=4, batch_size=16))


def test_a_blow_up_is_blamed_on_the_time_step_that_was_given():
    with pytest.raises(bridge.InputError, match="time step of 2000 fs"):
        draw_starts(chain(timestep=2 * unit.picosecond), 4, np.random.default_rng(0), 4)


def test_a_push_that_blows_paths_up_gives_misses_and_ends_training(chain_control, monkeypatch):
    advance = BatchedEngine.advance

    def fragile(engine, x, v, *more, shift=None, **options):
        if shift is not None:
            v = np.where(np.abs(shift).max((1, 2), keepdims=True) > 3, np.nan, v)
        return advance(engine, x, v, *more, shift=shift, **options)

    monkeypatch.setattr(BatchedEngine, "advance", fragile)
    paths = bridge.sample(chain(), scaled(chain_control, 1e3), 64, QUICK)
    assert paths.hit_fraction < 0.5
    assert np.isfinite(paths.paths().x).all()
    monkeypatch.setattr(MolecularProblem, "adapt", lambda self, network, *_: network.scale.mul_(1e3))
    control = bridge.train(chain(), bridge.TrainingSettings(rounds=30, paths=32, equilibration=8))
    assert 0 < len(control.history) < 30


def test_distances_and_shapes_can_be_the_variables():
    plain = chain()
    variables = [bridge.Distance("d", [0, 3]), bridge.RMSD("rmsd", range(4), plain.structures[1])]
    states = [
        bridge.State(state.name, state.positions, {"d": ends * unit.nanometer})
        for state, ends in zip(plain.states, ([0.37, 0.5], [0.1, 0.275]), strict=True)
    ]
    options = {"friction": 5 / unit.picosecond, "timestep": 5 * unit.femtosecond}
    transition = bridge.Transition(plain.system, plain.topology, variables, *states, **options)
    control = bridge.train(transition, bridge.TrainingSettings(rounds=30, paths=64, equilibration=40))
    assert bridge.sample(transition, control, 256, QUICK).hit_fraction > 0.9


class TestIntegrator:
    def simulation(self, control, transition=None):
        transition, integrator = transition or chain(), bridge.ControlledLangevinIntegrator(control)
        integrator.setRandomNumberSeed(7)
        return app.Simulation(transition.topology, transition.system, integrator), integrator

    def begin(self, simulation, state):
        simulation.context.setPositions(state[0].astype(float))
        simulation.context.setVelocities(state[1].astype(float))
        simulation.integrator.reset()

    def test_hits_and_cost_match_the_batched_sampler(self, chain_control):
        (simulation, integrator), hits, costs = self.simulation(chain_control), [], []
        for state in draw_starts(chain(), 60, np.random.default_rng(0), 20):
            self.begin(simulation, state)
            simulation.step(400)
            hits.append(integrator.arrival_time is not None)
            costs.append(-integrator.log_weight)
        expected = mean_of(-bridge.sample(chain(), chain_control, 512, QUICK).log_weights)
        assert np.mean(hits) > 0.9
        assert mean_of(costs).sigmas(expected.value, expected.error) < 4

    def test_reporters_do_not_change_the_path_and_the_control_ends(self, chain_control):
        results, state = [], draw_starts(chain(), 1, np.random.default_rng(0), 5)[0]
        for interval in (400, 7):
            (simulation, integrator), text = self.simulation(chain_control), io.StringIO()
            simulation.reporters.append(app.StateDataReporter(text, interval, step=True))
            self.begin(simulation, state)
            simulation.step(400)
            results.append((integrator.log_weight, integrator.state()[0].tolist()))
            assert len(text.getvalue().splitlines()) == 1 + 400 // interval
            simulation.step(100)
            assert integrator.log_weight == results[-1][0] != 0
        assert results[0] == results[1]

    def test_another_system_is_refused(self, chain_control):
        simulation, _ = self.simulation(chain_control, chain(chain_terms(barrier=15)))
        simulation.context.setPositions(chain().structures[0])
        with pytest.raises(bridge.InputError, match="different System"):
            simulation.step(1)

    def test_a_thermostat_is_refused(self, chain_control):
        transition = chain()
        transition.system.addForce(openmm.AndersenThermostat(300, 1))
        simulation, _ = self.simulation(chain_control, transition)
        simulation.context.setPositions(transition.structures[0])
        with pytest.raises(bridge.InputError, match="AndersenThermostat"):
            simulation.step(1)


def test_late_paths_try_again_and_a_saved_control_keeps_its_tries(chain_control, tmp_path):
    once = replace(scaled(chain_control, 0.2), horizon=2.0, retries=None)
    again = replace(once, horizon=3 * once.horizon, retries=Retries(once.n_holds, once.n_holds // 2))
    again.save(tmp_path / "control.npz")
    loaded = bridge.Control.load(tmp_path / "control.npz", chain())
    first, second = (bridge.sample(chain(), control, 1024, QUICK).hit_fraction for control in (once, loaded))
    assert loaded.retries == again.retries
    assert second - first > 4 * np.sqrt(0.5 / 1024)
