"""The alanine dipeptide benchmark of TPS-DPS, without its periodic box: python benchmarks/tps_dps.py [SEED]

amber99sbildn in vacuum, HBonds, 1 fs, 1 /ps, 300 K. Paths of 1 ps start from minimised C5 with fresh velocities. Each
is cut at its lowest heavy-atom RMSD to minimised C7ax, and hits if (φ, ψ) is within 0.75 rad of that structure there.
"""

import sys
import time

import numpy as np
import openmm
from measure import header, row
from openmm import app, unit

import openmm_bridge as bridge
from openmm_bridge.control.molecular import FRAMES_HELD
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.variables.space import Space

PATHS = 1024
DURATION, HORIZON = 1.0, 0.9  # ps, of a path and of the control

folder, seed = find_job("alanine-dipeptide").parent, int(sys.argv[1]) if len(sys.argv) > 1 else 0
files = [app.PDBFile(str(folder / f"{name}.pdb")) for name in ("c5", "c7ax")]
topology = files[0].topology
system = app.ForceField("amber99sbildn.xml").createSystem(topology, constraints=app.HBonds)
context = openmm.Context(system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatformByName("Reference"))
minima = []
for file in files:
    context.setPositions(file.positions)
    openmm.LocalEnergyMinimizer.minimize(context, 0.1)
    minima.append(context.getState(getPositions=True).getPositions(asNumpy=True).value_in_unit(unit.nanometer))

index = {f"{atom.residue.id}:{atom.name}": atom.index for atom in topology.atoms()}
backbone = [index[name] for name in ("1:C", "2:N", "2:CA", "2:C", "3:N")]
heavy = [atom.index for atom in topology.atoms() if atom.element.atomic_number > 1]
# The benchmark cuts at the lowest RMSD, and measures φ from the methyl carbon, which also feels the amide's twist.
# So the end state asks for a flat amide and a close fit, as well as for φ and ψ.
variables = [
    bridge.Torsion("phi", backbone[:4]),
    bridge.Torsion("psi", backbone[1:]),
    bridge.Torsion("omega", [index["1:CH3"], *backbone[:3]]),
    bridge.RMSD("rmsd", heavy, minima[1]),
]
states = []
for name, positions, widths in zip(("c5", "c7ax"), minima, ([0.4, 0.4], [0.4, 0.4, 0.15, 0.016]), strict=True):
    centres = zip(variables, Space(variables).values(positions).tolist(), widths, strict=False)
    states.append(bridge.State(name, positions, {v.name: [c - w, c + w] * v.unit for v, c, w in centres}))
times = {"timestep": 1 * unit.femtosecond, "horizon": HORIZON * unit.picosecond}
transition = bridge.Transition(system, topology, variables, *states, **times)

began = time.monotonic()
control = bridge.train(transition, seed=seed)
trained = time.monotonic()
engine, rng = transition.engine, np.random.default_rng(seed)
x = np.repeat(minima[0][None], PATHS, axis=0).astype(np.float32)
v, arrived, costs, frames = engine.thermal_velocities(x, rng), np.zeros(PATHS, bool), np.zeros(PATHS), []
channels = control.draw_channels(PATHS, rng)
for hold in range(round(DURATION / control.hold)):
    shift = (
        control.push(control.time_left(hold), x, v, channels).shift
        * (~arrived & (hold < control.n_holds))[:, None, None]
    )
    segment = engine.advance(x, v, rng, transition.frame_steps, frames=FRAMES_HELD, shift=shift)
    arrived |= transition.regions[1].contains(transition.space.values(segment.x)).any(0)
    x, v, costs = segment.x[-1], segment.v[-1], costs - segment.log_weight
    frames += list(segment.x)
sampled = time.monotonic()

scoring = Space([bridge.Torsion("phi from the methyl", [index["1:CH3"], *backbone[1:4]]), variables[1], variables[3]])
values = scoring.values(np.stack(frames))
cuts = values[:, :, 2].argmin(0)
last = values[cuts, np.arange(PATHS)]
hits = np.linalg.norm(scoring.difference(last, scoring.values(minima[1]))[:, :2], axis=1) < 0.75
energies = np.where(np.arange(len(frames))[:, None] <= cuts, [engine.energies(frame) for frame in frames], -np.inf)
header("Training, s", "Hits", "RMSD, Å", "Highest energy, kJ/mol", "Cost, nats", "Paths/s")
row(
    f"{trained - began:.0f}",
    f"{hits.mean():.1%}",
    f"{10 * last[:, 2].mean():.2f}",
    f"{energies.max(0)[hits].mean():.1f}",
    f"{costs.mean():.1f}",
    f"{PATHS / (sampled - trained):.0f}",
)
