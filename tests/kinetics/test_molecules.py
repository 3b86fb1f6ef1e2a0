"""Rates where no turn of a bond crosses the barrier, or where a slow motion hides."""

import numpy as np
from toys import Measured, brute_force, gated_chain

import openmm_bridge as bridge
from openmm_bridge.kinetics.ensemble import sample_ensemble
from openmm_bridge.molecule.barriers import dihedral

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


def test_a_centre_that_inverts_slowly_is_mixed_by_heat_if_no_survey_has_seen_it():
    """The rate is that of each side of the centre, weighted by Boltzmann's populations of the sides."""
    transition = gated_chain(1400)
    seeds = np.array([transition.structures[0], transition.structures[1]], np.float32)
    settings = bridge.EnsembleSettings(n_paths=200, precision=0.04, streams=1, walkers=128, cycles=100)
    ensemble = sample_ensemble(transition, seeds, None, settings, 0, bridge.Workplace())
    assert ensemble.hottest > transition.bath.temperature
    angles, rates, populations = np.linspace(-np.pi, np.pi, 720, endpoint=False), [], []
    for side in (1, -1):
        frozen = gated_chain(1400, side)
        gate = np.sin(dihedral(frozen.structures[0], [4, 2, 3, 5]))
        populations.append(np.exp((3.5 * gate - (18 + 4 * gate) * np.sin(angles) ** 2) / transition.bath.kt).sum())
        rates.append(brute_force(frozen, lambda path: True, 512, 300).rate)
    shares = np.array(populations) / sum(populations)
    truth = Measured(shares @ [rate.value for rate in rates], np.linalg.norm(shares * [rate.error for rate in rates]))
    assert max(rate.value for rate in rates) > 5 * min(rate.value for rate in rates)
    assert truth.error < 0.07 * truth.value
    assert truth.sigmas(ensemble.rate.per_second, ensemble.rate.standard_error) < SIGMAS
