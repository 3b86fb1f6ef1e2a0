"""Where stages keep finished pieces of work, so that a run can resume."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError

FORMAT_VERSION = 1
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
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **{**record, "format_version": FORMAT_VERSION})


def read_record(path: Path) -> Record:
    """Read what `write_record` wrote."""
    try:
        with np.load(path, allow_pickle=False) as file:
            record = dict(file)
        version = int(record.pop("format_version"))
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable openmm-bridge file: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade openmm-bridge to read it.")
    return record


def as_text(value: Any) -> Array:
    """Hold JSON data in a record."""
    return np.array(json.dumps(value))


def from_text(array: Array) -> Any:
    return json.loads(str(array))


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
    """A store that keeps each record as a file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.npz").exists()

    def __getitem__(self, name: str) -> Record:
        return read_record(self.folder / f"{name}.npz")

    def __setitem__(self, name: str, record: Record) -> None:
        write_record(self.folder / f"{name}.npz", record)
