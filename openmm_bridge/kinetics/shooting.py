"""Two-way shooting: plain dynamics, forward and backward from a frame, until each side enters a state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.ongoing import Ongoing
from openmm_bridge.molecular_system import OUTSIDE, MolecularSystem
from openmm_bridge.paths import PathArrays
from openmm_bridge.transition import END, START

FORWARD, BACKWARD = 0, 1


class Score(NamedTuple):
    """What a shot needs to know of its frames."""

    values: Array  # (frame, variable), the user's first
    labels: Array
    logit: Array
    density: Array  # s: shooting frames are drawn from equilibrium times this


class _Kept(NamedTuple):
    """Frames of some halves. A backward half's number is that of its shot plus the number of shots."""

    halves: Array
    numbers: Array  # frames since the shooting frame
    x: Array
    v: Array


@dataclass(frozen=True)
class Shots:
    """Outcomes. Arrays that lead with 2 hold the FORWARD halves, then the BACKWARD ones."""

    origin: Score  # of the shooting frames
    ends: Array  # (2, shot): the state where each half stopped, or OUTSIDE if it stalled
    lengths: Array  # (2, shot) frames, the shooting frame not counted
    totals: Array  # (shot,) Σ s over the frames of both halves and the shooting frame
    crossings: Array  # (shot, variable) values where the committor is nearest ½
    last: Array  # (2, shot, variable) values at the last frame
    final: Array  # (2, shot, 2, atom, 3): the engine's x and v at the last frame
    blown: Array  # (shot,) whether a half stalled because its dynamics blew up
    kept: list[_Kept]

    def __len__(self) -> int:
        return self.ends.shape[1]

    @property
    def reactive(self) -> Array:
        return (self.ends.min(0) == START) & (self.ends.max(0) == END)

    @property
    def stalled(self) -> Array:
        return (self.ends == OUTSIDE).any(0)

    def paths(self, chosen: Array, system: MolecularSystem, sources: Array | int = START) -> PathArrays:
        """The shots `chosen` (sorted) that join two states, each turned to begin in the one that `sources` names."""
        count = len(self)
        wanted = np.isin(np.arange(count), chosen)
        parts = [[column[wanted[kept.halves % count]] for column in kept] for kept in self.kept] if count else self.kept
        halves, numbers, x, v = map(np.concatenate, zip(*parts, strict=True))
        backward, shots = np.divmod(halves, max(count, 1))
        # A half that ends in the source is played in reverse, and its velocities with it.
        reverse = (backward == BACKWARD) != (self.ends[FORWARD] == sources)[shots]
        if reverse.any():
            v[reverse] = system.engine.reverse(x[reverse], v[reverse])
        numbers = np.where(reverse, -numbers, numbers)
        order = np.lexsort((numbers, shots))
        n_frames = np.bincount(shots, minlength=count)[chosen]
        first = np.repeat(numbers[order][np.cumsum(n_frames) - n_frames], n_frames)
        return PathArrays(x[order], v[order], (numbers[order] - first) * system.frame_interval, n_frames)


def shoot(
    system: MolecularSystem,
    x: Array,
    v: Array,
    score: Callable[[Array], Score],
    rng: np.random.Generator,
    max_frames: int,
    stride: int = 0,
) -> Shots:
    """Shoot from frames whose v is in step with x. Every `stride`-th frame and the last is kept; 0 keeps none."""
    engine, count, origin = system.engine, len(x), score(x)
    half_kick = engine.half_kick(x) if count else v
    kept = [_Kept(np.arange(count), np.zeros(count, int), x, v - half_kick)]
    x, v = np.concatenate([x, x]), np.concatenate([v - half_kick, -v - half_kick])
    totals, nearest = np.tile(origin.density / 2, 2), np.tile(np.abs(origin.logit), 2)
    last = np.tile(origin.values[:, : len(system.space)], (2, 1))
    crossings, ends, lengths = last.copy(), np.full(2 * count, OUTSIDE), np.zeros(2 * count, int)
    halves, states = Ongoing(system, x, v, rng, max_frames), np.stack([x, v], axis=1)
    for segment in halves:
        live, elapsed, frames = halves.live, halves.elapsed, len(segment.x)
        scored = score(segment.x.reshape(-1, *x.shape[1:]))
        values = scored.values.reshape(frames, len(live), -1)[..., : last.shape[1]]
        labels, logit, density = (column.reshape(frames, len(live)) for column in scored[1:])
        inside, numbers, columns = labels != OUTSIDE, np.arange(frames)[:, None], np.arange(len(live))
        done = inside.any(0)
        final = np.where(done, inside.argmax(0), frames - 1)
        valid = numbers <= final

        totals[live] += (density * valid).sum(0)
        ends[live], lengths[live], last[live] = labels[final, columns], elapsed + final + 1, values[final, columns]
        states[live, 0], states[live, 1] = segment.x[final, columns], segment.v[final, columns]
        offsets = np.where(valid & ~inside, np.abs(logit), np.inf)
        best = offsets.argmin(0)
        closer = offsets[best, columns] < nearest[live]
        nearest[live[closer]] = offsets[best, columns][closer]
        crossings[live[closer]] = values[best, columns][closer]
        if stride:
            frame, half = np.nonzero(valid & (((elapsed + numbers + 1) % stride == 0) | inside))
            kept.append(_Kept(live[half], elapsed + frame + 1, segment.x[frame, half], segment.v[frame, half]))
        halves.stop(done)
    forward_is_nearer = nearest[:count] <= nearest[count:]
    return Shots(
        origin=origin,
        ends=ends.reshape(2, count),
        lengths=lengths.reshape(2, count),
        totals=totals[:count] + totals[count:],
        crossings=np.where(forward_is_nearer[:, None], crossings[:count], crossings[count:]),
        last=last.reshape(2, count, last.shape[1]),
        final=states.reshape(2, count, *states.shape[1:]),
        blown=halves.blown[:count] | halves.blown[count:],
        kept=kept,
    )
