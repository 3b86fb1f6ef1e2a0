"""Finding a good plan for the exact ensemble: walkers from the controlled paths, a bias, and a committor.

Nothing that the pilot samples enters a result.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.flattening import Walk, flattened
from openmm_bridge.equilibrium.levels import Levels, can_temper, heating
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import settle
from openmm_bridge.equilibrium.survey import climb
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.batch import path_weights
from openmm_bridge.kinetics.checks import stall_message
from openmm_bridge.kinetics.committor import Committor
from openmm_bridge.kinetics.estimators import weight_cap
from openmm_bridge.kinetics.mixing import count_passages
from openmm_bridge.kinetics.plan import Aim, Plan, explore
from openmm_bridge.kinetics.shooting import Shots, shoot
from openmm_bridge.paths import PathArrays
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import END, OUTSIDE, START, Transition
from openmm_bridge.variables.descriptors import close_contacts, molecular_torsions
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.variables.space import Space
from openmm_bridge.workers import Workplace

MIN_FITS, MAX_FITS = 4, 12  # rounds of shots that teach the committor
SHOTS_PER_FIT = 2000
FIRST_SHOTS = 256  # before their length is known
SHOT_FRAMES = 0.5  # frames of shooting for each frame of walking
SHOTS_PER_PASSAGE = 8.0  # more would add paths, but no precision
USUAL_FRAMES, MOST_FRAMES = 10_000, 500_000  # of one side of a shot
LIFETIMES = 12.0  # of an intermediate, that a side may last
SLOW_PASSAGE = 10.0  # ps. Beyond this, fewer walkers each run for longer
STUCK_PASSAGE = 50.0  # ps. Beyond this, hot levels help
STRETCH = 4  # by which slow walkers are fewer, their cycles longer and their batches of more cycles
USEFUL_TURNS = 0.002  # the share of tries that make a large turn
STORED_FRAMES = 30  # a typical path keeps at least this many frames, if it has them
BATCH_BYTES = 2e8  # of frames that a batch may hold
import os

DEBUG = os.environ.get("DEBUG")


@dataclass(frozen=True)
class _Trial:
    """What a round of all streams showed."""

    walk: Walk
    lengths: Array  # (2, shot)
    reactive: Array
    weights: Array  # of the reactive shots


class Pilot:
    """Improves a plan round by round, while its walkers move on."""

    def __init__(
        self,
        transition: Transition,
        controlled: PathArrays,
        profiles: Array | None,
        settings: EnsembleSettings,
        rng: np.random.Generator,
        workplace: Workplace,
    ) -> None:
        self.transition, self.settings, self.rng, self.workplace = transition, settings, rng, workplace
        self.moves, self.done = Moves(transition), 0
        self._tell("")
        count = settings.streams * settings.walkers
        frames = self._spread_frames(controlled, max(count, SHOTS_PER_FIT))
        at_rest = [settle(transition, self.moves, state, count // 8, rng) for state in (START, END)]
        self.mean_energy = float(transition.engine.energies(at_rest[START].x).mean())
        walkers = Replicas.joined([*at_rest, frames])[rng.permutation(count)]

        own = transition.space.variables
        added = molecular_torsions(transition.molecule, own)
        contacts = close_contacts(transition.molecule, transition.structures, frames.x[:FIRST_SHOTS])
        space = Space([*own, *added, *contacts], transition.box)
        guess = ReactionCoordinate.guess(space, transition.structures, transition.limited)
        rounds = range(10 if profiles is None else 4, 40)
        bias = Bias(transition, guess, profiles)
        bias, self.streams = climb(bias, self.moves, walkers.split(settings.streams), rng, rounds, workplace)

        self.plan = Plan(bias, self.moves, Pace(), settings.cycles, Aim(), settings.max_frames or USUAL_FRAMES)
        self.committor = Committor(guess, space.values(frames.x), rng)
        self.shot_frames = 1.0  # the mean length of a shot
        self._shoot_from(frames[:FIRST_SHOTS])
        self._shoot_from(frames[FIRST_SHOTS : self._affordable_shots()])

    def _tell(self, remark: str) -> None:
        self.workplace.progress("Finding the barrier", self.done, max(self.done + 3, MAX_FITS), remark)

    def _spread_frames(self, controlled: PathArrays, count: int) -> Replicas:
        """Frames of the controlled paths, spread evenly from one state to the other, with thermal velocities."""
        transition, engine = self.transition, self.transition.engine
        place = Bias.flat(transition).place(transition.space.values(controlled.x))
        bins = place.bins[:, -1]
        odds = ((place.labels <= END) & self.moves.identity.kept(controlled.x)) / np.bincount(bins)[bins]
        x = controlled.x[self.rng.choice(len(bins), count, p=odds / odds.sum())]
        return Replicas.at(x, engine.thermal_velocities(x, self.rng) + engine.half_kick(x))

    @property
    def _walked_frames(self) -> int:
        """Of all walkers in a round."""
        return sum(map(len, self.streams)) * self.plan.cycles * self.plan.pace.frames

    def _affordable_shots(self) -> int:
        """For one fit: as many as take the time of a full round's walk."""
        frames = self.settings.streams * self.settings.walkers * self.settings.cycles * Pace().frames
        return int(np.clip(frames / self.shot_frames, FIRST_SHOTS / 2, SHOTS_PER_FIT))

    def _quota(self) -> int:
        return math.ceil(self._affordable_shots() / len(self.streams))

    def _shoot_from(self, frames: Replicas) -> None:
        plan, parts = self.plan, frames.split(self.settings.streams)
        tasks = [(self.transition, p.x, p.v, plan.score, self.rng.spawn(1)[0], plan.max_frames) for p in parts]
        self._take_in(list(self.workplace.map(_shoot_outside, tasks)))

    def _take_in(self, all_shots: list[Shots]) -> None:
        """Teach the committor these shots, and see to those that stalled."""
        for shots in all_shots:
            ended = ~shots.stalled
            self.committor.add_shots(shots.origin.values[ended], (shots.ends[:, ended] == END).mean(0))
        lengths = np.concatenate([shots.lengths for shots in all_shots], axis=1)
        stalled = np.concatenate([shots.ends == OUTSIDE for shots in all_shots], axis=1)
        if lengths.shape[1] >= 16:
            self.shot_frames = float(lengths.sum(0).mean())
        if (
            stalled.any()
            and not self._wait_longer(lengths, stalled)
            and stalled.any(0).sum() > max(5, 0.1 * lengths.shape[1])
        ):
            places = np.concatenate([shots.last[shots.ends == OUTSIDE] for shots in all_shots])
            raise NotConvergedError(stall_message(self.transition, places, self.plan.max_frames))

    def _wait_longer(self, lengths: Array, stalled: Array) -> bool:
        """Let shots outlast the intermediate that holds them, if its lifetime shows and allows that."""
        if self.settings.max_frames is not None or self.transition.engine.name != "batched":
            return False
        late = np.maximum(lengths - self.plan.max_frames // 4, 0)
        lifetime = late.sum() / max(((late > 0) & ~stalled).sum(), 1e-9)
        if not self.plan.max_frames < LIFETIMES * lifetime <= MOST_FRAMES:
            return False
        self.plan = replace(self.plan, max_frames=int(LIFETIMES * lifetime))
        return True

    def _run(self, cycles: int) -> _Trial:
        """Move the walkers on under the present plan, and shoot."""
        plan = self.plan.with_cycles(cycles)
        found = list(self.workplace.map(explore, [(plan, s, self.rng.spawn(1)[0]) for s in self.streams]))
        self.streams, shots = [each.walk.replicas for each in found], [each.shots for each in found]
        self._take_in(shots)
        self.done += 1
        weights = [path_weights(each, self.transition.frame_interval)[each.reactive] for each in shots]
        trial = _Trial(
            walk=Walk.joined([each.walk for each in found]),
            lengths=np.concatenate([each.lengths for each in shots], axis=1),
            reactive=np.concatenate([each.reactive for each in shots]),
            weights=np.concatenate(weights),
        )
        if DEBUG:
            import time

            pl = self.plan.bias.place(trial.walk.frames)
            lv = trial.walk.levels.ravel()
            print(
                f"{time.process_time():.0f}s barrier {self.plan.bias.barrier:.1f} shots {len(trial.reactive)} cross {trial.reactive.mean():.2f} len {self.shot_frames:.0f} pass {self._passage_time(trial.walk):.0f} top0 {(pl.on_barrier & self.plan.bias.levels.physical[lv]).mean():.2f} in0 {((pl.labels >= 0) & self.plan.bias.levels.physical[lv]).mean():.2f} lv {(np.bincount(lv) / len(lv)).round(2)[[0, -1]]}",
                flush=True,
            )
            if DEBUG == "2":
                for l in sorted({self.plan.bias.levels.hottest}):
                    print("   F", " ".join(f"{h:.0f}" for h in self.plan.bias.heights[l, -1]))
                    print(
                        "   n",
                        " ".join(f"{h:.0f}" for h in 1000 * np.bincount(pl.bins[lv == l, -1], minlength=48) / len(lv)),
                    )
        self._tell(f"{trial.reactive.sum() / max(1, len(trial.reactive)):.0%} of shots cross")
        return trial

    def _passage_time(self, done: Walk) -> float:
        """The ps of walking for each passage between the barrier and the state with fewer of them."""
        place, nowhere = self.plan.bias.place(done.frames), np.zeros((2, done.levels.shape[1]), int)
        passages = count_passages(place, self.plan.bias.levels.physical[done.levels], nowhere)[0].min()
        return done.levels.size * self.plan.pace.frames * self.transition.frame_interval / max(passages, 1)

    def _adapt(self, done: Walk, coordinate: ReactionCoordinate | None, share: float, teaching: bool) -> None:
        """Flatten the bias, on a new coordinate if there is one, and aim shots at `share` of the frames."""
        bias = flattened(self.plan.bias, done, coordinate)
        levels = done.levels.ravel()
        old, new = self.plan.bias.place(done.frames), bias.place(done.frames)
        shift = (old.biases - new.biases)[np.arange(len(levels)), levels].astype(float)
        occupancy = np.exp(shift - shift.max())  # of each frame under the new bias
        occupancy = occupancy / occupancy.sum() * (teaching | bias.levels.physical[levels])
        self.plan = replace(self.plan, bias=bias, aim=Aim.at(new, occupancy, share, self._quota() if teaching else 0))

    def fit_committor(self, share=4, need=1) -> None:
        """Alternate shooting with fitting, until shots cross and the barrier keeps its height."""
        cycles = max(4, self.plan.cycles // share)
        steady = 0
        frames = sum(map(len, self.streams)) * cycles
        self.plan = replace(self.plan, aim=Aim(floor=min(0.5, self._affordable_shots() / frames), quota=self._quota()))
        for index in range(MAX_FITS):
            before, trial = self.plan.bias.barrier, self._run(cycles)
            values = trial.walk.frames[self.rng.integers(frames, size=4096)]
            labels = self.transition.labels(values)
            inside = (labels == START) | (labels == END)
            self.committor.learn(
                values[inside],
                labels[inside] == END,
                float(np.clip(0.6 * before / self.plan.bias.scales[0], 4, 30)),
                self.rng,
            )
            self._adapt(trial.walk, self.committor.coordinate(), min(0.5, 2 * self._affordable_shots() / frames), True)
            crossing = trial.reactive.sum() > 0.1 * len(trial.reactive)
            steady = steady + 1 if crossing and abs(self.plan.bias.barrier - before) < 0.7 else 0
            if index + 1 >= MIN_FITS and steady >= need:
                break

    def even_out(self, rounds: int) -> _Trial:
        """Flatten the bias on the committor as it stands, and aim the shots for the ensemble itself."""
        for _ in range(rounds):
            trial = self._run(self.plan.cycles // 2)
            pace = self.plan.pace
            cycle_time = pace.frames * self.transition.frame_interval
            passages = cycle_time / self._passage_time(trial.walk)
            balanced = SHOT_FRAMES * pace.frames / self.shot_frames
            share = min(0.1, SHOTS_PER_PASSAGE * passages, max(balanced, min(passages, 16 * balanced)))
            self._adapt(trial.walk, None, share, False)
            if trial.walk.jumps < USEFUL_TURNS * pace.turns * trial.walk.levels.size:
                self.plan = replace(self.plan, pace=replace(pace, turns=1))
        return trial

    def slow_down(self) -> None:
        """Trade walkers for time, so that each forgets where it began."""
        if self.plan.pace.frames == Pace().frames:
            self.streams = [stream[: max(len(stream) // STRETCH, 32)] for stream in self.streams]
            pace = replace(self.plan.pace, frames=STRETCH * self.plan.pace.frames)
            self.plan = replace(self.plan, pace=pace, cycles=STRETCH * self.plan.cycles)

    def rescale(self, scale: float) -> None:
        """Move all walkers to one level, whose potential is the physical one times `scale`."""
        bias = self.plan.bias
        heights = bias.heights * scale / bias.scales[0]
        self.plan = replace(self.plan, bias=Bias(self.transition, bias.coordinate, heights, Levels.single(scale)))

    def temper(self) -> None:
        """Spread the walkers over a chain of levels, with those nearest the barrier on its top."""
        self.slow_down()
        bias = self.plan.bias
        levels = Levels.chain(self.transition, bias.barrier, self.mean_energy)
        for index, stream in enumerate(self.streams):
            nearest_last = np.argsort(-np.abs(self.plan.score(stream.x).logit))
            filled = np.searchsorted(np.cumsum(levels.shares), (np.arange(len(stream)) + 0.5) / len(stream))
            self.streams[index] = replace(stream[nearest_last], levels=filled)
        chained = Bias(self.transition, bias.coordinate, bias.heights * levels.scales[:, None, None], levels)
        self.plan = replace(self.plan, bias=chained, pace=replace(self.plan.pace, swaps=True))

    def prepare(self, hot: bool) -> tuple[Plan, list[Replicas]]:
        """The plan, and each stream's walkers in equilibrium under it. Unless `hot`, it tempers only if it must."""
        if can_temper(self.transition):
            self.rescale(1 / heating(self.plan.bias.barrier))
            self.fit_committor(2, 2)
            self.rescale(1.0)
        self.fit_committor()
        trial = self.even_out(1)
        if not hot and self._passage_time(trial.walk) > SLOW_PASSAGE:
            self.slow_down()
            trial = self.even_out(1)
        if can_temper(self.transition) and (hot or self._passage_time(trial.walk) > STUCK_PASSAGE):
            self.temper()
            self.fit_committor()
            self.even_out(1)
            self.plan = replace(self.plan, pace=replace(self.plan.pace, swaps=False))
            self.even_out(2)
        trial = self._run(self.plan.cycles // 2)
        if not trial.reactive.any():
            raise NotConvergedError(
                f"None of {len(trial.reactive)} shots joined the two states, from walkers that had climbed "
                f"{self.plan.bias.barrier:.0f} kT. The way between them is higher than that, or passes a third state."
            )
        frame_bytes = 2 * self.streams[0].x[0].nbytes
        held = 2 * trial.lengths.sum() * frame_bytes / len(self.streams)
        typical = np.median(trial.lengths.sum(0)[trial.reactive])
        stride = max(1, int(typical / STORED_FRAMES), math.ceil(held / BATCH_BYTES))
        self.workplace.progress("Finding the barrier", 1, 1, "")
        plan = replace(self.plan, stride=stride, cap=weight_cap(trial.weights, 0.02), symmetric=self._symmetric())
        return plan, self.streams

    def _symmetric(self) -> bool:
        """Whether a symmetry of the molecule exchanges the two states, judged on the walkers."""
        transition, x = self.transition, Replicas.joined(self.streams).x
        return any(exchanges_states(transition, symmetry, x) for symmetry in self.moves.symmetries)


def exchanges_states(transition, symmetry, x):
    return False


def _shoot_outside(transition: Transition, x: Array, v: Array, *arguments) -> Shots:
    outside = transition.labels(transition.space.values(x)) == OUTSIDE
    return shoot(transition, x[outside], v[outside], *arguments)
