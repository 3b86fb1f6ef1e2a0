"""A run's paths as ordinary trajectory files, and as the inputs of other rate tools."""

import csv
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import mdtraj
import openmm

from openmm_bridge.errors import InputError
from openmm_bridge.files.capacity import Needs, check_fit
from openmm_bridge.files.export_deeptime import write_girsanov
from openmm_bridge.files.export_westpa import write_states
from openmm_bridge.files.folder import write_json
from openmm_bridge.files.formats import write_trajectory
from openmm_bridge.files.reading import PathFile, Row, SavedRun
from openmm_bridge.files.trajectories import write_structures

SUFFIXES = {"xtc": "xtc", "dcd": "dcd", "netcdf": "nc", "pdb": "pdb", "openpathsampling": "h5"}
FORMATS = (*SUFFIXES, "deeptime", "westpa")
_TIMELESS = ("dcd", "pdb")
_BYTES = {"xtc": 6, "pdb": 81, "openpathsampling": 24}  # of an atom in a frame, where it is not three floats
_FILE_BYTES = 8192


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path` once it is written whole. Nothing that exists is replaced."""
    if path.exists() and not (path.is_dir() and next(path.iterdir(), None) is None):
        raise InputError(f"{path} already exists, and is left as it is. Choose another --out.")
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as holder:
        scratch = Path(holder, "export")  # unlike its holder, it gets the user's usual permissions
        scratch.mkdir()
        yield scratch
        with suppress(FileNotFoundError):
            target.rmdir()  # Windows renames onto no folder, even an empty one. This fails if it has been filled.
        scratch.rename(target)


def _check_room(folder: Path, to: str, file: PathFile, rows: Iterable[Row]) -> None:
    size = sum(row["n_frames"] * file.n_atoms * _BYTES.get(to, 12) + _FILE_BYTES for row in rows)
    check_fit(Needs(memory=0, disk=size), folder)


def _write_path(path: Path, topology: mdtraj.Topology, file: PathFile, row: Row) -> None:
    x, time, cell = file.read("coordinates", row), file.read("time", row), file.cell(row)
    frames = mdtraj.Trajectory(x, topology, time, cell.get("cell_lengths"), cell.get("cell_angles"))
    write_trajectory(path, frames, file.read("velocities", row))


def _write_trajectories(folder: Path, run: SavedRun, file: PathFile, rows: Iterable[Row], to: str) -> dict[str, Any]:
    count, topology = 0, mdtraj.Topology.from_openmm(run.transition.leading_topology(file.n_atoms))
    with ExitStack() as stack:

        def table(name: str, *header: str) -> Any:
            writer = csv.writer(stack.enter_context((folder / name).open("w", newline="")))
            writer.writerow(header)
            return writer

        columns = [name for name in file.columns if name != "first_frame"]
        index = table("paths.csv", "file", *columns)
        times = table("times.csv", "path", "frame", "time_ps") if to in _TIMELESS else None
        for row in rows:
            name = f"path-{row['path']:06d}.{SUFFIXES[to]}"
            _check_room(folder, to, file, [row])  # again, since others may fill the disk meanwhile
            _write_path(folder / name, topology, file, row)
            index.writerow([name, *(row[column] for column in columns)])
            if times:
                times.writerows((row["path"], n, f"{t:.7g}") for n, t in enumerate(file.read("time", row)))
            count += 1
    if not count:
        raise InputError(f"None of the chosen controlled paths reaches {run.transition.end.name}.")
    return {"n_paths": count}


def export(
    folder: Path | str,
    to: str = "xtc",
    out: Path | str | None = None,
    *,
    controlled: bool = False,
    limit: int | None = None,
    solvated: bool = False,
) -> Path:
    """Write the paths of a run into a new folder, and return it.

    `to` is one of FORMATS. The paths are the exact ones unless `controlled`; deeptime always gets the controlled ones.
    `limit` takes that many, spread evenly through the run. In a box, `solvated` takes the paths that kept their
    solvent, as openpathsampling and westpa always do.
    """
    if to not in FORMATS:
        raise InputError(f"There is no format {to!r}. The formats are {', '.join(FORMATS)}.")
    if limit is not None and limit < 1:
        raise InputError(f"The limit must be at least 1 path, not {limit}.")
    run = SavedRun.open(folder)
    if not run.is_molecule:
        raise InputError(f"{run.path} is the run of an SDE, which has no atoms. Its paths are in bridges.npz.")
    kind = "controlled" if controlled or to == "deeptime" else "exact"
    step = run.summary.get("ensemble", {}).get("step")
    if kind == "exact" and step and to in ("openpathsampling", "westpa"):
        raise InputError(
            f"The exact paths of {run.path} go directly from {step[0]} to {step[1]}, which is only a part of its "
            f"transition. For {to}, export with --controlled."
        )
    target = run.path / "export" / f"{kind}-{to}{'-solvated' * solvated}" if out is None else Path(out)
    solvated = to in ("openpathsampling", "westpa") or (solvated and to != "deeptime")
    with run.paths(kind, solvated) as file, _new_folder(target) as scratch:
        transition = run.transition
        if to == "deeptime":
            about = write_girsanov(scratch, run, file, limit)
        elif to == "westpa":
            about = write_states(scratch, run, file, kind, limit)
        else:
            _check_room(scratch.parents[1], to, file, file.rows(limit))
            rows = (row for row in file.rows(limit) if to != "openpathsampling" or row.get("reactive", True))
            about = _write_trajectories(scratch, run, file, rows, to)
        if to != "deeptime":
            write_structures(scratch / "topology.pdb", transition, transition.structures[:1, : file.n_atoms])
        if to in ("openpathsampling", "westpa"):
            (scratch / "system.xml").write_text(openmm.XmlSerializer.serialize(transition.system), encoding="utf-8")
        about |= {"frame_steps": transition.frame_steps, **run.summary["job"]}
        write_json(scratch / "export.json", {"format": to, "paths": kind, **about})
    return target
