"""Plain dynamics onward from the ends of exact paths. What follows an exact path is exact too."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.kinetics.channels import find_channels
from openmm_bridge.kinetics.ensemble import PathEnsemble
from openmm_bridge.kinetics.estimators import grouped_mean
from openmm_bridge.kinetics.ongoing import Ongoing
from openmm_bridge.kinetics.surface import Surface
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.paths import PathArrays
from openmm_bridge.store import Record, digest, nest, part
from openmm_bridge.transition import END, Transition
from openmm_bridge.workers import Workplace

FRAMES_OF_A_STAY = 30  # that are stored
LONGEST_STAYS = 20  # after which a path is given up


@dataclass(frozen=True)
class Followed:
    """Each replica's last state, or OUTSIDE, its frames until then, and those that were kept."""

    labels: Array
    lengths: Array
    kept: PathArrays


def follow(
    transition: Transition, x: Array, v: Array, home: int, max_frames: int, rng: np.random.Generator, stride: int = 0
) -> Followed:
    """Run until each replica enters a state other than `home`. Every `stride`-th frame and the last is kept."""
    count, runs = len(x), Ongoing(transition, x, v, rng, max_frames)
    labels, lengths = np.full(count, OUTSIDE), np.zeros(count, int)
    kept = [(lengths[:0], lengths[:0], x[:0], v[:0])]
    for segment in runs:
        live, elapsed, frames = runs.live, runs.elapsed, len(segment.x)
        found = transition.labels(transition.space.values(segment.x))
        gone, numbers = (found != OUTSIDE) & (found != home), np.arange(frames)[:, None]
        done = gone.any(0)
        final = np.where(done, gone.argmax(0), frames - 1)
        lengths[live], labels[live[done]] = elapsed + final + 1, found[final[done], done]
        if stride:
            frame, row = np.nonzero((numbers <= final) & (gone | ((elapsed + numbers + 1) % stride == 0)))
            kept.append((live[row], elapsed + frame + 1, segment.x[frame, row], segment.v[frame, row]))
        runs.stop(done)
    owners, counted, xs, vs = map(np.concatenate, zip(*kept, strict=True))
    order = np.argsort(owners, kind="stable")
    time = counted[order] * transition.frame_interval
    return Followed(labels, lengths, PathArrays(xs[order], vs[order], time, np.bincount(owners, minlength=count)))


def _go_on(transition: Transition, legs: PathArrays, stay: float, rng: np.random.Generator) -> Record:
    """The paths of those first legs that go on to the end state, and which they are."""
    frames = stay / transition.frame_interval
    x, v, stride = legs.x[legs.last_frames], legs.v[legs.last_frames], max(1, round(frames / FRAMES_OF_A_STAY))
    followed = follow(transition, x, v, OUTSIDE, round(LONGEST_STAYS * frames), rng, stride)
    arrived = followed.labels == END
    first, rest = legs.select(arrived), followed.kept.select(arrived)
    both = PathArrays.joined([first, replace(rest, time=rest.time + np.repeat(first.durations, rest.n_frames))])
    order = np.argsort(np.repeat(np.tile(np.arange(len(first)), 2), both.n_frames), kind="stable")
    paths = PathArrays(both.x[order], both.v[order], both.time[order], first.n_frames + rest.n_frames)
    return {"arrived": arrived, **nest("paths", paths.to_record())}


def continued(legs: PathEnsemble, transition: Transition, stay: float, seed: int, workplace: Workplace) -> PathEnsemble:
    """The paths of a transition that all begin with one of `legs`, into an intermediate that lasts about `stay` ps."""

    def arguments(index: int, name: str) -> tuple[object, ...]:
        paths = PathArrays.from_record(part("paths", legs.store[name])).select(legs.selection[name])
        return transition, paths, stay, generator(seed, "continuing", index)

    names = {
        f"{name}-on-{digest({'chosen': chosen}, stay)}": name for name, chosen in legs.selection.items() if chosen.any()
    }
    tasks = {name: partial(arguments, index, source) for index, (name, source) in enumerate(names.items())}
    workplace.complete("Paths through the intermediate", _go_on, tasks)
    records = (workplace.store[name] for name in names)
    outcomes = [(record["arrived"], PathArrays.from_record(part("paths", record)).durations) for record in records]
    arrived, durations = (np.concatenate(column) for column in zip(*outcomes, strict=True))
    groups, n_groups = legs.groups[arrived], legs.rate.groups
    channels, channel_of = find_channels(legs.transition, legs.crossings[arrived], durations, groups, n_groups)
    own, surface = transition.space.names, legs.surface
    return replace(
        legs,
        transition=transition,
        selection={name: np.ones(len(lasting), bool) for name, (_, lasting) in zip(names, outcomes, strict=True)},
        mean_duration=grouped_mean(durations, groups, n_groups),
        effective_sample_size=min(legs.effective_sample_size, len(durations)),
        channels=channels,
        durations=durations,
        groups=groups,
        crossings=legs.crossings[arrived],
        channel_of=channel_of,
        surface=Surface(
            {name: centres for name, centres in surface.centres.items() if name in own},
            {name: profile for name, profile in surface.profiles.items() if name in own},
            {pair: plane for pair, plane in surface.planes.items() if set(pair) <= set(own)},
        ),
    )
