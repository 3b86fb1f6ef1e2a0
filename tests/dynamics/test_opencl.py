"""The OpenMM engine on a real OpenCL device. `.ci/opencl` provides one that runs on the CPU."""

import numpy as np
import openmm
import pytest
from dynamics.cases import assert_mean, molecule, phase, reference, reference_context, solvated
from openmm import app

from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Bath

PLATFORMS = [openmm.Platform.getPlatform(index).getName() for index in range(openmm.Platform.getNumPlatforms())]
pytestmark = pytest.mark.skipif("OpenCL" not in PLATFORMS, reason="OpenMM finds no OpenCL driver")
BATH = Bath(300, 20, 0.002)


def test_water_has_the_reference_platforms_forces():
    system, positions = solvated()
    engine = make_engine(system, positions, BATH, platform="OpenCL")
    forces, energies = reference(system, positions[None])
    np.testing.assert_allclose(engine.forces(positions[None]), forces, atol=2e-3 * np.abs(forces).max())
    np.testing.assert_allclose(engine.energies(positions[None]), energies, rtol=1e-3)


def test_every_kind_of_step_is_langevin_middles_and_weights_average_one():
    system, positions = molecule(constraints=app.HBonds)
    engine, rng = make_engine(system, positions, BATH, platform="OpenCL"), np.random.default_rng(0)
    x = engine.constrained(positions[None])
    v, shift = engine.thermal_velocities(x, rng), np.full(x.shape, 0.02)
    context = reference_context(system, x[0], integrator := openmm.LangevinMiddleIntegrator(0, 20, 0.002))
    context.setVelocities(v[0])
    integrator.step(8)
    for options in ({}, {"shift": shift}, {"record": True}):
        cold = engine.advance(x, v, rng, 8, bath=Bath(0, 20, 0.002), **options)
        np.testing.assert_allclose(cold.x[0, 0], phase(context)[0], atol=1e-4)
    assert np.isfinite(engine.pull_back(cold.tape, x, v)).all()

    x, v, shift = (np.repeat(each, 100, axis=0) for each in (x, v, shift))
    segment = engine.advance(x, v, rng, 10, shift=shift)
    assert len(np.unique(segment.log_weight)) == 100
    assert_mean(np.exp(segment.log_weight), 1, errors=5)  # a device's noise has no seed
