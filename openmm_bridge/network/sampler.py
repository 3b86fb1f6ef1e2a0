"""Running a network's batches until what is asked of it is precise, or until it is clear that it will not be."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import eased
from openmm_bridge.equilibrium.walkers import Replicas
from openmm_bridge.kinetics.checks import MAX_DRIFT, MAX_ERROR, MAX_FROZEN, Check, EnsembleNotConvergedError, at_most
from openmm_bridge.kinetics.estimators import Estimate
from openmm_bridge.kinetics.outlook import PATIENCE, thawing_factor
from openmm_bridge.kinetics.rounds import MORE
from openmm_bridge.kinetics.streams import batch_names, stored_round
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.batch import GROUPS, PACE, Batch, run_batch
from openmm_bridge.network.hard_steps import MeasuredStep, Step, hard_steps
from openmm_bridge.network.mixture import Mixture
from openmm_bridge.network.partition import Partition
from openmm_bridge.network.plan import MINOR, Plan, axis_of, climbed_gaps
from openmm_bridge.network.survey import STREAMS, Survey, relearn
from openmm_bridge.network.tally import Microstates, Tally
from openmm_bridge.network.wells import Profile
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.store import Record, digest, nest, part
from openmm_bridge.variables.kinds import Variable
from openmm_bridge.variables.space import Space
from openmm_bridge.workers import Workplace

SMALL_SYSTEM = 30  # atoms. Up to here, more walkers cost little
STIRRED_TIME, MOST_STIRRED = 100.0, 12  # ps: slower motions that are averaged over get an axis too
FLATTENINGS = 3
FIRST_GAIN = 0.05
SHOT_FRAMES = 1.0  # frames of shooting and settling for each frame of walking
MOST_GAIN = 0.5
COOLING, LONGEST_DWELL = 3.0, 4.0  # times 1/friction, and ps
MIN_ROUNDS = 4
TRANSIENT = 0.25  # of the rounds, at most
PATIENT_ROUNDS = 24  # after which a run stops at what it must know, and leaves what is only wished for
LABEL = "Kinetic network"


@dataclass(frozen=True)
class Finding:
    """What a network says so far. `result` is its chief figure, and `effort` the factor by which it should yet grow."""

    result: Estimate
    effort: float


Question = Callable[[Microstates], Finding]
UNKNOWN = Finding(Estimate(math.nan, math.nan), math.inf)


@dataclass(frozen=True)
class Sampled:
    """A network that passed its checks."""

    tally: Tally
    states: Microstates
    measured: list[MeasuredStep]
    checks: list[Check]
    streams: list[Replicas]  # after the last round
    name: str  # of the last round in the store

    @property
    def partition(self) -> Partition:
        return self.tally.plan.partition

    def directness(self, factor: int) -> Array:
        """For each pair of a factor's wells, the flux of the paths that join them over that of the bursts that do."""
        tally, count = self.tally, self.partition.shape[factor]
        of_paths, of_bursts = np.zeros((2, count, count))
        for flux, ends, weights in ((of_paths, "ends", "path_weights"), (of_bursts, "settled", "burst_weights")):
            wells = np.sort(self.partition.wells(tally.joined(ends))[..., factor])
            np.add.at(flux, tuple(wells.T), tally.joined(weights))
        ratios = (of_paths + of_paths.T) / (of_bursts + of_bursts.T).clip(1e-300)
        for one, other in (each.step.wells for each in self.measured if each.step.factor == factor):
            ratios[one, other] = ratios[other, one] = 1
        return ratios


def stirred_profiles(survey: Survey, free: list[Profile], in_states: list[Profile]) -> list[Profile]:
    others = [profile for profile in free if profile not in in_states and survey.time(profile) > STIRRED_TIME]
    return sorted(others, key=survey.time, reverse=True)


def _stretch(system: MolecularSystem) -> int:
    """A larger molecule mixes more slowly, so its walkers are fewer and each runs for longer."""
    return 1 if system.system.getNumParticles() <= SMALL_SYSTEM else 2


def _first_plan(survey: Survey, partition: Partition, settings: EnsembleSettings, shortest: float) -> Plan:
    system, own = partition.system, partition.profiles
    held = [span.variable for span in system.holds or ()]
    free = [profile for profile in survey.profiles if profile.motion.variable not in held]
    profiles = [*own, *stirred_profiles(survey, free, own)[:MOST_STIRRED]] or survey.profiles[:1]
    gaps = [(axis, gap) for axis, profile in enumerate(own) for gap in climbed_gaps(survey, profile)]
    slow = [profile for profile in own if survey.time(profile) > shortest / 2 or survey.is_limited(profile)]
    axes = [axis_of(survey, profile, profile in own, 1.0 if profile in slow else MINOR) for profile in profiles]
    return Plan(
        partition=partition,
        mixture=Mixture(axes, system.box),
        moves=Moves(system, [profile.motion.variable for profile in own]),
        watched=Space([profile.motion.variable for profile in free or profiles], system.box),
        gaps=gaps,
        gains=np.full(len(gaps), FIRST_GAIN),
        cycles=max(settings.cycles // 2, 16) * _stretch(system),
        dwell=min(COOLING / system.bath.friction, LONGEST_DWELL, shortest / 10),
    )


def _starts(plan: Plan, survey: Survey, count: int, rng: np.random.Generator) -> Replicas:
    """Walkers from each structure, and those of the survey's that are in the wells that are held."""
    structures = plan.partition.system.structures
    own = eased(plan.moves, structures[np.arange(count // 4) % len(structures)], plan.mixture, rng).replicas()
    pool = Replicas.joined([own, survey.frames_within(plan.partition.system.holds)])
    return pool[np.resize(rng.permutation(len(pool)), count)]


def _pilot(plan: Plan, survey: Survey, walkers: int, rng: np.random.Generator, workplace: Workplace) -> Record:
    """Flatten the mixture, and share the shots among the gaps."""
    streams = _starts(plan, survey, STREAMS * walkers, rng).split(STREAMS)
    for _ in range(FLATTENINGS):
        mixture, streams, _ = relearn(plan.mixture, plan.moves, streams, plan.cycles // 2, rng, workplace)
        plan = replace(plan, mixture=mixture)
    trial = replace(plan, cycles=plan.cycles // 2)
    tasks = [(trial, *task) for task in zip(streams, rng.spawn(STREAMS), strict=True)]
    records = list(workplace.map(run_batch, tasks))
    tally = Tally(trial, [[Batch.from_record(record) for record in records]])
    priorities = np.array([plan.mixture.axes[axis].priority for axis, _ in plan.gaps])
    affordable = SHOT_FRAMES * STREAMS * walkers * trial.cycles * PACE.frames * priorities / priorities.sum()
    gains = np.minimum(plan.gains * affordable / tally.by_gap(tally.joined("lengths")).clip(1), MOST_GAIN)
    record = {"heights": np.array([axis.heights for axis in plan.mixture.axes]), "gains": gains}
    for index, each in enumerate(records):
        record |= nest(f"stream{index}", part("stream", each))
    return record


class HardMotionError(Exception):
    """Motions hide their barriers, and the caller can do without them."""

    def __init__(self, profiles: list[Profile]) -> None:
        super().__init__()
        self.profiles = profiles


class FrozenMotionError(EnsembleNotConvergedError):
    """Walkers do not mix in the motion with this variable."""

    def __init__(self, message: str, checks: list[Check], variable: Variable) -> None:
        super().__init__(message, checks)
        self.variable = variable


class _Rounds:
    """The rounds of one network. Each is taken from the store if it is there."""

    def __init__(
        self,
        survey: Survey,
        partition: Partition,
        shortest: float,
        settings: EnsembleSettings,
        seed: int,
        workplace: Workplace,
    ) -> None:
        self.survey, self.settings, self.seed, self.workplace = survey, settings, seed, workplace
        system, plan = partition.system, _first_plan(survey, partition, settings, shortest)
        walkers = max(settings.walkers // _stretch(system) ** 2, GROUPS)
        factors = [(factor.name, factor.wells) for factor in plan.partition.factors]
        self.folder = "network-" + digest(system.work_key(), factors, walkers, plan.cycles, plan.dwell, shortest, seed)
        if f"{self.folder}/pilot" not in workplace.store:
            pilot = _pilot(plan, survey, walkers, generator(seed, "network pilot"), workplace)
            workplace.store[f"{self.folder}/pilot"] = pilot
        record = workplace.store[f"{self.folder}/pilot"]
        self.plan = replace(plan.with_heights(record["heights"]), gains=record["gains"])
        self.streams = [Replicas(**part(f"stream{index}", record)) for index in range(STREAMS)]
        self.rounds: list[list[Batch]] = []
        self.measured: dict[Step, MeasuredStep | None] = {}

    def add(self) -> None:
        index = len(self.rounds)
        tasks = [
            (self.plan, stream, generator(self.seed, "network", index, k)) for k, stream in enumerate(self.streams)
        ]
        records = stored_round(batch_names(self.folder, index, STREAMS), run_batch, tasks, self.workplace)
        self.streams = [Replicas(**part("stream", record)) for record in records]
        self.rounds.append([Batch.from_record(record) for record in records])

    def _states(self, tally: Tally) -> Microstates:
        states, rng = tally.microstates, generator(self.seed, "hard steps")
        for measured in filter(None, self.measured.values()):
            states = measured.put_into(states, rng)
        return states

    def most_frozen(self, tally: Tally) -> tuple[Variable, float]:
        """With its frozen share. The motions of hard steps are left out: their own sampler has mixed them."""
        partition, variables = self.plan.partition, self.plan.watched.variables
        hard = [p.motion.variable for step in self.measured for p in partition.factors[step.factor].profiles]
        shares = tally.memory.frozen_shares().reshape(2, -1).max(0) * [variable not in hard for variable in variables]
        return variables[shares.argmax()], float(shares.max())

    def _frozen(self, tally: Tally) -> Check:
        variable, share = self.most_frozen(tally)
        meaning = f"The network's walkers differ in {variable.name}, and stay so"
        return at_most("Frozen share of the network's slowest motion", share, MAX_FROZEN, meaning)

    def _drift(self, tally: Tally, question: Question) -> Check:
        halves = tally[: len(tally) // 2], tally[len(tally) // 2 :]
        first, second = (question(self._states(half)).result for half in halves)
        error = max(math.hypot(first.relative_error, second.relative_error), 1e-9)
        drift = abs(math.log(second.value / first.value)) / error
        return at_most("Drift of the network in standard errors", drift, MAX_DRIFT, "The network is still drifting")

    def look(
        self, question: Question, dispensable: Collection[Profile], stuck: Collection[Profile]
    ) -> tuple[Sampled, Finding]:
        whole = Tally(self.plan, list(self.rounds))
        tally = whole[min(round(2 * whole.memory.relaxation_rounds()), int(TRANSIENT * len(whole))) :]
        steps, factors = hard_steps(self.survey, whole, stuck), self.plan.partition.factors
        if spared := [profile for step in steps for profile in factors[step.factor].profiles if profile in dispensable]:
            raise HardMotionError(spared)
        for step in (step for step in steps if step not in self.measured):
            self.measured[step] = MeasuredStep.of(step, self.survey, whole, self.settings, self.seed, self.workplace)
        states = self._states(tally)
        finding = question(states)
        error = finding.result.relative_error
        precision = at_most("Relative error of the network", error, MAX_ERROR, "Too few paths join the states")
        checks = [precision, self._frozen(tally), self._drift(tally, question)]
        name = f"{self.folder}/{len(self.rounds):06d}"
        return Sampled(tally, states, list(filter(None, self.measured.values())), checks, self.streams, name), finding


def _out_of_reach(checks: list[Check], growth: float) -> bool:
    """Whether the error or the frozen share would still be too high if the run grew by the factor `growth`."""
    precision, frozen, _ = checks
    return not precision.value / math.sqrt(growth) <= precision.limit or thawing_factor(frozen.value) > growth


def sample_network(
    survey: Survey,
    partition: Partition,
    question: Question,
    shortest: float,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
    dispensable: Collection[Profile] = (),
    stuck: Collection[Profile] = (),
) -> Sampled:
    """Sample until `question` is answered. `shortest` is the least lifetime of interest, in ps.

    Raises HardMotionError in place of measuring a hard step of a `dispensable` motion. The steps of the `stuck`
    motions count as hard.
    """
    workplace.progress(LABEL, 0, MIN_ROUNDS + 1, "")
    rounds = _Rounds(survey, partition, shortest, settings, seed, workplace)
    due, most = MIN_ROUNDS, max(MIN_ROUNDS, settings.budget // STREAMS)
    while True:
        while len(rounds.rounds) < due:
            rounds.add()
            workplace.progress(LABEL, len(rounds.rounds), due + 1, "")
        sampled, finding = rounds.look(question, dispensable, stuck)
        failed = next((check for check in sampled.checks if not check.passed), None)
        effort = (finding.result.relative_error / settings.precision) ** 2
        if due < PATIENT_ROUNDS:
            effort = max(effort, min(finding.effort, PATIENT_ROUNDS / due))
        if not failed and (effort <= 1 or due >= most):
            workplace.progress(LABEL, 1, 1, "")
            return sampled
        if failed and (due >= most or (due >= 2 * PATIENCE and _out_of_reach(sampled.checks, most / due))):
            advice = MORE if due >= most else "At this pace the whole budget would not mend that."
            variable, share = rounds.most_frozen(sampled.tally)
            if share > MAX_FROZEN:
                raise FrozenMotionError(f"{failed.finding} {advice}", sampled.checks, variable)
            raise EnsembleNotConvergedError(f"{failed.finding} {advice}", sampled.checks)
        due = min(most, math.ceil(due * (1.5 if not effort < 1.5 or failed else 1.05 * effort)))
