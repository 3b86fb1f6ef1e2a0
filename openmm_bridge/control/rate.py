"""A second, independent rate: that of the controlled paths themselves, where friction makes their weights useful.

From equilibrium in the start state, first arrivals come at the constant rate k once a path has had time to cross. So

    k = Σ_channels E[w · 1(arrives in the window, by this channel)] / length of the window,

where each channel's paths are steered through it, and the window is where they usually arrive.
"""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from openmm_bridge.arrays import Array, generator
from openmm_bridge.control.molecular import FRAMES_HELD, Control, Steered
from openmm_bridge.control.sampling import ControlledPaths, batch_folder
from openmm_bridge.cores import limited_to, single_threaded_torch
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.estimators import Rate
from openmm_bridge.learning.forecast import fit_forecasts, resampled
from openmm_bridge.settings import SamplingSettings
from openmm_bridge.store import Record
from openmm_bridge.transition import START
from openmm_bridge.workers import Workplace

WIDEST_SPREAD = 6.0  # nats, of the hits' log-weights. Resampling does not mend more
STARTS, COPIES = 128, 4  # equilibrium draws of a group, and paths from each for each channel
PILOT_COPIES = 16
FEWEST_FITTED = 300  # paths of a pilot
CHECKPOINT_HOLDS = 4
WINDOW = (0.15, 0.85)  # quantiles of the times of arrival
GROUPS, MOST_GROUPS = 16, 64
KEPT = 64  # trails of arrivals, for each group and channel
WANTED_ERROR, WORST_ERROR = 0.07, 0.15
SKEW = 0.08  # rare heavy groups hold part of the mean, so a usual run falls short by about this, unseen
HEAVIEST = 4.0  # times the mean, that one group may give
MOST_ARRIVED = 0.05  # of the physical paths within the horizon. With more, the start state is drained
SETTLING = 2.5  # durations of a crossing, that must pass before the window


@dataclass(frozen=True)
class Trails:
    """The variables along paths of one length. Weighted, they are the physical paths from the start state."""

    values: Array  # (path, frame, variable). An arrival stays where it is
    arrived: Array  # (path, frame)
    weights: Array  # whose mean is one
    interval: float  # ps


@dataclass(frozen=True)
class ControlledRate(Rate):
    """A rate, and the paths that it was counted on."""

    trails: Trails = field(kw_only=True, repr=False)


@dataclass(frozen=True)
class _Aim:
    """What a channel's pilot found. Times are in frames, and the window holds its last but not its first."""

    channel: int
    window: tuple[int, float] = (0, math.inf)
    forecasts: dict[int, Array] = field(default_factory=dict)  # by the index of the hold


@dataclass(frozen=True)
class _Arrivals:
    """Of the paths that arrived in the window by their own channel."""

    origins: Array
    log_weights: Array
    times: Array
    durations: Array  # since the last frame in the start state
    trails: Array  # (path, hold, variable), which mean nothing after the hold of arrival


def _features(control: Control, index: int, state: Array, channel: int) -> Array:
    push = control.push(control.time_left(index), state[:, 0], state[:, 1], channel)
    given = torch.full((len(state),), push.left), torch.full((len(state),), channel)
    with torch.no_grad():
        hidden = control.network.hidden(*given, torch.from_numpy(push.modes.values), torch.from_numpy(push.momenta))
    return np.column_stack([hidden.numpy(), np.ones(len(state))])


def _run(
    control: Control,
    aim: _Aim,
    state: Array,
    rng: np.random.Generator,
    seen: dict[int, tuple[Array, ...]] | None = None,
) -> _Arrivals:
    """Steer a group through one channel. `seen` gets each checkpoint's origins, log-weights and features."""
    transition, count, found = control.transition, len(state), []
    origins, log_weights, last_home = np.arange(count), np.zeros(count), np.zeros(count, int)
    gate_distances = np.full((count, len(control.shares)), np.inf)
    trails = np.repeat(transition.space.values(state[:, 0])[:, None], control.n_holds + 1, axis=1)
    for index in range(math.ceil(min(control.n_holds, aim.window[1] / FRAMES_HELD))):
        step = Steered(control, np.full(len(state), aim.channel)).step(index, state, rng)
        values, log_weights = transition.space.values(step.frames[:, :, 0]), log_weights + step.log_weight
        gate_distances = np.minimum(gate_distances, control.gate_distances(values).min(0))
        trails[:, index + 1] = values[-1]
        frames = FRAMES_HELD * index + 1 + np.arange(FRAMES_HELD)[:, None]
        last_home = np.maximum(last_home, (frames * transition.regions[START].contains(values)).max(0))
        times = frames[transition.regions[1].contains(values).argmax(0), 0]
        counted = step.memo & (gate_distances.argmin(1) == aim.channel)
        counted &= (aim.window[0] < times) & (times <= aim.window[1])
        found.append([column[counted] for column in (origins, log_weights, times, times - last_home, trails)])

        rows = step.survivors
        if rows is None or not len(rows):
            break
        log_weights = log_weights[rows]
        if seen is not None and (index + 1) % CHECKPOINT_HOLDS == 0:
            features = _features(control, index + 1, step.frames[-1, rows], aim.channel)
            seen[index + 1] = origins[rows], log_weights, features
        if index + 1 in aim.forecasts:
            ahead = _features(control, index + 1, step.frames[-1, rows], aim.channel) @ aim.forecasts[index + 1]
            parents, log_weights = resampled(log_weights, ahead, rng)
            rows = rows if parents is None else rows[parents]
        state, origins, last_home, gate_distances, trails = (
            each[rows] for each in (step.frames[-1], origins, last_home, gate_distances, trails)
        )
    return _Arrivals(*map(np.concatenate, zip(*found, strict=True)))


def _pilot(control: Control, channel: int, starts: Array, rng: np.random.Generator) -> _Aim:
    seen: dict[int, tuple[Array, ...]] = {}
    arrivals = _run(control, _Aim(channel), np.repeat(starts, PILOT_COPIES, axis=0), rng, seen)
    if len(arrivals.times) < FEWEST_FITTED:
        raise NotConvergedError(f"Too few controlled paths arrive by channel {channel} to give a rate.")
    first, last = np.quantile(arrivals.times, WINDOW).astype(int).tolist()
    inside = (first <= arrivals.times) & (arrivals.times <= last)
    checkpoints = [index for index in seen if FRAMES_HELD * index < first]
    if not checkpoints:
        raise NotConvergedError("Controlled paths arrive too soon to give a rate. Set a longer horizon.")
    rows = {index: np.searchsorted(seen[index][0], arrivals.origins[inside]) for index in checkpoints}
    ahead = np.column_stack([seen[n][1][rows[n]] - arrivals.log_weights[inside] for n in checkpoints])
    return _Aim(channel, (first - 1, last), fit_forecasts(checkpoints, lambda n: seen[n][2][rows[n]], ahead))


def _arriving(arrivals: _Arrivals, fluxes: Array, holds: int, rng: np.random.Generator) -> Record:
    """Some arrivals, moved to random times within so many holds. Their flux is steady, so any time is as likely."""
    rows = rng.choice(len(fluxes), KEPT, p=fluxes / fluxes.sum()) if fluxes.any() else np.zeros(0, int)
    old, new = -(-arrivals.times[rows, None] // FRAMES_HELD), rng.integers(1, holds + 1, (len(rows), 1))
    times = np.arange(holds + 1)
    return {
        "values": arrivals.trails[rows[:, None], old - new + np.minimum(times, new)],
        "arrived": times >= new,
        "fluxes": np.full(len(rows), fluxes.sum() / KEPT),
    }


def _staying(control: Control, starts: Array, holds: int, rng: np.random.Generator) -> Array:
    """The values at each hold, of the uncontrolled paths that do not arrive within so many."""
    transition, x, v = control.transition, starts[:, 0].copy(), starts[:, 1].copy()
    frames = transition.engine.advance(x, v, rng, transition.frame_steps, frames=FRAMES_HELD * holds).x
    values = transition.space.values(np.concatenate([starts[None, :, 0], frames]))
    return values[::FRAMES_HELD, ~transition.regions[1].contains(values).any(0)].swapaxes(0, 1)


def _group(control: Control, aims: list[_Aim], equilibration: int, rng: np.random.Generator) -> Record:
    """One independent estimate. Its `sums` are the rate per ps, and that times the share of the wait spent crossing."""
    draws = draw_starts(control.transition, STARTS, rng, equilibration)
    starts, holds = np.repeat(draws, COPIES, axis=0), min(aim.window[0] for aim in aims) // FRAMES_HELD
    sums, arriving = np.zeros(2), []
    for aim in aims:
        arrivals, length = _run(control, aim, starts, rng), aim.window[1] - aim.window[0]
        fluxes = np.exp(arrivals.log_weights) / (len(starts) * length * control.transition.frame_interval)
        sums += fluxes.sum(), fluxes @ (arrivals.durations / arrivals.times)
        arriving.append(_arriving(arrivals, fluxes, holds, rng))
    return {"sums": sums, "staying": _staying(control, draws, holds, rng), **_joined(arriving)}


def _joined(records: list[Record]) -> Record:
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


def _trails(groups: Record, count: int, hold: float) -> Trails:
    staying, n_arriving = groups["staying"], len(groups["fluxes"])
    chances = groups["fluxes"] / count * (staying.shape[1] - 1) * hold
    return Trails(
        values=np.concatenate([groups["values"], staying]),
        arrived=np.pad(groups["arrived"], ((0, len(staying)), (0, 0))),
        weights=np.append(chances, np.full(len(staying), (1 - chances.sum()) / len(staying)))
        * (n_arriving + len(staying)),
        interval=hold,
    )


def _check_hope(control: Control, paths: ControlledPaths) -> None:
    """Refuse at once a control whose channels are not known, or whose weights are beyond help."""
    if control.gates is None or control.transition.in_solvent:  # a box's are only those of implicit solvent
        raise NotConvergedError("The control's channels are not known, so its paths give no rate.")
    if (astray := control.gates.astray.sum()) > 2 * WORST_ERROR:
        raise NotConvergedError(f"The control's channels miss {astray:.0%} of the flux, so its paths give no rate.")
    hits = paths.log_weights[paths.reactive]
    if len(hits) < 2 or hits.std() > WIDEST_SPREAD:
        raise NotConvergedError(
            "The controlled paths' weights are too uneven to give a rate, as is usual below a friction of 10 /ps."
        )


def controlled_rate(
    control: Control,
    paths: ControlledPaths,
    settings: SamplingSettings | None = None,
    *,
    seed: int = 0,
    workplace: Workplace | None = None,
) -> ControlledRate:
    """The rate from resampling new paths under the control that gave `paths`.

    Raises NotConvergedError if their own diagnostics do not support it.
    """
    _check_hope(control, paths)
    settings, workplace = settings or SamplingSettings(), workplace or Workplace()
    rng, folder = generator(seed, "resampling"), batch_folder(control, settings, seed) + "-resampled"
    with limited_to(workplace.threads), single_threaded_torch():
        starts = draw_starts(control.transition, STARTS, rng, settings.equilibration)
    tasks = [(control, channel, starts, child) for channel, child in enumerate(rng.spawn(len(control.shares)))]
    aims = list(workplace.map(_pilot, tasks, local=True))

    def arguments(index: int) -> tuple[object, ...]:
        return control, aims, settings.equilibration, generator(seed, "resampled", index)

    for count in range(GROUPS, MOST_GROUPS + 1, GROUPS):
        groups = {f"{folder}/{index:06d}": partial(arguments, index) for index in range(count)}
        workplace.complete("The control's own rate", _group, groups)
        found = _joined([workplace.store[name] for name in groups])
        rates, crossing = found["sums"].reshape(-1, 2).T
        error = rates.std(ddof=1) / math.sqrt(count) / max(rates.mean(), 1e-300)
        if error < WANTED_ERROR or error * math.sqrt(count / MOST_GROUPS) > WORST_ERROR:
            break
    # Steered paths seldom go where no gate is, so that share of the flux may be missed. The interval covers it.
    error = math.hypot(error, SKEW, control.gates.astray.sum() / 2 if control.gates else 0)
    if error > WORST_ERROR or rates.max() >= HEAVIEST * math.sqrt(count / GROUPS) * rates.mean():
        raise NotConvergedError("Even resampled, a few controlled paths carry the weight, so they give no rate.")
    if rates.mean() * control.horizon > MOST_ARRIVED:
        raise NotConvergedError("The transition is not rare within the horizon, so controlled paths give no rate.")
    if SETTLING * crossing.sum() > rates.sum():
        raise NotConvergedError("Crossing takes up too much of the horizon to give a rate. Set a longer one.")
    per_second = 1e12 * float(rates.mean())
    return ControlledRate(per_second, per_second * error, count, trails=_trails(found, count, control.hold))
