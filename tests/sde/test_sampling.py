"""The weights are exact under any control, and refuse what they cannot support."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from scipy import stats
from sde import truth

from openmm_bridge.errors import NotConvergedError
from openmm_bridge.sde import Ball, Box, Bridge, Paths, Sde, Settings, ensemble, resample, sample, train
from openmm_bridge.sde.model import Noise
from openmm_bridge.workers import Workplace

QUICK, GUIDE = Settings(rounds=10, gradient_steps=25, batch_size=256), Settings(rounds=0)
START, SPIRAL, MIXING = np.array([1.0, 0.0]), np.array([[-1.0, 2.0], [-2.0, -1.0]]), np.array([[0.5, 0], [0.3, 0.4]])


def assert_density(paths, log_density):
    found = paths.density()
    assert found.relative_error < 0.1
    assert abs(found.log_value - log_density) < 3 * found.relative_error


def linear(matrix, sigma):
    return Sde(lambda t, x: x @ torch.tensor(matrix).T, sigma, 2)


@pytest.mark.parametrize(
    ("sigma", "matrix"),
    [
        (0.5, 0.5 * np.eye(2)),
        (lambda t, x: 0.5 + 0 * x[:, 0], 0.5 * np.eye(2)),
        ([0.5, -0.7], np.diag([0.5, 0.7])),
        (MIXING, MIXING),
        (lambda t, x: torch.tensor(MIXING).expand(len(x), 2, 2), MIXING),
    ],
    ids=["scalar", "scalar by path", "diagonal", "matrix", "matrix by path"],
)
def test_density_under_the_bare_guide(sigma, matrix):
    control = train(Bridge(linear(SPIRAL / 3, sigma), START, [0.8, 0.2], 1.0, 20), GUIDE)
    law = truth.linear_euler_law(START, SPIRAL / 3, matrix, 1.0, 20)
    assert_density(sample(control), stats.multivariate_normal.logpdf([0.8, 0.2], *law))


def test_time_dependent_coefficients_and_the_bridge_mean():
    paths = sample(train(Bridge(Sde(lambda t, x: 3 * t + 0 * x, lambda t, x: 1 + t, 1), 0, 1, 1.0, 20), GUIDE))
    t = np.arange(20) / 20
    means, variances = np.cumsum(3 * t) / 20, np.cumsum((1 + t) ** 2) / 20
    assert_density(paths, stats.norm.logpdf(1, means[-1], math.sqrt(variances[-1])))
    exact = means[9] + variances[9] / variances[-1] * (1 - means[-1])
    mean, error = paths.average(paths.x[:, 10, 0])
    assert abs(mean - exact) < 3 * error < abs(paths.x[:, 10, 0].mean() - exact)
    drawn = paths.draw(500)[:, 10, 0]
    assert abs(drawn.mean() - exact) < 3 * math.hypot(error, stats.sem(drawn))


def test_probability_of_a_rare_half_plane():
    bridge = Bridge(linear(SPIRAL, MIXING), START, Box([1.5, -math.inf], [math.inf, math.inf]), 1.0, 40)
    paths, (mean, covariance) = sample(train(bridge, QUICK)), truth.linear_euler_law(START, SPIRAL, MIXING, 1.0, 40)
    assert (paths.x[paths.hits, -1, 0] >= 1.5).all()
    assert_density(paths, stats.norm.logsf(1.5, mean[0], math.sqrt(covariance[0, 0])))


def test_probability_of_a_rare_ball():
    paths = sample(train(Bridge(linear(-np.eye(2), 0.3), START, Ball([0, 1.2], 0.2), 1.0, 40), QUICK))
    mean, covariance = truth.linear_euler_law(START, -np.eye(2), 0.3 * np.eye(2), 1.0, 40)
    offset = np.square(mean - [0, 1.2]).sum()
    assert_density(paths, stats.ncx2.logcdf(0.2**2 / covariance[0, 0], 2, offset / covariance[0, 0]))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.floats(-50, 50), st.floats(0.01, 100), st.floats(0.01, 2))
def test_box_guide_aims_at_the_truncated_mean(lower, width, remaining):
    time, x = torch.tensor([[remaining]], dtype=torch.float64), torch.zeros(1, 1, dtype=torch.float64)
    found = Box(lower, lower + width).guide(time, x, Noise(torch.ones_like(x))).item() * remaining
    spread = math.sqrt(remaining)
    assert found == pytest.approx(stats.truncnorm.mean(lower / spread, (lower + width) / spread) * spread, abs=1e-5)


@pytest.mark.parametrize("sigma", [lambda t, x: x.sqrt(), lambda t, x: x.clamp(min=0).sqrt()], ids=["nan", "zero"])
def test_paths_that_leave_the_domain_have_no_weight(sigma):
    control = train(Bridge(Sde(lambda t, x: 0.3 - x, sigma, 1), 0.2, 0.3, 1.0, 20), QUICK)
    exact = truth.euler_chain(lambda x: 0.3 - x, np.sqrt, 0.2, np.linspace(1e-3, 2, 1000) ** 2, 1.0, 20)(0.3)[0]
    paths = sample(control)
    assert 0.5 < paths.hits.mean() < 0.95
    assert np.array_equal(paths.hits, paths.x.min(axis=(1, 2)) > 0)
    assert np.isfinite(paths.x).all() and np.isfinite([list(row.values()) for row in control.history]).all()
    assert_density(paths, exact)
    assert_density(resample(control, paths), exact)


def test_resampling_rescues_weights_that_spread():
    origin, unit = np.zeros(32), np.eye(32)
    control = train(Bridge(Sde(lambda t, x: -x, 1.0, 32), origin, origin, 2.0, 50), GUIDE)
    paths = sample(control, 2048)
    exact = ensemble(control, paths)
    assert paths.problem and exact.resampled
    early, late = (truth.linear_euler_law(origin, -unit, unit, 0.04 * n, n)[1][0, 0] for n in (25, 50))
    assert_density(exact, -16 * math.log(2 * math.pi * late))
    square, error = exact.average(np.square(exact.x[:, 25]).mean(axis=1))
    assert abs(square - (early - (early * 0.96**25) ** 2 / late)) < 3 * error
    assert np.abs(np.diff(exact.x, axis=1)).max() < 7 * math.sqrt(0.04)  # ancestors join up


@pytest.mark.parametrize("form", ["vector", "gradient"])
def test_paths_are_lost_where_a_matrix_turns_singular(form):
    def sigma(t, x):
        return torch.where(x[:, :1, None] > 0, torch.tensor(MIXING), torch.ones(2, 2))

    paths = sample(train(Bridge(linear(SPIRAL, sigma), [0.3, 0], [0.3, 0], 1.0, 10), Settings(rounds=2, form=form)))
    assert 0 < paths.hits.mean() < 1 and np.isfinite(paths.x).all()
    assert np.array_equal(paths.hits, paths.x[..., 0].min(axis=1) > 0)


def test_a_poor_control_gives_no_answer():
    control = train(Bridge(Sde(lambda t, x: 12 * (x - x**3), 1.0, 1), 1, -1, 1.0, 100), GUIDE)
    paths = ensemble(control, sample(control, 2048))
    for answer in (paths.density, lambda: paths.draw(5), lambda: paths.average(paths.x[:, 5])):
        with pytest.raises(NotConvergedError, match="Train for more rounds"):
            answer()


def test_a_heavy_tail_is_refused_despite_its_sample_size():
    log_weight = np.minimum(0.9 * stats.expon.ppf(np.arange(4000) / 4000), 5.5)
    own = np.arange(4000)
    paths = Paths(np.zeros(1), np.zeros((4000, 1, 1)), log_weight, own, own, -log_weight.mean())
    assert paths.effective_sample_size > 200
    assert "Pareto" in paths.problem


def test_paths_depend_on_the_seed_alone():
    control, shared = train(Bridge(linear(SPIRAL, 1.0), START, START, 1.0, 10), GUIDE), Workplace(threads=2)
    many = sample(control, 1100, seed=3, workplace=shared)
    assert np.array_equal(many.x[:600], sample(control, 600, seed=3, workplace=Workplace(threads=1)).x)
    assert not np.array_equal(many.x, sample(control, 1100, seed=4, workplace=shared).x)
