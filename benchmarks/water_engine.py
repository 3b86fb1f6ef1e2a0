"""Boxes of TIP3P water on one core: python benchmarks/water_engine.py [SIDE ...] [--liquid]

Times a Langevin step in the batched engine, on OpenMM's CPU platform, and in GROMACS if `gmx` is on the path.
All have one box, a cutoff of 0.99 nm and OpenMM's default tolerance. `--liquid` compares the liquid with OpenMM's.
"""

import argparse
import copy
import math
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

os.environ["OPENMM_CPU_THREADS"] = "1"

import numpy as np
import openmm
from engine import best_seconds
from measure import header, row
from openmm import app
from scipy.spatial.transform import Rotation

from openmm_bridge.arrays import Array
from openmm_bridge.cores import limited_to
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import BOLTZMANN, Bath, Engine

BATH, CUTOFF, TOLERANCE = Bath(300, 1, 0.002), 0.99, 5e-4
DENSITY = 32.9  # molecules per nm³
MOLECULE = np.array([[0, 0, 0], [0.09572, 0, 0], [-0.024, 0.09266, 0]])
PARAMETERS = f"""integrator = sd
dt = {BATH.timestep}
nsteps = 3000
tc-grps = System
tau-t = {1 / BATH.friction}
ref-t = {BATH.temperature}
gen-vel = yes
coulombtype = PME
rcoulomb = {CUTOFF}
rvdw = {CUTOFF}
ewald-rtol = {math.erfc(math.sqrt(-math.log(2 * TOLERANCE))):.2g}
nstcalcenergy = 1000
"""


def water_box(side: float, rng: np.random.Generator) -> tuple[openmm.System, Engine, Array, Array]:
    """The System, its engine, and a block of replicas after a picosecond from a lattice."""
    count, topology = round(DENSITY * side**3), app.Topology()
    chain, across = topology.addChain(), math.ceil(count ** (1 / 3))
    for _ in range(count):
        residue = topology.addResidue("HOH", chain)
        for name in ("O", "H1", "H2"):
            topology.addAtom(name, app.Element.getBySymbol(name[0]), residue)
    topology.createStandardBonds()
    topology.setUnitCellDimensions((side, side, side))
    system = app.ForceField("amber14/tip3p.xml").createSystem(topology, app.PME, CUTOFF, removeCMMotion=False)
    lattice = rng.permutation(np.array(list(np.ndindex(across, across, across))))[:count] * side / across
    positions = (lattice[:, None] + MOLECULE @ Rotation.random(count, rng).as_matrix()).reshape(-1, 3)
    engine = make_engine(system, positions, BATH, engine="batched", confirm=False)
    x = engine.constrained(np.repeat(positions[None], 16, axis=0))
    segment = engine.advance(x, 0 * x, rng, 100, bath=Bath(BATH.temperature, 200, 0.0005))
    segment = engine.advance(segment.x[0], segment.v[0], rng, 500, bath=Bath(BATH.temperature, 20, BATH.timestep))
    return system, engine, segment.x[0], segment.v[0]


def context_at(system: openmm.System, x: Array, platform: str = "CPU") -> openmm.Context:
    integrator = openmm.LangevinMiddleIntegrator(BATH.temperature, BATH.friction, BATH.timestep)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatformByName(platform))
    context.setPositions(x.astype(float))
    return context


def force_errors(system: openmm.System, engine: Engine, x: Array) -> list[float]:
    """Ours and PME's against a fine sum, relative to the typical force."""
    fine = copy.deepcopy(system)
    next(f for f in fine.getForces() if isinstance(f, openmm.NonbondedForce)).setEwaldErrorTolerance(1e-7)
    states = (context_at(each, x, "Reference").getState(getForces=True) for each in (system, fine))
    pme, truth = (state.getForces(asNumpy=True)._value for state in states)
    return [np.std(found - truth) / np.std(truth) for found in (engine.forces(x[None])[0], pme)]


def gromacs_step(x: Array, side: float) -> float:
    names = ["OW", "HW1", "HW2"] * (len(x) // 3)
    atoms = "".join(
        f"{n // 3 + 1:5d}SOL  {name:>5}{n + 1:5d}{a:8.3f}{b:8.3f}{c:8.3f}\n"
        for n, (name, (a, b, c)) in enumerate(zip(names, x, strict=True))
    )
    includes = '#include "amber99.ff/forcefield.itp"\n#include "amber99.ff/tip3p.itp"\n'
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conf.gro").write_text(f"water\n{len(x)}\n{atoms}{side} {side} {side}\n")
        Path(folder, "topol.top").write_text(f"{includes}[ system ]\nwater\n[ molecules ]\nSOL {len(x) // 3}\n")
        Path(folder, "grompp.mdp").write_text(PARAMETERS)
        for words in (["grompp"], ["mdrun", "-nt", "1", "-resethway", "-noconfout"]):
            subprocess.run(["gmx", *words], cwd=folder, check=True, capture_output=True)
        (nanoseconds,) = re.findall(r"^Performance: +(\S+)", Path(folder, "md.log").read_text(), re.MULTILINE)
    return 86400 * BATH.timestep / (1e3 * float(nanoseconds))


def time_box(side: float) -> None:
    rng = np.random.default_rng(0)
    system, engine, x, v = water_box(side, rng)
    ours = best_seconds(lambda: engine.advance(x, v, rng, 20)) / (20 * len(x))
    context = context_at(system, x[0])
    peers = [best_seconds(lambda: context.getIntegrator().step(40)) / 40]
    peers += [gromacs_step(x[0], side) if shutil.which("gmx") else math.nan]
    errors = (f"{error:.1e}" for error in force_errors(system, engine, x[0]))
    row(side, x.shape[1], f"{1e3 * ours:.3g}", *(f"{1e3 * peer:.3g} ({peer / ours:.1f}×)" for peer in peers), *errors)


def liquid(title: str, x: Array, v: Array, masses: Array, side: float, interval: float) -> None:
    """Describe frames shaped (frame, run, atom, 3). Errors are the spread between runs."""
    oxygens, edges = x[:, :, ::3], np.array([0.27, 0.29, 0.34, 0.36, 0.44, 0.46])
    kelvin = (masses[:, None] * v**2).sum((2, 3)).mean(0) / (2 * len(masses) * BOLTZMANN)
    shells = np.zeros((x.shape[1], 3))
    for frame in oxygens:
        for run, positions in enumerate(frame):
            offsets = (positions[:, None] - positions + side / 2) % side - side / 2
            shells[run] += np.histogram(np.linalg.norm(offsets, axis=2), edges)[0][::2]
    shells /= len(x) * oxygens.shape[2] ** 2 / side**3 * 4 / 3 * np.pi * np.diff(edges**3)[::2]
    near, far = (np.square(oxygens[lag:] - oxygens[:-lag]).sum(3).mean((0, 2)) for lag in (2, 6))
    columns = [kelvin, *shells.T, 1e3 * (far - near) / (6 * 4 * interval)]
    row(title, *(f"{column.mean():.4g} ± {column.std(ddof=1) / math.sqrt(len(column)):.1g}" for column in columns))


def compare_liquids(side: float, frames: int = 20, steps: int = 125, runs: int = 6) -> None:
    rng = np.random.default_rng(1)
    system, engine, x, v = water_box(side, rng)
    start = engine.advance(x, v, rng, 2500, bath=Bath(BATH.temperature, 10, BATH.timestep))
    ours, theirs = engine.advance(start.x[0], start.v[0], rng, steps, frames=frames), []
    for x, v in zip(start.x[0, :runs], start.v[0, :runs], strict=True):
        context = context_at(system, x)
        context.setVelocities(v.astype(float))
        for _ in range(frames):
            context.getIntegrator().step(steps)
            state = context.getState(getPositions=True, getVelocities=True)
            theirs.append([state.getPositions(asNumpy=True)._value, state.getVelocities(asNumpy=True)._value])
    print()
    header("Engine", "Temperature, K", "g(0.28 nm)", "g(0.35 nm)", "g(0.45 nm)", "Diffusion, nm²/ns")
    liquid("Batched", ours.x, ours.v, engine.masses, side, steps * BATH.timestep)
    x, v = np.reshape(theirs, (runs, frames, 2, -1, 3)).transpose(2, 1, 0, 3, 4)
    liquid("OpenMM", x, v, engine.masses, side, steps * BATH.timestep)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sides", nargs="*", type=float, default=[2.2, 3.0], help="in nm")
    parser.add_argument("--liquid", action="store_true")
    options = parser.parse_args()
    header("Box, nm", "Atoms", "Batched, ms", "OpenMM, ms", "GROMACS, ms", "Our force error", "PME's")
    with limited_to(1):
        for length in options.sides:
            time_box(length)
        if options.liquid:
            compare_liquids(options.sides[0])
