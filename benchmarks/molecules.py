"""Default runs of other molecules: python benchmarks/molecules.py [NAME ...] [--stage sample] [--out DIR]

Shipped systems run by name. The others are built here, and run from two PDB files alone.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import command, header, passage, row, summary

sys.path.insert(0, str(Path(__file__).parents[1] / "systems"))
from build import peptide, write_pdb

SHIPPED = ["furfural", "proline", "alanine-dipeptide-implicit", "alanine-tripeptide"]
# A capped sequence, the torsions that both structures share, and those of the start and of the end.
BUILT = {
    "serine-phi": (["SER"], {"chi1_2": -60}, {"phi2": -75, "psi2": 150}, {"phi2": 55, "psi2": 40}),
    "threonine-chi": (["THR"], {"phi2": -75, "psi2": 150}, {"chi1_2": 60}, {"chi1_2": -60}),
    "glycyl-proline": (["GLY", "PRO"], {"phi2": -80, "psi2": 170, "psi3": 150}, {"omega3": 180}, {"omega3": 0}),
}


def arguments(name: str, folder: Path) -> list[object]:
    if name not in BUILT:
        return [name]
    sequence, common, *ends = BUILT[name]
    files = [folder / f"{name}-{end}.pdb" for end in ("start", "end")]
    for file, torsions in zip(files, ends, strict=True):
        write_pdb(file, *peptide(sequence, common | torsions, ["amber14-all.xml", "implicit/obc2.xml"]))
    return ["--start", files[0], "--end", files[1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*SHIPPED, *BUILT])
    parser.add_argument("--stage", default="run")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    header("Molecule", "Hits", "Cost, nats", "Mean first passage", "Exact paths", "Status", "Whole run, s", "GB")
    with tempfile.TemporaryDirectory() as scratch:
        for molecule in options.names:
            out = (options.out or Path(scratch)) / molecule
            used = command(options.stage, *arguments(molecule, out.parent), "--out", out)
            found = summary(out) if (out / "summary.json").exists() else {}
            paths = found.get("controlled")
            control = [f"{paths['hit_fraction']:.1%}", f"{paths['mean_cost_nats']:.0f}"] if paths else ["", ""]
            exact = passage(found.get("rate")), found.get("ensemble", {}).get("n_paths", 0)
            row(molecule, *control, *exact, used.status, f"{used.seconds:.0f}", f"{used.gigabytes:.2f}")
