"""Turning an OpenMM System into an Engine."""

import numpy as np
import openmm

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.batched.model import UnsupportedError
from openmm_bridge.dynamics.batched.tables import read_model
from openmm_bridge.dynamics.langevin import Bath, Engine
from openmm_bridge.dynamics.openmm_engine import OpenMMEngine
from openmm_bridge.dynamics.systems import box_of, masses_of, prepared
from openmm_bridge.errors import InputError

__all__ = ["confirm_on", "make_engine", "prepared"]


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

        batched = BatchedEngine(model, masses_of(system), bath, box_of(system))
        return _confirmed(batched, system, positions) if confirm else batched
    except UnsupportedError as error:
        if engine == "batched":
            raise InputError(f'The batched engine cannot run this System: {error}. Use engine "auto".') from None
        return OpenMMEngine(system, positions, bath, None, str(error))


def _confirmed(batched: Engine, system: openmm.System, positions: Array) -> Engine:
    from openmm_bridge.dynamics.agreement import compare, frames_near

    try:
        error = compare(batched, system, frames_near(batched, positions))
    except openmm.OpenMMException as failure:
        raise InputError(f"OpenMM cannot run this System on its Reference platform: {failure}") from failure
    batched.reason = f"it covers every force, and matches OpenMM's to {error:.0e} of the largest"
    return batched


def confirm_on(engine: Engine, system: openmm.System, frames: Array) -> None:
    """Refuse to go on if a batched engine disagrees with OpenMM on `frames`, which may be far from where it began."""
    if engine.name != "batched":
        return
    from openmm_bridge.dynamics.agreement import compare

    try:
        compare(engine, prepared(system)[0], frames.astype(np.float32))
    except UnsupportedError as error:
        raise InputError(f'Along the paths, {error}. Use engine "openmm", and please report this System.') from None
