"""A rate from plain dynamics: python benchmarks/brute_force.py JOB [--temperature 500] [--nanoseconds 500]

The rate is the number of transitions over the time spent having last visited the state that they leave. A passage
through a state under `avoid` is no transition. Half of the replicas start from each structure.
"""

from dataclasses import dataclass, replace

import numpy as np
from jobs import job_parser, transition_of

from openmm_bridge import Transition
from openmm_bridge.dynamics.langevin import Bath

CHUNK = 100  # frames in memory at once
NOWHERE = -1


@dataclass(frozen=True)
class Counts:
    """Each array is shaped (state left, replica)."""

    transitions: np.ndarray
    picoseconds: np.ndarray

    def rate(self, state: int) -> tuple[float, float]:
        """The rate per second out of a state, and its standard error over the replicas."""
        transitions, picoseconds = self.transitions[state], self.picoseconds[state]
        rate = transitions.sum() / picoseconds.sum()
        residuals = transitions - rate * picoseconds
        error = residuals.std(ddof=1) * np.sqrt(len(residuals)) / picoseconds.sum()
        return 1e12 * rate, 1e12 * error


def last_visited(transition: Transition, x: np.ndarray, before: np.ndarray) -> np.ndarray:
    """For frames shaped (frame, replica, atom, 3), the state last visited, with `before` as a row in front."""
    values = transition.space.values(x)
    labels = np.full(values.shape[:2], NOWHERE)
    for label, region in enumerate([*transition.regions, *transition.avoided]):
        labels[region.contains(values)] = label
    labels = np.vstack([before, labels])
    rows = np.where(labels == NOWHERE, 0, np.arange(len(labels))[:, None])
    return np.take_along_axis(labels, np.maximum.accumulate(rows), axis=0)


def watch(transition: Transition, bath: Bath, replicas: int, picoseconds: float, discard: float, seed: int) -> Counts:
    """Run each replica for `picoseconds`, and count all but the first share `discard`."""
    engine, rng = transition.engine, np.random.default_rng(seed)
    last = np.arange(replicas) % 2
    x = engine.constrained(transition.structures[last].astype(np.float32))
    v = np.zeros_like(x)
    chunks = round(picoseconds / transition.frame_interval / CHUNK)
    transitions, times = np.zeros((2, replicas)), np.zeros((2, replicas))
    for chunk in range(chunks):
        segment = engine.advance(x, v, rng, transition.frame_steps, frames=CHUNK, bath=bath)
        x, v = segment.x[-1], segment.v[-1]
        if engine.isolated:
            x = x - x.mean(axis=1, keepdims=True)  # single precision suffers far from the origin
        labels = last_visited(transition, segment.x, last)
        last = labels[-1]
        if chunk >= discard * chunks:
            for state in (0, 1):
                here = labels[:-1] == state
                transitions[state] += (here & (labels[1:] == 1 - state)).sum(0)
                times[state] += here.sum(0) * transition.frame_interval
    return Counts(transitions, times)


def main() -> None:
    parser = job_parser(__doc__)
    parser.add_argument("--nanoseconds", type=float, default=200, help="of all replicas together")
    parser.add_argument("--replicas", type=int, default=64)
    parser.add_argument("--discard", type=float, default=0.1, help="the share of each replica that is not counted")
    options = parser.parse_args()
    transition = transition_of(options)
    bath = replace(transition.bath, temperature=options.temperature or transition.bath.temperature)
    each = 1000 * options.nanoseconds / options.replicas
    counts = watch(transition, bath, options.replicas, each, options.discard, options.seed)
    names = [state.name for state in transition.states]
    for state in (0, 1):
        seen, nanoseconds = counts.transitions[state].sum(), counts.picoseconds[state].sum() / 1000
        rate = "{:.3g} ± {:.2g} /s".format(*counts.rate(state)) if seen else "no rate"
        print(
            f"{names[state]} to {names[1 - state]} at {bath.temperature:g} K: {rate}, "
            f"from {seen:.0f} transitions in {nanoseconds:.0f} ns"
        )


if __name__ == "__main__":
    main()
