"""A job file as a Transition, or as a system whose network is sought."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import openmm
from openmm import app, unit

from openmm_bridge.arrays import Array
from openmm_bridge.dynamics.systems import default_timestep
from openmm_bridge.errors import InputError
from openmm_bridge.inputs import quantities
from openmm_bridge.inputs.about import About
from openmm_bridge.inputs.building import build_model
from openmm_bridge.inputs.description import description
from openmm_bridge.inputs.locate import find_job, kind_of, read_table
from openmm_bridge.inputs.model import Model, Recipe
from openmm_bridge.inputs.readers import AMBER_SUFFIXES
from openmm_bridge.inputs.saving import InputFile, save_job, structure_text
from openmm_bridge.inputs.schema import ANY_SOURCE, CONTINUUM, OPTION_TABLES, DynamicsTable, JobTable, VariableTable
from openmm_bridge.inputs.selection import select
from openmm_bridge.inputs.solvents import TIP3P, solvent_name
from openmm_bridge.molecular_system import MolecularSystem
from openmm_bridge.transition import Transition
from openmm_bridge.units import positive
from openmm_bridge.validation import validated
from openmm_bridge.variables.kinds import RMSD, Angle, Distance, Pucker, RadiusOfGyration, Torsion, Twist, Variable
from openmm_bridge.variables.space import State

__all__ = ["Job", "find_job", "load_job", "parse_job", "read_table"]

KINDS = {
    "torsion": Torsion,
    "angle": Angle,
    "distance": Distance,
    "twist": Twist,
    "radius_of_gyration": RadiusOfGyration,
}


@dataclass(frozen=True)
class Job:
    """A question, and the optional tables of settings exactly as the file gives them."""

    system: MolecularSystem  # a Transition, unless the job asks for a network
    options: dict[str, dict[str, Any]]
    source: Path | None  # None for a job that was proposed and not read
    table: dict[str, Any] = field(repr=False)  # the physics, with defaults filled in and files as InputFile
    lines: Sequence[str] = field(repr=False)
    about: About = field(repr=False)
    former: MolecularSystem | None = field(default=None, repr=False)  # as release 0.1.0 built it, if that differs

    @property
    def transition(self) -> Transition:
        if not isinstance(self.system, Transition):
            raise InputError("This job has no [transition]. Once it has run, slowest/job.toml in its folder has one.")
        return self.system

    def as_run(self, fingerprint: str | None) -> "Job":
        """The job for a folder with this fingerprint. All paths of a run keep to the System that it began with."""
        if self.former is not None and self.former.fingerprint() == fingerprint:
            return replace(self, system=self.former)
        return self

    def describe(self) -> list[str]:
        """What was understood, a line for each thing."""
        return list(self.lines)

    def save(self, folder: Path | str) -> Path:
        """Write the job and copies of its input files, so that `folder` needs nothing else. Returns the job's path."""
        return save_job(self.table | self.options, Path(folder), self.source)


def _variable(name: str, table: VariableTable, model: Model, references: dict[str, Array]) -> Variable:
    wanted = getattr(table, table.kind)
    indices = select(model.start, wanted, name)
    if extra := [index for index in indices if model.start.atoms[index].element is None and model.forcefield]:
        raise InputError(f"Variable {name} uses {model.start.atoms[extra[0]]}, an extra particle: use real atoms.")
    atoms = [model.particles[index] for index in indices]
    if table.kind in ("rmsd", "radius_of_gyration"):
        atoms.sort()
        if len(atoms) < 2:
            raise InputError(f"Variable {name} needs at least 2 atoms.")
    if table.kind == "rmsd":
        return RMSD(name, atoms, references[str(table.reference)])
    if table.kind == "pucker":
        return Pucker(name, atoms, table.pattern or ())
    return KINDS[table.kind](name, atoms)


def _ranges(place: str, table: dict[str, Any], variables: Sequence[Variable]) -> dict[str, tuple[Any, Any]]:
    by_name, ranges = {variable.name: variable for variable in variables}, {}
    for key, ends in table.items():
        where = f"{place}.{key}"
        if key not in by_name:
            raise InputError(f"Unknown key {where}: a state holds its structure, and ranges of {', '.join(by_name)}.")
        if not isinstance(ends, list) or len(ends) != 2:
            raise InputError(f'{where} = {ends!r} must be a low and a high value, as in ["40 deg", "90 deg"].')
        variable = by_name[key]
        dimension = quantities.ANGLE if variable.unit == unit.radian else quantities.LENGTH
        low, high = (dimension.parse(end, where) for end in ends)
        if variable.period:  # one form for all the ways to write a range
            turns = math.floor(low / variable.unit / variable.period + 0.5 + 1e-7)
            low, high = (end - turns * variable.period * variable.unit for end in (low, high))
        ranges[key] = (low, high)
    return ranges


def temperature_of(dynamics: DynamicsTable) -> float:
    temperature = quantities.TEMPERATURE.parse(dynamics.temperature, "dynamics.temperature")
    return positive(temperature, unit.kelvin, "dynamics.temperature")


def _saved_table(job: JobTable, model: Model, folder: Path) -> dict[str, Any]:
    table = job.model_dump(by_alias=True, exclude_none=True, exclude=set(OPTION_TABLES))
    system = table["system"]
    if model.forcefield:
        system["forcefield"] = [f.name if f.xml is None else InputFile(f.path, f.xml) for f in model.forcefield]
    files = [(system, key) for key in ("xml", "prmtop", "atoms") if key in system]
    if model.saved_system:
        system = table["system"] = {key: value for key, value in system.items() if key in ANY_SOURCE}
        system["xml"] = InputFile(Path("system.xml"), model.saved_system.encode())
        if list(model.particles) != sorted(model.particles) or kind_of(model.start.path) in AMBER_SUFFIXES:
            listing = structure_text(model.topology, model.positions[0], app.PDBxFile)
            system["atoms"] = InputFile(Path("atoms.cif"), listing.encode())
    files += [(state, "structure") for state in table["states"].values()]
    files += [
        (v, "reference") for v in table["variables"].values() if "reference" in v and v["reference"] not in job.states
    ]
    for holder, key in files:
        holder[key] = InputFile.read(folder / holder[key])
    return table


def _question(
    job: JobTable, model: Model, system: openmm.System, variables: list[Variable], states: list[State]
) -> MolecularSystem:
    dynamics = job.dynamics
    options: dict[str, Any] = {
        "temperature": temperature_of(dynamics) * unit.kelvin,
        "friction": quantities.RATE.parse(dynamics.friction, "dynamics.friction"),
        "timestep": quantities.STEP.parse(dynamics.timestep, "dynamics.timestep"),
        "engine": dynamics.engine,
        "platform": dynamics.platform,
    }
    if job.transition is None:
        return MolecularSystem(system, model.topology, states, variables, **options)
    if job.transition.horizon is not None:
        options["horizon"] = quantities.TIME.parse(job.transition.horizon, "transition.horizon")
    options["avoid"] = [_ranges("transition.avoid", ranges, variables) for ranges in job.transition.avoid or []]
    return Transition(system, model.topology, variables, *states, **options)


def under_conditions(table: dict[str, Any], temperature: str | None, solvent: str | None) -> dict[str, Any]:
    """A job's table with another temperature, or with another solvent in place of its implicit one."""
    table = dict(table)
    if temperature is not None and isinstance(dynamics := table.get("dynamics", {}), dict):
        table["dynamics"] = dynamics | {"temperature": temperature}
    if solvent is not None and isinstance(system := table.get("system"), dict):
        dropped = CONTINUUM if solvent_name(solvent) == TIP3P else (*CONTINUUM, "box")
        table["system"] = {key: value for key, value in system.items() if key not in dropped} | {"solvent": solvent}
        if isinstance(files := system.get("forcefield"), list):
            table["system"]["forcefield"] = [name for name in files if not str(name).startswith("implicit/")]
    return table


def _began_unmended(source: Path) -> bool:
    """Whether this is the job of a run folder that release 0.1.0 began, which read some files another way."""
    try:
        manifest = json.loads(source.with_name("run.json").read_bytes())
        is_own = source.name in ("job.toml", "job.resolved.toml")
        return is_own and 1 in (manifest["format_version"], manifest.get("first_format_version"))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False


def _questions(job: JobTable, model: Model, names: list[str], ends: list[str]) -> list[MolecularSystem]:
    """The job's question, and then the same with the impropers of the sorted atoms if those differ."""
    positions = dict(zip(names, model.positions, strict=True))
    variables = [_variable(name, variable, model, positions) for name, variable in job.variables.items()]
    states = [
        State(name, positions[name], _ranges(f"states.{name}", job.states[name].model_extra or {}, variables))
        for name in ends
    ]
    systems = filter(None, (model.system, model.former_system))
    return [_question(job, model, system, variables, states) for system in systems]


def parse_job(table: dict[str, Any], source: Path) -> Job:
    """Make the job that `table` describes. Its files are relative to the job file `source`."""
    job, folder = validated(JobTable, table, source), source.parent
    ends, dynamics = [job.transition.start, job.transition.end] if job.transition else list(job.states), job.dynamics
    tables = {
        name: variable.model_copy(update={"reference": ends[-1]} if variable.rmsd and not variable.reference else {})
        for name, variable in job.variables.items()
    }
    # An rmsd's reference is a state's name or a file.
    names = list(dict.fromkeys([*ends, *(v.reference for v in tables.values() if v.reference is not None)]))
    for name in names:
        if name not in job.states and not Path(name).suffix:
            raise InputError(f"reference = {name!r} is neither a structure file nor a state: {', '.join(job.states)}.")
    paths = [folder / (job.states[name].structure if name in job.states else name) for name in names]
    recipe = Recipe(job.system, folder, paths, temperature_of(dynamics), mend=not _began_unmended(source))
    model = build_model(recipe)
    if dynamics.timestep is None:
        femtoseconds = default_timestep(model.system, model.topology).value_in_unit(unit.femtosecond)
        dynamics = dynamics.model_copy(update={"timestep": f"{femtoseconds:g} fs"})
    job = job.model_copy(update={"system": model.table, "dynamics": dynamics, "variables": tables})
    try:
        question, *former = _questions(job, model, names, ends)
    except InputError as error:  # how a file was read may be the cause
        raise InputError(" ".join([str(error), *model.mended])) from None
    question.former_system = model.former_system
    options, about = {name: table[name] for name in OPTION_TABLES if name in table}, About(model)
    lines = description(job, about, question)
    return Job(question, options, source, _saved_table(job, model, folder), lines, about, *former)


def load_job(name_or_path: str | Path, *, temperature: str | None = None, solvent: str | None = None) -> Job:
    """Read a job file, or a shipped system by its name. A `temperature` or a `solvent` takes the place of the job's."""
    source = find_job(name_or_path)
    return parse_job(under_conditions(read_table(source), temperature, solvent), source)
