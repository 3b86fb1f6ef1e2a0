"""A job from two structures alone: which torsions separate them, and the range of each state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from openmm import unit

from openmm_bridge.arrays import Array, generator
from openmm_bridge.dynamics.adapter import make_engine
from openmm_bridge.dynamics.langevin import Bath, Engine
from openmm_bridge.dynamics.systems import default_timestep
from openmm_bridge.errors import InputError
from openmm_bridge.inputs.job import Job, parse_job, temperature_of
from openmm_bridge.inputs.model import Model, build_model
from openmm_bridge.inputs.readers import read_structure
from openmm_bridge.inputs.schema import DynamicsTable, SystemTable
from openmm_bridge.inputs.selection import label_of
from openmm_bridge.molecule.graph import bond_graph, make_whole
from openmm_bridge.proposal.basins import Arc, Basins
from openmm_bridge.proposal.third_states import third_states
from openmm_bridge.proposal.torsions import Candidate, candidate_torsions
from openmm_bridge.variables.kinds import Torsion
from openmm_bridge.variables.space import Space

_HEATING = 1.5  # the hot run's temperature, over the job's: a barrier of 7 kT is then crossed ten times as often
_FRICTION = 2.0  # 1/ps, near which torsions hop fastest
_FRAME = 0.1  # ps
_DIFFERENT = 30.0  # degrees between the structures, below which a torsion counts as unchanged
_STRAY = 20.0  # degrees that a structure may lie outside the core of its basin
_GAP = 15.0  # degrees that must stay free between the two states
_LEAKY = 0.35  # the share of replicas that may cross at the job's temperature
_SLOW = 0.1  # the share that may cross when hot, for a torsion that is not the slowest
_MOST_VARIABLES = 6


@dataclass(frozen=True, eq=False)
class _Survey:
    """What the runs show of one torsion. Each array has an entry for each structure."""

    torsion: Candidate
    values: Array  # degrees, in the structures
    runs: Array  # (structure, frame, replica), at the job's temperature
    basins: Basins

    @property
    def differs(self) -> bool:
        return bool(Arc(self.values[0], 0).distance(self.values[1]) > _DIFFERENT)

    @property
    def ranges(self) -> list[Arc]:
        return [core.rounded_around(value) for core, value in zip(self.basins.cores, self.values, strict=True)]

    @property
    def separates(self) -> bool:
        first, second = self.basins.cores
        return self.differs and first.gap(second) >= _GAP and self.basins.crossings(self.runs).max() <= _LEAKY

    def strays(self, n: int) -> bool:
        return bool(self.basins.cores[n].distance(self.values[n]) > _STRAY)

    def deserts(self, n: int) -> bool:
        """Whether the replicas leave a structure's value and all but never return."""
        late = self.runs[n, self.runs.shape[1] // 2 :]
        return bool((Arc(self.values[n], 0).distance(late) < _STRAY).mean() < 0.02)


class _Runs:
    """Replicas of both structures, advanced together."""

    def __init__(self, engine: Engine, structures: Array, space: Space, seed: int) -> None:
        self.engine, self.space, self.rng = engine, space, generator(seed, "propose")
        # The size of the work depends on the system alone, so that a seed repeats.
        small = structures.shape[1] <= 60
        self.replicas, self.time = (32 if small else 16, 20.0) if engine.name == "batched" else (6, 10.0)
        self.x = np.repeat(structures, self.replicas, axis=0).astype(np.float32)
        self.v = np.zeros_like(self.x)
        # Short, damped steps take the strain out of a structure that another program built; then it warms up.
        self._advance(replace(engine.bath, friction=2000.0, timestep=0.0001), 300)
        self._advance(replace(engine.bath, friction=100.0, timestep=0.0005), 200)
        self._advance(replace(engine.bath, friction=20.0), 250)

    def _advance(self, bath: Bath, steps: int) -> None:
        segment = self.engine.advance(self.x, self.v, self.rng, steps, bath=bath)
        self.x, self.v = segment.x[-1], segment.v[-1]

    def record(self, heating: float = 1.0) -> Array:
        """Go on for `time`, and return the torsions in degrees, shaped (torsion, structure, frame, replica)."""
        bath = replace(self.engine.bath, temperature=heating * self.engine.bath.temperature)
        frames = []
        for _ in range(round(self.time / _FRAME)):
            self._advance(bath, round(_FRAME / bath.timestep))
            frames.append(self.space.values(self.x).reshape(2, self.replicas, -1))
        return np.degrees(frames).transpose(3, 1, 0, 2)


def _default_forcefield(start: Path) -> list[str]:
    wet = any(residue.is_water for residue in read_structure(start).residues)
    return ["amber14-all.xml", "amber14/tip3p.xml" if wet else "implicit/obc2.xml"]


def _not_metastable(survey: _Survey, n: int, paths: Sequence[Path], runs: _Runs) -> InputError:
    heart = Arc.holding(survey.runs[n], 0.3)
    return InputError(
        f"{paths[n]} is not metastable at {runs.engine.bath.temperature:g} K: within {runs.time:g} ps, "
        f"{survey.torsion.name} leaves {survey.values[n]:.0f} deg and settles near "
        f"{(heart.low + heart.width / 2 + 180) % 360 - 180:.0f} deg. Give a structure from the bottom of a basin."
    )


def _one_basin(paths: Sequence[Path], reason: str) -> InputError:
    return InputError(
        f"{paths[0]} and {paths[1]} are in one basin: {reason}. If they differ in something else, such as the pucker "
        "of a ring or a distance, write a job file with that variable."
    )


def _slowest(separating: Sequence[int], surveys: Sequence[_Survey], hot: Array) -> list[int]:
    """Over picoseconds, a torsion that hops every 100 ps also seems to separate. A hot run tells it from slow ones."""
    shares = {n: surveys[n].basins.crossings(hot[n]) for n in separating}

    def speed(n: int) -> tuple[float, float]:
        # Among those that hardly cross, the widest empty stretch marks the highest barrier.
        first, second = surveys[n].basins.cores
        return max(shares[n].sum(), _SLOW), -first.gap(second)

    kept: list[int] = []
    for n in sorted(separating, key=speed):
        # A torsion next to a slower one may be held on one side by that one alone, so it must not cross from either.
        beside = any(set(surveys[n].torsion.rotor.bond) & set(surveys[m].torsion.rotor.bond) for m in kept)
        if not kept or (shares[n].max() == 0 if beside else shares[n].min() <= _SLOW):
            kept.append(n)
    return sorted(kept)


def _slow_torsions(surveys: Sequence[_Survey], paths: Sequence[Path], runs: _Runs) -> list[_Survey]:
    """The torsions that keep the two structures apart for long."""
    separating = [n for n, survey in enumerate(surveys) if survey.separates]
    if not separating:
        differing = [survey for survey in surveys if survey.differs]
        for survey, n in ((survey, n) for survey in differing for n in range(2) if survey.deserts(n)):
            raise _not_metastable(survey, n, paths, runs)
        names = ", ".join(survey.torsion.name for survey in differing)
        raise _one_basin(
            paths,
            f"they differ in {names}, but at {runs.engine.bath.temperature:g} K plain dynamics "
            f"goes from one to the other within about {runs.time:g} ps",
        )
    if len(separating) > 1:
        separating = _slowest(separating, surveys, runs.record(_HEATING))
    slow = [surveys[n] for n in separating]
    for survey, n in ((survey, n) for survey in slow for n in range(2) if survey.strays(n)):
        raise _not_metastable(survey, n, paths, runs)
    return slow


def _neighbours(slow: Sequence[_Survey], surveys: Sequence[_Survey], graph: nx.Graph) -> list[_Survey]:
    """Further torsions worth showing to the control: those next to a slow one, and those nearby that differ."""
    centres = {atom for survey in slow for atom in survey.torsion.rotor.bond}
    bonds_away = nx.multi_source_dijkstra_path_length(graph, centres)

    def away(survey: _Survey) -> float:
        return min(bonds_away.get(atom, np.inf) for atom in survey.torsion.rotor.bond)

    near = [
        survey
        for survey in surveys
        if survey not in slow
        and not (survey.torsion.rotor.stiff or survey.torsion.rotor.light)
        and away(survey) <= (2 if survey.differs else 0)
    ]
    return sorted(near, key=lambda survey: (away(survey), not survey.differs))[: max(_MOST_VARIABLES - len(slow), 0)]


def _survey(model: Model, bath: Bath, paths: Sequence[Path], seed: int) -> tuple[list[_Survey], _Runs]:
    candidates, structures = candidate_torsions(model), np.stack(model.positions)
    if not candidates:
        raise _one_basin(paths, "the molecule has no rotatable bond, apart from symmetric groups")
    engine = make_engine(model.system, structures[0], bath)
    if engine.box is not None:
        structures = np.stack([make_whole(x, bond_graph(model.topology), engine.box) for x in structures])
    space = Space([Torsion(candidate.name, candidate.atoms) for candidate in candidates], engine.box)
    values = space.values(structures)
    if np.degrees(abs(space.difference(*values))).max() <= _DIFFERENT:
        raise _one_basin(paths, f"no torsion differs by more than {_DIFFERENT:g} deg, apart from symmetric groups")
    runs = _Runs(engine, structures, space, seed)
    columns = zip(candidates, np.degrees(values.T.astype(float)), runs.record(), strict=True)
    return [_Survey(candidate, value, run, Basins.of(run)) for candidate, value, run in columns], runs


def propose_job(
    start: Path,
    end: Path,
    *,
    forcefield: list[str] | None = None,
    temperature: str | None = None,
    seed: int = 0,
) -> Job:
    """Choose variables and states for the change from one structure to another. The same seed gives the same job.

    Without `forcefield`, the model is Amber ff14SB in OBC2 implicit solvent, or in TIP3P if the files hold water.
    """
    paths = [Path(start), Path(end)]
    system = SystemTable(forcefield=forcefield or _default_forcefield(paths[0]))
    dynamics = DynamicsTable() if temperature is None else DynamicsTable(temperature=temperature)
    kelvin = temperature_of(dynamics)
    model = build_model(system, Path(), paths, kelvin)
    timestep = default_timestep(model.system, model.topology).value_in_unit(unit.picosecond)
    surveys, runs = _survey(model, Bath(kelvin, _FRICTION, timestep), paths, seed)
    slow = _slow_torsions(surveys, paths, runs)
    free = _neighbours(slow, surveys, bond_graph(model.topology))

    in_file = {particle: index for index, particle in model.particles.items()}
    names = [path.stem for path in paths] if paths[0].stem != paths[1].stem else ["start", "end"]
    table: dict[str, Any] = {
        "system": system.model_dump(exclude_none=True),
        "dynamics": dynamics.model_dump(exclude_none=True),
        "variables": {
            survey.torsion.name: {"torsion": [label_of(model.start, in_file[atom]) for atom in survey.torsion.atoms]}
            for survey in sorted([*slow, *free], key=lambda survey: survey.torsion.rotor.bond)
        },
        "states": {
            name: {"structure": str(path), **{survey.torsion.name: survey.ranges[n].ends() for survey in slow}}
            for n, (name, path) in enumerate(zip(names, paths, strict=True))
        },
        "transition": {"from": names[0], "to": names[1]},
    }
    job = parse_job(table, Path("job.toml"))
    if job.transition.engine.name == "batched" and (others := third_states(job.transition, seed)):
        table["transition"]["avoid"] = others
        job = parse_job(table, Path("job.toml"))

    def listed(chosen: Sequence[_Survey]) -> str:
        return ", ".join(survey.torsion.name for survey in chosen)

    lines = [
        f"Proposed from {runs.replicas} runs of {runs.time:g} ps from each structure: "
        f"of {len(surveys)} rotatable torsions, the states are set by {listed(slow)}"
    ]
    if fast := [survey for survey in surveys if survey.differs and survey not in slow]:
        lines.append(f"Left free in both states, because they differ but change faster: {listed(fast)}")
    if len(slow) > 1:
        lines.append("Several slow torsions differ. If paths stall after turning only some, run one step at a time.")
    return replace(job, source=None, lines=[*lines, *job.lines])
