"""Whether a job fits in this machine's memory and on its disk."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from openmm_bridge.errors import InputError

_WORKING_SPACE = 5e8  # bytes of address space for the compiler, and the stacks and heaps of threads


@dataclass(frozen=True)
class Needs:
    memory: float  # bytes
    disk: float  # bytes


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _available_memory() -> float:
    """What is free, within any limit on this process: `ulimit -v` and `ulimit -d`, which batch systems also set."""
    room = [float(psutil.virtual_memory().available)]
    if sys.platform == "linux":  # the others do not enforce these limits
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                room.append(max(0, limit - taken - _WORKING_SPACE))
    return min(room)


def check_fit(need: Needs, folder: Path) -> None:
    """Refuse a run that this machine cannot hold."""
    if need.memory > (available := _available_memory()):
        raise InputError(
            f"This run needs about {_size(need.memory)} of memory, and {_size(available)} is available. "
            "Ask for fewer paths, in all or at a time, or for a shorter horizon."
        )
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    stored = [*folder.glob("work/**/*.npz"), *folder.glob("controlled.h5")]
    written = sum(file.stat().st_size for file in stored)
    if (wanted := need.disk - min(written, need.disk / 2)) > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"This run needs about {_size(wanted)} of disk, and {_size(free)} is free at {existing}. "
            "Ask for fewer paths, or choose another --out."
        )
