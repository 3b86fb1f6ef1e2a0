"""Which motions make up a network's states, and the least time that a state must last."""

import math
from itertools import pairwise

import numpy as np

from openmm_bridge.network.survey import Survey
from openmm_bridge.network.wells import NEGLIGIBLE, Profile

SHORTEST = 50.0  # ps: the least default. Over shorter times, a molecule remembers how it came
ROUGH = 5.0  # the factor by which a motion may be slower than the survey says, and still be noticed
USUAL_STATES, MOST_STATES = 24, 120  # populated ones: by default, and at the most
CLEAR_GAP = 5.0  # between the times of two motions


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


def default_threshold(survey: Survey, slowest_first: list[Profile]) -> tuple[float, list[Profile]]:
    """The least time that leaves a network small enough to read, and the motions that may be slower than that.

    It lies in a clear gap between two motions' times if there is one, so that their roughness does not decide.
    """
    noticed = [profile for profile in slowest_first if survey.time(profile) > SHORTEST / ROUGH]
    most = max(len(fitting(survey, noticed, USUAL_STATES, [])), 1)
    if most >= len(noticed):
        return SHORTEST, noticed
    gaps = list(pairwise(survey.time(profile) for profile in noticed[: most + 1]))
    clear = [count for count, (slower, faster) in enumerate(gaps, 1) if slower > CLEAR_GAP * faster]
    count = clear[-1] if clear and 2 * clear[-1] >= most else most
    slower, faster = gaps[count - 1]
    return max(round_time(min(math.sqrt(slower * faster), CLEAR_GAP * faster)), SHORTEST), noticed[:count]
