"""How long and how fast a control learns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

USUAL_ROUNDS = 80
WINDOW, IMPROVEMENT = 18, 0.04  # rounds, and the share by which the cost must fall from one such to the next
ARRIVING = 0.35  # of a rollout's paths. With fewer, a rising cost is progress
COOLING = 0.5  # rounds, for each one before the plateau


@dataclass(frozen=True)
class Schedule:
    """A fixed number of rounds, over which the learning rate falls like a cosine."""

    rounds: int
    gradient_steps: int = 20  # after each rollout
    batch_size: int = 1024
    learning_rate: float = 3e-3
    averaging: float = 0.8  # the share of the averaged weights that survives a round
    reviews: int = 8  # how often the averaged control is tried on fresh paths
    matrix_rate: float = 0.0  # as Adam takes it
    steady: bool = False  # whether rollouts follow the averaged control, which keeps its strength from swinging

    def last_round(self, history: list[dict[str, Any]]) -> int:
        return self.rounds

    def progress(self, done: int) -> float:
        return done / max(self.rounds, 1)

    def rate(self, history: list[dict[str, Any]]) -> float:
        return self.learning_rate * 0.5 * (1 + math.cos(math.pi * self.progress(len(history))))

    def is_review(self, done: int) -> bool:
        return any(done == math.ceil(self.rounds * (k + 1) / self.reviews) for k in range(self.reviews))


@dataclass(frozen=True)
class PatientSchedule(Schedule):
    """Learns quickly while the cost falls, and then cools. `rounds` is the most that this may take.

    Progress and reviews follow the clock of a usual training.
    """

    def _plateau(self, history: list[dict[str, Any]]) -> int:
        """The round after which paths arrived, and no more cheaply than a window before."""
        latest = math.floor(self.rounds / (1 + COOLING))
        hits, costs = (np.array([row[name] for row in history]) for name in ("hit_fraction", "cost"))
        for done in range(2 * WINDOW, min(len(history), latest) + 1, WINDOW // 3):
            before, now = slice(done - 2 * WINDOW, done - WINDOW), slice(done - WINDOW, done)
            arriving = min(hits[before].mean(), hits[now].mean()) > ARRIVING
            if arriving and np.median(costs[now]) > (1 - IMPROVEMENT) * np.median(costs[before]):
                return done
        return latest

    def last_round(self, history: list[dict[str, Any]]) -> int:
        return min(self.rounds, math.ceil((1 + COOLING) * (self._plateau(history) + 1)))

    def progress(self, done: int) -> float:
        return min(done / min(self.rounds, USUAL_ROUNDS), 1)

    def rate(self, history: list[dict[str, Any]]) -> float:
        last = self.last_round(history)
        cooling = min((last - len(history)) / (last - self._plateau(history)), 1)
        return self.learning_rate * cooling / (1 + self.progress(len(history)))

    def is_review(self, done: int) -> bool:
        return done % math.ceil(min(self.rounds, USUAL_ROUNDS) / self.reviews) == 0
