"""Overdamped Langevin dynamics of an OpenMM System, as an SDE."""

from typing import Any

import numpy as np
import openmm
import torch
from openmm import unit
from torch import Tensor

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.errors import InputError
from openmm_bridge.sde.model import Sde
from openmm_bridge.units import nanometers, positive

NUDGE = 1e-3  # nm: the displacement of a central difference, large enough for float32 forces
FURTHEST = 1e6  # nm: a path beyond it has run away, and is not shown to OpenMM


class Overdamped(Sde):
    """dX = F/(mγ) dt + √(2kT/(mγ)) dB, in nm and ps.

    The SDE's coordinates are the `axes` of each particle that has a mass, particle by particle. All others stay at
    `positions`, so axes="xy" runs a potential in the plane.
    """

    def __init__(
        self, system: openmm.System, positions: Any, temperature: Any, friction: Any, axes: str = "xyz"
    ) -> None:
        if not axes or not set(axes) <= set("xyz"):
            raise InputError(f'axes must be some of the letters "xyz", not {axes!r}.')
        if system.getNumConstraints() or any(map(system.isVirtualSite, range(system.getNumParticles()))):
            raise InputError("Overdamped dynamics needs a System without constraints or virtual sites.")
        kelvins = positive(temperature, unit.kelvin, "temperature")
        bath = Bath(kelvins, positive(friction, unit.picosecond**-1, "friction"), 0.001)  # it takes no steps
        self._fixed = nanometers(positions)
        self._engine = make_engine(system, self._fixed, bath)
        self._free = (self._engine.masses > 0)[:, None] & np.array([axis in axes for axis in "xyz"])
        if not self._free.any():
            raise InputError("No particle of the System has a mass, so nothing can move.")
        mobility = np.broadcast_to(self._engine.inverse_masses, self._free.shape)[self._free] / bath.friction
        self._mobility = torch.from_numpy(mobility)
        super().__init__(self._drift, torch.sqrt(2 * bath.kt * self._mobility), len(mobility))

    def coordinates(self, positions: Any) -> Array:
        """The SDE's state for positions shaped (..., atom, 3)."""
        found = nanometers(positions)
        if found.shape[-2:] != self._free.shape:
            raise InputError(f"Positions must be shaped {self._free.shape}, not {found.shape}.")
        return found[..., self._free]

    def positions(self, x: Array) -> Array:
        """Positions in nm, shaped (..., atom, 3), for states shaped (..., dimension)."""
        found = np.tile(self._fixed, (*x.shape[:-1], 1, 1))
        found[..., self._free] = x
        return found

    def forces(self, x: Tensor) -> Tensor:
        """Forces along the SDE's coordinates, with NaN for a state that is not finite or has run away."""
        states = x.detach().numpy()
        sound, forces = np.abs(states).max(axis=1) < FURTHEST, np.full(states.shape, np.nan)
        if sound.any():
            forces[sound] = self._engine.forces(self.positions(states[sound]))[:, self._free]
        return torch.from_numpy(forces)

    def _drift(self, t: Tensor, x: Tensor) -> Tensor:
        return self._mobility * _Forces.apply(x, self)


class _Forces(torch.autograd.Function):
    """Forces are a gradient, so their Jacobian is symmetric and its product with a vector is one central difference."""

    @staticmethod
    def forward(context: Any, x: Tensor, model: Overdamped) -> Tensor:
        context.save_for_backward(x)
        context.model = model
        return model.forces(x)

    @staticmethod
    def backward(context: Any, vector: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (x,) = context.saved_tensors
        size = vector.norm(dim=1, keepdim=True).clamp(min=1e-300)
        nudge = NUDGE * vector / size
        above, below = context.model.forces(torch.cat([x + nudge, x - nudge])).chunk(2)
        return (above - below) * size / (2 * NUDGE), None
