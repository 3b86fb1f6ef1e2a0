"""Default runs of the jobs in timescales/: python benchmarks/timescales.py [CASE ...] [--seeds 1 2 3] [--out DIR]

Each hides a slow motion, an intermediate or bursts of crossings. `brute_force.py` gives their rates independently.
"""

import argparse
import tempfile
from pathlib import Path

from measure import command, header, passage, row, summary

CASES = Path(__file__).with_name("timescales")


def arguments(case: Path) -> list[object]:
    if (case / "job.toml").exists():
        return [case / "job.toml"]
    return ["--start", case / "a.pdb", "--end", case / "b.pdb", "--forcefield", "amber14-all.xml"]


def measure(case: Path, seed: int, out: Path) -> None:
    used = command("run", *arguments(case), "--seed", seed, "--out", out)
    found = summary(out) if (out / "summary.json").exists() else {}
    rate, network, direct = found.get("rate"), found.get("network"), ""
    names = [state["name"] for state in network["states"]] if network else []
    if rate and {state["name"] for state in found["job"]["states"]} <= set(names):
        start, end = (names.index(state["name"]) for state in found["job"]["states"])
        direct = f"{network['rates_per_second'][start][end]:.3g}"
    held = ", ".join(motion["name"] for motion in found.get("held", []))
    per_second = f"{rate['per_second']:.3g}" if rate else ""
    row(case.name, seed, per_second, passage(rate), direct, len(names), held, used.status, f"{used.seconds:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=sorted(folder.name for folder in CASES.iterdir()))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    header("Case", "Seed", "Rate, /s", "Mean wait", "Direct rate, /s", "States", "Held", "Status", "s")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases:
            for number in options.seeds:
                measure(CASES / name, number, (options.out or Path(scratch)) / f"{name}-{number}")
