"""Unusable equations and questions get one message that names the cause."""

import math

import pytest
import torch

from openmm_bridge.errors import InputError, UnstableDynamicsError
from openmm_bridge.sde import Ball, Box, Bridge, Sde, Settings, train


def relax(t, x):
    return -x


@pytest.mark.parametrize(
    ("drift", "diffusion", "cause"),
    [
        (lambda t, x: x[:, 0], 1.0, r"shaped like x.*shape \(4,\)"),
        (lambda t, x: x.T, 1.0, "shaped like x"),
        (lambda t, x: 0.0, 1.0, "a float"),
        (lambda x: x, 1.0, "The drift failed"),
        (lambda t, x: x @ torch.eye(2), 1.0, "float64"),
        (lambda t, x: x.log(), 1.0, r"drift is not finite at the start \(1, 0\)"),
        (lambda t, x: -1500 * x, 1.0, "too stiff for 500 steps.*6000"),
        (relax, [1.0, 1.0, 1.0], r"shape \(3,\)"),
        (relax, torch.ones(2, 1), "2×2 matrix"),
        (relax, 0.0, "singular at the start"),
        (relax, [[1.0, 2.0], [2.0, 4.0]], "singular"),
        (relax, lambda t, x: x[:, 0], "singular at the target"),
        (relax, lambda t, x: (x[:, 0] - 0.5).sqrt(), "diffusion is not finite at the target"),
    ],
)
def test_bad_coefficients(drift, diffusion, cause):
    with pytest.raises(InputError, match=cause):
        Bridge(Sde(drift, diffusion, 2), [1, 0], [0, 1], 1.0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda sde: Bridge(sde, [0], [1, 1], 1.0), "start has 1"),
        (lambda sde: Bridge(sde, [0, 0], Ball([1], 1), 1.0), "target has 1"),
        (lambda sde: Bridge(sde, [0, math.nan], [1, 1], 1.0), "finite numbers"),
        (lambda sde: Bridge(sde, [0, 0], [1, 1], 0.0), "horizon"),
        (lambda sde: Bridge(sde, [0, 0], [1, 1], 1.0, 1), "steps"),
        (lambda sde: Box([0, 1], [1, 1]), "below its upper"),
        (lambda sde: Ball([0, 0], -1), "radius"),
    ],
)
def test_bad_questions(make, cause):
    with pytest.raises(InputError, match=cause):
        make(Sde(relax, 1.0, 2))


def test_a_gap_in_the_domain_stops_training():
    bridge = Bridge(Sde(relax, lambda t, x: 0.1 * (x**2 - 0.5).sqrt(), 1), -1, 1, 1.0, 20)
    with pytest.raises(UnstableDynamicsError, match="No path reaches the target"):
        train(bridge)


def test_brownian_motion_needs_no_correction():
    control = train(Bridge(Sde(lambda t, x: torch.zeros_like(x), 2.0, 1), 0, 1, 1.0, 2), Settings(rounds=2))
    assert control.drift(0.5, [[0.2]]) == pytest.approx(1.6, abs=0.05)
    with pytest.raises(InputError, match="not at, 1"):
        control.drift(1.0, [[0.2]])
