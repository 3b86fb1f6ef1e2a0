"""The bias as a force, in the kernels and in both engines."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import dipeptide

from openmm_bridge import RMSD, Angle, Distance
from openmm_bridge.dynamics.bias import BINS
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.levels import Levels
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.kinetics.committor import Committor
from openmm_bridge.transition import Transition
from openmm_bridge.variables.descriptors import molecular_torsions
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.variables.space import Space

FRICTIONLESS = Bath(300, 1e-12, 0.002)
LEVELS = Levels(np.array([1.0, 0.7, 0.4, 0.7, 1.0]), np.array([0.0, 1.0, -2.0, 3.0, 5.0]))


def setting(with_rmsd=False, **options):
    """A transition, thermal frames, a committor with random weights, and a bias on it with random profiles."""
    plain, rng = dipeptide(), np.random.default_rng(0)
    extra = [Distance("d", [0, 12]), Angle("c", plain.space.variables[0].atoms[1:])]
    extra += [RMSD("r", range(0, 22, 2), plain.structures[1])] * with_rmsd
    variables = [*plain.space.variables, *extra]
    transition = Transition(plain.system, plain.topology, variables, plain.start, plain.end, **options)
    space = Space([*variables, *molecular_torsions(transition.molecule, variables)])
    x, v = np.ascontiguousarray(draw_starts(plain, 20, rng, 10).swapaxes(0, 1))
    committor = Committor(ReactionCoordinate.guess(space, transition.structures, [0]), space.values(x), rng)
    with torch.no_grad():
        for parameter in committor.parameters():
            parameter += torch.tensor(rng.normal(0, 0.05, parameter.shape))
    phases = rng.uniform(0, 7, (len(LEVELS), len(variables) + 1, 1))
    heights = 4 * np.sin(4 * np.pi * np.arange(BINS) / BINS + phases)
    return transition, x, v, committor, Bias(transition, committor.coordinate(), heights, LEVELS)


def test_the_kernels_logit_is_the_one_that_torch_trains():
    _, x, _, committor, bias = setting()
    values = bias.space.values(x)
    expected = committor(*committor.inputs(values)).detach().numpy()
    assert np.ptp(expected) > 3
    np.testing.assert_allclose(bias.place(values).logit, expected, atol=1e-3)


@pytest.mark.parametrize("with_rmsd", [False, True])
def test_the_gradient_matches_a_finite_difference(with_rmsd):
    _, x, _, _, bias = setting(with_rmsd)
    levels = np.arange(len(x)) % len(LEVELS)
    step = (5e-5 * np.random.default_rng(1).standard_normal(x.shape)).astype(np.float32)
    ahead, behind = (bias.place(bias.space.values(x + s * step)).biases[np.arange(len(x)), levels] for s in (1, -1))
    found = (bias.gradient(x, levels) * step).sum((1, 2))
    assert np.abs(found).max() > 0.02
    np.testing.assert_allclose(found, (ahead - behind) / 2, atol=3e-4, rtol=0.01)


def test_the_kernel_takes_the_steps_of_the_openmm_engine_and_retraces_them():
    (batched, x, v, _, bias), reference = setting(), setting(engine="openmm")[0]
    rng, levels = np.random.default_rng(0), np.arange(len(x)) % len(LEVELS)
    x, v = batched.engine.advance_in_step(x, v, rng, 1, FRICTIONLESS, None, 0 * levels)
    ends = [t.engine.advance_in_step(x, v, rng, 20, FRICTIONLESS, bias, levels) for t in (batched, reference)]
    unbiased = batched.engine.advance_in_step(x, v, rng, 20, FRICTIONLESS, None, 0 * levels)
    assert np.abs(ends[0][0] - unbiased[0]).max() > 0.01
    np.testing.assert_allclose(ends[0][0], ends[1][0], atol=5e-5)
    np.testing.assert_allclose(ends[0][1], ends[1][1], atol=0.01)
    back, _ = batched.engine.advance_in_step(ends[0][0], -ends[0][1], rng, 20, FRICTIONLESS, bias, levels)
    np.testing.assert_allclose(back, x, atol=1e-4)


def test_a_walker_that_blows_up_leaves_the_others_alone():
    transition, x, v, _, bias = setting()
    levels, bath = np.zeros(len(x), int), replace(FRICTIONLESS, friction=1.0)
    broken = v.copy()
    broken[3] = np.nan
    runs = [
        transition.engine.advance_in_step(x, u, np.random.default_rng(0), 10, bath, bias, levels) for u in (v, broken)
    ]
    assert np.isnan(runs[1][0][3]).all()
    np.testing.assert_allclose(np.delete(runs[1][0], 3, 0), np.delete(runs[0][0], 3, 0), atol=1e-5)
