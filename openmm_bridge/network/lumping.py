"""From a partition's states to those that a chemist would name: long-lived, and populated or on the way."""

from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.network.markov import Kinetics, eliminate
from openmm_bridge.network.partition import Partition
from openmm_bridge.network.tally import Microstates
from openmm_bridge.network.wells import NEGLIGIBLE

ON_THE_WAY = 0.2  # of the flux between two populated states, that a rare state must carry to be kept
MAIN_EDGE = 0.15
NAMED = 0.1  # of a state's population, from which a well is part of its name


def main_edges(flux: Array) -> Array:
    """Marks the pairs of states whose own flux is a good part of that on the widest way between them."""
    widest = flux
    for state in range(len(flux)):
        widest = np.maximum(widest, np.minimum.outer(widest[state], widest[state]))
    return flux > MAIN_EDGE * widest


def _is_on_the_way(flux: Array, state: int, populated: Array) -> bool:
    through = np.outer(flux[state], flux[state]) / max(flux[state].sum(), 1e-300) * ~np.eye(len(flux), dtype=bool)
    among = (flux + through) * np.outer(populated, populated)
    return bool((main_edges(among) & (through > ON_THE_WAY * among)).any())


@dataclass(frozen=True)
class Lumping:
    """`members` is shaped (state, microstate), and holds the share of each microstate that counts toward each state."""

    microstates: Microstates
    kept: Array  # the microstate at the heart of each state
    members: Array
    kinetics: Kinetics

    @classmethod
    def of(cls, states: Microstates, slower_than: float, named: Array) -> "Lumping":
        """Pass through the states that last less than `slower_than` ps, and then the rare ones. `named` ones stay."""
        flux, populations = states.kinetics.flux[:1].copy(), states.kinetics.shares[0]
        flux /= states.kinetics.populations[0].sum()
        members, alive, passed = np.eye(len(populations))[None], np.ones(len(populations), bool), []

        def pass_through(state: int) -> None:
            eliminate(flux, members, state)
            alive[state] = False
            passed.append(state)

        while alive.sum() > 1:
            lifetimes = np.where(alive & ~named, members[0] @ populations / flux[0].sum(1).clip(1e-300), np.inf)
            if lifetimes.min() >= slower_than:
                break
            # A hub is short-lived for its many exits. It then takes in its closest neighbour, and so stays whole.
            fleeting, weights = int(lifetimes.argmin()), members[0] @ populations
            closest = int(flux[0, fleeting].argmax())
            pass_through(closest if weights[closest] < weights[fleeting] and not named[closest] else fleeting)
        populated = alive & (named | (members[0] @ populations >= NEGLIGIBLE))
        for state in np.argsort(members[0] @ populations).tolist():
            if alive[state] and not populated[state] and not _is_on_the_way(flux[0], state, populated):
                pass_through(state)
        kinetics = states.kinetics.without(passed)
        order = np.argsort(-kinetics.populations[0], kind="stable")
        kept = np.flatnonzero(alive)[order]
        return cls(states, kept, members[0, kept], kinetics.within(order))

    @property
    def state_of(self) -> Array:
        """The state that each microstate most belongs to."""
        return self.members.argmax(0)

    def composition(self, factor: int, n_wells: int) -> Array:
        """The share of each state that lies in each well of a factor."""
        weights = self.members * self.microstates.kinetics.populations[0]
        return weights @ np.eye(n_wells)[self.microstates.wells[:, factor]] / weights.sum(1, keepdims=True)

    def wells(self, partition: Partition) -> list[dict[int, list[int]]]:
        """For each state, its wells of each factor that tells some states apart."""
        found: list[dict[int, list[int]]] = [{} for _ in self.kept]
        for factor, n_wells in enumerate(partition.shape):
            composition = self.composition(factor, n_wells)
            present = composition >= NAMED
            present[np.arange(len(self.kept)), self.microstates.wells[self.kept, factor]] = True
            if not present.all(0).any():
                for wells, row in zip(found, present, strict=True):
                    wells[factor] = np.flatnonzero(row).tolist()
        return found

    def names(self, partition: Partition) -> list[str]:
        """By the wells of each state, or where that leaves two alike, by those of the microstate at its heart."""

        def name(wells: dict[int, list[int]]) -> str:
            return ", ".join(partition.factors[factor].label(own) for factor, own in wells.items())

        short = [name(wells) or "all conformers" for wells in self.wells(partition)]
        full = [name({factor: [well] for factor, well in enumerate(row)}) for row in self.microstates.wells[self.kept]]
        return [one if short.count(one) == 1 else other for one, other in zip(short, full, strict=True)]
