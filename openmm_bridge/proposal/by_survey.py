"""A job for two structures that short runs neither join nor keep apart, as when each has several ways to relax."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from openmm import unit

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.about import About
from openmm_bridge.inputs.job import Job
from openmm_bridge.inputs.writing import job_of
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.network.choice import ROUGH, SHORTEST, round_time
from openmm_bridge.network.partition import Factor, Partition
from openmm_bridge.network.survey import survey_motions
from openmm_bridge.proposal.relaxing import relaxed
from openmm_bridge.proposal.wording import ANOTHER_BASIN, UndecidedError
from openmm_bridge.variables.space import State
from openmm_bridge.workers import Workplace


def job_by_survey(paths: Sequence[Path], undecided: UndecidedError, seed: int, solvent: str | None = None) -> Job:
    """Between the conformers in which the structures typically settle, by the slowest motion in which those differ.

    A `solvent` takes the place of the one in which they settled.
    """
    runs = undecided.runs
    model, structures = runs.pair.model, np.array([relaxed(runs, n) for n in range(2)])
    first, kelvin = [State(paths[0].stem, structures[0])], runs.bath.temperature * unit.kelvin
    system = MolecularSystem(model.system, model.topology, first, temperature=kelvin)
    survey = survey_motions(system, seed, Workplace())
    wells = {profile: profile.well_at(survey.values(profile, structures)) for profile in survey.profiles}
    times = {p: p.relaxation_time(np.isin(np.arange(len(p.wells)), own)) for p, own in wells.items()}
    if (time := max(times.values(), default=0.0)) < SHORTEST:
        raise InputError(
            f"{undecided} The conformers in which {paths[0]} and {paths[1]} typically settle interconvert within about "
            f"{round_time(max(ROUGH * time, runs.time)):g} ps. {ANOTHER_BASIN}"
        )
    slowest = max(times, key=times.__getitem__)
    partition = Partition(system, [Factor.of_motion(survey, slowest)])
    job = job_of(partition.transition(0, wells[slowest].tolist(), structures, []), About(model), solvent)
    others = [profile.motion.name for profile, time in times.items() if time and profile is not slowest]
    account = (
        f"{paths[0]} and {paths[1]} can each settle in several conformers. The job holds a typical one of each, and "
        f"its states are set by the slowest motion in which those differ, {slowest.motion.name}"
    )
    left_free = [f"Left free in both states, because they differ but change faster: {', '.join(others)}"] * bool(others)
    return replace(job, lines=[account, *left_free, *job.lines])
