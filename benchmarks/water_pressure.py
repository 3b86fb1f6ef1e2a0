"""The pressure in built boxes, which should be near 1 bar: python benchmarks/water_pressure.py [KELVIN ...]

It follows from OpenMM's energies of thermal frames whose box is stretched a little. 100 bar is 0.5% in the density.
"""

import sys

import numpy as np
import openmm
from measure import header, row

from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.inputs.job import parse_job
from openmm_bridge.inputs.locate import find_job, read_table

BAR = 16.6054  # in a kJ/mol/nm³
STRETCH, FRAMES = 0.002, 50


def measure(kelvin: float) -> None:
    table = read_table(source := find_job("alanine-dipeptide-implicit"))
    table["system"] = {"forcefield": ["amber14-all.xml"], "solvent": "tip3p", "box": "1.8 nm"}
    table["dynamics"]["temperature"] = f"{kelvin} K"
    transition, rng = parse_job(table, source).transition, np.random.default_rng(0)
    molecules = [transition.solute, *transition.solvent]
    x, v = draw_starts(transition, 16, rng, 100).swapaxes(0, 1)
    frames = transition.engine.advance(x, v, rng, 75, frames=FRAMES).x.astype(float)
    centres = np.empty_like(frames)
    for atoms in molecules:
        centres[:, :, atoms] = frames[:, :, atoms].mean(2, keepdims=True)
    context = openmm.Context(transition.system, openmm.VerletIntegrator(1e-3), openmm.Platform.getPlatformByName("CPU"))

    def energies(stretch: float) -> np.ndarray:
        context.setPeriodicBoxVectors(*((1 + stretch) * transition.box).tolist())
        found = []
        for frame in (frames + stretch * centres).reshape(-1, *x.shape[1:]):
            context.setPositions(frame)
            found.append(context.getState(getEnergy=True).getPotentialEnergy()._value)
        return np.reshape(found, frames.shape[:2]).mean(0)

    virial = (energies(STRETCH) - energies(-STRETCH)) / (6 * STRETCH)
    pressures = BAR * (len(molecules) * transition.bath.kt - virial) / np.linalg.det(transition.box)
    row(kelvin, len(transition.solvent), f"{pressures.mean():.0f} ± {pressures.std() / np.sqrt(len(x) - 1):.0f}")


if __name__ == "__main__":
    header("Temperature, K", "Waters", "Pressure, bar")
    for temperature in sys.argv[1:] or (250, 300, 400):
        measure(float(temperature))
