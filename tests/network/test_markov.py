"""Times, rates and routes of a flux matrix, against plain linear algebra, deeptime and closed forms."""

import numpy as np
import pytest
from deeptime.markov.tools.flux import flux_matrix
from hypothesis import given, strategies as st
from scipy.linalg import expm

from openmm_bridge.kinetics.bursts import Returns
from openmm_bridge.kinetics.estimators import Estimate
from openmm_bridge.network.lumping import Lumping
from openmm_bridge.network.markov import Kinetics, jackknife
from openmm_bridge.network.routes import net_flux, routes
from openmm_bridge.network.tally import Microstates


@st.composite
def networks(draw):
    """A chain of states with further edges."""
    count, rng = draw(st.integers(3, 8)), np.random.default_rng(draw(st.integers(0, 10**6)))
    flux = np.triu(
        np.exp(rng.normal(0, 2, (count, count))) * (np.eye(count, k=1) + (rng.random((count, count)) < 0.4)), 1
    )
    return Kinetics((flux + flux.T)[None], rng.dirichlet(np.ones(count))[None])


def chain_of(fluxes, populations):
    return Kinetics((np.diag(fluxes, 1) + np.diag(fluxes, -1))[None], np.array([populations], float))


def generator(kinetics):
    return kinetics.rates[0] - np.diag(kinetics.rates[0].sum(1))


@given(networks())
def test_passage_times_and_relaxations_match_linear_algebra(kinetics):
    rates, last = generator(kinetics), np.arange(len(kinetics)) == len(kinetics) - 1
    expected = np.linalg.solve(rates[:-1, :-1], -np.ones(len(rates) - 1))
    np.testing.assert_allclose(kinetics.passage_times(last)[0], [*expected, 0], rtol=1e-8)
    times, modes = kinetics.relaxations()
    np.testing.assert_allclose(times[0], -1 / np.sort(np.linalg.eigvals(rates).real)[-2::-1], rtol=1e-6)
    np.testing.assert_allclose(-times[0, 0] * rates @ modes[0], modes[0], atol=1e-6 * np.abs(modes[0]).max())


@given(networks())
def test_half_of_an_excess_is_left_after_the_half_life(kinetics):
    first, second = np.eye(len(kinetics), dtype=bool)[:2]
    shares, committor = kinetics.shares[0], kinetics.committors(first, second)[0]
    excess = committor - shares @ committor
    time = Kinetics(3 * kinetics.flux, 3 * kinetics.populations).half_life(first, second)
    later = expm(time * generator(kinetics)) @ excess
    assert shares @ (excess * later) == pytest.approx(shares @ excess**2 / 2, rel=1e-6)


@given(networks())
def test_the_rate_by_any_way_and_its_routes_match_deeptime(kinetics):
    rates, (first, second) = generator(kinetics), np.eye(len(kinetics), dtype=bool)[:2]
    committor = np.append([0, 1], np.linalg.solve(rates[2:, 2:], -rates[2:, 1]))
    expected = flux_matrix(kinetics.rates[0], kinetics.populations[0], 1 - committor, committor)
    per_ps = expected[0].sum() / (kinetics.populations[0] @ (1 - committor))
    assert kinetics.among([first, second]).rates[0, 0, 1] == pytest.approx(per_ps, rel=1e-8)
    np.testing.assert_allclose(net_flux(kinetics.flux[0], first, second), expected / expected[0].sum(), atol=1e-8)
    found = routes(kinetics.flux[0], 0, 1, list("abcdefgh"))
    assert {(route.states[0], route.states[-1]) for route in found} == {("a", "b")}
    assert 0.9 < sum(route.share for route in found) < 1 + 1e-9


def test_rates_that_differ_by_twenty_four_powers_of_ten():
    kinetics, (first, *_, last) = chain_of([1.0, 1e-24, 1.0], [0.25] * 4), np.eye(4, dtype=bool)
    assert kinetics.relaxations()[0][0, 0] == pytest.approx(0.25e24, rel=1e-3)
    assert kinetics.wait(first, last)[0] == pytest.approx(0.5e24)
    (route,) = routes(kinetics.flux[0], 0, 3, list("abcd"))
    assert (route.states, route.share) == (tuple("abcd"), pytest.approx(1))


def test_lumping_joins_fast_wells_and_keeps_a_rare_state_only_on_the_way():
    """States 0 and 1 exchange in 1 ps. 2 is rare and leads to 3, and 4 is as rare and leads nowhere."""
    kinetics = chain_of([0.1, 1e-7, 1e-7, 1e-7], [0.4, 0.1, 1e-4, 0.5, 1e-4])
    lumping = Lumping.of(Microstates(np.arange(5)[:, None], kinetics), 50.0, np.zeros(5, bool))
    assert sorted(lumping.kept) == [0, 2, 3]
    assert lumping.state_of[1] == lumping.state_of[0]
    assert lumping.kinetics.relaxations()[0][0, 0] == pytest.approx(0.25 / 0.5e-7, rel=1e-3)


def test_the_jackknife_of_a_mean_is_its_standard_error():
    values = np.random.default_rng(0).normal(size=32)
    samples = np.append(values.mean(), (values.sum() - values) / 31)
    assert jackknife(samples).standard_error == pytest.approx(values.std(ddof=1) / np.sqrt(32))


@pytest.mark.parametrize("returning", [0.0, 0.5])
def test_the_clustering_of_a_mixture_of_exponentials(returning):
    shares, means, rng = np.array([returning, 1 - returning]), np.array([2.0, 500.0]), np.random.default_rng(0)
    times = rng.exponential(rng.choice(means, 4000, p=shares))
    found = Returns(np.where(times < 20, times, np.inf), 20.0, np.arange(4000)).clustering(
        Estimate(1 / (shares @ means), 0.0)
    )
    assert abs(found.value - (shares @ means**2) / (shares @ means) ** 2) < 3.5 * found.standard_error
