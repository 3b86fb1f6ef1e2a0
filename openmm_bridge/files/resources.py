"""What a run will need, worked out before it starts."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

from openmm_bridge.errors import InputError
from openmm_bridge.settings import Settings
from openmm_bridge.transition import Transition

USUAL_HORIZON = 2.0  # ps
EXACT_FRAMES = 40  # stored for an exact path, with those that thinning later drops
BYTES_PER_PATH = 400  # of the tables that stay in memory
OVERHEAD = 0.3e-6  # seconds that variables and networks add to a step
USUAL_ROUNDS = 12  # of the ensemble's batches, its pilot included


@dataclass(frozen=True)
class Needs:
    memory: float  # bytes
    disk: float  # bytes
    core_seconds: float  # roughly


def needs(transition: Transition, settings: Settings, stages: tuple[str, ...], threads: int) -> Needs:
    training, sampling, ensemble = settings.training, settings.sampling, settings.ensemble
    frame_bytes, cycle = 24 * transition.system.getNumParticles(), 4 * transition.frame_steps + 7
    steps = (transition.horizon or USUAL_HORIZON) / transition.bath.timestep
    path_bytes = steps / transition.frame_steps * frame_bytes
    memory, disk, work = [0.0], 0.0, 0.0
    if "train" in stages:
        memory.append(training.paths * (steps * frame_bytes + 4 * path_bytes))
        work += training.paths * (3.5 * training.rounds * steps + 5 * training.equilibration * cycle)
    if "sample" in stages:
        batch = sampling.batch_for(path_bytes)
        memory.append((3 * threads + 2) * batch * path_bytes + sampling.n_paths * BYTES_PER_PATH)
        disk += 2 * sampling.n_paths * path_bytes
        work += sampling.n_paths * (steps + sampling.equilibration * cycle)
    if "ensemble" in stages:
        walkers = ensemble.streams * ensemble.walkers
        memory.append(walkers * ensemble.cycles * (0.4 * frame_bytes + 200) + ensemble.n_paths * BYTES_PER_PATH)
        disk += 2 * ensemble.n_paths * EXACT_FRAMES * frame_bytes
        rounds = min(ensemble.budget / ensemble.streams + 4, max(USUAL_ROUNDS, ensemble.n_paths / 500))
        work += rounds * walkers * ensemble.cycles * 2 * cycle
    return Needs(max(memory), disk, work * (transition.engine.step_seconds + OVERHEAD))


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


def duration(seconds: float) -> str:
    """A rough length of time, in words."""
    for name, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:.0f} {name}"
    return "a minute or so"
