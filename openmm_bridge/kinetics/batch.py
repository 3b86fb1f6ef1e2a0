"""One batch of the exact ensemble: walk under a fixed plan, shoot from some of the frames, and add up what they show.

Shots are drawn from π·s. A path can be found from any of its frames, which makes its weight 1/Σs over them. With Δ the
frame interval and w a frame's equilibrium weight, up to one factor that every rate cancels,

    flux[i, j] = Σ_shots ½ 1[one side ends in i, the other in j] / (Δ Σs),
    visits[i]  = Σ_frames w guess(i) + Σ_shots (share of its sides that end in i − guess(i)) / s.

`visits` is the chance of having last visited a state. The shots make it exact, and the guess cuts its noise.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.walkers import Replicas
from openmm_bridge.kinetics.mixing import count_passages, watch
from openmm_bridge.kinetics.plan import Plan, explore
from openmm_bridge.kinetics.shooting import BACKWARD, FORWARD, Shots
from openmm_bridge.kinetics.surface import histograms
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.paths import stored_paths
from openmm_bridge.store import Record, nest, part
from openmm_bridge.transition import END, START

FIRM_LOGIT = 4.0  # beyond this, the guess at a frame's last state is all or nothing
STALLS_KEPT = 64


@dataclass(frozen=True)
class Stream:
    """Walkers between two batches."""

    replicas: Replicas
    last_seen: Array  # as `count_passages` takes it

    @classmethod
    def starting(cls, replicas: Replicas) -> "Stream":
        return cls(replicas, np.zeros((2, len(replicas)), int))

    def to_record(self) -> Record:
        return {**self.replicas.to_record(), "last_seen": self.last_seen}

    @classmethod
    def from_record(cls, record: Record) -> "Stream":
        return cls(Replicas(record["x"], record["v"], record["levels"]), record["last_seen"])


@dataclass(frozen=True)
class Batch:
    """What a batch adds to the result, apart from the frames of its paths."""

    flux: Array  # (walker, state, state)
    visits: Array  # (walker, state)
    passages: Array  # between the barrier and each of the two states
    watched_means: Array  # (walker, quantity)
    watched_squares: Array  # (quantity,)
    surface: Array
    n_shots: Array
    n_stalled: Array
    stalled_flux: Array  # that stalled shots would carry if they joined the states
    stalled_visits: Array  # that hang on the sides that stalled
    stalled_at: Array  # (side, variable)
    weights: Array  # of every transition path
    # The rest is for each stored path. Those whose key is above a cap are a draw in proportion to weight.
    keys: Array
    walkers: Array
    crossings: Array
    durations: Array

    def to_record(self) -> Record:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_record(cls, record: Record) -> "Batch":
        return cls(**part("batch", record))


def path_weights(shots: Shots, frame_interval: float) -> Array:
    """What each shot adds to the flux, in each direction, between the states that it joins."""
    return 0.5 / (frame_interval * shots.totals)


def _guess(labels: Array, logit: Array, n_states: int) -> Array:
    """A guess at the state that frames last visited, shaped (frame, state)."""
    guess = np.zeros((len(labels), n_states))
    guess[:, END] = np.where(np.abs(logit) > FIRM_LOGIT, logit > 0, expit(logit))
    guess[:, START] = 1 - guess[:, END]
    return np.where((labels == OUTSIDE)[:, None], guess, np.eye(n_states)[labels])


def _corrections(shots: Shots, n_states: int) -> Array:
    """What each shot adds to `visits`, shaped (shot, state). A side that stalled leaves the guess as it is."""
    guess = _guess(shots.origin.labels, shots.origin.logit, n_states)
    outcomes = np.where((shots.ends == OUTSIDE)[..., None], guess, np.eye(n_states)[shots.ends])
    return (outcomes.mean(0) - guess) / shots.origin.density[:, None]


def run_batch(plan: Plan, stream: Stream, rng: np.random.Generator) -> Record:
    """Move a stream on. The record holds the `batch`, its `paths`, and the `stream` as it is left."""
    transition, count = plan.transition, len(stream.replicas)
    n_states = 2 + len(transition.avoided)
    found = explore(plan, stream.replicas, rng)
    done, shots, sources = found.walk, found.shots, found.sources
    place = plan.bias.place(done.frames)
    physical = plan.bias.levels.physical[done.levels.ravel()]
    frame_weights = np.where(physical, place.weights, 0)

    guessed = frame_weights[:, None] * _guess(place.labels, place.logit, n_states)
    visits = guessed.reshape(-1, count, n_states).sum(0)
    np.add.at(visits, sources, _corrections(shots, n_states))

    weights, ended = path_weights(shots, transition.frame_interval), ~shots.stalled
    flux = np.zeros((count, n_states, n_states))
    np.add.at(flux, (sources[ended], shots.ends[BACKWARD, ended], shots.ends[FORWARD, ended]), weights[ended])

    keys = weights / (1 - rng.random(len(shots)))
    stored = np.flatnonzero(shots.reactive & (keys > plan.cap))
    passages, last_seen = count_passages(place, physical.reshape(done.levels.shape), stream.last_seen)
    means, squares = watch(plan.bias, done)
    batch = Batch(
        flux=flux + flux.transpose(0, 2, 1),
        visits=visits,
        passages=passages,
        watched_means=means,
        watched_squares=squares,
        surface=histograms(plan.bias.axes, place.bins[physical], frame_weights[physical]),
        n_shots=np.array(len(shots)),
        n_stalled=shots.stalled.sum(),
        stalled_flux=weights[shots.stalled].sum(),
        stalled_visits=((shots.ends == OUTSIDE).mean(0) / shots.origin.density).sum(),
        stalled_at=shots.last[shots.ends == OUTSIDE][:STALLS_KEPT],
        weights=weights[shots.reactive],
        keys=keys[stored],
        walkers=sources[stored],
        crossings=shots.crossings[stored],
        durations=shots.lengths.sum(0)[stored] * transition.frame_interval,
    )
    return {
        **nest("batch", batch.to_record()),
        **stored_paths(shots.paths(stored, transition), transition, plan.keep_solvent),
        **nest("stream", Stream(done.replicas, last_seen).to_record()),
    }
