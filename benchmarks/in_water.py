"""Default runs in a box of TIP3P water: python benchmarks/in_water.py CASE [--seeds 1 2] [--brute-force STARTS]

The case "alanine" runs from two dry structures. "salt" and "psi" are the jobs in benchmarks/water. Brute force
follows plain dynamics from equilibrium in the start state until it enters the end state.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
from measure import command, header, passage, row, summary

from openmm_bridge import load_job
from openmm_bridge.equilibrium.starts import draw_starts
from openmm_bridge.inputs.locate import find_job
from openmm_bridge.kinetics.following import follow
from openmm_bridge.report.numbers import time_text
from openmm_bridge.transition import END, START

JOBS = Path(__file__).parent / "water"
LONGEST = 2000.0  # ps of one wait


def arguments(case: str) -> list[object]:
    dry = find_job("alanine-dipeptide-implicit").parent
    ends = ["--start", dry / "ppii.pdb", "--end", dry / "alpha_l.pdb", "--solvent", "tip3p"]
    return ends if case == "alanine" else [JOBS / case / "job.toml"]


def run(stage: str, case: str, seed: int, folder: Path) -> None:
    usage, found = command(stage, *arguments(case), "--seed", seed, "--out", folder), summary(folder)
    hits = f"{found['controlled']['hit_fraction']:.0%}" if "controlled" in found else ""
    disk = sum(file.stat().st_size for file in folder.rglob("*")) / 1e9
    results = passage(found.get("rate")), found.get("ensemble", {}).get("n_paths"), hits
    row(case, seed, usage.status, *results, f"{usage.seconds:.0f}", f"{usage.gigabytes:.1f}", f"{disk:.2f}")


def brute_force(case: str, count: int) -> None:
    transition, rng = load_job(JOBS / case / "job.toml").transition, np.random.default_rng(0)
    x, v = draw_starts(transition, count, rng, 100).swapaxes(0, 1)
    ends = follow(transition, x, v, START, round(LONGEST / transition.frame_interval), rng)
    waits = 1e-3 * ends.lengths * transition.frame_interval
    arrived, error = (ends.labels == END).sum(), waits.std() / waits.mean() / math.sqrt(count)
    print(f"Brute force: {time_text(waits.sum() / arrived)} ± {error:.1%}, from {arrived} of {count} starts")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["alanine", "salt", "psi"])
    parser.add_argument("--seeds", nargs="*", type=int, default=[1])
    parser.add_argument("--stage", default="run", help="the command, such as rate")
    parser.add_argument("--brute-force", type=int, metavar="STARTS")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    options = parser.parse_args()
    header("Case", "Seed", "Status", "Passage time", "Paths", "Hits", "Seconds", "Memory, GB", "Disk, GB")
    with tempfile.TemporaryDirectory() as scratch:
        for number in options.seeds:
            run(options.stage, options.case, number, (options.out or Path(scratch)) / f"{options.case}-{number}")
    if options.brute_force:
        brute_force(options.case, options.brute_force)
