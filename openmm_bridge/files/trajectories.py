"""Writing paths as mdtraj's HDF5, with a table that says where each begins."""

import csv
import errno
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mdtraj
import numpy as np
import tables
from mdtraj.formats import HDF5TrajectoryFile
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.files.folder import SOLVATED
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.paths import StoredPaths
from openmm_bridge.store import FORMAT_VERSION, atomic

HDF5 = threading.RLock()  # the library serves one thread at a time


def _cell(box: Array | None, count: int) -> dict[str, Array]:
    if box is None:
        return {}
    cell = np.tile(mdtraj.utils.box_vectors_to_lengths_and_angles(*box), (count, 1))
    return {"cell_lengths": cell[:, :3], "cell_angles": cell[:, 3:]}


def _write_frames(path: Path, result: StoredPaths[Any], log_weights: Iterable[Array] | None) -> Array:
    """Stream the batches into a file, and return each path's number of frames."""
    counts: list[Array] = []
    with HDF5TrajectoryFile(str(path), "w", compression=None) as file:
        for batch in filter(len, result.batches()):
            if not counts:
                file.topology = mdtraj.Topology.from_openmm(result.transition.leading_topology(batch.x.shape[1]))
            file.write(batch.x, batch.time, velocities=batch.v, **_cell(result.transition.box, len(batch.time)))
            counts.append(batch.n_frames)
    with tables.open_file(path, "a") as file:
        file.root._v_attrs.format_version = np.int64(FORMAT_VERSION)
        if log_weights is not None:
            column = file.create_earray("/", "log_weight", tables.Float64Atom(), (0,))
            for values in log_weights:
                column.append(values)
    # HDF5 does not report a write that fails as the file closes, so read the end back.
    with tables.open_file(path) as file:
        if len(file.root.velocities) != sum(map(np.sum, counts)) or not file.root.velocities[-1].any():
            raise tables.HDF5ExtError("The file is incomplete.")
    return np.concatenate(counts)


def _write_pair(
    stem: Path, result: StoredPaths[Any], columns: Mapping[str, Array], log_weights: Iterable[Array] | None = None
) -> None:
    """Neither file replaces an earlier one until both are whole."""
    with atomic(stem.with_suffix(".csv")) as table, atomic(stem.with_suffix(".h5")) as frames:
        try:
            with HDF5:
                counts = _write_frames(frames, result, log_weights)
        except (tables.HDF5ExtError, tables.NoSuchNodeError) as error:
            raise OSError(errno.ENOSPC, "Writing failed; the disk may be full", str(stem.with_suffix(".h5"))) from error
        columns = {
            "path": np.arange(len(counts)),
            "first_frame": counts.cumsum() - counts,
            "n_frames": counts,
            **columns,
        }
        with table.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(columns)
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def write_paths(
    stem: Path, result: StoredPaths[Any], columns: Mapping[str, Array], log_weights: Iterable[Array] | None = None
) -> None:
    """Write `stem`.h5 and `stem`.csv. If those hold the solute alone, a second pair has the paths that are whole."""
    _write_pair(stem, result, columns, log_weights)
    system, solvated = result.transition, stem.with_name(stem.name + SOLVATED)
    is_cut = system.in_solvent and result.first_batch().x.shape[1] < system.system.getNumParticles()
    if is_cut and len((whole := result.with_solvent()).rows):
        _write_pair(solvated, whole, {"path": whole.rows} | {name: each[whole.rows] for name, each in columns.items()})
    else:
        for suffix in (".h5", ".csv"):
            solvated.with_suffix(suffix).unlink(missing_ok=True)


def write_structures(path: Path, system: MolecularSystem, frames: Array) -> None:
    """Write frames of the leading atoms, (frame, atom, 3) in nm, as the models of a PDB file."""
    topology = system.leading_topology(frames.shape[1])
    with atomic(path) as scratch, scratch.open("w") as file:
        app.PDBFile.writeHeader(topology, file)
        for index, x in enumerate(frames, 1):
            model = index if len(frames) > 1 else None
            app.PDBFile.writeModel(topology, x * unit.nanometer, file, model, keepIds=True)
        app.PDBFile.writeFooter(topology, file)
