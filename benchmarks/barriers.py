"""Refined barriers beside experiment: python benchmarks/barriers.py [NAME ...] [--out DIR]. It needs OpenFF and tblite.

Each row of barriers.csv runs from its SMILES, as `openmm-bridge rate --smiles SMILES --refine gfn2`.
"""

import argparse
import csv
import math
import tempfile
from pathlib import Path
from statistics import median

from measure import command, header, row, summary


def measure(entry: dict[str, str], seed: int, folder: Path) -> list[float]:
    """Print a row, and return the errors of the force field and of the refined barrier."""
    used = command("rate", "--smiles", entry["smiles"], "--refine", "gfn2", "--seed", seed, "--out", folder)
    found = summary(folder) if (folder / "summary.json").exists() else {}
    barriers = [found.get(key, {}).get("barrier_kcal_per_mol", math.inf) for key in ("rate", "refined")]
    shown = (f"{barrier:.1f}" if math.isfinite(barrier) else "none" for barrier in barriers)
    work = found.get("refined", {}).get("evaluations", ""), f"{used.seconds:.0f}"
    row(entry["name"], entry["barrier_kcal_per_mol"], *shown, *work, found.get("change", {}).get("words"))
    return [abs(barrier - float(entry["barrier_kcal_per_mol"])) for barrier in barriers]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    with Path(__file__).with_name("barriers.csv").open() as file:
        entries = [entry for entry in csv.DictReader(file) if not options.names or entry["name"] in options.names]
    header("Molecule", "Experiment", "Sage", "Refined", "Evaluations", "Seconds", "Motion")
    with tempfile.TemporaryDirectory() as scratch:
        errors = [measure(entry, options.seed, (options.out or Path(scratch)) / entry["name"]) for entry in entries]
    print("\nMedian errors in kcal/mol: Sage {:.1f}, refined {:.1f}".format(*map(median, zip(*errors, strict=True))))
