"""Whether a job fits in this machine's memory and on its disk."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from openmm_bridge.errors import InputError

_WORKING_SPACE = 2e8  # bytes of address space for the compiler, and the stacks and heaps of threads


@dataclass(frozen=True)
class Needs:
    memory: float  # bytes
    disk: float  # bytes


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _check_process_limits(memory: float) -> None:
    """Refuse what exceeds a limit on this process, such as batch systems set. Only Linux enforces them."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for option, kind, taken in (("-v", psutil.RLIMIT_AS, used.vms), ("-d", psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            wanted = taken + _WORKING_SPACE + memory
            if limit != psutil.RLIM_INFINITY and wanted > limit:
                raise InputError(
                    f"This run needs about {_size(memory)} of memory, or {_size(wanted)} with the program itself, and "
                    f"`ulimit {option}` allows {_size(limit)}. Raise that limit, or ask for fewer paths at a time."
                )


def check_fit(need: Needs, folder: Path) -> None:
    """Refuse a run that this machine cannot hold."""
    if need.memory > (available := psutil.virtual_memory().available):
        raise InputError(
            f"This run needs about {_size(need.memory)} of memory, and {_size(available)} is available. "
            "Ask for fewer paths, in all or at a time, or for a shorter horizon."
        )
    if need.memory:
        _check_process_limits(need.memory)
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    stored = [*folder.glob("work/**/*.npz"), *folder.glob("controlled.h5")]
    written = sum(file.stat().st_size for file in stored)
    if (wanted := need.disk - min(written, need.disk / 2)) > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"This run needs about {_size(wanted)} of disk, and {_size(free)} is free at {existing}. "
            "Ask for fewer paths, or choose another --out."
        )
