"""Finding a good plan for the exact ensemble: walkers from the controlled paths, a bias, and a committor."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from openmm_bridge.arrays import Array, generator
from openmm_bridge.equilibrium.ladders import AVOIDED, Coordinates, climb
from openmm_bridge.equilibrium.walkers import settle
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.committor import Committor
from openmm_bridge.kinetics.plan import Plan, explore
from openmm_bridge.kinetics.tally import stall_message, weight_cap
from openmm_bridge.paths import PathArrays
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.store import Record, nest, part
from openmm_bridge.transition import Transition
from openmm_bridge.workers import Workplace, single_threaded_torch

MIN_LESSONS, MAX_LESSONS = 4, 10  # rounds of shots that teach the committor
SHOT_FRAMES = 2.0  # frames of shooting for each walker's cycle: about a third of a batch's work
STORED_FRAMES = 30  # a typical path keeps at least this many frames, if it has them
BATCH_BYTES = 2e8  # of frames that a batch may hold


def _first_walkers(transition: Transition, controlled: PathArrays, count: int, rng: np.random.Generator) -> Array:
    """Frames spread evenly from one state to the other. Some start in the end state, in case no path reached it."""
    place = Coordinates(transition).place(transition.full_space.values(controlled.x))
    rungs = place.rungs[:, -2]
    odds = (place.side != AVOIDED) / np.bincount(rungs)[rungs]
    rows = rng.choice(len(rungs), count - count // 8, p=odds / odds.sum())
    spread = np.stack([controlled.x[rows], controlled.v[rows]], 1)
    return rng.permutation(np.concatenate([spread, settle(transition, 1, count // 8, rng)]))


def _trial(plan: Plan, state: Array, rng: np.random.Generator, cycles: int) -> Record:
    done, shots, _ = explore(plan, state, rng, cycles)
    return {
        "state": done.state,
        "values": done.values.transpose(1, 0, 2),
        "origins": plan.transition.full_space.values(shots.origin[:, 0]),
        "ends": shots.ends.T,
        "lengths": shots.lengths.sum(0),
        "weights": 0.5 / (plan.transition.frame_interval * shots.totals[shots.reactive]),
        "stalled_at": shots.last[shots.ends == 0],
    }


@dataclass
class _Pilot:
    settings: EnsembleSettings
    workplace: Workplace
    plan: Plan
    state: Array  # (walker, 2, atom, 3)
    share: float = 0.02  # of frames that are shot from

    def run(self, cycles: int, rng: np.random.Generator) -> Record:
        """Move the walkers on under the present plan."""
        streams = np.split(self.state, self.settings.streams)
        tasks = [
            (self.plan, state, child, cycles) for state, child in zip(streams, rng.spawn(len(streams)), strict=True)
        ]
        records = list(self.workplace.map(_trial, tasks))
        joined = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
        self.state = joined["state"]
        if (joined["ends"] == 0).any(1).sum() > max(5, 0.1 * len(joined["ends"])):
            raise NotConvergedError(stall_message(self.plan.transition, joined["stalled_at"], self.plan.max_frames))
        if len(joined["lengths"]):
            self.share = min(0.1, SHOT_FRAMES / joined["lengths"].mean())
        return joined

    def adapt(self, trial: Record, committor: Committor, share: float) -> None:
        """Stand the ladders on `committor`, and aim the shots."""
        values, old = trial["values"].transpose(1, 0, 2), self.plan.ladders
        ladders = old.refined(values, Coordinates(self.plan.transition, committor.logit))
        flat = values.reshape(-1, values.shape[-1])
        plan = replace(self.plan, ladders=ladders, committor=committor)
        self.plan = plan.aimed(flat, old.weights(old.coordinates.place(flat)), share)


def _prepare(
    transition: Transition, controlled: PathArrays, settings: EnsembleSettings, seed: int, workplace: Workplace
) -> Record:
    rng, count = generator(seed, "pilot"), settings.streams * settings.walkers
    label, total = "Finding the barrier", MAX_LESSONS + 3
    workplace.progress(label, 0, total, "")
    streams = np.split(_first_walkers(transition, controlled, count, rng), settings.streams)
    ladders, streams = climb(transition, streams, rng, 40, workplace)
    cycles = max(4, settings.cycles // 4)
    lesson_share = min(0.5, 2000 / (count * cycles))
    plan = Plan(ladders, Committor(transition, rng), settings.max_frames, floor=lesson_share / 2)
    pilot, lessons, plain = _Pilot(settings, workplace, plan, np.concatenate(streams)), [], Coordinates(transition)
    for index in range(MAX_LESSONS):
        before = pilot.plan.ladders.barrier
        trial = pilot.run(cycles, rng)
        ended = (trial["ends"] != 0).all(1)
        lessons.append((trial["origins"][ended], (trial["ends"][ended] == 1).mean(1)))
        values, outcomes = (np.concatenate(column) for column in zip(*lessons, strict=True))
        committor = copy.deepcopy(pilot.plan.committor)
        if len(values):
            committor.learn(values, plain.place(values).logit / 8, outcomes, rng)
        pilot.adapt(trial, committor, min(lesson_share, 2 * pilot.share))
        reactive = len(trial["weights"]) / max(1, len(ended))
        workplace.progress(label, index + 1, total, f"{reactive:.0%} of shots cross")
        if index + 1 >= MIN_LESSONS and reactive > 0.05 and abs(pilot.plan.ladders.barrier - before) < 0.7:
            break
    # The committor is now fixed. One more round evens out its ladder, and a last one lets walkers settle on it.
    trial = pilot.run(2 * cycles, rng)
    pilot.adapt(trial, pilot.plan.committor, pilot.share)
    trial = pilot.run(2 * cycles, rng)
    lengths = trial["lengths"][trial["ends"].prod(1) == -1]
    if not len(lengths):
        raise NotConvergedError(
            "No shot joined the two states. Add variables for any slow motion that the present ones miss, "
            "or raise walkers and cycles in [ensemble]."
        )
    held = trial["lengths"].sum() * settings.cycles / (2 * cycles * settings.streams) * pilot.state[0].nbytes
    stride = max(1, int(np.median(lengths) / STORED_FRAMES), int(np.ceil(held / BATCH_BYTES)))
    plan = replace(pilot.plan, stride=stride, cap=weight_cap(trial["weights"], 0.02))
    workplace.progress(label, total, total, "")
    return {"state": pilot.state, **nest("plan", plan.to_record())}


def prepare(
    transition: Transition, controlled: PathArrays, settings: EnsembleSettings, seed: int, workplace: Workplace
) -> tuple[Plan, list[Array]]:
    """The plan, and each stream's walkers in equilibrium under its bias."""
    if "ensemble/pilot" not in workplace.store:
        with single_threaded_torch():
            workplace.store["ensemble/pilot"] = _prepare(transition, controlled, settings, seed, workplace)
    record = workplace.store["ensemble/pilot"]
    return Plan.from_record(part("plan", record), transition), np.split(record["state"], settings.streams)
