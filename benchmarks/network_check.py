"""The network of a hot capped amino acid against brute force: python benchmarks/network_check.py [--seeds 1 2 3]

Brute force sorts frames by the sign of φ and by the third of the circle in which each χ lies, and deeptime makes a
Markov model of them. It shares nothing with the network but the engine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import mdtraj
import numpy as np
from deeptime.markov.msm import MaximumLikelihoodMSM
from measure import command, header, row, summary

import openmm_bridge as bridge

sys.path.append(str(Path(__file__).parents[1] / "systems"))
from build import peptide, write_pdb

INTERVAL, LAG = 1.0, 15  # ps between frames, and frames
REPLICAS, BURN_IN = 128, 0.2


def sector(topology: mdtraj.Topology, x: np.ndarray) -> np.ndarray:
    """Of 18. The rest after division by six tells φ and χ1."""
    frames = mdtraj.Trajectory(x, topology)
    measures = mdtraj.compute_phi, mdtraj.compute_chi1, mdtraj.compute_chi2
    phi, chi1, chi2 = (np.degrees(measure(frames)[1].sum(1)) for measure in measures)
    return (3 * ((phi > 0) & (phi < 125)) + chi1 % 360 // 120 + 6 * (chi2 % 360 // 120)).astype(int)


def brute_force(system: bridge.MolecularSystem, topology: mdtraj.Topology, nanoseconds: float) -> np.ndarray:
    """Sectors shaped (replica, frame), from when the replicas have forgotten their start."""
    rng, engine, series = np.random.default_rng(0), system.engine, []
    x = engine.constrained(np.repeat(system.structures, REPLICAS, 0).astype(np.float32))
    v, steps = engine.thermal_velocities(x, rng), round(INTERVAL / system.bath.timestep)
    for _ in range(round(1e3 * nanoseconds / REPLICAS / INTERVAL / 50)):
        segment = engine.advance(x, v, rng, steps, frames=50)
        series.append(sector(topology, np.concatenate(segment.x)).reshape(50, REPLICAS))
        x, v = segment.x[-1] - segment.x[-1].mean(1, keepdims=True), segment.v[-1]
    return np.concatenate(series[round(BURN_IN * len(series)) :]).T.copy()


def cells(values: np.ndarray, form: str) -> str:
    return ", ".join(format(value, form) for value in values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--residue", default="ILE")
    parser.add_argument("--temperature", default="500 K")
    parser.add_argument("--slower-than", default="20 ps")
    parser.add_argument("--nanoseconds", type=float, default=2000)
    parser.add_argument("--seeds", nargs="*", type=int, default=[1])
    options = parser.parse_args()
    header("Run", "States", "Slowest relaxation times, ns", "Population by φ and χ1", "s")
    with tempfile.TemporaryDirectory() as scratch:
        start = Path(scratch, "start.pdb")
        write_pdb(start, *peptide([options.residue], {"phi2": -80, "psi2": 80}))
        molecule = bridge.propose_job(start, forcefield=["amber14-all.xml"], temperature=options.temperature).system
        atoms = mdtraj.Topology.from_openmm(molecule.topology)
        asked = ["--forcefield", "amber14-all.xml", "--temperature", options.temperature]
        for seed in options.seeds:
            out = Path(scratch, str(seed))
            used = command(
                "network", "--start", start, *asked, "--slower-than", options.slower_than, "--seed", seed, "--out", out
            )
            network = summary(out)["network"]
            files = (out / "network" / f"state_{index}.pdb" for index in range(len(network["states"])))
            sectors = sector(atoms, np.concatenate([mdtraj.load(file).xyz for file in files]))
            populations = np.bincount(sectors % 6, [state["population"] for state in network["states"]], 6)
            times = cells(network["timescales_ns"][:3], ".3g")
            row(f"Seed {seed}", len(sectors), times, cells(populations, ".3f"), f"{used.seconds:.0f}")
    if options.nanoseconds:
        series = brute_force(molecule, atoms, options.nanoseconds)
        model = MaximumLikelihoodMSM(lagtime=LAG).fit_fetch(list(series))
        times = cells(1e-3 * INTERVAL * model.timescales(3), ".3g")
        row("Brute force", "", times, cells(np.bincount(series.ravel() % 6, minlength=6) / series.size, ".3f"), "")
