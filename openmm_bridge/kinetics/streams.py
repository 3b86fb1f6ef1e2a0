"""Streams of walkers that move on side by side, a batch each in every round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.mixing import Memory
from openmm_bridge.store import Record
from openmm_bridge.workers import Workplace

P = TypeVar("P")
B = TypeVar("B")


def batch_names(folder: str, index: int, streams: int) -> list[str]:
    """Where a store keeps the batches of a round."""
    return [f"{folder}/{index + 1:06d}-{stream:04d}" for stream in range(streams)]


def stored_round(
    names: list[str], run_batch: Callable[..., Record], tasks: Sequence[tuple[Any, ...]], workplace: Workplace
) -> list[Record]:
    """The record of each stream's batch, which is run only if the store lacks it."""
    missing = [stream for stream, name in enumerate(names) if name not in workplace.store]
    made = dict(zip(missing, workplace.map(run_batch, [tasks[stream] for stream in missing]), strict=True))
    for stream, record in made.items():
        workplace.store[names[stream]] = record
    return [made.get(stream) or workplace.store[name] for stream, name in enumerate(names)]


@dataclass(frozen=True)
class Rounds(Generic[P, B]):
    """The batches that were run under a plan."""

    plan: P
    rounds: list[list[B]]

    def __len__(self) -> int:
        return len(self.rounds)

    def __getitem__(self, span: slice) -> Self:
        return replace(self, rounds=self.rounds[span])

    @property
    def batches(self) -> list[B]:
        return [batch for batches in self.rounds for batch in batches]

    def joined(self, name: str) -> Array:
        """A field of all batches, end to end."""
        return np.concatenate([getattr(batch, name) for batch in self.batches])

    @cached_property
    def memory(self) -> Memory:
        means, squares = self.joined("watched_means"), self.joined("watched_squares")
        by_round = len(self), -1, means.shape[1]
        return Memory(means.reshape(by_round), squares.reshape(by_round).mean(1))
