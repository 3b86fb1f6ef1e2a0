"""Soft directions: the cheap ways to move each variable, and the momenta along them.

Most of a torsion's gradient is vibration, so a push along it is wasted. A torsion about a rotatable bond moves by a
twist of that bond, and an angle beside one by a swing of that bond's side. Another variable moves by its projection on
all twists or, where they barely change it, along M⁻¹∇ξ. Where a ring moves, those others give way elastically instead.

The directions are made orthonormal in mass-weighted space, so that each momentum is a standard normal at
equilibrium and the squared length of a push is its cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.elastic import Stiffness
from openmm_bridge.dynamics.batched.soft_terms import GRADIENT, PROJECTED, SoftTables, find_modes
from openmm_bridge.dynamics.batched.variable_kernels import NO_GRADIENTS
from openmm_bridge.molecule.rotors import Hinge, Rotor, hinge_tables
from openmm_bridge.variables.kinds import Angle, Torsion, Twist
from openmm_bridge.variables.space import Space

TWIST_SHARE = 0.02  # of a variable's velocity variance: with less, twists say nothing about it
RIGID = Stiffness()


class Modes(NamedTuple):
    """The soft directions of a batch of frames."""

    values: Array  # (frame, variable)
    basis: Array  # (frame, mode, 3 × solute atom): orthonormal, or zero where a mode repeats others
    slopes: Array  # (frame, variable, mode): the change of each variable along each mode


class SoftDirections:
    """Finds the modes of a space's variables. `twist_of` gives each one of the `hinges`, PROJECTED or GRADIENT.

    `atoms` is the solute, sorted, and `masses` are those of all atoms.
    """

    def __init__(
        self,
        space: Space,
        atoms: Array,
        masses: Array,
        hinges: Sequence[Hinge],
        twist_of: Sequence[int],
        stiffness: Stiffness = RIGID,
    ) -> None:
        self.space, self.atoms, self.elastic = space, atoms, len(stiffness.internals) > 0
        own = masses[atoms].astype(np.float32)
        weights = np.where(own > 0, own, np.inf) ** np.float32(-0.5)
        self.root_masses, self.inverse_root_masses = np.sqrt(np.repeat(own, 3)), np.repeat(weights, 3)
        tables = hinge_tables(hinges, atoms)
        self.tables = SoftTables(space.within(atoms), own, weights, *tables, np.array(twist_of, np.int64), stiffness)

    @classmethod
    def choose(
        cls,
        space: Space,
        rotors: Sequence[Rotor],
        atoms: Array,
        masses: Array,
        structures: Array,
        stiffness: Stiffness = RIGID,
    ) -> "SoftDirections":
        """Pick each variable's kind of direction from how it behaves in the given structures."""
        own = [
            next(filter(None, (rotor.hinge_of(v.atoms[:4]) for rotor in rotors)), None)
            if isinstance(v, Angle | Torsion | Twist)
            else None
            for v in space.variables
        ]
        needed = list(dict.fromkeys(filter(None, own)))
        every = list(dict.fromkeys([*needed, *(rotor.twist for rotor in rotors if not rotor.light)]))

        def squared_slope(column: int, kind: int) -> Array:
            alone = cls(Space([space.variables[column]], space.box), atoms, masses, every, [kind])
            return np.square(alone.modes(structures).slopes[:, 0, 0])

        def direction(column: int) -> int:
            if hinge := own[column]:
                return every.index(hinge)
            if len(stiffness.internals):
                return GRADIENT
            twisty = squared_slope(column, PROJECTED) > TWIST_SHARE * squared_slope(column, GRADIENT)
            return PROJECTED if twisty.any() else GRADIENT

        twist_of = [direction(column) for column in range(len(space))]
        return cls(space, atoms, masses, every if PROJECTED in twist_of else needed, twist_of, stiffness)

    def modes(self, x: Array) -> Modes:
        """The modes at frames x."""
        solute = np.require(x if x.shape[1] == len(self.atoms) else x[:, self.atoms], np.float32, ("C", "W"))
        if self.space.compiled:
            return Modes(*find_modes(self.tables, solute, NO_GRADIENTS))
        gradients = np.zeros((len(x), len(self.space), *x.shape[1:]), np.float32)
        values = self.space.values(x, gradients)
        return Modes(values, *find_modes(self.tables, solute, np.ascontiguousarray(gradients[:, :, self.atoms]))[1:])
