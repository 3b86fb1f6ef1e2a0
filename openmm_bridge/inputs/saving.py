"""Writing a job into a folder together with the files that it needs."""

import io
import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.locate import stem_of
from openmm_bridge.store import atomic

HEADER = "# Written by openmm-bridge, with every default spelled out. Edit it and run it like any other job file.\n"


@dataclass(frozen=True)
class InputFile:
    """Stands for a file's name in a job's table, until the folder is known."""

    path: Path
    content: bytes

    @classmethod
    def read(cls, path: Path) -> "InputFile":
        try:
            return cls(path, path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    def place(self, folder: Path) -> str:
        """The name of this content within `folder`, writing a copy if need be. No other file is replaced."""
        stem = stem_of(self.path)
        suffix = self.path.name.removeprefix(stem)
        copies = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        target = next(path for name in copies if not (path := folder / "inputs" / name).exists() or self._is(path))
        if not target.exists():
            with atomic(target) as scratch:
                scratch.write_bytes(self.content)
        return target.relative_to(folder).as_posix()

    def _is(self, path: Path) -> bool:
        return path.is_file() and path.read_bytes() == self.content


def structure_text(topology: app.Topology, x: Array, writer: Any = app.PDBFile) -> str:
    """A PDB or PDBx file of positions in nm. It has no date, so it is the same whenever it is made."""
    text = io.StringIO()
    writer.writeFile(topology, x * unit.nanometer, text, keepIds=True)
    return "".join(line for line in text.getvalue().splitlines(True) if "CREATED WITH OPENMM" not in line.upper())


def _placed(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _placed(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_placed(item, folder) for item in value]
    return value.place(folder) if isinstance(value, InputFile) else value


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_pair(key, item) for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"x": value}).removeprefix("x = ").removesuffix("\n")


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _pair(name: str, value: Any) -> str:
    return f"{_key(name)} = {_inline(value)}"


def _sections(table: dict[str, Any]) -> Iterator[str]:
    """One line a key, as people write jobs; tomli_w alone would give every atom and range end a line."""
    for name, keys in table.items():
        parts = {f"states.{_key(state)}": part for state, part in keys.items()} if name == "states" else {name: keys}
        for title, part in parts.items():
            yield "\n".join([f"\n[{title}]", *(_pair(key, value) for key, value in part.items()), ""])


def save_job(table: dict[str, Any], folder: Path, source: Path | None) -> Path:
    """Write `folder`/job.toml and return its path. If that is the job's own source, it stays as the user left it."""
    target = folder / "job.toml"
    is_source = source is not None and target.exists() and target.resolve() == source.resolve()
    if target.exists() and not is_source and not target.read_bytes().startswith(HEADER.encode()):
        raise InputError(f"{target} is another job, and would be overwritten: choose another folder.")
    table = _placed(table, folder)
    if is_source:
        if tomllib.loads(target.read_text(encoding="utf-8-sig")) == table:
            return target
        target = folder / "job.resolved.toml"
    with atomic(target) as scratch:
        scratch.write_text(HEADER + "".join(_sections(table)), encoding="utf-8", newline="\n")
    return target
