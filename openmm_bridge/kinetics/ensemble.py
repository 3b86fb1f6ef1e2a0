"""The exact transition-path ensemble and the rate."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from openmm_bridge.arrays import Array
from openmm_bridge.cores import limited_to
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.kinetics.channels import Channel, find_channels
from openmm_bridge.kinetics.checks import Check, EnsembleNotConvergedError
from openmm_bridge.kinetics.estimators import Estimate, Rate, free_energy, grouped_mean
from openmm_bridge.kinetics.plan import Plan
from openmm_bridge.kinetics.rounds import run_rounds
from openmm_bridge.kinetics.seeding import Prior, known_variables
from openmm_bridge.kinetics.surface import Surface
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.paths import StoredPaths
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import END, START, Transition
from openmm_bridge.workers import Workplace


@dataclass(frozen=True)
class PathEnsemble(StoredPaths[Transition]):
    """Distinct, equal-weight paths of the uncontrolled dynamics, and what follows from them.

    Each path runs from its last frame in the start state to its first in the end state.
    """

    rate: Rate
    reverse_rate: Rate
    free_energy_difference: Estimate  # kJ/mol, of the end state's basin above the start state's
    mean_duration: Estimate  # ps
    effective_sample_size: float
    channels: list[Channel]
    durations: Array = field(repr=False)  # ps, of each path
    groups: Array = field(repr=False)  # paths of different groups are independent
    crossings: Array = field(repr=False)  # (path, variable), on the barrier
    channel_of: Array = field(repr=False)
    surface: Surface = field(repr=False)
    checks: list[Check] = field(repr=False)
    history: list[tuple[int, Rate]] = field(repr=False)  # the rate after some numbers of batches
    shortfall: str | None  # what was asked for and not reached within the budget
    n_shots: int
    transient: float  # ps of each walker's dynamics that were dropped
    hottest: float  # K, that walkers visited
    _plan: Plan = field(repr=False)

    def __len__(self) -> int:
        return len(self.durations)

    @property
    def bias(self) -> Bias:
        return self._plan.bias

    @property
    def symmetric(self) -> bool:
        """Whether a symmetry of the molecule exchanges the two states."""
        return self._plan.symmetric

    def committor(self, positions: Array) -> Array:
        """The learned chance that frames, (frame, atom, 3) in nm, reach the end state before the start state."""
        score = self._plan.score(positions)
        return np.where(score.labels == OUTSIDE, expit(score.logit), score.labels == END)

    def prior_for(self, transition: Transition) -> Prior | None:
        """What the pilot learned, if it stood on one level and `transition` asks the same question."""
        bias = self.bias
        own, other = (
            ([state.name for state in asked.states], [variable.name for variable in known_variables(asked)])
            for asked in (bias.transition, transition)
        )
        return Prior(bias.heights, bias.coordinate) if own == other and len(bias.levels) == 1 else None

    def transition_states(self, count: int = 10) -> list[Array]:
        """For each channel, up to `count` frames of different paths with a committor between 0.4 and 0.6."""
        found: list[list[Array]] = [[] for _ in self.channels]
        whole = self.with_solvent()
        channels = iter(self.channel_of[whole.rows])
        for batch in whole.batches():
            offsets = np.abs(self.committor(batch.x) - 0.5)
            for first, length, channel in zip(batch.first_frames, batch.n_frames, channels, strict=False):
                best = first + offsets[first : first + length].argmin()
                if offsets[best] < 0.1 and len(found[channel]) < count:
                    found[channel].append(batch.x[best].copy())
            if all(len(frames) == count for frames in found):
                break
        return [np.array(frames).reshape(-1, *self.transition.structures.shape[1:]) for frames in found]


def sample_ensemble(
    transition: Transition,
    seeds: Array,
    prior: Prior | None,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> PathEnsemble:
    """Sample the physical transition paths. `seeds` are frames on the way.

    Raises NotConvergedError, saying what to change, if the run's own checks do not support a result.
    """
    with limited_to(workplace.threads):
        run = run_rounds(transition, seeds, prior, settings, seed, workplace)
    if run.failure:
        raise EnsembleNotConvergedError(run.failure, run.checks)
    tally, kt = run.tally, transition.bath.kt
    kept, constant = tally.kept, tally.equilibrium_constant
    channels, channel_of = find_channels(transition, kept.crossings, kept.durations, kept.groups, tally.n_groups)
    marks = np.unique(np.linspace(1, len(tally), 20).astype(int)).tolist()
    history = [(rounds * settings.streams, tally[:rounds].rate()) for rounds in marks]
    return PathEnsemble(
        transition=transition,
        store=workplace.store,
        selection={name: batch.keys > tally.cap for name, batch in zip(run.names, tally.batches, strict=True)},
        rate=tally.rate(START, END),
        reverse_rate=tally.rate(END, START),
        free_energy_difference=free_energy(constant, kt),
        mean_duration=grouped_mean(kept.durations, kept.groups, tally.n_groups),
        effective_sample_size=tally.independent_paths,
        channels=channels,
        durations=kept.durations,
        groups=kept.groups,
        crossings=kept.crossings,
        channel_of=channel_of,
        surface=Surface.from_histograms(transition, tally.total("surface")),
        checks=run.checks,
        history=[(count, rate) for count, rate in history if math.isfinite(rate.per_second)],
        shortfall=run.shortfall,
        n_shots=int(tally.total("n_shots")),
        transient=run.dropped * tally.plan.batch_time,
        hottest=transition.bath.temperature / float(tally.plan.bias.scales.min()),
        _plan=tally.plan,
    )
