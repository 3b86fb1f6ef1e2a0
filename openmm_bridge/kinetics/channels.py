"""Channels: the separate peaks in the density of the points where paths cross the barrier."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.spatial import KDTree

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.estimators import Estimate, grouped_mean
from openmm_bridge.transition import Transition

LANDMARKS = 3000  # paths that shape the channels; the others join their nearest
BANDWIDTH = 0.15  # in each variable's natural unit, a radian for a torsion
SURROUNDINGS = 0.5
NEIGHBOURS = 20
VALLEY = 0.75  # two peaks are separate if the density between them falls below this share of the lower one
MIN_SHARE = 0.01


@dataclass(frozen=True)
class Channel:
    """A way over the barrier: the variables at its heart, in nm and radians, and its share of the flux."""

    centre: dict[str, float]
    share: Estimate
    duration: Estimate  # ps


def _embedded(transition: Transition, values: Array) -> Array:
    scaled, periodic = values / transition.lengths, transition.space.periods > 0
    return np.concatenate([scaled[:, ~periodic], np.sin(scaled[:, periodic]), np.cos(scaled[:, periodic])], axis=1)


def _peaks(points: Array) -> Array:
    """For each point, the heart of its hill. Hills merge, from the top down, unless a valley parts them."""
    tree = KDTree(points)
    apart = np.square(points).sum(1)[:, None] + np.square(points).sum(1) - 2 * points @ points.T
    near, around = (np.exp(-apart / (2 * width**2)).sum(1) for width in (BANDWIDTH, SURROUNDINGS))
    density = near / around  # against its surroundings, so that a shoulder on a larger peak stands out too
    neighbours = tree.query(points, range(1, min(NEIGHBOURS, len(points)) + 1))[1]
    graph = nx.Graph((i, j) for i, row in enumerate(neighbours.tolist()) for j in row if apart[i, j] < 9 * BANDWIDTH**2)
    hills, top = nx.utils.UnionFind(), {}
    for point in np.argsort(-density).tolist():
        top[hills[point]] = point
        for other in sorted((other for other in graph[point] if other in top), key=lambda other: -density[other]):
            low, high = sorted((top[hills[point]], top[hills[other]]), key=lambda peak: density[peak])
            if density[point] >= (VALLEY - 1 / np.sqrt(near[low])) * density[low]:
                hills.union(point, other)
                top[hills[point]] = high
    hearts = {hills[point]: point for point in np.argsort(near * density**2).tolist()}
    return np.array([hearts[hills[point]] for point in range(len(points))])


def find_channels(
    transition: Transition, crossings: Array, durations: Array, groups: Array, n_groups: int
) -> tuple[list[Channel], Array]:
    """The channels, busiest first, and the channel of each path."""
    points = _embedded(transition, crossings)
    peaks = _peaks(points[:LANDMARKS])
    sizes = np.bincount(peaks)
    landmarks = np.flatnonzero(sizes[peaks] >= min(sizes.max(), max(5, MIN_SHARE * len(peaks))))
    peak_of = peaks[landmarks][KDTree(points[landmarks]).query(points)[1]]
    labels, channels = np.zeros(len(points), int), []
    for number, peak in enumerate(sorted(np.unique(peak_of), key=lambda peak: -(peak_of == peak).sum())):
        members = peak_of == peak
        labels[members] = number
        centre = dict(zip(transition.space.names, crossings[peak].tolist(), strict=True))
        share = grouped_mean(members.astype(float), groups, n_groups)
        channels.append(Channel(centre, share, grouped_mean(durations[members], groups[members], n_groups)))
    return channels, labels
