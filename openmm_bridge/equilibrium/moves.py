"""The jumps that walkers can make: turns of rotatable bonds, and symmetry operations."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Engine
from openmm_bridge.equilibrium.identity import Identity
from openmm_bridge.equilibrium.jumps import Images, Turns
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.molecule.rotors import Rotor
from openmm_bridge.molecule.symmetry import Symmetry, find_symmetries
from openmm_bridge.variables.kinds import Variable

FRICTION = 4.0  # 1/ps: equilibrium does not depend on it, and this mixes both energy and positions quickly
SOLVENT_FRICTION = 0.5  # 1/ps: more would only thicken a liquid
LIGHTER, LIGHTER_WATER = 3.0, 6.0  # by which a box's heavy atoms are lightened, at a time step of up to USUAL_STEP
USUAL_STEP = 0.002  # ps
LIGHTEST = 2.0  # amu
FAVOUR = 3.0  # the odds of turning a favoured bond, and again a stiff one
SYMMETRIC_ENERGY = 2.0  # kT: the order of an improper's atoms can make a force field slightly less symmetric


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


def _smaller_side(system: MolecularSystem, rotor: Rotor) -> list[int]:
    """It disturbs the surroundings less."""
    other = system.molecule.component(rotor.atoms[0]) - rotor.side
    return sorted(other if len(other) < len(rotor.side) else rotor.side)


def _turns(system: MolecularSystem, favoured: Sequence[Variable]) -> Turns:
    rotors, named = free_rotors(system), {bond for variable in favoured for bond in system.sites(variable)}
    sides = [_smaller_side(system, rotor) for rotor in rotors]
    odds = np.array([FAVOUR ** ((frozenset(rotor.bond) in named) + rotor.stiff) for rotor in rotors])
    return Turns(
        bonds=np.array([rotor.bond for rotor in rotors], np.uint64).reshape(-1, 2),
        starts=np.cumsum([0, *map(len, sides)], dtype=np.int64),
        sides=np.array([atom for side in sides for atom in side], np.uint64),
        folds=np.array([max(system.graph.degree[atom] - 1 for atom in r.bond) for r in rotors], np.int64).clip(2),
        cumulative_odds=np.cumsum(odds) / max(odds.sum(), 1),
    )


def lightened(system: MolecularSystem) -> Engine:
    """An engine with lighter heavy atoms. Positions keep their equilibrium, and a liquid flows about twice as fast.

    Its fastest motions are still slower, for each step, than under the usual repartitioned masses at 4 fs.
    """
    masses, lighter = system.engine.masses, copy.deepcopy(system.system)
    factors = np.full(len(masses), LIGHTER)
    factors[[atom.index for atom in system.topology.atoms() if atom.residue.name == "HOH"]] = LIGHTER_WATER
    factors = np.maximum(factors * min((USUAL_STEP / system.bath.timestep) ** 2, 1), 1)
    for index, mass in enumerate(np.maximum(masses / factors, np.minimum(masses, LIGHTEST))):
        lighter.setParticleMass(index, mass)
    engine, platform = system.engine.name, system.platform
    return make_engine(lighter, system.structures[0], system.bath, engine=engine, platform=platform, confirm=False)


class Moves:
    """What walkers of one system share. Every jump is proposed as often as its reverse.

    The bonds of the user's variables, of motions that are stirred and of the `favoured` variables turn most often.
    """

    def __init__(self, system: MolecularSystem, favoured: Sequence[Variable] = ()) -> None:
        self.in_solvent = system.in_solvent  # where every jump would clash, so none is tried
        self.engine, self._physical = lightened(system) if self.in_solvent else system.engine, system.engine
        self.bath = replace(system.bath, friction=SOLVENT_FRICTION if self.in_solvent else FRICTION)
        self.frame_steps = system.frame_steps
        self.identity = Identity(system)
        self.symmetries = _symmetries(system, self.identity)
        orders = np.array([symmetry.order for symmetry in self.symmetries], np.int64)
        signs = np.array([symmetry.sign for symmetry in self.symmetries], np.int64)
        self.images = Images(orders.reshape(len(signs), len(self.engine.masses)), signs)
        self.turns = _turns(system, [*system.space.variables, *(s.bins.variable for s in system.stirred), *favoured])

    def physical_velocities(self, v: Array, rng: np.random.Generator) -> Array:
        """Walkers' velocities for the System's own dynamics: drawn afresh if walkers have other masses."""
        if self.engine is self._physical:
            return v
        return (np.sqrt(self.bath.kt * self._physical.inverse_masses) * rng.standard_normal(v.shape)).astype(v.dtype)
