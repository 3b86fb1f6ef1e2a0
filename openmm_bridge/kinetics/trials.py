"""The pilot's walkers, and the rounds that try a plan on them and improve it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.flattening import Walk, flattened
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.batch import path_weights
from openmm_bridge.kinetics.checks import stall_message
from openmm_bridge.kinetics.committor import Committor
from openmm_bridge.kinetics.mixing import count_passages
from openmm_bridge.kinetics.plan import Aim, Plan, explore
from openmm_bridge.kinetics.shooting import Shots, shoot
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import END, START
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.workers import Workplace

FEWEST_SHOTS, MOST_SHOTS, MOST_IN_SOLVENT = 128, 2000, 256  # for one fit of the committor
STATE_FRAMES = 4096  # of a walk, from which a fit takes those in the states
MARGINS = (4.0, 30.0)  # the least and the most logit that a fit asks of the states
MARGIN_SHARE = 0.6  # of the barrier. A basin's true logit is about the whole of it
SHOT_FRAMES = 0.3  # frames of shooting for each frame of walking
LONG_SHOT_FRAMES = 8.0  # the same, where shots are so long that fewer than one would be left for each passage
SHOTS_PER_PASSAGE = 8.0  # more would add paths, but no precision
SOLVENT_SHOTS = 2.0  # for each passage in a box: the paths then suffice by the time that the rate is precise
MOST_SHOT_FROM = 0.1  # of the frames
USEFUL_TURNS = 0.002  # the share of tries that must make a large turn
MOST_STALLED = 0.1  # of a round's shots
LIFETIMES = 12.0  # of an intermediate, that a shot's side may last
MOST_FRAMES = 500_000  # of a side


@dataclass(frozen=True)
class Trial:
    """What a round of all streams showed."""

    walk: Walk
    passage_time: float  # ps of walking for each passage between the barrier and the state with fewer of them
    lengths: Array  # (shot,) in frames
    reactive: Array
    weights: Array  # of the reactive shots

    @property
    def crossing_share(self) -> float:
        return float(self.reactive.sum() / max(len(self.reactive), 1))


def _lifetime(lengths: Array, stalled: Array, max_frames: int) -> float:
    """The frames for which long sides go on, from those that outlast a quarter of the limit."""
    late = np.maximum(lengths - max_frames // 4, 0)
    ended = int(((late > 0) & ~stalled).sum())
    return float(late.sum() / ended) if ended else math.inf


class Trials:
    """Walkers that move on under a plan, which each round makes better."""

    def __init__(
        self,
        plan: Plan,
        streams: list[Replicas],
        committor: Committor,
        settings: EnsembleSettings,
        rng: np.random.Generator,
        workplace: Workplace,
    ) -> None:
        self.plan, self.streams, self.committor = plan, streams, committor
        self.transition, self.settings, self.rng, self.workplace = plan.transition, settings, rng, workplace
        self._shot_frames = math.inf  # the mean length of a shot, once it is known

    @property
    def shots_for_a_fit(self) -> int:
        """As many as take the time of a usual round's walk."""
        frames = self.settings.streams * self.settings.walkers * self.settings.cycles * Pace().frames
        most = MOST_IN_SOLVENT if self.transition.in_solvent else MOST_SHOTS
        return int(np.clip(frames / self._shot_frames, FEWEST_SHOTS, most))

    def shoot_from(self, frames: Replicas) -> None:
        """Teach the committor where shots from these frames end."""
        transition, plan = self.transition, self.plan
        outside = frames[transition.labels(transition.space.values(frames.x)) == OUTSIDE]
        parts = zip(outside.split(len(self.streams)), self.rng.spawn(len(self.streams)), strict=True)
        tasks = [(transition, part.x, part.v, plan.score, child, plan.max_frames) for part, child in parts]
        self._take_in(list(self.workplace.map(shoot, tasks)))

    def _take_in(self, all_shots: list[Shots]) -> None:
        for shots in all_shots:
            ended = ~shots.stalled
            self.committor.add_shots(shots.origin.values[ended], (shots.ends[:, ended] == END).mean(0))
        lengths = np.concatenate([shots.lengths for shots in all_shots], axis=1)
        stalled = np.concatenate([(shots.ends == OUTSIDE) & ~shots.blown for shots in all_shots], axis=1)
        if lengths.size:
            self._shot_frames = float(lengths.sum(0).mean())
        needed = LIFETIMES * _lifetime(lengths, stalled, self.plan.max_frames)
        may_wait = self.settings.max_frames is None and self.transition.engine.is_quick
        if may_wait and self.plan.max_frames < needed <= MOST_FRAMES:
            self.plan = replace(self.plan, max_frames=int(needed))
        elif stalled.any(0).sum() > max(5, MOST_STALLED * stalled.shape[1]):
            places = np.concatenate([shots.last[shots.ends == OUTSIDE] for shots in all_shots])
            raise NotConvergedError(stall_message(self.transition, places, self.plan.max_frames))

    def run(self, share: float) -> Trial:
        """Move the walkers on for a share of a batch's cycles, and shoot."""
        plan = replace(self.plan, cycles=self._cycles(share))
        children = self.rng.spawn(len(self.streams))
        found = list(self.workplace.map(explore, [(plan, *task) for task in zip(self.streams, children, strict=True)]))
        self.streams, shots = [each.walk.freed for each in found], [each.shots for each in found]
        self._take_in(shots)
        done = Walk.joined([each.walk for each in found])
        physical, n_walkers = plan.bias.levels.physical[done.levels], len(done.replicas)
        passages, _ = count_passages(plan.bias.place(done.frames), physical, np.zeros((2, n_walkers), int))
        weights = [path_weights(each, self.transition.frame_interval)[each.reactive] for each in shots]
        return Trial(
            walk=done,
            passage_time=n_walkers * plan.batch_time / max(passages.min(), 1),
            lengths=np.concatenate([each.lengths.sum(0) for each in shots]),
            reactive=np.concatenate([each.reactive for each in shots]),
            weights=np.concatenate(weights),
        )

    def _cycles(self, share: float) -> int:
        return max(4, int(share * self.plan.cycles))

    def _flatten(self, done: Walk, coordinate: ReactionCoordinate | None, shot_share: float, quota: int = 0) -> None:
        """Flatten the bias, on a new coordinate if there is one, and aim shots at a share of the frames."""
        bias, levels = flattened(self.plan.bias, done, coordinate), done.levels.ravel()
        old, new = self.plan.bias.place(done.frames), bias.place(done.frames)
        shift = (old.biases - new.biases)[np.arange(len(levels)), levels].astype(float)
        occupancy = np.exp(shift - shift.max())  # of each frame under the new bias
        occupancy *= ((quota > 0) | bias.levels.physical[levels]) / occupancy.sum()
        self.plan = replace(self.plan, bias=bias, aim=Aim.at(new, occupancy, shot_share, quota))

    def _teaching(self, share: float) -> tuple[float, int]:
        """The share of frames to shoot from in a round that teaches, and each stream's quota."""
        frames = sum(map(len, self.streams)) * self._cycles(share)
        return min(0.5, 2 * self.shots_for_a_fit / frames), math.ceil(self.shots_for_a_fit / len(self.streams))

    def aim_everywhere(self, share: float) -> None:
        """Have the next round that teaches shoot from any frame outside the states."""
        floor, quota = self._teaching(share)
        self.plan = replace(self.plan, aim=Aim(floor=floor, quota=quota))

    def aim_at_barrier(self, done: Walk, share: float) -> None:
        """Have the next round take a few shots from the barrier, of which the walk `done` tells the frames."""
        place, frames = self.plan.bias.place(done.frames), sum(map(len, self.streams)) * self._cycles(share)
        occupancy = np.full(len(done.frames), 1 / len(done.frames))
        quota = FEWEST_SHOTS // 2 // len(self.streams) + 1
        self.plan = replace(self.plan, aim=Aim.at(place, occupancy, FEWEST_SHOTS / frames, quota))

    def teach(self, share: float) -> Trial:
        """Run a round, fit the committor again, and stand the bias on it."""
        trial, bias = self.run(share), self.plan.bias
        values = trial.walk.frames[self.rng.integers(trial.walk.levels.size, size=STATE_FRAMES)]
        labels = self.transition.labels(values)
        inside = (labels == START) | (labels == END)
        margin = float(np.clip(MARGIN_SHARE * bias.barrier / bias.scales[0], *MARGINS))
        self.committor.learn(values[inside], labels[inside] == END, margin, self.rng)
        self._flatten(trial.walk, self.committor.coordinate(), *self._teaching(share))
        return trial

    def even_out(self, share: float) -> Trial:
        """Run a round, flatten the bias on the committor as it stands, and set the pace and aim for the ensemble."""
        trial, pace = self.run(share), self.plan.pace
        passages = pace.frames * self.transition.frame_interval / trial.passage_time  # in a walker's cycle
        affordable = pace.frames / self._shot_frames  # shots that take as long as that cycle
        least = passages * (SOLVENT_SHOTS if self.transition.in_solvent else 1)
        wanted = max(SHOT_FRAMES * affordable, min(least, LONG_SHOT_FRAMES * affordable))
        self._flatten(trial.walk, None, min(wanted, SHOTS_PER_PASSAGE * passages, MOST_SHOT_FROM))
        if trial.walk.jumps < USEFUL_TURNS * pace.turns * trial.walk.levels.size:
            self.plan = replace(self.plan, pace=replace(pace, turns=1))
        return trial
