"""The exact transition-path ensemble and the rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from openmm_bridge.arrays import Array, generator
from openmm_bridge.control.molecular import Control
from openmm_bridge.control.sampling import ControlledPaths, sample
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.channels import Channel, find_channels
from openmm_bridge.kinetics.pilot import prepare
from openmm_bridge.kinetics.plan import Plan, run_batch
from openmm_bridge.kinetics.surface import Surface
from openmm_bridge.kinetics.tally import END, FLUX, START, Check, Estimate, Rate, Tally, grouped_mean
from openmm_bridge.paths import PathArrays, StoredPaths
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.store import Store, part
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

MIN_ROUNDS = 2  # the checks compare the run's halves
INDEPENDENT_SHARE = 0.5  # of the requested paths


class EnsembleNotConvergedError(NotConvergedError):
    """The ensemble failed a check, so it has no rate. `checks` holds them all."""

    def __init__(self, checks: list[Check]) -> None:
        super().__init__(next(check.advice for check in checks if not check.passed))
        self.checks = checks


@dataclass(frozen=True)
class Ensemble(StoredPaths):
    """Distinct, equal-weight paths of the uncontrolled dynamics, and what follows from them.

    Each path runs from its last frame in the start state to its first in the end state.
    """

    transition: Transition
    rate: Rate
    reverse_rate: Rate
    free_energy_difference: Estimate  # kJ/mol, of the end state's basin above the start state's
    mean_duration: Estimate  # ps
    effective_sample_size: float
    channels: list[Channel]
    durations: Array = field(repr=False)  # ps, of each path
    groups: Array = field(repr=False)  # paths of different groups are independent
    channel_of: Array = field(repr=False)
    surface: Surface = field(repr=False)
    checks: list[Check] = field(repr=False)
    history: list[tuple[int, Rate]] = field(repr=False)  # the rate after some numbers of batches
    shortfall: str | None  # what was asked for and not reached within the budget
    n_shots: int
    _plan: Plan = field(repr=False)
    _store: Store = field(repr=False)
    _names: list[str] = field(repr=False)
    _cap: float = field(repr=False)

    def __len__(self) -> int:
        return len(self.durations)

    def batches(self) -> Iterator[PathArrays]:
        for name in self._names:
            record = self._store[name]
            yield PathArrays.from_record(part("paths", record)).select(record["keys"] > self._cap)

    def committor(self, positions: Array) -> Array:
        """The learned chance that frames, (frame, atom, 3) in nm, reach the end state before the start state."""
        place = self._plan.place(self.transition.full_space.values(positions))
        return np.where(place.side == 0, expit(place.logit), place.side == 1)

    def transition_states(self, count: int = 10) -> list[Array]:
        """For each channel, up to `count` frames of different paths with a committor between 0.4 and 0.6."""
        found: list[list[Array]] = [[] for _ in self.channels]
        channels = iter(self.channel_of)
        for batch in self.batches():
            offsets = np.abs(self.committor(batch.x) - 0.5)
            for first, length, channel in zip(batch.first_frames, batch.n_frames, channels, strict=False):
                best = first + offsets[first : first + length].argmin()
                if offsets[best] < 0.1 and len(found[channel]) < count:
                    found[channel].append(batch.x[best].copy())
            if all(len(frames) == count for frames in found):
                break
        return [np.array(frames).reshape(-1, *self.transition.structures.shape[1:]) for frames in found]


def _effort_left(tally: Tally, settings: EnsembleSettings) -> tuple[float, str]:
    """The factor by which the run must still grow to meet the request, and where it stands."""
    error = tally.ratio(FLUX, START).standard_error
    paths, independent = len(tally.kept()["durations"]), tally.independent_paths()
    factor = max(
        (error / settings.precision) ** 2 if math.isfinite(error) else math.inf,
        settings.n_paths / max(paths, 1e-9),
        INDEPENDENT_SHARE * settings.n_paths / max(independent, 1e-9),
    )
    return factor, f"{paths} paths worth {independent:.0f}" + (f", error {error:.1%}" if math.isfinite(error) else "")


def _name(round_number: int, stream: int) -> str:
    return f"ensemble/{round_number:06d}-{stream:04d}"


def _run(plan: Plan, streams: list[Array], tally: Tally, seed: int, workplace: Workplace) -> list[str]:
    """Add rounds of one batch a stream until the request is met or the budget is spent. Returns the batches' names."""
    settings, store = tally.settings, workplace.store
    count = settings.streams * settings.walkers
    groups = np.split(np.arange(count) * settings.groups // count, settings.streams)
    most = max(MIN_ROUNDS, settings.budget // settings.streams)
    names: list[str] = []
    due, expected, remark = MIN_ROUNDS, MIN_ROUNDS, ""
    for done in range(1, most + 1):
        current = [_name(done, stream) for stream in range(settings.streams)]
        missing = [stream for stream, name in enumerate(current) if name not in store]
        tasks = [(plan, streams[k], groups[k], generator(seed, "ensemble", done, k), settings.cycles) for k in missing]
        for record, stream in zip(workplace.map(run_batch, tasks), missing, strict=True):
            store[current[stream]] = record
        batches = [store[name] for name in current]
        tally.add(batches)
        streams, names = [batch["state"] for batch in batches], names + current
        if done >= due:
            factor, remark = _effort_left(tally, settings)
            finished = factor <= 1 and all(check.passed for check in tally.checks())
            finished &= _name(done + 1, 0) not in store  # what an earlier request added is not dropped
            if finished or (tally.totals["stalled"][0] >= 20 and not tally.stall_check().passed):
                break
            expected = math.ceil(min(most, max(done + 1, done * factor)))
            due = max(done + 1, min(2 * done, int(0.9 * expected)))
        workplace.progress("Exact ensemble", done, max(expected, done + 1), remark)
    workplace.progress("Exact ensemble", 1, 1, remark)
    return names


def exact_ensemble(
    transition: Transition,
    control: Control | ControlledPaths,
    settings: EnsembleSettings | None = None,
    *,
    seed: int = 0,
    workplace: Workplace | None = None,
) -> Ensemble:
    """Sample the physical transition paths, starting from a control or from its paths.

    Raises NotConvergedError, saying what to change, if the run's own checks do not support a result.
    """
    settings, workplace = settings or EnsembleSettings(), workplace or Workplace()
    if isinstance(control, Control):
        control = sample(transition, control, min(256, settings.walkers), seed=seed, workplace=workplace)
    plan, streams = prepare(transition, control.first_batch(), settings, seed, workplace)
    tally = Tally(transition, settings, plan.cap)
    names = _run(plan, streams, tally, seed, workplace)
    if not all(check.passed for check in tally.checks()):
        raise EnsembleNotConvergedError(tally.checks())
    factor, remark = _effort_left(tally, settings)
    shortfall = f"The budget of {len(names)} batches ran out at {remark}. Raise max_batches in [ensemble] to go on."
    kept, balance, kt = tally.kept(), tally.ratio(END, START), transition.bath.kt
    durations, groups = kept["durations"], kept["path_groups"]
    channels, channel_of = find_channels(transition, kept["crossings"], durations, groups, settings.groups)
    marks = np.unique(np.linspace(1, len(tally.rounds), 20).astype(int)).tolist()
    history = [(rounds * settings.streams, tally.rate(START, rounds)) for rounds in marks]
    return Ensemble(
        transition=transition,
        rate=tally.rate(START),
        reverse_rate=tally.rate(END),
        free_energy_difference=Estimate(-kt * math.log(balance.value), kt * balance.standard_error),
        mean_duration=grouped_mean(durations, groups, settings.groups),
        effective_sample_size=tally.independent_paths(),
        channels=channels,
        durations=durations,
        groups=groups,
        channel_of=channel_of,
        surface=Surface.from_histograms(plan.ladders.coordinates, tally.totals["surface"]),
        checks=tally.checks(),
        history=[(batches, rate) for batches, rate in history if math.isfinite(rate.per_second)],
        shortfall=shortfall if factor > 1 else None,
        n_shots=int(tally.totals["n_shots"]),
        _plan=plan,
        _store=workplace.store,
        _names=names,
        _cap=tally.cap(),
    )
