"""Writing one path as a trajectory file, under any name, and never cut short without an error."""

from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

import mdtraj
from mdtraj.formats import HDF5TrajectoryFile
from scipy.io import netcdf_file

from openmm_bridge.arrays import Array

_ANGSTROMS = 10  # in a nanometer


@contextmanager
def _ascii_name(path: Path) -> Iterator[str]:
    """A name for the XTC and DCD writers, which take only ASCII."""
    if str(path).isascii():  # all threads share the working folder, so it is changed only if it must be
        yield str(path)
    else:
        with chdir(path.parent):
            yield path.name


def _write_xtc(path: Path, frames: mdtraj.Trajectory) -> int:
    """Returns how many frames can be read back."""
    with _ascii_name(path) as name:
        frames.save_xtc(name)
        return len(mdtraj.load_xtc(name, top=frames.topology))


def _write_dcd(path: Path, frames: mdtraj.Trajectory) -> int:
    with _ascii_name(path) as name:
        frames.save_dcd(name)
        return len(mdtraj.load_dcd(name, top=frames.topology))


def _write_netcdf(path: Path, frames: mdtraj.Trajectory) -> None:
    """Amber's convention, through SciPy. The NetCDF library, which mdtraj uses, crashes when a write fails."""
    with path.open("wb") as stream, netcdf_file(stream, "w", version=2) as file:

        def add(name: str, kind: str, dimensions: tuple[str, ...], values: object, units: str | None = None) -> None:
            variable = file.createVariable(name, kind, dimensions)
            variable[:] = values
            if units:
                variable.units = units

        file.Conventions, file.ConventionVersion = "AMBER", "1.0"
        file.program, file.programVersion = "openmm-bridge", version("openmm-bridge")
        for name, size in {"frame": None, "spatial": 3, "atom": frames.n_atoms}.items():
            file.createDimension(name, size)
        add("spatial", "c", ("spatial",), list("xyz"))
        add("time", "f", ("frame",), frames.time, "picosecond")
        add("coordinates", "f", ("frame", "atom", "spatial"), _ANGSTROMS * frames.xyz, "angstrom")
        if frames.unitcell_lengths is not None:
            for name, size in {"cell_spatial": 3, "cell_angular": 3, "label": 5}.items():
                file.createDimension(name, size)
            add("cell_spatial", "c", ("cell_spatial",), list("abc"))
            add("cell_angular", "c", ("cell_angular", "label"), [list("alpha"), list("beta "), list("gamma")])
            add("cell_lengths", "d", ("frame", "cell_spatial"), _ANGSTROMS * frames.unitcell_lengths, "angstrom")
            add("cell_angles", "d", ("frame", "cell_angular"), frames.unitcell_angles, "degree")


def _write_hdf5(path: Path, frames: mdtraj.Trajectory, velocities: Array) -> int:
    with HDF5TrajectoryFile(str(path), "w", compression=None) as file:
        file.topology = frames.topology
        file.write(frames.xyz, frames.time, frames.unitcell_lengths, frames.unitcell_angles, velocities)
    with HDF5TrajectoryFile(str(path)) as file:
        return int(file.read().velocities.any(axis=(1, 2)).sum())


def write_trajectory(path: Path, frames: mdtraj.Trajectory, velocities: Array) -> None:
    """Write the format that the suffix names. Only .h5 keeps the velocities."""
    if path.suffix == ".nc":
        return _write_netcdf(path, frames)
    if path.suffix == ".pdb":
        return frames.save_pdb(str(path))
    # The compiled writers report a failed write in many ways, and not at all if it comes as the file closes.
    writers: dict[str, Callable[[Path, mdtraj.Trajectory], int]] = {
        ".xtc": _write_xtc,
        ".dcd": _write_dcd,
        ".h5": partial(_write_hdf5, velocities=velocities),
    }
    failure = OSError(f"Writing {path.name} failed; the disk may be full, or a quota reached")
    try:
        written = writers[path.suffix](path, frames)
    except (OSError, RuntimeError, TypeError, ValueError, LookupError) as error:
        raise failure from error
    if written != len(frames):
        raise failure
