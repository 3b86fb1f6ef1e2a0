"""Learning the committor from where shots end."""

from dataclasses import replace

import numpy as np
import torch

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import HIDDEN, LogitTables
from openmm_bridge.learning.adam import Adam
from openmm_bridge.variables.reaction import ReactionCoordinate

STEPS = 200
BATCH = 512
LEARNING_RATE = 0.01
PRIOR = 2.0  # the inverse variance of each weight, before any shot
GAIN = 4.0  # of the correction, which lets weights of order one span the logit's range
LEAST_SPREAD = 0.1  # of a feature: one that varies less is not magnified further
MARGIN_WEIGHT = 0.02  # of a frame in a state, against a shot


class Committor(torch.nn.Module):
    """The logit of the chance to reach the end state before the start state, as dynamics/bias.py defines it.

    It corrects `guess`, which still rises from one state to the other where no shot has been. The values `frames` set
    the scale of each feature.
    """

    def __init__(self, guess: ReactionCoordinate, frames: Array, rng: np.random.Generator) -> None:
        super().__init__()
        self.guess = guess
        features = guess.features(frames).reshape(len(frames), -1)
        self._means, self._spreads = features.mean(0), features.std(0).clip(LEAST_SPREAD)
        size = features.shape[1]
        self.linear = _parameter(np.zeros(size))
        self.weights = _parameter(rng.normal(0, size**-0.5, (size, HIDDEN)))
        self.thresholds = _parameter(rng.normal(0, 0.5, HIDDEN))
        self.output = _parameter(np.zeros(HIDDEN))
        self.offset = _parameter(np.zeros(()))
        self._shots: list[tuple[torch.Tensor, ...]] = []

    def inputs(self, values: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """The standardised features, and the guessed logit."""
        features, tables = self.guess.features(values), self.guess.tables
        guessed = features[..., 0] @ tables.features["cos"] + features[..., 1] @ tables.features["sin"] + tables.offset
        standard = (features.reshape(len(values), len(self._means)) - self._means) / self._spreads
        return torch.from_numpy(standard), torch.from_numpy(guessed)

    def forward(self, features: torch.Tensor, guessed: torch.Tensor) -> torch.Tensor:
        signal = torch.addmm(self.thresholds, features, self.weights)
        squareplus = (signal + (signal.square() + 1).sqrt()) / 2
        return guessed + GAIN * (self.offset + features @ self.linear + squareplus @ self.output)

    def add_shots(self, values: Array, outcomes: Array) -> None:
        """Keep shooting frames, with the share of each one's halves that reached the end state."""
        self._shots.append((*self.inputs(values), torch.tensor(outcomes, dtype=torch.float32)))

    def learn(self, in_states: Array, in_end: Array, margin: float, rng: np.random.Generator) -> None:
        """Fit every shot so far. The frames `in_states` are pushed to a logit of at least ±`margin`.

        Shots say nothing of a logit far from zero, but a bias needs it to part the basins from the barrier.
        """
        features, guessed, outcomes = (torch.cat(column) for column in zip(*self._shots, strict=True))
        count = len(outcomes)
        if not count:
            return
        features, guessed = (torch.cat(pair) for pair in zip((features, guessed), self.inputs(in_states), strict=True))
        signs = torch.tensor(2.0 * in_end - 1, dtype=torch.float32)
        shot_rows = rng.integers(count, size=(STEPS, BATCH))
        state_rows = count + rng.integers(max(len(signs), 1), size=(STEPS, BATCH // 4 if len(signs) else 0))
        optimizer = Adam(self)
        for step, rows in enumerate(torch.as_tensor(np.concatenate([shot_rows, state_rows], axis=1))):
            logits = self.forward(features.index_select(0, rows), guessed[rows])
            misfit = torch.nn.functional.binary_cross_entropy_with_logits(logits[:BATCH], outcomes[rows[:BATCH]])
            shortfall = torch.nn.functional.softplus(margin - signs[rows[BATCH:] - count] * logits[BATCH:])
            gradient = optimizer.gradient(misfit + MARGIN_WEIGHT * shortfall.sum() / (BATCH // 4))
            optimizer.step(gradient.add_(optimizer.vector, alpha=PRIOR / count), LEARNING_RATE * (1 - step / STEPS))

    def coordinate(self) -> ReactionCoordinate:
        """The logit as it stands, with the standardisation folded into its weights."""
        linear, weights, thresholds, output, offset = (value.detach().numpy() for value in self.parameters())
        linear, weights = GAIN * linear / self._spreads, weights / self._spreads[:, None]
        features = self.guess.tables.features.copy()
        features["cos"] += linear[0::2]
        features["sin"] += linear[1::2]
        tables = LogitTables(
            features=features,
            weights=weights.reshape(-1, 2, HIDDEN),
            thresholds=thresholds - self._means @ weights,
            output=GAIN * output,
            offset=np.float32(self.guess.tables.offset + GAIN * offset - self._means @ linear),
        )
        return replace(self.guess, tables=tables, learned=True)


def _parameter(value: Array) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.tensor(value, dtype=torch.float32))
