"""The passage between two wells of a network's factor, by any way through its other states."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.estimators import Estimate, Rate
from openmm_bridge.kinetics.eyring import half_life
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.hard_steps import Step
from openmm_bridge.network.markov import Kinetics, jackknife
from openmm_bridge.network.result import rate_between
from openmm_bridge.network.routes import net_flux
from openmm_bridge.network.tally import Microstates


@dataclass(frozen=True)
class Allowance:
    """The most that a stretch of dynamics may take: in seconds of one core, and in simulated time."""

    seconds: float
    ps: float

    def for_system(self, system: MolecularSystem) -> float:
        if not system.engine.is_quick:
            return OTHER_ENGINE * self.ps
        return min(self.seconds / system.engine.step_seconds * system.bath.timestep, self.ps)


SHOOTING = Allowance(seconds=0.002, ps=80.0)  # for a shot's stay in an intermediate
FOLLOWING = Allowance(seconds=0.04, ps=2000.0)  # for that of a path which is followed on from its first leg
OTHER_ENGINE = 0.25  # of an allowance in ps, where the cost of a step is not known beforehand
ONLY_WAY = 0.98  # of the flux, from which all paths count as beginning with one leg
ENTERED = 0.005  # of the flux, from which an intermediate's lifetime counts
DIRECT = 0.1  # of the flux, from which the direct paths stand for a passage


@dataclass(frozen=True)
class Passage:
    """Paths that enter the factor's wells `avoided` do not count."""

    microstates: Microstates
    step: Step
    avoided: range = range(0)

    @cached_property
    def states(self) -> Microstates:
        """Those that paths join to the start."""
        return self.microstates.joined_to(self.microstates.where(self.step.factor, self.step.wells[0]))

    @property
    def ends(self) -> list[Array]:
        return [self.states.where(self.step.factor, well) for well in self.step.wells]

    @property
    def joined(self) -> bool:
        return all(end.any() for end in self.ends)

    @property
    def _avoided(self) -> Array:
        return np.isin(self.states.wells[:, self.step.factor], self.avoided)

    def rate(self, backward: bool = False) -> Rate:
        source, target = self.ends[:: -1 if backward else 1]
        if not self._avoided.any():
            return rate_between(self.states.kinetics, source, target)
        direct = jackknife(1e12 * self.states.kinetics.among([source, target, self._avoided]).rates[:, 0, 1])
        return Rate(direct.value, direct.standard_error, self.states.kinetics.n_groups)

    @property
    def stretch(self) -> float:
        """The half-life of relaxation between the ends, over that of two plain states with the same waits."""
        if self._avoided.any():
            return 1.0
        kinetics, (start, end) = self.states.kinetics, self.ends
        waits = (Estimate(float(kinetics.wait(*pair)[0]), 0.0) for pair in ((start, end), (end, start)))
        return kinetics.half_life(start, end) / half_life(*waits).value

    @cached_property
    def _by_well(self) -> tuple[list[int], Kinetics]:
        """The factor's wells as states, whatever the other factors do. The two ends come first."""
        present = self.states.wells[:, self.step.factor].tolist()
        wells = [well for well in dict.fromkeys([*self.step.wells, *present]) if well not in self.avoided]
        merged = self.states.kinetics.merged([self.states.where(self.step.factor, well) for well in wells])
        return wells, merged.within(np.arange(len(wells)))

    @cached_property
    def _net_flux(self) -> Array:
        wells, kinetics = self._by_well
        return net_flux(kinetics.flux[0], *np.eye(len(wells), dtype=bool)[:2])

    @cached_property
    def longest_stay(self) -> float:
        """The mean time in ps to reach either end, from the slowest of the intermediates that paths enter."""
        wells, kinetics = self._by_well
        stays = kinetics.passage_times(np.arange(len(wells)) < 2)[0]
        entering = kinetics.flux[0, :2].sum(0) / kinetics.among(list(np.eye(len(wells), dtype=bool)[:2])).flux[0, 0, 1]
        return float(stays[np.maximum(entering, self._net_flux.sum(0)) > ENTERED].max(initial=0))

    def can_be_shot_through(self, system: MolecularSystem) -> bool:
        return self.longest_stay < SHOOTING.for_system(system)

    def only_first_leg(self, directness: Array) -> tuple[Step, float] | None:
        """The step that nearly all paths begin with, if there is one, and the chance that it leads to the end."""
        wells, kinetics = self._by_well
        committors = kinetics.committors(*np.eye(len(wells), dtype=bool)[:2])[0]
        leaving = kinetics.flux[0, 0] * directness[wells[0], wells] * committors
        if (first := int(leaving.argmax())) == 1 or leaving[first] <= ONLY_WAY * leaving.sum():
            return None
        return Step(self.step.factor, (wells[0], wells[first])), float(committors[first])

    def chief_step(self, directness: Array) -> Step:
        """The direct step if it carries a fair share of the flux, and else the one that most limits the rate."""
        wells, kinetics = self._by_well
        net = self._net_flux * directness[np.ix_(wells, wells)].clip(0, 1)
        if net[0, 1] > DIRECT:
            return self.step
        # Of an edge's net flux f = FΔq, the rate changes with F in proportion to fΔq.
        control = np.square(net) / kinetics.flux[0].clip(1e-300)
        source, target = np.argwhere(control >= 0.6 * control.max())[0]
        return Step(self.step.factor, (wells[source], wells[target]))
