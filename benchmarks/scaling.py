"""Time and memory against the number of paths, and each command and function: python benchmarks/scaling.py RUN_FOLDER

The folder must hold a finished run of a molecule. Its job and its control are used, and it is not changed.
"""

import shutil
import sys
import tempfile
import time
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

    # Imported last, so that this process is small while the commands' memory is measured.
    from openmm import Platform, app

    import openmm_bridge as bridge

    def timed(name, function, *arguments):
        began = time.monotonic()
        result = function(*arguments)
        row(f"`{name}`", f"{time.monotonic() - began:.3f}")
        return result

    print()
    header("Function", "Seconds")
    job = timed("load_job", bridge.load_job, out)
    transition, ensemble = job.transition, timed("run, on a finished folder", bridge.run, job, out).ensemble
    control = timed("Control.load", bridge.Control.load, out / "control.npz", transition)
    timed("sample, 256 paths", bridge.sample, transition, control, 256)
    timed(f"Ensemble.to_mdtraj, {len(ensemble)} paths", ensemble.to_mdtraj)
    frames = timed("Ensemble.paths", ensemble.paths).x
    timed(f"Ensemble.committor, {len(frames)} frames", ensemble.committor, frames)
    timed("Ensemble.transition_states", ensemble.transition_states)
    timed("write_report", bridge.write_report, out)
    integrator = bridge.ControlledLangevinIntegrator(control)
    simulation = app.Simulation(
        transition.topology, transition.system, integrator, Platform.getPlatformByName("Reference")
    )
    simulation.context.setPositions(transition.start.positions)
    simulation.step(1)
    timed("ControlledLangevinIntegrator, 800 steps", simulation.step, 800)
