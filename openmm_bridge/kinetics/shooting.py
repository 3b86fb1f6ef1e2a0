"""Two-way shooting: plain dynamics, forward and backward from a frame, until each side enters a state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.paths import PathArrays
from openmm_bridge.transition import Transition

CHUNK_FRAMES = 2048  # frames of all live halves in one call of the engine
Score = Callable[[Array], tuple[Array, Array, Array]]  # values -> side, committor logit, s


@dataclass(frozen=True)
class Shots:
    """Outcomes. Arrays that lead with 2 hold the forward halves, then the backward ones."""

    ends: Array  # (2, shot): the side where each half stopped, as in Place; 0 if it stalled
    lengths: Array  # (2, shot) frames, the shooting frame not counted
    totals: Array  # (shot,) Σ s over the frames of both halves and the shooting frame
    crossings: Array  # (shot, variable) values where the committor is nearest ½
    last: Array  # (2, shot, variable) values at the last frame
    origin: Array  # (shot, 2, atom, 3)
    kept: list[tuple[Array, Array, Array]]  # for each chunk: the half, frame number and (x, v) of every kept frame

    @property
    def reactive(self) -> Array:
        return self.ends[0] * self.ends[1] == -1

    def paths(self, chosen: Array, transition: Transition) -> PathArrays:
        """The reactive shots `chosen` (sorted), each turned to run from the start state to the end state."""
        count = self.ends.shape[1]
        shots, numbers, states, backward = [chosen], [np.zeros_like(chosen)], [self.origin[chosen]], [chosen < 0]
        wanted = np.isin(np.arange(count), chosen)
        for halves, frames, state in self.kept:
            rows = wanted[halves % count]
            shots.append(halves[rows] % count)
            numbers.append(frames[rows])
            states.append(state[rows])
            backward.append(halves[rows] >= count)
        shot, number, state, back = map(np.concatenate, (shots, numbers, states, backward))
        # A half that ends in the start state is played in reverse, and its velocities with it.
        reverse = back != (self.ends[0, shot] < 0)
        if reverse.any():
            state[reverse, 1] = transition.engine.reverse(state[reverse, 0], state[reverse, 1])
        number = np.where(reverse, -number, number)
        order = np.lexsort((number, shot))
        n_frames = np.bincount(shot, minlength=count)[chosen]
        first = np.repeat(number[order][np.cumsum(n_frames) - n_frames], n_frames)
        return PathArrays(
            state[order, 0], state[order, 1], (number[order] - first) * transition.frame_interval, n_frames
        )


def shoot(
    transition: Transition, origin: Array, score: Score, rng: np.random.Generator, max_frames: int, stride: int = 0
) -> Shots:
    """Shoot from `origin`, (shot, 2, atom, 3). Every `stride`-th frame and the last is kept; 0 keeps none."""
    engine, space, count = transition.engine, transition.full_space, len(origin)
    x = np.concatenate([origin[:, 0], origin[:, 0]])
    v = np.concatenate([origin[:, 1], engine.reverse(x[:count], origin[:, 1].copy())]) if count else x
    last = space.values(x)
    _, logit, own = score(last)
    totals, nearest, crossings = own / 2, np.abs(logit), last.copy()
    ends, lengths = np.zeros(2 * count, np.int8), np.zeros(2 * count, int)
    live, elapsed, kept = np.arange(2 * count), 0, []
    while len(live) and elapsed < max_frames:
        # Few halves run long. Longer calls save overhead on those, and waste at most a quarter of their time.
        frames = max(1, min(CHUNK_FRAMES * 22 // (len(live) * max(x.shape[1], 22)), 2 + elapsed // 4))
        segment = engine.advance(x, v, rng, transition.frame_steps, frames=frames)
        values = space.values(segment.x)
        side, logit, s = (column.reshape(frames, -1) for column in score(values.reshape(-1, len(space))))
        done, columns = (side != 0).any(0), np.arange(len(live))
        final = np.where(done, (side != 0).argmax(0), frames - 1)
        numbers = np.arange(frames)[:, None]
        valid = numbers <= final
        totals[live] += (s * valid).sum(0)
        ends[live], lengths[live], last[live] = side[final, columns], elapsed + final + 1, values[final, columns]
        distance = np.where(valid & (side == 0), np.abs(logit), np.inf)
        best = distance.argmin(0)
        closer = distance[best, columns] < nearest[live]
        nearest[live[closer]], crossings[live[closer]] = distance[best, columns][closer], values[best, columns][closer]
        if stride:
            frame, half = np.nonzero(valid & (((elapsed + numbers + 1) % stride == 0) | (side != 0)))
            state = np.stack([segment.x[frame, half], segment.v[frame, half]], 1).astype(np.float32, copy=False)
            kept.append((live[half], elapsed + frame + 1, state))
        x, v, live, elapsed = segment.x[-1, ~done], segment.v[-1, ~done], live[~done], elapsed + frames
    crossings = np.where((nearest[:count] <= nearest[count:])[:, None], crossings[:count], crossings[count:])
    return Shots(
        ends.reshape(2, count),
        lengths.reshape(2, count),
        totals[:count] + totals[count:],
        crossings,
        last.reshape(2, count, len(space)),
        origin,
        kept,
    )
