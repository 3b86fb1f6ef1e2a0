"""What the pilot takes from the controlled paths: frames on the way, and the contacts that they show."""

import numpy as np

from openmm_bridge.equilibrium.bias import Bias
from openmm_bridge.equilibrium.moves import Moves
from openmm_bridge.equilibrium.walkers import Replicas
from openmm_bridge.paths import PathArrays
from openmm_bridge.transition import END, Transition
from openmm_bridge.variables.descriptors import close_contacts, molecular_torsions
from openmm_bridge.variables.space import Space

CONTACT_FRAMES = 256


def spread_frames(
    transition: Transition, moves: Moves, controlled: PathArrays, count: int, rng: np.random.Generator
) -> Replicas:
    """Frames spread evenly from one state to the other, with thermal velocities."""
    engine, guess = transition.engine, Bias.flat(transition)
    place = guess.place(transition.space.values(controlled.x))
    bins = place.bins[:, guess.axes.logit]
    usable = (place.labels <= END) & moves.identity.kept(controlled.x)
    odds = usable / np.bincount(bins)[bins]
    x = controlled.x[rng.choice(len(bins), count, p=odds / odds.sum())]
    return Replicas.at(x, engine.thermal_velocities(x, rng) + engine.half_kick(x))


def descriptors(transition: Transition, frames: Replicas) -> Space:
    """All that the committor reads: the user's variables, the molecule's other torsions, and close contacts."""
    own, molecule = transition.space.variables, transition.molecule
    contacts = close_contacts(molecule, transition.structures, frames.x[:CONTACT_FRAMES])
    return Space([*own, *molecular_torsions(molecule, own), *contacts], transition.box)
