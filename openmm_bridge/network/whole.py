"""The kinetic network of a molecule, from one structure or among the user's states."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from openmm import unit

from openmm_bridge.arrays import Array
from openmm_bridge.cores import limited_to
from openmm_bridge.errors import InputError, NotConvergedError
from openmm_bridge.kinetics.estimators import Estimate
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.assembly import assemble, held_motions, surveyed_motions
from openmm_bridge.network.choice import (
    MOST_STATES,
    NEAR,
    SHORTEST,
    default_threshold,
    dispensable,
    longest_time,
    resolved_motions,
    round_time,
)
from openmm_bridge.network.hard_steps import Step
from openmm_bridge.network.lumping import Lumping, main_edges
from openmm_bridge.network.markov import Kinetics, jackknife
from openmm_bridge.network.partition import Factor, Partition
from openmm_bridge.network.passage import Passage
from openmm_bridge.network.result import Network, NetworkState
from openmm_bridge.network.sampler import UNKNOWN, Finding, FrozenMotionError, HardMotionError, Sampled, sample_network
from openmm_bridge.network.separation import MARGIN, holding, joined_to_start, roles_for, rough_wait, separate, waits
from openmm_bridge.network.survey import Survey, survey_motions
from openmm_bridge.network.tally import Microstates
from openmm_bridge.network.wells import UNCLIMBED, Profile
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import Transition
from openmm_bridge.units import positive
from openmm_bridge.workers import Workplace

LEAST_THRESHOLD = 5.0  # ps
COARSER = 1.5  # than a rate's precision, is that of a network's slowest relaxation
LASTING = 1e6  # ps
UNJOINED = 0.01  # of the population, that may lie in states which no path has yet joined to the others
TIMESCALES, TIMESCALE_ERROR = 3, 0.1  # the slowest are wished this precise
EDGE_ERROR = 0.2  # and the main edges of states of at least
COMMON = 0.01  # this population
ALIKE = 0.5  # of the most that any factor explains of the slowest mode


def lumped(states: Microstates, slower_than: float, given: int) -> Lumping | None:
    """None while paths have yet to join some states that matter. `given` is the number of the user's states."""
    if given:
        joined = joined_to_start(states, given)
    else:
        joined = states.joined_to()
        if joined.kinetics.populations[0].sum() < (1 - UNJOINED) * states.kinetics.populations[0].sum():
            return None
    if joined is None:
        return None
    named = np.zeros(len(joined.wells), bool)
    for well in range(given):
        named[(joined.kinetics.populations[0] * joined.where(0, well)).argmax()] = True
    return Lumping.of(joined, slower_than, named)


def edge_effort(kinetics: Kinetics) -> float:
    """The factor by which a run must grow for its main edges to be precise."""
    common = kinetics.shares[0] > COMMON
    edges = np.argwhere(main_edges(kinetics.flux[0]) & np.outer(common, common | (common.sum() <= 2)))
    return max(((jackknife(kinetics.rates[:, i, j]).relative_error / EDGE_ERROR) ** 2 for i, j in edges), default=0.0)


def _whole(slower_than: float, given: int, states: Microstates) -> Finding:
    if (lumping := lumped(states, slower_than, given)) is None:
        return UNKNOWN
    if len(lumping.kept) == 1:
        return Finding(Estimate(1.0, 0.0), 0.0)
    times = [jackknife(samples) for samples in lumping.kinetics.relaxations()[0].T[:TIMESCALES]]
    efforts = [(time.relative_error / TIMESCALE_ERROR) ** 2 for time in times]
    return Finding(times[0], max(*efforts, edge_effort(lumping.kinetics)))


def _check_size(survey: Survey, left_out: list[Profile], slower_than: float) -> None:
    if left_out and (time := survey.time(left_out[0])) > slower_than:
        raise InputError(
            f"The motions slower than {slower_than:g} ps make over {MOST_STATES} states, which is the limit. "
            f'Ask for those slower than "{round_time(2 * time):g} ps", or leave the time to be chosen.'
        )


def _parting(wells: Array, populations: Array, mode: Array, given: int) -> tuple[float, tuple[int, int]]:
    """How much of a mode the states' wells of one factor explain, and a well on each side, the heavier side first."""
    weights = np.bincount(wells, populations)[: given or None]
    means = np.bincount(wells, populations * mode)[: given or None] / weights.clip(1e-300)
    explained = float(weights @ np.square(means))
    means = means - weights @ means / weights.sum()
    heavier = means > 0 if weights[means > 0].sum() >= weights.sum() / 2 else means <= 0
    return explained, (int((weights * heavier).argmax()), int((weights * np.square(means) * ~heavier).argmax()))


@dataclass(frozen=True)
class WholeNetwork:
    """A network, and what it was made from. A molecule with no slow motion has nothing sampled."""

    network: Network
    survey: Survey
    sampled: Sampled | None = None
    lumping: Lumping | None = None

    def slowest_step(self) -> Step | None:
        """Two wells of the factor that carries the slowest relaxation, beginning on its more populated side."""
        if self.sampled is None or self.lumping is None or len(self.network.states) < 2:
            return None
        populations, mode = self.network.populations, self.lumping.kinetics.relaxations()[1][0]
        hearts, given = self.lumping.microstates.wells[self.lumping.kept], len(self.survey.system.regions)
        parts = [_parting(wells, populations, mode, given) for wells in (hearts.T[:1] if given else hearts.T)]
        most = max(explained for explained, _ in parts)
        steps = [Step(factor, wells) for factor, (explained, wells) in enumerate(parts) if explained > ALIKE * most]
        # A fast motion whose well follows a slow one's tells the states apart as well, but is not what takes the time.
        microstates = self.lumping.microstates
        return min(steps, key=lambda step: Passage(microstates, step).rate().per_second)

    def step_of(self, transition: Transition) -> Step | None:
        """The step whose wells have the names of a transition's states."""
        assert self.sampled
        for index, factor in enumerate(self.sampled.partition.factors):
            names = [factor.label([well]) for well in range(len(factor.wells))]
            if {transition.start.name, transition.end.name} <= set(names):
                return Step(index, (names.index(transition.start.name), names.index(transition.end.name)))
        return None

    def transition_of(self, step: Step) -> Transition:
        """The step as a two-state question, between the most populated states that have its wells."""
        assert self.sampled and self.lumping
        wells = self.lumping.microstates.wells[self.lumping.kept, step.factor].tolist()
        structures = np.array([self.network.states[wells.index(well)].structure for well in step.wells])
        return self.sampled.partition.transition(step.factor, step.wells, structures, [])


def _one_state(survey: Survey, system: MolecularSystem, slower_than: float) -> WholeNetwork:
    structure = system.structures[0]
    states = [NetworkState("all conformers", Estimate(1.0, 0.0), structure)]
    motions, held = surveyed_motions(survey), held_motions(survey, system)
    kinetics = Kinetics(np.zeros((1, 1, 1)), np.ones((1, 1)))
    return WholeNetwork(Network(system, states, slower_than, motions, held, kinetics), survey)


def _stays(survey: Survey, profile: Profile) -> bool:
    """Whether a motion is held: its barrier is beyond reach, or it takes long to leave its only populated well."""
    home = int(survey.homes(profile)[0])
    only_home = np.flatnonzero(survey.populated(profile)).tolist() == [home] and len(profile.wells) > 1
    return survey.barrier(profile) > UNCLIMBED / 2 or (only_home and profile.lifetime(home) > LASTING)


def _from_one_structure(
    survey: Survey, slower_than: float | None, settings: EnsembleSettings, seed: int, workplace: Workplace
) -> WholeNetwork:
    blocked = [profile for profile in survey.profiles if _stays(survey, profile)]
    system = holding(survey, survey.system, blocked)
    slowest_first = sorted((p for p in survey.profiles if p not in blocked), key=survey.time, reverse=True)
    asked, slower_than = slower_than is not None, slower_than or default_threshold(survey, slowest_first)
    chosen = resolved_motions(survey, slowest_first, slower_than)
    if asked:
        _check_size(survey, slowest_first[len(chosen) :], slower_than)
    if not chosen:
        return _one_state(survey, system, slower_than)
    # Unless a threshold was asked for, a faster motion that cannot be resolved gives way to a longer one.
    spare, spare_if_hidden = ([] if asked else dispensable(survey, chosen, hidden) for hidden in (False, True))
    first_chosen, first_threshold, stuck = chosen, slower_than, list[Profile]()
    while True:
        partition = Partition(system, [Factor.of_motion(survey, p) for p in survey.profiles if p in chosen])
        question = partial(_whole, slower_than, 0)
        try:
            sampled = sample_network(
                survey, partition, question, slower_than, settings, seed, workplace, spare_if_hidden, stuck
            )
            break
        except HardMotionError as error:
            troubled, hidden = error.profiles, True
        except NotConvergedError as error:
            troubled, hidden = [profile for profile in spare if profile in chosen], False
            if not troubled:
                # Last of all, the two-state sampler takes over a motion in which the walkers stay as they began.
                frozen = error.variable if isinstance(error, FrozenMotionError) else None
                if stuck or not (stuck := [p for p in slowest_first if p.motion.variable == frozen]):
                    raise
                chosen, slower_than, spare, spare_if_hidden = [*first_chosen, *stuck], first_threshold, [], []
                continue
        slower_than = max(slower_than, round_time(max(longest_time(survey, p, hidden) for p in troubled)))
        chosen = [p for p in chosen if p not in troubled and survey.time(p) > slower_than / NEAR]
    lumping = lumped(sampled.states, slower_than, 0)
    assert lumping
    return WholeNetwork(assemble(survey, sampled, lumping, slower_than, seed, workplace), survey, sampled, lumping)


def _among_states(
    survey: Survey, slower_than: float | None, settings: EnsembleSettings, seed: int, workplace: Workplace
) -> WholeNetwork:
    if not survey.profiles:
        raise InputError(
            "A network needs a molecule with a rotatable bond, a ring or a pyramidal atom. "
            "Name two of the states in [transition], and give the others' ranges as its avoid."
        )
    given, slower_than = len(survey.system.regions), slower_than or SHORTEST
    question, roles = partial(_whole, slower_than, given), roles_for(survey, rough_wait(survey), MARGIN)
    while True:
        sampled = separate(survey, roles, question, slower_than, True, settings, seed, workplace).sampled
        wait = waits(sampled.states, given) if sampled else None
        assert sampled and wait is not None
        earlier, roles = roles, roles.reconciled(roles_for(survey, float(wait[0]), MARGIN))
        if roles == earlier:
            break
    lumping = lumped(sampled.states, slower_than, given)
    assert lumping
    return WholeNetwork(assemble(survey, sampled, lumping, slower_than, seed, workplace), survey, sampled, lumping)


def threshold_in_ps(slower_than: Any) -> float | None:
    if slower_than is None:
        return None
    if (time := positive(slower_than, unit.picosecond, "slower_than")) < LEAST_THRESHOLD:
        raise InputError(
            f"slower_than = {time:g} ps is no longer than a transition takes. The least is {LEAST_THRESHOLD:g} ps."
        )
    return time


def whole_network(
    system: MolecularSystem, slower_than: float | None, settings: EnsembleSettings, seed: int, workplace: Workplace
) -> WholeNetwork:
    if system.box is not None:
        raise InputError("A network cannot be sampled in a periodic box. Use implicit solvent, or name a [transition].")
    with limited_to(workplace.threads):
        survey = survey_motions(system, seed, workplace)
        settings = settings.model_copy(update={"precision": COARSER * settings.precision})
        return (_among_states if system.regions else _from_one_structure)(
            survey, slower_than, settings, seed, workplace
        )


def kinetic_network(
    system: MolecularSystem,
    settings: EnsembleSettings | None = None,
    *,
    slower_than: Any = None,
    seed: int = 0,
    workplace: Workplace | None = None,
) -> Network:
    """Find a molecule's long-lived states and the rates between them. If it has states of its own, they are kept.

    Wells that interconvert faster than the time `slower_than` are one state. By default, that time suits the molecule.
    """
    settings, workplace = settings or EnsembleSettings(), workplace or Workplace()
    return whole_network(system, threshold_in_ps(slower_than), settings, seed, workplace).network
