"""The network of hot capped valine against brute force: python benchmarks/network_check.py [--seeds 1 2 3]

Brute force sorts frames by the sign of φ and by the third of the circle in which χ1 lies, and deeptime makes a Markov
model of them. It shares nothing with the network but the engine.
"""

import argparse
import tempfile
from pathlib import Path

import mdtraj
import numpy as np
from deeptime.markov.msm import MaximumLikelihoodMSM
from measure import command, header, row, summary

import openmm_bridge as bridge

START = Path(__file__).with_name("timescales") / "valine" / "a.pdb"
INTERVAL, LAG = 1.0, 15  # ps between frames, and frames
REPLICAS, BURN_IN = 128, 0.2


def torsions(topology: mdtraj.Topology, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    frames = mdtraj.Trajectory(x, topology)
    return mdtraj.compute_phi(frames)[1][:, 0], mdtraj.compute_chi1(frames)[1][:, 0]


def sector(topology: mdtraj.Topology, x: np.ndarray) -> np.ndarray:
    phi, chi = np.degrees(torsions(topology, x))
    return (3 * ((phi > 0) & (phi < 125)) + chi % 360 // 120).astype(int)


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
    parser.add_argument("--temperature", default="500 K")
    parser.add_argument("--slower-than", default="20 ps")
    parser.add_argument("--nanoseconds", type=float, default=2000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    molecule = bridge.propose_job(START, forcefield=["amber14-all.xml"], temperature=options.temperature).system
    atoms = mdtraj.Topology.from_openmm(molecule.topology)
    header("Run", "States", "Slowest relaxation times, ns", "Population of each sector", "s")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            out, asked = (
                Path(scratch, str(seed)),
                ["--temperature", options.temperature, "--slower-than", options.slower_than],
            )
            used = command(
                "network", "--start", START, "--forcefield", "amber14-all.xml", *asked, "--seed", seed, "--out", out
            )
            network = summary(out)["network"]
            files = (out / "network" / f"state_{index}.pdb" for index in range(len(network["states"])))
            sectors = sector(atoms, np.concatenate([mdtraj.load(file).xyz for file in files]))
            populations = np.bincount(sectors, [state["population"] for state in network["states"]], 6)
            times = cells(network["timescales_ns"][:3], ".3g")
            row(f"Seed {seed}", len(sectors), times, cells(populations, ".3f"), f"{used.seconds:.0f}")
    if options.nanoseconds:
        model = MaximumLikelihoodMSM(lagtime=LAG).fit_fetch(list(brute_force(molecule, atoms, options.nanoseconds)))
        times = cells(1e-3 * INTERVAL * model.timescales(3), ".3g")
        row("Brute force", model.n_states, times, cells(model.stationary_distribution, ".3f"), "")
