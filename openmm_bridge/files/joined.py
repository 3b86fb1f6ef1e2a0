"""A store whose batches give up their frames once a joined .h5 file holds them, so that each frame is kept once.

What is left of such a batch is a stub: its other arrays, the frames that the file does not hold, and a checksum.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import tables

from openmm_bridge.arrays import Array
from openmm_bridge.errors import DamagedFileError
from openmm_bridge.files.trajectories import HDF5
from openmm_bridge.store import FolderStore, Record

_NODES = {"paths/x": "coordinates", "paths/v": "velocities"}
_STUB = ".joined"  # ends the name of a stub


def _checksum(record: Record) -> list[int]:
    return [zlib.crc32(record[key].tobytes()) for key in _NODES]


class JoinedStore(FolderStore):
    """Its joined files lie beside its folder. A batch whose frames are not there bit for bit counts as missing."""

    def __contains__(self, name: str) -> bool:
        if super().__contains__(name):
            return True
        if not super().__contains__(name + _STUB):
            return False
        try:
            self._rejoined(super().__getitem__(name + _STUB))
        except DamagedFileError:
            return False
        return True

    def __getitem__(self, name: str) -> Record:
        if self.path_of(name + _STUB).exists() and not super().__contains__(name):
            return self._rejoined(super().__getitem__(name + _STUB))
        return super().__getitem__(name)

    @contextmanager
    def joining(self, file: str, selection: Mapping[str, Array]) -> Iterator[None]:
        """Surround the writing of `file`, which will hold the selected paths of the named batches end to end."""
        held = {name: np.repeat(chosen, self[name]["paths/n_frames"]) for name, chosen in selection.items()}
        firsts = dict(zip(held, np.cumsum([0, *(frames.sum() for frames in held.values())]), strict=False))
        for path in self.folder.glob(f"**/[!.]*{_STUB}.npz"):
            name = path.relative_to(self.folder).as_posix().removesuffix(f"{_STUB}.npz")
            with suppress(DamagedFileError):  # such a batch is lost already, and will be computed again
                stub = super().__getitem__(name + _STUB)
                stays = name in held and stub["first_frame"] == firsts[name] and (stub["held"] == held[name]).all()
                if stub["file"] == file and not stays:
                    self[name] = self[name]
                    path.unlink()
        yield
        for name in (name for name in held if self.path_of(name).exists()):
            record = self[name]
            stub = record | {key: record[key][~held[name]] for key in _NODES}
            stub |= {"file": np.array(file), "first_frame": firsts[name], "held": held[name]}
            stub["checksum"] = np.array(_checksum(record))
            self._rejoined(stub)  # raises unless the file holds the frames
            self[name + _STUB] = stub
            self.path_of(name).unlink()

    def _frames(self, path: Path, first: int, count: int) -> Record:
        try:
            with HDF5, tables.open_file(path) as file:
                return {key: file.root[node][first : first + count] for key, node in _NODES.items()}
        except (OSError, LookupError, ValueError, tables.HDF5ExtError) as error:
            raise DamagedFileError(f"{path} cannot be read. Run the job again to rewrite it.") from error

    def _rejoined(self, stub: Record) -> Record:
        record = dict(stub)
        path, held = self.folder.parent / Path(str(record.pop("file"))).name, record.pop("held")
        changed = DamagedFileError(f"{path} has changed. Run the job again to rewrite it.")
        for key, frames in self._frames(path, int(record.pop("first_frame")), int(held.sum())).items():
            if frames.shape != (held.sum(), *stub[key].shape[1:]):
                raise changed
            record[key] = np.empty((len(held), *frames.shape[1:]), stub[key].dtype)
            record[key][held], record[key][~held] = frames, stub[key]
        if _checksum(record) != record.pop("checksum").tolist():
            raise changed
        return record
