"""A job from structures alone."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from openmm_bridge.inputs.job import Job, parse_job, temperature_of
from openmm_bridge.inputs.model import build_model
from openmm_bridge.inputs.schema import DynamicsTable
from openmm_bridge.inputs.selection import label_of
from openmm_bridge.proposal import wording
from openmm_bridge.proposal.by_survey import job_by_survey
from openmm_bridge.proposal.homes import home_angles
from openmm_bridge.proposal.ranges import Ranges, state_ranges
from openmm_bridge.proposal.relaxing import unsettled, write_relaxed
from openmm_bridge.proposal.runs import LEAKY, Pair, Runs, Trace
from openmm_bridge.proposal.selection import further_variables, slow_torsions
from openmm_bridge.proposal.sources import system_table
from openmm_bridge.proposal.symmetry import find_symmetry

Simulate = Callable[[Sequence[Path]], Runs | None]  # gives None if no torsion differs between the two files


@dataclass(frozen=True)
class _Choice:
    """Two structures that lie in their basins, and the torsions that keep them apart."""

    files: Sequence[Path]
    runs: Runs
    slow: Sequence[Trace]
    notes: Sequence[str] = ()


def _choose(paths: Sequence[Path], simulate: Simulate, scratch: Path) -> _Choice:
    if (runs := simulate(paths)) is None:
        raise wording.nothing_differs(paths)
    slow = slow_torsions(runs, runs.traces)
    if drifting := {n: traces for n in range(2) if (traces := unsettled(slow, runs, n))}:
        return _choose_after_relaxing(paths, runs, drifting, simulate, scratch)
    if not slow:
        raise wording.nothing_separates(paths, runs)
    return _Choice(paths, runs, slow)


def _falls_to_the_other(trace: Trace, raw: Runs) -> bool:
    """Whether many replicas of the files as given went to the other basin, as they do from the top of a barrier."""
    twins = (other for other in raw.traces if other.torsion.atoms == trace.torsion.atoms)
    return any(trace.basins.crossings(twin.runs).max() > LEAKY for twin in twins)


def _choose_after_relaxing(
    paths: Sequence[Path], raw: Runs, drifting: dict[int, list[Trace]], simulate: Simulate, scratch: Path
) -> _Choice:
    files, notes = list(paths), []
    for n, traces in drifting.items():
        files[n] = write_relaxed(raw, n, paths[n], scratch)
        notes.append(wording.relaxation(paths[n], files[n], n, traces))
    if (runs := simulate(files)) is not None:
        # A torsion that goes on drifting, as a side chain may, cannot set a state. It does not disqualify the others.
        slow = slow_torsions(runs, [trace for trace in runs.traces if not (trace.strays(0) or trace.strays(1))])
        if not all(_falls_to_the_other(trace, raw) for trace in slow):
            return _Choice(files, runs, slow, notes)
    backbone_differs = any(t.differs and t.torsion.shapes and not t.torsion.in_side_chain for t in raw.traces)
    for n, traces in drifting.items():
        for trace in traces:
            if not (trace.torsion.in_side_chain and backbone_differs):
                raise wording.not_metastable(paths, n, trace, raw)
    raise wording.nothing_separates(paths, raw)


def _question(choice: _Choice, names: Sequence[str], ranges: Sequence[Ranges]) -> dict[str, Any]:
    """The job's variables, states and transition."""
    model = choice.runs.pair.model
    in_file = {particle: index for index, particle in model.particles.items()}
    torsions = [trace.torsion for trace in (*choice.slow, *further_variables(choice.slow, choice.runs))]
    return {
        "variables": {
            torsion.name: {"torsion": [label_of(model.start, in_file[atom]) for atom in torsion.atoms]}
            for torsion in sorted(torsions, key=lambda torsion: torsion.bond)
        },
        "states": {
            name: {"structure": str(file), **{trace.torsion.name: arc.ends() for trace, arc in arcs.items()}}
            for name, file, arcs in zip(names, choice.files, ranges, strict=True)
        },
        "transition": {"from": names[0], "to": names[1]},
    }


def propose_job(
    start: Path,
    end: Path | None = None,
    *,
    forcefield: list[str] | None = None,
    temperature: str | None = None,
    seed: int = 0,
) -> Job:
    """Choose variables and states for the change from one structure to another. The same seed gives the same job.

    With no `end`, the job asks for the network of the structure's slow motions.

    `forcefield` names force-field files, a prmtop or System XML. Without it, the model is Amber ff14SB in OBC2 implicit
    solvent, or in TIP3P if the files hold water. A structure that lies off its basin is relaxed into it.
    """
    system = system_table(forcefield or [], Path(start))
    dynamics = DynamicsTable() if temperature is None else DynamicsTable(temperature=temperature)
    physics = {"system": system.model_dump(exclude_none=True), "dynamics": dynamics.model_dump(exclude_none=True)}
    if end is None:
        job = parse_job(physics | {"states": {Path(start).stem: {"structure": str(start)}}}, Path("job.toml"))
        return replace(job, source=None)
    paths, kelvin = [Path(start), Path(end)], temperature_of(dynamics)
    names = [path.stem for path in paths] if paths[0].stem != paths[1].stem else ["start", "end"]

    def simulate(files: Sequence[Path]) -> Runs | None:
        pair = Pair(build_model(system, Path(), files, kelvin))
        return Runs(pair, kelvin, seed) if pair.differs else None

    # A job holds the contents of its files, so relaxed structures need theirs only until it is parsed.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            choice = _choose(paths, simulate, Path(scratch))
        except wording.UndecidedError as undecided:
            return job_by_survey(paths, undecided, seed)
        homes = home_angles(choice.slow, choice.runs)
        symmetry = find_symmetry(homes, choice.runs)
        question = _question(choice, names, state_ranges(homes, symmetry))
        job = parse_job(physics | question, Path("job.toml"))
    described = [line.replace(scratch + os.sep, "") for line in job.lines]
    lines = [*wording.account(choice.slow, symmetry, choice.runs), *choice.notes, *described]
    return replace(job, source=None, lines=lines)
