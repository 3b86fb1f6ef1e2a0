"""Rates where no turn of a bond crosses the barrier, or where a slow motion hides."""

import numpy as np
from toys import brute_force, gated_chain

import openmm_bridge as bridge

SIGMAS = 3.5


def ensemble_of(transition, rounds, **settings):
    control = bridge.train(transition, bridge.TrainingSettings(rounds=rounds, paths=32, equilibration=40))
    paths = bridge.sample(transition, control, 64, bridge.SamplingSettings(batch_size=64, equilibration=20))
    return bridge.exact_ensemble(transition, paths, bridge.EnsembleSettings(**settings))


def test_a_hindered_biaryl_has_one_rate_both_ways_near_that_of_harmonic_theory():
    ensemble = ensemble_of(bridge.load_job("dimethylbiphenyl").transition, 10, n_paths=200, precision=0.1, walkers=128)
    # benchmarks/harmonic.py gives 2.7e-7 /s. It leaves out recrossing, so the rate is somewhat lower.
    assert 2.7e-7 / 2.5 < ensemble.rate.per_second < 2.7e-7
    gap = ensemble.free_energy_difference
    assert abs(gap.value) < SIGMAS * gap.standard_error
    assert ensemble.checks[-1].name == "Asymmetry in standard errors"


def test_a_centre_that_inverts_slowly_is_noticed_and_mixed_by_heat():
    transition = gated_chain()
    ensemble = ensemble_of(transition, 12, n_paths=200, precision=0.06, streams=1, walkers=128, cycles=100)
    truth = brute_force(transition, lambda path: True, 256, 3000, burn_in=0.4).rate
    assert ensemble.hottest > transition.bath.temperature
    assert truth.error < 0.1 * truth.value
    assert truth.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < SIGMAS
    # Paths cross on the side where the barrier is lower, in Boltzmann's ratio.
    paths = ensemble.paths()
    gate = bridge.Transition(
        transition.system,
        transition.topology,
        [*transition.space.variables, bridge.Torsion("gate", [4, 2, 3, 5])],
        *transition.states,
    ).space.values(paths.x[paths.first_frames])[:, 1]
    assert 0.8 < (np.sin(gate) < 0).mean() < 0.99
