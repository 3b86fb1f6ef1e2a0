"""Importance weights, kept in log space."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from openmm_bridge.arrays import Array


@dataclass(frozen=True)
class Weights:
    """Log of physical over controlled density, one for each path. −inf is a weight of zero."""

    log: Array

    def __post_init__(self) -> None:
        if not (self.log < np.inf).all():
            raise ValueError("A log-weight is NaN or infinite.")

    @property
    def normalized(self) -> Array:
        return np.exp(self.log - logsumexp(self.log))

    @property
    def effective_sample_size(self) -> float:
        """Kish's count of equally weighted paths that would be worth as much."""
        return float(1 / np.square(self.normalized).sum()) if np.isfinite(self.log).any() else 0.0

    @property
    def log_mean(self) -> float:
        return float(logsumexp(self.log) - np.log(len(self.log)))

    def resample(self, count: int, rng: np.random.Generator) -> Array:
        """Systematic resampling: sorted indices, each expected `count` × its normalized weight times."""
        cumulative = np.cumsum(self.normalized)
        return np.searchsorted(cumulative / cumulative[-1], (rng.random() + np.arange(count)) / count, side="right")
