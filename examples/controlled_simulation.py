"""A run's control in an ordinary Simulation: python examples/controlled_simulation.py RUN_FOLDER [PATHS]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge import Control, ControlledLangevinIntegrator, load_job

folder, count = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 100
transition = load_job(folder).transition
control = Control.load(folder / "control.npz", transition)
bath, reference = transition.bath, openmm.Platform.getPlatformByName("Reference")  # the fastest for a small molecule

# Plain dynamics supplies starts in the start state.
thermostat = openmm.LangevinMiddleIntegrator(bath.temperature, bath.friction, bath.timestep)
thermostat.setRandomNumberSeed(1)
plain = app.Simulation(transition.topology, transition.system, thermostat, reference)
plain.context.setPositions(transition.start.positions)
plain.step(5000)
starts = []
while len(starts) < count:
    plain.step(500)
    state = plain.context.getState(getPositions=True, getVelocities=True)
    positions = state.getPositions(asNumpy=True).value_in_unit(unit.nanometer)
    if transition.regions[0].contains(transition.space.values(positions)):
        starts.append(state)

integrator = ControlledLangevinIntegrator(control)
integrator.setRandomNumberSeed(2)
simulation = app.Simulation(transition.topology, transition.system, integrator, reference)
trajectory = Path(tempfile.mkdtemp(), "controlled.dcd")
simulation.reporters.append(app.DCDReporter(str(trajectory), 25))
hits, log_weights = [], []
for state in starts:
    simulation.context.setPositions(state.getPositions())
    simulation.context.setVelocities(state.getVelocities())
    integrator.reset()
    simulation.step(round(control.horizon / bath.timestep))
    hits.append(integrator.arrival_time is not None)
    log_weights.append(integrator.log_weight)

print(f"{np.mean(hits):.1%} of {count} paths reached {transition.end.name}, at {-np.mean(log_weights):.1f} nats")
print(f"Frames are in {trajectory}")
