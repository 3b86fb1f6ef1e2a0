"""What a run will need, worked out before it starts."""

from openmm_bridge.files.capacity import Needs
from openmm_bridge.settings import StageSettings
from openmm_bridge.transition import Transition

USUAL_HORIZON = 2.0  # ps
EXACT_FRAMES = 40  # stored for an exact path, with those that thinning later drops
BYTES_PER_PATH = 400  # of the tables that stay in memory
OVERHEAD = 0.3e-6  # seconds that variables and networks add to a step
USUAL_ROUNDS = 12  # of the ensemble's batches, its pilot included


def needs(transition: Transition, settings: StageSettings, stages: tuple[str, ...], threads: int) -> Needs:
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


def duration(seconds: float) -> str:
    """A rough length of time, in words."""
    for name, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:.0f} {name}"
    return "a minute or so"
