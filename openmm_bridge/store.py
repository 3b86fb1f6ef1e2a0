"""Where stages keep finished pieces of work, so that a run can resume."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.errors import DamagedFileError, InputError

FORMAT_VERSION = 2
Record = dict[str, Array]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once it is written whole, and is removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Write named arrays as a versioned .npz file, atomically and without pickles."""
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # This is np.savez, which can refuse pickles only from NumPy 2.2 on.
        for name, value in {**record, "format_version": FORMAT_VERSION}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


def read_record(path: Path) -> Record:
    """Read what `write_record` wrote."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            record = dict(archive)
        version = int(record.pop("format_version"))
    except MemoryError:
        raise
    except Exception as error:  # a garbled archive fails with exceptions of many types
        raise DamagedFileError(f"{path} is not a readable openmm-bridge file: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade openmm-bridge to read it.")
    record.pop("allow_pickle", None)  # version 1 holds this stray array if NumPy was older than 2.2
    return record


def is_whole(path: Path) -> bool:
    """Whether `path` holds a record that is not damaged."""
    if not path.exists():
        return False
    try:
        read_record(path)
    except DamagedFileError:
        return False
    return True


def as_text(value: Any) -> Array:
    """Hold JSON data in a record."""
    return np.array(json.dumps(value))


def from_text(array: Array) -> Any:
    return json.loads(str(array))


def digest(*parts: Any) -> str:
    """A short name for all that a stored piece of work depends on: records, and whatever else has a faithful repr."""
    whole = hashlib.sha256()
    for item in parts:
        arrays = item.items() if isinstance(item, dict) else [("", np.array(repr(item)))]
        for name, array in arrays:
            whole.update(name.encode() + np.asarray(array).tobytes())
    return whole.hexdigest()[:12]


def nest(prefix: str, record: Mapping[str, Any]) -> Record:
    """Put one record inside another; `part` takes it out."""
    return {f"{prefix}/{name}": np.asarray(value) for name, value in record.items()}


def part(prefix: str, record: Record) -> Record:
    return {name.removeprefix(f"{prefix}/"): value for name, value in record.items() if name.startswith(f"{prefix}/")}


class Store(Protocol):
    """Records by name. A plain dict is a store that lives in memory."""

    def __contains__(self, name: str, /) -> bool: ...
    def __getitem__(self, name: str, /) -> Record: ...
    def __setitem__(self, name: str, record: Record, /) -> None: ...


class FolderStore:
    """A store that keeps each record as a file. A damaged file counts as missing, so its work is done again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path_of(self, name: str) -> Path:
        return self.folder / f"{name}.npz"

    def __contains__(self, name: str) -> bool:
        return is_whole(self.path_of(name))

    def __getitem__(self, name: str) -> Record:
        return read_record(self.path_of(name))

    def __setitem__(self, name: str, record: Record) -> None:
        write_record(self.path_of(name), record)
