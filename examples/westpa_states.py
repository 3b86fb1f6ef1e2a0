"""Export states for WESTPA, read them with its own reader, and run a first segment from one as a propagator would.

python examples/westpa_states.py RUN_FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import openmm
from openmm import app, unit
from westpa.core.states import BasisState

import openmm_bridge as bridge
from openmm_bridge.files.export import export


def segment(exported, state, steps=50):
    """The positions in nm after some plain dynamics from a state."""
    about = json.loads((exported / "export.json").read_text())
    integrator = openmm.LangevinMiddleIntegrator(
        about["temperature_kelvin"], about["friction_per_ps"], about["timestep_ps"]
    )
    topology = app.PDBFile(str(exported / "topology.pdb")).topology
    simulation = app.Simulation(topology, str(exported / "system.xml"), integrator)
    simulation.loadState(str(exported / state.auxref))
    simulation.step(steps)
    return simulation.context.getState(getPositions=True).getPositions(asNumpy=True).value_in_unit(unit.nanometer)


def main(folder):
    space = bridge.load_job(folder).transition.space
    with tempfile.TemporaryDirectory() as scratch:
        exported = export(folder, "westpa", Path(scratch, "west"))
        for kind, name in (("basis", "bstates.txt"), ("start", "sstates.txt")):
            states = BasisState.states_from_file(str(exported / name))
            print(f"{len(states)} {kind} states hold a probability of {sum(state.probability for state in states):.6g}")
        values = space.values(segment(exported, states[0]))
    print(f"A segment from {states[0].label} ends at", dict(zip(space.names, values.tolist(), strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
