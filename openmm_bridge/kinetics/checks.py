"""The checks that a rate and its paths must pass."""

import math
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.mixing import watched_names
from openmm_bridge.kinetics.tally import Tally
from openmm_bridge.learning.weights import Weights
from openmm_bridge.molecular_system import shown
from openmm_bridge.transition import END, START, Transition

MAX_STALLED = 0.02  # of the flux, or of the rarer state's weight
MIN_EFFECTIVE_PATHS = 100.0
MIN_PASSAGES = 2.0  # for each walker, between the barrier and each state
MAX_FROZEN = 0.05  # of a coordinate's variance: a run then lasts nine of its relaxation times
MAX_DRIFT = 3.5  # standard errors
MAX_ASYMMETRY = 4.0  # standard errors
MAX_ERROR = 0.25  # beyond this, a relative standard error no longer describes the error


@dataclass(frozen=True)
class Check:
    """A diagnostic. `finding` says what a failure means."""

    name: str
    value: float
    limit: float
    passed: bool
    finding: str


class EnsembleNotConvergedError(NotConvergedError):
    """The ensemble failed a check, so it has no rate. `checks` holds them all."""

    def __init__(self, message: str, checks: list[Check]) -> None:
        super().__init__(message)
        self.checks = checks


def stall_message(transition: Transition, places: Array, max_frames: int) -> str:
    """Say where most of the stalled sides stopped, given their variables."""
    space, places = transition.space, places[:256]
    apart = np.square(space.difference(places[:, None], places) / transition.lengths).sum(2)
    typical = places[(apart < 0.25).sum(1).argmax()]
    where = ", ".join(f"{v.name} = {shown(v, value)}" for v, value in zip(space.variables, typical, strict=True))
    return (
        f"Shots stall for over {max_frames * transition.frame_interval:g} ps in a third state, near {where}. "
        "Widen a state to take it in, or give its ranges as avoid in [transition] to count direct transitions alone."
    )


def _check(name: str, value: float, limit: float, passed: bool, meaning: str) -> Check:
    return Check(name, value, limit, passed, f"{meaning} ({name.lower()}: {value:.2g}, limit {limit:g}).")


def at_least(name: str, value: float, limit: float, meaning: str) -> Check:
    return _check(name, value, limit, value >= limit, meaning)


def at_most(name: str, value: float, limit: float, meaning: str) -> Check:
    return _check(name, value, limit, value <= limit, meaning)


def stalls(tally: Tally) -> Check:
    of_flux = tally.total("stalled_flux") / max(tally.flux[:, START, END].sum(), 1e-300)
    of_visits = tally.total("stalled_visits") / max(tally.visits.sum(0)[[START, END]].min(), 1e-300)
    share, plan = float(max(of_flux, of_visits)), tally.plan
    finding = stall_message(plan.transition, tally.joined("stalled_at"), plan.max_frames) if share else ""
    return Check("Weight of stalled shots", share, MAX_STALLED, share <= MAX_STALLED, finding)


def effective_paths(tally: Tally) -> Check:
    effective = Weights(np.log(tally.joined("weights"))).effective_sample_size
    return at_least("Effective paths in the rate", effective, MIN_EFFECTIVE_PATHS, "A few paths carry the weight")


def passages(tally: Tally) -> Check:
    each = float(tally.total("passages").min()) / tally.n_walkers
    meaning = "Walkers do not pass freely between the barrier and the states"
    return at_least("Passages of each walker", each, MIN_PASSAGES, meaning)


def frozen_coordinate(tally: Tally) -> Check:
    shares = tally.memory.frozen_shares()
    slowest = watched_names(tally.plan.bias)[shares.argmax()]
    meaning = f"Walkers differ in {slowest}, and stay so for {len(tally) * tally.plan.batch_time:g} ps"
    return at_most("Frozen share of the slowest coordinate", float(shares.max()), MAX_FROZEN, meaning)


def persistence(tally: Tally) -> Check:
    first, second = tally.halves
    correlation = np.corrcoef(first.residuals, second.residuals)[0, 1] if first.defined and second.defined else math.nan
    limit = max(0.5, 3 / math.sqrt(tally.n_groups))
    return at_most(
        "Correlation of groups between halves", float(correlation), limit, "Groups disagree, and keep doing so"
    )


def drift(tally: Tally) -> Check:
    return at_most("Drift in standard errors", tally.drift, MAX_DRIFT, "The rate is still drifting")


def precision(tally: Tally) -> Check:
    error = float(np.max([tally.per_ps(START, END).relative_error, tally.per_ps(END, START).relative_error]))
    return at_most("Relative error of either rate", error, MAX_ERROR, "Groups disagree")


def symmetry(tally: Tally) -> Check:
    constant = tally.equilibrium_constant
    asymmetry = abs(math.log(constant.value)) / constant.relative_error
    meaning = "The states are images of each other, but their free energies differ"
    return at_most("Asymmetry in standard errors", asymmetry, MAX_ASYMMETRY, meaning)


def all_checks(tally: Tally) -> list[Check]:
    """Every check that the rates and the paths rest on."""
    checks = [stalls, effective_paths, passages, frozen_coordinate, persistence, drift, precision]
    return [check(tally) for check in checks + [symmetry] * tally.plan.symmetric]
