"""Rates in a chemist's terms. Eyring's equation is k = (k_B T / h) exp(−ΔG‡ / RT), with ΔG‡ = ΔH‡ − T ΔS‡."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openmm_bridge.dynamics.langevin import BOLTZMANN
from openmm_bridge.kinetics.estimators import Estimate

ATTEMPTS = 2.083661912e10  # k_B / h, per second and kelvin
KCAL = 4.184  # kJ


def barrier(per_second: Estimate, temperature: float) -> Estimate:
    """ΔG‡ in kJ/mol."""
    rt = BOLTZMANN * temperature
    return Estimate(rt * math.log(ATTEMPTS * temperature / per_second.value), rt * per_second.relative_error)


def half_life(forward: Estimate, backward: Estimate) -> Estimate:
    """Of the relaxation between two states, from the mean wait each way. The two errors count as one and the same."""
    rate = 1 / forward.value + 1 / backward.value
    relative_error = (forward.relative_error / forward.value + backward.relative_error / backward.value) / rate
    return Estimate(math.log(2) / rate, math.log(2) / rate * relative_error)


@dataclass(frozen=True)
class Activation:
    enthalpy: Estimate  # kJ/mol
    entropy: Estimate  # kJ/mol/K


def activation(temperatures: Sequence[float], rates: Sequence[Estimate]) -> Activation:
    """The weighted line through ln(k h / k_B T) against 1/T. Its errors grow if the points stray from it."""
    kelvin = np.array(temperatures)
    logs = np.log([rate.value for rate in rates] / (ATTEMPTS * kelvin))
    errors = np.array([rate.relative_error for rate in rates])
    line, covariance = np.polyfit(-1 / kelvin, logs, 1, w=1 / errors, cov="unscaled")
    misfit = np.square((np.polyval(line, -1 / kelvin) - logs) / errors).sum() / max(len(kelvin) - 2, 1)
    spreads = np.sqrt(covariance.diagonal() * max(misfit, 1))
    return Activation(*(Estimate(*pair) for pair in (BOLTZMANN * np.stack([line, spreads], 1)).tolist()))
