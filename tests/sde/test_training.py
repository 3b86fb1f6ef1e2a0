"""Trained controls against the true bridge. benchmarks/bridges.py trains for longer, over five seeds."""

import numpy as np
import pytest
import torch
from sde import shipped, truth

from openmm_bridge.errors import InputError
from openmm_bridge.sde import Bridge, Sde, Settings, sample, train


@pytest.mark.parametrize(
    ("name", "rounds", "bound"),
    [("double-well", 24, 0.002), ("cox-ingersoll-ross", 10, 0.001), ("ornstein-uhlenbeck", 10, 0.01)],
)
def test_shipped_problem_matches_its_truth(name, rounds, bound):
    control = train(shipped.bridge(name), Settings(rounds=rounds), seed=1)
    true, log_density = shipped.answers(name)
    assert true.divergence(control.drift) < bound
    found = sample(control, 1024, seed=1).density()
    assert abs(found.log_value - log_density) < 3 * found.relative_error


def test_fifty_dimensions():
    start, end = np.eye(50)[:2]
    control = train(Bridge(Sde(lambda t, x: -2 * x, 0.1, 50), start, end, 1.0, 50), Settings(rounds=10, paths=32))
    assert truth.ornstein_uhlenbeck(start, end, 1.0, 50, 2.0, 0.1).divergence(control.drift) < 0.01 * 50
    assert sample(control, 512).effective_sample_size > 100


@pytest.mark.parametrize(
    "options",
    [
        {"form": "gradient"},
        {"recursion": "jacobian"},
        {"recursion": "auxiliary"},
        {"rho": "end"},
        {"rho": "step", "rounds": 40, "gradient_steps": 10},
        {"stick_the_landing": False, "recursion": "jacobian", "paths": 256},
    ],
    ids=str,
)
def test_every_option_learns_the_bridge(options):
    start, end = np.array([1.0]), np.array([1.5])
    bridge = Bridge(Sde(lambda t, x: -2 * x, 0.3, 1), start, end, 1.0, 25)
    true = truth.ornstein_uhlenbeck(start, end, 1.0, 25, 2.0, 0.3)
    control = train(bridge, Settings(**{"rounds": 12, "gradient_steps": 25, "batch_size": 128} | options))
    assert true.divergence(control.drift) < 0.05 * true.divergence(lambda t, x: (end - x) / (1 - t))


def test_gradient_form_has_no_curl():
    sde = Sde(lambda t, x: torch.stack([-x[:, 1], x[:, 0] ** 2], 1), lambda t, x: 1 + 0.2 * x.sin(), 2)
    control = train(Bridge(sde, [0, 0], [1, 1], 1.0, 10), Settings(rounds=2, gradient_steps=10, form="gradient"))
    t, x = torch.full((1, 1), 0.4, dtype=torch.float64), torch.tensor([0.3, 0.7], dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(lambda x: control.steer(t, x[None]).costate[0], x)
    assert jacobian[0, 1].abs() > 1e-3
    assert jacobian[0, 1].item() == pytest.approx(jacobian[1, 0].item(), rel=1e-3)


@pytest.mark.parametrize(("options", "cause"), [({"round": 3}, "unknown key round"), ({"rho": "x"}, "average")])
def test_bad_settings_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        Settings(**options)
