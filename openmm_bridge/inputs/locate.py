"""Finding and reading a job file, with no heavy imports."""

import tomllib
from pathlib import Path
from typing import Any

from openmm_bridge.errors import InputError

MAX_DEPTH = 16
MAX_INTEGER = 10**100  # a product of three still fits a float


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


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} nests tables or lists more than {MAX_DEPTH} deep, which no job needs.")


def _check_sizes(value: Any, keys: tuple[str, ...], depth: int, path: Path) -> None:
    """Refuse what TOML can spell, but later code could neither walk through nor turn into a float."""
    if depth > MAX_DEPTH:
        raise _too_deep(path)
    if isinstance(value, dict):
        for key, item in value.items():
            _check_sizes(item, (*keys, key), depth + 1, path)
    elif isinstance(value, list):
        for item in value:
            _check_sizes(item, keys, depth + 1, path)
    elif isinstance(value, int) and abs(value) > MAX_INTEGER:
        raise InputError(f"{path}: {'.'.join(keys)} holds a number that is too large.")


def read_table(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text and numbers with units go in quotes, as in "300 K".'
        ) from error
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:  # Python reads no integer of thousands of digits
        raise InputError(f"{path} holds a number that is too large.") from error
    _check_sizes(table, (), 0, path)
    return table
