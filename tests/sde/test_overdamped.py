"""Overdamped dynamics from an OpenMM System, against the same equations written in torch."""

import numpy as np
import openmm
import pytest
import torch
from openmm import unit
from scipy import stats
from sde import shipped, truth

from openmm_bridge.errors import InputError
from openmm_bridge.sde import Bridge, Overdamped, Settings, sample, train


def test_muller_brown_learns_the_same_control_through_openmm():
    found = []
    for name in ("muller-brown", "muller-brown:openmm"):
        whole = shipped.bridge(name)
        bridge = Bridge(whole.sde, whole.start, [-0.8, 1.0], 0.004, 40)
        found.append(sample(train(bridge, Settings(rounds=4, gradient_steps=20)), 512))
    assert np.abs(found[0].x - found[1].x).max() < 1e-3
    assert np.abs(found[0].log_weight - found[1].log_weight).max() < 0.02


def test_drift_and_its_derivative_match_torch():
    x = torch.tensor(np.random.default_rng(0).uniform([-1, 0], [0.7, 1.5], (20, 2)), requires_grad=True)
    vector = torch.tensor(np.random.default_rng(1).standard_normal((20, 2)))
    drifts = [shipped.bridge(name).sde.drift(x[:, :1] * 0, x) for name in ("muller-brown", "muller-brown:openmm")]
    exact, found = (torch.autograd.grad(drift, x, vector)[0] for drift in drifts)
    assert (drifts[0] - drifts[1]).abs().max() < 1e-5 * drifts[0].abs().max()
    assert (found - exact).abs().max() < 1e-4 * exact.abs().max()


def tethered():
    """A particle of 4 daltons on a spring of no length, to a fixed one at the origin."""
    system, spring = openmm.System(), openmm.HarmonicBondForce()
    for mass in (0.0, 4.0):
        system.addParticle(mass)
    spring.addBond(0, 1, 0.0, 20.0)
    system.addForce(spring)
    return system, np.array([[0, 0, 0], [0.3, 0.1, 0.2]])


def test_mass_friction_and_temperature_set_the_density():
    system, positions = tethered()
    sde = Overdamped(system, positions * unit.nanometer, 300 * unit.kelvin, 5 / unit.picosecond)
    start, end = sde.coordinates(positions), np.array([-0.2, 0.4, 0.0])
    paths = sample(train(Bridge(sde, start, end, 1.0, 10), Settings(rounds=0)), 512)
    sigma = np.sqrt(2 * 0.0083144626 * 300 / 20)
    exact = stats.multivariate_normal.logpdf(
        end, *truth.linear_euler_law(start, -np.eye(3), sigma * np.eye(3), 1.0, 10)
    )
    assert abs(paths.density().log_value - exact) < 3 * paths.density().relative_error
    assert sde.positions(paths.x)[7, -1] == pytest.approx(np.array([[0, 0, 0], end]))


def test_constraints_and_bare_numbers_are_refused():
    system, positions = tethered()
    with pytest.raises(InputError, match="needs a unit"):
        Overdamped(system, positions, 300, 5 / unit.picosecond)
    system.addConstraint(0, 1, 0.3)
    with pytest.raises(InputError, match="without constraints"):
        Overdamped(system, positions, 300 * unit.kelvin, 5 / unit.picosecond)
