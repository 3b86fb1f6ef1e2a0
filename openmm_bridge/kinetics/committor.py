"""The committor, learned from where shots end."""

import numpy as np
import torch

from openmm_bridge.arrays import Array
from openmm_bridge.control.molecular import features_of
from openmm_bridge.learning.network import perceptron
from openmm_bridge.transition import Transition

WIDTH = 32
STEPS = 200
BATCH = 512


class Committor(torch.nn.Module):
    """The logit of the chance to reach the end state before the start state.

    It corrects a guess from `between`, the relative distance to the two states, which runs from −1 to 1. Where no
    shot has been, the guess still rises from one state to the other.
    """

    def __init__(self, transition: Transition, rng: np.random.Generator) -> None:
        super().__init__()
        self.features = features_of(transition)
        self.layers = perceptron([2 * len(transition.full_space) + 1, WIDTH, WIDTH, 1], rng)

    def forward(self, values: torch.Tensor, between: torch.Tensor) -> torch.Tensor:
        return 8 * between + 4 * self.layers(torch.cat([self.features(values), 2 * between[:, None]], 1))[:, 0]

    def logit(self, values: Array, between: Array) -> Array:
        with torch.inference_mode():
            return self.forward(torch.from_numpy(values), torch.from_numpy(between)).numpy()

    def learn(self, values: Array, between: Array, outcomes: Array, rng: np.random.Generator) -> None:
        """Fit the share of each shot's halves that reached the end state."""
        columns = [torch.tensor(column, dtype=torch.float32) for column in (values, between, outcomes)]
        optimizer = torch.optim.Adam(self.parameters(), weight_decay=1 / len(values), fused=True)
        for step, rows in enumerate(torch.as_tensor(rng.integers(len(values), size=(STEPS, BATCH)))):
            optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / STEPS)
            optimizer.zero_grad()
            logits = self.forward(columns[0][rows], columns[1][rows])
            torch.nn.functional.binary_cross_entropy_with_logits(logits, columns[2][rows]).backward()
            optimizer.step()
