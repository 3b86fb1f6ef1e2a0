"""Consistency targets for a molecule's control.

Paths run to the aimed time of arrival, where V is −penalty × the distance left to the end structure. The backward sweep
runs in Cartesian space: the network's gradient is lifted into it along the soft modes, and the targets are projected
back on them. A costate is a (position, velocity) pair shaped (2, path, atom, 3).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from openmm_bridge.arrays import Array
from openmm_bridge.control import kernels
from openmm_bridge.control.molecular import Control, Steered
from openmm_bridge.control.route import Route
from openmm_bridge.errors import UnstableDynamicsError
from openmm_bridge.learning.network import ValueNetwork
from openmm_bridge.learning.rollout import Step, simulate, sweep
from openmm_bridge.learning.trainer import Outcome, OverdrivenError, Rollout
from openmm_bridge.variables.soft import Modes

MEMORY = 0.1  # ps that a target looks ahead. Longer is noisier; shorter sees the stiffness of an unrelaxed twist
LEVER = 0.04  # ps: an error in the position's costate counts as what it does to the momentum's in this time
ROUNDING = 1.1  # the penalty turns quadratic within this distance, since the last stretch runs downhill unaided
FREE_SHARE = 0.1  # of the penalty, in the end, for a variable that the end state leaves free
TOLERATED_MISS = 0.3  # widths, by which a channel's hits may pass beside its gate on average
STRAYING_GAIN, STRAYING_RANGE = 0.2, (1.0, 10.0)
NO_HITS = 0.02
PENALTY_STEPS = {0.2: 1.6, 0.88: 1.2, 0.965: 1.05, 0.985: 0.97, 1.0: 0.8}  # its factor, by the share of hits
SMALL_COST = 30.0  # nats/ps: errors in a weaker control than this are no longer measured against its size


@dataclass(frozen=True)
class _Recorded:
    """Paths that run to the aimed time of arrival, keeping what the sweep needs."""

    control: Control
    channels: Array

    @property
    def n_steps(self) -> int:
        return self.control.n_aimed

    def step(self, index: int, state: Array, rng: np.random.Generator) -> Step:
        control, x, v = self.control, state[:, 0].copy(), state[:, 1].copy()
        push = control.push(control.time_left(index), x, v, self.channels)
        segment = control.transition.engine.advance(x, v, rng, control.hold_steps, shift=push.shift, record=True)
        return Step(np.stack([segment.x, segment.v], 2), segment.log_weight, memo=(push, segment.tape))


def tried(control: Control, starts: Array, rng: np.random.Generator) -> Outcome:
    """How a path from each start fares, as it would be sampled."""
    hits, costs = np.zeros(len(starts), bool), np.zeros(len(starts))
    for paths, step in simulate(Steered(control, control.draw_channels(len(starts), rng)), starts, rng):
        hits[paths] = step.memo
        costs[paths] -= step.log_weight
    return Outcome(hits, costs)


def _adapt_straying(network: ValueNetwork, channels: Array, misses: Array) -> None:
    """Seek the least charge that keeps each channel's hits in it."""
    for channel in np.unique(channels):
        typical = np.abs(misses[channels == channel].mean(0)).max()
        network.straying[channel] *= math.exp(STRAYING_GAIN * min(typical - TOLERATED_MISS, 1))
    network.straying.clamp_(*STRAYING_RANGE)


@dataclass(frozen=True)
class MolecularProblem:
    """Training of `control`'s network from the equilibrium states `starts`, along `route`."""

    control: Control
    route: Route
    starts: Array  # (draw, 2, atom, 3)
    paths: int  # in a rollout

    def _terminal(self, values: Array, channels: Array, progress: float) -> Array:
        """Minus the gradient, by the user's variables, of the distance that is left."""
        region, lengths = self.control.transition.regions[1], self.control.transition.lengths
        # Free variables pick the channel early on, and would then only add to the cost.
        shares = np.full(len(lengths), np.interp(progress, [0, 0.5], [1, FREE_SHARE]))
        shares[list(region.bounds)] = 1
        scaled = self.route.remaining(values, channels) * shares / lengths
        slope = scaled * shares / lengths / np.sqrt(np.square(scaled).sum(1, keepdims=True) + ROUNDING**2)
        return np.pad(slope, ((0, 0), (0, values.shape[1] - len(lengths))))

    def roll_out(self, network: ValueNetwork, rng: np.random.Generator, progress: float) -> Rollout:
        control, start = replace(self.control, network=network), rng.permutation(self.starts)[: self.paths]
        transition, root_kt = control.transition, math.sqrt(control.transition.bath.kt)
        # Minor channels get more than their share of the training.
        channels = rng.choice(len(control.shares), len(start), p=(control.shares + 1 / len(control.shares)) / 2)
        try:
            solute, steps = control.solute, [step for _, step in simulate(_Recorded(control, channels), start, rng)]
        except UnstableDynamicsError as error:
            raise OverdrivenError if progress else error from None
        pushes, tapes = zip(*(step.memo for step in steps), strict=True)
        last = control.directions.modes(steps[-1].frames[-1, :, 0])
        values = np.array([*(push.modes.values for push in pushes), last.values])
        going = ~np.maximum.accumulate(transition.regions[1].contains(values))  # (step, path)

        def lift(n: int, modes: Modes, by_values: Array, by_momenta: Array) -> Array:
            slopes = (np.where(going[n, :, None], part, 0).astype(np.float32) for part in (by_values, by_momenta))
            return kernels.lift(solute, modes.basis, modes.slopes, *slopes, root_kt, start.shape[2])

        penalty, rho = float(control.network.penalty), math.exp(-control.hold / MEMORY)
        terminal = penalty * self._terminal(last.values, channels, progress)
        # The sweep takes the network's gradient in the share 1 − ρ, and a running charge counts in full.
        charges = (
            penalty * control.network.straying.cpu().numpy()[channels, None] * self.route.toward_gate(values, channels)
        )
        charges = np.pad(charges * control.hold / (1 - rho), ((0, 0), (0, 0), (0, values.shape[2] - charges.shape[2])))
        targets = np.empty((2, len(steps), *last.values.shape), np.float32)
        for n, costate in sweep(
            lift(-1, last, terminal, 0 * terminal),
            len(steps),
            lambda n, costate: np.array(transition.engine.pull_back(tapes[n], *costate), np.float32),
            lambda n: lift(n, pushes[n].modes, pushes[n].by_values + charges[n], pushes[n].by_momenta),
            lambda n: rho,
        ):
            for half, vectors in enumerate(costate):
                targets[half, n] = kernels.components(
                    pushes[n].modes.basis, solute.places, vectors, solute.inverse_root_masses, root_kt
                )
        left = np.repeat(np.array([[push.left] for push in pushes], np.float32), len(start), axis=1)
        momenta, slopes = np.array([push.momenta for push in pushes]), np.array([push.modes.slopes for push in pushes])
        columns: list[Array] = [
            left,
            np.broadcast_to(channels, left.shape),
            values[:-1],
            momenta,
            slopes * root_kt,
            *targets,
        ]
        costs = -(np.stack([step.log_weight for step in steps]) * going[:-1]).sum(0)
        hits = ~going[-1]
        _adapt_straying(network, channels[hits], self.route.misses(values, channels)[hits])
        return Rollout(tuple(torch.from_numpy(column[going[:-1]]) for column in columns), Outcome(hits, costs))

    def loss(self, network: ValueNetwork, *samples: torch.Tensor) -> torch.Tensor:
        """A Huber loss relative to the control's size: near the barrier, a few targets are enormous."""
        left, channels, values, momenta, speeds, position_target, momentum_target = samples
        by_values, by_momenta = network.gradient(left, channels, values, momenta)
        guess = torch.cat([LEVER * (by_values[:, :, None] * speeds).sum(1), by_momenta], 1)
        error = guess - torch.cat([LEVER * position_target, momentum_target], 1)
        size = guess.detach().square().sum(1) + SMALL_COST / self.control.transition.bath.friction
        return (error.square().sum(1) / size + 1).sqrt().mean()

    def review(self, network: ValueNetwork, rng: np.random.Generator) -> Outcome:
        return tried(replace(self.control, network=network), self.starts, rng)

    def adapt(self, network: ValueNetwork, hit_fraction: float, progress: float) -> None:
        """Seek the least penalty under which nearly all paths arrive, once the network has had time to learn."""
        if progress > (0.25 if hit_fraction > NO_HITS else 0.1):
            network.penalty *= float(np.interp(hit_fraction, list(PENALTY_STEPS), list(PENALTY_STEPS.values())))
