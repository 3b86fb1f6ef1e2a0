"""Running rounds of batches until the request is met, or until it is clear that it will not be."""

import math
from dataclasses import dataclass, replace

from openmm_bridge.arrays import Array, generator
from openmm_bridge.cores import single_threaded_torch
from openmm_bridge.equilibrium.levels import MOST_HEAT, can_temper
from openmm_bridge.kinetics.batch import Batch, Stream, run_batch
from openmm_bridge.kinetics.checks import Check, all_checks, stalls
from openmm_bridge.kinetics.outlook import PATIENCE, mixes_slowly, out_of_reach
from openmm_bridge.kinetics.pilot import Pilot
from openmm_bridge.kinetics.plan import Plan
from openmm_bridge.kinetics.seeding import Prior
from openmm_bridge.kinetics.solvent_pilot import SolventPilot
from openmm_bridge.kinetics.streams import batch_names, stored_round
from openmm_bridge.kinetics.tally import MIN_ROUNDS, Tally
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.store import digest, nest, part
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace

INDEPENDENT_SHARE = 0.5  # of the requested paths
RECHECK = 1.5  # the factor by which a run grows after a failed check, so that it cannot pass by trying often
OVERSHOOT = 1.05  # of the rounds that the request seems to need
MIN_STALLED = 20  # shots, before their weight is judged
LABEL = "Exact ensemble"
MORE = "Raise max_batches in [ensemble] to go on."


@dataclass(frozen=True)
class Run:
    """The rounds after the transient, and the verdict on them."""

    tally: Tally
    names: list[str]  # of its batches in the store
    dropped: int  # rounds of the transient
    checks: list[Check]
    effort: float  # the factor by which it must still grow to meet the request
    standing: str  # in a few words
    failure: str | None = None  # why it gives no rate
    shortfall: str | None = None  # what was asked for and not reached within the budget
    needs_heat: bool = False

    @property
    def failed(self) -> Check | None:
        return next((check for check in self.checks if not check.passed), None)

    @property
    def satisfied(self) -> bool:
        return self.failed is None and self.effort <= 1


class _Rounds:
    """The rounds of the plan in a store's folder. Each is taken from the store if it is there."""

    def __init__(
        self, folder: str, transition: Transition, settings: EnsembleSettings, seed: int, workplace: Workplace
    ) -> None:
        self.folder, self.settings, self.seed, self.workplace = folder, settings, seed, workplace
        record = workplace.store[f"{folder}/pilot"]
        self.plan = Plan.from_record(part("plan", record), transition)
        self.streams = [Stream.from_record(part(f"stream{k}", record)) for k in range(settings.streams)]
        self.rounds: list[list[Batch]] = []
        self.most = max(MIN_ROUNDS, settings.budget // settings.streams)
        self.tempered = len(self.plan.bias.levels) > 1

    def _names(self, index: int) -> list[str]:
        return batch_names(self.folder, index, len(self.streams))

    def _add(self) -> None:
        index, purpose = len(self.rounds), f"ensemble on {len(self.plan.bias.levels)} levels"
        tasks = [(self.plan, stream, generator(self.seed, purpose, index, k)) for k, stream in enumerate(self.streams)]
        records = stored_round(self._names(index), run_batch, tasks, self.workplace)
        self.streams = [Stream.from_record(part("stream", record)) for record in records]
        self.rounds.append([Batch.from_record(record) for record in records])

    def _look(self) -> Run:
        whole, wanted = Tally(self.plan, list(self.rounds)), self.settings
        dropped = whole.transient()
        tally = whole[dropped:]
        error, paths, worth = tally.per_ps().relative_error, len(tally.kept.durations), tally.independent_paths
        effort = max(
            (error / wanted.precision) ** 2 if math.isfinite(error) else math.inf,
            wanted.n_paths / max(paths, 1e-9),
            INDEPENDENT_SHARE * wanted.n_paths / max(worth, 1e-9),
        )
        standing = f"{paths} paths worth {worth:.0f}" + (f", error {error:.1%}" if math.isfinite(error) else "")
        names = [name for index in range(dropped, len(whole)) for name in self._names(index)]
        return Run(tally, names, dropped, all_checks(tally), effort, standing)

    def _given_up(self, run: Run) -> Run | None:
        """The verdict on a run that has not met the request, if there is no use in going on with it."""
        whole, done = Tally(self.plan, self.rounds), len(self.rounds)
        if run.tally.total("n_stalled") >= MIN_STALLED and not stalls(run.tally).passed:
            return replace(run, failure=stalls(run.tally).finding)
        if done >= PATIENCE:
            hopeless = out_of_reach(whole, self.most / done) if done < self.most else None
            can_be_hotter = can_temper(self.plan.transition) and self.plan.bias.scales.min() * MOST_HEAT > 1.1
            if can_be_hotter and (hopeless or (not self.tempered and mixes_slowly(whole))):
                return replace(run, needs_heat=True)
            if hopeless:
                return replace(run, failure=f"{hopeless.finding} {self._not_within_budget()}")
        if done < self.most:
            return None
        if run.failed:
            return replace(run, failure=f"{run.failed.finding} {MORE}")
        ran_out = f"The budget of {done * len(self.streams)} batches ran out at {run.standing}."
        return replace(run, shortfall=f"{ran_out} {MORE}")

    def _not_within_budget(self) -> str:
        hottest = self.plan.transition.bath.temperature / self.plan.bias.scales.min()
        heat = f", even with walkers at up to {hottest:.0f} K" if self.tempered else ""
        spent = len(self.rounds) / self.most
        return f"At this pace the whole budget would not mend that{heat}, so the run stopped after {spent:.0%} of it."

    def run(self) -> Run:
        """Add rounds, and look at them at times that follow from what is still needed."""
        due, expected, standing = MIN_ROUNDS, MIN_ROUNDS, ""
        while True:
            while len(self.rounds) < due:
                self._add()
                self.workplace.progress(LABEL, len(self.rounds), max(expected, due) + 1, standing)
            run, done = self._look(), len(self.rounds)
            standing, verdict = run.standing, run if run.satisfied else self._given_up(run)
            if verdict is None:
                growth = max(OVERSHOOT * run.effort, RECHECK if run.failed else 1)
                expected = math.ceil(min(self.most, run.dropped + len(run.tally) * growth))
                least = math.ceil(RECHECK * done) if run.failed else done + 1
                due = min(self.most, max(least, min(2 * done, expected)))
                continue
            while self._names(due)[0] in self.workplace.store:  # what an earlier request added is not dropped
                due += 1
            if due == done:
                return verdict


def run_rounds(
    transition: Transition,
    seeds: Array,
    prior: Prior | None,
    settings: EnsembleSettings,
    seed: int,
    workplace: Workplace,
) -> Run:
    """Plan and run the ensemble. If its walkers turn out not to mix, do so again on the hottest chain of levels."""

    def attempt(folder: str, hot: bool) -> Run:
        if f"{folder}/pilot" not in workplace.store:
            with single_threaded_torch():
                kind = SolventPilot if transition.in_solvent else Pilot
                pilot = kind(transition, seeds, prior, settings, generator(seed, "pilot", int(hot)), workplace)
                plan, streams = pilot.prepare(hot)
            record = nest("plan", plan.to_record())
            for index, replicas in enumerate(streams):
                record |= nest(f"stream{index}", Stream.starting(replicas).to_record())
            workplace.store[f"{folder}/pilot"] = record
        return _Rounds(folder, transition, settings, seed, workplace).run()

    shape = settings.model_dump_json(exclude={"n_paths", "precision", "max_batches"})  # those only extend a run
    origin = {"x": seeds} | ({"survey": prior.heights} if prior else {})
    folder = "ensemble-" + digest(transition.work_key(), origin, shape, seed)
    run = attempt(folder, hot=False)
    if run.needs_heat:
        run = attempt(f"{folder}/tempered", hot=True)
    workplace.progress(LABEL, 1, 1, run.standing)
    return run
