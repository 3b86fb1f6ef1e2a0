"""Kills, full disks, threads and clusters change nothing in a result."""

import hashlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import mdtraj
import numpy as np
import pytest
from distributed import Client, LocalCluster
from toys import write_chain_job

import openmm_bridge as bridge

# Imports once, then forks a run for each line that it reads, so that a restart costs no start-up.
LAUNCHER = """
import os, sys
import torch._dynamo
from openmm_bridge import cli
from openmm_bridge.learning import trainer
from openmm_bridge.pipeline import stages as run
trainer.CHECKPOINT_SECONDS = 0
for line in sys.stdin:
    if not (child := os.fork()):
        sys.stdout = sys.stderr
        cli.main()
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def results(folder):
    frames = {name: mdtraj.load(folder / f"{name}.h5").xyz.tobytes() for name in ("controlled", "paths")}
    return {name: hashlib.sha256(x + (folder / f"{name}.csv").read_bytes()).hexdigest() for name, x in frames.items()}


def finished(folder):
    files = (path for path in folder.glob("work/**/*.npz") if path.name != "training.npz" and path.name[0] != ".")
    # A kill can leave a batch beside its stub, which is then written again.
    settled = (
        path for path in files if ".joined" not in path.name or not Path(str(path).replace(".joined", "")).exists()
    )
    return {path: path.stat().st_mtime_ns for path in settled}


def still_due(seen):
    """The files that must remain as they were: all but the batches that have handed their frames to controlled.h5."""
    return {path: stamp for path, stamp in seen.items() if not path.with_suffix(".joined.npz").exists()}.items()


def test_twenty_kills_over_all_stages(tmp_path):
    job, out, rng = write_chain_job(tmp_path), tmp_path / "killed", np.random.default_rng(0)
    job.write_text(
        job.read_text().replace("n_paths = 256", "n_paths = 2048").replace("n_paths = 300", "n_paths = 3000")
    )
    bridge.run(bridge.load_job(job), tmp_path / "unbroken")

    def written():
        stamps = {}
        for path in out.glob("work/**/[!.]*.npz"):
            with suppress(FileNotFoundError):  # a batch goes once controlled.h5 holds its frames
                stamps[path] = path.stat().st_mtime_ns
        return stamps

    def stage():
        return sum((out / name).exists() for name in ("control.npz", "controlled.csv"))

    # On one core the stages come one after another, so that each gets its kills.
    kills, seen, arguments = [0, 0, 0], {}, [sys.executable, "-c", LAUNCHER, "run", job, "--out", out, "--threads", "1"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as launcher:
        while sum(kills) < 21:
            before = written()
            print(file=launcher.stdin)
            child, deadline = int(launcher.stdout.readline()), time.monotonic() + 120
            # Seven kills a stage, each a random moment after the run has stored something new.
            while (written() == before or kills[stage()] == 7) and time.monotonic() < deadline:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.04))
            os.kill(child, signal.SIGKILL)
            assert int(launcher.stdout.readline()) == -signal.SIGKILL
            kills[stage()] += 1
            assert still_due(seen) <= finished(out).items()
            seen = finished(out)
        print(file=launcher.stdin)
        assert [launcher.stdout.readline() for _ in "ab"][1] == "0\n"
    assert min(kills) >= 5
    assert still_due(seen) <= finished(out).items()
    assert results(out) == results(tmp_path / "unbroken")
    assert not list(out.rglob(".partial*"))


@pytest.mark.parametrize("limit", [100_000, 6_000_000], ids=["in a batch", "in the joined file"])
def test_a_write_that_finds_no_room_spoils_nothing(chain_run, tmp_path, limit):
    out = shutil.copytree(chain_run, tmp_path / "run")
    arguments = [sys.executable, "-m", "openmm_bridge", "sample", out, "--paths", "512"]

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    failed = subprocess.run(arguments, preexec_fn=no_room, capture_output=True, text=True)
    assert (failed.returncode, "Traceback" in failed.stderr) == (2, False), failed.stderr
    assert results(out) == results(chain_run)
    assert not list(out.rglob(".partial*"))
    assert len(bridge.run(bridge.load_job(out), out, bridge.Request(controlled_paths=512)).controlled) == 512


def given_control(chain_run, out, workplace):
    bridge.run(bridge.load_job(chain_run), out, bridge.Request(control=chain_run / "control.npz"), workplace)
    return results(out)


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_do_not_change_the_paths(chain_run, tmp_path, threads):
    assert given_control(chain_run, tmp_path, bridge.Workplace(threads=threads)) == results(chain_run)


def test_the_rate_alone_is_that_of_the_whole_run_and_is_kept(command, chain_run, tmp_path):
    status, printed, _ = command("rate", chain_run / "job.toml", "--out", out := tmp_path / "run")
    assert (status, "Rate trans → cis" in printed, (out / "control.npz").exists()) == (0, True, False)
    before = finished(out)
    assert command("run", out)[0] == 0
    assert before.items() <= finished(out).items()
    assert results(out) == results(chain_run)


def test_a_rate_that_needs_a_control_trains_one(command, tmp_path):
    job = write_chain_job(tmp_path)
    text = job.read_text().replace("b = { torsion = [1, 2, 3, 4] }", "d = { distance = [0, 3] }")
    text = text.replace('a = ["150 deg", "-150 deg"]', 'd = ["0.37 nm", "0.5 nm"]')
    job.write_text(text.replace('a = ["-30 deg", "30 deg"]', 'd = ["0.1 nm", "0.275 nm"]'))
    assert command("rate", job, "--out", tmp_path / "run")[0] == 0
    assert (tmp_path / "run" / "control.npz").exists()


def test_a_cluster_that_loses_a_worker_gives_the_same_paths(chain_run, tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, local_directory=tmp_path / "dask") as cluster, Client(cluster) as client:
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            while not killed:
                for address, tasks in client.processing().items():
                    if tasks and not killed and (tmp_path / "run" / "control.npz").exists():
                        os.kill(pids[address], signal.SIGKILL)
                        killed.append(address)

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        with bridge.workers.connected(cluster.scheduler_address) as own:
            assert given_control(chain_run, tmp_path / "run", bridge.Workplace(client=own)) == results(chain_run)
        assert killed
