"""Comparing the batched engine with OpenMM's Reference platform, as a whole and force by force."""

import copy
from contextlib import suppress

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.engine import BatchedEngine
from openmm_bridge.dynamics.batched.model import UnsupportedError
from openmm_bridge.dynamics.batched.tables import read_model
from openmm_bridge.dynamics.integrator import read
from openmm_bridge.dynamics.langevin import Bath, Engine
from openmm_bridge.dynamics.systems import masses_of
from openmm_bridge.errors import UnstableDynamicsError

_JITTER = 0.002  # nm: enough that no term's force vanishes, as it may at a minimum
_TOLERANCE = 1e-4  # of the largest force, or of the energy's scale
_EWALD_SLACK = 4.0  # times its tolerance, which is for the typical force and not for the worst
_EWALD_REFINEMENT = 20.0
_WEAK_FORCE = 10.0  # kJ/mol/nm: the least scale of a single term, whose parts may cancel
_WARMING = {"friction": 20.0, "timestep": 5e-4}  # safe whatever the user's own time step
_WARMING_STEPS = 400


def frames_near(engine: Engine, positions: Array) -> Array:
    """Frames of `positions` jittered, and warmed to the bath's temperature."""
    rng = np.random.default_rng(0)
    centred = positions - positions.mean(axis=0)
    jittered = (centred + _JITTER * rng.standard_normal((2, *positions.shape))).astype(np.float32)
    with suppress(UnstableDynamicsError):  # a start with clashes is reported by the stage that runs it
        x = engine.constrained(jittered)
        bath = Bath(engine.bath.temperature, **_WARMING)
        warm = engine.advance(x, np.zeros_like(x), rng, _WARMING_STEPS, bath=bath).x[0]
        return np.concatenate([jittered, warm])
    return jittered


def _parts(system: openmm.System) -> list[openmm.System]:
    """A System for each force alone."""
    bare = copy.deepcopy(system)
    while bare.getNumForces():
        bare.removeForce(0)
    parts = [copy.deepcopy(bare) for _ in system.getForces()]
    for part, force in zip(parts, system.getForces(), strict=True):
        part.addForce(copy.deepcopy(force))
    return parts


def _ewald_sums(system: openmm.System) -> list[openmm.NonbondedForce]:
    forces = (force for force in system.getForces() if isinstance(force, openmm.NonbondedForce))
    return [force for force in forces if force.getNonbondedMethod() in (force.Ewald, force.PME)]


def _tolerance(system: openmm.System) -> float:
    return _TOLERANCE + sum(_EWALD_SLACK * force.getEwaldErrorTolerance() for force in _ewald_sums(system))


def _reference(system: openmm.System, x: Array) -> tuple[Array, Array]:
    """The forces and the energy of each frame. Ewald's sum is made far finer than the System asks."""
    system = copy.deepcopy(system)
    for force in _ewald_sums(system):
        force.setNonbondedMethod(force.PME)
        force.setPMEParameters(0, 0, 0, 0)
        force.setEwaldErrorTolerance(force.getEwaldErrorTolerance() / _EWALD_REFINEMENT)
    context = openmm.Context(system, openmm.VerletIntegrator(1e-3), openmm.Platform.getPlatformByName("Reference"))
    forces, energies = np.empty(x.shape), np.empty(len(x))
    for index, frame in enumerate(x):
        context.setPositions(frame.astype(float))
        context.computeVirtualSites()
        state = context.getState(getForces=True, getEnergy=True)
        forces[index] = read(state, state.Forces, len(frame))
        energies[index] = state.getPotentialEnergy()._value
    return forces * (masses_of(system) > 0)[:, None], energies


def _compare(
    engine: Engine, x: Array, expected: tuple[Array, Array], tolerance: float, least_force: float, part: str = ""
) -> float:
    """Return the forces' relative error. A strained frame sets no scale for the others, so it hides nothing."""
    forces, energies = expected
    largest = np.abs(forces).max(axis=(1, 2), initial=least_force)
    force_scales = np.maximum(largest, np.median(largest))  # a lone stiff bond keeps its rounding error at rest
    force_error = np.max(np.abs(engine.forces(x) - forces).max(axis=(1, 2)) / force_scales)
    energy_scales = np.abs(energies) + x.shape[1] * engine.bath.kt
    energy_error = np.max(np.abs(engine.energies(x) - energies) / energy_scales)
    for quantity, error in (("forces", force_error), ("energies", energy_error)):
        if not error < tolerance:
            raise UnsupportedError(f"the batched {quantity} differ from OpenMM's by {error:.0e} of their size{part}")
    return float(force_error)


def compare(engine: Engine, system: openmm.System, x: Array) -> float:
    """Return the relative error of a batched engine's forces on float32 frames, or raise UnsupportedError.

    Each force is also compared alone, since the large forces of bonds would hide an error in a soft term.
    """
    parts = _parts(system)
    references = [_reference(part, x) for part in parts]
    total_forces = sum((forces for forces, _ in references), np.zeros(x.shape))
    total_energies = sum((energies for _, energies in references), np.zeros(len(x)))
    error = _compare(engine, x, (total_forces, total_energies), _tolerance(system), 1.0)
    for part, expected in zip(parts, references, strict=True):
        alone = BatchedEngine(read_model(part), engine.masses, engine.bath, engine.box)
        _compare(alone, x, expected, _tolerance(part), _WEAK_FORCE, f" in {type(part.getForce(0)).__name__}")
    return error
