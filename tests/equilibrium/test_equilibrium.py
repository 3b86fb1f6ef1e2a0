import numpy as np
import pytest
from toys import chain, chain_terms, dipeptide, mean_of

from openmm_bridge import Workplace
from openmm_bridge.control.route import Route
from openmm_bridge.equilibrium.ladders import RUNGS, climb, walk
from openmm_bridge.equilibrium.walkers import draw_starts, free_rotors, settle


def climbed(transition, rng):
    streams = [np.concatenate([settle(transition, state, 64, rng) for state in (0, 1)])]
    ladders, (state,) = climb(transition, streams, rng, 40, Workplace())
    return ladders, state


def boltzmann(terms, kt):
    """A chain's torsion is independent of its other coordinates, so its own terms give its distribution."""
    angles = (np.arange(RUNGS * 50) + 0.5) / (RUNGS * 50) * 2 * np.pi - np.pi
    density = np.exp(-sum(k * (1 + np.cos(n * angles - phase)) for n, phase, k in terms) / kt)
    return angles, density / density.sum()


def test_starts_fill_the_whole_state_as_boltzmann_says():
    transition = chain()
    values = transition.space.values(draw_starts(transition, 4096, np.random.default_rng(0), 30)[:, 0])
    angles, density = boltzmann(chain_terms(), transition.bath.kt)
    inside = np.abs(angles) > np.radians(150)
    assert transition.regions[0].contains(values).all()
    expected = np.average(np.sin(angles[inside]) ** 2, weights=density[inside])
    assert mean_of(np.sin(values[:, 0]) ** 2).sigmas(expected, 0) < 4
    assert mean_of(np.abs(values[:, 1]) > 2 * np.pi / 3).sigmas(1 / 3, 0) < 4  # three equal rotamers


def test_turns_leave_a_constrained_molecule_as_hot_as_plain_dynamics_does():
    transition, rng = dipeptide(), np.random.default_rng(0)
    starts, engine = draw_starts(transition, 2048, rng, 60), transition.engine
    later = engine.advance(starts[:, 0].copy(), starts[:, 1].copy(), rng, 1500)

    def energy(x, v):
        return mean_of(engine.energies(x) + 0.5 * (engine.masses[:, None] * v**2).sum((1, 2)))

    # One plain step first: a walker that was just turned back holds velocities that are not yet constrained.
    now = engine.advance(starts[:, 0].copy(), starts[:, 1].copy(), rng, 1)
    first, second = energy(now.x[0], now.v[0]), energy(later.x[0], later.v[0])
    assert first.sigmas(second.value, second.error) < 4


def test_reweighted_walkers_give_the_chance_of_a_barrier_of_twenty_kt():
    terms, rng = chain_terms(barrier=50), np.random.default_rng(0)
    transition = chain(terms)
    ladders, state = climbed(transition, rng)
    values = walk(ladders, walk(ladders, state, rng, 100).state, rng, 300).values
    weights = ladders.weights(ladders.coordinates.place(np.concatenate(values))).reshape(values.shape[:2])
    angles, density = boltzmann(terms, transition.bath.kt)
    expected = density[np.abs(np.cos(angles)) < 0.2].sum()
    assert expected < 1e-8
    assert mean_of((weights * ((np.abs(np.cos(values[..., 0])) < 0.2) - expected)).sum(0)).sigmas(0, 0) < 4
    assert mean_of((weights * (np.abs(np.cos(values[..., 0])) < 0.2)).sum(0)).sigmas(0, 0) > 10


@pytest.mark.parametrize("tilt", [5.0, -5.0])
def test_the_route_takes_the_lower_barrier(tilt):
    route = Route.over(climbed(chain(chain_terms(25, tilt)), np.random.default_rng(0))[0])
    assert np.sign(route.remaining(np.array([np.pi, np.pi]))[0]) == np.sign(tilt)


def test_amides_keep_their_isomer():
    assert {rotor.bond for rotor in free_rotors(dipeptide())} == {v.atoms[1:3] for v in dipeptide().space.variables}
