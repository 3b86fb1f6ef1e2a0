"""Exact paths for a network's edges. They are drawn once its states are known, so that few frames need to be kept."""

import math
from functools import partial
from typing import Any

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.equilibrium.walkers import Replicas
from openmm_bridge.kinetics.batch import path_weights
from openmm_bridge.kinetics.estimators import weight_cap
from openmm_bridge.network.batch import explore
from openmm_bridge.network.lumping import Lumping, main_edges
from openmm_bridge.network.plan import Plan
from openmm_bridge.network.sampler import Sampled
from openmm_bridge.network.survey import STREAMS
from openmm_bridge.paths import PathArrays
from openmm_bridge.store import Record, digest, nest, part
from openmm_bridge.workers import Workplace

PATHS = 32  # for each edge, about
MAX_EDGES = 40  # those between the most populated states
CLIPPED = 0.05  # of an edge's weight, by the cap above which every path is kept
STRIDE = 4  # frames between those that are kept, at least
BATCH_BYTES = 2e8
LENGTH = 2  # batches


class _Edges:
    """Finds the lumped states that labels of the partition belong to, or −1."""

    def __init__(self, plan: Plan, lumping: Lumping) -> None:
        labels = plan.partition.labels(lumping.microstates.wells)
        self.state_of = dict(zip(labels.tolist(), lumping.state_of.tolist(), strict=True))

    def of(self, labels: Array) -> Array:
        return np.array([self.state_of.get(label, -1) for label in labels.ravel().tolist()], int).reshape(labels.shape)


def _draw(plan: Plan, replicas: Replicas, edges: _Edges, caps: Array, stride: int, rng: np.random.Generator) -> Record:
    """Keep each path with the chance weight / cap of its edge, turned to begin in the state of lower index."""
    system, found = plan.partition.system, explore(plan, replicas, rng, stride)
    shots, ends = found.shots, edges.of(found.shots.ends)
    keys = path_weights(shots, system.frame_interval) / (1 - rng.random(len(shots)))
    chosen = np.flatnonzero((ends >= 0).all(0) & (keys > caps[ends[0], ends[1]]))
    sources = np.where(ends[0] < ends[1], shots.ends[0], shots.ends[1])
    paths = shots.paths(chosen, system, sources)
    return {"ends": np.sort(ends.T[chosen]), **nest("paths", paths.to_record())}


def _wanted(lumping: Lumping) -> list[tuple[int, int]]:
    pairs = np.argwhere(np.triu(main_edges(lumping.kinetics.flux[0])))
    return [(i, j) for i, j in pairs[np.argsort(pairs.sum(1), kind="stable")][:MAX_EDGES].tolist()]


def _from_hard_steps(sampled: Sampled, edges: _Edges, wanted: list[tuple[int, int]]) -> list[tuple[PathArrays, Array]]:
    found = []
    for measured in sampled.measured:
        ends, paths = edges.of(sampled.partition.labels(measured.ends)), measured.ensemble.paths()
        for pair in wanted:
            for direction in (1, -1):
                rows = np.flatnonzero((ends == pair[::direction]).all(1))
                rows = rows[:: math.ceil(len(rows) / PATHS) or 1]
                if len(rows):
                    own = paths.select(np.isin(np.arange(len(paths)), rows))
                    turned = own if direction > 0 else own.reversed(sampled.partition.system.engine)
                    found.append((turned, np.tile(pair, (len(rows), 1))))
    return found


def edge_paths(sampled: Sampled, lumping: Lumping, seed: int, workplace: Workplace) -> tuple[PathArrays, Array]:
    """Paths of the edges that matter, and the two states of each."""
    tally, plan = sampled.tally, sampled.tally.plan
    edges, wanted = _Edges(plan, lumping), _wanted(lumping)
    found = _from_hard_steps(sampled, edges, wanted)
    done = {tuple(ends[0]) for _, ends in found}
    ends, weights = np.sort(edges.of(tally.joined("ends"))), tally.joined("path_weights")
    caps = np.full((len(lumping.kept), len(lumping.kept)), np.inf)
    for i, j in set(wanted) - done:
        if len(own := weights[(ends == (i, j)).all(1)]):
            caps[i, j] = caps[j, i] = max(weight_cap(own, CLIPPED), own.sum() * LENGTH / len(tally) / PATHS)
    frames = tally.joined("lengths").sum() * LENGTH / len(tally.batches)
    stride = max(STRIDE, math.ceil(frames * 2 * sampled.streams[0].x[0].nbytes / BATCH_BYTES))
    longer = plan.lasting(LENGTH * plan.cycles)

    def arguments(index: int) -> tuple[Any, ...]:
        return longer, sampled.streams[index], edges, caps, stride, generator(seed, "edge paths", index)

    stem = f"{sampled.name}-paths-{digest({'caps': caps})}"
    tasks = {f"{stem}-{n}": partial(arguments, n) for n in range(STREAMS)}
    workplace.complete("Paths of the network", _draw, tasks)
    found += [(PathArrays.from_record(part("paths", r)), r["ends"]) for r in (workplace.store[name] for name in tasks)]
    return PathArrays.joined([paths for paths, _ in found]), np.concatenate([ends for _, ends in found])
