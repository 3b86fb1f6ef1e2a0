"""Forecasts of a path's weight to come, for resampling along the way (sequential Monte Carlo).

A path's weight so far says little by itself: one that has paid for the barrier has less left to pay. Paths are
therefore resampled by their weight times a forecast of the weight to come. The forecast is divided out again, so
it affects the variance and never the mean.
"""

from collections.abc import Callable

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.learning.weights import Weights

RESAMPLE_BELOW = 0.5  # effective share of a group
RIDGE = 1e-5
TRUST = 3.0  # nats: a forecast is believed this far and no further, since it is poor where paths seldom go


def _soft_fit(features: Array, costs: Array) -> Array:
    """Coefficients of −log E[exp(−cost) | features], by Fisher scoring from the least-squares fit."""
    moments = features.T @ features
    project = np.linalg.solve(moments + np.diag(RIDGE * len(costs) * features.var(axis=0) + 1e-9), features.T)
    coefficients = project @ costs
    for _ in range(4):
        fitted = features @ coefficients
        coefficients = project @ (fitted - np.expm1(np.minimum(fitted - costs, 1.5)))
    return coefficients


def fit_forecasts(checkpoints: list[int], features_at: Callable[[int], Array], costs_ahead: Array) -> dict[int, Array]:
    """For each checkpoint, the coefficients of the cost ahead, which is shaped (path, checkpoint), up to a constant.

    They are fitted backward, one stretch at a time: over a short stretch, weights are even enough to be averaged.
    """
    stretches = -np.diff(costs_ahead, append=0.0, axis=1).T
    fits, later = {}, np.zeros(len(costs_ahead))
    for index, costs in zip(checkpoints[::-1], stretches[::-1], strict=True):
        features = features_at(index)
        seen = costs + later - (costs + later).mean()
        fits[index] = _soft_fit(features, seen)
        later = (features @ fits[index]).clip(seen - TRUST, seen + TRUST)
    return fits


def resampled(log_weights: Array, costs_ahead: Array, rng: np.random.Generator) -> tuple[Array | None, Array]:
    """Each new path's parent and log-weight. Where the paths promise about as much, there are no parents."""
    alive, promise = np.isfinite(log_weights), log_weights - costs_ahead
    promise = np.where(alive, (promise - np.median(promise[alive])).clip(-TRUST, TRUST), -np.inf)
    weights = Weights(promise)
    if weights.effective_sample_size >= RESAMPLE_BELOW * len(promise):
        return None, log_weights
    parents = weights.resample(len(promise), rng)
    return parents, log_weights[parents] - promise[parents] + weights.log_mean
