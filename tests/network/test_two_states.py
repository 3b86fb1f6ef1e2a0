"""Two-state waits with a hidden motion, an intermediate or bursts, against brute force."""

import numpy as np
from hidden_motions import BRIEF, HiddenMotion, compare, mean_wait
from hypothesis import example, given, settings, strategies as st
from openmm import unit
from toys import brute_force, chain, chain_positions, path_values

import openmm_bridge as bridge

SIGMAS = 3.5
SMALL = bridge.EnsembleSettings(n_paths=200, streams=1, walkers=128, cycles=80)


def answer(transition):
    workplace = bridge.Workplace()
    return bridge.exact_ensemble(
        transition, bridge.train(transition, BRIEF, workplace=workplace), SMALL, workplace=workplace
    )


@settings(max_examples=2)
@example(HiddenMotion(100, 3, -8, 0))
@example(HiddenMotion(1, 2, 8, 0))
@given(
    st.builds(
        HiddenMotion,
        st.floats(-2, 2).map(lambda power: 10**power),
        st.sampled_from([2, 3]),
        st.integers(-8, 8),
        st.integers(-3, 3),
    )
)
def test_the_wait_is_right_however_slow_the_hidden_motion(motion):
    ensemble, truth = compare(motion, 0, SMALL, replicas=256)
    wait = ensemble.rate.mean_wait
    # Holding or averaging is meant to be right to a quarter.
    assert abs(wait.value - truth.value) < 0.25 * truth.value + SIGMAS * np.hypot(wait.standard_error, truth.error)
    if motion == HiddenMotion(100, 3, -8, 0):
        assert [held.name for held in ensemble.held] == ["C3_C4"]
    if motion == HiddenMotion(1, 2, 8, 0):
        assert ensemble.network is not None
        assert truth.sigmas(wait.value, wait.standard_error) < SIGMAS < truth.sigmas(1e9 / ensemble.rate.per_second, 0)


def test_a_stiff_bond_that_is_faster_than_the_transition_is_averaged_over():
    def transition(second):
        toy = chain([(2, np.pi, 32.0)])
        toy.system.getForce(2).setTorsionParameters(1, 1, 2, 3, 4, 2, np.pi, 19.0)
        states = [
            bridge.State(s.name, chain_positions(a, second), s.ranges)
            for s, a in zip(toy.states, (np.pi, 0), strict=True)
        ]
        return bridge.Transition(
            toy.system, toy.topology, toy.space.variables[:1], *states, timestep=5 * unit.femtosecond
        )

    assert transition(0.0).rotors[1].stiff
    ensemble = answer(transition(0.0))
    paths = ensemble.paths()
    is_cis = np.cos(chain().space.values(paths.x[paths.first_frames])[:, 1]) > 0
    assert not ensemble.held
    assert 0.25 < is_cis.mean() < 0.75


def test_the_wait_is_longer_than_the_inverse_rate_where_crossings_come_in_bursts():
    transition, rng = chain([(2, np.pi, 8.0)], friction=0.1 / unit.picosecond), np.random.default_rng(0)
    x = np.repeat(transition.structures[:1], 2048, 0).astype(np.float32)
    damped = chain([(2, np.pi, 8.0)]).engine
    x = damped.advance(x, damped.thermal_velocities(x, rng), rng, 4000).x[0]
    truth, rate = (
        mean_wait(transition, x[transition.labels(transition.space.values(x)) == 0], rng),
        answer(transition).rate,
    )
    assert truth.sigmas(rate.mean_wait.value, rate.mean_wait.standard_error) < SIGMAS
    assert rate.mfpt.value_in_unit(unit.second) > 1.4 / rate.per_second


def test_an_intermediate_that_outlasts_any_path_leaves_the_rate_to_the_network():
    transition = chain([(4, np.pi, 9.0), (2, np.pi, 0.5)])
    ensemble, truth = answer(transition), brute_force(transition, lambda path: True, 512, 1000)
    assert truth.rate.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < SIGMAS
    assert len(ensemble.network.states) == 4
    assert ensemble.step[0] == "trans"
    assert {round(abs(np.degrees(path[-1, 0])) / 90) for path in path_values(ensemble)} == {1}
    assert sum(route.share for route in ensemble.network.routes("trans", "cis") if len(route.states) == 3) > 0.9


def test_whole_paths_are_followed_on_from_their_only_first_leg():
    """The wells are at 180°, −90° and 0°. The way round by 90° is blocked."""
    transition = chain([(4, np.pi, 9.5), (1, np.pi / 2, 8.0), (2, np.pi, 4.5)])
    ensemble, truth = answer(transition), brute_force(transition, lambda path: True, 256, 3000, burn_in=0.3)
    assert ensemble.step is None
    assert ensemble.network.routes("trans", "cis")[0].states[1].startswith("a -")
    assert truth.rate.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < SIGMAS
    assert len(ensemble) >= SMALL.n_paths
    assert all(transition.labels(path).tolist() == [0, *[-1] * (len(path) - 2), 1] for path in path_values(ensemble))
    np.testing.assert_allclose(ensemble.paths().durations, ensemble.durations)
    assert truth.duration.sigmas(ensemble.mean_duration.value, ensemble.mean_duration.standard_error) < SIGMAS


def test_states_that_no_torsion_defines_are_split_too():
    """The first torsion shows only in a distance."""
    motion = HiddenMotion(1, 2, 8, 0)
    toy = motion.transition()
    ranges = [0.36, 1] * unit.nanometer, [0, 0.28] * unit.nanometer
    states = [bridge.State(s.name, s.positions, {"d": ends}) for s, ends in zip(toy.states, ranges, strict=True)]
    bath = {"friction": 5 / unit.picosecond, "timestep": 5 * unit.femtosecond}
    transition = bridge.Transition(toy.system, toy.topology, [bridge.Distance("d", [0, 3])], *states, **bath)
    ensemble, rng = answer(transition), np.random.default_rng(0)
    wait = ensemble.rate.mean_wait
    assert not ensemble.held
    assert mean_wait(transition, motion.starts(512, False, rng), rng).sigmas(wait.value, wait.standard_error) < SIGMAS
