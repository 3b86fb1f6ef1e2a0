"""Time and memory against the number of paths, and each quick command: python benchmarks/scaling.py RUN_FOLDER

The folder must hold a finished run of a molecule. Its job and its control are used, and it is not changed.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from measure import command, header, row, summary

run = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as scratch:
    out = Path(scratch, "out")
    header("Command", "Seconds", "CPU seconds", "GB", "Independent exact paths per CPU-second")
    for stage, count in [("sample", 1024), ("sample", 10240), ("ensemble", 4000), ("ensemble", 40000)]:
        used = command(stage, run, "--control", run / "control.npz", "--out", out, "--paths", count)
        worth = summary(out).get("ensemble", {}).get("effective_sample_size")
        speed = f"{worth / used.cpu_seconds:.0f}" if worth else ""
        row(
            f"`{stage} --paths {count}`",
            f"{used.seconds:.1f}",
            f"{used.cpu_seconds:.1f}",
            f"{used.gigabytes:.2f}",
            speed,
        )
        shutil.rmtree(out)
    shutil.copytree(run, out)
    for words in (
        ["--help"],
        ["check", out],
        ["report", out],
        ["export", out],
        ["run", out],
        ["run", out, "--paths", 10**9],
    ):
        used = command(*words)
        name = " ".join("DIR" if word == out else str(word) for word in words)
        row(f"`{name}`", f"{used.seconds:.2f}", f"{used.cpu_seconds:.1f}", f"{used.gigabytes:.2f}", "")
