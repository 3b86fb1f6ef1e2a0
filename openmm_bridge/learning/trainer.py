"""The online trainer: simulate under the current control, regress on the consistency targets, repeat."""

import copy
import math
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch

from openmm_bridge.arrays import Array, generator
from openmm_bridge.cores import both, limited_to, single_threaded_torch
from openmm_bridge.learning.adam import Adam, without_subnormals
from openmm_bridge.learning.schedule import Schedule
from openmm_bridge.store import Record, as_text, from_text, nest, part
from openmm_bridge.workers import Workplace

Network = TypeVar("Network", bound=torch.nn.Module)
Network_contra = TypeVar("Network_contra", bound=torch.nn.Module, contravariant=True)
CHECKPOINT_SECONDS = 2.0
LONGEST_GRADIENT = 10.0  # a longer one is shortened to this
_MOMENTS = ("exp_avg", "exp_avg_sq")
WANTED_HITS = 0.98  # below this, hits matter more than cost


@dataclass(frozen=True)
class Outcome:
    """How each path of a batch fared."""

    hits: Array
    costs: Array  # nats


@dataclass(frozen=True)
class Rollout:
    """Regression samples from one rollout: tensors of equal length, passed row by row to the problem's loss."""

    samples: tuple[torch.Tensor, ...]
    outcome: Outcome


class OverdrivenError(Exception):
    """A rollout's control was too strong to be simulated. Training ends with the best one so far."""


class Problem(Protocol[Network_contra]):
    """What the trainer needs to know. Anything that adapts during training is a buffer of the network."""

    def roll_out(self, network: Network_contra, rng: np.random.Generator, progress: float) -> Rollout: ...

    def loss(self, network: Network_contra, *samples: torch.Tensor) -> torch.Tensor: ...

    def review(self, network: Network_contra, rng: np.random.Generator) -> Outcome:
        """Run fresh paths as they will be sampled."""

    def adapt(self, network: Network_contra, hit_fraction: float, progress: float) -> None:
        """Respond to a review, such as by making the target more attractive after too few hits."""


@dataclass(frozen=True)
class Training(Generic[Network]):
    """The best control, and the figures of each round and review."""

    network: Network
    history: list[dict[str, Any]]  # round, hit_fraction, cost, skipped_steps, and loss: None if all were skipped
    reviews: list[dict[str, float]]  # round, hit_fraction, cost, cost_error, kept

    @property
    def kept(self) -> dict[str, float]:
        """The review of the control that was kept."""
        return [review for review in self.reviews if review["kept"]][-1]


def weights_of(network: torch.nn.Module) -> Record:
    return {name: value.detach().cpu().numpy().copy() for name, value in network.state_dict().items()}


def load_weights(network: torch.nn.Module, record: Record) -> None:
    network.load_state_dict({name: torch.as_tensor(value) for name, value in record.items()})


def figures(outcome: Outcome) -> dict[str, float]:
    return {
        "hit_fraction": float(outcome.hits.mean()),
        "cost": float(outcome.costs.mean()),
        "cost_error": float(outcome.costs.std() / math.sqrt(len(outcome.costs))),
    }


def _clearly_worse(new: dict[str, float], best: dict[str, float]) -> bool:
    """Later controls have seen more data, so one is passed over only for a loss beyond the noise."""
    if min(new["hit_fraction"], best["hit_fraction"]) < WANTED_HITS:
        return new["hit_fraction"] < best["hit_fraction"]
    return new["cost"] - best["cost"] > 3 * math.hypot(new["cost_error"], best["cost_error"])


class _Trainer(Generic[Network]):
    def __init__(self, problem: Problem[Network], network: Network, schedule: Schedule, seed: int) -> None:
        self.problem, self.schedule, self.seed = problem, schedule, seed
        self.current, self.averaged, self.best = (copy.deepcopy(network) for _ in range(3))
        for name, buffer in self.current.named_buffers(recurse=False):  # what adapts is the same for both
            setattr(self.averaged, name, buffer)
        self.optimizer = Adam(self.current, (0.9, 0.99), schedule.matrix_rate)
        self.history: list[dict[str, Any]] = []
        self.reviews: list[dict[str, float]] = []
        self.pending: tuple[torch.Tensor, ...] = ()  # the samples of the last rollout, if they are still to be learned

    @without_subnormals()
    def _descend(self, samples: tuple[torch.Tensor, ...], rng: np.random.Generator) -> list[float]:
        """Take a round's gradient steps, and return the loss of each that was finite."""
        schedule, device, losses = self.schedule, self.optimizer.vector.device, []
        learning_rate = schedule.rate(self.history)
        picks = rng.integers(len(samples[0]), size=schedule.gradient_steps * schedule.batch_size)
        drawn = (sample.index_select(0, torch.as_tensor(picks)).to(device) for sample in samples)
        for batch in zip(*(sample.split(schedule.batch_size) for sample in drawn), strict=True):
            loss = self.problem.loss(self.current, *batch)
            gradient = self.optimizer.gradient(loss)
            value, length = loss.item(), float(gradient.norm())
            if math.isfinite(value + length):
                self.optimizer.step(gradient * min(1, LONGEST_GRADIENT / (length + 1e-6)), learning_rate)
                losses.append(value)
        return losses

    def _steady_round(self, progress: float, rng: np.random.Generator) -> tuple[Rollout, list[float]]:
        """Roll out the averaged control, while the current one learns from the rollout before."""
        first, rolling, picking = rng.spawn(3)
        earlier = self.pending or self.problem.roll_out(self.averaged, first, progress).samples
        rollout, losses = both(
            partial(self.problem.roll_out, self.averaged, rolling, progress), partial(self._descend, earlier, picking)
        )
        self.pending = rollout.samples
        return rollout, losses

    def learn(self, index: int) -> None:
        schedule, rng = self.schedule, generator(self.seed, "training", index)
        if schedule.steady:
            rollout, losses = self._steady_round(schedule.progress(index), rng)
        else:
            rollout = self.problem.roll_out(self.current, rng, schedule.progress(index))
            losses = self._descend(rollout.samples, rng)
        with torch.no_grad():
            for mean, value in zip(self.averaged.parameters(), self.current.parameters(), strict=True):
                mean.lerp_(value, max(1 - schedule.averaging, 1 / (index + 1)))
        mean_loss = sum(losses) / len(losses) if losses else None
        skipped = schedule.gradient_steps - len(losses)
        self.history.append({"round": index, **figures(rollout.outcome), "loss": mean_loss, "skipped_steps": skipped})

    def review(self, index: int) -> None:
        new = figures(self.problem.review(self.averaged, generator(self.seed, "review", index)))
        kept = not self.reviews or not _clearly_worse(new, self.result().kept)
        if kept:
            self.best.load_state_dict(self.averaged.state_dict())
        self.problem.adapt(self.current, new["hit_fraction"], self.schedule.progress(index))
        self.reviews.append({"round": index, **new, "kept": kept})

    def result(self) -> Training[Network]:
        return Training(self.best, self.history, self.reviews)

    def save(self) -> Record:
        record = {"history": as_text(self.history), "reviews": as_text(self.reviews)}
        if len(self.history) < self.schedule.last_round(self.history):
            record |= nest("pending", {str(index): column.numpy() for index, column in enumerate(self.pending)})
        for name in ("current", "averaged", "best"):
            record |= nest(name, weights_of(getattr(self, name)))
        for index, moments in enumerate(self.optimizer.moments()):
            arrays = {name: value.cpu().numpy().copy() for name, value in zip(_MOMENTS, moments, strict=True)}
            record |= nest(f"adam{index}", arrays | {"step": self.optimizer.steps})
        return record

    def restore(self, record: Record) -> None:
        self.history, self.reviews = from_text(record["history"]), from_text(record["reviews"])
        self.pending = tuple(map(torch.from_numpy, part("pending", record).values()))
        for name in ("current", "averaged", "best"):
            load_weights(getattr(self, name), part(name, record))
        for index, moments in enumerate(self.optimizer.moments()):
            if stored := part(f"adam{index}", record):
                self.optimizer.steps = int(stored["step"])
                for name, moment in zip(_MOMENTS, moments, strict=True):
                    moment.copy_(torch.tensor(stored[name].ravel()))


def fit(
    problem: Problem[Network], network: Network, schedule: Schedule, seed: int, workplace: Workplace, checkpoint: str
) -> Training[Network]:
    """Train a copy of `network`, resuming from the stored record `checkpoint`, and return the best control seen."""
    trainer = _Trainer(problem, network, schedule, seed)
    if checkpoint in workplace.store:
        trainer.restore(workplace.store[checkpoint])
    saved = time.monotonic()
    with limited_to(workplace.threads), single_threaded_torch():
        if not trainer.reviews:
            trainer.review(0)
        while (done := len(trainer.history) + 1) <= schedule.last_round(trainer.history):
            try:
                trainer.learn(done - 1)
            except OverdrivenError:
                break
            last = schedule.last_round(trainer.history)
            if done == last or schedule.is_review(done):
                trainer.review(done)
            if done == last or time.monotonic() - saved > CHECKPOINT_SECONDS:
                workplace.store[checkpoint] = trainer.save()
                saved = time.monotonic()
            kept = trainer.result().kept
            remark = f"{kept['hit_fraction']:.0%} hits at {kept['cost']:.1f} nats"
            workplace.progress("Training", done, last, remark)
    return trainer.result()
