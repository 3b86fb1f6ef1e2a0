"""The jumps that walkers can make: turns of rotatable bonds, and symmetry operations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.equilibrium.identity import Identity
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.molecule.rotors import Rotor, hinge_tables
from openmm_bridge.molecule.symmetry import Symmetry, find_symmetries
from openmm_bridge.variables.geometry import turn
from openmm_bridge.variables.kinds import Variable

FRICTION = 4.0  # 1/ps: equilibrium does not depend on it, and this mixes both energy and positions quickly
FAVOUR = 3.0  # the odds of turning a favoured bond, and again a stiff one
SMALL_TURN, JITTER = 0.2, 0.15  # of any angle; and radians about a turn to the next well
SYMMETRIC_ENERGY = 2.0  # kT: the order of an improper's atoms can make a force field slightly less symmetric
_NO_VELOCITIES = np.empty((0, 0, 0), np.float32)


def free_rotors(system: MolecularSystem) -> list[Rotor]:
    """The bonds that walkers turn."""
    held = Identity(system).held_sites
    return [rotor for rotor in system.rotors if not rotor.symmetric and frozenset(rotor.bond) not in held]


def _symmetries(system: MolecularSystem, identity: Identity) -> list[Symmetry]:
    """The molecule's symmetries that its force field and its held isomers share, each with its inverse."""
    engine, structures = system.engine, system.structures.astype(np.float32)
    if not engine.isolated:
        return []
    energies, found = engine.energies(structures), []
    for symmetry in find_symmetries(system.molecule, engine.masses):
        images = symmetry.apply(structures)
        change = np.abs(engine.energies(images) - energies).max() / engine.bath.kt
        on_constraints = np.allclose(
            engine.constrained(images), symmetry.apply(engine.constrained(structures)), atol=1e-4
        )
        if change < SYMMETRIC_ENERGY and on_constraints and identity.kept(images).all():
            found += [symmetry, symmetry.inverse()]
    return found


class Moves:
    """What walkers of one system share. Every jump is proposed as often as its reverse.

    The bonds of the user's variables, of motions that are stirred and of the `favoured` variables turn most often.
    """

    def __init__(self, system: MolecularSystem, favoured: Sequence[Variable] = ()) -> None:
        self.engine = system.engine
        self.bath = replace(system.bath, friction=FRICTION)
        self.frame_steps = system.frame_steps
        self.identity = Identity(system)
        self.symmetries = _symmetries(system, self.identity)
        rotors = free_rotors(system)
        self._bonds, self._sides = hinge_tables([rotor.twist for rotor in rotors], np.arange(len(self.engine.masses)))
        for row, rotor in enumerate(rotors):
            molecule = list(system.molecule.component(rotor.atoms[0]))
            if 2 * len(rotor.side) > len(molecule):  # the smaller side disturbs the surroundings less
                self._sides[row, molecule] ^= True
        favoured = [*system.space.variables, *(each.bins.variable for each in system.stirred), *favoured]
        named = {bond for variable in favoured for bond in system.sites(variable)}
        odds = np.array([FAVOUR ** ((frozenset(rotor.bond) in named) + rotor.stiff) for rotor in rotors])
        self._folds = np.array([max(system.graph.degree[atom] for atom in rotor.bond) - 1 for rotor in rotors]).clip(2)
        self._cumulative_odds = np.cumsum(odds) / max(odds.sum(), 1)

    @property
    def can_turn(self) -> bool:
        return bool(len(self._bonds))

    def propose_turns(self, rng: np.random.Generator, tries: int, count: int) -> tuple[Array, Array]:
        """Bonds and angles, shaped (try, walker, 2). Most tries turn one bond, and leave the second angle zero."""
        bonds = np.searchsorted(self._cumulative_odds[:-1], rng.random((tries, count, 2)))
        kinds, anywhere = rng.integers(3, size=bonds.shape), rng.uniform(-np.pi, np.pi, bonds.shape)
        next_well = np.sign(anywhere) * 2 * np.pi / self._folds[bonds] + JITTER * rng.standard_normal(bonds.shape)
        angles = np.choose(kinds, [anywhere, SMALL_TURN * anywhere, next_well])
        angles[:, :, 1] *= rng.random((tries, count)) < 0.3
        return bonds, angles

    def turn(self, x: Array, bonds: Array, angles: Array, v: Array = _NO_VELOCITIES) -> None:
        """Turn each frame's bonds in order, in place."""
        turn(x, v, self._bonds, self._sides, bonds, angles)

    def propose_images(self, rng: np.random.Generator, x: Array, v: Array) -> tuple[Array, Array]:
        """Each walker under a symmetry of its own, or as it is."""
        identity = Symmetry(np.arange(x.shape[1]), 1)
        choices = [*self.symmetries, identity, identity]
        chosen = rng.integers(len(choices), size=len(x))
        orders = np.array([symmetry.order for symmetry in choices])[chosen]
        signs = np.array([symmetry.sign for symmetry in choices], np.float32)[chosen, None, None]
        walkers = np.arange(len(x))[:, None]
        return signs * x[walkers, orders], signs * v[walkers, orders]
