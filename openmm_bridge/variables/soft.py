"""Soft directions: the cheap ways to move each variable, and the momenta along them.

Most of a torsion's gradient is vibration, so a push along it is wasted. A torsion about a rotatable bond moves by a
twist of that bond, and an angle beside one by a swing of that bond's side. Another variable moves by its projection on
all twists or, where they barely change it, along M⁻¹∇ξ. Where a ring moves, those others give way elastically instead.

The directions are made orthonormal in mass-weighted space, so that each momentum is a standard normal at
equilibrium and the squared length of a push is its cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.molecule.rotors import Rotor, hinge_tables
from openmm_bridge.variables.elastic import Elasticity
from openmm_bridge.variables.geometry import orthonormalize, twists
from openmm_bridge.variables.kinds import Angle, Torsion, Twist
from openmm_bridge.variables.space import Space

PROJECTED, GRADIENT = -1, -2
SPANNED = 1e-5  # of a direction's square: with less left beside the earlier ones, it repeats them
SPANNED_ELASTIC = 0.02  # a ring has fewer soft motions than torsions, and what is left of the last is vibration
TWIST_SHARE = 0.02  # of a variable's velocity variance: with less, twists say nothing about it


@dataclass(frozen=True)
class Layout:
    """Which direction each variable gets. `twist_of` holds a row of `bonds`, PROJECTED or GRADIENT."""

    atoms: Array  # the solute, sorted
    masses: Array  # of those atoms
    bonds: Array
    sides: Array
    twist_of: Array


@dataclass(frozen=True)
class Modes:
    """The soft directions of a batch of frames."""

    values: Array  # (frame, variable)
    basis: Array  # (frame, mode, 3 × solute atom): orthonormal, or zero where a mode repeats others
    slopes: Array  # (frame, variable, mode): the change of each variable along each mode
    layout: Layout

    def _solute(self, vectors: Array) -> Array:
        whole = vectors.shape[1] == len(self.layout.atoms)
        return (vectors if whole else vectors[:, self.layout.atoms]).reshape(len(vectors), -1)

    def components(self, vectors: Array, scale: Array) -> Array:
        """The components along the modes of `scale` × vectors, where `scale` has one entry for each coordinate."""
        return (self.basis @ (self._solute(vectors) * scale)[:, :, None])[:, :, 0]

    def combine(self, components: Array, n_atoms: int, scale: Array | float = 1.0) -> Array:
        """`scale` × the vectors with these components, shaped (frame, atom, 3)."""
        vectors = ((components[:, None, :] @ self.basis)[:, 0] * scale).reshape(len(components), -1, 3)
        if vectors.shape[1] == n_atoms:
            return vectors
        padded = np.zeros((len(vectors), n_atoms, 3), vectors.dtype)
        padded[:, self.layout.atoms] = vectors
        return padded


class SoftDirections:
    """Finds the modes of a space's variables."""

    def __init__(self, space: Space, layout: Layout, elasticity: Elasticity | None = None) -> None:
        self.space, self.layout, self.elasticity = space, layout, elasticity
        self.root_masses = np.sqrt(np.repeat(layout.masses, 3)).astype(np.float32)
        self.inverse_root_masses = np.divide(
            1, self.root_masses, out=np.zeros_like(self.root_masses), where=self.root_masses > 0
        )

    @classmethod
    def choose(
        cls,
        space: Space,
        rotors: Sequence[Rotor],
        atoms: Array,
        masses: Array,
        structures: Array,
        elasticity: Elasticity | None = None,
    ) -> "SoftDirections":
        """Pick each variable's kind of direction from how it behaves in the given structures."""
        own = [
            next(filter(None, (rotor.hinge_of(v.atoms[:4]) for rotor in rotors)), None)
            if isinstance(v, Angle | Torsion | Twist)
            else None
            for v in space.variables
        ]

        def directions(others: Array) -> SoftDirections:
            extra = [rotor.twist for rotor in rotors if not rotor.light] if (others == PROJECTED).any() else []
            used = list(dict.fromkeys([*filter(None, own), *extra]))
            twist_of = np.array([used.index(r) if r else other for r, other in zip(own, others, strict=True)])
            return cls(space, Layout(atoms, masses[atoms], *hinge_tables(used, atoms), twist_of), elasticity)

        if elasticity:
            return directions(np.full(len(space), GRADIENT))
        trial = directions(np.full(len(space), PROJECTED))
        _, gradients = trial._measure(structures)
        share = np.square(gradients @ trial._twist_basis(structures)).sum(2) / (np.square(gradients).sum(2) + 1e-30)
        twisty = (share.max(0) > TWIST_SHARE) & np.array([hinge is None for hinge in own])
        return directions(np.where(twisty, PROJECTED, GRADIENT))

    def _twists(self, x: Array) -> Array:
        layout = self.layout
        solute = x if x.shape[1] == len(layout.atoms) else x[:, layout.atoms]
        rows = twists(np.ascontiguousarray(solute, np.float32), layout.masses, layout.bonds, layout.sides)
        return rows.reshape(len(x), len(layout.bonds), 3 * len(layout.atoms))

    def _twist_basis(self, x: Array) -> Array:
        rows = self._twists(x)
        orthonormalize(rows, SPANNED)
        return rows.transpose(0, 2, 1)

    def _measure(self, x: Array) -> tuple[Array, Array]:
        """The values, and ∇ξ/√m shaped (frame, variable, 3 × solute atom)."""
        gradients = np.zeros((len(x), len(self.space), *x.shape[1:]), np.float32)
        values = self.space.values(x, gradients)
        gradients = gradients if x.shape[1] == len(self.layout.atoms) else gradients[:, :, self.layout.atoms]
        return values, gradients.reshape(len(x), len(self.space), -1) * self.inverse_root_masses

    def modes(self, x: Array) -> Modes:
        """The modes at frames x."""
        twist_of, (values, gradients) = self.layout.twist_of, self._measure(x)
        basis = gradients.copy()
        basis[:, twist_of >= 0] = self._twists(x)[:, twist_of[twist_of >= 0]]
        if (projected := twist_of == PROJECTED).any():
            span = self._twist_basis(x)
            basis[:, projected] = gradients[:, projected] @ span @ span.transpose(0, 2, 1)
        if self.elasticity:
            basis[:, twist_of < 0] = self.elasticity.soften(x, gradients[:, twist_of < 0])
        orthonormalize(basis, SPANNED_ELASTIC if self.elasticity else SPANNED)
        return Modes(values, basis, gradients @ basis.transpose(0, 2, 1), self.layout)
