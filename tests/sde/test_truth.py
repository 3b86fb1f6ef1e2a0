"""The oracles, each against another."""

import numpy as np
import pytest
from scipy import stats
from sde import truth

START, END = np.array([1.0]), np.array([-1.0])


def test_grid_bridge_matches_the_closed_form():
    grid = truth.Grid(lambda x: -2 * x, 1.0, [(-4, 4)], 0.05).bridge(START, END, 1.0, 100)
    exact, x = truth.ornstein_uhlenbeck(START, END, 1.0, 100, 2.0, 1.0), np.linspace(-1.3, 0, 7)[:, None]
    for n in (0, 50, 90):
        assert grid.drift(n, x) == pytest.approx(exact.drift(n, x), abs=2e-3)


def test_grid_density_matches_matrix_products():
    drift = truth.double_well(3)
    chain = truth.euler_chain(drift, np.ones_like, 1.0, np.linspace(-2.2, 2.2, 200), 1.0, 100)
    found = truth.Grid(drift, 1.0, [(-2.2, 2.2)], 0.02).euler_log_density(START, END, 1.0, 100)
    assert found == pytest.approx(chain(END)[0], abs=1e-4)


def test_bessel_drift_matches_the_noncentral_chi_squared_law():
    x, scale = np.linspace(0.3, 4, 7), 4 / (1 - np.exp(-0.5))
    above, below = (stats.ncx2.logpdf(2 * scale, 4, scale * (x + step) * np.exp(-0.5)) for step in (1e-5, -1e-5))
    found = truth.cox_ingersoll_ross(np.array([2.0]), np.array([2.0]), 1.0, 10).drift(5, x)
    assert found == pytest.approx(1 - x + x * (above - below) / 2e-5, abs=1e-6)
