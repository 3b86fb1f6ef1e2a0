"""Whether a job fits in this machine's memory and on its disk."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

from openmm_bridge.errors import InputError


@dataclass(frozen=True)
class Needs:
    memory: float  # bytes
    disk: float  # bytes
    core_seconds: float  # roughly


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def check_fit(need: Needs, folder: Path) -> None:
    """Refuse a run that this machine cannot hold."""
    if need.memory > (available := psutil.virtual_memory().available):
        raise InputError(
            f"This run needs about {_size(need.memory)} of memory, and {_size(available)} is available. "
            "Ask for fewer paths, in all or at a time, or for a shorter horizon."
        )
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    written = sum(file.stat().st_size for file in folder.glob("work/**/*.npz"))
    if (wanted := need.disk - min(written, need.disk / 2)) > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"This run needs about {_size(wanted)} of disk, and {_size(free)} is free at {existing}. "
            "Ask for fewer paths, or choose another --out."
        )
