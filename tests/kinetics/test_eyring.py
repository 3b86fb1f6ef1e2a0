import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import constants
from scipy.linalg import expm

from openmm_bridge.kinetics.estimators import Estimate
from openmm_bridge.kinetics.eyring import activation, barrier, half_life


def eyring(enthalpy, entropy, kelvin):
    """Per second, from kJ/mol and kJ/mol/K."""
    return constants.k * kelvin / constants.h * np.exp(-1e3 * (enthalpy - kelvin * entropy) / constants.R / kelvin)


@given(st.floats(5, 150), st.floats(200, 700))
def test_the_barrier_inverts_eyrings_equation(height, kelvin):
    assert barrier(Estimate(eyring(height, 0, kelvin), 0), kelvin).value == pytest.approx(height)


@given(st.floats(0.1, 10), st.floats(0.1, 10))
def test_half_of_a_disturbance_is_left_after_the_half_life(forward, backward):
    time = half_life(Estimate(1 / forward, 0), Estimate(1 / backward, 0)).value
    left = expm(time * np.array([[-forward, forward], [backward, -backward]]))[0, 1]
    assert left == pytest.approx(forward / (forward + backward) / 2)


def test_the_errors_of_the_activation_parameters_are_those_of_repeated_fits():
    rng, kelvin, errors = np.random.default_rng(0), np.array([300.0, 400.0]), np.array([0.03, 0.06])
    draws = eyring(60, -0.02, kelvin) * np.exp(errors * rng.standard_normal((400, 2)))
    fits = [activation(kelvin.tolist(), [*map(Estimate, rates, rates * errors)]) for rates in draws]
    for name, truth in (("enthalpy", 60), ("entropy", -0.02)):
        scores = [(getattr(fit, name).value - truth) / getattr(fit, name).standard_error for fit in fits]
        assert abs(np.mean(scores)) < 4 / math.sqrt(400)
        assert abs(np.std(scores) - 1) < 4 / math.sqrt(800)
