"""Systems for the engines' tests, and OpenMM's Reference platform as their oracle."""

import copy
from functools import cache
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge.dynamics.adapter import make_engine, prepared
from openmm_bridge.dynamics.langevin import Bath

SYSTEMS = Path(__file__).parents[2] / "systems"
STRUCTURES = {
    "alanine": "alanine-dipeptide/c7eq.pdb",
    "proline": "proline/cis.pdb",
    "furfural": "furfural/cis.pdb",
    "tripeptide": "alanine-tripeptide/ppii.pdb",
    "nona-alanine": "nona-alanine/ppii.pdb",
}
AMBER14 = ("amber14/protein.ff14SB.xml",)
AMBER19 = ("amber19/protein.ff19SB.xml",)
BATH = Bath(300, 5, 0.001)


@cache
def force_field(*files):
    return app.ForceField(*files)


def structure(name):
    pdb = app.PDBFile(str(SYSTEMS / STRUCTURES[name]))
    return pdb.topology, np.array(pdb.getPositions(asNumpy=True) / unit.nanometer)


def molecule(name="alanine", files=AMBER14, **options):
    """A fresh System without its CMMotionRemover, and positions."""
    topology, positions = structure(name)
    files = (str(SYSTEMS / "furfural/furfural.xml"),) if name == "furfural" else files
    return prepared(force_field(*files).createSystem(topology, **options))[0], positions


@cache
def _solvated(model, method):
    field = force_field(*AMBER14, f"amber14/{model}.xml")
    topology, positions = structure("alanine")
    modeller = app.Modeller(topology, (positions - positions.mean(axis=0)) * unit.nanometer)
    modeller.addSolvent(field, model=model, boxSize=openmm.Vec3(1.3, 1.3, 1.3))
    system = field.createSystem(
        modeller.topology, nonbondedMethod=method, nonbondedCutoff=0.6, constraints=app.HBonds, removeCMMotion=False
    )
    context = reference_context(system, np.array(modeller.positions.value_in_unit(unit.nanometer)))
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=20)
    return system, phase(context)[0]


def solvated(model="tip3p", method=app.PME):
    """Alanine dipeptide in the smallest useful box of rigid water."""
    return copy.deepcopy(_solvated(model, method))


def particles(expression, masses=(10.0,), **constants):
    """Independent particles in one external potential."""
    system, force = openmm.System(), openmm.CustomExternalForce(expression)
    for name, value in constants.items():
        force.addGlobalParameter(name, value)
    for mass in masses:
        force.addParticle(system.addParticle(mass), [])
    system.addForce(force)
    return system, np.zeros((len(masses), 3))


def reference_context(system, positions, integrator=None):
    integrator = integrator or openmm.VerletIntegrator(0.001)
    integrator.setConstraintTolerance(1e-10)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(np.array(positions, float))
    return context


def phase(context):
    state = context.getState(getPositions=True, getVelocities=True)
    return state.getPositions(asNumpy=True)._value, state.getVelocities(asNumpy=True)._value


def reference(system, frames):
    """Forces and energies of each frame."""
    context, forces, energies = reference_context(system, frames[0]), [], []
    for frame in frames:
        context.setPositions(np.array(frame, float))
        context.computeVirtualSites()
        state = context.getState(getForces=True, getEnergy=True)
        forces.append(state.getForces(asNumpy=True)._value)
        energies.append(state.getPotentialEnergy()._value)
    return np.array(forces), np.array(energies)


def thermal(engine, positions, replicas, steps=300, seed=0):
    """Positions and velocities after a short run from `positions`."""
    rng = np.random.default_rng(seed)
    x = engine.constrained(np.repeat(positions[None], replicas, axis=0))
    segment = engine.advance(x, engine.thermal_velocities(x, rng), rng, steps)
    return segment.x[0], segment.v[0]


def alanine_engine(kind, constraints=None, bath=BATH):
    system, positions = molecule(constraints=constraints)
    return make_engine(system, positions, bath, engine=kind), positions


def assert_mean(samples, expected, errors=4):
    """The mean is within so many standard errors of `expected`."""
    assert abs(np.mean(samples) - expected) < errors * np.std(samples, ddof=1) / np.sqrt(len(samples))
