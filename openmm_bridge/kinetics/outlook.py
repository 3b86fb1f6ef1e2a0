"""Judging early whether more rounds of a plan will lead to a result."""

import math

from openmm_bridge.kinetics import checks
from openmm_bridge.kinetics.checks import Check
from openmm_bridge.kinetics.tally import Tally

PATIENCE = 8  # rounds before a plan is judged
SLOW_DECAY = 0.5  # of a frozen share while a run doubles: that of a motion that relaxes in a third of the run
NO_DECAY = 0.9
COSTLY = 1000.0  # ps of all walkers' dynamics, times the rate's relative variance: 400 ns for an error of 5%


def _stays_frozen(tally: Tally, decay: float) -> bool:
    """Whether a coordinate's frozen share is too high, and over `decay` of what it was halfway through."""
    now, earlier = checks.frozen_coordinate(tally), checks.frozen_coordinate(tally[: len(tally) // 2])
    return not now.passed and now.value > decay * earlier.value


def mixes_slowly(tally: Tally) -> bool:
    """Whether a chain of levels is likely to be quicker than going on."""
    walked = len(tally) * tally.plan.batch_time * tally.n_walkers
    return _stays_frozen(tally, SLOW_DECAY) or not walked * checks.precision(tally).value ** 2 < COSTLY


def out_of_reach(tally: Tally, growth: float) -> Check | None:
    """A check that would still fail if the run grew by the factor `growth`."""
    for check in (checks.effective_paths(tally), checks.passages(tally)):
        if check.value * growth < check.limit:
            return check
    error = checks.precision(tally)
    if not error.value / math.sqrt(growth) <= error.limit:
        return error
    return checks.frozen_coordinate(tally) if len(tally) >= 2 * PATIENCE and _stays_frozen(tally, NO_DECAY) else None
