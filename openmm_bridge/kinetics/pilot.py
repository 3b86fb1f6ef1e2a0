"""Finding a good plan for the exact ensemble. Nothing that the pilot samples enters a result.

1. Walkers start on the seeds and in both states, and flatten the user's variables.
2. Hot walkers teach the committor. They reach every channel, also those that the control never took.
3. Walkers at the physical temperature teach it further.
4. If they pass too rarely between the states and the barrier, they are spread over a chain of levels.

A committor from another temperature takes the place of steps 2 and 3, if it serves.
"""

import math
from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.levels import MOST_HEAT, Levels, can_temper, heating
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import settle
from openmm_bridge.equilibrium.survey import MIN_ROUNDS, STEADY_ROUNDS, climb
from openmm_bridge.equilibrium.walkers import Pace, Replicas
from openmm_bridge.errors import NotConvergedError
from openmm_bridge.kinetics.committor import Committor
from openmm_bridge.kinetics.estimators import weight_cap
from openmm_bridge.kinetics.plan import Aim, Plan
from openmm_bridge.kinetics.seeding import Prior, descriptors, spread_frames
from openmm_bridge.kinetics.trials import FEWEST_SHOTS, MOST_SHOTS, Trial, Trials
from openmm_bridge.molecular_system import OUTSIDE
from openmm_bridge.settings import EnsembleSettings
from openmm_bridge.transition import END, START, Transition
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.workers import Workplace

MAX_CLIMBS = 40
MIN_FITS, MAX_FITS = 4, 12  # of the committor, at each stage
STEADY = 0.7  # kT that a fit may still move the barrier
CROSSING = 0.1  # the share of shots that must join the states
USUAL_FRAMES = 10_000  # of one side of a shot
SLOW_PASSAGE = 10.0  # ps. Beyond this, fewer walkers each run for longer
STUCK_PASSAGE = 50.0  # ps. Beyond this, a chain of levels is the surer way
STRETCH = 4  # by which slow walkers are fewer, their cycles longer and their batches of more cycles
FEWEST_WALKERS = 32  # in a stream: two for each level of a usual chain
STORED_FRAMES = 30  # a typical path keeps at least this many frames, if it has them
BATCH_BYTES = 2e8  # of frames that a batch may hold
CLIPPED = 0.01  # of the weight, by the cap above which a batch stores every path
EXACT_SYMMETRY = 0.01  # kT
LABEL = "Finding the barrier"


class Pilot:
    """Makes the plan for a transition."""

    def __init__(
        self,
        transition: Transition,
        seeds: Array,
        prior: Prior | None,
        settings: EnsembleSettings,
        rng: np.random.Generator,
        workplace: Workplace,
    ) -> None:
        self.transition, self.settings, self.rng, self.workplace = transition, settings, rng, workplace
        self._rounds = 0
        workplace.progress(LABEL, 0, MAX_FITS, "")
        self._begin(seeds, prior)

    def _try(self, bias: Bias, moves: Moves, streams: list[Replicas], values: Array) -> None:
        """Make the first plan. The `values` of some frames set the scale of the committor's inputs."""
        transition, settings = self.transition, self.settings
        guess = ReactionCoordinate.guess(bias.space, transition.structures, transition.limited)
        max_frames = settings.max_frames or USUAL_FRAMES
        plan = Plan(bias, moves, Pace(), settings.cycles, Aim(), max_frames, keep_solvent=settings.keep_solvent)
        self.trials = Trials(plan, streams, Committor(guess, values, self.rng), settings, self.rng, self.workplace)

    def _begin(self, seeds: Array, prior: Prior | None) -> None:
        transition, settings, rng, workplace = self.transition, self.settings, self.rng, self.workplace
        moves, count = Moves(transition), settings.streams * settings.walkers
        frames = spread_frames(transition, moves, seeds, max(count, MOST_SHOTS), rng)
        at_rest = [settle(transition, moves, state, count // 8, rng) for state in (START, END)]
        self._mean_energy = float(transition.engine.energies(at_rest[START].x).mean())
        streams = Replicas.joined([*at_rest, frames])[rng.permutation(count)].split(settings.streams)

        learned = prior.coordinate if prior else None
        space = learned.space if learned else descriptors(transition, frames)
        guess = ReactionCoordinate.guess(space, transition.structures, transition.limited)
        first = Bias(transition, learned or guess, prior.heights if prior else None)
        climbs = range(STEADY_ROUNDS if prior else MIN_ROUNDS, MAX_CLIMBS)
        bias, streams = climb(first, moves, streams, rng, climbs, workplace)
        self._try(bias, moves, streams, space.values(frames.x))
        self.trials.shoot_from(frames[:FEWEST_SHOTS])
        self.trials.shoot_from(frames[FEWEST_SHOTS : self.trials.shots_for_a_fit])

    def _tell(self, trial: Trial) -> Trial:
        self._rounds += 1
        remark = f"{trial.crossing_share:.0%} of shots cross"
        self.workplace.progress(LABEL, self._rounds, max(self._rounds + 2, MAX_FITS), remark)
        return trial

    def _fit_committor(self, share: float, steady_fits: int) -> None:
        """Teach in rounds of a share of a batch, until shots cross and the barrier keeps its height for some fits."""
        trials, steady = self.trials, 0
        trials.aim_everywhere(share)
        for fits in range(1, MAX_FITS + 1):
            before = trials.plan.bias.barrier
            trial = self._tell(trials.teach(share))
            settled = trial.crossing_share > CROSSING and abs(trials.plan.bias.barrier - before) < STEADY
            steady = steady + 1 if settled else 0
            if fits >= MIN_FITS and steady >= steady_fits:
                break

    def _even_out(self) -> Trial:
        return self._tell(self.trials.even_out(0.5))

    def _rescale(self, scale: float) -> None:
        """Move all walkers to one level, whose potential is the physical one times `scale`."""
        plan = self.trials.plan
        heights = plan.bias.heights * scale / plan.bias.scales[0]
        self.trials.plan = replace(
            plan, bias=Bias(self.transition, plan.bias.coordinate, heights, Levels.single(scale))
        )

    def _slow_down(self) -> None:
        """Trade walkers for time, so that each forgets where it began."""
        trials, plan = self.trials, self.trials.plan
        if plan.pace.frames == Pace().frames:
            trials.streams = [stream[: max(len(stream) // STRETCH, FEWEST_WALKERS)] for stream in trials.streams]
            pace = replace(plan.pace, frames=STRETCH * plan.pace.frames)
            trials.plan = replace(plan, pace=pace, cycles=STRETCH * plan.cycles)

    def _temper(self, heat: float) -> None:
        """Spread the walkers over a chain of levels, and learn its offsets."""
        self._slow_down()
        trials, plan, bias = self.trials, self.trials.plan, self.trials.plan.bias
        levels = Levels.chain(self.transition, heat, bias.barrier, self._mean_energy)
        for index, stream in enumerate(trials.streams):
            nearest_last = np.argsort(-np.abs(plan.score(stream.x).logit))  # the last levels are the barrier's
            filled = np.searchsorted(np.cumsum(levels.shares), (np.arange(len(stream)) + 0.5) / len(stream))
            trials.streams[index] = replace(stream[nearest_last], levels=filled)
        chained = Bias(self.transition, bias.coordinate, bias.heights * levels.scales[:, None, None], levels)
        # Swaps keep every level filled, however wrong the offsets still are.
        trials.plan = replace(plan, bias=chained, pace=replace(plan.pace, swaps=True))
        self._fit_committor(0.25, 1)
        self._even_out()
        trials.plan = replace(trials.plan, pace=replace(trials.plan.pace, swaps=False))
        self._even_out()
        self._even_out()

    def _taught(self) -> Trial:
        """A round under the committor that hot walkers, and then cold ones, have taught."""
        if can_temper(self.transition):
            self._rescale(1 / heating(self.trials.plan.bias.barrier))
            self._fit_committor(0.5, 2)
            self._rescale(1.0)
        self._fit_committor(0.25, 1)
        return self._even_out()

    def _inherited(self) -> Trial | None:
        """A round under the prior's committor, if there is one and it serves."""
        if not self.trials.plan.bias.coordinate.learned:
            return None
        self.trials.aim_everywhere(0.5)
        self._even_out()
        trial = self._even_out()
        return trial if trial.crossing_share > CROSSING and trial.passage_time < STUCK_PASSAGE else None

    def prepare(self, hot: bool) -> tuple[Plan, list[Replicas]]:
        """The plan, and each stream's walkers. `hot` asks for the hottest chain of levels, whatever it sees."""
        may_heat, trial = can_temper(self.transition), (None if hot else self._inherited()) or self._taught()
        if not hot and trial.passage_time > SLOW_PASSAGE:
            self._slow_down()
            trial = self._even_out()
        if may_heat and (hot or trial.passage_time > STUCK_PASSAGE or not trial.reactive.any()):
            self._temper(MOST_HEAT if hot else heating(self.trials.plan.bias.barrier))
        return self._finished(self.trials.run(0.5)), self.trials.streams

    def _finished(self, trial: Trial) -> Plan:
        """The plan, with what half a batch under it says about storing paths."""
        plan, streams = self.trials.plan, self.trials.streams
        self.workplace.progress(LABEL, 1, 1, "")
        if not trial.reactive.any() and len(trial.reactive) < 1 / CROSSING and plan.cycles < EnsembleSettings().cycles:
            raise NotConvergedError("Too few shots were made. Raise walkers or cycles in [ensemble].")
        if not trial.reactive.any():
            raise NotConvergedError(
                f"None of {len(trial.reactive)} shots joined the two states, though walkers had climbed "
                f"{plan.bias.barrier:.0f} kT. The way between them is higher than that, or passes a third state."
            )
        frame_bytes = 2 * streams[0].x[0].nbytes
        batch_bytes = 2 * trial.lengths.sum() * frame_bytes / len(streams)
        typical = np.median(trial.lengths[trial.reactive])
        stride = max(1, int(typical / STORED_FRAMES), math.ceil(batch_bytes / BATCH_BYTES))
        symmetric = _states_are_images(plan, trial.walk.replicas.x)
        return replace(plan, stride=stride, cap=weight_cap(trial.weights, CLIPPED), symmetric=symmetric)


def _states_are_images(plan: Plan, x: Array) -> bool:
    """Whether an exact symmetry of the molecule exchanges the two states, judged on the frames x."""
    transition, engine = plan.transition, plan.transition.engine
    labels = transition.labels(transition.space.values(x))
    if transition.avoided or not {START, END} <= set(labels.tolist()):
        return False
    exchanged = np.where(labels == OUTSIDE, OUTSIDE, START + END - labels)
    for symmetry in plan.moves.symmetries:
        images = symmetry.apply(x)
        exchanges = (transition.labels(transition.space.values(images)) == exchanged).all()
        if exchanges and np.abs(engine.energies(images) - engine.energies(x)).max() < EXACT_SYMMETRY * engine.bath.kt:
            return True
    return False
