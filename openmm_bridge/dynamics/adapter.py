"""Turning an OpenMM System into an Engine."""

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import UnsupportedError
from openmm_bridge.dynamics.batched.tables import read_model
from openmm_bridge.dynamics.langevin import Bath, Engine
from openmm_bridge.dynamics.openmm_engine import OpenMMEngine
from openmm_bridge.dynamics.systems import masses_of, prepared
from openmm_bridge.errors import InputError

__all__ = ["make_engine", "prepared"]

_JITTER = 0.002  # nm: enough that no term's force vanishes, as it may at a minimum
_TOLERANCE = 1e-4  # of the largest force, or of the energy's scale


def make_engine(
    system: openmm.System,
    positions: Array,
    bath: Bath,
    *,
    engine: str = "auto",
    platform: str | None = None,
    confirm: bool = True,
) -> Engine:
    """Return an engine for a copy of `system`. Its `reason` says why it was chosen.

    "auto" gives the batched engine if that covers every force and agrees with OpenMM's Reference platform near
    `positions`, shaped (atom, 3) in nm. Otherwise, or if a `platform` is named, it gives the OpenMM engine.
    `confirm=False` skips the comparison, and the compiling that it needs, for a quick look at the choice.
    """
    if engine not in ("auto", "batched", "openmm"):
        raise InputError(f'The engine must be "auto", "batched" or "openmm", not "{engine}".')
    if engine == "batched" and platform is not None:
        raise InputError(f'The batched engine uses no OpenMM platform: leave out platform "{platform}" or the engine.')
    system, _ = prepared(system)
    positions = np.asarray(positions, float)
    if positions.shape != (system.getNumParticles(), 3):
        raise InputError(
            f"The System has {system.getNumParticles()} atoms, but positions are shaped {positions.shape}."
        )
    if not np.isfinite(positions).all():
        raise InputError("The positions hold NaN or infinite values.")
    if engine == "openmm" or platform is not None:
        return OpenMMEngine(system, positions, bath, platform, "it was asked for")
    try:
        model = read_model(system)
        from openmm_bridge.dynamics.batched.engine import BatchedEngine  # Numba is slow to import

        batched = BatchedEngine(model, masses_of(system), bath)
        return (
            _confirmed(batched, OpenMMEngine(system, positions, bath, "Reference"), positions) if confirm else batched
        )
    except UnsupportedError as error:
        if engine == "batched":
            raise InputError(f'The batched engine cannot run this System: {error}. Use engine "auto".') from None
        return OpenMMEngine(system, positions, bath, None, str(error))


def _confirmed(batched: Engine, reference: Engine, positions: Array) -> Engine:
    jitter = _JITTER * np.random.default_rng(0).standard_normal((2, *positions.shape))
    x = (positions - positions.mean(axis=0) + jitter).astype(np.float32)
    forces, energies = reference.forces(x.astype(float)), reference.energies(x.astype(float))
    force_error = np.abs(batched.forces(x) - forces).max() / max(np.abs(forces).max(), 1.0)
    energy_error = np.abs(batched.energies(x) - energies).max() / (
        np.abs(energies).max() + len(positions) * batched.bath.kt
    )
    for quantity, error in (("forces", force_error), ("energies", energy_error)):
        if not error < _TOLERANCE:
            raise UnsupportedError(f"the batched {quantity} differ from OpenMM's by {error:.0e} of their size")
    batched.reason = f"it covers every force, and matches OpenMM's to {force_error:.0e} of the largest"
    return batched
