"""Networks against brute force, and what they hand over."""

import numpy as np
import openmm
import pytest
from deeptime.markov.msm import MaximumLikelihoodMSM
from openmm import unit
from toys import DEGREE, chain, chain_model, chain_positions, path_values

import openmm_bridge as bridge
from openmm_bridge.network import hard_steps, sampler
from openmm_bridge.network.whole import whole_network

SIGMAS = 3.5
BATH = {"friction": 5 / unit.picosecond, "timestep": 5 * unit.femtosecond}
SMALL = bridge.EnsembleSettings(walkers=128, cycles=100)


def six_states():
    """Three unequal wells in the first torsion, and two in the second."""
    system, topology = chain_model([(3, 0.0, 8.0), (1, np.pi / 3, 1.0)])
    system.getForce(2).setTorsionParameters(2, 1, 2, 3, 4, 2, np.pi, 11.0)
    return bridge.MolecularSystem(system, topology, [bridge.State("chain", chain_positions(np.pi))], **BATH)


def sectors(x):
    first, second = chain().space.values(x).T
    return (2 * (np.degrees(first) % 360 // 120) + (np.cos(second) > 0)).astype(int)


@pytest.fixture(scope="module")
def network():
    return bridge.kinetic_network(six_states(), SMALL, slower_than=20 * unit.picosecond)


@pytest.fixture(scope="module")
def brute_models():
    """Markov models of eight sets of plain runs, by the well that each frame last visited."""
    engine, rng = six_states().engine, np.random.default_rng(0)
    starts = [chain_positions(a, b) for a in np.radians([60, 180, 300]) for b in (0, np.pi)]
    x = np.resize(np.array(starts, np.float32), (512, 5, 3))
    frames = engine.advance(x, engine.thermal_velocities(x, rng), rng, 400, frames=1000).x
    first, second = chain().space.values(frames).T
    in_a_well = (np.cos(3 * first) < 0) & (np.cos(2 * second) > 0)
    series = np.take_along_axis(sectors(frames), np.maximum.accumulate(in_a_well * np.arange(len(frames)), 1), 1)
    return [MaximumLikelihoodMSM(lagtime=1).fit_fetch(list(part.copy())) for part in np.split(series, 8)]


def assert_near(found, errors, samples):
    error = np.hypot(errors, np.std(samples, 0, ddof=1) / np.sqrt(len(samples)))
    assert (np.abs(found - np.mean(samples, 0)) < SIGMAS * error).all()
    assert (error < 0.1 * np.mean(samples, 0)).all()


def test_relaxation_times_and_populations_agree_with_brute_force(network, brute_models):
    times, order = network.timescales[:3], sectors(np.array([state.structure for state in network.states]))
    assert sorted(order) == list(range(6))
    assert_near(
        [t.value for t in times], [t.standard_error for t in times], [2e-3 * m.timescales(3) for m in brute_models]
    )
    errors = [state.population.standard_error for state in network.states]
    assert_near(network.populations, errors, [model.stationary_distribution[order] for model in brute_models])


def test_a_passage_time_agrees_with_brute_force(network, brute_models):
    first, last = sectors(np.array([network.states[n].structure for n in (0, 5)]))
    wait = network.rate(0, 5).mean_wait
    assert_near(wait.value, wait.standard_error, [2e-3 * model.mfpt([first], [last]) for model in brute_models])


def test_every_edge_carries_the_same_flux_both_ways(network):
    flux = network.populations[:, None] * network.rates_per_second
    np.testing.assert_allclose(flux, flux.T, rtol=1e-9)
    np.testing.assert_allclose(network.rates_per_second.sum(1), 0, atol=1)


def test_it_is_handed_to_networkx_and_deeptime(network):
    graph, model = network.to_networkx(), network.to_deeptime()
    assert list(graph) == network.names
    assert all(
        data["per_second"] == pytest.approx(network.rates_per_second[network.index(a), network.index(b)])
        for a, b, data in graph.edges(data=True)
    )
    assert graph.number_of_edges() >= 18
    np.testing.assert_allclose(model.timescales(), [1e3 * time.value for time in network.timescales], rtol=1e-5)
    np.testing.assert_allclose(model.stationary_distribution, network.populations, rtol=1e-6)


def test_an_edges_paths_join_its_states_in_either_direction(network):
    states = sectors(np.array([state.structure for state in network.states]))
    busiest = int(network.rates_per_second[0].argmax())
    for source, target in ((0, busiest), (busiest, 0)):
        paths = network.paths(source, target).paths()
        assert len(paths) >= 10
        assert set(sectors(paths.x[paths.first_frames])) == {states[source]}
        assert set(sectors(paths.x[paths.last_frames])) == {states[target]}
        assert (np.delete(np.diff(paths.time), paths.last_frames[:-1]) > 0).all()
    assert len(network.paths(busiest, 0).to_mdtraj()) == len(paths)
    with pytest.raises(bridge.InputError, match="no state 'z'"):
        network.rate(0, "z")


def test_a_longer_time_lumps_the_faster_motion_and_a_far_longer_one_all(network):
    coarse = bridge.kinetic_network(six_states(), SMALL, slower_than=400 * unit.picosecond)
    assert sorted(coarse.names) == ["C3_C4 s-cis", "C3_C4 s-trans"]
    slowest, expected = coarse.timescales[0], network.timescales[0]
    assert abs(slowest.value - expected.value) < SIGMAS * np.hypot(slowest.standard_error, expected.standard_error)
    assert len(bridge.kinetic_network(six_states(), SMALL, slower_than=1 * unit.microsecond).states) == 1


def test_steps_that_the_two_state_sampler_measures_give_the_same_network(monkeypatch):
    toy = chain([(2, np.pi, 12.0), (1, 0.0, 1.0)])
    system = bridge.MolecularSystem(toy.system, toy.topology, [bridge.State("chain", toy.structures[0])], **BATH)
    plain = bridge.kinetic_network(system, SMALL)
    monkeypatch.setattr(hard_steps, "CROSSING", 1.0)
    hard = bridge.kinetic_network(system, SMALL)
    one, other = plain.timescales[0], hard.timescales[0]
    assert (
        0 < abs(one.value - other.value) < SIGMAS * np.hypot(one.standard_error, other.standard_error) + 0.1 * one.value
    )
    assert hard.populations[0] == pytest.approx(1 / (1 + np.exp(-2 / toy.bath.kt)), abs=0.03)
    assert len(hard.paths(0, 1).paths()) >= 10


def test_a_motion_in_which_walkers_stay_as_they_began_goes_to_the_two_state_sampler(monkeypatch):
    def frozen_until_measured(rounds, tally):
        return rounds.plan.partition.profiles[0].motion.variable, 0.0 if rounds.measured else 0.99

    toy = chain([(2, np.pi, 9.0), (1, 0.0, 1.0)])
    system = bridge.MolecularSystem(toy.system, toy.topology, [bridge.State("chain", toy.structures[0])], **BATH)
    monkeypatch.setattr(sampler._Rounds, "most_frozen", frozen_until_measured)
    whole = whole_network(system, None, SMALL.model_copy(update={"max_batches": 16}), 0, bridge.Workplace())
    assert whole.sampled.measured
    assert whole.network.populations[0] == pytest.approx(1 / (1 + np.exp(-2 / toy.bath.kt)), abs=0.03)


def test_cyclohexane_has_two_like_chairs_and_a_twist_boat_on_the_way():
    job = bridge.load_job("cyclohexane").transition
    network = bridge.kinetic_network(
        bridge.MolecularSystem(job.system, job.topology, [bridge.State("a", job.structures[0])]), SMALL
    )
    first, second, between = network.states
    assert between.name.endswith("twist-boat")
    assert second.copy_of == first.name
    assert abs(first.population.value - 0.5) < SIGMAS * first.population.standard_error
    assert network.routes(0, 1)[0].states == (first.name, between.name, second.name)


def test_the_network_among_given_states_keeps_their_names_and_ranges():
    toy, centres = chain([(3, 0.0, 10.0)]), {"plus": 60, "anti": 180, "minus": -60}
    states = [
        bridge.State(name, chain_positions(np.radians(c)), {"a": [c - 25, c + 25] * DEGREE})
        for name, c in centres.items()
    ]
    system = bridge.MolecularSystem(toy.system, toy.topology, states, toy.space.variables, **BATH)
    network = bridge.kinetic_network(system, SMALL)
    assert sorted(network.names) == sorted(centres)
    one, mirrored = (network.edges[network.index("anti"), network.index(name)] for name in ("plus", "minus"))
    assert len(network.edges) == 6
    assert abs(one.value - mirrored.value) < SIGMAS * np.hypot(one.standard_error, mirrored.standard_error)
    for path in path_values(network.paths("anti", "minus")):
        assert system.labels(path)[[0, -1]].tolist() == [1, 2]


@pytest.mark.parametrize("slow", [0, 1])
def test_the_slowest_step_is_not_that_of_a_fast_motion_which_follows_it(slow):
    system, topology = chain_model([(2, np.pi, (20.0, 10.0)[slow])])
    system.getForce(2).setTorsionParameters(1, 1, 2, 3, 4, 2, np.pi, (10.0, 20.0)[slow])
    coupling, cosines = openmm.CMAPTorsionForce(), np.cos(2 * np.pi * np.arange(24) / 24)
    coupling.addMap(24, -6 * np.outer(cosines, cosines).ravel())
    coupling.addTorsion(0, 0, 1, 2, 3, 1, 2, 3, 4)
    system.addForce(coupling)
    molecule = bridge.MolecularSystem(system, topology, [bridge.State("chain", chain_positions(np.pi))], **BATH)
    whole = whole_network(molecule, 400.0, SMALL, 0, bridge.Workplace())
    assert (len(whole.sampled.partition.factors), len(whole.network.states)) == (2, 2)
    assert sorted(whole.transition_of(whole.slowest_step()).space.variables[0].atoms) == [*range(slow, slow + 4)]
