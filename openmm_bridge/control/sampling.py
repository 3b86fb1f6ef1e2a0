"""Controlled paths: every attempt under a control, with its weight."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.control.molecular import Control, Steered
from openmm_bridge.dynamics.adapter import confirm_on
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.kinetics.seeding import Prior
from openmm_bridge.learning.rollout import simulate
from openmm_bridge.learning.trainer import weights_of
from openmm_bridge.learning.weights import Weights
from openmm_bridge.paths import PathArrays, StoredPaths, stored_paths
from openmm_bridge.settings import SamplingSettings
from openmm_bridge.store import Record, digest
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

CHECKED_FRAMES = 12


@dataclass(frozen=True)
class ControlledPaths(StoredPaths[Transition]):
    """Paths from equilibrium in the start state, each ending once it hits the end state or at the horizon.

    They show how the transition can go, and are not the physical ensemble.
    """

    survey: Array | None = field(repr=False)  # of their control
    log_weights: Array = field(repr=False)  # log of physical over controlled path density
    reactive: Array = field(repr=False)

    def __len__(self) -> int:
        return len(self.reactive)

    @property
    def hit_fraction(self) -> float:
        return float(self.reactive.mean())

    @property
    def mean_cost(self) -> float:
        """The mean of −log weight, in nats."""
        return -float(self.log_weights.mean())

    @property
    def effective_sample_size(self) -> float:
        """How many physical transitions the weighted hits are worth."""
        return Weights(self.log_weights[self.reactive]).effective_sample_size

    def prior_for(self, transition: Transition) -> Prior | None:
        """The free energies that training found."""
        return None if self.survey is None else Prior(self.survey)

    def frame_log_weights(self) -> Iterator[Array]:
        """For each batch, the log-weight gathered up to each frame: NaN at frames within a hold of the control."""
        for name, batch in zip(self.selection, self.batches(), strict=True):
            yield self.store[name]["running"][: len(batch.time)]


def controlled_batch(control: Control, count: int, settings: SamplingSettings, rng: np.random.Generator) -> Record:
    """Run one batch from its own equilibrium draws."""
    transition = control.transition
    start = draw_starts(transition, count, rng, settings.equilibration)
    owners, states, running = [np.arange(count)], [start], [np.zeros(count)]
    log_weights, reactive = np.zeros(count), np.zeros(count, bool)
    channels = control.draw_channels(count, rng)
    for paths, step in simulate(Steered(control, channels), start, rng):
        log_weights[paths] += step.log_weight
        reactive[paths] = step.memo
        owners += [paths] * len(step.frames)
        states += list(step.frames.astype(np.float32, copy=False))
        running += [np.full(len(paths), np.nan)] * (len(step.frames) - 1) + [log_weights[paths]]
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    time = np.repeat(np.arange(len(owners)) * transition.frame_interval, [len(paths) for paths in owners])
    x, v = (np.concatenate([state[:, half] for state in states])[order] for half in range(2))
    return {
        "log_weights": log_weights,
        "reactive": reactive,
        "running": np.concatenate(running)[order],
        **stored_paths(PathArrays(x, v, time[order], np.bincount(owner)), transition, settings.keep_solvent),
    }


def _frames_on_the_way(transition: Transition, paths: PathArrays) -> Array:
    """A few frames, as far apart as can be in the variables that define the states. So some lie on the barrier."""
    points = (transition.space.values(paths.x) / transition.lengths)[:, transition.limited]
    rows, gaps = [], np.full(len(points), np.inf)
    for _ in range(CHECKED_FRAMES):
        rows.append(gaps.argmax())
        gaps = np.minimum(gaps, np.linalg.norm(points - points[rows[-1]], axis=1))
    return paths.x[rows]


def _batch_size(control: Control, settings: SamplingSettings) -> int:
    transition = control.transition
    return settings.batch_for(24 * transition.system.getNumParticles() * control.horizon / transition.frame_interval)


def batch_folder(control: Control, settings: SamplingSettings, seed: int) -> str:
    """Where a store keeps the batches of this control, these settings and this seed."""
    steered = control.transition.work_key(), weights_of(control.network), control.horizon, control.retries
    drawn = control.shares.tolist(), _batch_size(control, settings), settings.equilibration, settings.keep_solvent, seed
    return "controlled-" + digest(*steered, *drawn)


def sample(
    transition: Transition,
    control: Control,
    n_paths: int | None = None,
    settings: SamplingSettings | None = None,
    *,
    seed: int = 0,
    workplace: Workplace | None = None,
) -> ControlledPaths:
    """Draw `n_paths` controlled paths. With one seed, a larger request begins with the paths of a smaller one."""
    settings, workplace = (settings or SamplingSettings()).sized(transition.in_solvent), workplace or Workplace()
    n_paths = settings.n_paths if n_paths is None else SamplingSettings(n_paths=n_paths).n_paths
    control = Control.from_record(control.to_record(), transition)  # checks that they belong together
    count, folder = _batch_size(control, settings), batch_folder(control, settings, seed)
    names = [f"{folder}/{index:06d}" for index in range(math.ceil(n_paths / count))]

    def arguments(index: int) -> tuple[Control, int, SamplingSettings, np.random.Generator]:
        return control, count, settings, generator(seed, "controlled", index)

    workplace.complete("Controlled paths", controlled_batch, {n: partial(arguments, i) for i, n in enumerate(names)})
    records = (workplace.store[name] for name in names)
    columns = zip(*((record["log_weights"], record["reactive"]) for record in records), strict=True)
    log_weights, reactive = (np.concatenate(column)[:n_paths] for column in columns)
    selection = {name: index * count + np.arange(count) < n_paths for index, name in enumerate(names)}
    paths = ControlledPaths(control.transition, workplace.store, selection, control.survey, log_weights, reactive)
    confirm_on(transition.engine, transition.system, _frames_on_the_way(transition, paths.with_solvent().first_batch()))
    return paths
