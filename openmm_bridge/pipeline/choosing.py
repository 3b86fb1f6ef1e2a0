"""The job that a command's arguments mean, and the folder that it runs in by default. Heavy imports come late."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from openmm_bridge.errors import InputError
from openmm_bridge.inputs.locate import find_job, kind_of, read_table, stem_of

if TYPE_CHECKING:
    from openmm_bridge.inputs.job import Job
    from openmm_bridge.sde.job import SdeJob

RUNS = Path("runs")
TABLE_SUFFIXES = (".smi", ".smiles", ".csv", ".sdf")


@dataclass(frozen=True)
class Arguments:
    job: str | None = None
    smiles: str | None = None
    start: Path | None = None
    end: Path | None = None
    forcefield: list[str] | None = None
    temperature: str | None = None
    solvent: str | None = None

    def _named(self, stem: str, job: "Job", with_temperature: bool = True) -> Path:
        """Other conditions get another folder."""
        temperature = f"{job.system.bath.temperature:g}K" if self.temperature and with_temperature else None
        return RUNS / "-".join(filter(None, [stem, self.solvent and job.about.model.table.solvent, temperature]))

    def _proposed(self) -> "tuple[Job, Path]":
        from openmm_bridge.proposal.propose import propose_job, smiles_job

        forcefield, temperature, solvent = self.forcefield, self.temperature, self.solvent
        if self.start:
            job = propose_job(self.start, self.end, forcefield=forcefield, temperature=temperature, solvent=solvent)
            stem = "-to-".join(stem_of(path) for path in (self.start, self.end) if path)
            return job, self._named(stem, job, with_temperature=False)
        job = smiles_job(str(self.smiles), forcefield=forcefield, temperature=temperature, solvent=solvent)
        mark = hashlib.sha256(repr((str(self.smiles).split()[0], forcefield)).encode()).hexdigest()[:6]
        return job, self._named(f"{job.about.formula}-{mark}", job)

    def _read(self, name: str) -> "tuple[Job | SdeJob, Path]":
        if kind_of(Path(name)) in TABLE_SUFFIXES:
            raise InputError(f"{name} is no job. Run a table of molecules with `batch`, or one molecule with --start.")
        source = find_job(name)
        table, stem = read_table(source), source.resolve().parent.name if source.stem == "job" else source.stem
        is_run = source.name == "job.toml" and (source.parent / "run.json").exists()
        if "sde" in table:
            from openmm_bridge.sde.job import parse_job as parse_sde_job

            if self.temperature or self.solvent:
                raise InputError("--temperature and --solvent apply to molecules, not to an SDE job.")
            return parse_sde_job(table, source), source.parent if is_run else RUNS / stem
        from openmm_bridge.inputs.job import parse_job, under_conditions

        job = parse_job(under_conditions(table, self.temperature, self.solvent), source)
        if is_run and (self.temperature or self.solvent):
            is_run = parse_job(table, source).system.fingerprint() == job.system.fingerprint()
        return job, source.parent if is_run else self._named(stem, job)

    def load(self) -> "tuple[Job | SdeJob, Path]":
        given = sum(source is not None for source in (self.job, self.smiles, self.start))
        if given != 1 or (self.end and not self.start) or (self.forcefield and self.job is not None):
            raise InputError(
                "Give either a job, or --smiles, or --start with its options. `systems` lists shipped jobs."
            )
        return self._proposed() if self.job is None else self._read(self.job)
