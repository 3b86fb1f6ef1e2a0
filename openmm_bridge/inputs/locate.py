"""Finding and reading a job file, with no heavy imports."""

import tomllib
from pathlib import Path
from typing import Any

from openmm_bridge.errors import InputError


def shipped_jobs() -> dict[str, Path]:
    """The job file of each shipped system. They lie inside an installed package, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "systems" if (package / "systems").is_dir() else package.parent / "systems"
    return {path.parent.name: path for path in sorted(folder.glob("*/job.toml"))}


def find_job(name_or_path: str | Path) -> Path:
    """The job file meant by a path, a shipped system's name, or a folder that holds a job.toml, in that order."""
    path, shipped = Path(name_or_path), shipped_jobs()
    if path.is_file():
        return path
    if str(name_or_path) in shipped:
        return shipped[str(name_or_path)]
    if (path / "job.toml").is_file():
        return path / "job.toml"
    raise InputError(f"There is no job file or shipped system {name_or_path}. Shipped: {', '.join(shipped)}.")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}): save it as plain UTF-8.") from error


def read_table(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text and numbers with units go in quotes, as in "300 K".'
        ) from error
