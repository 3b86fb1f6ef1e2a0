"""The command line and the run folder, as users meet them."""

import csv
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import mdtraj
import numpy as np
import psutil
import pytest
import torch
from filelock import FileLock
from mdtraj.formats import HDF5TrajectoryFile
from toys import QUICK, write_chain_job

import openmm_bridge as bridge
from openmm_bridge import progress
from openmm_bridge.control import training
from openmm_bridge.cores import allowed_cores
from openmm_bridge.kinetics import rounds
from openmm_bridge.pipeline import stages

EXACT_BATCHES = "work/ensemble-*/0*.npz"


@pytest.fixture
def copied_run(chain_run, tmp_path):
    return Path(shutil.copytree(chain_run, tmp_path / "copy"))


def table(path):
    with path.open(newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_files_agree_with_the_summary_when_read_with_mdtraj_alone(chain_run):
    summary = json.loads((chain_run / "summary.json").read_text())
    assert summary["format_version"] == 2
    assert set(summary["seconds"]) == {"train", "sample", "ensemble"}
    assert summary["rate"]["mfpt_ns"] * summary["rate"]["per_second"] == pytest.approx(
        1e9, rel=0.1
    )  # few bursts at 5 /ps
    for name, section in (("controlled", "controlled"), ("paths", "ensemble")):
        frames, rows = mdtraj.load(chain_run / f"{name}.h5"), table(chain_run / f"{name}.csv")
        torsion = np.abs(np.degrees(mdtraj.compute_dihedrals(frames, [[0, 1, 2, 3]])[:, 0]))
        assert len(rows) == summary[section]["n_paths"]
        assert sum(row["n_frames"] for row in rows) == len(frames)
        for row in rows:
            path = slice(int(row["first_frame"]), int(row["first_frame"] + row["n_frames"]))
            assert torsion[path][0] > 149.99
            assert (torsion[path].min() < 30) == row.get("reactive", True)
            assert frames.time[path][-1] == pytest.approx(row.get("duration_ps", 0.01 * (row["n_frames"] - 1)))
        with HDF5TrajectoryFile(chain_run / f"{name}.h5") as file:
            assert 14 * np.mean(file.read().velocities ** 2) == pytest.approx(2.494, rel=0.2)
    assert len({row["group"] for row in rows}) >= 16
    weights = np.exp([row["log_weight"] for row in table(chain_run / "controlled.csv") if row["reactive"]])
    assert summary["controlled"]["effective_sample_size"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert mdtraj.load(chain_run / "transition_states_0.pdb").n_frames > 1


def test_stage_by_stage_gives_the_files_of_one_run(command, chain_run, tmp_path):
    job, out = write_chain_job(tmp_path / "job"), tmp_path / "runs" / "chain"
    for stage, made, absent in (("train", "control.npz", "controlled.h5"), ("sample", "controlled.h5", "paths.h5")):
        assert command(stage, job)[0] == 0
        assert (out / made).exists()
        assert not (out / absent).exists()
    status, printed, _ = command("ensemble", out)
    assert status == 0
    assert "Rate trans → cis" in printed
    for name in ("controlled.csv", "paths.csv"):
        assert (out / name).read_bytes() == (chain_run / name).read_bytes()


def test_asking_for_more_extends_a_run_and_asking_for_less_drops_nothing(command, copied_run, monkeypatch):
    before = {name: table(copied_run / name) for name in ("controlled.csv", "paths.csv")}
    kept = {path: path.stat().st_mtime_ns for path in copied_run.glob("work/**/*.npz") if not path.match(EXACT_BATCHES)}
    earlier, computed = len(list(copied_run.glob(EXACT_BATCHES))), []
    monkeypatch.setattr(rounds, "run_batch", lambda *task, run=rounds.run_batch: computed.append(1) or run(*task))
    assert command("sample", copied_run, "--paths", 400)[0] == command("run", copied_run, "--paths", 1500)[0] == 0
    assert command("run", copied_run)[0] == 0
    assert table(copied_run / "controlled.csv")[:256] == before["controlled.csv"]
    assert len(table(copied_run / "controlled.csv")) == 400
    assert len(table(copied_run / "paths.csv")) >= 1500 > len(before["paths.csv"])
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert 0 < len(computed) == len(list(copied_run.glob(EXACT_BATCHES))) - earlier


def test_folders_that_are_not_this_runs_are_left_untouched(command, copied_run, tmp_path):
    other = write_chain_job(tmp_path / "other")
    other.write_text(other.read_text().replace("300 K", "310 K"))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "paths.csv").write_text("my own")
    before = snapshot(tmp_path)
    for arguments, message in [
        ((other, "--out", copied_run), "different job"),
        ((copied_run, "--seed", 5), "different seed"),
        (("double-well", "--out", copied_run), "different job"),
        ((other, "--out", tmp_path / "mine"), "paths.csv is in the way"),
    ]:
        status, _, error = command("run", *arguments)
        assert (status, message in error) == (2, True), error
    with FileLock(copied_run / ".lock"):
        status, _, error = command("run", copied_run)
    assert (status, "Another run is using" in error) == (2, True)
    assert snapshot(tmp_path) == before


def test_edits_to_the_saved_job_outlive_a_rerun_of_the_original(command, copied_run, tmp_path):
    edited = (copied_run / "job.toml").read_text() + "# my notes\n"
    (copied_run / "job.toml").write_text(edited)
    assert command("train", write_chain_job(tmp_path / "job"), "--out", copied_run)[0] == 0
    assert [path.read_text() for path in copied_run.glob("job-*.toml")] == [edited]


def test_a_failed_check_gives_status_3_and_no_rate(command, chain_run, tmp_path):
    job = write_chain_job(
        tmp_path, QUICK.replace("walkers = 64\ncycles = 60", "walkers = 16\ncycles = 24\nmax_batches = 4")
    )
    status, printed, error = command("run", job, "--out", "out", "--control", chain_run / "control.npz")
    assert (status, "Raise max_batches" in error, "Rate" in printed) == (3, True, False)
    assert "rate" not in json.loads(Path("out/summary.json").read_text())
    assert [path.name for path in Path("out").glob("*.h5")] == ["controlled.h5"]


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (("rounds", "round"), (), "unknown key round. Did you mean rounds"),
        (('"5 fs"', '"80 fs"'), (), "time step"),
        (("[training]", '[training]\ndevice = "abacus"'), (), "cannot use device"),
        (("", ""), ("--paths", 900_000_000), "GB"),
        (("", ""), ("--control", "missing.npz"), "missing.npz"),
        (("", ""), ("--start", "a.pdb"), "either a job"),
    ],
)
def test_bad_input_gives_one_message_and_the_mended_job_runs(command, tmp_path, change, arguments, message):
    job = write_chain_job(tmp_path)
    job.write_text(job.read_text().replace(*change))
    status, _, error = command("run", job, *arguments)
    (line,) = [line for line in error.splitlines() if line.startswith("Error: ")]
    assert (status, message in line) == (2, True), line
    mended = write_chain_job(tmp_path, "[training]\nrounds = 1\nequilibration = 4")
    status, _, error = command("train", mended)
    assert (status, "Training stalled" in error) == (3, True)  # one round is too few, and the run says so


def test_a_given_control_that_stalled_says_so(command, chain_run, tmp_path):
    job = write_chain_job(tmp_path)
    control = bridge.Control.load(chain_run / "control.npz", bridge.load_job(job).transition)
    replace(control, reviews=[review | {"hit_fraction": 0.1} for review in control.reviews]).save("stalled.npz")
    status, _, error = command("train", job, "--control", "stalled.npz")
    assert (status, "Training stalled" in error) == (3, True)


@pytest.mark.parametrize("file", ["controlled.h5", "paths.h5"])
def test_frames_are_stored_once(chain_run, file):
    with HDF5TrajectoryFile(chain_run / file) as file:
        frames = file.read()
    stored = [path.read_bytes() for path in chain_run.rglob("*") if path.is_file()]
    for node in (frames.coordinates, frames.velocities):
        assert sum(node[-1].tobytes() in content for content in stored) == 1


def test_damaged_files_are_made_again(command, chain_run, copied_run):
    batches = sorted(copied_run.glob("work/**/*.npz"))
    for path in (batches[0], batches[-3], *(copied_run / n for n in ("control.npz", "controlled.h5", "summary.json"))):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, error = command("report", copied_run)
    assert (status, "summary.json is damaged" in error, "Run the job again" in error) == (2, True, True)
    assert command("run", copied_run)[0] == 0
    for name in ("controlled.csv", "paths.csv"):
        assert (copied_run / name).read_bytes() == (chain_run / name).read_bytes()
    np.testing.assert_array_equal(*(mdtraj.load(run / "controlled.h5").xyz for run in (copied_run, chain_run)))
    assert json.loads((copied_run / "summary.json").read_text()).keys() >= {"training", "controlled", "rate"}


def test_a_log_shows_progress_as_it_is_made(capsys):
    with progress.shown_progress() as show:
        for done in range(1, 51):
            show("Training", done, 100, "90% hits")
        lines = capsys.readouterr().err.splitlines()
    assert [line.partition("] ")[2] for line in lines] == [
        f"Training: {done} of 100; 90% hits" for done in (1, 10, 20, 30, 40, 50)
    ]
    slow = progress.LogLines(clock=itertools.count(0, 40).__next__)
    for done in range(5):
        slow("Exact ensemble", done, 1000, "")
    assert [line[:9] for line in capsys.readouterr().err.splitlines()] == ["[0:00:40]", "[0:02:00]", "[0:03:20]"]


def test_threads_limit_every_stage_and_the_libraries(command, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def report_limits(*arguments):
        raise bridge.InputError(f"{allowed_cores()} and {os.environ['OPENMM_CPU_THREADS']}")

    monkeypatch.setattr(stages, "_run_molecule", report_limits)
    assert "1 and 1" in command("run", "alanine-dipeptide", "--threads", 1)[2]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_memory_check_knows_the_limit_of_the_process(command, tmp_path):
    job = write_chain_job(tmp_path, 'horizon = "500 ps"\n[training]\npaths = 32')  # about 1.2 GB
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, before[1]))
    try:
        status, _, error = command("train", job)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert (status, "needs about 1.2 GB of memory" in error, "`ulimit -v` allows" in error) == (2, True, True), error


def test_the_memory_check_is_repeated_for_the_horizon_that_training_chooses(command, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_horizon", lambda *arguments: 1e7)
    status, _, error = command("train", write_chain_job(tmp_path, "[training]\npaths = 8\nequilibration = 4"))
    assert (status, "GB of memory" in error) == (2, True), error


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_memory_that_runs_out_later_gives_one_message(command, monkeypatch, allocate):
    monkeypatch.setattr(stages, "run", lambda *arguments: allocate(2**55))
    status, _, error = command("run", "double-well")
    assert (status, "Memory ran out" in error) == (2, True), error


def test_a_file_from_a_later_release_is_refused(command, copied_run):
    manifest = copied_run / "run.json"
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 3'))
    status, _, error = command("run", copied_run)
    assert (status, "upgrade" in error) == (2, True)


def test_check_and_systems(command):
    printed = command("check", "alanine-dipeptide")[1]
    assert "Engine: batched" in printed
    assert "Estimated time" in printed
    assert "Estimated time" in command("check", "double-well")[1]
    assert {"proline", "double-well"} <= {line.split()[0] for line in command("systems")[1].splitlines()}
    assert not Path("runs").exists()


def test_help_imports_no_heavy_library():
    code = "import sys, openmm_bridge.cli; print({'numpy', 'torch', 'openmm', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


def test_check_runs_where_no_folder_is_writable_for_numba():
    script = """
import sys
from numba.core import caching

def refuse(self):
    raise PermissionError("read-only")

for locator in vars(caching).values():
    if hasattr(locator, "ensure_cache_path"):
        locator.ensure_cache_path = refuse
from openmm_bridge.cli import main
sys.argv[1:] = ["check", "furfural"]
main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "Engine: batched" in done.stdout) == (0, True), done.stderr
