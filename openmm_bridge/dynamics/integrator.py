"""LangevinMiddle dynamics with shifted noise, as an OpenMM integrator."""

import gc
import weakref

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.langevin import Bath
from openmm_bridge.errors import InputError


def read(state: openmm.State, kind: int, atoms: int) -> Array:
    """A State's `Positions`, `Velocities` or `Forces`, shaped (atom, 3), without units."""
    # The public getters wrap this call in unit handling that takes longer than a step of a small System.
    values = np.empty((atoms, 3))
    state._getVectorAsNumpy(kind, values)
    return values


def phase_point(context: openmm.Context) -> tuple[Array, Array]:
    state, atoms = context.getState(getPositions=True, getVelocities=True), context.getSystem().getNumParticles()
    return read(state, state.Positions, atoms), read(state, state.Velocities, atoms)


class _Middle(openmm.CustomIntegrator):
    """The steps of `openmm.LangevinMiddleIntegrator`, with any expression as the standard noise."""

    def __init__(self, bath: Bath) -> None:
        super().__init__(bath.timestep)
        self.addGlobalVariable("damping", 0)
        self.addGlobalVariable("kick", 0)
        self.addPerDofVariable("free_x", 0)
        self.set_bath(bath)

    def _add_step(self, noise: str) -> None:
        self.addUpdateContextState()
        self.addComputePerDof("v", "v + dt*f/m")
        self.addConstrainVelocities()
        self.addComputePerDof("free_x", "x + dt*v/2")
        self.addComputePerDof("v", f"damping*v + kick*({noise})/sqrt(m)")
        self.addComputePerDof("x", "free_x + dt*v/2")
        self.addConstrainPositions()
        self.addComputePerDof("v", "v/2 + (x - free_x)/dt")  # v, and the constraints' correction over dt

    def set_bath(self, bath: Bath) -> None:
        self.bath = bath
        self.setStepSize(bath.timestep)
        self.setGlobalVariableByName("damping", bath.damping)
        self.setGlobalVariableByName("kick", bath.kick)


class PlainIntegrator(_Middle):
    """For the CPU platform, where the noise of OpenMM's own integrator cannot be seeded again."""

    def __init__(self, bath: Bath) -> None:
        super().__init__(bath)
        self._add_step("gaussian")


class BuiltInIntegrator(openmm.LangevinMiddleIntegrator):
    def __init__(self, bath: Bath) -> None:
        super().__init__(bath.temperature, bath.friction, bath.timestep)

    def set_bath(self, bath: Bath) -> None:
        self.setTemperature(bath.temperature)
        self.setFriction(bath.friction)
        self.setStepSize(bath.timestep)


class ShiftedLangevinIntegrator(_Middle):
    """The steps of `openmm.LangevinMiddleIntegrator`, with a shift δ added to the standard normal noise ε.

    With no shift the dynamics is the physical one. With `draw_noise=False`, ε is whatever `set_noise` last gave, which
    makes a run independent of OpenMM's random generator. Arrays are shaped (atom, 3), in nm and ps.
    """

    def __init__(self, bath: Bath, *, draw_noise: bool = True) -> None:
        super().__init__(bath)
        for name in ("log_weight", "gain"):
            self.addGlobalVariable(name, 0)
        for name in ("shift", "noise"):
            self.addPerDofVariable(name, 0)
        self._context: weakref.ref[openmm.Context] | None = None
        if draw_noise:
            self.addComputePerDof("noise", "gaussian")
        self._add_step("noise + shift")
        self.addComputeSum("gain", "-shift*(noise + shift/2)")
        self.addComputeGlobal("log_weight", "log_weight + gain")

    def set_shift(self, shift: Array) -> None:
        """Set δ, which holds until it is set again."""
        self.setPerDofVariableByName("shift", np.ascontiguousarray(shift, np.float64))

    def set_noise(self, noise: Array) -> None:
        self.setPerDofVariableByName("noise", np.ascontiguousarray(noise, np.float64))

    @property
    def noise(self) -> Array:
        """The ε of the last step."""
        return np.array(self.getPerDofVariableByName("noise"))

    @property
    def log_weight(self) -> float:
        """The log of physical over controlled density of the steps so far. Assign 0 to begin a new path."""
        return self.getGlobalVariableByName("log_weight")

    @log_weight.setter
    def log_weight(self, value: float) -> None:
        self.setGlobalVariableByName("log_weight", value)

    @property
    def context(self) -> openmm.Context:
        """The Context that this integrator drives."""
        context = self._context() if self._context else None
        if context is None:
            # OpenMM tells an integrator nothing of its Context, but the Context holds the integrator.
            contexts = (item for item in gc.get_objects() if issubclass(type(item), openmm.Context))
            context = next((item for item in contexts if getattr(item, "_integrator", None) is self), None)
            if context is None:
                raise InputError("The integrator has no Context yet: give it to a Simulation first.")
            self._context = weakref.ref(context)
        return context

    def state(self) -> tuple[Array, Array]:
        """The present positions, never wrapped, and velocities. Reading them takes no step and changes nothing."""
        return phase_point(self.context)
