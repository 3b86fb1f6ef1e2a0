"""The OpenMM engine beside a bare `integrator.step`, on one core: python benchmarks/openmm_steps.py

Both take 100 steps. The engine is given a new state, and returns a frame after every 20.
"""

import os
from functools import partial

os.environ["OPENMM_CPU_THREADS"] = "1"

import numpy as np
import openmm
from engine import best_seconds
from measure import header, row

from openmm_bridge import load_job
from openmm_bridge.cores import limited_to
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.equilibrium.starts import draw_starts

STEPS, FRAMES = 20, 5
CASES = [
    ("alanine-dipeptide", "none", "Reference"),
    ("nona-alanine", "none", "CPU"),
    ("nona-alanine", "water", "CPU"),
    ("alanine-dipeptide", "tip3p", "CPU"),
    ("alanine-dipeptide", "tip3p", "OpenCL"),
]


def compare(name: str, solvent: str, platform: str) -> None:
    transition, rng = load_job(name, solvent=solvent).transition, np.random.default_rng(0)
    x, v = draw_starts(transition, 1, rng, 1).astype(float).swapaxes(0, 1)
    bath = transition.bath
    engine = make_engine(transition.system, x[0], bath, platform=platform)
    integrator = openmm.LangevinMiddleIntegrator(bath.temperature, bath.friction, bath.timestep)
    integrator.setConstraintTolerance(1e-6)  # the engine's
    context = openmm.Context(transition.system, integrator, openmm.Platform.getPlatformByName(platform))
    context.setPositions(x[0])
    context.setVelocities(v[0])
    shift = 0.01 * rng.standard_normal(x.shape)
    calls = [partial(integrator.step, STEPS * FRAMES)]
    calls += [partial(engine.advance, x, v, rng, STEPS, frames=FRAMES, shift=each) for each in (None, shift)]
    bare, *ours = (1e6 * best_seconds(call) / (STEPS * FRAMES) for call in calls)
    row(name, solvent, x.shape[1], platform, f"{bare:.3g}", *(f"{each / bare:.2f}×" for each in ours))


if __name__ == "__main__":
    present = [openmm.Platform.getPlatform(index).getName() for index in range(openmm.Platform.getNumPlatforms())]
    header("Molecule", "Solvent", "Atoms", "Platform", "Bare step, µs", "Engine", "With a shift")
    with limited_to(1):
        for case in CASES:
            if case[-1] in present:
                compare(*case)
