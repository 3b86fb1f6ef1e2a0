"""Default runs of hindered and cyclic molecules: python benchmarks/hindered.py [CASE ...] [--seeds 1 2 3] [--out DIR]

A case runs from its job file if it has one, and otherwise, or with --structures, from its two structures alone.
"""

import argparse
import tempfile
from pathlib import Path

import tomli_w
from measure import command, header, row, summary

from openmm_bridge.inputs.locate import read_table

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = {"dimethylbiphenyl": ("a.pdb", "b.pdb"), "cyclohexane": ("chair.pdb", "flipped.pdb")}
# A case is a molecule and a temperature in K.
DEVELOPED_ON = [
    "dimethylbiphenyl-300",
    "dimethylbiphenyl-500",
    "binaphthyl-300",
    "cyclohexane-500",
    "cyclopentaglycine-300",
    "dimethylacetamide-300",
]
OTHERS = [
    "bromocyanobiphenyl-300",
    "tolylpyridone-300",
    "tolylnaphthalene-300",
    "dibenzoxepine-700",
    "methylcyclohexane-500",
    "cis-decalin-900",
    "cyclotetraglycine-500",
]


def job_at(folder: Path, temperature: str, path: Path) -> Path:
    """Write the folder's job at another temperature."""
    table = read_table(folder / "job.toml")
    table["dynamics"] = table.get("dynamics", {}) | {"temperature": temperature}
    for holder, key in [(table["system"], "prmtop"), *((state, "structure") for state in table["states"].values())]:
        if key in holder:
            holder[key] = str(folder / holder[key])
    path.write_text(tomli_w.dumps(table))
    return path


def arguments(case: str, from_structures: bool, scratch: Path) -> list[object]:
    name, _, kelvin = case.rpartition("-")
    folder = ROOT / "systems" / name if name in SHIPPED else ROOT / "benchmarks" / "molecules" / name
    if (folder / "job.toml").exists() and not from_structures:
        return [job_at(folder, f"{kelvin} K", scratch / f"{case}.toml")]
    start, end = (folder / file for file in SHIPPED.get(name, ("a.pdb", "b.pdb")))
    forcefield = [word for file in folder.glob("*.prmtop") for word in ("--forcefield", file)]
    return ["--start", start, "--end", end, "--temperature", f"{kelvin} K", *forcefield]


def measure(case: str, seed: int, from_structures: bool, stage: str, folder: Path) -> None:
    out = folder / f"{case}-{seed}{'-structures' * from_structures}"
    used = command(stage, *arguments(case, from_structures, folder), "--seed", seed, "--out", out)
    found = summary(out) if (out / "summary.json").exists() else {}
    cells = [f"{found['controlled']['hit_fraction']:.1%}" if "controlled" in found else "", "none", "", "", "", ""]
    if ensemble := found.get("ensemble"):
        rate, gap = found["rate"], ensemble["free_energy_difference_kj_per_mol"]
        cells[1:] = [
            f"{rate['per_second']:.3g} ± {rate['standard_error'] / rate['per_second']:.1%}",
            f"{found['reverse_rate']['per_second']:.3g}",
            f"{gap['value']:.3f} ± {gap['standard_error']:.3f}",
            str(ensemble["n_paths"]),
            f"{ensemble['hottest_walkers_kelvin']:.0f}",
        ]
    row(case, seed, *cells, used.status, f"{used.seconds:.0f}", f"{used.gigabytes:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*DEVELOPED_ON, *OTHERS], help="as in binaphthyl-300, in K")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--structures", action="store_true", help="propose each job")
    parser.add_argument("--stage", default="run", help="the command, such as rate")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    header("Case", "Seed", "Hits", "Rate, /s", "Reverse", "ΔG, kJ/mol", "Paths", "Hottest, K", "Status", "s", "GB")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            for number in options.seeds:
                measure(name, number, options.structures, options.stage, options.out or Path(scratch))
