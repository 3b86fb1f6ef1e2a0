"""Which motions make up a network's states, and the least time that a state must last."""

import math
from itertools import pairwise

import numpy as np

from openmm_bridge.network.survey import Survey
from openmm_bridge.network.wells import NEGLIGIBLE, Profile

SHORTEST = 50.0  # ps: the least default. Over shorter times, a molecule remembers how it came
ROUGH = 5.0  # the factor by which a motion may be slower than the survey says
USUAL_STATES, MOST_STATES = 24, 120  # populated ones: by default, and at the most
HIDDEN_BARRIER = 0.6  # of a barrier that a motion's own variable hides, by which the true one can be higher
FAR = 20.0  # the factor by which a motion must be faster than the slowest to be left out of a network
NEAR = 20.0  # the factor by which a motion may be faster than the states, and still be resolved


def populated_states(survey: Survey, profiles: list[Profile]) -> int:
    """How many combinations of wells would not be negligible if the motions were independent. At least one for each."""
    populations = np.ones(1)
    for profile in profiles:
        populations = np.outer(populations, profile.populations).ravel()
        populations = np.sort(populations[populations > NEGLIGIBLE])[-4 * MOST_STATES :]
        if not len(populations):
            return 4 * MOST_STATES
    return max(len(populations), sum(survey.populated(profile).sum() - 1 for profile in profiles) + 1)


def fitting(survey: Survey, profiles: list[Profile], most: int, beside: list[Profile]) -> list[Profile]:
    """As many of the first profiles as give at most so many states, together with those `beside` them."""
    count = len(profiles)
    while count and populated_states(survey, [*beside, *profiles[:count]]) > most:
        count -= 1
    return profiles[:count]


def round_time(time: float) -> float:
    """The nearest of 1, 2, 5, 10, 20 and so on."""
    power = 10.0 ** math.floor(math.log10(time))
    return min((digit * power for digit in (1, 2, 5, 10)), key=lambda near: abs(math.log(near / time)))


def default_threshold(survey: Survey, slowest_first: list[Profile]) -> float:
    """The least time that leaves a network small enough to read, in ps.

    It lies in the widest of the nearby gaps between two motions' times, so that their roughness does not decide.
    """
    slow = [profile for profile in slowest_first if survey.time(profile) > SHORTEST]
    most = max(len(fitting(survey, slow, USUAL_STATES, [])), 1)
    if most >= len(slow):
        return SHORTEST
    gaps = list(pairwise(survey.time(profile) for profile in slow[: most + 1]))
    slower, faster = max(gaps[(most - 1) // 2 :], key=lambda gap: gap[0] / gap[1])
    return round_time(min(math.sqrt(slower * faster), ROUGH * faster))


def longest_time(survey: Survey, profile: Profile, hidden: bool) -> float:
    """The most that a motion may take, in ps. Shots that fail to cross show that its barrier is `hidden`."""
    return survey.time(profile) * max(ROUGH, math.exp(HIDDEN_BARRIER * survey.barrier(profile) * hidden))


def dispensable(survey: Survey, slowest_first: list[Profile], hidden: bool) -> list[Profile]:
    """The motions that are surely far faster than the slowest."""
    return [p for p in slowest_first if FAR * longest_time(survey, p, hidden) < survey.time(slowest_first[0])]


def resolved_motions(survey: Survey, slowest_first: list[Profile], slower_than: float) -> list[Profile]:
    """The motions whose wells are told apart: the slow ones, and as far as there is room those a little faster.

    These may be slower than the survey says, or may decide whether a slow step is taken back.
    """
    near = [p for p in slowest_first if survey.time(p) > max(slower_than / NEAR, min(slower_than, SHORTEST) / ROUGH)]
    if not near or survey.time(near[0]) < slower_than / ROUGH:
        return []
    return fitting(survey, near, MOST_STATES, []) or near[:1]
