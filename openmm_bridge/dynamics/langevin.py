"""What both molecular engines provide: LangevinMiddle dynamics of a batch of replicas.

One step, with a = exp(−γ dt) and ε standard normal:

    v += dt F(x)/m;  project v on the constraints
    x += ½dt v
    v = a v + √((1−a²) kT/m) (ε + δ)
    x += ½dt v;  constrain x, and add the correction / dt to v

δ is the control's shift of the noise. The log of physical over controlled density grows by −δ·ε − ½|δ|² a step.
Positions `x` and velocities `v` are shaped (replica, atom, 3), in nm and nm/ps; v is half a step behind x.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.bias import BiasForce
from openmm_bridge.errors import UnstableDynamicsError

BOLTZMANN = 0.00831446261815324  # kJ/mol/K
PROBE = 1e-3  # nm: the norm of the displacement whose forces give a Hessian product
RUNAWAY_SPEED = 1e6  # nm/ps: dynamics this fast has blown up, even while its numbers are finite


@dataclass(frozen=True)
class Bath:
    """Temperature (K), friction (1/ps) and time step (ps)."""

    temperature: float
    friction: float
    timestep: float

    @property
    def kt(self) -> float:
        return BOLTZMANN * self.temperature

    @property
    def damping(self) -> float:
        """The share a of the velocity that survives a step."""
        return math.exp(-self.friction * self.timestep)

    @property
    def kick(self) -> float:
        """The noise of a step in √m·v."""
        return math.sqrt((1 - self.damping**2) * self.kt)


@dataclass(frozen=True)
class Segment:
    """A stretch of dynamics. The state it began from is not among its frames."""

    x: Array  # (frame, replica, atom, 3)
    v: Array
    log_weight: Array  # (replica,), float64
    tape: Any = None  # what `pull_back` needs, in the engine's own layout


class Engine(ABC):
    """Forces, energies and steps for any number of replicas of one System.

    An engine holds no trajectory and never changes its arguments. Results depend on the arguments alone, not on the
    number of threads or processes. It can be pickled, and called from several threads at once.
    """

    name: str  # "batched" or "openmm"
    reason: str  # why this engine was chosen, as one line for the user
    bath: Bath
    masses: Array  # (atom,), 0 for virtual sites and fixed atoms
    box: Array | None  # (3, 3) box vectors of a periodic System
    isolated: bool  # whether the energy is unchanged by moving or turning the whole System

    @property
    def inverse_masses(self) -> Array:
        """1/m shaped (atom, 1), with 0 for massless particles."""
        return np.divide(1, self.masses, out=np.zeros(len(self.masses)), where=self.masses > 0)[:, None]

    @property
    def is_quick(self) -> bool:
        """Whether a step takes microseconds, so that surveys and scouting shots cost seconds."""
        return self.name == "batched" and self.box is None

    @property
    def potential(self) -> Any:
        """What gives energies to the walkers' jumps: tables that compiled code can use, or else the engine itself."""
        return self

    @property
    @abstractmethod
    def step_seconds(self) -> float:
        """Roughly how long one core takes for a step of one replica. For estimates of time only."""

    @abstractmethod
    def constrained(self, x: Array) -> Array:
        """The positions moved onto the constraints, with virtual sites in their places."""

    @abstractmethod
    def energies(self, x: Array) -> Array:
        """Potential energies in kJ/mol, shaped (replica,). A clash may give inf or NaN."""

    @abstractmethod
    def forces(self, x: Array) -> Array:
        """Forces in kJ/mol/nm, shaped like x."""

    @abstractmethod
    def advance(
        self,
        x: Array,
        v: Array,
        rng: np.random.Generator,
        steps: int,
        *,
        frames: int = 1,
        shift: Array | None = None,
        bath: Bath | None = None,
        record: bool = False,
    ) -> Segment:
        """Take `frames` × `steps` steps, keeping a frame after every `steps`.

        `shift` is δ, shaped like x and held throughout. `bath` replaces the engine's own for this call. `record` keeps
        the tape for `pull_back`. Raises UnstableDynamicsError if any replica stops being finite.
        """

    @abstractmethod
    def pull_back(self, tape: Any, qx: Array, qv: Array) -> tuple[Array, Array]:
        """Carry a gradient with respect to a recorded segment's last (x, v) back to its first, at fixed noise."""

    def advance_in_step(
        self,
        x: Array,
        v: Array,
        rng: np.random.Generator,
        steps: int,
        bath: Bath,
        bias: BiasForce | None,
        levels: Array,
    ) -> tuple[Array, Array]:
        """Take steps under a bias, with each replica on its level, and return the last (x, v).

        Here v is in step with x, so −v retraces the path under any bias. A replica that blows up may come back as NaN
        while the others go on, or raise UnstableDynamicsError.
        """
        half_kick = (0.5 * bath.timestep * self.inverse_masses).astype(x.dtype)
        v = v - half_kick * self.forces(x)
        if bias is None:
            segment = self.advance(x, v, rng, steps, bath=bath)
            x, v = segment.x[0], segment.v[0]
        else:
            added = self._added_force(x, bath, bias, levels)
            for _ in range(steps):
                segment = self.advance(x, v + half_kick * added, rng, 1, bath=bath)
                x = segment.x[0]
                added = self._added_force(x, bath, bias, levels)
                v = segment.v[0] + half_kick * added
        return x, v + half_kick * self.forces(x)

    def _added_force(self, x: Array, bath: Bath, bias: BiasForce, levels: Array) -> Array:
        """What a bias and its levels add to the System's own forces."""
        added, scales = -bath.kt * bias.gradient(x, levels), bias.scales[levels].astype(x.dtype)
        return added if (scales == 1).all() else added + (scales - 1)[:, None, None] * self.forces(x)

    def half_kick(self, x: Array) -> Array:
        """½dt F/m: what the stored velocities lack to be in step with x."""
        return (0.5 * self.bath.timestep * self.inverse_masses * self.forces(x)).astype(x.dtype)

    def reverse(self, x: Array, v: Array) -> Array:
        """The velocities with which the dynamics retraces its way to x."""
        return (-v - 2 * self.half_kick(x)).astype(v.dtype)

    def thermal_velocities(self, x: Array, rng: np.random.Generator) -> Array:
        """Maxwell velocities at x, moved half a step back as the integrator stores them."""
        maxwell = np.sqrt(self.bath.kt * self.inverse_masses) * rng.standard_normal(x.shape)
        return (maxwell - self.half_kick(x)).astype(x.dtype)

    def _check_shape(self, array: Array, replicas: int | None = None) -> None:
        expected = (len(array) if replicas is None else replicas, len(self.masses), 3)
        if array.shape != expected:
            raise ValueError(f"Expected an array shaped (replica, atom, 3) = {expected}, not {array.shape}.")

    @staticmethod
    def _check_counts(steps: int, frames: int) -> None:
        if steps < 0 or frames < 0:
            raise ValueError(f"steps and frames cannot be negative, but are {steps} and {frames}.")

    def unstable(self, bath: Bath) -> UnstableDynamicsError:
        """`bath` may be that of a gentle start, whose step is a share of the one that the user can change."""
        return UnstableDynamicsError(
            f"The dynamics blew up (NaN, runaway velocities or a failed constraint) at {bath.temperature:g} K. Either "
            f"the time step of {1000 * self.bath.timestep:g} fs is too long (use 1 fs, or 2 fs with HBonds "
            "constraints), or atoms clash in the starting structure (minimise it)."
        )

    @staticmethod
    def _unconstrainable() -> UnstableDynamicsError:
        return UnstableDynamicsError(
            "The constraints cannot be met: the structure has NaN positions, or bond lengths far from the System's."
        )
