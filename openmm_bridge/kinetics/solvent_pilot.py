"""The pilot in a box of solvent, where walkers are few and costly.

They start in the two states. A committor and free energies from implicit solvent only have to be corrected. Without
those, or if too few of that committor's shots cross, the pilot learns one that also reads the solvent.
"""

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.starts import settle
from openmm_bridge.equilibrium.survey import MIN_ROUNDS, climb
from openmm_bridge.equilibrium.walkers import Replicas
from openmm_bridge.kinetics.pilot import CROSSING, MAX_CLIMBS, Pilot
from openmm_bridge.kinetics.plan import Plan
from openmm_bridge.kinetics.seeding import Prior, descriptors, spread_frames
from openmm_bridge.transition import END, START
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.variables.space import Space

SPREADING = 0.3  # of a batch, in which walkers leave the states


class SolventPilot(Pilot):
    def _begin(self, seeds: Array, prior: Prior | None) -> None:
        transition, settings, rng = self.transition, self.settings, self.rng
        moves, count = Moves(transition), settings.streams * settings.walkers
        tasks = [
            (transition, moves, state, (count + 1) // 2, child)
            for state, child in zip((START, END), rng.spawn(2), strict=True)
        ]
        walkers = list(self.workplace.map(settle, tasks))
        if len(seeds):
            walkers.append(spread_frames(transition, moves, seeds, count, rng))
        joined = Replicas.joined(walkers)
        streams = joined[rng.permutation(len(joined))[:count]].split(settings.streams)
        if prior is None or prior.coordinate is None:
            self._start_afresh(moves, streams)
            return
        space = Space(prior.coordinate.space.variables, transition.box)
        coordinate = ReactionCoordinate(space, prior.coordinate.tables, learned=True)
        self._try(Bias(transition, coordinate, prior.heights), moves, streams, space.values(joined.x))

    def _start_afresh(self, moves: Moves, streams: list[Replicas]) -> None:
        transition = self.transition
        space = descriptors(transition, Replicas.joined(streams))
        flat = Bias(transition, ReactionCoordinate.guess(space, transition.structures, transition.limited))
        bias, streams = climb(flat, moves, streams, self.rng, range(MIN_ROUNDS, MAX_CLIMBS), self.workplace)
        self._try(bias, moves, streams, space.values(Replicas.joined(streams).x))

    def _corrected(self) -> bool:
        """Flatten the bias on the committor that was brought along, and say whether that serves."""
        if not self.trials.plan.bias.coordinate.learned:
            return False
        self.trials.aim_at_barrier(self._tell(self.trials.run(SPREADING)).walk, 0.5)
        self._even_out()
        if self._even_out().crossing_share > CROSSING:
            return True
        self._start_afresh(self.trials.plan.moves, self.trials.streams)
        return False

    def prepare(self, hot: bool) -> tuple[Plan, list[Replicas]]:
        if not self._corrected():
            self._taught()
        return self._finished(self.trials.run(0.5)), self.trials.streams
