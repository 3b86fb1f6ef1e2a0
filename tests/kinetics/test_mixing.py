"""Passages, memory and the transient, on series whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.signal import lfilter

from openmm_bridge.kinetics import checks, outlook
from openmm_bridge.kinetics.mixing import Memory, count_passages
from openmm_bridge.kinetics.tally import Tally

WALKERS, FRAMES = 512, 20  # frames in a round


def relaxing(rounds, tau, rng):
    """Walkers' means over each round of a standard normal quantity that relaxes in `tau` rounds."""
    kept = np.exp(-1 / (tau * FRAMES))
    noise = np.sqrt(1 - kept**2) * rng.standard_normal((rounds * FRAMES, WALKERS))
    series = lfilter([1], [1, -kept], noise, axis=0, zi=kept * rng.standard_normal((1, WALKERS)))[0]
    return series.reshape(rounds, FRAMES, WALKERS, 1).mean(1)


def tally_of(means, rates, passages=10 * WALKERS):
    """A tally of one stream, whose rounds have the given means and, with noise, the given rates."""
    rng, rounds = np.random.default_rng(1), []
    for mean, rate in zip(means, rates, strict=True):
        flux = rate * rng.exponential(size=(WALKERS, 1, 1)) * (1 - np.eye(2))
        watched = {"watched_means": mean, "watched_squares": np.ones(1), "passages": np.full(2, passages)}
        rounds.append([SimpleNamespace(flux=flux, visits=np.ones((WALKERS, 2)), weights=np.ones(100), **watched)])
    return Tally(SimpleNamespace(batch_time=8.0, bias=None), rounds)


@given(st.lists(st.sampled_from("ab|.h"), min_size=2, max_size=40), st.integers(1, 39))
def test_passages_are_counted_across_any_cut(letters, cut):
    """a and b are the states, | is the barrier, and h is the start state on a hot level."""

    def counted(part, last_seen):
        labels = np.array([{"a": 0, "h": 0, "b": 1}.get(letter, -1) for letter in part], int)
        place = SimpleNamespace(labels=labels, on_barrier=np.array([letter == "|" for letter in part], bool))
        return count_passages(place, np.array([letter != "h" for letter in part], bool).reshape(-1, 1), last_seen)

    first, last_seen = counted(letters[:cut], np.zeros((2, 1), int))
    for state, total in zip("ab", first + counted(letters[cut:], last_seen)[0], strict=True):
        visits = "".join(letter for letter in letters if letter in (state, "|"))
        assert total == visits.count(state + "|") + visits.count("|" + state)


@pytest.mark.parametrize("tau", [0.5, 3.0, 50.0])
def test_the_frozen_share_of_a_relaxing_quantity(tau):
    half, memory = 8, Memory(relaxing(16, tau, np.random.default_rng(0)), np.ones((16, 1)))
    expected, half_variance = (tau / half * (1 - np.exp(-half / tau))) ** 2, min(1, 2 * tau / half)
    assert abs(memory.frozen_shares()[0] - expected) < 4 * np.sqrt(2 / WALKERS) * half_variance


def test_the_transient_is_twice_the_relaxation_time_or_lasts_until_the_drift_is_gone():
    rng = np.random.default_rng(0)
    assert tally_of(relaxing(40, 0.05, rng), np.ones(40)).transient() == 0
    assert tally_of(relaxing(40, 2.0, rng), np.ones(40)).transient() in (3, 4, 5)
    spoilt = tally_of(relaxing(40, 0.05, rng), 1 + 5 * np.exp(-np.arange(40.0)))
    assert spoilt.rate().per_second > 1.15e12
    rate = spoilt[spoilt.transient() :].rate()
    assert abs(rate.per_second - 1e12) < 4 * rate.standard_error


def test_a_run_is_given_up_only_if_its_budget_cannot_mend_it(monkeypatch):
    monkeypatch.setattr(checks, "watched_names", lambda bias: ["pucker"])
    rng, rates = np.random.default_rng(0), np.ones(16)
    decaying, frozen = (tally_of(relaxing(16, tau, rng), rates) for tau in (2.5, 1e4))
    assert not checks.frozen_coordinate(decaying).passed
    assert (outlook.mixes_slowly(decaying), outlook.mixes_slowly(frozen)) == (False, True)
    assert outlook.out_of_reach(decaying, 10) is None
    assert "Walkers differ in pucker" in outlook.out_of_reach(frozen, 10).finding
    stuck = tally_of(relaxing(16, 0.1, rng), rates, passages=WALKERS // 100)
    assert outlook.out_of_reach(stuck, 10).name == "Passages of each walker"
    assert outlook.out_of_reach(stuck, 20) is None
