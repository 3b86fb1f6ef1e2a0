"""Whole runs of alanine dipeptide in vacuum: python benchmarks/alanine.py [CASE ...] [--seeds 1 2 3] [--out DIR]"""

import argparse
import csv
import tempfile
from pathlib import Path

import mdtraj
import numpy as np
from measure import command, header, passage, row, summary

from openmm_bridge.inputs.locate import find_job

UNCONSTRAINED = {'"hbonds"': '"none"', '"2 fs"': '"1 fs"'}
REVERSED = {'from = "c7eq"': 'from = "c7ax"', 'to = "c7ax"': 'to = "c7eq"'}
# Each case is the shipped job with some words changed, and the stage that it runs to.
CASES = {
    "friction-1": ("run", UNCONSTRAINED),
    "friction-20": ("run", UNCONSTRAINED | {'"1 /ps"': '"20 /ps"'}),
    "500K": ("run", UNCONSTRAINED | {'"300 K"': '"500 K"'}),
    "hbonds": ("run", {}),
    "narrow": ("run", UNCONSTRAINED | {'"-175 deg", "-50 deg"': '"-100 deg", "-60 deg"'}),
    "reverse": ("run", UNCONSTRAINED | REVERSED),
    "reverse-20": ("run", UNCONSTRAINED | REVERSED | {'"1 /ps"': '"20 /ps"'}),
    "c5": ("sample", UNCONSTRAINED | {"c7eq.pdb": "c5.pdb", '"-50 deg"': '"-130 deg"'}),
}


def write_job(case: str, folder: Path) -> Path:
    source = find_job("alanine-dipeptide")
    text = source.read_text().replace('structure = "', f'structure = "{source.parent.as_posix()}/')
    for old, new in CASES[case][1].items():
        assert old in text
        text = text.replace(old, new)
    (folder / f"{case}.toml").write_text(text)
    return folder / f"{case}.toml"


def psi_at_barrier(stem: Path) -> np.ndarray:
    """psi where each path last crosses phi = 0, or NaN if it never does."""
    frames = mdtraj.load(stem.with_suffix(".h5"))
    phi, psi = mdtraj.compute_phi(frames)[1][:, 0], mdtraj.compute_psi(frames)[1][:, 0]
    with stem.with_suffix(".csv").open() as file:
        firsts = [int(line["first_frame"]) for line in csv.DictReader(file)]
    crossed = np.flatnonzero((phi[:-1] * phi[1:] < 0) & (np.abs(phi[1:]) < 1) & (np.diff(frames.time) > 0)) + 1
    result = np.full(len(firsts), np.nan)
    result[np.searchsorted(firsts, crossed, side="right") - 1] = psi[crossed]
    return result


def measure(case: str, seed: int, folder: Path) -> None:
    out = folder / f"{case}-{seed}"
    used = command(CASES[case][0], write_job(case, folder), "--out", out, "--seed", seed)
    found, psi = summary(out), psi_at_barrier(out / "controlled")
    paths = found["controlled"]
    own = paths.get("rate")
    cells = [f"{paths['hit_fraction']:.1%}", f"{paths['mean_cost_nats']:.1f}"]
    cells.append(f"{(psi[np.isfinite(psi)] < 0).mean():.2f}")
    cells.append(f"{own['per_second']:.3g} ± {own['standard_error'] / own['per_second']:.1%}" if own else "")
    exact = [""] * 4
    if ensemble := found.get("ensemble"):
        count = f"{ensemble['n_paths']} ({ensemble['effective_sample_size']:.0f})"
        share = f"{(psi_at_barrier(out / 'paths') < 0).mean():.3f}"
        exact = [passage(found["rate"]), count, share, f"{ensemble['mean_duration_ps']['value']:.3f}"]
    row(case, seed, *cells, *exact, f"{used.seconds:.0f}", f"{used.gigabytes:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    header(
        *("Case", "Seed", "Hits", "Cost, nats", "Controlled, ψ < 0", "Own rate, /s"),
        *("Mean first passage", "Exact paths (worth)", "Exact, ψ < 0", "Duration, ps", "Whole run, s", "GB"),
    )
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            for number in options.seeds:
                measure(name, number, options.out or Path(scratch))
