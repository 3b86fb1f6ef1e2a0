"""Alanine dipeptide in a box of water: python benchmarks/water.py FOLDER

Writes a job into FOLDER, and prints what a default run of it would cost.
"""

import sys
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

from openmm_bridge import load_job
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.pipeline.resources import needs, time_line
from openmm_bridge.settings import STAGES, StageSettings

FILES = ["amber14-all.xml", "amber14/tip3p.xml"]


def write_job(folder: Path, side: float, tables: str = "") -> Path:
    """Both structures in one box of water, `side` nm wide, each minimised."""
    source, field = find_job("alanine-dipeptide"), app.ForceField(*FILES)
    solutes = {name: app.PDBFile(str(source.parent / name)) for name in ("c7eq.pdb", "c7ax.pdb")}
    centred = {name: (x := pdb.getPositions(asNumpy=True)._value) - x.mean(0) for name, pdb in solutes.items()}
    model = app.Modeller(solutes["c7eq.pdb"].topology, centred["c7eq.pdb"] * unit.nanometer)
    model.addSolvent(field, boxSize=openmm.Vec3(side, side, side))
    cutoff = min(1.0, round(0.48 * side, 2))
    system = field.createSystem(model.topology, app.PME, cutoff, app.HBonds)
    context = openmm.Context(system, openmm.VerletIntegrator(1e-3))
    folder.mkdir(parents=True, exist_ok=True)
    for name, solute in centred.items():
        positions = np.array(model.positions.value_in_unit(unit.nanometer))
        positions[: len(solute)] = solute + positions[: len(solute)].mean(0)
        context.setPositions(positions)
        openmm.LocalEnergyMinimizer.minimize(context, maxIterations=30)
        with (folder / name).open("w") as file:
            app.PDBFile.writeFile(model.topology, context.getState(getPositions=True).getPositions(), file)
    text = source.read_text().replace('["amber14-all.xml"]', f'{FILES}\ncutoff = "{cutoff} nm"')
    (folder / "water.toml").write_text(text + tables)
    return folder / "water.toml"


if __name__ == "__main__":
    transition = load_job(write_job(Path(sys.argv[1]), 2.2)).transition
    print(
        f"{transition.system.getNumParticles()} atoms, {1e3 * transition.engine.step_seconds:.2f} ms a step on a core"
    )
    for stage in STAGES:
        need = needs(transition, StageSettings(), (stage,), 2, None)
        line = time_line(transition, StageSettings(), transition.engine, (stage,), 2)
        print(f"{stage}: {need.memory / 1e9:.1f} GB of memory, {need.disk / 1e9:.1f} GB of disk. {line}")
