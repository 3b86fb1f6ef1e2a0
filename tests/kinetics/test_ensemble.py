"""The exact ensemble against brute force, and its refusals."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from openmm import unit
from toys import brute_force, chain, chain_terms, dipeptide, mean_of, path_values, ring

import openmm_bridge as bridge
from openmm_bridge.control.training import fit_control
from openmm_bridge.kinetics.ensemble import sample_ensemble
from openmm_bridge.kinetics.estimators import grouped_mean, weight_cap
from openmm_bridge.kinetics.seeding import Prior

SIGMAS = 3.5
SMALL = {"streams": 1, "walkers": 128, "cycles": 60}
BRIEF = bridge.TrainingSettings(rounds=12, paths=32, equilibration=20)


def ensemble_of(transition, control=None, seed=0, **settings):
    control = control or bridge.train(transition, BRIEF, seed=seed)
    paths = bridge.sample(transition, control, 64, bridge.SamplingSettings(batch_size=64, equilibration=20), seed=seed)
    return bridge.exact_ensemble(transition, paths, bridge.EnsembleSettings(**settings), seed=seed)


def without_a_survey(transition, control=None, seed=0, **settings):
    """The two-state sampler alone."""
    control = control or fit_control(transition, BRIEF, seed, bridge.Workplace(), lambda horizon: None)
    paths = bridge.sample(transition, control, 64, bridge.SamplingSettings(batch_size=64, equilibration=20), seed=seed)
    settings = bridge.EnsembleSettings(**settings)
    return sample_ensemble(transition, paths.first_batch().x, Prior(control.survey), settings, seed, bridge.Workplace())


def rate_sigmas(first, second):
    return abs(first.per_second - second.per_second) / np.hypot(first.standard_error, second.standard_error)


def assert_agrees(ensemble, truth, channel):
    share = grouped_mean(np.array([float(channel(path)) for path in path_values(ensemble)]), ensemble.groups, 64)
    assert truth.rate.error < 0.05 * truth.rate.value
    assert truth.rate.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < SIGMAS
    assert truth.reverse_rate.sigmas(ensemble.reverse_rate.per_second, ensemble.reverse_rate.standard_error) < SIGMAS
    assert truth.duration.sigmas(ensemble.mean_duration.value, ensemble.mean_duration.standard_error) < SIGMAS
    assert truth.share.sigmas(share.value, share.standard_error) < SIGMAS


def assert_same_rate(ensemble, truth):
    assert truth.error < 0.1 * truth.value
    assert truth.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < SIGMAS


def turns_negative(path):
    return np.sin(path[:, 0]).mean() < 0


def psi_below_zero(path):
    return path[np.abs(path[:, 0]).argmin(), 1] < 0


@pytest.fixture(scope="module")
def chain_truth():
    return brute_force(chain(), turns_negative, 1024, 600)


@pytest.fixture(scope="module")
def chain_ensemble(chain_control):
    return ensemble_of(chain(), chain_control, n_paths=4000, precision=0.02)


def test_the_chain_agrees_with_brute_force(chain_ensemble, chain_truth):
    assert_agrees(chain_ensemble, chain_truth, turns_negative)
    negative = sum(channel.share.value for channel in chain_ensemble.channels if channel.centre["a"] < 0)
    assert chain_truth.share.sigmas(negative, 0.5 / np.sqrt(chain_ensemble.effective_sample_size)) < SIGMAS


def test_paths_are_distinct_continuous_and_join_the_states(chain_ensemble):
    transition, paths = chain_ensemble.transition, chain_ensemble.paths()
    values = path_values(chain_ensemble)
    assert len({path.tobytes() for path in values}) == len(chain_ensemble) >= 4000
    np.testing.assert_allclose(paths.durations, chain_ensemble.durations)
    for path in values:
        assert np.flatnonzero(transition.regions[0].contains(path)).tolist() == [0]
        assert np.flatnonzero(transition.regions[1].contains(path)).tolist() == [len(path) - 1]
    # Dynamics from a stored (x, v) misses the next frame by as much as it misses another run of its own.
    rows = np.flatnonzero(np.diff(paths.time) > 0)[:20000]
    rng = np.random.default_rng(0)
    one, other = (transition.engine.advance(paths.x[rows], paths.v[rows], rng, transition.frame_steps) for _ in "ab")
    for stored, name in ((paths.x, "x"), (paths.v, "v")):
        first, second = getattr(one, name)[0], getattr(other, name)[0]
        assert np.std(stored[rows + 1] - first) == pytest.approx(np.std(second - first), rel=0.02)


def test_free_energies_match_the_torsions_own_terms(chain_ensemble):
    def energy(angles):
        return sum(k * (1 + np.cos(n * angles - phase)) for n, phase, k in chain_terms())

    kt, surface, fine = chain_ensemble.transition.bath.kt, chain_ensemble.surface, np.linspace(-np.pi, np.pi, 4800)
    density = np.exp(-energy(fine) / kt)
    binned = -kt * np.log(density.reshape(48, -1).sum(1))
    np.testing.assert_allclose(surface.profiles["a"], binned - binned.min(), atol=0.3)
    difference = chain_ensemble.free_energy_difference
    expected = -kt * np.log(density[np.cos(fine) > 0].sum() / density[np.cos(fine) < 0].sum())
    assert abs(difference.value - expected) < SIGMAS * difference.standard_error


def test_transition_states_commit_both_ways(chain_ensemble):
    transition, rng = chain_ensemble.transition, np.random.default_rng(0)
    frames = np.concatenate(chain_ensemble.transition_states(20))
    x = np.repeat(frames, 20, axis=0)
    run = transition.engine.advance(x, transition.engine.thermal_velocities(x, rng), rng, 2, frames=300)
    in_start, in_end = (region.contains(transition.space.values(run.x)) for region in transition.regions)
    outcomes = in_end[(in_start | in_end).argmax(0), np.arange(len(x))].reshape(len(frames), -1).mean(1)
    assert mean_of(outcomes).sigmas(chain_ensemble.committor(frames).mean(), 0.03) < SIGMAS
    assert outcomes.std() < 0.2


def test_a_control_that_knows_only_the_minor_channel(chain_truth):
    misled = bridge.train(chain(chain_terms(tilt=-6)), bridge.TrainingSettings(rounds=30, paths=64, equilibration=40))
    control = replace(misled, transition=chain(), survey=None)
    paths = bridge.sample(chain(), control, 256)
    minor = [
        not turns_negative(path[-15:]) for path, hit in zip(path_values(paths), paths.reactive, strict=True) if hit
    ]
    assert np.mean(minor) > 0.95 > 0.6 < chain_truth.share.value
    ensemble = bridge.exact_ensemble(chain(), paths, bridge.EnsembleSettings(n_paths=2000, precision=0.03))
    assert_agrees(ensemble, chain_truth, turns_negative)


def test_the_interval_covers_brute_force_in_34_of_40_seeds(chain_control, chain_truth):
    rates = [
        without_a_survey(chain(), chain_control, seed, n_paths=100, precision=0.1, **SMALL).rate for seed in range(40)
    ]
    covered = sum(rate.interval[0] < chain_truth.rate.value < rate.interval[1] for rate in rates)
    print(f"{covered} of 40 intervals hold the brute-force rate")
    assert covered >= 34
    mean = mean_of([rate.per_second for rate in rates])
    assert chain_truth.rate.sigmas(mean.value, mean.error) < SIGMAS


def test_a_two_channel_potential_in_the_openmm_engine():
    def below(path):
        return path[:, 1].mean() < 0

    transition = ring()
    assert transition.engine.name == "openmm"
    ensemble, truth = (
        ensemble_of(transition, streams=1, walkers=256, cycles=100),
        brute_force(transition, below, 1024, 150),
    )
    assert_agrees(ensemble, truth, below)
    assert [channel.centre["y"] < 0 for channel in ensemble.channels] == [True, False]


class TestHotMolecules:
    """HBonds at 2 fs, hot enough to cross unaided."""

    options = {"temperature": 850, "friction": 5 / unit.picosecond}  # noqa: RUF012

    @pytest.fixture(scope="class")
    @classmethod
    def forward(cls):
        return ensemble_of(dipeptide(**cls.options), cycles=100)

    def test_alanine_agrees_with_brute_force(self, forward):
        assert_agrees(forward, brute_force(forward.transition, psi_below_zero, 512, 250), psi_below_zero)

    def test_a_separate_reverse_run_agrees(self, forward):
        ahead = forward.transition
        variables, bath = ahead.space.variables, {"temperature": 850 * unit.kelvin, "friction": 5 / unit.picosecond}
        back = without_a_survey(
            bridge.Transition(ahead.system, ahead.topology, variables, ahead.end, ahead.start, **bath),
            seed=1,
            cycles=100,
        )
        assert rate_sigmas(back.rate, forward.reverse_rate) < SIGMAS
        assert rate_sigmas(back.reverse_rate, forward.rate) < SIGMAS

    def test_a_narrow_start_state_leaves_the_rate_unchanged(self, forward):
        narrow = without_a_survey(dipeptide(start=(-100, -60), **self.options), seed=2, cycles=100)
        assert rate_sigmas(narrow.rate, forward.rate) < SIGMAS

    def test_valine_with_its_side_chain_left_out_of_the_variables(self):
        transition = dipeptide("VAL", extra={"chi1_2": 180}, **self.options)
        ensemble = without_a_survey(transition, cycles=100)
        assert_agrees(ensemble, brute_force(transition, psi_below_zero, 512, 400), psi_below_zero)


def test_six_variables(chain_truth):
    variables = [*chain().space.variables, bridge.Distance("d", [0, 4]), bridge.Angle("c", [1, 2, 3])]
    variables += [bridge.RadiusOfGyration("size", range(5)), bridge.RMSD("rmsd", range(5), chain().structures[1])]
    ensemble = bridge.exact_ensemble(chain(variables=variables), None, bridge.EnsembleSettings(n_paths=500, **SMALL))
    assert_agrees(ensemble, chain_truth, turns_negative)


def test_a_bias_on_stiff_variables_does_not_heat_the_walkers():
    stiff = [bridge.Distance("d", [0, 4]), bridge.Angle("c", [1, 2, 3]), bridge.Distance("bond", [0, 1])]
    transition, workplace = chain(variables=[*chain().space.variables, *stiff]), bridge.Workplace()
    settings = bridge.EnsembleSettings(n_paths=500, **SMALL)
    sample_ensemble(transition, transition.structures, None, settings, 0, workplace)
    v = np.concatenate([record["stream/v"] for record in workplace.store.values() if "stream/v" in record])
    temperature = mean_of((transition.engine.masses[:, None] * v**2).mean((1, 2)) / transition.bath.kt)
    assert temperature.sigmas(1, 0) < SIGMAS


def test_a_third_state_that_no_survey_has_seen_is_named_and_no_rate_is_given():
    with pytest.raises(bridge.NotConvergedError, match=r"third state, near a = -?(8|9)\d deg"):
        without_a_survey(chain([(4, np.pi, 12.0)]), max_frames=500, **SMALL)


def test_the_direct_rate_beside_an_avoided_third_state():
    """Wells at 180°, 0° and −90°: the way through the last is the faster one, and is not counted."""
    terms = [(4, np.pi, 3.0), (2, np.pi, 2.5), (1, np.pi / 2, 3.0)]
    transition = chain(terms, avoid=[{"a": [-110, -70] * unit.degree}])
    ensemble, truth = ensemble_of(transition, **SMALL), brute_force(transition, lambda path: path[0, 1] > 0, 512, 300)
    assert_agrees(ensemble, truth, lambda path: path[0, 1] > 0)
    assert not any(map(turns_negative, path_values(ensemble)))


def test_a_shallow_third_state_is_waited_out():
    """Shots that need more than the usual 100 ps get it unasked. Half of those that reach a middle well go on."""
    terms = [(4, np.pi, 7.5)]
    transition = chain(terms)
    ensemble = without_a_survey(transition, n_paths=50, precision=0.1, streams=1, walkers=64, cycles=100)
    assert ensemble.durations.max() > 100
    assert_same_rate(ensemble, brute_force(transition, turns_negative, 512, 1000).rate)


def test_a_reused_workplace_changes_no_result(chain_control):
    def results(workplace, seed, transition, control):
        sampling = bridge.SamplingSettings(batch_size=16, equilibration=4)
        paths = bridge.sample(transition, control, 16, sampling, seed=seed, workplace=workplace)
        settings = bridge.EnsembleSettings(n_paths=50, precision=0.2, **SMALL)
        rate = bridge.exact_ensemble(transition, paths, settings, seed=seed, workplace=workplace).rate
        training = bridge.TrainingSettings(rounds=1, paths=8, equilibration=4)
        history = bridge.train(transition, training, seed=seed, workplace=workplace).history
        return paths.log_weights.tolist(), rate, history

    reused, warmer = bridge.Workplace(), chain(temperature=330 * unit.kelvin)
    results(reused, 1, chain(), chain_control)
    shorter = replace(chain_control, horizon=1.0)
    for question in ((2, chain(), chain_control), (1, warmer, chain_control), (1, chain(), shorter)):
        assert results(reused, *question) == results(bridge.Workplace(), *question)


def test_too_little_sampling_gives_no_rate(chain_control):
    with pytest.raises(bridge.NotConvergedError, match=r"A few paths carry the weight.*Raise max_batches"):
        ensemble_of(chain(), chain_control, streams=1, walkers=32, cycles=24, max_batches=2)


def test_a_budget_that_ends_early_is_reported(chain_control):
    assert (
        "budget of 8 batches" in ensemble_of(chain(), chain_control, precision=0.001, max_batches=8, **SMALL).shortfall
    )


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=50), st.floats(0, 0.5))
def test_the_cap_is_the_lowest_weight_that_clips_little_enough(weights, tolerance):
    weights = np.array(weights)
    cap, allowed = weight_cap(weights, tolerance), tolerance * weights.sum()
    assert (weights - cap).clip(0).sum() <= allowed + 1e-9
    assert all((weights - lower).clip(0).sum() > allowed - 1e-9 for lower in weights[weights < cap])
