"""Rotatable bonds, and the rigid motions that they allow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array

Quartet = tuple[int, int, int, int]


@dataclass(frozen=True)
class Hinge:
    """A rigid motion of one side of a bond: about the bond (i, j, −1), or in the plane of the angle (i, j, k)."""

    atoms: tuple[int, int, int]
    side: frozenset[int]


@dataclass(frozen=True)
class Rotor:
    """A bond outside any ring, or a straight run of such bonds, with further atoms off its axis on both ends."""

    atoms: Quartet  # a torsion about it, through the heaviest branches
    side: frozenset[int]  # the atoms that turn with atoms[2] and atoms[3]
    stiff: bool  # it stays in its isomer far longer than single bonds stay in theirs
    light: bool  # one side is only hydrogens
    symmetric: bool  # one side is three like atoms, so turning it leads nowhere new

    @property
    def bond(self) -> tuple[int, int]:
        return self.atoms[1], self.atoms[2]

    @property
    def twist(self) -> "Hinge":
        return Hinge((*self.bond, -1), self.side)

    def hinge_of(self, atoms: Sequence[int]) -> "Hinge | None":
        """How this bond's sides move to change the torsion of four atoms or the angle of three, if they can."""
        if (atoms[0] in self.side) == (atoms[-1] in self.side):
            return None
        if len(atoms) == 4 and set(atoms[1:3]) == set(self.bond):
            return self.twist
        if len(atoms) == 3 and set(self.bond) in ({*atoms[:2]}, {*atoms[1:]}):
            return Hinge((atoms[0], atoms[1], atoms[2]), self.side)
        return None


def hinge_tables(hinges: Sequence[Hinge], atoms: Array) -> tuple[Array, Array]:
    """The hinges' atoms and sides in the form that the kernels take, numbered within the sorted `atoms`."""
    rows = np.array([hinge.atoms for hinge in hinges], np.int64).reshape(-1, 3)
    sides = np.array([np.isin(atoms, list(hinge.side)) for hinge in hinges], bool).reshape(len(hinges), len(atoms))
    return np.where(rows < 0, -1, np.searchsorted(atoms, rows)), sides
