"""Consistency targets for a molecule's control.

The backward sweep runs in Cartesian space. The network's gradient is lifted into it along the soft directions, and
the targets are projected back on them. Costates are held as (position, velocity) pairs, shaped (2, path, atom, 3).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from openmm_bridge.arrays import Array
from openmm_bridge.control.molecular import Control, Steered
from openmm_bridge.control.network import ValueNetwork
from openmm_bridge.control.rollout import Step, simulate, sweep
from openmm_bridge.control.route import Route
from openmm_bridge.control.trainer import Lesson, Outcome
from openmm_bridge.workers import Workplace

K = dict(
    memory=0.2, tau=0.1, free=0.1, ease=0.88, soft=0.2, want=0.9, gain=0.1, floor=1.0, huber=1.0, clip=8.0, minpull=0.0
)


@dataclass(frozen=True)
class _Recorded:
    """Paths that run to the aimed time of arrival, keeping what the sweep needs."""

    control: Control

    @property
    def n_steps(self) -> int:
        return self.control.n_aimed

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step:
        control, x, v = self.control, state[:, 0].copy(), state[:, 1].copy()
        push = control.push((self.n_steps - index) * control.hold, x, v, gradients=True)
        segment = control.transition.engine.advance(x, v, rng, control.hold_steps, shift=push.shift, record=True)
        speeds = push.modes.slopes() * math.sqrt(control.transition.bath.kt)
        push = replace(push, modes=replace(push.modes, gradients=None))
        return Step(np.stack([segment.x, segment.v], 2), segment.log_weight, memo=(push, speeds, segment.tape))


@dataclass(frozen=True)
class MolecularProblem:
    """Training of `control`'s network from the equilibrium states `starts`, along `route`."""

    control: Control
    route: Route
    starts: Array  # (draw, 2, atom, 3)
    paths: int  # in each shard of a rollout
    shards: int
    workplace: Workplace

    def _each_shard(self, function, network: ValueNetwork, rng: np.random.Generator, *arguments: object) -> list:
        tasks = [(replace(self.control, network=network), child, *arguments) for child in rng.spawn(self.shards)]
        return list(self.workplace.map(function, tasks, local=True))

    def _terminal(self, values: Array, progress: float) -> Array:
        """The gradient, by the user's variables, of minus the distance that is left."""
        region, lengths = self.control.transition.regions[1], self.control.transition.lengths
        # Variables that the end state leaves free pick the channel early on, and then matter less.
        shares = np.full(len(lengths), 1 + (K["free"] - 1) * min(1, 2 * progress))
        shares[list(region.bounds)] = 1
        scaled = self.route.remaining(values) * shares / lengths
        return scaled * shares / lengths / np.sqrt(np.square(scaled).sum(1, keepdims=True) + K["soft"] ** 2)

    def _rollout(self, control: Control, rng: np.random.Generator, progress: float) -> tuple[list[Array], Outcome]:
        transition, root_kt = control.transition, math.sqrt(control.transition.bath.kt)
        directions, n_atoms = transition.directions, self.starts.shape[2]
        start = self.starts[rng.choice(len(self.starts), self.paths, replace=False)]
        steps = [step for _, step in simulate(_Recorded(control), start, rng)]
        pushes, speeds, tapes = zip(*(step.memo for step in steps), strict=True)

        def lift(push_modes, by_positions: Array, by_momenta: Array) -> Array:
            scale = directions.root_masses / root_kt
            return np.stack([push_modes.combine(by, n_atoms, scale) for by in (by_positions, by_momenta)])

        def pull_back(n: int, costate: Array) -> Array:
            return np.stack(transition.engine.pull_back(tapes[n], *costate))

        def current(n: int) -> Array:
            push = pushes[n]
            return lift(push.modes, (push.by_values[:, None] @ speeds[n])[:, 0], push.by_momenta)

        last = directions.modes(steps[-1].frames[-1, :, 0].copy(), gradients=True)
        slope = float(control.network.pull) * self._terminal(last.values, progress)
        by_positions = (slope[:, None] @ last.slopes()[:, : slope.shape[1]])[:, 0].astype(np.float32) * root_kt
        terminal = lift(last, by_positions, np.zeros_like(by_positions))
        rho = math.exp(-control.hold / K["memory"])
        targets = np.empty((2, len(steps), *pushes[0].momenta.shape), np.float32)
        for n, costate in sweep(terminal, len(steps), pull_back, current, lambda n: rho):
            for half in range(2):
                targets[half, n] = pushes[n].modes.components(costate[half], directions.inverse_root_masses * root_kt)
        values = np.stack([*(push.modes.values for push in pushes), last.values])
        arrived = np.maximum.accumulate(transition.regions[1].contains(values))
        costs = -(np.stack([step.log_weight for step in steps]) * ~arrived[:-1]).sum(0)
        columns = [np.stack([p.left for p in pushes]), values[:-1], np.stack([p.momenta for p in pushes])]
        columns += [np.stack(speeds), *targets]
        return [column.reshape(-1, *column.shape[2:]) for column in columns], Outcome(arrived[-1], costs)

    def lesson(self, network: ValueNetwork, rng: np.random.Generator, progress: float) -> Lesson:
        columns, outcomes = zip(*self._each_shard(self._rollout, network, rng, progress), strict=True)
        outcome = _joined(outcomes)
        return Lesson(tuple(torch.from_numpy(np.concatenate(parts)) for parts in zip(*columns, strict=True)), outcome)

    def loss(self, network: ValueNetwork, *samples: torch.Tensor) -> torch.Tensor:
        left, values, momenta, speeds, position_target, momentum_target = samples
        by_values, by_momenta = network.gradient(left, values, momenta)
        guess = torch.cat([K["tau"] * (by_values[:, :, None] * speeds).sum(1), by_momenta], 1)
        error = guess - torch.cat([K["tau"] * position_target, momentum_target], 1)
        size = guess.detach().square().sum(1) + K["floor"] ** 2 / self.control.transition.bath.friction * 9
        return ((error.square().sum(1) + K["huber"] * size).sqrt() * size.rsqrt()).mean()

    def _sample(self, control: Control, rng: np.random.Generator) -> Outcome:
        start = self.starts[rng.choice(len(self.starts), min(len(self.starts), 2 * self.paths), replace=False)]
        hits, costs = np.zeros(len(start), bool), np.zeros(len(start))
        for paths, step in simulate(Steered(control), start, rng):
            hits[paths] = step.memo
            costs[paths] -= step.log_weight
        return Outcome(hits, costs)

    def review(self, network: ValueNetwork, rng: np.random.Generator) -> Outcome:
        return _joined(self._each_shard(self._sample, network, rng))

    def adapt(self, network: ValueNetwork, hit_fraction: float, progress: float) -> None:
        """Pull harder if paths still fall short once the network has had time to learn."""
        if progress > 0.25:
            network.pull *= float(np.interp(hit_fraction, [0.2, 0.9, 0.97], [1.6, 1.15, 1.0]))


def _joined(outcomes) -> Outcome:
    return Outcome(np.concatenate([o.hits for o in outcomes]), np.concatenate([o.costs for o in outcomes]))
