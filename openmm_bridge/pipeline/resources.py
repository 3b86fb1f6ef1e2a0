"""What a molecule's run will need, worked out before it starts."""

from openmm_bridge.dynamics.langevin import Engine
from openmm_bridge.files.capacity import Needs
from openmm_bridge.implicit import in_continuum
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.paths import WHOLE_SHARE
from openmm_bridge.settings import SHORTEST_HORIZON, StageSettings
from openmm_bridge.transition import Transition

EXACT_FRAMES = 40  # stored for an exact path, with those that thinning later drops
BYTES_PER_PATH = 400  # of the tables that stay in memory
OVERHEAD = 0.3e-6  # seconds that variables and networks add to a step
USUAL_ROUNDS = 12  # of the ensemble's batches, its pilot included
USUAL_TRAINING = 120  # rounds, with their reviews
CORRECTING = 0.1  # of the work of training in a box, if the control is only corrected there
USUAL_ATOMS = 28  # a larger solute mixes more slowly


def _ensemble_walkers(settings: StageSettings) -> int:
    return settings.ensemble.streams * settings.ensemble.walkers


def _path_steps(system: MolecularSystem, horizon: float | None) -> float:
    return (horizon or system.horizon or SHORTEST_HORIZON) / system.bath.timestep


def _stored_share(system: MolecularSystem, keep_solvent: bool) -> float:
    """Of the bytes of whole frames."""
    return 1.0 if keep_solvent else WHOLE_SHARE + system.n_leading / system.system.getNumParticles()


def needs(
    system: MolecularSystem, settings: StageSettings, stages: tuple[str, ...], threads: int, horizon: float | None
) -> Needs:
    """The memory and disk for `stages`. While the horizon is still to be chosen, this is the least they can need."""
    settings = settings.sized(system.in_solvent)
    training, sampling, ensemble = settings.training, settings.sampling, settings.ensemble
    frame_bytes = 24 * system.system.getNumParticles()
    steps = _path_steps(system, horizon)
    path_bytes = steps / system.frame_steps * frame_bytes
    memory, disk = [0.0], 0.0
    if "train" in stages and in_continuum(system) is None:
        memory.append(training.paths * (steps * frame_bytes + 4 * path_bytes))
    if "sample" in stages:
        batch = sampling.batch_for(path_bytes)
        memory.append((3 * threads + 2) * batch * path_bytes + sampling.n_paths * BYTES_PER_PATH)
        # Batches keep their frames until the joined file is whole.
        disk += 2 * sampling.n_paths * path_bytes * _stored_share(system, sampling.keep_solvent)
    if "ensemble" in stages:
        cycles = _ensemble_walkers(settings) * ensemble.cycles
        beside = max(memory) if threads > 1 else 0
        memory.append(
            beside
            + cycles * ((2 if system.in_solvent else 0.4) * frame_bytes + 200)
            + ensemble.n_paths * BYTES_PER_PATH
        )
        disk += 2 * ensemble.n_paths * EXACT_FRAMES * frame_bytes * _stored_share(system, ensemble.keep_solvent)
    return Needs(max(memory), disk)


def time_line(
    system: MolecularSystem,
    settings: StageSettings,
    engine: Engine,
    stages: tuple[str, ...],
    threads: int,
    horizon: float | None = None,
) -> str:
    """How long `stages` will roughly take, as a line for the user."""
    settings = settings.sized(system.in_solvent)
    training, sampling, ensemble = settings.training, settings.sampling, settings.ensemble
    steps = _path_steps(system, horizon)
    cycle = 4 * system.frame_steps + 7
    work = 0.0  # steps of one replica
    if "train" in stages:
        each = 3.5 * min(training.rounds, USUAL_TRAINING) * steps + 10 * training.equilibration * cycle
        work += training.paths * each * (CORRECTING if in_continuum(system) else 1)
    if "sample" in stages:
        work += sampling.n_paths * (steps + sampling.equilibration * cycle)
    usual = USUAL_ROUNDS * max(1, len(system.solute) / USUAL_ATOMS) ** 1.5
    rounds = min(ensemble.budget / ensemble.streams + 4, max(usual, ensemble.n_paths / 500))
    samplers = ("ensemble" in stages) + (not isinstance(system, Transition) or not stages)  # and that of a network
    work += samplers * rounds * _ensemble_walkers(settings) * ensemble.cycles * 2 * cycle
    return in_words(work * (engine.step_seconds + OVERHEAD) / threads)


def in_words(seconds: float) -> str:
    for name, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"Estimated time: about {seconds / length:.0f} {name}"
    return "Estimated time: a minute or so"
