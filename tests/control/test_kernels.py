"""The compiled push against torch and plain linear algebra."""

import numpy as np
import pytest
import torch
from toys import dipeptide

from openmm_bridge import Control
from openmm_bridge.control import kernels
from openmm_bridge.control.molecular import features_of
from openmm_bridge.control.steering import steering
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.learning.network import ValueNetwork


@pytest.fixture(scope="module", params=[(6, 1), (6, 4), (64, 3)])
def pushed(request):
    transition, rng = dipeptide(), np.random.default_rng(0)
    directions = steering(transition)
    network = ValueNetwork(features_of(transition, directions.space), 2.0, request.param[0], rng, request.param[1])
    torch.nn.init.constant_(network.layers[-1].weight, 0.3)
    network.scale.fill_(7)
    control, starts = Control(transition, directions, network, 2.0), draw_starts(transition, 21, rng, 10)
    return control, starts[:, 1], control.push(0.7, starts[:, 0], starts[:, 1], np.arange(21) % request.param[1])


def test_the_networks_gradient_is_autograds(pushed):
    control, _, push = pushed
    inputs = [torch.tensor(array, requires_grad=True) for array in (push.modes.values, push.momenta)]
    channels = torch.arange(21) % len(control.network.tags)
    expected = torch.autograd.grad(control.network(torch.full((21,), 0.7), channels, *inputs).sum(), inputs)
    assert expected[0].abs().max() > 0.1
    np.testing.assert_allclose([push.by_values, push.by_momenta], np.array(expected), atol=2e-4)


def test_momenta_and_the_shift_lie_along_the_modes(pushed):
    control, v, push = pushed
    bath, basis = control.transition.bath, push.modes.basis
    thermal = v.reshape(len(v), -1) * control.directions.root_masses / np.sqrt(bath.kt)
    np.testing.assert_allclose(push.momenta, np.einsum("fmc,fc->fm", basis, thermal), atol=1e-5)
    drift = np.einsum("fv,fvm->fm", push.by_values, push.modes.slopes)
    amounts = bath.kick * (push.by_momenta / np.sqrt(bath.kt) - control.hold / 2 * drift)
    np.testing.assert_allclose(push.shift.reshape(len(v), -1), np.einsum("fm,fmc->fc", amounts, basis), atol=1e-5)


def test_a_lifted_gradient_has_its_own_components(pushed):
    control, v, push = pushed
    solute, modes = control.solute, push.modes
    costate = kernels.lift(solute, modes.basis, modes.slopes, push.by_values, push.by_momenta, 1.5, v.shape[1])
    found = kernels.components(modes.basis, solute.places, costate[1], solute.inverse_root_masses, 1.5)
    np.testing.assert_allclose(found, push.by_momenta * modes.basis.any(2), atol=1e-4)


def test_the_push_fades_on_a_molecule_too_hot_for_its_time_step(pushed):
    control, v, _ = pushed
    x = np.repeat(control.transition.structures[:1], len(v), axis=0)
    assert not control.push(0.7, x, 4 * v).shift.any()
