"""A job from structures alone."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from openmm_bridge.inputs import smirnoff
from openmm_bridge.inputs.building import build_model
from openmm_bridge.inputs.job import Job, parse_job, temperature_of
from openmm_bridge.inputs.locate import kind_of, stem_of
from openmm_bridge.inputs.model import Recipe
from openmm_bridge.inputs.readers import MOLECULE_SUFFIXES, read_structure, text_of
from openmm_bridge.inputs.schema import DynamicsTable, SystemTable
from openmm_bridge.inputs.selection import label_of
from openmm_bridge.inputs.solvents import NONE, TIP3P, WATER, solvent_name
from openmm_bridge.proposal import wording
from openmm_bridge.proposal.by_survey import job_by_survey
from openmm_bridge.proposal.homes import home_angles
from openmm_bridge.proposal.ranges import Ranges, state_ranges
from openmm_bridge.proposal.relaxing import unsettled, write_relaxed
from openmm_bridge.proposal.runs import LEAKY, Pair, Runs, Trace
from openmm_bridge.proposal.selection import further_variables, slow_torsions
from openmm_bridge.proposal.sources import system_table
from openmm_bridge.proposal.symmetry import find_symmetry
from openmm_bridge.validation import validated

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


def _with_structure(path: Path, scratch: Path) -> Path:
    """The file, or a whole structure in its place if it is a drawing or leaves its hydrogens out."""
    from openmm_bridge.inputs import small_molecules  # RDKit is slow to import

    if not small_molecules.has_bond_orders(path):
        return path
    if small_molecules.is_complete(molecule := small_molecules.read_molecule(path, text_of(path))):
        return path
    folder = Path(tempfile.mkdtemp(dir=scratch))
    return small_molecules.write_sdf(small_molecules.completed(molecule, path), folder / f"{stem_of(path)}.sdf")


def _title(path: Path) -> str | None:
    """That of an SDF or MOL2 file, unless it is only a file's name."""
    if kind_of(path) not in MOLECULE_SUFFIXES:
        return None
    from openmm_bridge.inputs.small_molecules import title_of

    title = title_of(read_structure(path).molecule)
    return None if kind_of(path) == ".xyz" or re.search(r"\.[a-z]\w{1,3}$|^\*+$", title) else title or None


def _between(paths: Sequence[Path], physics: dict[str, Any], seed: int, scratch: Path) -> Job:
    dynamics = validated(DynamicsTable, physics["dynamics"], "The dynamics")
    in_box = solvent_name(physics["system"].get("solvent", NONE)) == TIP3P  # its states are chosen in implicit water
    table = physics["system"] | ({"solvent": WATER} if in_box else {})
    system, kelvin = validated(SystemTable, table, "The system"), temperature_of(dynamics)
    names = [stem_of(path) for path in paths] if stem_of(paths[0]) != stem_of(paths[1]) else ["start", "end"]

    def simulate(files: Sequence[Path]) -> Runs | None:
        pair = Pair(build_model(Recipe(system, Path(), files, kelvin)))
        return Runs(pair, kelvin, seed) if pair.differs else None

    try:
        choice = _choose(paths, simulate, scratch)
    except wording.UndecidedError as undecided:
        return job_by_survey(paths, undecided, seed, TIP3P if in_box else None)
    homes = home_angles(choice.slow, choice.runs)
    symmetry = find_symmetry(homes, choice.runs)
    job = parse_job(physics | _question(choice, names, state_ranges(homes, symmetry)), Path("job.toml"))
    return replace(job, lines=[*wording.account(choice.slow, symmetry, choice.runs), *choice.notes, *job.lines])


def propose_job(
    start: Path,
    end: Path | None = None,
    *,
    forcefield: list[str] | None = None,
    temperature: str | None = None,
    solvent: str | None = None,
    seed: int = 0,
) -> Job:
    """Choose variables and states for the change from one structure to another. The same seed gives the same job.

    With no `end`, the job asks for the network of the structure's slow motions.

    `forcefield` names force-field files, a SMIRNOFF force field, a prmtop, a GROMACS top, a psf with its parameters, or
    System XML. Without it, a small molecule gets Sage, and a biopolymer Amber ff14SB. A structure that lies off its
    basin is relaxed into it.
    """
    # A job holds the contents of its files, so those that are made here are needed only until it is parsed.
    with tempfile.TemporaryDirectory() as scratch:
        paths = [_with_structure(Path(path), Path(scratch)) for path in (start, end) if path is not None]
        system = system_table(forcefield or [], paths[0], solvent)
        if title := _title(paths[0]):
            system["name"] = title
        physics = {"system": system, "dynamics": {} if temperature is None else {"temperature": temperature}}
        if end is None:
            job = parse_job(physics | {"states": {stem_of(paths[0]): {"structure": str(paths[0])}}}, Path("job.toml"))
        else:
            job = _between(paths, physics, seed, Path(scratch))
    return _without_scratch(job, scratch)


def _without_scratch(job: Job, scratch: str) -> Job:
    inside = re.compile(re.escape(scratch + os.sep) + rf"(\w+{re.escape(os.sep)})?")
    return replace(job, source=None, lines=[inside.sub("", line) for line in job.lines])


def molecule_job(
    molecule: Any, source: object, forcefield: list[str] | None, temperature: str | None, solvent: str | None
) -> Job:
    """The job for the slow motions of an RDKit molecule. `source` names it in messages."""
    from openmm_bridge.inputs import small_molecules

    whole = small_molecules.completed(molecule, source)
    if not forcefield:
        smirnoff.toolkit(source)
    with tempfile.TemporaryDirectory() as scratch:
        path = small_molecules.write_sdf(whole, Path(scratch, "molecule.sdf"))
        job = propose_job(path, forcefield=forcefield, temperature=temperature, solvent=solvent)
    return _without_scratch(job, scratch)


def smiles_job(
    smiles: str, *, forcefield: list[str] | None = None, temperature: str | None = None, solvent: str | None = None
) -> Job:
    """The job for the slow motions of a molecule. A name may follow the SMILES after a space.

    Its atoms keep the order of the SMILES, and the hydrogens follow them.
    """
    from openmm_bridge.inputs.small_molecules import from_smiles

    return molecule_job(from_smiles(smiles), f"The SMILES {smiles!r}", forcefield, temperature, solvent)
