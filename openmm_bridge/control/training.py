"""Training a molecule's control from nothing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from openmm_bridge.arrays import Array, generator
from openmm_bridge.control.gates import gates_in, gates_record, shares_of
from openmm_bridge.control.molecular import Control, Retries, features_of
from openmm_bridge.control.problem import NO_HITS, MolecularProblem
from openmm_bridge.control.route import Route
from openmm_bridge.control.scouting import scout
from openmm_bridge.control.steering import steering
from openmm_bridge.cores import limited_to
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.equilibrium.survey import STREAMS, survey
from openmm_bridge.errors import InputError
from openmm_bridge.learning.network import ValueNetwork
from openmm_bridge.learning.schedule import PatientSchedule
from openmm_bridge.learning.trainer import figures, fit
from openmm_bridge.settings import LONGEST_HORIZON, SHORTEST_HORIZON, TrainingSettings
from openmm_bridge.store import Record, digest
from openmm_bridge.transition import Transition
from openmm_bridge.variables.soft import SoftDirections
from openmm_bridge.workers import Workplace

SMALL_MOLECULE = 45  # atoms
ENOUGH_HITS = 0.97  # with fewer, late paths get further tries
RETRY_SHARES = (0.15, 0.3, 0.6)  # of the horizon: the lengths of a try that are compared
RETRY_GROWTH = 2.5  # of the horizon, with its tries
USUAL_WALKERS = 128  # in each stream of the survey
SCHEDULE = PatientSchedule(
    rounds=0,
    gradient_steps=14,
    batch_size=512,
    learning_rate=0.012,
    averaging=0.4,
    reviews=10,
    matrix_rate=5.0,
    steady=True,
)
FIRST_STRAYING = 3.0
BIN_ENTROPY = 3.0  # kT by which even the lowest bin of a profile lies above zero


def _survey(transition: Transition, settings: TrainingSettings, seed: int, workplace: Workplace) -> Record:
    """Equilibrium starts, and rough free-energy profiles that tell the way and the size of the barrier."""
    label, rng = "Surveying the states", generator(seed, "survey")
    workplace.progress(label, 0, 2, "")
    walkers = max(settings.paths, 0 if transition.in_solvent else min(2 * settings.paths, USUAL_WALKERS))
    tasks = [(transition, walkers, child, settings.equilibration) for child in rng.spawn(STREAMS)]
    starts = list(workplace.map(draw_starts, tasks))
    workplace.progress(label, 1, 2, "")
    surveyed, streams = survey(transition, walkers, settings.equilibration // 4, rng, workplace)
    gates = scout(surveyed, streams, settings.equilibration // 12, rng, workplace)
    workplace.progress(label, 2, 2, "")
    return {
        "starts": np.concatenate(starts),
        "profiles": surveyed.heights,
        **gates_record(gates),
    }


def _horizon(transition: Transition, directions: SoftDirections, route: Route, starts: Array) -> float:
    """Time enough to cover the route at thermal speed a few times over, and to keep friction's toll small."""
    limited = list(transition.regions[1].bounds)
    modes = directions.modes(starts[:32, 0].copy())
    speeds = np.sqrt(np.square(modes.slopes).sum(2).mean(0) * transition.bath.kt)[limited]
    flight = np.linalg.norm(np.abs(route.remaining(modes.values)).mean(0)[limited] / (speeds + 1e-6))
    wanted = round(2 * max(2.2 * flight, transition.bath.friction * flight**2 / 5)) / 2
    return float(np.clip(wanted, SHORTEST_HORIZON, LONGEST_HORIZON))


def _penalty_slope(transition: Transition, barrier: float) -> float:
    """The first slope of the terminal penalty, for a barrier of this height in kT."""
    # Crossing must be worth its cost. At low friction that is several times the barrier, since energy put into
    # the soft modes leaks into the stiff ones faster than the bath takes it.
    slope = max(barrier - BIN_ENTROPY, 4.0) * (4.6 + 3.8 / transition.bath.friction)
    # In a long chain, the push also has to move or bend the rest of the molecule within the horizon.
    return slope * float(np.clip((len(transition.solute) / SMALL_MOLECULE) ** 2, 1, 8))


def _with_retries(problem: MolecularProblem, kept: dict[str, float], seed: int) -> Control:
    """The control with a longer horizon, in which late paths try the last stretch again, if that gives more hits."""
    first = best = problem.control
    for index, share in enumerate(RETRY_SHARES):
        retries = Retries(after=first.n_holds, length=max(1, round(share * first.n_holds)))
        candidate = replace(first, horizon=RETRY_GROWTH * first.horizon, retries=retries)
        review = figures(replace(problem, control=candidate).review(first.network, generator(seed, "retries", index)))
        if review["hit_fraction"] > kept["hit_fraction"]:
            kept = {"round": len(first.history), **review, "kept": True}
            best = replace(candidate, reviews=[*first.reviews, kept])
    return best


def torch_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"torch cannot use device = {name!r}: {str(error).splitlines()[0]}") from error


def fit_control(
    transition: Transition,
    settings: TrainingSettings,
    seed: int,
    workplace: Workplace,
    check_horizon: Callable[[float], None],
) -> Control:
    """Train a control. `check_horizon` hears the horizon, in ps, before any path of that length is run."""
    device = torch_device(settings.device)
    name = "control-" + digest(transition.work_key(), settings.model_dump_json(exclude={"device"}), seed)
    if f"{name}/survey" not in workplace.store:
        with limited_to(workplace.threads):
            workplace.store[f"{name}/survey"] = _survey(transition, settings, seed, workplace)
    stored, directions = workplace.store[f"{name}/survey"], steering(transition)
    surveyed = Bias(transition, Bias.flat(transition).coordinate, stored["profiles"])
    route = Route.over(surveyed, gates_in(stored))
    horizon = transition.horizon or _horizon(transition, directions, route, stored["starts"])
    check_horizon(horizon)
    features = features_of(transition, directions.space)
    network = ValueNetwork(features, horizon, settings.width, generator(seed, "network"), len(shares_of(route.gates)))
    network.penalty.fill_(_penalty_slope(transition, surveyed.barrier))
    network.straying.fill_(FIRST_STRAYING)
    network.scale.fill_(0.25 * float(network.penalty))
    control = Control(
        transition,
        directions,
        network.to(device),
        horizon,
        survey=surveyed.heights,
        gates=route.gates,
    )
    problem = MolecularProblem(control, route, stored["starts"], settings.paths)
    schedule = replace(SCHEDULE, rounds=settings.rounds)
    training = fit(problem, network, schedule, seed, workplace, f"{name}/training")
    control = replace(control, network=training.network.cpu(), history=training.history, reviews=training.reviews)
    if transition.horizon is None and NO_HITS < training.kept["hit_fraction"] < ENOUGH_HITS:
        with limited_to(workplace.threads):
            return _with_retries(replace(problem, control=control), training.kept, seed)
    return control
