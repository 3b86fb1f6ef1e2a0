"""Running a job's stages into a folder. Each stage resumes from what the folder holds."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from openmm import unit

from openmm_bridge.control.molecular import Control
from openmm_bridge.control.sampling import ControlledPaths
from openmm_bridge.control.training import torch_device
from openmm_bridge.cores import beside, limited_to
from openmm_bridge.errors import InputError
from openmm_bridge.files.capacity import check_fit
from openmm_bridge.files.folder import RunFolder, write_text
from openmm_bridge.files.trajectories import write_structures
from openmm_bridge.inputs import quantities
from openmm_bridge.inputs.job import Job
from openmm_bridge.network.ensemble import Ensemble
from openmm_bridge.network.result import Network
from openmm_bridge.network.whole import threshold_in_ps
from openmm_bridge.pipeline import resources
from openmm_bridge.pipeline.molecular import MolecularRun
from openmm_bridge.pipeline.sde_resources import sde_needs, sde_time_line
from openmm_bridge.refinement.potentials import potential_for
from openmm_bridge.refinement.refine import Refinement
from openmm_bridge.report.page import write_report
from openmm_bridge.sde import run as sde
from openmm_bridge.sde.job import SdeJob
from openmm_bridge.settings import STAGES, StageSettings, TrainingSettings
from openmm_bridge.store import is_whole
from openmm_bridge.transition import Transition
from openmm_bridge.units import positive
from openmm_bridge.workers import Workplace


@dataclass(frozen=True)
class Request:
    """What the command line adds to a job. None leaves the job's setting, or the folder's, as it is."""

    last_stage: str = STAGES[-1]
    seed: int | None = None
    controlled_paths: int | None = None
    paths: int | None = None
    precision: float | None = None
    control: Path | None = None  # a saved control to use in place of training
    slower_than: str | None = None  # such as "40 ps": wells that interconvert faster are one state of a network
    further_temperatures: Sequence[str] = ()  # such as "350 K": with the job's own, they make a series
    keep_solvent: bool = False  # whether every path in a box keeps its solvent
    refine: Any = None  # a better potential: "gfn2", an ASE calculator or a function that makes one, or a System

    @property
    def stages(self) -> tuple[str, ...]:
        """Those of a transition. The stage "network" comes before them all, and "rate" is the last with none before."""
        if self.last_stage == "rate":
            return STAGES[-1:]
        return () if self.last_stage == "network" else STAGES[: STAGES.index(self.last_stage) + 1]


@dataclass(frozen=True)
class Results:
    """What a run made. A stage that did not run, or did not converge, is None."""

    summary: dict[str, Any]
    problems: list[str]
    control: Control | None = None
    controlled: ControlledPaths | None = None
    ensemble: Ensemble | None = None
    network: Network | None = None
    refinement: Refinement | None = None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _seed(request: Request, folder: RunFolder) -> int:
    return folder.manifest.get("identity", {}).get("seed", 0) if request.seed is None else request.seed


def _settings(job: Job, request: Request, folder: RunFolder) -> StageSettings:
    """The job's settings with the request on top. A run only ever grows, so nothing that it made is dropped."""
    given = StageSettings.from_tables(job.options)
    # Format version 1 drew its controlled paths in a box as it did anywhere else.
    is_former = 1 in (folder.manifest.get("format_version"), folder.manifest.get("first_format_version"))
    settings = given.sized(job.system.in_solvent)
    sampling, ensemble = given.sampling if is_former else settings.sampling, settings.ensemble
    controlled_paths = max(request.controlled_paths or sampling.n_paths, folder.earlier("controlled_paths", 0))
    paths = max(request.paths or ensemble.n_paths, folder.earlier("paths", 0))
    precision = min(request.precision or ensemble.precision, folder.earlier("precision", np.inf))
    solvent = {"keep_solvent": True} if request.keep_solvent or folder.earlier("keep_solvent", False) else {}
    tables = given.model_dump(exclude_unset=True)  # training sizes itself
    tables["sampling"] = sampling.model_dump() | {"n_paths": controlled_paths} | solvent
    tables["ensemble"] = ensemble.model_dump() | {"n_paths": paths, "precision": precision} | solvent
    return StageSettings.from_tables(tables)


def _save_job(job: Job, folder: RunFolder, say: Callable[[str], None]) -> None:
    """Write the folder's job. If its user has edited that one and now runs another copy, the edits are set aside."""
    saved = folder.path / "job.toml"
    is_source = job.source is not None and job.source.resolve() == saved.resolve()
    if saved.exists() and not is_source and (found := _digest(saved.read_bytes())) != folder.earlier("job", found):
        say(f"Your edited job is kept as {saved.rename(saved.with_name(f'job-{found}.toml'))}")
    if job.save(folder.path) == saved and not is_source:
        folder.remember(job=_digest(saved.read_bytes()))


def _slower_than(request: Request, settings: StageSettings, folder: RunFolder) -> float | None:
    """In ps."""
    if (text := request.slower_than or settings.network.slower_than) is None:
        return folder.earlier("slower_than_ps", None)
    return threshold_in_ps(quantities.DURATION.parse(text, "slower_than"))


def _temperatures(job: Job, request: Request, folder: RunFolder) -> list[float]:
    """Those of the series, in K, apart from the job's own."""
    given = (quantities.TEMPERATURE.parse(text, "temperature") for text in request.further_temperatures)
    further = [*folder.earlier("temperatures", []), *(positive(each, unit.kelvin, "temperature") for each in given)]
    if request.further_temperatures and STAGES[-1] not in request.stages:
        raise InputError("Several temperatures make a series of rates, which needs `run` or `ensemble`.")
    return [kelvin for kelvin in dict.fromkeys(further) if kelvin != job.system.bath.temperature]


def _better_potential(job: Job, request: Request, folder: RunFolder) -> Any:
    """One that cannot serve is refused before any work."""
    if request.refine is not None and STAGES[-1] not in request.stages:
        raise InputError("--refine corrects a rate, which needs `run`, `rate` or `ensemble`.")
    better = folder.earlier("refine", None) if request.refine is None else request.refine
    if better is not None and STAGES[-1] in request.stages:
        potential_for(job.system, better)
    return better


def _training_identity(job: Job, settings: StageSettings) -> dict[str, Any]:
    """The keys that the job gives. Stored identities leave out those that had the first release's defaults."""
    given = settings.training.model_dump(include=set(job.options.get("training", {})) - {"device"})
    first = TrainingSettings(rounds=100, paths=128)
    return {key: value for key, value in given.items() if value != getattr(first, key)}


def _identity(job: Job, settings: StageSettings, request: Request, folder: RunFolder) -> dict[str, Any]:
    """What must stay the same for a run to go on in its folder."""
    identity = {
        "job": job.system.fingerprint(),
        "seed": _seed(request, folder),
        "[training] table": _training_identity(job, settings),
        "[sampling] table": StageSettings.from_tables(job.options).sampling.model_dump(
            exclude={"n_paths", "own_rate", "keep_solvent"}, exclude_defaults=True
        ),
    }
    has_control = is_whole(folder.path / "control.npz")
    if request.control:
        if not (has_control and (folder.path / "control.npz").read_bytes() == request.control.read_bytes()):
            identity["control"] = _digest(request.control.read_bytes())
    elif "control" in folder.manifest.get("identity", {}) and not has_control:
        raise InputError(f"The run in {folder.path} was started with --control: give that control again.")
    return identity


def _run_stages(
    run: MolecularRun, transition: Transition, stages: tuple[str, ...], given: Control | None
) -> tuple[Control | None, ControlledPaths | None, Ensemble | None]:
    """The exact ensemble runs beside the control's stages, unless it needs their paths."""

    def steer(stages: tuple[str, ...]) -> tuple[Control | None, ControlledPaths | None]:
        if "train" not in stages:
            return None, None
        control = run.train(transition, given, stages)
        run.check_fit(stages[1:], control.horizon)
        return control, run.sample(control) if "sample" in stages else None

    if "ensemble" not in stages:
        return *steer(stages), None
    if run.needs_control(transition):
        control, controlled = steer(STAGES)
        return control, controlled, run.ensemble(transition, partial(run.exact, transition, controlled))
    with beside(run.workplace.threads, partial(run.exact, transition)) as exact:
        return *steer(stages), run.ensemble(transition, exact)


def _run_molecule(
    job: Job, folder: RunFolder, request: Request, workplace: Workplace, say: Callable[[str], None]
) -> Results:
    job = job.as_run(folder.manifest.get("identity", {}).get("job"))
    if job.system is job.former:
        say("Note: This run keeps the impropers that it began with, which follow the sorted atoms and not your file.")
    system, settings = job.system, _settings(job, request, folder)
    given = Control.load(request.control, job.transition) if request.control else None
    identity, temperatures = _identity(job, settings, request, folder), _temperatures(job, request, folder)
    better = _better_potential(job, request, folder)
    trained = given or is_whole(folder.path / "control.npz")
    stages = tuple(stage for stage in request.stages if not (trained and stage == "train"))
    horizon, slower_than = given.horizon if given else None, _slower_than(request, settings, folder)
    run = MolecularRun(job, settings, slower_than, identity["seed"], folder, workplace, say)
    run.check_fit(stages, horizon)
    if "train" in stages:
        torch_device(settings.training.device)
    with folder.claimed(identity):
        _save_job(job, folder, say)
        folder.remember(slower_than_ps=slower_than, **({"keep_solvent": True} if request.keep_solvent else {}))
        whole_frames = settings.ensemble.keep_solvent or settings.sampling.keep_solvent or not system.in_solvent
        write_structures(
            folder.path / "topology.pdb", system, system.structures[:1, : None if whole_frames else system.n_leading]
        )
        say(f"Engine: {system.engine.name}; {system.engine.reason}")
        if not folder.summary["seconds"]:
            say(resources.time_line(system, settings, system.engine, stages, workplace.threads, horizon))
        transition = system if isinstance(system, Transition) and request.stages else None
        whole = None if transition else run.network()
        if whole and request.stages:
            transition = run.slowest(whole)
        control = controlled = ensemble = refinement = None
        if transition:
            control, controlled, ensemble = _run_stages(run, transition, request.stages, given)
        if transition and ensemble and better is not None:
            refinement = run.refine(transition, ensemble, better)
        if temperatures and ensemble:
            run.series(temperatures, ensemble)
        write_report(folder.path)
    network = whole.network if whole else ensemble.network if ensemble else None
    return Results(folder.summary, folder.problems, control, controlled, ensemble, network, refinement)


def _run_sde(
    job: SdeJob, folder: RunFolder, request: Request, workplace: Workplace, say: Callable[[str], None]
) -> Results:
    if (
        request.control
        or request.precision
        or request.slower_than
        or request.further_temperatures
        or request.refine is not None
        or "train" not in request.stages
    ):
        raise InputError(
            "--control, --precision, --refine, temperatures, networks and `rate` apply to molecules, not to an SDE job."
        )
    seed, stages = _seed(request, folder), request.stages[:2]
    count = max(request.controlled_paths or request.paths or job.n_paths, folder.earlier("paths", 0))
    check_fit(sde_needs(job, count, workplace.threads), folder.path)
    with folder.claimed({"job": job.fingerprint(), "seed": seed}):
        if not (folder.path / "job.toml").exists():
            write_text(folder.path / "job.toml", job.to_toml())
        if not folder.summary["seconds"]:
            say(sde_time_line(job, count, workplace.threads))
        result = sde.run_job(
            job, folder.path, seed, replace(workplace, store=folder.store()), stages=stages, n_paths=count
        )
        seconds, problems = result.pop("seconds"), result.pop("problems", [])
        folder.record("train", seconds["train"], [], training=result.pop("training"))
        if "sample" in stages:
            folder.remember(paths=count)
            folder.record("sample", seconds["sample"], problems, **{"density": None} | result)
        write_report(folder.path)
    return Results(folder.summary, folder.problems)


def run(
    job: Job | SdeJob,
    out: Path | str,
    request: Request | None = None,
    workplace: Workplace | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> Results:
    """Run a job into the folder `out`, or go on with the run that it holds."""
    folder, request, workplace = RunFolder(Path(out)), request or Request(), workplace or Workplace()
    with limited_to(workplace.threads):
        if isinstance(job, SdeJob):
            return _run_sde(job, folder, request, workplace, say)
        return _run_molecule(job, folder, request, workplace, say)
