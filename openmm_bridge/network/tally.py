"""Adding up a network's batches: the populations of the states that were visited, and the fluxes between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.streams import Rounds
from openmm_bridge.network.batch import GROUPS, Batch
from openmm_bridge.network.markov import Kinetics
from openmm_bridge.network.plan import Plan

MAX_STATES = 200  # those that weigh most


@dataclass(frozen=True)
class Microstates:
    """States of a partition, before any are lumped."""

    wells: Array  # (state, factor)
    kinetics: Kinetics

    def where(self, factor: int, well: int) -> Array:
        return self.wells[:, factor] == well

    def within(self, states: Array) -> "Microstates":
        return Microstates(self.wells[states], self.kinetics.within(states))

    def components(self) -> Array:
        """A number for each state, which those joined to it share."""
        return connected_components(self.kinetics.flux[0] > 0, directed=False)[1]

    def joined_to(self, marked: Array | bool = True) -> "Microstates":
        """The states that paths join to the most populated of those that are marked."""
        components = self.components()
        return self.within(components == components[(self.kinetics.populations[0] * marked).argmax()])


@dataclass(frozen=True)
class Tally(Rounds[Plan, Batch]):
    """What some rounds of a network add up to."""

    def by_gap(self, values: Array | None = None) -> Array:
        """The sum of a value of each shot, or the number of shots."""
        return np.bincount(self.joined("gaps"), values, len(self.plan.gaps))

    @cached_property
    def _visits(self) -> tuple[Array, Array]:
        """The sorted labels of the states, and their weights shaped (group, state)."""
        labels = np.unique(self.joined("states"))
        visits = np.zeros((len(self.rounds[0]), GROUPS, len(labels)))
        for batches in self.rounds:
            for stream, batch in enumerate(batches):
                visits[stream][:, np.searchsorted(labels, batch.states)] += batch.visits
        kept = np.sort(np.argsort(-visits.sum((0, 1)))[:MAX_STATES])
        return labels[kept], np.concatenate(visits[..., kept])

    @cached_property
    def microstates(self) -> Microstates:
        labels, visits = self._visits
        flux = np.zeros((len(visits), len(labels), len(labels)))
        for batches in self.rounds:
            for stream, batch in enumerate(batches):
                counted = np.isin(batch.settled, labels).all(1) & (batch.settled[:, 0] != batch.settled[:, 1])
                ends = np.searchsorted(labels, batch.settled[counted]).T
                np.add.at(flux, (GROUPS * stream + batch.groups[counted], *ends), batch.burst_weights[counted])
        samples = np.vstack([np.ones(len(visits)), 1 - np.eye(len(visits))]) / visits.sum()
        kinetics = Kinetics(np.tensordot(samples, flux + flux.transpose(0, 2, 1), 1), samples @ visits)
        return Microstates(self.plan.partition.wells(labels), kinetics)

    def examples(self, wells: Array) -> Array:
        """Frames from the core of a state. There may be none."""
        label = self.plan.partition.labels(wells)
        frames = np.concatenate([batch.examples[batch.states == label] for batch in self.batches])
        return frames[np.isfinite(frames[:, 0, 0])]
