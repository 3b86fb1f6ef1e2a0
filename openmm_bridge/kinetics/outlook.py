"""Judging early whether more rounds of a plan will lead to a result."""

import math

import numpy as np

from openmm_bridge.kinetics import checks
from openmm_bridge.kinetics.checks import Check
from openmm_bridge.kinetics.tally import Tally

PATIENCE = 8  # rounds before a plan is judged
WORTH_HEAT = 40  # rounds. A chain of levels takes about as long
NO_DECAY = 0.9  # of a frozen share, while a run doubles
COSTLY = 1000.0  # ps of all walkers' dynamics, times the rate's relative variance: 400 ns for an error of 5%


def _stays_frozen(tally: Tally) -> bool:
    """Whether a coordinate's frozen share is too high, and hardly lower than it was halfway through."""
    now, earlier = checks.frozen_coordinate(tally), checks.frozen_coordinate(tally[: len(tally) // 2])
    return not now.passed and now.value > NO_DECAY * earlier.value


def thawing_factor(frozen_share: float) -> float:
    """By what factor a run must grow for a coordinate that relaxes exponentially to pass the check."""
    # Over halves of h relaxation times, the frozen share is ((1 − exp(−h)) / h)².
    lengths = np.geomspace(1e-3, 1e3, 200)
    shares = np.square(np.expm1(-lengths) / lengths)
    now, needed = np.interp([frozen_share, checks.MAX_FROZEN], shares[::-1], lengths[::-1])
    return float(needed / now)


def mixes_slowly(tally: Tally) -> bool:
    """Whether a chain of levels is likely to be quicker than going on."""
    walked = len(tally) * tally.plan.batch_time * tally.n_walkers
    rounds = len(tally) * thawing_factor(checks.frozen_coordinate(tally).value)
    return rounds > WORTH_HEAT or not walked * checks.precision(tally).value ** 2 < COSTLY


def out_of_reach(tally: Tally, growth: float) -> Check | None:
    """A check that would still fail if the run grew by the factor `growth`."""
    for check in (checks.effective_paths(tally), checks.passages(tally)):
        if check.value * growth < check.limit:
            return check
    error = checks.precision(tally)
    if not error.value / math.sqrt(growth) <= error.limit:
        return error
    return checks.frozen_coordinate(tally) if len(tally) >= 2 * PATIENCE and _stays_frozen(tally) else None
