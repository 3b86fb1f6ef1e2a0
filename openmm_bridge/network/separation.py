"""What a question about the user's states does with every other motion, by its time against the question's own.

A much faster motion is averaged over. A much slower one is held in the structures' well. Any other splits the states.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.molecular_system import MolecularSystem, Stirred
from openmm_bridge.network.choice import HIDDEN_BARRIER, MOST_STATES, SHORTEST, fitting
from openmm_bridge.network.markov import jackknife
from openmm_bridge.network.motions import Kind
from openmm_bridge.network.partition import MAX_CELLS, Factor, Partition, given_factor
from openmm_bridge.network.plan import axis_of, climbed_gaps
from openmm_bridge.network.sampler import UNKNOWN, Finding, Question, Sampled, sample_network, stirred_profiles
from openmm_bridge.network.survey import Survey
from openmm_bridge.network.tally import Microstates
from openmm_bridge.network.wells import UNCLIMBED, Profile
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import END, START, Transition
from openmm_bridge.workers import Workplace

S = TypeVar("S", bound=MolecularSystem)
MUCH_SLOWER = 10.0  # a well that outlasts the wait by this factor is held
LONGER = 1.3  # unless the rare escapes from it would lengthen the wait by this factor
MUCH_FASTER = 20.0  # a motion that visits all its wells this often during the wait is averaged over
MARGIN = 8.0  # the factor by which the survey's times can be off
HINDERED = 20.0  # kT, of an axis's barrier
DECIDING = 0.15  # the relative error that suffices to choose what is held
MOST_STIRRED = 4
LASTING = SHORTEST  # ps, from which a well between the states is an intermediate


@dataclass(frozen=True)
class Roles:
    """The motions that are not averaged over."""

    limited: list[Profile]  # by the ranges of the user's states
    held: list[Profile]
    splitting: list[Profile]

    def reconciled(self, other: "Roles") -> "Roles":
        """These roles, changed as far as `other` ones contradict them. A motion in dispute is left to the network."""
        held = [profile for profile in self.held if profile in other.held]
        limited = list(dict.fromkeys([*self.limited, *other.limited]))
        splitting = dict.fromkeys([*self.splitting, *other.splitting, *other.held])
        return Roles(limited, held, [profile for profile in splitting if profile not in (*held, *limited)])


def shares_a_well(survey: Survey, profile: Profile) -> bool:
    """Whether a motion can be held: all structures have it in one well, and it need not move."""
    system = survey.system
    return np.ptp(survey.homes(profile)) == 0 and not system.sites(profile.motion.variable) & system.parting_sites


def rough_wait(survey: Survey) -> float | None:
    """The time of the slowest motion that must move, in ps. None if the survey shows none."""
    waits = []
    for profile in survey.profiles:
        if survey.system.sites(profile.motion.variable) & survey.system.parting_sites:
            wells, homes = np.arange(len(profile.wells)), survey.homes(profile)
            waits += [profile.kinetics.wait(wells == homes[0], wells == other)[0] for other in set(homes) - {homes[0]}]
    return float(max(waits)) if waits else None


def _longest_absence(survey: Survey, profile: Profile) -> float:
    """The longest that the motion may take to return to one of its populated wells, in ps."""
    entering = profile.kinetics.flux[0].sum(1)[survey.populated(profile)]
    if len(entering) < 2:
        return 0.0
    hindered = profile.motion.kind is Kind.AXIS and survey.barrier(profile) > HINDERED
    hidden = HIDDEN_BARRIER * survey.barrier(profile) * hindered
    return max(1 / entering.min(), survey.time(profile)) * math.exp(min(hidden, UNCLIMBED))


def roles_for(survey: Survey, wait: float | None, margin: float) -> Roles:
    """By the survey's times alone, for a wait in ps. What is in doubt by the factor `margin` splits the states.

    With no wait to go by, amides are held and all else is averaged over.
    """
    moving = [profile for profile in survey.profiles if len(profile.wells) > 1]
    lifetimes = {p: p.lifetime(survey.homes(p)[0]) for p in moving if shares_a_well(survey, p)}
    if wait is None:
        amides = [profile for profile in lifetimes if profile.motion.kind is Kind.AMIDE]
        return Roles([p for p in moving if p not in amides and survey.is_limited(p)], amides, [])
    held = [profile for profile, lifetime in lifetimes.items() if lifetime > margin * MUCH_SLOWER * wait]
    limited = [profile for profile in moving if profile not in held and survey.is_limited(profile)]
    absences = {p: _longest_absence(survey, p) for p in moving if p not in (*held, *limited)}
    slow = [p for p, time in absences.items() if time > max(wait / MUCH_FASTER / math.sqrt(margin), SHORTEST)]
    slow.sort(key=absences.__getitem__, reverse=True)
    return Roles(limited, held, fitting(survey, slow, MOST_STATES, limited))


def holding(survey: Survey, system: S, held: list[Profile]) -> S:
    basins = [profile.wells[survey.homes(profile)[0]].basin for profile in survey.profiles if profile in held]
    return system.holding([*survey.unsurveyed, *basins])


def stirring(survey: Survey, transition: Transition) -> Transition:
    """The transition, with help across the slowest of the motions that it averages over."""
    held = [span.variable.name for span in transition.holds or ()]
    biased = {site for variable in transition.space.variables for site in transition.sites(variable)}
    free = [p for p in survey.profiles if p.motion.variable.name not in held]
    free = [p for p in free if not biased & transition.sites(p.motion.variable)]
    axes = [axis_of(survey, profile) for profile in stirred_profiles(survey, free, [])[:MOST_STIRRED]]
    stirred = [Stirred(axis.motion.bins, axis.heights, axis.lift) for axis in axes]
    return transition.holding(transition.holds or (), stirred)


def given_sets(states: Microstates, count: int) -> list[Array]:
    return [states.where(0, well) for well in range(count)]


def joined_to_start(states: Microstates, count: int) -> Microstates | None:
    """The states that paths join to the first of the user's, if all the user's are among them."""
    joined = states.joined_to(states.where(0, START))
    return joined if all(each.any() for each in given_sets(joined, count)) else None


def waits(states: Microstates, count: int) -> Array | None:
    """The question's own time in each sample: the wait for the end state, or the slowest exchange of several states."""
    if (joined := joined_to_start(states, count)) is None:
        return None
    sets, kinetics = given_sets(joined, count), joined.kinetics
    if count == 2:
        return kinetics.wait(sets[START], sets[END])
    return np.max([np.minimum(kinetics.wait(a, b), kinetics.wait(b, a)) for a, b in combinations(sets, 2)], axis=0)


def _escapes_matter(states: Microstates, inside: Array, wait: float, count: int) -> bool:
    """Whether the few paths that leave the wells `inside` stay away for so long that they lengthen the wait."""
    if count > 2:
        return False
    start, end = given_sets(states, count)
    return bool(states.kinetics.wait(start & inside, end)[0] > LONGER * wait)


def _too_slow(survey: Survey, partition: Partition, states: Microstates) -> tuple[list[Profile], Array | None]:
    """The motions that split the states but outlast the wait in their well by far, and that wait."""
    count = len(survey.system.regions)
    factors = {n: f.profiles[0] for n, f in enumerate(partition.factors) if n and shares_a_well(survey, f.profiles[0])}
    while True:
        home = {n: states.where(n, survey.homes(profile)[0]) for n, profile in factors.items()}
        inside = np.all([np.ones(len(states.wells), bool), *home.values()], axis=0)
        wait = waits(states.within(inside), count) if inside.any() else None
        if wait is None or not factors:
            return [], wait
        waiting = inside & ~(states.where(0, END) & (count == 2))
        flux, population = states.kinetics.flux[0], states.kinetics.populations[0, waiting].sum()
        leaving = {n: flux[waiting][:, ~own].sum() / population for n, own in home.items()}
        fastest = max(leaving, key=leaving.__getitem__)
        escapes = wait[0] * leaving[fastest]
        harmless = escapes < 1 / MUCH_SLOWER**2 or not _escapes_matter(states, inside, wait[0], count)
        if escapes < 1 / MUCH_SLOWER and harmless:
            return list(factors.values()), wait
        del factors[fastest]


@dataclass(frozen=True)
class Separation:
    """`sampled` is the network of the user's states and the motions that split them, if one is needed."""

    system: MolecularSystem  # with what is held
    sampled: Sampled | None


def _has_intermediate(survey: Survey, factor: Factor) -> bool:
    """Whether a well that is none of the user's states may last, and lies low enough for paths to reach it."""
    for cell in np.argwhere(factor.table >= factor.given):
        wells = list(zip(factor.profiles, cell.tolist(), strict=True))
        reached = all(
            well in survey.homes(p)
            or any(well in gap.wells and gap.height < UNCLIMBED / 2 for gap in climbed_gaps(survey, p))
            for p, well in wells
        )
        if reached and 1 / sum(1 / profile.lifetime(well) for profile, well in wells) > LASTING:
            return True
    return False


def separate(
    survey: Survey,
    roles: Roles,
    question: Question,
    shortest: float,
    needed: bool,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> Separation:
    """Measure what the roles leave in doubt. A network is sampled if it is `needed`, or if the states are split."""
    system = holding(survey, survey.system, roles.held)
    if math.prod(len(profile.wells) for profile in roles.limited) > MAX_CELLS:
        roles = replace(roles, limited=[])
    own = given_factor(survey, roles.limited)
    if not (needed or roles.splitting or _has_intermediate(survey, own)):
        return Separation(system, None)
    partition = Partition(system, [own, *(Factor.of_motion(survey, profile) for profile in roles.splitting)])

    def deciding(states: Microstates) -> Finding:
        wait = _too_slow(survey, partition, states)[1]
        return UNKNOWN if wait is None else Finding(jackknife(wait), 0)

    if any(shares_a_well(survey, profile) for profile in roles.splitting):
        coarse = settings.model_copy(update={"precision": DECIDING})
        first = sample_network(survey, partition, deciding, shortest, coarse, seed, workplace)
        if slow := _too_slow(survey, partition, first.states)[0]:
            others = [profile for profile in roles.splitting if profile not in slow]
            roles = Roles(roles.limited, [*roles.held, *slow], others)
            return separate(survey, roles, question, shortest, needed, settings, seed, workplace)
    return Separation(system, sample_network(survey, partition, question, shortest, settings, seed, workplace))
