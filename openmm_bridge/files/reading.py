"""Reading a run folder back, a path at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mdtraj
import numpy as np
import tables

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.files.folder import MANIFEST, NETWORK, SLOWEST, SOLVATED, SUMMARY, RunFolder, read_json
from openmm_bridge.store import FORMAT_VERSION

if TYPE_CHECKING:
    from openmm_bridge.transition import Transition

Row = dict[str, Any]  # of paths.csv or controlled.csv
_KINDS = {  # the stem of the files, the section of the summary and the stage
    "exact": ("paths", "ensemble", "ensemble"),
    "controlled": ("controlled", "controlled", "sample"),
    "network": (f"{NETWORK}/paths", "network", "network"),
}


def spread(total: int, count: int) -> Array:
    """At most `count` indices below `total`, evenly spaced from the first to the last."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int)


def crossing(transition: "Transition", values: Array) -> slice:
    """The frames from the last in the start state to the first in the end state, or to the end of a failed path."""
    in_start, in_end = (np.flatnonzero(region.contains(values)) for region in transition.regions)
    last = in_end[0] if len(in_end) else len(values) - 1
    return slice(int(in_start[in_start <= last].max(initial=0)), int(last) + 1)


class PathFile:
    """An open .h5 file of paths, with its table."""

    def __init__(self, file: tables.File, table: Path) -> None:
        self._root, self._table = file.root, table
        self.n_atoms = int(file.root.coordinates.shape[1])
        with table.open() as lines:
            self.columns = next(lines, "").strip().split(",")
            self._count, last = max(enumerate(lines, 1), default=(0, ""))
        row = self._row(last)
        if row["first_frame"] + row["n_frames"] != len(file.root.coordinates):
            raise InputError(f"{table} does not match its .h5 file. Run the job again to rewrite both.")

    def __len__(self) -> int:
        return self._count

    def _row(self, line: str) -> Row:
        try:
            row = dict(zip(self.columns, json.loads(f"[{line}]"), strict=True))  # keeps integers as integers
            return row | {name: int(row[name]) for name in ("path", "first_frame", "n_frames")}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._table} is damaged. Run the job again to rewrite it.") from error

    def rows(self, limit: int | None = None) -> Iterator[Row]:
        """Every row of the table, or `limit` of them spread evenly through it."""
        chosen = None if limit is None or limit >= len(self) else set(spread(len(self), limit).tolist())
        with self._table.open() as lines:
            next(lines)
            yield from (self._row(line) for index, line in enumerate(lines) if chosen is None or index in chosen)

    def read(self, node: str, row: Row, n_atoms: int | None = None) -> Array:
        """One path's coordinates, velocities, time or log_weight. `n_atoms` keeps that many leading atoms."""
        frames = slice(row["first_frame"], row["first_frame"] + row["n_frames"])
        return self._root[node][frames] if n_atoms is None else self._root[node][frames, :n_atoms]

    def cell(self, row: Row) -> dict[str, Array]:
        """One path's cell_lengths and cell_angles, if the system is periodic."""
        return {node: self.read(node, row) for node in ("cell_lengths", "cell_angles") if node in self._root}


@dataclass(frozen=True)
class SavedRun:
    """A folder in which at least one stage has finished. Its summary decides which files count as results."""

    path: Path
    summary: dict[str, Any]

    @classmethod
    def open(cls, folder: Path | str) -> "SavedRun":
        path = Path(folder)
        if not (path / SUMMARY).is_file():
            started = (path / MANIFEST).is_file()
            raise InputError(f"No stage has finished in {path} yet." if started else f"{path} is not a run folder.")
        return cls(path, read_json(path / SUMMARY))

    @property
    def is_molecule(self) -> bool:
        return "job" in self.summary

    @cached_property
    def transition(self) -> "Transition":
        """The run's own question, or the slowest process of its network, rebuilt from the job that the folder holds."""
        from openmm_bridge.inputs.job import load_job

        manifest = read_json(self.path / MANIFEST)
        source, fingerprint = RunFolder(self.path).job, manifest["identity"]["job"]
        if SLOWEST in manifest["requests"]:
            source, fingerprint = self.path / SLOWEST / "job.toml", manifest["requests"][SLOWEST]
        if not source.is_file():
            raise InputError(f"{source} is missing. Run the job again to restore it.")
        transition = load_job(source).as_run(fingerprint).transition
        if transition.fingerprint() != fingerprint:
            raise InputError(f"{source} is no longer the job that was run there. Undo the changes to it.")
        return transition

    @cached_property
    def topology(self) -> mdtraj.Topology:
        return mdtraj.Topology.from_openmm(self.transition.topology)

    def has(self, kind: str) -> bool:
        """Whether the run has "exact", "controlled" or "network" paths."""
        return _KINDS[kind][1] in self.summary

    @contextmanager
    def paths(self, kind: str, solvated: bool = False) -> Iterator[PathFile]:
        """Open one kind of a molecule's paths, or those of them that hold every atom."""
        stem, _, stage = _KINDS[kind]
        stem += SOLVATED * (solvated and (self.path / f"{stem}{SOLVATED}.csv").exists())
        if not self.has(kind):
            reason = " ".join(self.summary["problems"].get(stage, [])) or f"Run `openmm-bridge {stage}` on it first."
            raise InputError(f"{self.path} has no {kind} paths. {reason}")
        frames, table = self.path / f"{stem}.h5", self.path / f"{stem}.csv"
        try:
            table.stat()
            file = tables.open_file(frames)
        except (OSError, tables.HDF5ExtError) as error:
            raise InputError(f"{frames} or its table cannot be read. Run the job again to rewrite both.") from error
        with file:
            if (version := getattr(file.root._v_attrs, "format_version", 1)) > FORMAT_VERSION:
                raise InputError(f"{frames} has format version {version}; upgrade openmm-bridge to read it.")
            paths = PathFile(file, table)
            if solvated and paths.n_atoms < self.transition.system.getNumParticles():
                raise InputError(f"No {kind} path of {self.path} has its solvent. Run it again with --keep-solvent.")
            yield paths
