"""What the pilot takes from its seeds, such as the frames of controlled paths: starts, and the contacts on the way."""

from dataclasses import dataclass, replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.walkers import Replicas
from openmm_bridge.transition import END, Transition
from openmm_bridge.variables.descriptors import close_contacts, molecular_torsions, solvent_shells
from openmm_bridge.variables.kinds import Variable
from openmm_bridge.variables.reaction import ReactionCoordinate
from openmm_bridge.variables.space import Space

CONTACT_FRAMES = 256


@dataclass(frozen=True)
class Prior:
    """What is known before the pilot: free energies as a Bias has them, and the committor that they stand on."""

    heights: Array
    coordinate: ReactionCoordinate | None = None  # None: the plain guess

    def warmed(self, ratio: float) -> "Prior":
        """For a temperature that is higher by this ratio."""
        return replace(self, heights=self.heights / ratio)


def spread_frames(transition: Transition, moves: Moves, seeds: Array, count: int, rng: np.random.Generator) -> Replicas:
    """Frames spread evenly from one state to the other, with thermal velocities."""
    engine, guess = transition.engine, Bias.flat(transition)
    seeds = np.concatenate([seeds, engine.constrained(transition.structures.astype(np.float32))])
    place = guess.place(transition.space.values(seeds))
    bins = place.bins[:, guess.axes.logit]
    usable = (place.labels <= END) & moves.identity.kept(seeds)
    odds = usable / np.bincount(bins, usable)[bins].clip(1)
    x = seeds[rng.choice(len(bins), count, p=odds / odds.sum())]
    return Replicas.at(x, engine.thermal_velocities(x, rng) + engine.half_kick(x))


def known_variables(transition: Transition) -> list[Variable]:
    """The user's variables, and those of the motions that are stirred."""
    return [*transition.space.variables, *(each.bins.variable for each in transition.stirred)]


def descriptors(transition: Transition, frames: Replicas) -> Space:
    """All that the committor reads: the known variables, the molecule's other torsions, close contacts, and solvent."""
    own, molecule, box = known_variables(transition), transition.molecule, transition.box
    contacts = close_contacts(molecule, transition.structures, frames.x[:CONTACT_FRAMES])
    shells = [] if box is None else solvent_shells(molecule, own, transition.solvent, frames.x[:CONTACT_FRAMES], box)
    return Space([*own, *molecular_torsions(molecule, own), *contacts, *shells], box)
