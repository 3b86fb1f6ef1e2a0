"""Consistency targets for a molecule's control.

Paths run to the aimed time of arrival, where V is −penalty × the distance left to the end structure. The backward sweep
runs in Cartesian space: the network's gradient is lifted into it along the soft modes, and the targets are projected
back on them. A costate is a (position, velocity) pair shaped (2, path, atom, 3).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from openmm_bridge.arrays import Array
from openmm_bridge.control import kernels
from openmm_bridge.control.molecular import Control, Steered
from openmm_bridge.control.route import Route
from openmm_bridge.learning.network import ValueNetwork
from openmm_bridge.learning.rollout import Step, simulate, sweep
from openmm_bridge.learning.trainer import Outcome, Rollout
from openmm_bridge.variables.soft import Modes
from openmm_bridge.workers import Workplace

T = TypeVar("T")
SHARDS = 2  # a rollout's paths run in this many fixed parts, so that results do not depend on the cores
MEMORY = 0.15  # ps that a target looks ahead. Longer is noisier; shorter sees the stiffness of an unrelaxed twist
LEVER = 0.07  # ps: an error in the position's costate counts as what it does to the momentum's in this time
ROUNDING = 1.1  # the penalty turns quadratic within this distance, since the last stretch runs downhill unaided
FREE_SHARE = 0.1  # of the penalty, in the end, for a variable that the end state leaves free
NO_HITS = 0.02
SMALL_COST = 30.0  # nats/ps: errors in a weaker control than this are no longer measured against its size


@dataclass(frozen=True)
class _Recorded:
    """Paths that run to the aimed time of arrival, keeping what the sweep needs."""

    control: Control

    @property
    def n_steps(self) -> int:
        return self.control.n_aimed

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step:
        control, x, v = self.control, state[:, 0].copy(), state[:, 1].copy()
        push = control.push(control.time_left(index), x, v)
        segment = control.transition.engine.advance(x, v, rng, control.hold_steps, shift=push.shift, record=True)
        return Step(np.stack([segment.x, segment.v], 2), segment.log_weight, memo=(push, segment.tape))


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome(np.concatenate([o.hits for o in outcomes]), np.concatenate([o.costs for o in outcomes]))


@dataclass(frozen=True)
class MolecularProblem:
    """Training of `control`'s network from the equilibrium states `starts`, along `route`."""

    control: Control
    route: Route
    starts: Array  # (draw, 2, atom, 3)
    paths: int  # in a rollout
    workplace: Workplace

    def _each_shard(
        self, function: Callable[..., T], network: ValueNetwork, count: int, rng: np.random.Generator, *more: Any
    ) -> list[T]:
        control, starts = replace(self.control, network=network), rng.permutation(self.starts)[:count]
        shards = zip(np.array_split(starts, SHARDS), rng.spawn(SHARDS), strict=True)
        return list(self.workplace.map(function, [(control, *shard, *more) for shard in shards], local=True))

    def _terminal(self, values: Array, progress: float) -> Array:
        """Minus the gradient, by the user's variables, of the distance that is left."""
        region, lengths = self.control.transition.regions[1], self.control.transition.lengths
        # Free variables pick the channel early on, and would then only add to the cost.
        shares = np.full(len(lengths), np.interp(progress, [0, 0.5], [1, FREE_SHARE]))
        shares[list(region.bounds)] = 1
        scaled = self.route.remaining(values) * shares / lengths
        return scaled * shares / lengths / np.sqrt(np.square(scaled).sum(1, keepdims=True) + ROUNDING**2)

    def _rollout(
        self, control: Control, start: Array, rng: np.random.Generator, progress: float
    ) -> tuple[list[Array], Outcome]:
        transition, root_kt = control.transition, math.sqrt(control.transition.bath.kt)
        solute, steps = control.solute, [step for _, step in simulate(_Recorded(control), start, rng)]
        pushes, tapes = zip(*(step.memo for step in steps), strict=True)

        def lift(modes: Modes, by_values: Array, by_momenta: Array) -> Array:
            return kernels.lift(solute, modes.basis, modes.slopes, by_values, by_momenta, root_kt, start.shape[2])

        last = control.directions.modes(steps[-1].frames[-1, :, 0])
        slope = (float(control.network.penalty) * self._terminal(last.values, progress)).astype(np.float32)
        rho = math.exp(-control.hold / MEMORY)
        targets = np.empty((2, len(steps), *last.values.shape), np.float32)
        for n, costate in sweep(
            lift(last, slope, np.zeros_like(last.values)),
            len(steps),
            lambda n, costate: np.array(transition.engine.pull_back(tapes[n], *costate), np.float32),
            lambda n: lift(pushes[n].modes, pushes[n].by_values, pushes[n].by_momenta),
            lambda n: rho,
        ):
            for half, vectors in enumerate(costate):
                targets[half, n] = kernels.components(
                    pushes[n].modes.basis, solute.places, vectors, solute.inverse_root_masses, root_kt
                )
        left = np.repeat(np.array([[push.left] for push in pushes], np.float32), len(start), axis=1)
        values, momenta, slopes = map(
            np.array, zip(*((p.modes.values, p.momenta, p.modes.slopes) for p in pushes), strict=True)
        )
        columns = [left, values, momenta, slopes * root_kt, *targets]
        arrived = np.maximum.accumulate(transition.regions[1].contains(np.concatenate([columns[1], last.values[None]])))
        costs = -(np.stack([step.log_weight for step in steps]) * ~arrived[:-1]).sum(0)
        return [column.reshape(-1, *column.shape[2:]) for column in columns], Outcome(arrived[-1], costs)

    def roll_out(self, network: ValueNetwork, rng: np.random.Generator, progress: float) -> Rollout:
        columns, outcomes = zip(*self._each_shard(self._rollout, network, self.paths, rng, progress), strict=True)
        samples = tuple(torch.from_numpy(np.concatenate(parts)) for parts in zip(*columns, strict=True))
        return Rollout(samples, _joined(outcomes))

    def loss(self, network: ValueNetwork, *samples: torch.Tensor) -> torch.Tensor:
        """A Huber loss relative to the control's size: near the barrier, a few targets are enormous."""
        left, values, momenta, speeds, position_target, momentum_target = samples
        by_values, by_momenta = network.gradient(left, values, momenta)
        guess = torch.cat([LEVER * (by_values[:, :, None] * speeds).sum(1), by_momenta], 1)
        error = guess - torch.cat([LEVER * position_target, momentum_target], 1)
        size = guess.detach().square().sum(1) + SMALL_COST / self.control.transition.bath.friction
        return (error.square().sum(1) / size + 1).sqrt().mean()

    def _sample(self, control: Control, start: Array, rng: np.random.Generator) -> Outcome:
        hits, costs = np.zeros(len(start), bool), np.zeros(len(start))
        for paths, step in simulate(Steered(control), start, rng):
            hits[paths] = step.memo
            costs[paths] -= step.log_weight
        return Outcome(hits, costs)

    def review(self, network: ValueNetwork, rng: np.random.Generator) -> Outcome:
        return _joined(self._each_shard(self._sample, network, len(self.starts), rng))

    def adapt(self, network: ValueNetwork, hit_fraction: float, progress: float) -> None:
        """Steepen the penalty if paths fall short once the network has had time to learn, or if none arrives."""
        if progress > (0.25 if hit_fraction > NO_HITS else 0):
            network.penalty *= float(np.interp(hit_fraction, [0.2, 0.9, 0.97], [1.6, 1.15, 1.0]))
