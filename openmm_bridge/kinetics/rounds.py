"""Running rounds of batches until the request is met, and deciding early when it never will be."""

import math
from dataclasses import dataclass

from openmm_bridge.arrays import Array, generator
from openmm_bridge.equilibrium.levels import can_temper
from openmm_bridge.kinetics import checks
from openmm_bridge.kinetics.batch import Batch, Stream, run_batch
from openmm_bridge.kinetics.checks import Check, all_checks
from openmm_bridge.kinetics.pilot import DEBUG, Pilot
from openmm_bridge.kinetics.plan import Plan
from openmm_bridge.kinetics.tally import MIN_ROUNDS, Tally
from openmm_bridge.paths import PathArrays
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.store import digest, nest, part
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace, single_threaded_torch

INDEPENDENT_SHARE = 0.5  # of the requested paths
RECHECK = 1.5  # the factor by which a run grows after a failed check, so that it cannot pass by many tries
PATIENCE = 8  # rounds before a plan is judged
MIN_STALLED = 20  # shots, before their weight is judged
SLOW_DECAY = 0.5  # of a frozen share, while a run doubles
NO_DECAY = 0.9
COSTLY = 1000.0  # ps of all walkers' dynamics, times the rate's relative variance: 400 ns for an error of 5%


@dataclass(frozen=True)
class Run:
    """The rounds after the transient, and the verdict on them."""

    tally: Tally
    names: list[str]  # of its batches in the store
    checks: list[Check]
    failure: str | None = None  # why it gives no rate
    shortfall: str | None = None  # what was asked for and not reached within the budget
    needs_heat: bool = False


def _effort_left(tally: Tally, settings: EnsembleSettings) -> tuple[float, str]:
    """The factor by which a run must still grow to meet the request, and where it stands."""
    error, paths, independent = tally.per_ps().relative_error, len(tally.kept.durations), tally.independent_paths
    factor = max(
        (error / settings.precision) ** 2 if math.isfinite(error) else math.inf,
        settings.n_paths / max(paths, 1e-9),
        INDEPENDENT_SHARE * settings.n_paths / max(independent, 1e-9),
    )
    return factor, f"{paths} paths worth {independent:.0f}" + (f", error {error:.1%}" if math.isfinite(error) else "")


def _stays_frozen(tally: Tally, decay: float) -> bool:
    """Whether a coordinate's frozen share is too high, and over `decay` of what it was halfway through."""
    now = checks.frozen_coordinate(tally)
    earlier = checks.frozen_coordinate(tally[: max(MIN_ROUNDS, len(tally) // 2)])
    return not now.passed and now.value > decay * earlier.value


def _needs_heat(tally: Tally) -> bool:
    """Whether walkers at the physical temperature mix too slowly to be worth waiting for."""
    walked = len(tally) * tally.plan.batch_time * tally.n_walkers
    return _stays_frozen(tally, SLOW_DECAY) or not walked * checks.precision(tally).value ** 2 < COSTLY


def _out_of_reach(tally: Tally, growth: float) -> Check | None:
    """A check that would still fail if the run grew by the factor `growth`."""
    for check in (checks.effective_paths(tally), checks.passages(tally)):
        if check.value * growth < check.limit:
            return check
    if not (check := checks.precision(tally)).value / math.sqrt(growth) <= check.limit:
        return check
    return checks.frozen_coordinate(tally) if len(tally) >= 2 * PATIENCE and _stays_frozen(tally, NO_DECAY) else None


class _Rounds:
    """The rounds of one plan, each of which is taken from the store if it is there."""

    def __init__(
        self, name: str, transition: Transition, settings: EnsembleSettings, seed: int, workplace: Workplace
    ) -> None:
        self.name, self.settings, self.seed, self.workplace = name, settings, seed, workplace
        record = workplace.store[f"{name}/pilot"]
        self.plan = Plan.from_record(part("plan", record), transition)
        self.streams = [Stream.from_record(part(f"stream{k}", record)) for k in range(settings.streams)]
        self.rounds: list[list[Batch]] = []
        self.most = max(MIN_ROUNDS, settings.budget // settings.streams)

    def _names(self, index: int) -> list[str]:
        return [f"{self.name}/{index + 1:06d}-{stream:04d}" for stream in range(len(self.streams))]

    def _add(self) -> None:
        store, index = self.workplace.store, len(self.rounds)
        names = self._names(index)
        missing = [stream for stream, name in enumerate(names) if name not in store]
        purpose = "tempered ensemble" if len(self.plan.bias.scales) > 1 else "ensemble"
        tasks = [(self.plan, self.streams[k], generator(self.seed, purpose, index, k)) for k in missing]
        for record, stream in zip(self.workplace.map(run_batch, tasks), missing, strict=True):
            store[names[stream]] = record
        records = [store[name] for name in names]
        self.streams = [Stream.from_record(part("stream", record)) for record in records]
        self.rounds.append([Batch.from_record(record) for record in records])

    def run(self, may_heat: bool) -> Run:
        """Add rounds, and look at them at times that grow with what is still needed."""
        due, expected, remark = MIN_ROUNDS, MIN_ROUNDS, ""
        while True:
            while len(self.rounds) < due:
                self._add()
                self.workplace.progress("Exact ensemble", len(self.rounds), max(expected, due) + 1, remark)
            done, whole = len(self.rounds), Tally(self.plan, list(self.rounds))
            first = whole.transient()
            tally = whole[first:]
            names = [name for index in range(first, done) for name in self._names(index)]
            found, (factor, remark) = all_checks(tally), _effort_left(tally, self.settings)
            failed = next((check for check in found if not check.passed), None)
            if DEBUG:
                import time

                print(
                    f"{time.process_time():.0f}s",
                    done,
                    first,
                    f"{tally.rate().per_second:.3g} {tally.rate(1, 0).per_second:.3g}",
                    remark,
                    [float(f"{c.value:.2g}") for c in found],
                    failed and failed.finding,
                    flush=True,
                )
            if tally.total("n_stalled") >= MIN_STALLED and not (stalls := checks.stalls(tally)).passed:
                return Run(tally, names, found, stalls.finding)
            satisfied = failed is None and factor <= 1
            if not satisfied and done >= PATIENCE:
                if may_heat and _needs_heat(whole):
                    return Run(tally, names, found, needs_heat=True)
                if done < self.most and (hopeless := _out_of_reach(whole, self.most / done)):
                    return Run(tally, names, found, f"{hopeless.finding} {self._not_within_budget(done)}")
            extended = self._names(done)[0] in self.workplace.store  # what an earlier request added is not dropped
            if satisfied and not extended:
                return Run(tally, names, found)
            if done >= self.most and not extended:
                more = "Raise max_batches in [ensemble] to go on."
                if failed:
                    return Run(tally, names, found, f"{failed.finding} {more}")
                ran_out = f"The budget of {done * len(self.streams)} batches ran out at {remark}. {more}"
                return Run(tally, names, found, shortfall=ran_out)
            expected = math.ceil(min(self.most, first + len(tally) * max(factor, RECHECK if failed else 1)))
            due = max(
                done + 1,
                min(2 * done, int(0.95 * expected)),
                min(self.most, math.ceil(RECHECK * done)) if failed else 0,
            )

    def _not_within_budget(self, done: int) -> str:
        scales, temperature = self.plan.bias.scales, self.plan.transition.bath.temperature
        heat = f", with walkers at up to {temperature / scales.min():.0f} K," if len(scales) > 1 else ""
        return f"At this pace{heat} the whole budget would not mend it, so the run stopped after {done / self.most:.0%} of that."


def run_rounds(
    transition: Transition,
    controlled: PathArrays,
    profiles: Array | None,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> Run:
    """Plan and run the ensemble. If walkers turn out not to mix, do so again with hot levels."""

    def attempt(name: str, hot: bool) -> Run:
        if f"{name}/pilot" not in workplace.store:
            with single_threaded_torch():
                pilot = Pilot(transition, controlled, profiles, settings, generator(seed, "pilot", hot), workplace)
                plan, streams = pilot.prepare(hot)
            record = nest("plan", plan.to_record())
            for index, replicas in enumerate(streams):
                record |= nest(f"stream{index}", Stream.starting(replicas).to_record())
            workplace.store[f"{name}/pilot"] = record
        rounds = _Rounds(name, transition, settings, seed, workplace)
        return rounds.run(may_heat=can_temper(transition) and len(rounds.plan.bias.scales) == 1)

    shape = settings.model_dump_json(exclude={"n_paths", "precision", "max_batches"})  # those only extend a run
    origin = {"x": controlled.x} | ({} if profiles is None else {"profiles": profiles})
    folder = "ensemble-" + digest(transition.work_key(), origin, shape, seed)
    run = attempt(folder, hot=False)
    run = attempt(f"{folder}/tempered", hot=True) if run.needs_heat else run
    workplace.progress("Exact ensemble", 1, 1, _effort_left(run.tally, settings)[1])
    return run
