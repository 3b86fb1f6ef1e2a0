from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.special import logsumexp
from toys import chain, chain_terms, dipeptide, gated_chain, mean_of

from openmm_bridge import Workplace, load_job
from openmm_bridge.control.route import Route
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.flattening import Walk, flattened, walk
from openmm_bridge.equilibrium.levels import Levels, mbar_log_weights
from openmm_bridge.equilibrium.moves import Moves, free_rotors
from openmm_bridge.equilibrium.starts import draw_starts, settle
from openmm_bridge.equilibrium.survey import survey
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.molecule.barriers import dihedral
from openmm_bridge.molecule.chemistry import signed_volumes


def surveyed(transition, rng):
    return survey(transition, 64, 40, rng, Workplace())[0]


def from_both_states(transition, moves, count, rng):
    return Replicas.joined([settle(transition, moves, state, count // 2, rng) for state in (0, 1)])


def boltzmann(terms, kt):
    """A chain's torsion is independent of its other coordinates, so its own terms give its distribution."""
    angles = (np.arange(BINS * 50) + 0.5) / (BINS * 50) * 2 * np.pi - np.pi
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


@pytest.mark.parametrize("way", ["turns", "force alone", "chain of levels"])
def test_reweighted_walkers_give_the_chance_of_a_barrier_of_twenty_kt(way):
    terms, rng = chain_terms(barrier=50), np.random.default_rng(0)
    transition = chain(terms)
    bias, moves, pace = surveyed(transition, rng), Moves(transition), Pace(8, 8 * (way == "turns"))
    replicas = walk(bias, moves, pace, from_both_states(transition, moves, 256, rng), rng, 100).replicas
    if way == "chain of levels":
        levels = Levels.chain(transition, 2.5, bias.barrier, 15.0)
        bias = Bias(transition, bias.coordinate, bias.heights * levels.scales[:, None, None], levels)
        replicas = replace(replicas, levels=np.arange(256) % len(levels))
        for swaps in (True, True, False):
            done = walk(bias, moves, replace(pace, swaps=swaps), replicas, rng, 100)
            bias, replicas = flattened(bias, done), done.replicas
        np.testing.assert_allclose(np.bincount(done.levels.ravel()) / done.levels.size, levels.shares, rtol=0.5)
    done = walk(bias, moves, pace, walk(bias, moves, pace, replicas, rng, 200).replicas, rng, 600)
    weights = bias.place(done.frames).weights.reshape(done.levels.shape) * bias.levels.physical[done.levels]
    angles, density = boltzmann(terms, transition.bath.kt)
    expected, on_top = density[np.abs(np.cos(angles)) < 0.2].sum(), np.abs(np.cos(done.values[..., 0])) < 0.2
    assert expected < 1e-8
    misfit = mean_of((weights * (on_top - expected)).sum(0))
    assert misfit.sigmas(0, 0) < 4
    assert misfit.error < 0.1 * expected * weights.sum(0).mean()


@given(st.lists(st.floats(0.5, 2), min_size=2, max_size=5))
def test_mbar_gives_the_partition_function_of_a_gaussian(widths):
    rng, widths = np.random.default_rng(0), np.array(widths)
    x = (widths * rng.standard_normal((4000, len(widths)))).ravel()
    reduced = np.square(x[:, None] / widths) / 2 + 7 * np.arange(len(widths))
    log_sums = logsumexp(mbar_log_weights(reduced, np.full(len(widths), 4000))[:, None] - reduced, axis=0)
    expected = np.log(widths) - 7 * np.arange(len(widths))
    np.testing.assert_allclose(log_sums - log_sums[0], expected - expected[0], atol=4 / np.sqrt(4000))


@pytest.mark.parametrize("name", ["alanine-dipeptide", "cyclohexane"])
def test_no_heat_changes_a_stereocentre_or_an_amide(name):
    transition, rng = load_job(name).transition, np.random.default_rng(0)
    moves, molecule = Moves(transition), transition.molecule
    bias = Bias(transition, Bias.flat(transition).coordinate, levels=Levels.single(0.04))
    replicas = from_both_states(transition, moves, 32, rng)

    def isomers(frames):
        cosines = [[np.cos(dihedral(x, atoms)) for atoms in molecule.stiff_torsions] for x in frames]
        return np.sign(np.hstack([signed_volumes(frames, molecule.stereocentres), cosines]))

    unguarded, _ = transition.engine.advance_in_step(
        replicas.x, replicas.v, rng, 4000, moves.bath, bias, replicas.levels
    )
    assert (isomers(unguarded) != isomers(replicas.x)).any()
    assert (isomers(walk(bias, moves, Pace(), replicas, rng, 200).replicas.x) == isomers(replicas.x)).all()


def test_a_centre_that_no_force_could_invert_in_seconds_is_held_and_a_softer_one_is_not():
    assert [len(gated_chain(bending).molecule.stereocentres) for bending in (700, 4000)] == [0, 1]


@pytest.mark.parametrize(("name", "count"), [("cyclohexane", 23), ("dimethylbiphenyl", 3), ("alanine-dipeptide", 0)])
def test_symmetries_keep_the_energy_of_any_frame(name, count):
    """A ring of six has twelve renamings, and a biaryl two, each with and without a mirror. Alanine is chiral."""
    transition = load_job(name).transition
    x, symmetries = draw_starts(transition, 16, np.random.default_rng(0), 5)[:, 0].copy(), Moves(transition).symmetries
    assert len(symmetries) == 2 * count  # each with its inverse
    for symmetry in symmetries:
        np.testing.assert_allclose(
            transition.engine.energies(symmetry.apply(x)), transition.engine.energies(x), atol=1.5
        )
        np.testing.assert_array_equal(symmetry.inverse().apply(symmetry.apply(x)), x)


@pytest.mark.parametrize("tilt", [5.0, -5.0])
def test_the_route_takes_the_lower_barrier(tilt):
    route = Route.over(surveyed(chain(chain_terms(25, tilt)), np.random.default_rng(0)))
    assert np.sign(route.remaining(np.array([np.pi, np.pi]))[0]) == np.sign(tilt)


def test_amides_keep_their_isomer():
    assert {rotor.bond for rotor in free_rotors(dipeptide())} == {v.atoms[1:3] for v in dipeptide().space.variables}


def test_a_pilot_replaces_only_the_walkers_that_are_stuck():
    x, levels = np.arange(4.0)[:, None, None], np.zeros((10, 4), int)
    done = Walk(np.zeros((10, 4, 1)), levels, 0.0 * levels, Replicas.at(x, x), 0, refusals=np.array([0, 10, 5, 9]))
    assert done.freed.x.ravel().tolist() == [0, 0, 2, 2]


def test_compiled_jumps_are_those_that_python_makes(monkeypatch):
    transition, rng = load_job("dimethylbiphenyl").transition, np.random.default_rng(0)
    moves, bias = Moves(transition), Bias.flat(transition)
    replicas = from_both_states(transition, moves, 20, rng)
    compiled = walk(bias, moves, Pace(), replicas, np.random.default_rng(1), 3)
    monkeypatch.setattr(bias.space, "compiled", False)
    interpreted = walk(bias, moves, Pace(), replicas, np.random.default_rng(1), 3)
    assert compiled.jumps == interpreted.jumps > 0
    np.testing.assert_allclose(compiled.replicas.x, interpreted.replicas.x, atol=1e-5)
