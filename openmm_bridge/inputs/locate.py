"""Finding a job file, and reading any input, with no heavy imports."""

import gzip
import io
import tempfile
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from openmm_bridge.errors import InputError

MAX_BYTES = 500 * 10**6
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


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def kind_of(path: Path) -> str:
    """The suffix that tells a file's format."""
    return without_gz(path).suffix.lower()


def stem_of(path: Path) -> str:
    return without_gz(path).stem


def read_bytes(path: Path) -> bytes:
    """The content of a file, unpacked if its name ends in .gz."""
    try:
        with path.open("rb") if without_gz(path) == path else gzip.open(path) as file:
            content = b"".join(islice(iter(partial(file.read, 10**6), b""), MAX_BYTES // 10**6 + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES // 10**6} MB, which is the limit for an input.")
    return content


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A plain file with this content, for readers that take only a name."""
    if without_gz(path) == path:
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        (plain := Path(scratch, path.stem)).write_bytes(read_bytes(path))
        yield plain


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """OpenMM's parsers fail with exceptions of any type: turn them into a message about the file."""
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {kind} file: {error}") from error


def read_text(path: Path) -> str:
    try:
        return io.StringIO(read_bytes(path).decode("utf-8-sig"), newline=None).read()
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
