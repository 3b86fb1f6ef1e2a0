"""A store whose batches give up their frames once a joined .h5 file holds them, so that each frame is kept once."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tables

from openmm_bridge.errors import DamagedFileError
from openmm_bridge.store import FolderStore, Record

_NODES = {"paths/x": "coordinates", "paths/v": "velocities"}
_STUB = ".joined"  # ends the name of a batch without its frames


def _checksum(record: Record) -> list[int]:
    return [zlib.crc32(record[key].tobytes()) for key in _NODES]


class JoinedStore(FolderStore):
    """A batch whose frames are no longer in the file `joined`, bit for bit, counts as missing."""

    def __init__(self, folder: Path, joined: Path) -> None:
        super().__init__(folder)
        self.joined = joined

    def __contains__(self, name: str) -> bool:
        if super().__contains__(name):
            return True
        if not super().__contains__(name + _STUB):
            return False
        try:
            self._rejoined(name)
        except DamagedFileError:
            return False
        return True

    def __getitem__(self, name: str) -> Record:
        if self.path_of(name + _STUB).exists() and not super().__contains__(name):
            return self._rejoined(name)
        return super().__getitem__(name)

    def release(self, names: Sequence[str]) -> None:
        """Drop the frames of those batches that the joined file holds whole. It holds `names` end to end."""
        first = 0
        for name in names:
            record = self[name]
            count = len(record["paths/time"])
            stub = {key: value for key, value in record.items() if key not in _NODES}
            stub |= {"first_frame": np.array(first), "checksum": np.array(_checksum(record))}
            if self.path_of(name).exists() and _checksum(self._frames(first, count)) == _checksum(record):
                self[name + _STUB] = stub
                self.path_of(name).unlink()
            first += count

    def _frames(self, first: int, count: int) -> Record:
        try:
            with tables.open_file(self.joined) as file:
                return {key: file.root[node][first : first + count] for key, node in _NODES.items()}
        except (OSError, LookupError, ValueError, tables.HDF5ExtError) as error:
            raise DamagedFileError(f"{self.joined} cannot be read. Run the job again to rewrite it.") from error

    def _rejoined(self, name: str) -> Record:
        record = super().__getitem__(name + _STUB)
        record |= self._frames(int(record.pop("first_frame")), len(record["paths/time"]))
        if _checksum(record) != record.pop("checksum").tolist():
            raise DamagedFileError(f"{self.joined} has changed. Run the job again to rewrite it.")
        return record
