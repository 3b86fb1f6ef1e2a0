"""One batch of the exact ensemble: walk under a fixed bias, shoot from some of the frames, and add up what they show.

A frame x with equilibrium weight w(x) is shot from with chance p(x), so shots are drawn from π·s with s = p/w. A
transition path can be found from any of its frames, which makes its weight 1/Σs over them. With Δ the frame interval,

    flux from start to end = ½ Σ_shots 1[transition] / (Δ Σs) ÷ Σ_frames w,

and the rate is that flux over the chance of having last visited the start state.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.ladders import Coordinates, Ladders, Place, Walk, walk
from openmm_bridge.equilibrium.walkers import Walkers
from openmm_bridge.kinetics.committor import Committor
from openmm_bridge.kinetics.shooting import Shots, shoot
from openmm_bridge.kinetics.surface import histograms
from openmm_bridge.learning.trainer import load_weights, weights_of
from openmm_bridge.store import Record, as_text, from_text, nest, part
from openmm_bridge.transition import Transition

SPREAD_SHARE = 0.15  # of the shots ignore the committor: they correct it, and find what it does not know of
BARRIER_LOGIT = 2.0


def _focus(logit: Array) -> Array:
    """About the chance that a frame lies on a transition path, widened in case the committor is off."""
    return np.cosh(np.clip(logit.astype(float) / 2, -200, 200)) ** -1.5


@dataclass(frozen=True)
class Plan:
    """The bias, and the rule that picks frames to shoot from. Any plan gives exact results."""

    ladders: Ladders
    committor: Committor
    max_frames: int
    gain: float = 0.0
    limit: float = 1.0  # of a frame's weight: the committor's tails are too rough to hold back the basins' own
    floor: float = 0.0
    stride: int = 0  # frames between those that are stored
    cap: float = np.inf  # a path of this weight or more is always stored

    @property
    def transition(self) -> Transition:
        return self.ladders.coordinates.transition

    def place(self, values: Array) -> Place:
        return self.ladders.coordinates.place(values)

    def chance(self, place: Place, weights: Array) -> Array:
        return np.clip(self.gain * _focus(place.logit) * np.minimum(weights / self.limit, 1), self.floor, 1) * (
            place.side == 0
        )

    def score(self, values: Array) -> tuple[Array, Array, Array]:
        place = self.place(values)
        weights = self.ladders.weights(place)
        return place.side, place.logit, self.chance(place, weights) / weights

    def aimed(self, values: Array, weights: Array, share: float) -> "Plan":
        """The plan that shoots from about `share` of the frames, judged on frames with these equilibrium weights."""
        place = self.place(values)
        own, outside = self.ladders.weights(place), place.side == 0
        density = weights / own * outside / (weights / own).sum()  # of the walkers, under this plan's bias
        barrier = own[outside & (np.abs(place.logit) < BARRIER_LOGIT)]
        limit = float(np.quantile(barrier if len(barrier) else own, 0.8))
        gain = share * (1 - SPREAD_SHARE) / max(density @ (_focus(place.logit) * np.minimum(own / limit, 1)), 1e-9)
        floor = share * SPREAD_SHARE / max(density.sum(), 0.1)
        return replace(self, gain=float(gain), limit=limit, floor=float(floor))

    def to_record(self) -> Record:
        numbers = {name: getattr(self, name) for name in ("max_frames", "gain", "limit", "floor", "stride", "cap")}
        committor = nest("committor", weights_of(self.committor))
        return {"heights": self.ladders.heights, "numbers": as_text(numbers), **committor}

    @classmethod
    def from_record(cls, record: Record, transition: Transition) -> "Plan":
        committor = Committor(transition, np.random.default_rng(0))
        load_weights(committor, part("committor", record))
        ladders = Ladders(Coordinates(transition, committor.logit), record["heights"])
        return cls(ladders, committor, **from_text(record["numbers"]))


def explore(plan: Plan, state: Array, rng: np.random.Generator, cycles: int) -> tuple[Walk, Shots, Array]:
    """Walk and shoot. Also returns the walker that each shot came from."""
    origins, sources = [], []

    def pick(walkers: Walkers) -> None:
        chance = plan.chance(plan.place(walkers.values), np.exp(walkers.biases))
        sources.append(rows := np.flatnonzero(rng.random(len(chance)) < chance))
        origins.append(np.stack([walkers.x[rows], walkers.v[rows]], 1))

    done = walk(plan.ladders, state, rng, cycles, pick)
    shots = shoot(plan.transition, np.concatenate(origins), plan.score, rng, plan.max_frames, plan.stride)
    return done, shots, np.concatenate(sources)


def _passages(here: Array, there: Array) -> int:
    """How often walkers went from one of two sets of frames, shaped (cycle, walker), to the other."""
    walker, cycle = np.nonzero((here | there).T)
    return int(((np.diff(walker) == 0) & (np.diff(there[cycle, walker].astype(int)) != 0)).sum())


def _guess(side: Array, logit: Array) -> Array:
    """A guess at having last visited (start, end), shaped (2, frame). It is firm where the committor nearly is."""
    logit = np.where(side != 0, side * 1e3, np.where(np.abs(logit) > 4, logit * 1e3, logit))
    return expit(np.stack([-logit, logit]))


def run_batch(plan: Plan, state: Array, groups: Array, rng: np.random.Generator, cycles: int) -> Record:
    """Continue the walkers `state`, each of the given group, and return all that the batch adds to the result."""
    transition, count = plan.transition, len(state)
    done, shots, sources = explore(plan, state, rng, cycles)
    values = done.values[1:].reshape(cycles * count, -1)
    place = plan.place(values)
    weights = plan.ladders.weights(place)
    # Shots correct the guess at which state a frame last visited, so the sum is exact and the guess cuts its noise.
    side, logit, s = plan.score(transition.full_space.values(shots.origin[:, 0]))
    guess = _guess(side, logit)
    outcome = np.where(shots.ends == 0, guess[:, None], np.stack([shots.ends < 0, shots.ends == 1])).mean(1)
    masses = (_guess(place.side, place.logit) * weights).reshape(2, cycles, count).sum(1)
    masses += [np.bincount(sources, row / s, count) for row in outcome - guess]
    flux = 0.5 / (transition.frame_interval * shots.totals)
    reactive, stalled = np.flatnonzero(shots.reactive), (shots.ends == 0).any(0)
    keys = flux[reactive] / (1 - rng.random(len(reactive)))  # keeping those above a cap keeps in proportion to weight
    stored = reactive[keys > plan.cap]
    barrier = ((place.side == 0) & (np.abs(place.logit) < BARRIER_LOGIT)).reshape(cycles, count)
    return {
        "state": done.state,
        "groups": groups,
        "sums": np.stack([np.bincount(sources[reactive], flux[reactive], count), *masses], 1),
        "passages": np.array([_passages(place.side.reshape(cycles, count) == end, barrier) for end in (-1, 1)]),
        "n_shots": np.array(len(sources)),
        "stalled": np.array([stalled.sum(), flux[stalled].sum(), ((shots.ends == 0).mean(0) / s).sum()]),
        "stalled_at": shots.last[shots.ends == 0][:64, : len(transition.space)],
        "weights": flux[reactive],
        "keys": keys[keys > plan.cap],
        "path_groups": groups[sources[stored]],
        "crossings": shots.crossings[stored, : len(transition.space)],
        "durations": shots.lengths.sum(0)[stored] * transition.frame_interval,
        "surface": histograms(plan.ladders.coordinates, place, weights),
        **nest("paths", shots.paths(stored, transition).to_record()),
    }
