"""Collective variables: each knows its name, unit, period and atoms. Atoms are 0-based indices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from openmm import unit as units

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.units import nanometers

if TYPE_CHECKING:
    import torch


class Term(NamedTuple):
    """A distance, an angle or a torsion. A torsion is counted from 180° if `origin` is −1.

    A distance with a `reach` counts as a contact.
    """

    atoms: tuple[int, ...]
    weight: float = 1.0
    origin: float = 1.0
    reach: float = 0.0


@dataclass(frozen=True, eq=False)
class Variable:
    """A number that describes a structure."""

    name: str
    atoms: Sequence[int]
    unit: units.Unit = field(default=units.nanometer, init=False)
    period: float | None = field(default=None, init=False)
    n_atoms: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "atoms", tuple(int(atom) for atom in self.atoms))
        if not self.atoms or len(self.atoms) != (self.n_atoms or len(self.atoms)):
            raise InputError(f"Variable {self.name} needs {self.n_atoms or 'some'} atoms, not {len(self.atoms)}.")
        if len(set(self.atoms)) < len(self.atoms):
            raise InputError(f"Variable {self.name} names an atom twice.")

    @property
    def terms(self) -> list[Term]:
        """What it sums."""
        return [Term(tuple(self.atoms))]


@dataclass(frozen=True, eq=False)
class Distance(Variable):
    """The distance between two atoms, to the nearest image in a periodic box."""

    n_atoms = 2


@dataclass(frozen=True, eq=False)
class Angle(Variable):
    """The angle at the second of three atoms."""

    unit: units.Unit = field(default=units.radian, init=False)
    n_atoms = 3


@dataclass(frozen=True, eq=False)
class Torsion(Variable):
    """The dihedral angle of four atoms, between −π and π."""

    unit: units.Unit = field(default=units.radian, init=False)
    period: float | None = field(default=2 * math.pi, init=False)
    n_atoms = 4


@dataclass(frozen=True, eq=False)
class Twist(Variable):
    """How far a bond between two flat groups is turned, which bending them does not change.

    Its atoms are a torsion about the bond, then the other neighbour of the second atom, and that of the third. It is
    the mean of all four torsions about the bond, each counted so that it equals the first while the groups are flat.
    """

    unit: units.Unit = field(default=units.radian, init=False)
    period: float | None = field(default=2 * math.pi, init=False)
    n_atoms = 6

    @property
    def terms(self) -> list[Term]:
        i, j, k, m, beside_i, beside_m = self.atoms
        return [Term((i, j, k, m)), Term((beside_i, j, k, i), 0.5, -1.0), Term((m, j, k, beside_m), 0.5, -1.0)]


@dataclass(frozen=True, eq=False)
class Pucker(Variable):
    """How far a ring is bent into a shape: Σ pₖ τₖ / Σ pₖ², where τₖ is the torsion of its atoms k to k + 3.

    `pattern` holds the pₖ. By default they are 1, −1, 1, …, so the two chairs of cyclohexane lie near ±55°.
    """

    pattern: Sequence[float] = ()
    unit: units.Unit = field(default=units.radian, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        size = len(self.atoms)
        pattern = tuple(map(float, self.pattern if len(self.pattern) else (1, -1) * (size // 2)))
        if size < 4 or len(pattern) != size or not 0 < np.square(pattern).sum() < np.inf:
            raise InputError(
                f"Variable {self.name} needs a ring of four or more atoms, and a pattern with a number for each. "
                "Only a ring of even size can do without a pattern."
            )
        object.__setattr__(self, "pattern", pattern)

    @property
    def terms(self) -> list[Term]:
        twice_round, norm = tuple(self.atoms) * 2, float(np.square(self.pattern).sum())
        return [Term(twice_round[k : k + 4], share / norm) for k, share in enumerate(self.pattern)]


@dataclass(frozen=True, eq=False)
class Coordination(Variable):
    """How many of the other atoms lie within about `reach` nm of the first: Σ 1 / (1 + (r / reach)¹²)."""

    reach: float
    unit: units.Unit = field(default=units.dimensionless, init=False)

    @property
    def terms(self) -> list[Term]:
        return [Term((self.atoms[0], other), reach=self.reach) for other in self.atoms[1:]]


@dataclass(frozen=True, eq=False)
class Differentiated(Variable, ABC):
    """A variable written in torch, which also gives its gradient."""

    @property
    def terms(self) -> list[Term]:
        return []

    @abstractmethod
    def measure(self, x: "torch.Tensor") -> "torch.Tensor":
        """Map the positions of `atoms`, shaped (frame, atom, 3) in nm, to one value for each frame."""

    def values(self, x: Array, gradients: Array | None = None) -> Array:
        """Measure whole frames, and put the gradients in the given array."""
        import torch

        atoms = list(self.atoms)
        positions = torch.from_numpy(x[:, atoms]).requires_grad_(gradients is not None)
        with torch.set_grad_enabled(gradients is not None):
            values = self.measure(positions)
            if not isinstance(values, torch.Tensor) or values.shape != (len(x),):
                raise InputError(f"Variable {self.name} must return a tensor with one value for each frame.")
            if gradients is not None:
                if not values.requires_grad:
                    raise InputError(f"Variable {self.name} is not a differentiable function of the positions.")
                gradients[:, atoms] = torch.autograd.grad(values.sum(), positions)[0].numpy()
        return values.detach().numpy()


@dataclass(frozen=True, eq=False)
class RadiusOfGyration(Differentiated):
    """The root-mean-square distance of the atoms from their centre, each counted equally."""

    def measure(self, x: "torch.Tensor") -> "torch.Tensor":
        return (x - x.mean(1, keepdim=True)).square().sum(2).mean(1).sqrt()


@dataclass(frozen=True, eq=False)
class RMSD(Differentiated):
    """The deviation of the atoms from a reference structure of the whole system, after the best rigid fit."""

    reference: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "reference", nanometers(self.reference))
        if max(self.atoms) >= len(self.reference):
            raise InputError(f"Variable {self.name}: the reference must hold every atom of the system.")

    def measure(self, x: "torch.Tensor") -> "torch.Tensor":
        reference = self.reference[list(self.atoms)]
        reference, x = reference - reference.mean(0), x - x.mean(1, keepdim=True)
        # The fit is at its optimum, so the gradient need not pass through it.
        left, _, right = np.linalg.svd(reference.T @ x.detach().numpy())
        left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]
        return ((x - x.new_tensor(reference @ left @ right)).square().sum(2).mean(1) + 1e-14).sqrt()


@dataclass(frozen=True, eq=False)
class TorchVariable(Differentiated):
    """Any differentiable function from the positions of `atoms`, (frame, atom, 3) in nm, to one value a frame."""

    function: Callable[["torch.Tensor"], "torch.Tensor"]
    unit: units.Unit = field(default=units.dimensionless, kw_only=True)
    period: float | None = field(default=None, kw_only=True)

    def measure(self, x: "torch.Tensor") -> "torch.Tensor":
        return self.function(x)
