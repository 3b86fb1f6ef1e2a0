"""Training the control of a bridge."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from openmm_bridge.arrays import Array, generator
from openmm_bridge.cores import single_threaded_torch
from openmm_bridge.errors import UnstableDynamicsError
from openmm_bridge.learning.rollout import simulate
from openmm_bridge.learning.schedule import Schedule
from openmm_bridge.learning.trainer import Outcome, Rollout, fit
from openmm_bridge.sde.bridge import Bridge
from openmm_bridge.sde.consistency import consistency_targets
from openmm_bridge.sde.control import Control
from openmm_bridge.sde.model import Noise
from openmm_bridge.sde.network import ControlNetwork
from openmm_bridge.sde.process import ControlledProcess, arrival_costs
from openmm_bridge.sde.settings import Settings
from openmm_bridge.store import digest
from openmm_bridge.workers import Workplace

REVIEW_PATHS = 256
PILOT_PATHS = 128
FEWEST_STEPS = 64  # that a training path is thinned to


@dataclass(frozen=True)
class BridgeProblem:
    """A bridge, as the trainer sees it."""

    bridge: Bridge
    settings: Settings
    times: Array  # of the training paths

    def roll_out(self, network: ControlNetwork, rng: np.random.Generator, progress: float) -> Rollout:
        control = Control(self.bridge, network)
        process = ControlledProcess(control, self.times, record=True)
        steps, log_weights = [], np.zeros(self.settings.paths)
        for origins, step in simulate(process, process.starts(self.settings.paths), rng):
            steps.append(step)
            log_weights[origins] += step.log_weight
        targets = consistency_targets(control, self.times, steps, self.settings, rng)
        size = targets.change.square().mean(dim=1, keepdim=True).sqrt()
        sound = size[:, 0].isfinite()
        if not sound.any():
            raise UnstableDynamicsError("The drift or the diffusion has no finite derivative near the start.")
        # Far from the solution a full step overshoots, so no target is further away than the control's own size.
        wanted = targets.learned + targets.change * (network.strength / size).clamp(max=1.0)
        samples = (targets.t, targets.x, targets.pull, targets.sigma, wanted)
        return Rollout(tuple(sample[sound] for sample in samples), _outcome(log_weights))

    def loss(self, network: ControlNetwork, *samples: Tensor) -> Tensor:
        t, x, pull, sigma, wanted = samples
        return torch.nn.functional.mse_loss(network(t, x, pull, Noise(sigma)), wanted) / network.strength**2

    def review(self, network: ControlNetwork, rng: np.random.Generator) -> Outcome:
        process = ControlledProcess(Control(self.bridge, network), self.bridge.times)
        return _outcome(process.run(REVIEW_PATHS, rng)[1].sum(axis=1))

    def adapt(self, network: ControlNetwork, hit_fraction: float, progress: float) -> None:
        """The guide already takes every path that is not lost to the target, so there is nothing to strengthen."""


def _outcome(log_weights: Array) -> Outcome:
    """The costs already count lost paths, so controls are compared by cost alone."""
    costs = arrival_costs(log_weights)
    return Outcome(np.ones(len(costs), bool), costs) if len(costs) else Outcome(np.zeros(1, bool), np.zeros(1))


def _fit_to_pilot(control: Control, rng: np.random.Generator) -> float:
    """Scale the network to paths under the bare guide, and return the drift's fastest rate along them."""
    bridge, network = control.bridge, control.network
    paths, log_weights = ControlledProcess(control, bridge.times).run(PILOT_PATHS, rng)
    arrived = np.isfinite(log_weights.sum(axis=1))
    if not arrived.any():
        raise UnstableDynamicsError(
            "No path reaches the target: on the way, the drift or the diffusion stops being finite, or the diffusion "
            "becomes singular. Check where they are defined, and raise steps if the drift is stiff."
        )
    moments = rng.integers(bridge.steps, size=2048)
    t = torch.from_numpy(bridge.times[moments])[:, None]
    x = torch.from_numpy(paths[rng.choice(np.flatnonzero(arrived), len(moments)), moments])
    with torch.no_grad():
        here = control.steer(t, x)
        network.center.copy_(x.mean(dim=0))
        network.length.copy_(x.std(dim=0).maximum(0.5 * network.reach))
        network.strength.clamp_(min=float(here.pull.square().mean(dim=1).sqrt().quantile(0.75)))
    nudges = 1e-2 * network.reach.min() * torch.nn.functional.normalize(torch.from_numpy(rng.standard_normal(x.shape)))
    return float(bridge.sde.stiffness(t, x, nudges).quantile(0.99))


def _training_times(bridge: Bridge, stride: int) -> Array:
    """Every `stride`-th time, closing in to every time near the horizon, where the control changes fastest."""
    left = [bridge.steps]
    while left[-1]:
        left.append(left[-1] - min(stride, max(1, left[-1] // 4)))
    return bridge.times[bridge.steps - np.array(left)]


def train(
    bridge: Bridge, settings: Settings | None = None, *, seed: int = 0, workplace: Workplace | None = None
) -> Control:
    """Learn the control of `bridge`, or with `rounds=0` return the bare guide.

    Training resumes from the checkpoint in the workplace's store.
    """
    settings = settings or Settings()
    network = ControlNetwork(bridge, settings, generator(seed, "network"))
    with single_threaded_torch():
        rate = _fit_to_pilot(Control(bridge, network), generator(seed, "pilot"))
    stride = settings.stride
    if stride is None:  # only the probe's targets are free of the time step's error
        stable = math.floor(1 / max(rate * bridge.timestep, 1e-9))
        stride = max(1, min(stable, bridge.steps // FEWEST_STEPS)) if settings.stick_the_landing else 1
    schedule = Schedule(
        settings.rounds, settings.gradient_steps, settings.batch_size, settings.learning_rate, averaging=0.7, reviews=4
    )
    problem = BridgeProblem(bridge, settings, _training_times(bridge, stride))
    checkpoint = f"training-{digest(bridge.work_key(), settings.model_dump_json(), seed)}/training"
    training = fit(problem, network, schedule, seed, workplace or Workplace(), checkpoint)
    return Control(bridge, training.network, training.history, training.reviews)
