"""Simulating a batch under a control, and sweeping its consistency targets backward. Any dynamics fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from openmm_bridge.arrays import Array

Costate = Any  # an array or a tensor


@dataclass(frozen=True)
class Step:
    """What a batch did while the control was held once."""

    frames: Array  # (frame, path, ...) states, the last of which the next step starts from
    log_weight: Array  # (path,) log of physical over controlled density of this step
    survivors: Array | None = None  # which paths go on, as indices; repeats clone a path. None: all
    memo: Any = None  # what the backward sweep needs


class Process(Protocol):
    """Dynamics under a control."""

    @property
    def n_steps(self) -> int: ...

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step: ...


def simulate(process: Process, state: Array, rng: np.random.Generator) -> Iterator[tuple[Array, Step]]:
    """Yield each step, with the number of the starting path that each of its rows descends from."""
    origins = np.arange(len(state))
    for index in range(process.n_steps):
        step = process.step(index, state, rng)
        yield origins, step
        state = step.frames[-1]
        if step.survivors is not None:
            state, origins = state[step.survivors], origins[step.survivors]
        if not len(state):
            return


def sweep(
    terminal: Costate,
    n_steps: int,
    pull_back: Callable[[int, Costate], Costate],
    control: Callable[[int], Costate],
    rho: Callable[[int], float],
) -> Iterator[tuple[int, Costate]]:
    """Yield (n, Fₙ) from the last step to the first, where Fₙ = Jₙᵀ (ρₙ Fₙ₊₁ + (1−ρₙ) λₙ₊₁).

    `terminal` is λ after the last step, `pull_back(n, q)` is Jₙᵀq along the uncontrolled flow, and `control(n)` is λₙ.
    """
    ahead = terminal
    for n in reversed(range(n_steps)):
        target = pull_back(n, ahead)
        yield n, target
        if n:
            share = rho(n - 1)
            ahead = share * target + (1 - share) * control(n)
