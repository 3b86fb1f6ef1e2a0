"""Exported trajectories, read back with mdtraj, and what an export refuses."""

import csv
import json
import resource
import shutil
from pathlib import Path
from types import SimpleNamespace

import mdtraj
import numpy as np
import pytest
from typer.testing import CliRunner

from openmm_bridge import InputError, NotConvergedError
from openmm_bridge.cli import app
from openmm_bridge.files.export import FORMATS, export
from openmm_bridge.files.formats import write_trajectory


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def run(chain_run, tmp_path):
    return shutil.copytree(chain_run, tmp_path / "run", ignore=shutil.ignore_patterns("work"))


@pytest.mark.parametrize("stem", ["paths", "controlled"])
@pytest.mark.parametrize(("to", "tolerance"), [("xtc", 5.1e-4), ("dcd", 1e-6), ("netcdf", 1e-6), ("pdb", 5.1e-5)])
def test_each_file_is_one_path_with_its_times(chain_run, tmp_path, stem, to, tolerance):
    out = export(chain_run, to, tmp_path / "out", controlled=stem == "controlled", limit=3)
    whole, sources = mdtraj.load(chain_run / f"{stem}.h5"), table(chain_run / f"{stem}.csv")
    rows = table(out / "paths.csv")
    assert [row["file"] for row in rows] == sorted(file.name for file in out.glob("path-*"))
    assert len(rows) == 3
    for row in rows:
        source = sources[int(row["path"])]
        first = int(source.pop("first_frame"))
        assert row == source | {"file": row["file"]}
        expected, path = (
            whole[first : first + int(row["n_frames"])],
            mdtraj.load(out / row["file"], top=out / "topology.pdb"),
        )
        np.testing.assert_allclose(path.xyz, expected.xyz, atol=tolerance)
        time = path.time
        if to in ("dcd", "pdb"):
            time = [float(line["time_ps"]) for line in table(out / "times.csv") if line["path"] == row["path"]]
        np.testing.assert_allclose(time, expected.time, atol=1e-6)


def test_the_command_exports_every_path_into_the_run_folder(run):
    result = CliRunner().invoke(app, ["export", str(run), "--controlled"])
    out = run / "export" / "controlled-xtc"
    assert str(out) in result.output
    assert len(list(out.glob("*.xtc"))) == len(table(run / "controlled.csv"))
    assert json.loads((out / "export.json").read_text())["format_version"] == 2


def test_the_commands_help_names_every_format():
    text = CliRunner().invoke(app, ["export", "--help"]).output
    assert all(name in text for name in FORMATS)


@pytest.mark.parametrize("target", ["mine", "mine/paths.csv"])
def test_a_users_files_are_never_replaced(chain_run, tmp_path, target):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/paths.csv").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        export(chain_run, "xtc", tmp_path / target)
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "mine", tmp_path / "mine/paths.csv"]
    assert (tmp_path / "mine/paths.csv").read_text() == "mine"


def test_an_interrupted_export_leaves_nothing(chain_run, tmp_path, monkeypatch):
    save = mdtraj.Trajectory.save_pdb

    def interrupted(trajectory, name):
        if list(tmp_path.rglob("*.pdb")):
            raise KeyboardInterrupt
        save(trajectory, name)

    monkeypatch.setattr(mdtraj.Trajectory, "save_pdb", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(chain_run, "pdb", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("free", [[1e5], [1e12, 1e12, 0]], ids=["from the start", "midway"])
def test_a_disk_without_room_is_refused_with_the_figures(chain_run, tmp_path, monkeypatch, free):
    readings = iter(free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=next(readings)))
    with pytest.raises(InputError, match="MB of disk, and 0 MB is free"):
        export(chain_run, "netcdf", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_full_strength_control_is_refused_for_deeptime(chain_run, tmp_path):
    with pytest.raises(NotConvergedError, match="too uneven"):
        export(chain_run, "deeptime", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_paths_that_the_summary_does_not_vouch_for_are_refused(run):
    summary = json.loads((run / "summary.json").read_text())
    del summary["ensemble"], summary["rate"]
    summary["problems"]["ensemble"] = ["Groups disagree."]
    (run / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=r"no exact paths\. Groups disagree"):
        export(run)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("paths.csv", lambda content: b"".join(content.splitlines(True)[:-1]), "does not match"),
        ("paths.csv", lambda content: b"", "damaged"),
        ("paths.h5", lambda content: content[:3000], "cannot be read"),
        ("job.toml", lambda content: content.replace(b"300 K", b"310 K"), "no longer the job"),
        ("summary.json", lambda content: content.replace(b'"format_version": 2', b'"format_version": 9'), "upgrade"),
    ],
)
def test_a_changed_folder_is_refused(run, name, change, message):
    (run / name).write_bytes(change((run / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        export(run)


def test_bad_arguments_are_named(chain_run, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        export(tmp_path)
    with pytest.raises(InputError, match="The formats are xtc"):
        export(chain_run, "trr")
    with pytest.raises(InputError, match="at least 1"):
        export(chain_run, limit=0)


@pytest.mark.parametrize("to", ["xtc", "dcd", "netcdf", "pdb", "openpathsampling"])
def test_folders_may_have_any_letters_in_their_names(run, tmp_path, to):
    out = export(run.rename(tmp_path / "Läufe 走"), to, limit=1).rename(tmp_path / "plain")
    (row,) = table(out / "paths.csv")
    options = {} if to == "openpathsampling" else {"top": out / "topology.pdb"}
    assert len(mdtraj.load(out / row["file"], **options)) == int(row["n_frames"])


@pytest.fixture
def boxed(chain_run):
    frames = mdtraj.load(chain_run / "paths.h5")[:300]
    frames.unitcell_lengths = np.tile([2.0, 3.0, 4.0], (len(frames), 1))
    frames.unitcell_angles = np.tile([70.0, 80.0, 85.0], (len(frames), 1))
    return frames


@pytest.mark.parametrize("suffix", [".xtc", ".dcd", ".nc", ".h5"])
def test_a_periodic_box_is_kept(boxed, tmp_path, suffix):
    write_trajectory(path := tmp_path / f"path{suffix}", boxed, boxed.xyz)
    found = mdtraj.load(path, **({} if suffix == ".h5" else {"top": boxed.topology}))
    np.testing.assert_allclose(found.unitcell_vectors, boxed.unitcell_vectors, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".xtc", ".dcd", ".nc", ".pdb", ".h5"])
@pytest.mark.parametrize("share", [0.5, 0.999], ids=["midway", "as it closes"])
def test_a_write_that_meets_a_quota_raises(boxed, tmp_path, suffix, share):
    write_trajectory(whole := tmp_path / f"whole{suffix}", boxed, boxed.xyz)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * whole.stat().st_size), before[1]))
        try:
            write_trajectory(tmp_path / f"cut{suffix}", boxed, boxed.xyz)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_an_empty_folder_is_filled_where_renaming_onto_it_is_refused(chain_run, tmp_path, monkeypatch):
    rename = Path.rename

    def as_on_windows(path, target):
        if target.exists():
            raise FileExistsError(target)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    assert (export(chain_run, "xtc", tmp_path, limit=1) / "paths.csv").exists()
