"""Steps whose barrier their own motion does not show, as at a hindered axis. The two-state sampler measures them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.kinetics.ensemble import PathEnsemble, sample_ensemble
from openmm_bridge.kinetics.estimators import Estimate
from openmm_bridge.network.markov import Kinetics
from openmm_bridge.network.partition import Partition
from openmm_bridge.network.survey import Survey
from openmm_bridge.network.tally import Microstates, Tally
from openmm_bridge.network.wells import Profile
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

CROSSING = 0.02  # the share of the shots from a gap's top that must cross
FEWEST_SHOTS = 150  # before that is judged
STALLING = 0.1  # the weight of a gap's stalled shots, against that of its crossings
PATHS = 300


@dataclass(frozen=True)
class Step:
    """A change between two wells of a factor."""

    factor: int
    wells: tuple[int, int]


def _hard_gaps(survey: Survey, tally: Tally, stuck: Collection[Profile]) -> Iterator[Step]:
    partition, crossed, weights = tally.plan.partition, tally.joined("crossed"), tally.joined("weights")
    shots, crossings = tally.by_gap(), tally.by_gap(crossed)
    stalls = tally.by_gap(weights * tally.joined("stalled")) > STALLING * tally.by_gap(weights * crossed)
    hard = (shots >= FEWEST_SHOTS) & ((crossings < CROSSING * shots) | stalls)
    for (axis, gap), is_hard in zip(tally.plan.gaps, hard, strict=True):
        profile = partition.profiles[axis]
        index, factor = next((n, f) for n, f in enumerate(partition.factors) if profile in f.profiles)
        if (is_hard or profile in stuck) and any(
            gap is needed for needed in profile.joining(survey.populated(profile))
        ):
            sides = np.moveaxis(factor.table, factor.profiles.index(profile), 0)[list(gap.wells)]
            for one, other in sides.reshape(2, -1).T:
                if one != other and min(one, other) >= 0:
                    yield Step(index, (int(min(one, other)), int(max(one, other))))


def _unjoined(partition: Partition) -> Iterator[Step]:
    """The pairs of the user's states that no motion's gap lies between."""
    first, count = partition.factors[0], len(partition.system.regions)
    for one, other in combinations(range(count), 2):
        if not {one, other} <= set(first.table.ravel().tolist()):
            yield Step(0, (one, other))


def hard_steps(survey: Survey, tally: Tally, stuck: Collection[Profile] = ()) -> list[Step]:
    """Those that shots do not cross, and those of the motions in which walkers are known to be `stuck`."""
    return list(dict.fromkeys([*_unjoined(tally.plan.partition), *_hard_gaps(survey, tally, stuck)]))


def _structure(tally: Tally, factor: int, well: int) -> Array | None:
    """A frame from the most populated state that has this well."""
    system, states = tally.plan.partition.system, tally.microstates
    if factor == 0 and well < len(system.regions):
        return system.structures[well]
    ranked = np.argsort(-states.kinetics.populations[0])
    examples = (tally.examples(states.wells[state]) for state in ranked if states.wells[state, factor] == well)
    return next((frames[0] for frames in examples if len(frames)), None)


def transition_of(step: Step, tally: Tally, direct: bool = True) -> Transition | None:
    """The step as a two-state question, if walkers have been in both its wells. A direct one avoids all other wells."""
    partition, structures = tally.plan.partition, [_structure(tally, step.factor, well) for well in step.wells]
    if any(structure is None for structure in structures):
        return None
    others = [well for well in range(partition.shape[step.factor]) if direct and well not in step.wells]
    return partition.transition(step.factor, step.wells, np.array(structures, float), others)


@dataclass(frozen=True)
class MeasuredStep:
    step: Step
    ensemble: PathEnsemble
    ends: Array  # (path, 2, factor): the wells in which each path begins and ends

    @classmethod
    def of(
        cls, step: Step, survey: Survey, tally: Tally, settings: EnsembleSettings, seed: int, workplace: Workplace
    ) -> "MeasuredStep | None":
        if (transition := transition_of(step, tally)) is None:
            return None
        partition, settings = tally.plan.partition, settings.model_copy(update={"n_paths": PATHS})
        ensemble = sample_ensemble(
            transition, survey.frames_within(transition.holds).x, None, settings, seed, workplace
        )
        frames = np.concatenate([b.x[np.stack([b.first_frames, b.last_frames], 1)] for b in ensemble.batches()])
        ends = partition.basins(partition.space.values(np.concatenate(frames))).reshape(len(frames), 2, -1)
        ends[..., step.factor] = step.wells
        return cls(step, ensemble, ends)

    def put_into(self, states: Microstates, rng: np.random.Generator) -> Microstates:
        """The states with this step's flux, and with its equilibrium constant if nothing else joins its two sides."""
        first, second = (states.where(self.step.factor, well) for well in self.step.wells)
        matches = (self.ends[:, :, None] == states.wells).all(3).astype(float)  # (path, end, state)
        shares = matches[:, 0].T @ matches[:, 1]
        if not shares.any():
            return states
        across = np.outer(first, second) | np.outer(second, first)
        flux, populations = states.kinetics.flux * ~across, states.kinetics.populations.copy()
        rate, reverse = self.ensemble.rate, self.ensemble.reverse_rate
        gap, kt = self.ensemble.free_energy_difference, self.ensemble.transition.bath.kt
        constant = Estimate(1.0, gap.standard_error / kt).times(rate.per_second / reverse.per_second)
        components = Microstates(states.wells, Kinetics(flux, populations)).components()
        far_side = np.isin(components, components[second])
        if not (far_side & first).any():
            scale = _samples(constant, len(flux), rng) * (populations @ first) / (populations @ second)
            scales = np.where(far_side, scale[:, None], 1)
            flux, populations = flux * scales[:, :, None], populations * scales
        per_ps = _samples(Estimate(rate.per_second, rate.standard_error).times(1e-12), len(flux), rng)
        flux += (per_ps * (populations @ first))[:, None, None] * (shares + shares.T) / shares.sum()
        return Microstates(states.wells, Kinetics(flux, populations))


def _samples(estimate: Estimate, count: int, rng: np.random.Generator) -> Array:
    """Samples whose jackknife gives this estimate, and which are independent of all others."""
    spread = rng.standard_normal(count - 1)
    spread *= estimate.standard_error / (spread.std() * np.sqrt(count - 2))
    return estimate.value + np.append(0, spread - spread.mean())
