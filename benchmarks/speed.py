"""The demo beside release 0.1.0, and on one core: python benchmarks/speed.py [--repeats 3]

Both releases run the shipped alanine dipeptide from nothing to an error of 5%, in this environment. The earlier one is
taken from the clone's history. A first run of each, which compiles the kernels, is not timed.
"""

import argparse
import io
import os
import subprocess
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import median

from measure import command, header, row, summary

RELEASE = "7f940a3"
ROOT = Path(__file__).resolve().parents[1]


def timed(title: str, source: Path, words: list[object], repeats: int) -> float:
    """The median time of a command of the package in `source`."""
    with chdir(source), tempfile.TemporaryDirectory() as scratch:
        runs = [
            command(*words, "alanine-dipeptide", "--seed", n, "--out", Path(scratch, str(n))) for n in range(repeats)
        ]
        seconds, rate = median(run.seconds for run in runs), summary(Path(scratch, "0"))["rate"]["per_second"]
    if title:
        row(title, f"{seconds:.1f}", f"{median(run.cpu_seconds for run in runs):.1f}", f"{rate:.3g}")
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        for source in (Path(folder), ROOT):
            timed("", source, ["run"], 1)
        header("Command", "Seconds", "CPU seconds", "Rate, /s")
        earlier = timed("0.1.0: `run --threads 2`", Path(folder), ["run", "--threads", 2], repeats)
    two = timed("`run --threads 2`", ROOT, ["run", "--threads", 2], repeats)
    one = timed("`run --threads 1`", ROOT, ["run", "--threads", 1], repeats)
    alone = timed("`rate --threads 2`", ROOT, ["rate", "--threads", 2], repeats)
    serial = 2 * two / one - 1
    print(f"\nAgainst 0.1.0: the demo {earlier / two:.1f}×, and a rate alone {earlier / alone:.1f}×.")
    print(f"Two cores give {one / two:.2f}× one, so {serial:.0%} of the time is serial.")
    print(f"By Amdahl's law, sixteen would give at most {1 / (serial + (1 - serial) / 16):.1f}×.")
